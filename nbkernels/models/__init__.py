"""The dataclasses that several solvers return."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.models.base import pack_unless_large
    from nbkernels.models.failures import (
        failed_kernel_model,
        failed_linear_model,
        failed_ridge_model,
    )
    from nbkernels.models.kernel import KernelClassifier, KernelRegressor, PairwiseClassifier
    from nbkernels.models.linear import LinearClassifier, LinearRegressor, linear_model
    from nbkernels.models.parts import ClassifierParts, RegressorParts, RidgeParts
    from nbkernels.models.ridge import RidgeModel
    from nbkernels.models.variance import Variance, fit_variance, variance_rank
else:
    __getattr__ = lazy_exports(__name__)
