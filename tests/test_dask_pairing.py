"""Arguments that come from one Dask frame give what pandas gives, or are refused with a remedy."""

import re

import numpy as np
import pandas as pd
import pytest

from fairmargin import FairLogisticRegression, FairRidge
from fairmargin.metrics import fairness_gap, fairness_report

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

COLUMNS = list("abcde")
N_FILES, N_ROWS = 6, 360
REFUSAL = r"(shuffle, merge or sort|other partitions).*columns of one Dask frame.*persist\(\)"


def make_rows():
    rng = np.random.default_rng(0)
    g = rng.integers(2, size=N_ROWS)
    rows = pd.DataFrame(rng.normal(size=(N_ROWS, 5)) + 0.6 * g[:, None], columns=COLUMNS)
    y = (rows.a + rows.b + rng.normal(size=N_ROWS) > 0.6) * 1
    k = rng.integers(12, size=N_ROWS)
    day = np.arange(N_ROWS) // (N_ROWS // N_FILES) * 3 + k % 3  # No day is in two files.
    return rows.assign(y=y, g=g, k=k, day=day, id=rng.permutation(N_ROWS))


ROWS = make_rows()
TABLE = pd.DataFrame({"k": np.arange(12)[::-1], "w": np.arange(12.0)})
MODEL = FairLogisticRegression(constraint=None).fit(ROWS[COLUMNS], ROWS.y)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Dask reads several Parquet files as one partition, the more the fewer columns it needs."""
    folder = tmp_path_factory.mktemp("rows")
    for k, rows in enumerate(np.array_split(np.arange(N_ROWS), N_FILES)):
        ROWS.iloc[rows].to_parquet(folder / f"{k}.parquet", index=False)
        ROWS.iloc[rows].to_csv(folder / f"{k}.csv", index=False)
    return {
        "parquet": dd.read_parquet(f"{folder}/*.parquet"),
        "csv": dd.read_csv(f"{folder}/*.csv"),
        "pandas": dd.from_pandas(ROWS, npartitions=N_FILES),
    }


def table(partitions):
    return dd.from_pandas(TABLE, npartitions=partitions)


def standardised(frame):
    return frame.assign(a=(frame.a - frame.a.mean()) / frame.a.std(), b=frame.b / frame.b.max())


def lagged(frame):
    return frame.assign(c=frame.c.shift(1).fillna(0), d=frame.d.cumsum() / 100)


def same(frame):
    return frame


def merged(frame):
    return frame.merge(TABLE, on="k")


def both(step):
    return step, step


# Each step in Dask, and in pandas up to the order of the rows.
KEEP_ORDER = {
    "none": both(same),
    "reset_index": both(lambda f: f.reset_index(drop=True)),
    "filter": both(lambda f: f[f.c > 0]),
    "isin": both(lambda f: f[f.k.isin(range(8))]),
    "standardised": both(standardised),
    "lagged": both(lagged),
    "fewer partitions": (lambda f: f.repartition(npartitions=2), same),
    "more partitions": (lambda f: f.repartition(npartitions=8), same),
    "concat": (lambda f: dd.concat([f, f[f.c > 0]]), lambda f: pd.concat([f, f[f.c > 0]])),
}
MOVE_ROWS = {
    "small table": (merged, merged),
    "small table first": (lambda f: table(1).merge(f, on="k"), merged),
    "broadcast": (lambda f: f.merge(table(2), on="k", broadcast=True), merged),
    "left broadcast": (lambda f: f.merge(table(2), on="k", how="left", broadcast=True), merged),
    "hash join": (lambda f: f.merge(table(3), on="k", broadcast=False), merged),
    "task join": (
        lambda f: f.merge(table(3), on="k", broadcast=False, shuffle_method="tasks"),
        merged,
    ),
    "shuffle": (lambda f: f.shuffle("k", ignore_index=True), same),
    "task shuffle": (lambda f: f.shuffle("k", ignore_index=True, shuffle_method="tasks"), same),
    "shuffle to one": (lambda f: f.shuffle("k").repartition(npartitions=1), same),
    "set_index": (lambda f: f.set_index("k"), same),
    "sort_values": (lambda f: f.sort_values("k").reset_index(drop=True), same),
    "drop_duplicates": (lambda f: dd.concat([f, f]).drop_duplicates(split_out=3), same),
    "groupby": (lambda f: f.groupby("id").max(split_out=3), same),
}
SORT_WITHIN_FILES = {
    "set_index by day": (lambda f: f.set_index("day"), same),
    "sort_values by day": (lambda f: f.sort_values("day"), same),
}
STEPS = KEEP_ORDER | MOVE_ROWS | SORT_WITHIN_FILES


def columns(frame):
    return frame[COLUMNS], frame.y, frame.g


FORMS = {
    "arrays": lambda f: [each.to_dask_array() for each in columns(f)],
    "array X": lambda f: (f[COLUMNS].values, f.y, f.g),
    "array groups": lambda f: (f[COLUMNS], f.y, f.g.values),
    "labels in memory": lambda f: (f[COLUMNS], f.y.compute().to_numpy(), f.g),
}
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def assert_measures(X, y, groups, local):
    predictions = MODEL.predict(local[COLUMNS])
    is_positive = local.y.to_numpy() == 1
    rates = [predictions[is_positive & (local.g.to_numpy() == g)].mean() for g in (0, 1)]
    gap = fairness_gap(y, MODEL.predict(X), sensitive_features=groups)
    assert gap == pytest.approx(np.ptp(rates))
    assert MODEL.score(X, y) == pytest.approx(np.mean(predictions == local.y))


def assert_fit(X, y, groups, local, model=FairLogisticRegression):
    expected = model().fit(local[COLUMNS], local.y, sensitive_features=local.g)
    found = model().fit(X, y, sensitive_features=groups)
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("step", STEPS)
def test_columns_of_one_frame_are_paired(sources, step):
    lazy, local = STEPS[step][0](sources["parquet"]), STEPS[step][1](ROWS)
    assert_measures(*columns(lazy), local)
    assert_fit(*columns(lazy), local, FairRidge)


@pytest.mark.parametrize("step", KEEP_ORDER)
@pytest.mark.parametrize("form", FORMS)
def test_rows_that_stay_in_order_are_paired_in_any_form(sources, form, step):
    lazy, local = STEPS[step][0](sources["csv"]), STEPS[step][1](ROWS)
    assert_measures(*FORMS[form](lazy), local)


@pytest.mark.parametrize("step", SORT_WITHIN_FILES)
@pytest.mark.parametrize("has_lengths", [False, True])
def test_arrays_read_in_other_partitions_are_refused(sources, step, has_lengths):
    """The order of the rows that tie depends on which files share a partition."""
    arrays = FORMS["arrays"](STEPS[step][0](sources["parquet"]))
    if has_lengths:
        arrays = [array.compute_chunk_sizes().rechunk({0: 100}) for array in arrays]
    with pytest.raises(ValueError, match=REFUSAL):
        assert_measures(*arrays, ROWS)


@pytest.mark.parametrize("step", MOVE_ROWS)
@pytest.mark.parametrize("form", FORMS)
def test_rows_that_were_moved_apart_are_paired_or_refused(sources, form, step):
    """Dask can shuffle once for all the columns, as it does to drop duplicates."""
    refusal = None
    try:
        assert_measures(*FORMS[form](MOVE_ROWS[step][0](sources["parquet"])), ROWS)
    except ValueError as error:
        refusal = str(error)
    assert refusal is None or re.search(REFUSAL, refusal)


@pytest.mark.parametrize("step", ["small table first", "broadcast", "shuffle", "sort_values"])
@pytest.mark.parametrize("form", FORMS)
def test_persisting_is_a_remedy(sources, form, step):
    assert_measures(*FORMS[form](MOVE_ROWS[step][0](sources["parquet"]).persist()), ROWS)


@pytest.mark.parametrize("step", ["small table", "small table first"])
def test_arrays_merged_alike_with_a_small_table_are_paired(sources, step):
    assert_measures(*FORMS["arrays"](MOVE_ROWS[step][0](sources["pandas"])), ROWS)


@pytest.mark.parametrize("step", ["broadcast", "shuffle"])
def test_slices_of_one_array_are_paired(sources, step):
    array = MOVE_ROWS[step][0](sources["parquet"])[[*COLUMNS, "y", "g"]].values
    assert_measures(array[:, :5], array[:, 5].astype(int), array[:, 6], ROWS)


@pytest.mark.parametrize("step", ["left broadcast", "hash join", "task join"])
def test_labels_from_before_a_merge_are_refused(sources, step):
    frame = sources["parquet"]
    with pytest.raises(ValueError, match=REFUSAL):
        FairLogisticRegression(constraint=None).fit(MOVE_ROWS[step][0](frame)[COLUMNS], frame.y)


@pytest.mark.parametrize("change", [standardised, lagged])
def test_features_may_be_derived_after_the_labels_are_taken(sources, change):
    frame = sources["parquet"].merge(table(2), on="k", broadcast=True)
    whole = frame.compute()
    assert_measures(change(frame)[COLUMNS], frame.y, frame.g, change(whole.reset_index(drop=True)))


def test_an_order_that_is_drawn_anew_each_time_is_shared(sources):
    frame = sources["parquet"].map_partitions(lambda rows: rows.sample(frac=1, ignore_index=True))
    assert_measures(*columns(frame), ROWS)


def test_arrays_may_exchange_rows():
    order = np.random.default_rng(0).permutation(N_ROWS)
    X = da.from_array(ROWS[COLUMNS].to_numpy(), (90, 2))[order]
    local = ROWS.iloc[order]
    assert_measures(X, local.y.to_numpy(), da.from_array(local.g.to_numpy(), 50), local)


def test_a_report_pairs_scores_and_weights(sources):
    def report(frame):
        X, y, groups = columns(frame)
        others = {"scores": MODEL.predict_proba(X)[:, 1] - 0.5, "sample_weight": frame.w}
        return str(fairness_report(y, MODEL.predict(X), sensitive_features=groups, **others))

    assert report(MOVE_ROWS["broadcast"][0](sources["parquet"])) == report(merged(ROWS))


@pytest.fixture(scope="module", params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield "threads"
        return
    with distributed.Client(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Any free port will do.
    ) as client:
        yield client


@pytest.mark.parametrize("step", ["broadcast", "hash join", "shuffle", "set_index"])
def test_rows_that_arrive_in_any_order(sources, scheduler, step):
    with dask.config.set(scheduler=scheduler):
        frame = MOVE_ROWS[step][0](sources["parquet"])
        assert_measures(*columns(frame), ROWS)
        assert_fit(*columns(frame), ROWS)
        with pytest.raises(ValueError, match=REFUSAL):
            assert_fit(*FORMS["arrays"](frame), ROWS)
