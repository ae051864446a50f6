"""Adds one operator's nodes to the model that skl2onnx is writing."""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper
from skl2onnx.common.data_types import guess_proto_type


class Graph:
    """Works in float64 whatever the input is, as the terms of a score can cancel."""

    def __init__(self, scope: Any, operator: Any, container: Any) -> None:
        self._scope, self._operator, self._container = scope, operator, container

    def name(self, hint: str) -> str:
        return str(self._scope.get_unique_variable_name(hint))

    def node(
        self, kind: str, *inputs: Any, output: str = "", label: str = "", **attributes: Any
    ) -> str:
        """Return the output's name. An input is such a name, or an array to store."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or self.name(kind)
        name = self._scope.get_unique_operator_name(label or kind)
        self._container.add_node(kind, names, [output], name=name, **attributes)
        return output

    def read_rows(self) -> str:
        [rows], model = self._operator.inputs, self._operator.raw_operator
        shape = list(rows.type.shape or (None, None))
        if len(shape) != 2 or shape[1] not in (None, model.n_features_in_):
            raise ValueError(
                f"{type(model).__name__} was fitted on {model.n_features_in_} columns, but its "
                f"ONNX input has the shape {shape}."
            )
        doubles = self.node("Cast", rows.full_name, to=TensorProto.DOUBLE)
        return self.finite(doubles, model.n_features_in_, "X_contains_NaN_or_infinity")

    def finite(self, values: str, width: int, fault: str) -> str:
        """Return the same values, by way of a node named `fault` that fails unless all are finite.

        ONNX has no assertion, but an index out of range is an error. The result depends on that
        look-up, so a runtime cannot prune it, whichever output is asked for.
        """
        # Half a row's mean cannot overflow, so it is finite just if the whole row is.
        means = self.node("MatMul", values, np.full((width, 1), 0.5 / width))
        is_bad = self.node("Not", self.node("Less", self.node("Abs", means), np.inf))
        places = self.node("Cast", is_bad, to=TensorProto.INT64)
        return self.node("Mul", values, self.node("Gather", np.ones(1), places, label=fault))

    def write_numbers(self, values: str) -> None:
        """Make them the operator's last output."""
        output = self._operator.outputs[-1]
        self.node("Cast", values, output=output.full_name, to=guess_proto_type(output.type))

    def _constant(self, values: Any) -> str:
        array, name = np.asarray(values), self.name("constant")
        if array.dtype == object:  # skl2onnx keeps only a tensor's raw bytes, and text has none.
            texts = [text.encode() for text in array]
            self._container.add_initializer(name, TensorProto.STRING, array.shape, texts)
        else:
            tensor = numpy_helper.from_array(array)
            self._container.add_initializer(name, tensor.data_type, None, tensor)
        return name
