"""Ctrl-C, forks, threads, exit and a lack of memory. Timeouts here only guard against hangs."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from estimators import CLASSIFIERS, fit, output
from fairmargin import FairSearchCV, FairSVC, _core
from fairmargin._solvers import progress
from problems import base

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

FORK = """
import os, signal
import numpy as np
from estimators import CLASSIFIERS, fit, output
from problems import base

X, y, groups = base(1000, 20)
def scores():
    return [output(fit(name, X, y, groups, n_jobs=2, tol=1e-3), X) for name in CLASSIFIERS]

expected = scores()
if (child := os.fork()) == 0:
    signal.alarm(200)
    os._exit(0 if np.array_equal(scores(), expected) else 1)
assert os.waitpid(child, 0)[1] == 0
"""

NO_MEMORY = """
import resource
import numpy as np, pytest
from estimators import CLASSIFIERS, fit, output
from problems import base

X, y, groups = base()
models = [fit(name, X, y, groups).set_params(n_jobs=8) for name in CLASSIFIERS]
expected = [output(model, X) for model in models]
# Overlapping windows: 4,000 rows of 40,000 columns, in the memory of one row. They are not
# centred, so every fit must copy them.
values = np.random.default_rng(0).normal(10, size=43_999)
large = np.lib.stride_tricks.sliding_window_view(values, 40_000)
_, y, groups = base(len(large))
for spare in 2**22, 2**26:  # The first leaves no room for a thread's stack.
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, hard))
    for model, scores in zip(models, expected):
        if getattr(model, "gamma", None) == "scale":
            model.set_params(gamma=1.0)
        with pytest.raises(MemoryError):
            model.fit(large, y, sensitive_features=groups)
        assert np.array_equal(output(model, X), scores)
"""

# The script in the middle starts daemon threads, and Python then exits under them.
EXIT = """
import collections, itertools, os, sys, threading, time, warnings
import numpy as np
from estimators import CLASSIFIERS, fit, output
from fairmargin import FairSearchCV, FairSVC, _core, losses
from problems import base

warnings.simplefilter("ignore")
X, y, groups = base(40)
threads = []

# The last call that `work` makes to each function of the core.
def calls_of(work):
    originals, calls = dict(vars(_core)), {}
    def spy(name):
        def call(*arguments):
            calls[name] = originals[name], arguments
            return originals[name](*arguments)
        return call
    vars(_core).update({name: spy(name) for name in originals if name[0].islower()})
    work()
    vars(_core).update(originals)
    calls.pop("runs_instruction_set", None)
    return calls

# No bytecode runs in this loop, so the thread can only be ended within the core.
def repeat(function, arguments):
    started = threading.Lock()
    started.acquire()
    calls = itertools.chain(
        itertools.starmap(started.release, [()]),
        itertools.starmap(function, itertools.repeat(arguments)),
    )
    threads.append(threading.Thread(target=collections.deque, args=(calls, 0), daemon=True))
    threads[-1].start()
    started.acquire()

entered = threading.Semaphore(0)
def never_return(*_):
    entered.release()
    while True:
        time.sleep(0.001)

# Keeps Python finalising while the threads ask for the GIL. They must sleep, and not unwind.
class Lingers:
    def __del__(self):
        assert sys.is_finalizing()
        time.sleep(0.5)
        assert {str(thread.native_id) for thread in threads} <= {*os.listdir("/proc/self/task")}
        self.function(*self.arguments)  # The thread that finalises may still use the core.
        os.write(1, b"lingered")

# The threads' frames keep this module's globals alive, so another module has to drop it.
sys.modules["lingers"] = lingers = Lingers()
lingers.function, lingers.arguments = calls_of(lambda: fit("logistic", X, y, groups))["fit_linear"]
del lingers
{script}
"""

EXITS = {
    "on_return": """
works = [lambda name=name: output(fit(name, X, y, groups), X) for name in CLASSIFIERS]
works += [
    lambda: FairSearchCV(FairSVC(), {"C": [1, 2]}, cv=2).fit(X, y, sensitive_features=groups),
    lambda: losses.fbi_loss(X[:, 0], y, 1.0 + groups),
    lambda: losses.fbi_cross_entropy(X, groups, 1.0 + groups),
]
seen = set()
for calls in [calls_of(work) for work in works]:
    seen |= calls.keys()
    for call in calls.values():
        repeat(*call)
assert seen >= {
    "entry_variance", "evaluate_loss", "fit_kernel_svm", "fit_kernel_svm_path", "fit_linear",
    "kernel_predictor", "linear_scores", "predictor_scores", "evaluate_softmax",
}
""",
    # These calls would take hours, so an exit that waited for them would time out.
    "at_the_interrupt_check": """
calls = calls_of(lambda: FairSVC(constraint=None, n_jobs=2).fit(X, y).predict(X))
rng = np.random.default_rng(0)
many = np.lib.stride_tricks.sliding_window_view(rng.normal(size=2_000_003), 4)
signs, ones = rng.choice(np.int8([-1, 1]), len(many)), np.ones(len(many))
function, (problem, settings, execution) = calls["fit_kernel_svm"]
problem = problem._replace(X=many, signs=signs, costs=ones)
repeat(function, (problem, settings._replace(forecast=lambda _: entered.release()), execution))
function, (kernel, *_) = calls["kernel_predictor"]
predictor = function(kernel, many, None, execution)
repeat(calls["predictor_scores"][0], (predictor, ones, ones[:1], many, execution))
entered.acquire()
""",
    "in_a_callback": """
for name in CLASSIFIERS:
    calls = calls_of(lambda: fit(name, X, y, groups))
    function, (problem, settings, execution) = calls.get("fit_linear") or calls["fit_kernel_svm"]
    for callback in ["progress", "forecast"] if name == "rbf" else ["progress"]:
        repeat(function, (problem, settings._replace(**{callback: never_return}), execution))
        entered.acquire()
""",
    "in_a_property": """
class Slow:
    format = "csr"
    data = indices = X[0]
    shape = property(never_return)

function, arguments = calls_of(lambda: output(fit("logistic", X, y, groups), X))["linear_scores"]
repeat(function, (Slow(), *arguments[1:]))
entered.acquire()
""",
    "in_a_pass_over_blocks": """
import dask.array
with dask.config.set(scheduler="synchronous"):
    calls = calls_of(lambda: fit("logistic", *map(dask.array.from_array, (X, y, groups))))
repeat(*calls["run_block_pass"])
function, (cells, _, *others) = calls["fit_linear_in_blocks"]
repeat(function, (cells, never_return, *others))
entered.acquire()
""",
}

# The handler is registered before the import, so it runs after any of the package's own.
JOIN_AT_EXIT = """
import atexit, threading
go, models = threading.Event(), []
atexit.register(lambda: (go.set(), thread.join(), print(models[0].status_, end="")))
from estimators import fit
from problems import base

thread = threading.Thread(
    target=lambda: (go.wait(), models.append(fit("rbf", *base(), n_jobs=1))), daemon=True
)
fit("rbf", *base())
thread.start()
"""


def run_script(script):
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result


def exit_under(script):
    result = run_script(EXIT.replace("{script}", script))
    assert result.stdout == "lingered", result.stderr


@contextmanager
def ctrl_c_inside(function, monkeypatch):
    """Press Ctrl-C soon after a call enters the core, and expect that call not to finish."""
    original, finished = getattr(_core, function), []
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    threads = set(os.listdir("/proc/self/task"))

    def call(*arguments):
        timer.start()
        # No bytecode runs between the return and the append, so no signal is handled there.
        finished.extend(map(original, *([argument] for argument in arguments)))
        timer.join()

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(_core, function, call)
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert not finished
    deadline = time.monotonic() + 60  # A joined thread leaves /proc a little later.
    while set(os.listdir("/proc/self/task")) - threads:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def slow():
    """Overlapping windows of noise: many distinct rows, made at no cost."""
    rng = np.random.default_rng(0)
    X = np.lib.stride_tricks.sliding_window_view(rng.normal(size=40_399), 400)
    return X, *(rng.random((2, len(X))) < 0.3)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_ctrl_c_stops_a_fit_and_leaves_the_earlier_one(name, slow, monkeypatch):
    X, y, groups = base()
    model = fit(name, X, y, groups, n_jobs=2)
    before, scores = dict(vars(model)), output(model, X)
    function = "fit_kernel_svm" if isinstance(model, FairSVC) else "fit_linear"
    with ctrl_c_inside(function, monkeypatch):
        model.fit(slow[0], slow[1], sensitive_features=slow[2])
    assert vars(model).keys() == before.keys()
    assert all(getattr(model, key) is value for key, value in before.items())
    assert_array_equal(output(model, X), scores)


def test_ctrl_c_stops_a_search_and_leaves_the_earlier_one(slow, monkeypatch):
    X, y, groups = base()
    search = FairSearchCV(FairSVC(epsilon=0.0), {"C": [1, 2]}, cv=2).fit(
        X, y, sensitive_features=groups
    )
    scores = output(search, X)
    with ctrl_c_inside("fit_kernel_svm_path", monkeypatch):
        search.fit(slow[0], slow[1], sensitive_features=slow[2])
    assert_array_equal(output(search, X), scores)


@pytest.mark.parametrize(
    ("name", "function"), [("rbf", "predictor_scores"), ("logistic", "linear_scores")]
)
@pytest.mark.filterwarnings("ignore:The fitted model is constant")
def test_ctrl_c_stops_a_prediction(name, function, monkeypatch):
    X, y, groups = base(200, 400)
    model = fit(name, X, y, groups, n_jobs=2)
    scores = output(model, X)
    with ctrl_c_inside(function, monkeypatch):
        model.predict(np.broadcast_to(X[0], (10**7, 400)))
    assert_array_equal(output(model, X), scores)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.filterwarnings("ignore:On the training rows")
def test_threads_do_not_change_a_bit(name):
    X, y, groups = base(1500 if name.startswith("rbf") else 10_000, 12, groups=3)
    first, *others = (fit(name, X, y, groups, n_jobs=count, tol=1e-3) for count in (1, 2, 8))
    for model in others:
        assert_array_equal(output(model, X), output(first, X))
        assert model.objective_ == first.objective_


def test_a_forked_child_can_fit():
    run_script(FORK)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_a_forked_child_can_fit_with_pytorch_loaded_first():
    run_script("import torch\ntorch.ones(2**20).exp().sum()\n" + FORK)


@pytest.mark.parametrize("moment", EXITS)
def test_python_exits_cleanly_while_daemon_threads_are_in_the_core(moment):
    if "blocks" in moment:
        pytest.importorskip("dask.array")
    exit_under(EXITS[moment])


def test_an_exit_handler_can_wait_for_a_daemon_threads_fit():
    assert run_script(JOIN_AT_EXIT).stdout == "optimal"


@pytest.mark.parametrize("name", ["rbf", "landmarks", "logistic"])
def test_an_error_in_a_callback_reaches_the_caller(name, monkeypatch):
    error = OSError("The terminal is gone.")

    def write(text):
        if "iteration" in text and not raised:
            raised.append(text)
            raise error

    raised = []
    with monkeypatch.context() as patch:
        patch.setattr(progress, "_SECONDS_BETWEEN_DRAWS", 0)
        patch.setattr(sys, "stdout", SimpleNamespace(write=write, flush=lambda: None))
        with pytest.raises(OSError, match="terminal") as caught:
            fit(name, *base(), verbose=True)
    assert caught.value is error
    assert "__call__" in [entry.name for entry in caught.traceback]


def test_too_little_memory_raises_and_leaves_the_earlier_fit():
    run_script(NO_MEMORY)
