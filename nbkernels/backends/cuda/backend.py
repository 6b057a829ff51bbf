"""`Backend` for one NVIDIA GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cupyx import errstate
from cupyx.scipy.linalg import solve_triangular

from nbkernels._compile import InputError
from nbkernels._inputs import Access, Backend
from nbkernels.backends.cuda import mixed, models, products
from nbkernels.backends.cuda.arrays import DeviceRows, cupy, free_bytes, on_device, runs, to_host
from nbkernels.backends.cuda.operator import device_gram
from nbkernels.backends.cuda.shards import NO_MAPS, DeviceExamples, device_examples
from nbkernels.backends.cuda.tiles import refuse_scalar_path

_BUDGET_SHARE = 0.7  # Of the device's free memory. The rest is for the points and for temporaries.
_FEW_VECTORS = 4  # For more, converting a matrix to float64 costs less than reading it for each.
_FUNCTIONS: dict[str, Callable[..., Any]] = {"gram": products.gram, "matvec": products.matvec}


class CudaBackend(Backend):
    """Kernel values and products are computed on the GPU. Models stay in this process."""

    allows_cpu_methods = False

    def check_options(
        self,
        *,
        store: bool | None = None,
        store_features: bool | None = None,
        structure: bool = False,
        variance: bool | int = False,
        gradients: bool = False,
    ) -> None:
        if store or store_features:
            self.require_cpu("store=True")
        if gradients:
            self.require_cpu("fitting gradients")
        if structure:
            self.require_cpu("a structured method")
        if variance:
            self.require_cpu("variance")

    def resolve_method(self, method: str) -> str:
        return "general" if method == "auto" else method

    def resolve_store(self, store: bool | None) -> bool:
        return False  # Features are always recomputed, from the rows where they lie.

    def budget(self, memory_budget: float | None) -> float:
        if memory_budget is None:
            return _BUDGET_SHARE * free_bytes()
        return super().budget(memory_budget)

    def check_kernel(self, kernel: Any) -> None:
        refuse_scalar_path(kernel)

    def rows(self, X: Any) -> DeviceRows:
        return DeviceRows(X)

    def gram_operator(
        self,
        kernel: Any,
        X: Any,
        budget: float,
        *,
        parallel: bool,
        access: Access,
        store: bool | None,
    ) -> tuple[Any, float]:
        return device_gram(kernel, X, keeps_vectors=access is Access.RESIDENT), budget

    def examples(self, X: Any, y: Any, sample_weight: Any) -> DeviceExamples:
        return device_examples(X, y, sample_weight)

    def labeled_rows(self, X: Any, y: Any, sample_weight: Any) -> Any:
        raise InputError(NO_MAPS)

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if function.__name__ in _FUNCTIONS:
            return _FUNCTIONS[function.__name__](*args, **options)
        return models.call_method(function.__name__, *args, **options)

    def place(self, array: Any) -> Any:
        return on_device(array)

    def fetch(self, array: Any) -> Any:
        return to_host(array)

    def cholesky(self, a: Any) -> Any:
        with errstate(linalg="raise"):  # By default, CuPy returns NaN.
            return cupy.linalg.cholesky(a)

    def solve_triangular(self, lower: Any, b: Any, transposed: bool) -> Any:
        # The transpose is in Fortran's order, which saves a copy.
        return solve_triangular(lower.T, b, trans=int(not transposed), lower=False)

    def multiply_in_float64(self, matrix: Any, transposed: bool, vectors: Any) -> Any:
        if matrix.itemsize == 4 and matrix.size and len(vectors) <= _FEW_VECTORS:
            rows = cupy.ascontiguousarray(vectors)
            return cupy.stack([mixed.product(matrix, transposed, vector) for vector in rows])
        n, m = matrix.shape
        out = cupy.zeros((len(vectors), m if transposed else n))
        for run in runs(n, m):
            rows = matrix[run].astype(np.float64, copy=False)
            if transposed:
                out += vectors[:, run] @ rows
            else:
                out[:, run] = vectors @ rows.T
        return out
