"""A few outputs of a model that runs a user's code, by which to know that code again.

They come from the model as it was packed at the fit, whatever has become of the code since.
"""

from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles
from nbkernels._inputs.rows import as_rows
from nbkernels.features.base import FeatureMap
from nbkernels.kernels.base import Kernel
from nbkernels.neighbors.index import NeighborIndex
from nbkernels.neighbors.nadaraya_watson import Smoother
from nbkernels.operators.gram import gram_diagonal

_POINTS = 32
_OF_OUTPUTS = 1e-7  # What another processor's rounding may change: this share of the outputs,
_OF_TERMS = 1e-13  # and this share of the terms that cancel in them.


def _outputs(model: Any, points: Any) -> Doubles:
    if isinstance(model, FeatureMap):
        return model.transform(points)
    if isinstance(model, NeighborIndex):
        return model.query(points, min(_POINTS, model.points.shape[0])).distances ** 2
    if isinstance(model, Smoother):
        return np.nan_to_num(model.predict(points))
    return model._predictor.evaluate(as_rows(points, "the probe"), True).T


def probe_of(model: Any) -> tuple[Any, Doubles, float] | None:
    """Some centres, the outputs there, and the change to allow; None if there is no need."""
    kernel = getattr(model, "kernel", None)
    centers = getattr(model, "centers", getattr(model, "points", None))
    if centers is None or not isinstance(kernel, Kernel) or not kernel._formula.has_user_code:
        return None
    points = centers[:: centers.shape[0] // _POINTS + 1].astype(np.float64)
    outputs = _outputs(model, points)
    terms = np.abs(getattr(model, "coef", 4)).sum() * gram_diagonal(kernel, points).max(initial=0)
    return points, outputs, float(_OF_OUTPUTS * np.abs(outputs).max(initial=0) + _OF_TERMS * terms)


def check_probe(model: Any, points: Any, outputs: Doubles, slack: float) -> None:
    """Refuse a model that no longer gives these outputs."""
    if not np.allclose(_outputs(model, points), outputs, rtol=0, atol=slack):
        raise InputError("the code in `custom` gives other kernel values than it did at the fit")
