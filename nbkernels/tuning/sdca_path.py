"""`fit_sdca` for many values of lam, each fit starting from the last."""

from typing import Any

import numpy as np

from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.rows import as_rows
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.solvers.kernel_models import KernelClassifier, KernelRegressor
from nbkernels.solvers.sdca import fit_sdca
from nbkernels.tuning.leave_one_out import checked_lams


@fits_table
def sdca_path(
    X: Any, y: Any, kernel: Kernel | Precomputed, lams: Any, **options: Any
) -> list[KernelClassifier | KernelRegressor]:
    """A model for each of `lams`, in their order. `options` are those of `fit_sdca`.

    They are fitted from the largest lam down, since that one is the easiest.
    """
    if "lam" in options:
        raise TypeError("sdca_path takes lams, and no lam")
    rows, values, models = as_rows(X, "X"), checked_lams(lams), {}
    last = options.pop("start", None)
    for k in np.argsort(-values).tolist():
        models[k] = last = fit_sdca(rows, y, kernel, lam=values[k], start=last, **options)
    return [models[k] for k in range(len(values))]
