"""Scores and their gradients, from a model's coefficients."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.prediction.expansion import kernel_expansion
    from nbkernels.prediction.observations import observations_predictor
else:
    __getattr__ = lazy_exports(__name__)
