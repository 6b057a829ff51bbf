"""Vecchia's likelihood (1988): each row is predicted from its nearest predecessors alone.

The rows go in a random order. Early ones then have far neighbours, and tell of long distances; late
ones tell of the short distances and the noise. The order falls into *levels* that double in size.
A large level is stood for by a sample, so that learning costs about log n.

Cost: that of `kriging.py` for each sampled row, and a search once for each stretch of the columns.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbkernels._inputs import Doubles, Integers
from nbkernels.gp.data import Data, dense_rows
from nbkernels.gp.innovations import Errors
from nbkernels.gp.kriging import condition, observations
from nbkernels.kernels.base import Kernel
from nbkernels.neighbors.predecessors import nearest_predecessors, next_level
from nbkernels.pairwise.metric import euclidean_metric


class Level(NamedTuple):
    """Some rows of a level, each with its predecessors, among which -1 stands for none."""

    rows: Integers
    neighbours: Integers
    weight: float  # How many rows of the level each stands for.


def sampled_levels(
    stretched: Doubles, n_neighbors: int, most_rows: int, seed: int, parallel: bool
) -> list[Level]:
    """Order the stretched rows, and find the predecessors of up to `most_rows` in each level."""
    order = np.random.default_rng(seed).permutation(len(stretched))
    ordered = dense_rows(stretched[order])
    metric = euclidean_metric(None, ordered, np.float64)
    levels = []
    done = 0
    while done < len(order):
        index, members = next_level(metric, ordered, done, parallel)
        sample = members[members % math.ceil(len(members) / most_rows) == 0]
        found = nearest_predecessors(index, ordered, sample, n_neighbors, parallel)
        neighbours = np.where(found >= 0, order[found], -1)
        levels.append(Level(order[sample], neighbours, len(members) / len(sample)))
        done += len(members)
    return levels


def vecchia_errors(
    data: Data, values: Doubles, levels: list[Level], parallel: bool, kernel: Kernel, white: float
) -> Iterator[Errors]:
    """Yield the prediction errors of each level. `values` is `data.with_ones()`."""
    seen = observations(kernel, white, data, values)
    for rows, neighbours, weight in levels:
        found = condition(seen, dense_rows(data.X[rows]), neighbours, parallel)
        noise = data.noise[rows] + white + data.nugget * found.priors
        yield Errors(values.take(rows, axis=1) - found.means, found.variances + noise, weight)
