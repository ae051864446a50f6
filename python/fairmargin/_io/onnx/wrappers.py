"""What the estimators around a classifier will do with its outputs, once skl2onnx converts them."""

from typing import Any

from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline


def gives_scores(scope: Any, container: Any, model: Any) -> bool:
    """Whether the graph gives scores, not probabilities. Raise if a wrapper would misread them."""

    def is_raw(estimator: Any) -> bool:
        return bool(container.get_options(estimator, {"raw_scores": False}, False)["raw_scores"])

    estimators = [operator.raw_operator for operator in scope.operators.values()]
    # A wrapper asks a pipeline for scores, and skl2onnx does not tell the last step.
    are_scores = not hasattr(model, "predict_proba") or any(
        is_raw(each) for each in estimators if _last_step(each) is model
    )
    for outer in estimators:
        if isinstance(outer, StackingClassifier) and _holds(outer, model):
            methods = set(outer.stack_method_) - {"drop", "predict_proba"}
            if "predict" in methods or (methods and len(outer.classes_) == 2):
                raise _misread(model, outer, "Stack probabilities only, as of a calibrated SVM.")
        elif are_scores and any(_last_step(each) is model for each in _members(outer)):
            if isinstance(outer, OneVsRestClassifier) and (outer.multilabel_ or not is_raw(outer)):
                advice = "Give the wrapper the option raw_scores, or wrap a calibrated SVM."
                several = "For several labels, use MultiOutputClassifier."
                raise _misread(model, outer, several if outer.multilabel_ else advice)
            if isinstance(outer, BaggingClassifier) and not hasattr(model, "predict_proba"):
                raise _misread(model, outer, "Bag a calibrated SVM.")
    return are_scores


def _last_step(estimator: Any) -> Any:
    if isinstance(estimator, Pipeline):
        return _last_step(estimator[-1])
    is_search = hasattr(estimator, "best_estimator_")
    return _last_step(estimator.best_estimator_) if is_search else estimator


def _members(estimator: Any) -> Any:
    return getattr(estimator, "estimators_", ())


def _holds(estimator: Any, model: Any) -> bool:
    last = _last_step(estimator)
    return last is model or any(_holds(each, model) for each in _members(last))


def _misread(model: Any, outer: Any, advice: str) -> ValueError:
    return ValueError(
        f"skl2onnx would misread {type(model).__name__} inside this {type(outer).__name__}, and "
        f"the graph's decisions would differ from predict's. {advice}"
    )
