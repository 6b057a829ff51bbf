"""Products, triangular solves and factorisations in place, for matrices that may lie on a GPU.

As in `vectors`, each is an array expression. NumPy's arrays go to the BLAS or LAPACK routine of the
same name in `lapack`, which code that never leaves this process calls directly.
"""

import numpy as np

from nbkernels._compile import lapack
from nbkernels._inputs import Floats, backend_for
from nbkernels.linalg.vectors import array_expression

_BAND = 1024  # Rows of a symmetric product at a time. Little of its upper triangle is computed.


@array_expression(lapack.subtract_product, overwrites=0)
def subtract_product(
    c: Floats, a: Floats, b: Floats, a_transposed: bool, b_transposed: bool
) -> None:
    """Subtract `a @ b` from c, with either factor transposed first."""
    c -= (a.T if a_transposed else a) @ (b.T if b_transposed else b)


@array_expression(lapack.add_gram, overwrites=0)
def add_gram(c: Floats, factor: float, a: Floats) -> None:
    """Add `factor * a @ a.T` to c. Only its lower triangle is then valid."""
    for top in range(0, len(a), _BAND):
        bottom = top + _BAND
        c[top:bottom, :bottom] += factor * (a[top:bottom] @ a[:bottom].T)


@array_expression(lapack.add_column_gram, overwrites=0)
def add_column_gram(c: Floats, a: Floats) -> None:
    """Add `a.T @ a` to c. Only its lower triangle is then valid."""
    add_gram(c, 1.0, a.T.copy())


@array_expression(lapack.solve_from_left, overwrites=1)
def solve_from_left(lower: Floats, b: Floats) -> None:
    """Overwrite b with `inv(lower) @ b`."""
    if b.size:
        b[...] = backend_for(b).solve_triangular(lower, b, transposed=False)


@array_expression(lapack.solve_from_right, overwrites=0)
def solve_from_right(b: Floats, lower: Floats, transposed: bool) -> None:
    """Overwrite b with `b @ inv(lower)`, or with `b @ inv(lower.T)`."""
    if b.size:
        b[...] = backend_for(b).solve_triangular(lower, b.T, transposed=not transposed).T


@array_expression(lapack.factor_block)
def factor_block(a: Floats) -> bool:
    """Overwrite the lower triangle with its Cholesky factor. Returns whether there is one."""
    try:
        a[...] = backend_for(a).cholesky(np.tril(a) + np.tril(a, -1).T)
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(a).all() and (np.diag(a) > 0).all())
