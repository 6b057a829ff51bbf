"""The exact log marginal likelihood, of all the rows or as a sum over blocks of them.

With A = K + noise and a = inv(A) y, the log likelihood is -(y'a + log det A + n log 2 pi) / 2. If D
is the derivative of A in one parameter, and E that in another, then

    gradient = sum((a a' - inv(A)) * D) / 2,     information = (D a)' inv(A) (E a) / 2.

The second is the *average information* (Gilmour, Thompson and Cullis, 1995). One pass over the
tiles gives the sums and the products for all parameters.

A sum over blocks treats them as independent. Each holds rows that are near each other, so it has
the density of the whole data, on which the best noise and length scales depend.

Cost: m^3 operations and 8 m^2 bytes for a block of m rows. Threads take a block each.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from nbkernels._compile import blas_threads, lapack, thread_count
from nbkernels._inputs import Doubles, Integers
from nbkernels._iteration import RUNNING
from nbkernels.gp.data import Data
from nbkernels.gp.family import Covariance, Family
from nbkernels.gp.scoring import Score
from nbkernels.linalg import cholesky

_LEAST_THREADED_ROWS = 700  # On a smaller block, threads cost more than they save.


def whiten(K: Any, white: float, data: Data) -> tuple[Doubles, float] | None:
    """Overwrite K with the Cholesky factor L of A. Returns inv(L) y and log det A; or None.

    y is less its best intercept, which therefore adds nothing to the gradient.
    """
    diagonal = K.reshape(-1)[:: len(K) + 1]
    diagonal += data.nugget * diagonal + data.noise + white
    if cholesky.factor(K, None) != RUNNING or not np.isfinite(diagonal).all():
        return None
    whitened = data.with_ones()
    cholesky.substitute(K, whitened, False)
    z = whitened[: len(data.y)]
    if data.fit_intercept:
        ones = whitened[-1]
        z -= np.outer(z @ ones / (ones @ ones), ones)
    return z, 2 * np.log(diagonal).sum()


def block_score(covariance: Covariance, parallel: bool, data: Data) -> Score | None:
    """Return the exact score of some rows, or None if their covariance is not positive definite."""
    n_targets, n = data.y.shape
    A = covariance.matrix(data.X, parallel)
    whitened = whiten(A, covariance.white, data)
    if whitened is None:
        return None
    a, log_determinant = whitened
    value = -(np.sum(a * a) + n_targets * (log_determinant + n * math.log(2 * math.pi))) / 2
    # For the information, the target of the middle size stands for them all.
    sizes = np.sum(a * a, axis=1) + 1e-300
    middle = sizes.argsort()[n_targets // 2]
    cholesky.substitute(A, a, True)
    typical = a[middle] * math.sqrt(sizes.sum() / sizes[middle])

    # A becomes W = inv(A) - the mean of a a'. The factor is kept, for the information.
    L = A.copy()
    lapack.invert_factored(A)
    lapack.add_gram(A, -1 / n_targets, np.ascontiguousarray(a.T))
    diagonal = A.reshape(-1)[:: n + 1]
    white_sum = diagonal.sum()
    diagonal *= 1 + data.nugget
    sums, products = covariance.contract(data.X, A, typical, parallel)
    sums += white_sum * covariance.white_slopes
    products += np.outer(covariance.white_slopes, typical)
    cholesky.substitute(L, products, False)
    return Score(float(value), -n_targets * sums / 2, products @ products.T / 2)


def blocks_score(
    family: Family, blocks: list[Data], parallel: bool, theta: Doubles
) -> Score | None:
    """Return the sum of the blocks' scores at theta."""
    if len(blocks) == 1:
        is_threaded = parallel and len(blocks[0].X) >= _LEAST_THREADED_ROWS
        with blas_threads(is_threaded):
            return block_score(family.at(theta), is_threaded, blocks[0])
    parts = [partial(block_score, parallel=False, data=block) for block in blocks]
    return summed_score(family, parts, parallel, theta)


def summed_score(
    family: Family,
    parts: Sequence[Callable[[Covariance], Score | None]],
    parallel: bool,
    theta: Doubles,
) -> Score | None:
    """Return the sum of some likelihoods at theta. Threads take one each."""
    covariance = family.at(theta)
    with (
        blas_threads(False),
        ThreadPoolExecutor(thread_count(parallel)) as pool,
    ):
        scores = list(pool.map(lambda part: part(covariance), parts))
    found = [score for score in scores if score is not None]
    if len(found) < len(parts):
        return None
    return Score(*map(sum, zip(*found, strict=True)))  # type: ignore[arg-type]


def near_rows(points: Doubles, rows: Integers, size: int, count: int) -> Iterator[Integers]:
    """Yield up to `count` disjoint groups of at most `size` rows whose points are near each other.

    They are leaves of a k-d tree, spread evenly over it.
    """
    if len(rows) <= size:
        yield rows
        return
    n_leaves = math.ceil(len(rows) / size)
    split = len(rows) * (n_leaves // 2) // n_leaves
    widest = points[rows[::n_leaves]].var(axis=0).argmax()
    order = rows[np.argpartition(points[rows, widest], split)]
    left_count = round(count * split / len(rows) + (n_leaves % 3 - 1) / 4)  # Ties go either way.
    for part, share in (order[:split], left_count), (order[split:], count - left_count):
        if share > 0:
            yield from near_rows(points, part, size, share)
