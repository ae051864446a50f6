"""`groups=` keeps a person's rows in one fold."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

from fairmargin import FairClassifierCV, FairnessWarning, FairSearchCV

# The labels are noise, and each person has four near-copies: the honest accuracy is a half.
RNG = np.random.default_rng(0)
PERSON = RNG.permutation(np.repeat(np.arange(400), 4))
X = RNG.normal(size=(400, 6))[PERSON] + 0.01 * RNG.normal(size=(1600, 6))
Y, SEX = RNG.integers(2, size=(2, 400))[:, PERSON]


def search(**options):
    return FairSearchCV(KNeighborsClassifier(1), {}, **options)


def wrapper(**options):
    return FairClassifierCV(KNeighborsClassifier(1), max_gap=1, **options)


def accuracy(model, groups):
    model.fit(X, Y, sensitive_features=SEX, groups=groups)
    return model.best_score_ if hasattr(model, "best_score_") else max(model.frontier_["accuracy"])


@pytest.mark.filterwarnings("ignore:.*(hardly|constant)")
@pytest.mark.parametrize("make", [search, wrapper])
def test_a_persons_rows_are_never_on_both_sides(make):
    assert accuracy(make(), None) > 0.9
    names = [f"id{each}" for each in PERSON]
    found = {accuracy(make(), each) for each in (PERSON, names, pd.Series(names), pl.Series(names))}
    assert len(found) == 1
    assert max(*found, accuracy(make(cv=GroupKFold(3)), PERSON)) < 0.6


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("make", [search, wrapper])
def test_groups_that_cannot_be_kept_whole_are_refused(make):
    for cv in (KFold(3), StratifiedKFold(3)):
        with pytest.raises(ValueError, match="belong together"):
            accuracy(make(cv=cv), PERSON)
    for groups, text in [
        (SEX, "too few for"),
        (PERSON[1:], "inconsistent numbers"),
        (np.where(PERSON > 0, PERSON, np.nan), "missing"),
    ]:
        with pytest.raises(ValueError, match=text):
            accuracy(make(), groups)


def test_every_fold_gets_a_person_with_the_rare_label():
    class Recorder(LogisticRegression):
        def predict(self, X):
            positives.append(X[:, 0].sum())
            return super().predict(X)

    positives, person = [], np.repeat(np.arange(100), 4)
    y = (np.arange(400) % 40 == 3) * 1  # The last visit of every tenth person.
    pairs = pd.MultiIndex.from_arrays([person // 10, person % 10])
    with pytest.warns(FairnessWarning, match="needs sensitive_features"):
        FairSearchCV(Recorder(), {}, refit=False).fit(y[:, np.newaxis], y, groups=pairs)
    assert positives == [2] * 5


def test_the_folds_stay_stratified():
    class Recorder(LogisticRegression):
        def predict(self, X):
            sizes.append(np.bincount(X[:, 0].astype(int)))
            return super().predict(X)

    sizes, cells = [], 2 * SEX + Y
    model = FairSearchCV(Recorder(), {}, refit=False)
    model.fit(np.column_stack([cells, Y]), Y, sensitive_features=SEX, groups=PERSON)
    assert np.ptp(sizes, axis=0).max() <= 4


@pytest.mark.filterwarnings("ignore:.*(hardly|constant)")
@pytest.mark.parametrize("make", [search, wrapper])
def test_pandas_arrays_and_indexes_as_groups(make):
    text = pd.Series(np.array(["f", "m"])[SEX], dtype="string[pyarrow]")
    expected = make().fit(X, Y, sensitive_features=SEX).predict(X)
    for groups in (text.array, pd.Index(text), pd.Categorical(text), pd.array(SEX, dtype="Int64")):
        assert (make().fit(X, Y, sensitive_features=groups).predict(X) == expected).all()
