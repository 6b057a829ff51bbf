"""The models that `fit_sdca` returns. They keep only their support vectors."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg.report import Report
from nbkernels.losses.base import Loss
from nbkernels.operators.expansion import Expansion, expansion
from nbkernels.solvers._model import ExpansionModel, Regressor


@dataclass(frozen=True, eq=False)
class _Machine(ExpansionModel):
    """`support` numbers the training rows that `centers` and `coef` belong to, out of `n_rows`."""

    kernel: Kernel | Precomputed
    loss: Loss = field(metadata=PYTHON_ONLY)
    centers: Any = field(metadata=PYTHON_ONLY)
    support: Integers
    coef: Doubles
    intercept: float
    n_rows: int
    lam: float
    gap: float
    report: Report

    @cached_property
    def _expansion(self) -> Expansion:
        coef = self.coef
        if isinstance(self.kernel, Precomputed):  # New points come with a value for every row.
            coef = np.zeros(self.n_rows)
            coef[self.support] = self.coef
        return expansion(self.kernel, self.centers, coef, self.intercept)


@dataclass(frozen=True, eq=False)
class SdcaRegressor(_Machine, Regressor):
    """A fitted regression model."""


@dataclass(frozen=True, eq=False)
class SdcaClassifier(_Machine):
    """A fitted classifier. `classes` is sorted; compiled code predicts an index into it."""

    classes: Any = field(metadata=PYTHON_ONLY)
    has_probabilities: bool

    def decision_function(self, X: Any, *, parallel: bool = True) -> Floats:
        """The score of each row of X: positive for the second class."""
        return self._scores(X, parallel)

    def decision_one(self, x: Any) -> float:
        """The score of one point, on one thread. Compiled, it allocates nothing."""
        return self._score(x, None)

    def predict(self, X: Any, *, parallel: bool = True) -> Any:
        """The label of each row of X."""
        return self.classes[self._compiled_predict(X, parallel=parallel)]

    def _compiled_predict(self, X: Any, *, parallel: bool = True) -> Integers:
        return (self.decision_function(X, parallel=parallel) > 0).astype(np.int64)

    def predict_one(self, x: Any) -> Any:
        """The label of one point, on one thread. Compiled, it allocates nothing."""
        return self.classes[int(self.decision_one(x) > 0)]

    def _compiled_predict_one(self, x: Floats) -> int:
        return int(self.decision_one(x) > 0)

    def predict_proba(self, X: Any, *, parallel: bool = True) -> Floats:
        """The probability of each class for each row of X, with the logistic loss."""
        if not self.has_probabilities:
            raise InputError('predict_proba needs a model fitted with loss="logistic"')
        scores = self.decision_function(X, parallel=parallel)
        result = np.empty((len(scores), 2), scores.dtype)
        odds = np.exp(-np.abs(scores))
        # The likelier class is kept above one half, even where rounding would make it a tie.
        likelier = np.maximum(
            1 / (1 + odds), 0.5 + np.finfo(scores.dtype).eps * (odds > 0) * (scores != 0)
        )
        result[:, 0] = np.where(scores > 0, odds / (1 + odds), likelier)
        result[:, 1] = np.where(scores > 0, likelier, odds / (1 + odds))
        return result
