"""Item-to-item recommendation (Linden, Smith and York, 2003).

The ratings have a row for each user and a column for each item, with 0 where there is no rating.
Items are compared by their columns.

Fit: each item keeps its k nearest in the kernel's distance, with the kernel's values as
    similarities.
Recommend: each item that a user has rated adds rating * similarity to the score of each item that
    it keeps. The unrated items with the highest scores are recommended.

Both rank with the heaps of `nearest.py`. Those keep the least keys, so a key is a negated score.

Cost: one search among the items; then k operations for each of a user's ratings.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse

from nbkernels import neighbors, pairwise
from nbkernels._compile import InputError, borrowed, jitable, njit, slices
from nbkernels._inputs import (
    Doubles,
    Fitted,
    Integers,
    Rows,
    as_rows,
    by_name,
    check_integer,
    column_at,
    fits_table,
)
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.cosine import Cosine

if TYPE_CHECKING:
    from nbkernels.neighbors.nearest import NearestPoints

_COSINE = Cosine()
_LEAST_SIMILARITY = 1e-12  # Of k(x, x) + k(y, y). A smaller one cannot be told from 0.
_FIRST_SLICE_USERS = 4096  # Users before Python first checks for Ctrl-C.


class Ranking(NamedTuple):
    """The best items for each user, or the most similar to each item.

    Attributes:
        items: A row of item numbers for each, best first. For one user, it is a vector. Only items
            with a positive score are listed, and -1 fills the rest.
        scores: The scores of those items, with 0 for the filling.
    """

    items: Integers
    scores: Doubles


@njit
def _as_ranking(heaps: NearestPoints) -> Ranking:
    """Sort heaps of negated scores in place, and return them as a ranking."""
    keys, items = heaps
    neighbors.sort_heaps(keys, items, np.arange(len(keys)))
    return Ranking(items, np.where(items < 0, 0.0, -keys))


@njit
def _offer_similar(
    distances: Doubles, indices: Integers, diagonal: Doubles, items: Integers, heaps: NearestPoints
) -> None:
    """Put each item's neighbours in its heap, if their similarity to it is positive.

    Row i of the search is the item `items[i]`, and its k(x, x) is `diagonal[i]`.
    """
    for i, row in enumerate(indices):
        for rank, j in enumerate(row):
            # The squared distance is k(x, x) + k(y, y) - 2 k(x, y), which gives k(x, y).
            own_values = diagonal[i] + diagonal[j]
            similarity = (own_values - distances[i, rank] ** 2) / 2
            if similarity > _LEAST_SIMILARITY * own_values:
                neighbors.offer(heaps.gaps, heaps.indices, items[i], -similarity, items[j])


@njit
def _rated_items(items: Rows) -> Integers:
    """Return the indices of the rows that are not all zero."""
    is_rated = np.empty(items.count, np.bool_)
    for i in range(items.count):
        is_rated[i] = np.any(items.entries(i)[1])
    return np.flatnonzero(is_rated)


@jitable
def solve_similar_items(items: Any, kernel: Kernel, k: int, parallel: bool = True) -> Ranking:
    """Find the most similar items to each item, from Python or from compiled code.

    Args:
        items: The ratings, with a row for each item and a column for each user: an array, or
            `sparse_rows`. An item that nobody has rated is similar to none.
        kernel: Any kernel. Its distance chooses the items, and its values are their similarities.
        k: How many similar items to keep for each.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of `items` and their similarities in `scores`, with k columns each and the
        most similar first. Only positive similarities count, and the rest are item -1, with 0.
    """
    rows = as_rows(items, "items")
    count = check_integer(k, "k", 1)
    if count >= rows.count:
        raise InputError("k is {}, and each item has only {} others", k, max(rows.count - 1, 0))
    rated = _rated_items(rows)
    heaps = neighbors.new_heaps(rows.count, count)
    if len(rated) > 1:
        rated_rows = rows.take(rated)
        n_nearest = min(count, len(rated) - 1)
        found = neighbors.solve_neighbors(
            rated_rows, kernel, n_nearest, queries=None, parallel=parallel
        )
        compiled = pairwise.compile_kernel(kernel, rated_rows, np.float64)
        diagonal = pairwise.diagonal(compiled, rated_rows, "items")
        _offer_similar(found.distances, found.indices, diagonal, rated, heaps)
    return _as_ranking(heaps)


@njit
def _offer_unrated(
    model: Recommender, users: Rows, first: int, last: int, heaps: NearestPoints
) -> None:
    """For the users from `first` to `last`, put each unrated item that scores in their heap."""
    rows = borrowed(users)
    similar = model.similar
    similarities = model.similarities
    scores = np.zeros(len(similar))
    for user in range(first, last):
        columns, ratings = rows.entries(user)
        for entry, rating in enumerate(ratings):
            if rating != 0:
                item = column_at(columns, entry)
                for rank in range(similar.shape[1]):  # The filling of -1 adds 0 to the last item.
                    scores[similar[item, rank]] += rating * similarities[item, rank]

        for entry, rating in enumerate(ratings):
            if rating != 0:
                scores[column_at(columns, entry)] = 0.0

        # Visit only the items that scored. Clearing each offers it once, and readies the next user.
        for entry, rating in enumerate(ratings):
            if rating != 0:
                item = column_at(columns, entry)
                for rank in range(similar.shape[1]):
                    other = similar[item, rank]
                    if other >= 0:
                        if scores[other] > 0:
                            neighbors.offer(heaps.gaps, heaps.indices, user, -scores[other], other)
                        scores[other] = 0.0


def _no_ranking(n: int) -> Ranking:
    """Mark a recommendation for one user that failed inside `prange`, with -1 and NaN."""
    count = max(int(n), 0)
    return Ranking(np.full(count, -1), np.full(count, np.nan))


@dataclass(frozen=True, eq=False)
class Recommender(Fitted):
    """Recommends items that are similar to those a user has rated. `fit_recommender` makes one.

    Attributes:
        similar: A row for each item, with its k most similar items, the most similar first. Where
            fewer have a positive similarity, -1 fills the rest.
        similarities: The kernel's values for those items, with 0 for the filling.
        column_names: The names of the items if the ratings were a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    similar: Integers = field(repr=False)
    similarities: Doubles = field(repr=False)

    @by_name
    def recommend(self, ratings: Any, n: int = 10) -> Ranking:
        """Rank, for each user, the best n items that the user has not rated.

        Args:
            ratings: A row for each user and a column for each item, with 0 for no rating: dense,
                sparse or a frame. The users need not have been in the fit.
            n: How many items to list for each user.

        Returns:
            A named tuple of `items` and `scores`, with n columns each and the best first. Only
            positive scores count, and the rest are item -1, with 0.
        """
        users = as_rows(ratings, "ratings")
        n_items = len(self.similar)
        if users.width != n_items:
            raise InputError("ratings has {} columns, and there are {} items", users.width, n_items)
        heaps = neighbors.new_heaps(users.count, check_integer(n, "n", 1))
        for first, last in slices(users.count, _FIRST_SLICE_USERS):
            _offer_unrated(self, users, first, last, heaps)
        return _as_ranking(heaps)

    @by_name
    @jitable(on_failure=_no_ranking)
    def recommend_one(self, x: Any, n: int = 10) -> Ranking:
        """Rank the best n items that one user has not rated.

        Args:
            x: The user's rating of each item, with 0 for no rating.
            n: How many items to list.

        Returns:
            A named tuple of the vectors `items` and `scores`, best first. Only positive scores
            count, and the rest are item -1, with 0. Inside `prange`, an error gives -1 and NaN
            instead of raising.
        """
        ranking = self.recommend(neighbors.one_row(x, len(self.similar)), n)
        return Ranking(ranking.items[0], ranking.scores[0])


@fits_table
def fit_recommender(
    ratings: Any, kernel: Kernel = _COSINE, *, k: int = 20, parallel: bool = True
) -> Recommender:
    """Fit an item-to-item recommender, by finding the k most similar items to each item.

    Args:
        ratings: A row for each user and a column for each item, with 0 for no rating: dense,
            sparse or a frame.
        kernel: Any kernel on the items' columns. Its distance chooses the similar items, and its
            values are their similarities.
        k: How many similar items to keep for each.
        parallel: Whether to use Numba's threads.

    Returns:
        A `Recommender`.
    """
    users = as_rows(ratings, "ratings")
    if users.count == 0:
        raise InputError("ratings has no rows")
    items = scipy.sparse.csr_array(users.matrix().T, dtype=np.float64)
    similar, similarities = solve_similar_items(items, as_kernel(kernel, "kernel"), k, parallel)
    return Recommender(similar, similarities)
