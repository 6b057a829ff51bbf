"""The models that `fit_sdca` and `fit_kernel_sgd` return. They keep only their support vectors."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile import PYTHON_ONLY, jitable
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_rows,
    by_name,
    float_type,
    on_any_backend,
    unstacked,
)
from nbkernels._iteration import Report
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.losses.base import Loss
from nbkernels.models.base import Classifier, Model, Regressor
from nbkernels.prediction.expansion import expansion_predictor
from nbkernels.prediction.link import with_link
from nbkernels.prediction.predictor import Predictor
from nbkernels.prediction.votes import Votes, votes


@dataclass(frozen=True, eq=False)
class _SupportVectorModel(Model):
    """The fields that the models in this file share, and their predictor."""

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
        if isinstance(self.kernel, Precomputed):  # A new point has a value for every training row.
            coef = np.zeros((self.n_rows, *coef.shape[1:]))
            coef[self.support] = self.coef
        scores = expansion_predictor(self.kernel, self.centers, coef, self.intercept)
        return with_link(self.loss, scores)


@dataclass(frozen=True, eq=False)
class KernelRegressor(_SupportVectorModel, Regressor):
    """A regression model that predicts sum_j coef[j] k(x, centers[j]) + intercept.

    With the Poisson loss, it predicts the exponential of that.

    Attributes:
        kernel: A copy of the fit's kernel, or `Precomputed()`.
        loss: The loss of the fit.
        centers: The support vectors, which are the training rows that have a non-zero coefficient.
            It is None with `Precomputed()`.
        support: The index of each support vector among the training rows.
        coef: A coefficient for each support vector, with a column for each target if y had columns.
        intercept: A number, or a vector with one for each of y's columns.
        n_rows: The number of training rows.
        lam: The penalty of the fit.
        gap: The duality gap at the end of the fit. It is NaN for an indefinite kernel.
        report: How the solver ended.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """


@dataclass(frozen=True, eq=False)
class KernelClassifier(_SupportVectorModel, Classifier):
    """A classifier whose scores are sum_j coef[j] k(x, centers[j]) + intercept.

    Two classes share one score, which is positive for the second. With more, each class has its own
    score, and the highest wins.

    Attributes:
        kernel: A copy of the fit's kernel, or `Precomputed()`.
        loss: The loss of the fit.
        centers: The support vectors, which are the training rows that have a non-zero coefficient.
            It is None with `Precomputed()`.
        support: The index of each support vector among the training rows.
        coef: A coefficient for each support vector, with a column for each class if there are more
            than two.
        intercept: A number, or a vector with one for each of more than two classes.
        n_rows: The number of training rows.
        lam: The penalty of the fit.
        gap: The duality gap at the end of the fit. It is NaN for an indefinite kernel.
        report: How the solver ended.
        classes: The sorted labels. Compiled code predicts indices into them.
        has_probabilities: Whether `predict_proba` works, which needs the logistic loss.
        is_multinomial: Whether the probabilities are the softmax of the scores. Otherwise each
            class was fitted against the rest.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    classes: Any = field(metadata=PYTHON_ONLY)
    has_probabilities: bool
    is_multinomial: bool = field(default=False, kw_only=True)


@jitable(late_returns=np.empty((0, 0)))
def _pair_scores(predictor: Votes, rows: Rows, parallel: bool) -> Doubles:
    return predictor.tabulate(rows, by_pair=True, parallel=parallel)


@dataclass(frozen=True, eq=False)
class PairwiseClassifier(KernelClassifier):
    """A one-against-one classifier, with an SVM for each pair of k classes.

    The pairs are in the order (0, 1), (0, 2), ..., (k - 2, k - 1). A class's score is the number of
    pairs that it wins, and its margins break ties. These scores have no gradient.

    Attributes:
        kernel: A copy of the fit's kernel, or `Precomputed()`.
        loss: The loss of the fit.
        centers: The support vectors, which are the training rows that have a non-zero coefficient.
            It is None with `Precomputed()`.
        support: The index of each support vector among the training rows.
        coef: A row of k - 1 coefficients for each support vector. One of class a has its
            coefficient against class b in column b if b < a, and otherwise in column b - 1.
        intercept: A vector with one for each pair.
        n_rows: The number of training rows.
        lam: The penalty of the fit.
        gap: The duality gap at the end of the fit. It is NaN for an indefinite kernel.
        report: How the solver ended.
        classes: The sorted labels. Compiled code predicts indices into them.
        has_probabilities: False, since votes give no probabilities.
        is_multinomial: False.
        support_classes: The class of each support vector, as an index into `classes`.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
    """

    support_classes: Integers

    @cached_property
    def _predictor(self) -> Votes:
        return votes(
            self.kernel,
            self.centers,
            self.support,
            self.support_classes,
            self.coef,
            self.intercept,
            self.n_rows,
        )

    @by_name
    @on_any_backend
    def pair_scores(self, X: Any, *, parallel: bool = True) -> Floats:
        """Compute the score of each pair's SVM for each row of X.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame. With
                `Precomputed()`, a row holds a point's kernel values against the training rows. A
                Dask collection gives a lazy Dask array.
            parallel: Whether to use several threads.
            device: Must be "cpu". This method refuses "cuda", and an X that is on a GPU.

        Returns:
            A matrix of X's float type, with a column for each pair of classes, in the order (0, 1),
            (0, 2), ..., (k - 2, k - 1). A score is positive for the later class of its pair.
        """
        rows = as_rows(X, "X")
        self._predictor.check_width(rows)
        scores = _pair_scores(self._predictor.concrete(), rows, parallel)
        return unstacked(scores, self.coef, float_type(rows, rows, rows))
