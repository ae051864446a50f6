"""The FERM experiments in quick mode, and the baseline and bookkeeping that they rest on."""

import itertools
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from checkpoint import Checkpoint
from fairmargin.datasets import make_fair_classification
from fairmargin.metrics import fairness_gap
from ferm import table1, validation
from ferm.__main__ import ROOT, main
from ferm.methods import run_method, run_svm
from ferm.outcomes import chance_deo
from ferm.protocol import FULL, QUICK
from ferm.trials import Study
from ferm.zafar import CORNER_WIDTH, ZafarClassifier


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ferm")


@pytest.fixture
def quick(folder, capsys, monkeypatch):
    """Run an experiment, and return its tables as {title: rows of cells}."""
    monkeypatch.delenv("FAIRMARGIN_DATA", raising=False)

    def state_of_docs():
        return {path: path.stat().st_mtime_ns for path in (ROOT / "docs").rglob("*")}

    def run(experiment):
        before = state_of_docs()
        main([experiment, "--quick", "--folder", str(folder)])
        assert state_of_docs() == before
        sections = [part.splitlines() for part in capsys.readouterr().out.split("### ")[1:]]
        return {
            title: [line[2:-2].split(" | ") for line in lines[3:] if line]
            for title, *lines in sections
        }

    return run


def stand_in(folder, name="Arrhythmia", **options):
    return next(Study(QUICK, Checkpoint(folder / "quick.jsonl")).trials(name, **options))


def first_number(cell):
    return float(cell.split()[0])


def test_table_1_has_every_method_and_the_fair_ones_halve_the_gap(quick):
    tables = quick("table1")
    for title in ("with the sensitive feature", "without the sensitive feature"):
        assert len(tables[title]) == 14
        for label, *cells in tables[title][:-1]:
            assert all(first_number(cell) > 0.7 for cell in cells), label
    deo = {
        label: first_number(cell.split(" / ")[1])
        for label, cell, _ in tables["with the sensitive feature"][:-1]
    }
    for kernel, method in itertools.product(("Linear", "RBF"), ("Hardt", "FERM", "max_gap")):
        assert deo[f"{kernel}: {method}"] < deo[f"{kernel}: Naive"] / 2
    assert deo["Linear: Zafar"] < deo["Linear: Naive"] / 2
    assert tables["with the sensitive feature"][4][1].endswith("(.79 / .04)")


def test_the_fair_lasso_is_fairer_and_drops_the_noise(quick):
    rows = {(row[0], row[1]): row for row in quick("lasso")["lasso"]}
    for size, method in product(("896", "448"), ("Projection", "FairLasso")):
        naive, fair = rows["Naive", size], rows[method, size]
        assert first_number(fair[3]) < first_number(naive[3]) / 2
        assert first_number(fair[2]) > 0.75
        assert 1 <= float(fair[5]) < 5


def test_delta_hat_is_reported_and_a_second_run_only_reads_the_checkpoint(quick, monkeypatch):
    first = quick("delta-hat")
    assert len(first["delta hat"]) == 4
    assert all(0 < first_number(cell) < 1 for row in first["delta hat"] for cell in row[1:])
    monkeypatch.setattr(validation, "FairSearchCV", None)
    monkeypatch.setattr(validation, "FairSVC", None)
    assert quick("delta-hat") == first


@pytest.mark.parametrize("experiment", ["synthetic", "epsilon"])
def test_figures_are_drawn(quick, folder, experiment):
    from matplotlib.image import imread

    quick(experiment)
    pixels = imread(folder / f"ferm_{experiment}.png")[..., :3]
    assert np.mean(np.ptp(pixels, axis=-1) > 0.3) > 0.002, "no coloured marks"


def test_a_larger_epsilon_buys_accuracy_with_fairness(folder):
    tight, loose = (
        run_svm(stand_in(folder), "linear", validation.FAIR, C=0.1, epsilon=epsilon)
        for epsilon in (0.0, 1.0)
    )
    assert loose["accuracy"] > tight["accuracy"]
    assert loose["deo"] > tight["deo"]


@pytest.mark.parametrize("method", ["NVP", "Hardt", "Zafar", "FERM", "max_gap"])
def test_no_method_learns_from_the_test_labels(folder, tmp_path, method):
    trial = stand_in(folder)
    flipped = replace(trial.task, y_test=1 - trial.task.y_test)
    other = replace(trial, task=flipped, checkpoint=Checkpoint(tmp_path / "other.jsonl"))
    accuracies = [run_method(each, "linear", method)["accuracy"] for each in (trial, other)]
    assert sum(accuracies) == pytest.approx(1)


def test_without_the_sensitive_feature_only_that_column_goes(folder):
    full, blind = stand_in(folder).task, stand_in(folder, with_sensitive=False).task
    np.testing.assert_allclose(blind.X, full.X[:, :-1])
    np.testing.assert_array_equal(full.X[:, -1] > 0, blind.groups)


def test_only_a_large_rbf_search_is_thinned():
    def size(kernel, rows):
        return sum(len(part["C"]) for part in FULL.affordable(kernel, rows).grid(kernel))

    assert (size("rbf", 4_320), size("linear", 32_561), size("rbf", 32_561)) == (120, 30, 29)


def test_a_miss_is_listed_only_beyond_the_allowances():
    def missed(accuracy, deo):
        outcomes = [{"accuracy": accuracy, "deo": deo}]
        cells = {("Adult", True, "rbf", name): outcomes for name in ("FERM", "FERM, most accurate")}
        return [row["Misses"] for row in table1.misses(cells)]

    assert missed(0.781, 0.059) == []
    assert missed(0.779, 0.059) == ["accuracy"]
    assert missed(0.781, 0.061) == ["DEO"]


def test_chance_deo_is_the_mean_over_all_placements():
    placements = np.array([each for each in itertools.product((0, 1), repeat=9) if sum(each) == 5])
    gaps = np.abs(placements[:, :3].mean(axis=1) - placements[:, 3:].mean(axis=1))
    assert chance_deo(5, 3, 6) == pytest.approx(gaps.mean())


def test_a_checkpoint_resumes_after_a_torn_line(tmp_path):
    path = tmp_path / "new" / "work.jsonl"
    checkpoint = Checkpoint(path)
    assert checkpoint.get({"a": 1, "b": (2, 3)}, lambda: (4, 5)) == [4, 5]
    checkpoint.get({"a": 2}, lambda: "torn")
    path.write_text(path.read_text()[:-5])

    resumed = Checkpoint(path)
    assert resumed.get({"b": [2, 3], "a": 1}, pytest.fail) == [4, 5]
    assert resumed.get({"a": 2}, lambda: "redone") == "redone"
    assert Checkpoint(path).get({"a": 2}, pytest.fail) == "redone"


class TestZafar:
    # On these rows, a start from the unconstrained model alone ends in a poor local optimum.
    X, y, groups = make_fair_classification(random_state=0)

    def objective(self, w):
        margins = (2 * self.y - 1) * (self.X @ w[:2] + w[2])
        return (w[:2] @ w[:2] / 2 + np.logaddexp(0, -margins).sum()) / len(self.y)

    def imbalance(self, w):
        shortfall = CORNER_WIDTH * np.logaddexp(0, -(self.X @ w[:2] + w[2]) / CORNER_WIDTH)
        first, second = (shortfall[(self.y == 1) & (self.groups == g)].mean() for g in (0, 1))
        return first - second

    def fit(self, **parameters):
        return ZafarClassifier(**parameters).fit(self.X, self.y, sensitive_features=self.groups)

    def test_it_reaches_the_optimum_that_a_general_solver_finds(self):
        model = self.fit()
        w = np.append(model.coef_, model.intercept_)
        constraint = {"type": "eq", "fun": self.imbalance}
        reference = minimize(self.objective, [0, -1, 0], method="SLSQP", constraints=constraint)
        assert reference.success
        assert abs(self.imbalance(w)) <= model.tol
        assert self.objective(w) == pytest.approx(reference.fun, abs=2e-3)
        assert fairness_gap(self.y, model.predict(self.X), sensitive_features=self.groups) < 0.15

    def test_a_slack_constraint_gives_logistic_regression(self):
        # Both groups hold the same rows, so their shortfalls are equal for every model.
        X, y = np.tile(self.X, (2, 1)), np.tile(self.y, 2)
        model = ZafarClassifier().fit(X, y, sensitive_features=np.repeat([0, 1], len(self.y)))
        plain = LogisticRegression(tol=1e-8).fit(X, y)
        np.testing.assert_allclose(
            model.decision_function(self.X), plain.decision_function(self.X), atol=5e-3
        )

    def test_it_warns_when_the_rounds_run_out(self):
        with pytest.warns(ConvergenceWarning, match="still differ"):
            self.fit(max_rounds=1)

    def test_a_group_without_positives_is_refused(self):
        with pytest.raises(ValueError, match="positive row"):
            ZafarClassifier().fit(self.X, self.y, sensitive_features=self.y)


def test_the_authors_way_is_set_beside_ours(quick):
    rows = quick("author")["author"]
    assert [row[3] for row in rows] == ["90/10", "90/10", "integers", "integers"]
    assert all(first_number(row[4]) > 0.7 for row in rows)


def test_the_authors_data_sets(tasks, tmp_path):
    study = Study(FULL, Checkpoint(tmp_path / "unused.jsonl"))
    task = next(study.trials("Arrhythmia, 90/10")).task
    assert (len(task.y), len(task.y_test)) == (406, 46)
    task = next(study.trials("Adult, integers")).task
    # UCI's own counts of the rows without unknown values.
    assert (task.X.shape, len(task.y_test)) == ((30_162, 13), 15_060)
