"""Importing this registers converters with skl2onnx, so that it exports whole pipelines.

They cover `FairLogisticRegression`, `FBIClassifier`, `FairLinearSVC`, `FairSVC`, `FairRidge`,
`FairLasso`, `FairSVR` and `FairProjection`. It needs the `onnx` extra, and has no names of its own.

The first two give labels and probabilities, and take skl2onnx's options `zipmap` and `raw_scores`.
The SVMs give labels and a tensor of scores. Scores have a column for each class, so with two
classes the second is `decision_function` and the first is its negative.

With the option `calibrated`, a classifier's second output is `predict_calibrated_proba`.

An exact kernel model gives its rows' groups away, so it needs the option `reveal_groups`.

The runtime raises if NaN or infinity reaches one of these steps, as `predict` does.
"""

from typing import Any

from skl2onnx import get_model_alias, update_registered_converter
from skl2onnx.common.data_types import Int64TensorType, guess_tensor_type
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes

from fairmargin._estimators.fbi import FBIClassifier
from fairmargin._estimators.least_squares import FairLasso, FairRidge
from fairmargin._estimators.linear import FairLinearSVC, FairLogisticRegression
from fairmargin._estimators.projection import FairProjection
from fairmargin._estimators.svc import FairSVC
from fairmargin._estimators.svr import FairSVR
from fairmargin._io.onnx.converters import convert_classifier, convert_projection, convert_regressor

__all__: list[str] = []

_OPTIONS = {"reveal_groups": [True, False]}
_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "raw_scores": [True, False],
    "calibrated": [True, False],
    "nocl": [False],  # skl2onnx's shape calculator asks for it.
} | _OPTIONS


def _parse_svm(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """Scores are no probabilities, so they get neither that name nor a map from the classes."""
    operator = scope.declare_local_operator(get_model_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.append(scope.declare_local_variable("label", Int64TensorType()))
    operator.outputs.append(
        scope.declare_local_variable("scores", guess_tensor_type(inputs[0].type))
    )
    return operator.outputs


def _shape_columns(operator: Any) -> None:
    model, [rows], [output] = operator.raw_operator, operator.inputs, operator.outputs
    width = model.n_features_in_ - len(model.pivots_) if isinstance(model, FairProjection) else 1
    output.type.shape = [rows.get_first_dimension(), width]


def _register() -> None:
    for kind in (FairLogisticRegression, FBIClassifier, FairLinearSVC, FairSVC):
        update_registered_converter(
            kind,
            f"fairmargin{kind.__name__}",
            calculate_linear_classifier_output_shapes,
            convert_classifier,
            parser=None if hasattr(kind, "predict_proba") else _parse_svm,
            options=_CLASSIFIER_OPTIONS,
        )
    for other, convert in (
        (FairLasso, convert_regressor),
        (FairRidge, convert_regressor),
        (FairSVR, convert_regressor),
        (FairProjection, convert_projection),
    ):
        update_registered_converter(
            other, f"fairmargin{other.__name__}", _shape_columns, convert, options=_OPTIONS
        )


_register()
