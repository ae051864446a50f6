"""ONNX Runtime gives our predictions, and our scores to float32's precision."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fairmargin import (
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


@pytest.mark.parametrize("model", [FairRidge(), FairSVR(), FairSVR(kernel="linear")], ids=repr)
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
