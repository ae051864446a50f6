"""ONNX Runtime gives our predictions, and our scores to float32's precision."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fairmargin import (
    FairLasso,
    FairLinearSVC,
    FairLogisticRegression,
    FairProjection,
    FairRidge,
    FairSVC,
    FairSVR,
    FBIClassifier,
)
from problems import base

onnxruntime = pytest.importorskip("onnxruntime")
to_onnx = pytest.importorskip("skl2onnx").to_onnx
onnx = pytest.importorskip("onnx")
pytest.importorskip("fairmargin.onnx")

X, y, groups = base(700)
X = X.astype(np.float32)
THREE = np.array(["low", "mid", "top"])[np.digitize(X[:, 0] + X[:, 1], [-0.7, 0.7])]
FLOAT32 = {"rtol": 2e-7, "atol": 1e-9}
CLASSIFIERS = [
    FairLogisticRegression(max_gap=0.05),
    FBIClassifier(),
    FairLinearSVC(),
    FairSVC(C=100),
    FairSVC(kernel="poly", degree=3, coef0=1),
    FairSVC(kernel="linear"),
    FairSVC(n_components=30),
]


def served(model, rows, **options):
    exported = to_onnx(model, rows[:1], **options)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    if isinstance(rows, pd.DataFrame):
        return session.run(None, {name: rows[[name]].to_numpy() for name in rows})
    return session.run(None, {"X": rows})


def fitted(model, rows, targets):
    return clone(model).fit(rows, targets, sensitive_features=groups)


def by_class(scores):
    return np.outer(scores, [-1, 1]) if scores.ndim == 1 else scores


@pytest.mark.parametrize("labels", [y, THREE], ids=["two", "three"])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_classifiers(model, labels):
    model = fitted(model, X, labels)
    predictions, scores = served(model, X, options={"zipmap": False, "raw_scores": True})
    assert_array_equal(predictions, model.predict(X))
    assert_allclose(scores, by_class(model.decision_function(X)), **FLOAT32)
    if hasattr(model, "predict_proba"):
        _, maps = served(model, X)
        probabilities = [[row[label] for label in model.classes_.tolist()] for row in maps]
        assert_allclose(probabilities, model.predict_proba(X), **FLOAT32)


@pytest.mark.parametrize(
    "model", [FairRidge(), FairLasso(0.1), FairSVR(), FairSVR(kernel="linear")], ids=repr
)
def test_regressors(model):
    model = fitted(model, X, X[:, 0] + X[:, 1] ** 2 + X[:, 2])
    [predictions] = served(model, X)
    assert_allclose(predictions, model.predict(X)[:, np.newaxis], **FLOAT32)


@pytest.mark.parametrize("constraint", ["equalized_odds", None])
@pytest.mark.parametrize("method", ["orthogonal", "pivot"])
def test_the_projection(method, constraint):
    model = fitted(FairProjection(method, constraint=constraint), X, y)
    assert_allclose(served(model, X)[0], model.transform(X), **FLOAT32)


@pytest.mark.parametrize(
    "labels",
    [y > 0, 2.0 * y - 1, np.where(y, "sí", "no"), pd.Series(y, dtype="Int64"), pd.Categorical(y)],
    ids=["bool", "float", "text", "nullable", "category"],
)
@pytest.mark.parametrize("model", [FairLogisticRegression(), FairSVC()], ids=repr)
@pytest.mark.filterwarnings("ignore:.*only because it sorts after")
def test_labels_of_any_coding(model, labels):
    model = fitted(model, X, labels)
    assert_array_equal(served(model, X)[0], model.predict(X))


@pytest.mark.parametrize(
    "last",
    [[FairSVC()], [FairLogisticRegression()], [FairProjection("pivot"), LogisticRegression()]],
)
def test_a_whole_pipeline_from_a_frame(last):
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.resize([*"abc"], len(X)))
    encode = make_column_transformer(
        (StandardScaler(), ["x0", "x1", "x2", "x3"]), (OneHotEncoder(), ["kind"])
    )
    pipeline = clone(make_pipeline(encode, *last))
    pipeline.fit(frame, y, **{f"{pipeline.steps[1][0]}__sensitive_features": groups})
    options = {id(pipeline[-1]): {"zipmap": False, "raw_scores": True}}
    predictions, scores = served(pipeline, frame, options=options)
    assert_array_equal(predictions, pipeline.predict(frame))
    assert_allclose(scores[:, 1], pipeline.decision_function(frame), atol=1e-5)


def test_far_rows_keep_their_digits_in_float64():
    far = X.astype(np.float64) + 1e8
    model = fitted(FairSVC(gamma=0.3), far, y)
    assert len(model.support_) > 256  # Several blocks.
    kernel = np.exp(-0.3 * np.square(far[:, np.newaxis] - model.support_vectors_).sum(axis=2))
    expected = kernel @ model.dual_coef_[0] + model.intercept_
    assert_allclose(served(model, far)[1][:, 1], expected, atol=1e-10)


def test_sparse_precomputed_and_empty_models():
    model = fitted(FairSVC(), sparse.csr_array(X), y)
    assert_allclose(served(model, X)[1][:, 1], model.decision_function(X), **FLOAT32)
    gram = rbf_kernel(X.astype(np.float64))
    model = fitted(FairSVC(kernel="precomputed"), gram, y)
    assert_allclose(served(model, gram)[1][:, 1], model.decision_function(gram), atol=1e-10)
    model = FairSVR(epsilon=10, constraint=None).fit(X, y)
    assert not len(model.support_)
    assert_allclose(served(model, X)[0][:, 0], model.predict(X), **FLOAT32)


def test_refusals():
    with pytest.raises(NotFittedError):
        to_onnx(FairRidge(), X[:1])
    model = fitted(FairSVC(), X, y)
    with pytest.raises(ValueError, match="fitted on 4 columns"):
        to_onnx(model, X[:1, :3])
    model.support_vectors_ = sparse.csr_array((len(model.support_), 10**7))
    with pytest.raises(ValueError, match="holds 2 GB"):
        to_onnx(model, X[:1])


def sessions(model, rows, folder):
    """Of the saved graph as it is, fully optimised, and saved again after that."""
    path, optimised = str(folder / "model.onnx"), str(folder / "optimised.onnx")
    options = {id(model): {"zipmap": False}} if hasattr(model, "predict_proba") else None
    onnx.save(to_onnx(model, rows[:1], options=options), path)
    levels = onnxruntime.GraphOptimizationLevel
    for source, level, copy in [
        (path, levels.ORT_DISABLE_ALL, ""),
        (path, levels.ORT_ENABLE_ALL, optimised),
        (optimised, levels.ORT_ENABLE_ALL, ""),
    ]:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level, settings.optimized_model_filepath = level, copy
        settings.log_severity_level, settings.intra_op_num_threads = 4, 1
        yield onnxruntime.InferenceSession(source, settings)


def own_outputs(model, rows):
    if hasattr(model, "transform"):
        return [model.transform(rows)]
    if not hasattr(model, "classes_"):
        return [model.predict(rows)[:, np.newaxis]]
    scores = getattr(model, "predict_proba", model.decision_function)(rows)
    return [model.predict(rows), by_class(scores)]


def assert_refuses(session, rows, fault="X_contains_NaN_or_infinity"):
    for output in session.get_outputs():
        with pytest.raises(Exception, match=fault):
            session.run([output.name], {"X": rows})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        *[(model, classes) for model in CLASSIFIERS for classes in (2, 3)],
        (FairSVC(kernel="precomputed"), 2),
        (FairRidge(), 2),
        (FairSVR(), 2),
        (FairSVR(epsilon=10, constraint=None), 2),  # It has no support vectors.
        (FairProjection(), 2),
        (FairProjection("pivot"), 2),
        (FairProjection(constraint=None), 2),
    ],
    ids=repr,
)
def test_no_output_is_given_for_nan_or_infinity(model, classes, dtype, tmp_path):
    rows = np.column_stack([X, np.zeros(len(X))])  # The last column's weight is 0.
    rows = (rbf_kernel(rows) if "precomputed" in repr(model) else rows).astype(dtype)
    labels = y if classes == 2 else np.unique(THREE, return_inverse=True)[1]
    model = fitted(model, rows, labels)
    for session in sessions(model, rows, tmp_path):
        for columns in [0], [-1], [0, 1]:
            for values in [np.nan, np.nan], [np.inf, -np.inf], [-np.inf, -np.inf]:
                bad = rows[:3].copy()
                bad[1, columns] = values[: len(columns)]
                assert_refuses(session, bad)
        found, empty = session.run(None, {"X": rows}), session.run(None, {"X": rows[:0]})
        for ours, none, own in zip(found, empty, own_outputs(model, rows), strict=True):
            assert none.shape == own[:0].shape
            if own.ndim == 1:
                assert_array_equal(ours, own)
            else:  # transform works in float32 if the rows do.
                is_single = dtype == np.float32 and hasattr(model, "transform")
                assert_allclose(ours, own, rtol=2e-7, atol=1e-6 if is_single else 1e-9)


def test_scores_that_overflow_are_refused_but_large_rows_are_not(tmp_path):
    rows = X.astype(np.float64)
    for session in sessions(fitted(FairSVC(kernel="poly"), rows, y), rows, tmp_path):
        assert_refuses(session, rows[:2] * 1e120, "scores_overflow")
    largest = np.full((1, 4), np.finfo(np.float64).max)
    for session in sessions(fitted(FairProjection(constraint=None), rows, y), rows, tmp_path):
        assert_array_equal(session.run(None, {"X": largest})[0], largest)


def test_a_pipeline_may_impute_before_our_step(tmp_path):
    rows = X.copy()
    rows[::7, 1] = np.nan
    model = make_pipeline(SimpleImputer(), FairSVC())
    model.fit(rows, y, fairsvc__sensitive_features=groups)
    for session in sessions(model, rows, tmp_path):
        assert_array_equal(session.run(None, {"X": rows})[0], model.predict(rows))
        assert_refuses(session, np.where(np.isnan(rows), np.inf, rows))


SVM, LOGISTIC = FairSVC(constraint=None), FairLogisticRegression(constraint=None)
TWO_LABELS = np.column_stack([y, X[:, 2] > 0])


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def stack(*members, final=None, **options):
    final = LogisticRegression() if final is None else final
    return StackingClassifier(list(zip("ab", members, strict=False)), final, cv=2, **options)


@pytest.mark.parametrize(
    ("wrapper", "labels", "is_raw"),
    [
        (OneVsRestClassifier(SVM), y, False),
        (OneVsRestClassifier(FairLinearSVC(constraint=None)), THREE, False),
        (OneVsRestClassifier(scaled(SVM)), y, False),
        (OneVsRestClassifier(GridSearchCV(SVM, {"C": [1]}, cv=2)), y, False),
        (scaled(OneVsRestClassifier(SVM)), y, False),
        (OneVsRestClassifier(SVM), TWO_LABELS, True),
        (OneVsRestClassifier(LOGISTIC), TWO_LABELS, True),
        (stack(SVM), y, False),
        (stack(scaled(SVM), LogisticRegression()), y, False),
        (stack(OneVsRestClassifier(SVM)), y, False),
        (stack(LOGISTIC, stack_method="decision_function"), y, False),
        (stack(LOGISTIC, stack_method="predict"), THREE, False),
        (BaggingClassifier(SVM, 3, random_state=0), y, True),
    ],
)
def test_a_wrapper_that_would_misread_the_model_is_refused(wrapper, labels, is_raw):
    wrapper = clone(wrapper).fit(X, labels)
    with pytest.raises(ValueError, match="would misread"):
        to_onnx(wrapper, X[:1], options={id(wrapper): {"raw_scores": is_raw, "zipmap": False}})


@pytest.mark.parametrize(
    ("wrapper", "labels", "is_raw"),
    [
        (OneVsRestClassifier(SVM), y, True),
        (OneVsRestClassifier(scaled(SVM)), THREE, True),
        (OneVsRestClassifier(scaled(LOGISTIC)), y, True),
        (OneVsRestClassifier(LOGISTIC), TWO_LABELS, False),
        (OneVsRestClassifier(CalibratedClassifierCV(SVM, cv=2)), y, False),
        (MultiOutputClassifier(SVM), TWO_LABELS, False),
        (CalibratedClassifierCV(scaled(LOGISTIC), cv=2), y, False),
        (stack(SVM, LOGISTIC), THREE, False),
        (stack(CalibratedClassifierCV(SVM, cv=2), scaled(LOGISTIC)), y, False),
        (stack(LOGISTIC, final=SVM), y, False),
        (BaggingClassifier(CalibratedClassifierCV(SVM, cv=2), 3, random_state=0), y, False),
    ],
)
def test_other_wrappers_give_their_own_decisions(wrapper, labels, is_raw):
    wrapper = clone(wrapper).fit(X, labels)
    options = {"zipmap": False} | ({"raw_scores": True} if is_raw else {})
    found = served(wrapper, X, options={id(wrapper): options})[0]
    assert_array_equal(found, wrapper.predict(X))
