"""`Backend` for Dask collections."""

import contextlib
from collections.abc import Callable
from typing import Any

from nbkernels._compile import InputError
from nbkernels._inputs import Access, Backend, is_dask
from nbkernels.backends.cpu import CpuBackend
from nbkernels.backends.dask import lazy, tasks
from nbkernels.backends.dask.arrays import in_one_order
from nbkernels.backends.dask.gram import LEAST_SHARED_ROWS, cluster_gram
from nbkernels.backends.dask.rows import ClusterRows, rows_for_passes, rows_for_sampling
from nbkernels.backends.dask.shards import (
    ClusterClasses,
    ClusterExamples,
    cluster_classes,
    cluster_examples,
)
from nbkernels.kernels.base import Kernel, as_kernel


class DaskBackend(CpuBackend):
    """Products with the whole Gram matrix, sums over the rows and predictions run on the workers.

    What a cluster cannot speed up, such as the blocks of SMO, is left to the CPU.
    """

    def during_fit(self) -> contextlib.AbstractContextManager[None]:
        return tasks.steady_thread_count()

    def check_options(
        self,
        *,
        store: bool | None = None,
        store_features: bool | None = None,
        structure: bool = False,
        variance: bool | int = False,
        gradients: bool = False,
    ) -> None:
        # `store` is refused by `gram_operator`, since a solver that stays here can honour it.
        if store_features:
            raise InputError(
                "store=True is not for Dask collections, whose features are always recomputed"
            )
        if gradients:
            raise InputError("gradients are not for Dask: compute X first")
        if structure:
            raise InputError("the structured methods are not for Dask: compute X first")

    def resolve_method(self, method: str) -> str:
        return "general" if method == "auto" else method

    def resolve_store(self, store: bool | None) -> bool:
        return False  # Features are always recomputed, from the rows where they lie.

    def paired(self, *values: Any) -> tuple[Any, ...]:
        return in_one_order(*values)

    def gather(self, *values: Any) -> tuple[Backend, tuple[Any, ...]]:
        # One at a time, since `dask.compute` reorders a mixture of frames and arrays.
        ordered = in_one_order(*values)
        gathered = tuple(value.compute() if is_dask(value) else value for value in ordered)
        return (self if tasks.has_client() else CpuBackend()), gathered

    def rows(self, X: Any) -> ClusterRows:
        return rows_for_sampling(X)

    def training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        if not is_dask(X):  # `fit` has gathered it already.
            return X, y, sample_weight
        return rows_for_passes(X, y, sample_weight).gather()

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
        is_shared = isinstance(kernel, Kernel) and X.count >= LEAST_SHARED_ROWS
        if access is Access.BLOCKS or (access is Access.PRODUCTS and not is_shared):
            return super().gram_operator(
                kernel, X, budget, parallel=parallel, access=access, store=store
            )
        if store:
            raise InputError("store=True is not for Dask: compute X first")
        return cluster_gram(as_kernel(kernel, "kernel"), X, parallel), budget

    def examples(self, X: Any, y: Any, sample_weight: Any) -> ClusterExamples:
        return cluster_examples(rows_for_passes(X, y, sample_weight))

    def labeled_rows(self, X: Any, y: Any, sample_weight: Any) -> ClusterClasses:
        return cluster_classes(rows_for_passes(X, y, sample_weight))

    def call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if function.__name__ == "gram":  # A matrix that fits in memory is quickest built here.
            return function(*args, **options)
        if function.__name__ == "matvec":
            return lazy.matvec(*args, **options)
        return lazy.call_method(function.__name__, *args, **options)
