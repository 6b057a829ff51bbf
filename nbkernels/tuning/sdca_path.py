"""The regularisation path: `fit_sdca` for many values of lam, with warm starts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nbkernels import solvers
from nbkernels._inputs import as_rows, fits_table
from nbkernels.tuning.leave_one_out import checked_lams

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.models.kernel import KernelClassifier, KernelRegressor


@fits_table
def sdca_path(
    X: Any, y: Any, kernel: Kernel | Precomputed, lams: Any, **options: Any
) -> list[KernelClassifier | KernelRegressor]:
    """Fit an SVM, or a kernel machine with another loss, for each of several penalties.

    The largest lam is the easiest, so it is fitted first. Each fit then starts from the one before.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix.
        y: A label for each row, if the loss classifies. Otherwise a target, or several as columns.
        kernel: Any kernel, or `Precomputed()`.
        lams: One or more positive penalties, in any order.
        **options: Keywords for every call of `fit_sdca`, such as `loss`, `sample_weight` or `tol`.
            `start` applies to the first fit only, and `lam` is not allowed.

    Returns:
        A list with a model for each of `lams`, in their order.
    """
    if "lam" in options:
        raise TypeError("sdca_path takes lams, and no lam")
    rows = as_rows(X, "X")
    lams = checked_lams(lams)
    previous = options.pop("start", None)
    models = {}
    for k in np.argsort(-lams).tolist():
        models[k] = solvers.fit_sdca(rows, y, kernel, lam=lams[k], start=previous, **options)
        previous = models[k]
    return [models[k] for k in range(len(lams))]
