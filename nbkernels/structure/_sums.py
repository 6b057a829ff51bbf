"""Kernels that are white noise, or have a term with few features."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.rows import as_rows
from nbkernels.features._columns import unwrapped
from nbkernels.features.exact import exact_size, fit_exact_features
from nbkernels.kernels.base import Constant, Kernel
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.structured import Structured
from nbkernels.operators.diagonal import Diagonal
from nbkernels.operators.gram import gram_diagonal
from nbkernels.operators.low_rank import PlusLowRank
from nbkernels.structure._forms import reach, terms
from nbkernels.structure._found import Found, Gram, MissingError, placed

_MOST_RANK = 10**9


def find_diagonal(K: Gram) -> Found:
    """A kernel that is 0 between any two points that it can tell apart."""
    n, read = K.X.count, K.read_by(K.kernel)
    if not read or reach(K.kernel, K.columns)[read].any():
        raise MissingError("the kernel is not known to be 0 between unequal rows, as Identity is")
    firsts, cells = K.distinct(read)

    def build() -> Operator:
        return placed(Diagonal(gram_diagonal(K.kernel, K.points[firsts])), cells)

    return Found("diagonal", 3e4 * n, 4e4 * n, 200.0 * n, build)


def _rank(term: Kernel, K: Gram) -> int | None:
    return 1 if type(unwrapped(term, K.columns)[0]) is Constant else exact_size(term, K.X.width)


def _features(term: Kernel, K: Gram) -> Doubles:
    inner, _, scale = unwrapped(term, K.columns)
    if type(inner) is Constant:
        return np.full((1, K.X.count), np.sqrt(scale * inner.level))
    rows = as_rows(K.X.matrix().astype(np.float64, copy=False), "X")
    return fit_exact_features(rows, term).transform(rows, parallel=K.parallel).T


def find_low_rank(K: Gram, finders: Sequence[Callable[[Gram], Found]]) -> Found:
    """Terms with exact features, and a rest that is nothing or that one of the finders knows."""
    n, ranked = K.X.count, [(term, _rank(term, K)) for term in terms(K.kernel)]
    rank, rest = sum(k or 0 for _, k in ranked), [term for term, k in ranked if k is None]
    if not 0 < rank < _MOST_RANK:
        raise MissingError("no term of the kernel has a few exact features, as Linear has")
    bases = (
        [] if rest else [Found("diagonal", 0.0, 1e4 * n, 100.0 * n, lambda: Diagonal(np.zeros(n)))]
    )
    for find in finders if rest else []:
        try:
            bases.append(find(replace(K, kernel=functools.reduce(operator.add, rest))))
        except MissingError:
            continue
    if not bases:
        raise MissingError(
            "the kernel's terms without exact features have no structure of their own"
        )
    base = min(bases, key=lambda found: found.solve)

    def build() -> Operator:
        factor, top = np.empty((rank, n)), 0
        for term, k in ranked:
            if k:
                factor[top : top + k], top = _features(term, K), top + k
        inner = base.build()
        assert isinstance(inner, Structured)
        return PlusLowRank(n, inner, factor)

    simple, entries = base.name == "diagonal", float(n) * rank
    solve = (
        base.solve * (1 if simple else 1 + rank / 2) + entries * (3000 + 3 * rank) + 3.0 * rank**3
    )
    size = base.bytes + entries * (32 if simple else 150) + 32.0 * rank**2
    name = "low rank" if simple else f"{base.name} + low rank"
    return Found(
        name, base.product + 1500 * entries, solve, size, build, base.suspects, base.rounding
    )


def inexact_part(kernel: Kernel, width: int) -> Kernel | None:
    """The sum of the terms that have no exact features; None if there are none."""
    rest = [term for term in terms(kernel) if exact_size(term, width) is None]
    return functools.reduce(operator.add, rest) if rest else None
