"""`GaussianProcessRegressor` and `GaussianProcessClassifier`.

They are scikit-learn's own classes, with our likelihood and our optimiser. Learning is nearly all
of their time, and everything else then behaves exactly as its users expect.
"""

import abc
import dataclasses
import math
import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import gaussian_process as theirs
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process._gpc import _BinaryGaussianProcessClassifierLaplace
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nbkernels._inputs import Doubles
from nbkernels._iteration import new_control
from nbkernels.gp.blocks import blocks_score
from nbkernels.gp.data import Data
from nbkernels.gp.fit import fit_gp
from nbkernels.gp.laplace import LaplaceLikelihood
from nbkernels.gp.learning import EXACT, climb
from nbkernels.gp.model import GaussianProcess
from nbkernels.gp.scoring import Likelihood, Optimum, Prior, maximise
from nbkernels.kernels.base import Constant
from nbkernels.sklearn._common import note_column_names
from nbkernels.sklearn._gp_kernels import converted, family_of

_TOLERANCE = 1e-5  # In the log likelihood. L-BFGS stops at about this.
_FEW_ROWS = 100  # A step then takes so little time that
_FINE_TOLERANCE = 1e-11  # the climb may as well go to the very top.
_LEAST_WARNED = 0.05  # A smaller shortfall in the log likelihood changes no prediction.
_MOST_STEPS = 300
_CLASSIFIER_TOLERANCE = 1e-4  # Its last steps gain less, and cost more.
_PILOT_ROWS = 300  # A classifier's starts are compared on so many rows,
_PILOT_TOLERANCE = 0.3  # this closely.
_CLEAR_LEAD = 5.0  # In their log likelihood.
_NOISE_SHARE = 0.1  # Of the variance of y, in the guess from the data.


def _starts(kernel: Any, theta: Doubles, X: Doubles, variance: float) -> list[Doubles]:
    """Return theta, and a copy with the lengths and the noise of the data's own size."""
    guess: list[float] = []
    spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    for item in kernel.hyperparameters:
        if item.fixed:
            continue
        own = theta[len(guess) : len(guess) + item.n_elements]
        if item.name.endswith("length_scale"):
            lengths = spread * math.sqrt(len(spread)) if len(own) > 1 else [math.hypot(*spread)]
            own = np.log(lengths)
        elif item.name.endswith("noise_level") and variance > 0:
            own = np.log([_NOISE_SHARE * variance])
        guess.extend(own)
    return [theta, np.array(guess)] if len(guess) == len(theta) else [theta]


class _Learner(abc.ABC):
    """Replaces the likelihood and the default optimiser of a scikit-learn Gaussian process."""

    optimizer: Any
    kernel_: Any
    X_train_: Any
    y_train_: Any

    @abc.abstractmethod
    def _likelihood(self, family: Any) -> Likelihood:
        """Return the likelihood of the training data, for this family of kernels."""

    @abc.abstractmethod
    def _climb(self, family: Any, starts: list[Doubles], prior: Prior) -> Optimum:
        """Return the maximum of the likelihood that the starts lead to."""

    def _is_numeric(self) -> bool:
        """A user's kernel may take strings or graphs, which are left to scikit-learn."""
        return bool(self.kernel_.requires_vector_input)

    def _tolerance(self, usual: float) -> float:
        return _FINE_TOLERANCE if len(self.X_train_) <= _FEW_ROWS else usual

    def _rows(self) -> Doubles:
        return np.ascontiguousarray(self.X_train_, np.float64)

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Compute the log marginal likelihood of the training data, as scikit-learn does.

        Args:
            theta: The logarithms of the kernel's free parameters. By default, the fitted ones.
            eval_gradient: Whether to return the gradient in theta too.
            clone_kernel: If false, `kernel_` is left with this theta.

        Returns:
            The value; or the value and the gradient.
        """
        if theta is None or not (eval_gradient and self._is_numeric()):
            inherited: Any = super()
            return inherited.log_marginal_likelihood(theta, eval_gradient, clone_kernel)
        theta = np.asarray(theta, np.float64)
        score = self._likelihood(family_of(self.kernel_, self._rows().shape[1]))(theta)
        if not clone_kernel:
            self.kernel_.theta = theta
        return (-np.inf, np.zeros_like(theta)) if score is None else score[:2]

    def _constrained_optimization(
        self, obj_func: Any, initial_theta: Doubles, bounds: Doubles
    ) -> Any:
        """Return the best theta from this start, and minus its log likelihood.

        scikit-learn passes the arguments by these names.
        """
        if self.optimizer != "fmin_l_bfgs_b" or not self._is_numeric():
            inherited: Any = super()
            return inherited._constrained_optimization(obj_func, initial_theta, bounds)
        X = self._rows()
        flat = Prior(initial_theta, np.zeros((len(bounds), len(bounds))), *bounds.T)
        starts = _starts(self.kernel_, initial_theta, X, float(np.var(self.y_train_)))
        optimum = self._climb(family_of(self.kernel_, X.shape[1]), starts, flat)
        if optimum.promise > _LEAST_WARNED and optimum.value > -math.inf:
            message = f"Learning the kernel stopped short, by about {optimum.promise:.2g} in the "
            warnings.warn(f"{message}log likelihood.", ConvergenceWarning, stacklevel=2)
        return optimum.theta, -optimum.value


class GaussianProcessRegressor(_Learner, theirs.GaussianProcessRegressor):
    """scikit-learn's `GaussianProcessRegressor`, which learns its kernel as `fit_gp` does.

    It has the same arguments and fitted attributes, and takes the same kernel objects.

    Attributes:
        model_: The fitted process as a `GaussianProcess`, for compiled code and for `save`.
    """

    _column_names: tuple[str, ...] | None

    def _data(self) -> Data:
        X = self._rows()
        y = np.array(np.reshape(self.y_train_, (len(X), -1)).T, np.float64, order="C")
        return Data(X, y, np.broadcast_to(self.alpha, len(X)).astype(np.float64), False)

    def _likelihood(self, family: Any) -> Likelihood:
        return partial(blocks_score, family, [self._data()], True)

    def _climb(self, family: Any, starts: list[Doubles], prior: Prior) -> Optimum:
        control = new_control(tol=self._tolerance(_TOLERANCE), max_iter=_MOST_STEPS)
        return climb(family, self._data(), starts, prior, EXACT, control)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the kernel and fit the process, as scikit-learn does.

        Args:
            X: The rows.
            y: A target for each row, or several as columns.

        Returns:
            The estimator itself.
        """
        note_column_names(self, X)
        return super().fit(X, y)

    @property
    def model_(self) -> GaussianProcess:
        check_is_fitted(self, "kernel_")
        scale = np.unique(self._y_train_std)
        ours = converted(self.kernel_, self.n_features_in_)
        if ours is None or len(scale) > 1:
            raise AttributeError("model_ needs a kernel that nbkernels has, and y on one scale")
        kernel = scale.item() ** 2 * (ours[0] or Constant(0.0))
        noise = scale.item() ** 2 * (np.asarray(self.alpha) + ours[1])
        y = scale.item() * self.y_train_
        model = fit_gp(self.X_train_, y, kernel, noise, False, fit_intercept=False, method=EXACT)
        mean = np.reshape(self._y_train_mean, y.shape[1:])[()]
        columns = self._column_names
        return dataclasses.replace(model, intercept=mean, targets=y + mean, column_names=columns)


class _BinaryClassifier(_Learner, _BinaryGaussianProcessClassifierLaplace):
    def _likelihood(self, family: Any, rows: Any = slice(None)) -> Likelihood:
        labels = self.y_train_[rows].astype(np.float64)
        return LaplaceLikelihood(family, self._rows()[rows], labels, parallel=True)

    def _climb(self, family: Any, starts: list[Doubles], prior: Prior) -> Optimum:
        """Climb from the given theta, unless a pilot shows that the other start is far better.

        The climb does not go on from the pilot's optimum. Fewer rows favour a smoother function,
        which can be a lesser maximum for all of them.
        """
        rows = np.random.default_rng(0).permutation(len(self.y_train_))[:_PILOT_ROWS]
        rough = new_control(tol=_PILOT_TOLERANCE, max_iter=_MOST_STEPS)
        pilot = self._likelihood(family, rows)
        values = np.array([maximise(pilot, theta, prior, rough).value for theta in starts])
        theta = starts[np.argmax(values >= values.max() - _CLEAR_LEAD)]
        closely = rough.until(self._tolerance(_CLASSIFIER_TOLERANCE), _MOST_STEPS)
        return maximise(self._likelihood(family), theta, prior, closely)


class GaussianProcessClassifier(theirs.GaussianProcessClassifier):
    """scikit-learn's `GaussianProcessClassifier`, which learns its kernel by Fisher scoring.

    It has the same arguments and fitted attributes, takes the same kernel objects, and maximises
    the same Laplace approximation.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit a process for two classes; or one for each class or pair, as `multi_class` says.

        Args:
            X: The rows.
            y: A label for each row.

        Returns:
            This estimator.
        """
        self._validate_params()
        if isinstance(self.kernel, theirs.kernels.CompoundKernel):
            raise ValueError("kernel cannot be a CompoundKernel")
        if self.kernel is not None and not self.kernel.requires_vector_input:
            super().fit(X, y)
            return self
        X, y = validate_data(self, X, y, dtype="numeric")
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        self.n_classes_ = len(self.classes_)
        if self.n_classes_ == 1:
            raise ValueError(
                "GaussianProcessClassifier requires 2 or more distinct classes; got 1 class "
                f"(only class {self.classes_[0]} is present)"
            )
        shared = self.get_params(deep=False)
        is_pairwise = shared.pop("multi_class") == "one_vs_one"
        n_jobs = shared.pop("n_jobs")
        estimator = _BinaryClassifier(**shared)
        if self.n_classes_ > 2:
            combination = OneVsOneClassifier if is_pairwise else OneVsRestClassifier
            estimator = combination(estimator, n_jobs=n_jobs)
        self.base_estimator_ = estimator.fit(X, y)
        parts = getattr(estimator, "estimators_", [estimator])
        values = [part.log_marginal_likelihood() for part in parts]
        self.log_marginal_likelihood_value_ = np.mean(values)
        return self
