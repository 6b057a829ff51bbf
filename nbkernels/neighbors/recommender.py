"""Item-to-item recommendation (Linden, Smith and York, 2003).

An item is its column of the ratings, which have a row for each user and 0 where there is none.
Each item keeps its k nearest in the kernel's distance, with the kernel's values as similarities.
For a user, an item scores the sum of rating * similarity over the rated items that keep it.

Cost: one search among the items; then k operations for each of a user's ratings.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import jit, jitable
from nbkernels._compile.record_layout import borrowed
from nbkernels._compile.slices import slices
from nbkernels._inputs.arrays import Doubles, Integers
from nbkernels._inputs.fitted import Fitted, by_name, fits_table
from nbkernels._inputs.parameters import whole
from nbkernels._inputs.rows import Rows, as_rows, column_at
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.cosine import Cosine
from nbkernels.neighbors.index import one_row, solve_neighbors
from nbkernels.operators._blocks import program_for
from nbkernels.operators.gram import diagonal
from nbkernels.operators.nearest import Found, new_heaps, offer, sort_heaps

_COSINE = Cosine()
_ROUNDING = 1e-12


class Ranking(NamedTuple):
    """Rows of items, by falling score. Only positive scores count: the rest are item -1, with 0."""

    items: Integers
    scores: Doubles


@jit
def _ranking(heaps: Found) -> Ranking:
    """From heaps whose keys are the negated scores."""
    keys, items = heaps
    sort_heaps(keys, items, np.arange(len(keys)))
    return Ranking(items, np.where(items < 0, 0.0, -keys))


@jit
def _offer_similar(
    distances: Doubles, indices: Integers, own: Doubles, names: Integers, heaps: Found
) -> None:
    for i, row in enumerate(indices):
        for place, j in enumerate(row):
            similarity = (own[i] + own[j] - distances[i, place] ** 2) / 2
            if similarity > _ROUNDING * (own[i] + own[j]):
                offer(heaps.gaps, heaps.indices, names[i], -similarity, names[j])


@jit
def _rated(items: Rows) -> Integers:
    return np.flatnonzero(np.array([np.any(items.entries(i)[1]) for i in range(items.count)]))


@jitable
def solve_similar_items(items: Any, kernel: Kernel, k: int, parallel: bool = True) -> Ranking:
    """The core. `items` has a row for each item. One that nobody has rated is similar to none."""
    rows = as_rows(items, "items")
    count, rated = whole(k, "k", 1), _rated(rows)
    if count >= rows.count:
        raise InputError("k is {}, and each item has only {} others", k, max(rows.count - 1, 0))
    heaps = new_heaps(rows.count, count)
    if len(rated) > 1:
        known = rows.take(rated)
        found = solve_neighbors(known, kernel, min(count, len(rated) - 1), None, parallel)
        own = diagonal(program_for(kernel, known, np.float64), known, "items")
        _offer_similar(found.distances, found.indices, own, rated, heaps)
    return _ranking(heaps)


@jit
def _offer_unrated(model: "Recommender", users: Rows, first: int, last: int, heaps: Found) -> None:
    rows, similar, similarities = borrowed(users), model.similar, model.similarities
    scores = np.zeros(len(similar))
    for user in range(first, last):
        columns, ratings = rows.entries(user)
        for e, rating in enumerate(ratings):
            item = column_at(columns, e)
            for place in range(similar.shape[1] if rating else 0):
                scores[similar[item, place]] += rating * similarities[item, place]
        for e, rating in enumerate(ratings):
            scores[column_at(columns, e)] *= rating == 0
        for e, rating in enumerate(ratings):
            for place in range(similar.shape[1] if rating else 0):
                other = similar[column_at(columns, e), place]
                if other >= 0:
                    if scores[other] > 0:
                        offer(heaps.gaps, heaps.indices, user, -scores[other], other)
                    scores[other] = 0.0


def _no_ranking(n: int) -> Ranking:
    count = max(int(n), 0)
    return Ranking(np.full(count, -1), np.full(count, np.nan))


@dataclass(frozen=True, eq=False)
class Recommender(Fitted):
    """`similar` has a row for each item, by falling `similarities`. It is padded with -1."""

    similar: Integers = field(repr=False)
    similarities: Doubles = field(repr=False)

    @by_name
    def recommend(self, ratings: Any, n: int = 10) -> Ranking:
        """The best n items that each user has not rated. The users may be new."""
        users, count = as_rows(ratings, "ratings"), len(self.similar)
        if users.width != count:
            raise InputError("ratings has {} columns, and there are {} items", users.width, count)
        heaps = new_heaps(users.count, whole(n, "n", 1))
        for first, last in slices(users.count, 4096):
            _offer_unrated(self, users, first, last, heaps)
        return _ranking(heaps)

    @by_name
    @on_failure(_no_ranking)
    def recommend_one(self, x: Any, n: int = 10) -> Ranking:
        """Two vectors, for one user's vector of ratings."""
        ranking = self.recommend(one_row(x, len(self.similar)), n)
        return Ranking(ranking.items[0], ranking.scores[0])


@fits_table
def fit_recommender(
    ratings: Any, kernel: Kernel = _COSINE, *, k: int = 20, parallel: bool = True
) -> Recommender:
    """Find the k most similar to each item, from a sparse or dense matrix of users by items."""
    users = as_rows(ratings, "ratings")
    if users.count == 0:
        raise InputError("ratings has no rows")
    items = scipy.sparse.csr_array(users.matrix().T, dtype=np.float64)
    return Recommender(*solve_similar_items(items, as_kernel(kernel, "kernel"), k, parallel))
