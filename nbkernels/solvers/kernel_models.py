"""The models that `fit_sdca` and `fit_kernel_sgd` return. They keep only their support vectors."""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile.records import PYTHON_ONLY
from nbkernels._inputs.arrays import Doubles, Floats, Integers, unstacked
from nbkernels._inputs.fitted import by_name
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import Rows, as_rows, float_type
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.indefinite import Indefinite
from nbkernels.linalg.report import Report
from nbkernels.losses.base import Loss
from nbkernels.losses.logistic import Logistic
from nbkernels.operators.expansion import expansion
from nbkernels.operators.predictor import Predictor
from nbkernels.operators.votes import Votes, votes
from nbkernels.solvers._model import Classifier, Model, Regressor, packed_if_needed
from nbkernels.solvers._problem import Fit
from nbkernels.solvers._task import Task


@dataclass(frozen=True, eq=False)
class _Machine(Model):
    """`support` numbers the training rows that `centers` and `coef` belong to, out of `n_rows`."""

    kernel: Kernel | Precomputed
    loss: Loss = field(metadata=PYTHON_ONLY)
    centers: Any = field(metadata=PYTHON_ONLY)
    support: Integers
    coef: Doubles
    intercept: Any
    n_rows: int
    lam: float
    gap: float
    report: Report

    @cached_property
    def _predictor(self) -> Predictor:
        coef = self.coef
        if isinstance(self.kernel, Precomputed):  # New points come with a value for every row.
            coef = np.zeros((self.n_rows, *coef.shape[1:]))
            coef[self.support] = self.coef
        return expansion(self.kernel, self.centers, coef, self.intercept)


@dataclass(frozen=True, eq=False)
class KernelRegressor(_Machine, Regressor):
    """A fitted regression model."""


@dataclass(frozen=True, eq=False)
class KernelClassifier(_Machine, Classifier):
    """A fitted classifier: of two classes, or of each class against the rest."""

    classes: Any = field(metadata=PYTHON_ONLY)
    has_probabilities: bool


@dataclass(frozen=True, eq=False)
class PairwiseClassifier(KernelClassifier):
    """An SVM for each pair of k classes, in the order (0, 1), (0, 2), ..., (k - 2, k - 1).

    A support vector of class a has its coefficient against class b in column b of `coef` if b < a,
    else in column b - 1. A class's score is its wins; its margins break ties.
    """

    support_classes: Integers

    @cached_property
    def _predictor(self) -> Votes:
        parts = self.support, self.support_classes, self.coef, self.intercept, self.n_rows
        return votes(self.kernel, self.centers, *parts)

    @by_name
    @row_by_row
    def pair_scores(self, X: Any, *, parallel: bool = True) -> Floats:
        """A column for each pair of classes: its score, positive for the later class."""
        rows = as_rows(X, "X")
        self._predictor.check_width(rows)
        values = self._predictor.tabulate(rows, True, parallel)
        return unstacked(values, self.coef, float_type(rows, rows, rows))


def kernel_model(
    X: Rows, kernel: Kernel | Precomputed, task: Task, lam: float, fit: Fit, pairwise: bool
) -> KernelClassifier | KernelRegressor:
    """The model of a fit."""
    support = np.flatnonzero(fit.coef.reshape(X.count, -1).any(axis=1))
    centers = None if isinstance(kernel, Precomputed) else X.matrix()[support]
    coef = fit.coef[support]
    shared = copy.deepcopy(kernel), task.loss, centers, support, coef, fit.intercept, X.count
    gap = np.nan if isinstance(kernel, Indefinite) else float(fit.gap)
    parts = *shared, float(lam), gap, fit.report
    model: KernelClassifier | KernelRegressor
    if task.classes is None:
        model = KernelRegressor(*parts)
    elif pairwise:
        model = PairwiseClassifier(*parts, task.classes, False, task.y[support])
    else:
        model = KernelClassifier(*parts, task.classes, type(task.loss) is Logistic)
    return packed_if_needed(model)
