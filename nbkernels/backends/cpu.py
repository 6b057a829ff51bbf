"""The default back end: this process's memory and cores."""

from typing import Any

from nbkernels import features, pairwise
from nbkernels._inputs import Access, Backend, as_rows


class CpuBackend(Backend):
    """Everything runs here, on Numba's threads."""

    def rows(self, X: Any) -> Any:
        return as_rows(X, "X")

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
        if store:  # The matrix itself then takes far more than the points' features.
            return pairwise.as_gram(kernel, X, parallel), budget
        return pairwise.gram_within_budget(kernel, X, budget, parallel)

    def examples(self, X: Any, y: Any, sample_weight: Any) -> Any:
        return features.as_examples(X, y, sample_weight)

    def labeled_rows(self, X: Any, y: Any, sample_weight: Any) -> Any:
        rows = as_rows(X, "X")
        return features.LabeledRows(rows, rows.count, y, sample_weight, classes=None)
