"""The graph of a kernel model's sums over its support vectors.

ONNX's own SVM operators work in float32, where the large coefficients of a constrained model lose
digits, and take many classes one against one. So the sums are matrix products, in a loop over
blocks of support vectors, which keeps a batch's memory in proportion to its rows.
"""

from itertools import repeat
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from scipy import sparse

from fairmargin._backend.records import Kernel
from fairmargin._base.arrays import FloatArray
from fairmargin._io.onnx.graph import Graph

_VECTORS_IN_BLOCK = 256
#: A protocol buffer holds under 2 GiB.
_MOST_BYTES = 2_000_000_000


def kernel_sums(
    graph: Graph, rows: str, kernel: Kernel, support: Any, coefficients: FloatArray
) -> str:
    """`coefficients` has a row for each support vector, and a column for each sum."""
    count, width = support.shape
    if (size := 8 * count * (width + coefficients.shape[1])) > _MOST_BYTES:
        raise ValueError(
            f"The {count:,} support vectors would take {size / 1e9:,.1f} GB as dense rows, and an "
            "ONNX file holds 2 GB. Fit with n_components, or on fewer columns."
        )
    support = support.toarray() if sparse.issparse(support) else support
    if kernel.kind == "rbf":
        # -g |x - s|² = 2g x·s - g |x|² - g |s|². These cancel unless the origin is among the rows.
        centre = np.median(support, axis=0) if count else np.zeros(width)
        rows, support = graph.node("Sub", rows, centre), support - centre
        norms = graph.node("MatMul", graph.node("Mul", rows, rows), np.ones((width, 1)))
        rows = graph.node("Concat", rows, norms, axis=1)
        vectors = kernel.gamma * np.column_stack([2 * support, -np.ones(count)])
        offsets = -kernel.gamma * np.square(support).sum(axis=1)
    else:
        vectors, offsets = kernel.gamma * support, np.full(count, kernel.coef0)
    zeros = graph.node("MatMul", rows, np.zeros((vectors.shape[1], coefficients.shape[1])))
    blocks = _in_blocks(vectors).transpose(0, 2, 1), _in_blocks(offsets), _in_blocks(coefficients)
    body = _add_one_block(graph, rows, kernel)
    return graph.node("Scan", zeros, *blocks, body=body, num_scan_inputs=len(blocks))


def _in_blocks(values: FloatArray) -> FloatArray:
    """Pad with zeros to whole blocks. A vector whose coefficients are 0 adds nothing."""
    n_blocks = max(1, -(-len(values) // _VECTORS_IN_BLOCK))
    size = max(1, -(-len(values) // n_blocks))
    padded = np.zeros((n_blocks * size, *values.shape[1:]))
    padded[: len(values)] = values
    return padded.reshape(n_blocks, size, *values.shape[1:])


def _add_one_block(graph: Graph, rows: str, kernel: Kernel) -> Any:
    """Return the loop's body: sums + f(rows · vectors + offsets) · coefficients."""
    inputs = [graph.name(hint) for hint in ("sums", "vectors", "offsets", "coefficients")]
    sums, vectors, offsets, coefficients = inputs
    nodes = []

    def node(kind: str, *names: str, **attributes: Any) -> str:
        output = graph.name(kind)
        nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def constant(value: float) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array(value, dtype=np.float64)))

    def described(names: list[str]) -> list[Any]:
        shapes = [[None] if name == offsets else [None, None] for name in names]
        return list(map(helper.make_tensor_value_info, names, repeat(TensorProto.DOUBLE), shapes))

    products = node("Add", node("MatMul", rows, vectors), offsets)
    if kernel.kind == "rbf":
        values = node("Exp", products)
    else:
        values = node("Pow", products, constant(kernel.degree))
    total = node("Add", sums, node("MatMul", values, coefficients))
    return helper.make_graph(nodes, graph.name("block"), described(inputs), described([total]))
