"""What can be told of a kernel from how it is composed. A user's own is a leaf, of unknown form."""

from dataclasses import replace
from typing import Any

import numpy as np

from nbkernels._compile.formula.nodes import POINT_X, POINT_Y, Node, literal
from nbkernels._inputs.arrays import Doubles
from nbkernels.features._columns import Columns, unwrapped
from nbkernels.kernels.base import Constant, Kernel, Power, Product, Scaled, Sum
from nbkernels.kernels.identity import Identity
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.periodic import Periodic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import Exp, LengthScaled, OnColumns, Weighted
from nbkernels.kernels.wendland import Wendland

_SEPARABLE = RBF, Laplacian, Periodic, Identity  # Each is its own product over the columns.


def _parts(kernel: Any) -> list[Kernel]:
    """The kernels whose values alone decide this one's; none for a leaf."""
    if type(kernel) in (Sum, Product):
        return [kernel.left, kernel.right]
    return [kernel.kernel] if type(kernel) in (Power, Exp) else []


def columns_read(kernel: Kernel, columns: Columns) -> set[int]:
    """The columns of X on which the kernel may depend."""
    inner, seen, _ = unwrapped(kernel, columns)
    if parts := _parts(inner):
        return set().union(*(columns_read(part, seen) for part in parts))
    return set() if type(inner) is Constant else set(seen.indices.tolist())


def _without_difference(node: Node) -> Node | None:
    return literal(0) if node.op == "sub" and set(node.args) == {POINT_X, POINT_Y} else None


def is_stationary(kernel: Any) -> bool:
    """Whether the kernel is known to depend on x - y alone."""
    if type(kernel) in (Scaled, LengthScaled, OnColumns):
        return is_stationary(kernel.kernel)
    if parts := _parts(kernel):
        return all(map(is_stationary, parts))
    if type(kernel) in (Periodic, Wendland):
        return True
    return not kernel._formula.graph.value.rewrite(_without_difference).sides


def reach(kernel: Kernel, columns: Columns) -> Doubles:
    """For each column, a distance in it alone beyond which the kernel is 0; else infinity."""
    inner: Any
    inner, seen, _ = unwrapped(kernel, columns)
    radii = np.full(columns.width, np.inf)
    if type(inner) in (Sum, Product):
        combine = np.maximum if type(inner) is Sum else np.minimum
        return combine(reach(inner.left, seen), reach(inner.right, seen))
    if type(inner) is Weighted or (type(inner) is Power and inner.exponent):
        return reach(inner.kernel, seen)
    if type(inner) in (Wendland, Identity):
        np.minimum.at(radii, seen.indices, getattr(inner, "radius", 0.0) / seen.factors)
    return radii


def terms(kernel: Any) -> list[Kernel]:
    """Kernels whose sum this is."""
    if type(kernel) is Sum:
        return terms(kernel.left) + terms(kernel.right)
    if type(kernel) in (Scaled, LengthScaled, OnColumns):
        return [replace(kernel, kernel=term) for term in terms(kernel.kernel)]
    return [kernel]


def factors(kernel: Any, width: int) -> list[Kernel]:
    """Kernels whose product this is, on points of this width."""
    if type(kernel) is Product:
        return factors(kernel.left, width) + factors(kernel.right, width)
    if type(kernel) is Scaled:
        return [Constant(kernel.factor), *factors(kernel.kernel, width)]
    if type(kernel) in (LengthScaled, OnColumns, Power):
        seen = len(kernel.columns) if type(kernel) is OnColumns else width
        return [replace(kernel, kernel=factor) for factor in factors(kernel.kernel, seen)]
    if type(kernel) in _SEPARABLE:
        return [OnColumns(kernel, [column]) for column in range(width)]
    return [kernel]
