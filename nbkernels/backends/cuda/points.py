"""The part of a formula that depends on one point, by CuPy's operations on whole arrays.

`formula.plan` calls such a part a *feature*. It is computed once for each point, in float64.
`formula.nodes` and `formula.plan` say what each kind of node means.
"""

from typing import Any

import numpy as np
from cupyx.scipy.special import erf

from nbkernels._compile import FAULT_KINDS, Fault, KernelInputError
from nbkernels._compile.formula.nodes import Node
from nbkernels._compile.formula.operations import ELEMENTARY
from nbkernels._compile.formula.plan import commutes_with_difference
from nbkernels._inputs import Doubles
from nbkernels.backends.cuda.arrays import Array, cupy

# CuPy's names for a graph's operations, where they differ.
_CUPY_NAMES = {c_name: name for name, c_name in ELEMENTARY.items()} | {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
}
_CHECKS = "nonnegative", "narrow", "member"


class Evaluator:
    """Called with a node, it returns the node's value on some points.

    A value has a row for each point, or one row for all; and a column for each coordinate.

    Args:
        X: The points, as finite rows on the device.
        name: What an error calls them.
        first_row: The number that an error gives to the first of them.
        constants: The formula's.
        dtype: The float type of the tiles, to which some features are rounded.
        centres: The centre of each feature that has one, by the feature's index. One that is
            missing is added, as the mean over these points, so that later points share it.
    """

    def __init__(
        self,
        X: Array,
        name: str,
        first_row: int,
        constants: Doubles,
        dtype: Any,
        centres: dict[int, Array],
    ) -> None:
        self._points = X.astype(np.float64)
        self._name = name
        self._first_row = first_row
        self._constants = constants
        self._dtype = dtype
        self._centres = centres
        self._known: dict[Node, Array] = {}

    def __call__(self, node: Node) -> Array:
        if node not in self._known:
            self._known[node] = self._evaluate(node) if node.args else self._leaf(node)
        return self._known[node]

    def _leaf(self, node: Node) -> Array:
        if node.op == "point":
            return self._points
        if node.op == "literal":
            return cupy.full((1, 1), node.detail)
        if node.op == "constant":
            return cupy.full((1, 1), self._constants[node.detail])
        start, length = map(int, self._constants[node.detail : node.detail + 2])  # An "array".
        return cupy.asarray(self._constants[None, start : start + length])

    def _evaluate(self, node: Node) -> Array:
        operands = [self(part) for part in node.args]
        first = operands[0]
        if node.op == "sum":
            return first.sum(axis=1, keepdims=True)
        if node.op == "take":
            return self._take(*operands)
        if node.op == "lookup":
            size, i, j = (operand.astype(np.int64) for operand in operands[1:])
            return first[0][i * size + j]
        if node.op == "rounded":
            return self._rounded(first)
        if node.op == "shifted":
            return self._shifted(node)
        if node.op == "centred":
            return self._rounded(self._shifted(node))
        if node.op in _CHECKS:
            self._check(node.op, *operands)
            return first

        widths = {self(part).shape[1] for part in node.args if part.is_vector}
        self._require(len(widths) < 2, Fault.WIDTHS)
        if node.op == "where":
            return cupy.where(first != 0, operands[1], operands[2])
        function = erf if node.op == "erf" else getattr(cupy, _CUPY_NAMES.get(node.op, node.op))
        return function(*operands).astype(np.float64, copy=False)

    def _take(self, vector: Array, columns: Array) -> Array:
        width = vector.shape[1]
        self._require(((columns >= -width) & (columns < width)).all(), Fault.COLUMN)
        return vector[:, columns[0].astype(np.int64)]

    def _rounded(self, value: Array) -> Array:
        return value.astype(self._dtype).astype(np.float64)

    def _shifted(self, node: Node) -> Array:
        """Return the node's one argument, less the centre of its feature."""
        vector = node.args[0]
        if node.detail not in self._centres:
            value = self(vector)
            self._centres[node.detail] = cupy.where(cupy.isfinite(value), value, 0.0).mean(axis=0)
        return self._subtract(vector, self._centres[node.detail], slice(None))

    def _subtract(self, node: Node, centre: Array, columns: Any) -> Array:
        """Return these columns of a vector, less their centre.

        It is subtracted before any length scale divides, so that a large offset costs no digits.
        """
        if not (commutes_with_difference(node) and node.args[0].is_vector):
            return self(node)[:, columns] - centre
        inner, other = node.args
        if node.op == "div":
            scale = cupy.broadcast_to(self(other), (1, self(node).shape[1]))[:, columns]
            return self._subtract(inner, centre * scale, columns) / scale
        if node.op == "take":
            columns = self(other)[0].astype(np.int64)[columns]
        return self._subtract(inner, centre, columns)

    def _check(self, check: str, vector: Array, limit: Array = None) -> None:
        width = vector.shape[1]
        if check == "nonnegative":
            self._refuse_rows(vector < 0, Fault.NEGATIVE)
        elif check == "narrow":
            self._require(width <= float(limit[0, 0]), Fault.TOO_WIDE)
        else:
            self._require(width == 1, Fault.WIDTHS)
            is_no_index = (vector != cupy.floor(vector)) | (vector < 0) | (vector >= limit)
            self._refuse_rows(is_no_index, Fault.MEMBER)

    def _require(self, holds: bool, fault: Fault) -> None:
        """Raise a fault that is no single row's."""
        if not holds:
            has_row = False
            raise KernelInputError(self._name, int(fault), has_row)

    def _refuse_rows(self, is_wrong: Array, fault: Fault) -> None:
        """Raise a fault for the first row that has a wrong entry, if any has."""
        if is_wrong.any():
            row = self._first_row + int(is_wrong.any(axis=1).argmax())
            has_row = True
            raise KernelInputError(self._name, row * FAULT_KINDS + int(fault), has_row)
