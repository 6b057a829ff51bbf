"""What a kernel's composition shows: its columns, its stationarity, its support and its factors.

Each answer errs on the safe side. Types are compared exactly, so a user's kernel, even a subclass
of one of ours, is never taken apart.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nbkernels._compile.formula.nodes import POINT_X, POINT_Y, Node, literal
from nbkernels._inputs import Doubles
from nbkernels.kernels.base import Constant, Kernel, Power, Product, Scaled, Sum
from nbkernels.kernels.columns import WRAPPERS, Columns, unwrapped
from nbkernels.kernels.identity import Identity
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.periodic import Periodic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import Exp, LengthScaled, OnColumns, Weighted
from nbkernels.kernels.wendland import Wendland

# Each of these is the product, over the columns, of the same kernel on one column.
_SEPARABLE = (RBF, Laplacian, Periodic, Identity)


def _operands(kernel: Any) -> list[Kernel]:
    """Return the kernels that a sum, product, power or `Exp` combines. Any other has none."""
    if type(kernel) in (Sum, Product):
        return [kernel.left, kernel.right]
    if type(kernel) in (Power, Exp):
        return [kernel.kernel]
    return []


def columns_read(kernel: Kernel, columns: Columns) -> set[int]:
    """Return the columns of X on which a kernel that is given `columns` may depend."""
    inner, seen, _ = unwrapped(kernel, columns)
    if type(inner) is Constant:
        return set()
    operands = _operands(inner)
    if not operands:
        return set(seen.indices.tolist())
    read: set[int] = set()
    for operand in operands:
        read |= columns_read(operand, seen)
    return read


def _erase_difference(node: Node) -> Node | None:
    """A rewriting rule that replaces x - y and y - x by a constant."""
    if node.op == "sub" and set(node.args) == {POINT_X, POINT_Y}:
        return literal(0)
    return None


def is_stationary(kernel: Any) -> bool:
    """Whether the kernel is known to depend on x - y alone."""
    if type(kernel) in WRAPPERS:
        return is_stationary(kernel.kernel)
    operands = _operands(kernel)
    if operands:
        return all(is_stationary(operand) for operand in operands)
    if type(kernel) in (Periodic, Wendland):  # Their formulas handle each point before subtracting.
        return True
    # Any other formula is stationary if neither point is left in it once x - y is erased.
    rest = kernel._formula.graph.value.rewrite(_erase_difference)
    return not rest.sides


def reach(kernel: Kernel, columns: Columns) -> Doubles:
    """Bound the kernel's support along each column of X.

    Returns:
        A radius for each column: the kernel is 0 between points that differ by more than this in
        that column, whatever their others. It is infinite where no such radius is known.
    """
    inner: Any
    inner, seen, _ = unwrapped(kernel, columns)
    if type(inner) is Sum:
        return np.maximum(reach(inner.left, seen), reach(inner.right, seen))
    if type(inner) is Product:
        return np.minimum(reach(inner.left, seen), reach(inner.right, seen))
    if type(inner) is Weighted or (type(inner) is Power and inner.exponent > 0):
        return reach(inner.kernel, seen)
    radii = np.full(columns.width, np.inf)
    if type(inner) in (Wendland, Identity):
        radius = inner.radius if type(inner) is Wendland else 0.0
        # A column that is seen twice keeps the smaller radius.
        np.minimum.at(radii, seen.indices, radius / seen.factors)
    return radii


def factors(kernel: Any, width: int) -> list[Kernel]:
    """Split a kernel on points of this width into kernels whose product it is."""
    if type(kernel) is Product:
        return factors(kernel.left, width) + factors(kernel.right, width)
    if type(kernel) is Scaled:
        return [Constant(kernel.factor), *factors(kernel.kernel, width)]
    if type(kernel) in (LengthScaled, OnColumns, Power):  # Each of these applies factor by factor.
        inner_width = len(kernel.columns) if type(kernel) is OnColumns else width
        return [replace(kernel, kernel=factor) for factor in factors(kernel.kernel, inner_width)]
    if type(kernel) in _SEPARABLE:
        return [OnColumns(kernel, [column]) for column in range(width)]
    return [kernel]
