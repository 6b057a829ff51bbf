"""A formula's features of each point, in float64, by CuPy's operations on whole arrays."""

from typing import Any

import numpy as np
from cupyx.scipy.special import erf

from nbkernels._compile.faults import FAULT_KINDS, Fault, KernelInputError
from nbkernels._compile.formula.nodes import Node
from nbkernels._compile.formula.operations import ELEMENTARY
from nbkernels._compile.formula.plan import passes_differences
from nbkernels._inputs.arrays import Doubles
from nbkernels.cuda.arrays import Array, cupy

_NAMES = {c_name: name for name, c_name in ELEMENTARY.items()} | {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
}


class Evaluator:
    """Each value has a row for each point, or one for all; and a column for each coordinate.

    `centres` has those of the distances. One that it lacks becomes the mean of these points.
    """

    def __init__(
        self,
        X: Array,
        name: str,
        top: int,
        constants: Doubles,
        dtype: Any,
        centres: dict[int, Array],
    ) -> None:
        self._points, self._name, self._top = X.astype(np.float64), name, top
        self._constants, self._dtype, self._centres = constants, dtype, centres
        self._known: dict[Node, Array] = {}

    def __call__(self, node: Node) -> Array:
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def _require(self, holds: bool, fault: Fault) -> None:
        if not holds:
            raise KernelInputError(self._name, int(fault), False)

    def _refuse_rows(self, wrong: Array, fault: Fault) -> None:
        if wrong.any():
            row = self._top + int(wrong.any(axis=1).argmax())
            raise KernelInputError(self._name, row * FAULT_KINDS + int(fault), True)

    def _less(self, node: Node, centre: Array) -> Array:
        """A vector less its centre, which is subtracted before any length scale divides."""
        if node.op == "div" and passes_differences(node):
            scale = self(node.args[1])
            return self._less(node.args[0], centre * scale) / scale
        return self(node) - centre

    def _evaluate(self, node: Node) -> Array:
        op, constants = node.op, self._constants
        if op == "point":
            return self._points
        if op in ("constant", "literal"):
            return cupy.full((1, 1), constants[node.detail] if op == "constant" else node.detail)
        if op == "array":
            start, length = map(int, constants[node.detail : node.detail + 2])
            return cupy.asarray(constants[None, start : start + length])
        first, *others = operands = [self(part) for part in node.args]
        width = first.shape[1]
        if op == "sum":
            return first.sum(axis=1, keepdims=True)
        if op == "take":
            self._require(((others[0] >= -width) & (others[0] < width)).all(), Fault.COLUMN)
            return first[:, others[0][0].astype(np.int64)]
        if op in ("centred", "shifted"):
            if node.detail not in self._centres:
                self._centres[node.detail] = cupy.where(cupy.isfinite(first), first, 0.0).mean(
                    axis=0
                )
            first = self._less(node.args[0], self._centres[node.detail])
        if op == "shifted":
            return first
        if op in ("rounded", "centred"):
            return first.astype(self._dtype).astype(np.float64)
        if op == "nonnegative":
            self._refuse_rows(first < 0, Fault.NEGATIVE)
        elif op == "narrow":
            self._require(width <= float(others[0][0, 0]), Fault.TOO_WIDE)
        elif op == "member":
            self._require(width == 1, Fault.WIDTHS)
            wrong = (first != cupy.floor(first)) | (first < 0) | (first >= others[0])
            self._refuse_rows(wrong, Fault.MEMBER)
        elif op == "lookup":
            size, i, j = (part.astype(np.int64) for part in others)
            return first[0][i * size + j]
        else:
            widths = {self(part).shape[1] for part in node.args if part.is_vector}
            self._require(len(widths) < 2, Fault.WIDTHS)
            if op == "where":
                return cupy.where(first != 0, *others)
            function = erf if op == "erf" else getattr(cupy, _NAMES.get(op, op))
            return function(*operands).astype(np.float64, copy=False)
        return first
