"""Probes: a few saved outputs of a model, by which `load` tells whether a user's code has changed.

A file holds no code, only the names of a user's kernels and functions. If other code were passed
under those names, the model would silently predict nonsense. So `save` records the model's outputs
at some of its centres, and `load` computes them again. The saved outputs come from the code as it
was compiled at the fit, even if it has been edited since.
"""

from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles, as_rows
from nbkernels.features.base import FeatureMap
from nbkernels.kernels.base import Kernel
from nbkernels.neighbors.index import NeighborIndex
from nbkernels.neighbors.nadaraya_watson import Smoother
from nbkernels.pairwise.gram import gram_diagonal
from nbkernels.solvers.online_ridge import OnlineRidge

_MAX_POINTS = 32  # More would notice a more local change, and make files larger and loading slower.
# Another processor rounds differently. The tolerance for that is a share of the largest output,
# plus a share of the terms that are summed into an output, since those may cancel.
_SHARE_OF_OUTPUTS = 1e-7
_SHARE_OF_TERMS = 1e-13
# What stands for sum |coef| in a model that has no coefficients. A squared distance is
# k(x, x) + k(y, y) - 2 k(x, y), whose coefficients have this total size.
_DISTANCE_COEF_TOTAL = 4


def _outputs(model: Any, points: Any) -> Doubles:
    """Return numbers that depend on the model's kernel, a row of them for each point."""
    if isinstance(model, FeatureMap):
        return model.transform(points)
    if isinstance(model, NeighborIndex):
        n_neighbors = min(_MAX_POINTS, model.points.shape[0])
        return model.query(points, n_neighbors).distances ** 2
    if isinstance(model, Smoother | OnlineRidge):
        return np.nan_to_num(model.predict(points))
    return model._predictor.evaluate(as_rows(points, "the probe"), parallel=True).T


def probe_of(model: Any) -> tuple[Any, Doubles, float] | None:
    """Make a model's probe.

    Returns:
        Some of its centres, its outputs there, and the largest change to allow in those. None if
        the model has no centres or runs no code of a user's.
    """
    kernel = getattr(model, "kernel", None)
    centers = getattr(model, "centers", getattr(model, "points", None))
    if centers is None or not isinstance(kernel, Kernel) or not kernel._formula.has_user_code:
        return None
    stride = centers.shape[0] // _MAX_POINTS + 1
    points = centers[::stride].astype(np.float64)
    outputs = _outputs(model, points)

    largest_output = np.abs(outputs).max(initial=0)
    coef_total = np.abs(model.coef).sum() if hasattr(model, "coef") else _DISTANCE_COEF_TOTAL
    size_of_terms = coef_total * gram_diagonal(kernel, points).max(initial=0)
    tolerance = _SHARE_OF_OUTPUTS * largest_output + _SHARE_OF_TERMS * size_of_terms
    return points, outputs, float(tolerance)


def check_probe(model: Any, points: Any, outputs: Doubles, tolerance: float) -> None:
    """Refuse a model whose outputs at the points are not these, to within the tolerance."""
    if not np.allclose(_outputs(model, points), outputs, rtol=0, atol=tolerance):
        raise InputError("the code in `custom` gives other kernel values than it did at the fit")
