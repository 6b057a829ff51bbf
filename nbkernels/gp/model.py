"""The models that `fit_gp` and `sample_functions` return."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nbkernels._compile import (
    PYTHON_ONLY,
    InputError,
    RecordType,
    borrowed,
    by_type,
    entry_point,
    field_of,
    is_array_type,
    jitable,
    keep_alive,
)
from nbkernels._compile.formula.gradient_code import NO_GRADIENT_CODE
from nbkernels._inputs import (
    Doubles,
    Floats,
    as_rows,
    by_name,
    check_integer,
    dense_chunk,
    float_type,
    nan_for_each_row,
    no_number,
    require_memory,
    stacked,
    unchecked_shape,
)
from nbkernels._iteration import Report
from nbkernels.gp.data import Data
from nbkernels.gp.learning import NUGGET, STATE_SPACE
from nbkernels.gp.posterior import Exact, Iterative, Local, Posterior, Series
from nbkernels.gp.samples import posterior_functions
from nbkernels.gp.starts import with_amplitudes
from nbkernels.kernels.base import Kernel, Product, Scaled, Sum
from nbkernels.kernels.parameters import parameters_of
from nbkernels.kernels.rules import typed_as
from nbkernels.models.base import Regressor
from nbkernels.prediction.any_predictor import AnyPredictor, any_predictor
from nbkernels.prediction.linear_map import linear_map
from nbkernels.prediction.predictor import Predictor, evaluate_any_point

_NO_SHORTCUT = 1 << 22  # A cost for each row so high that a batch never goes row by row.
_MOST_SHOWN = 12  # Of a vector's numbers, in print.
_NOISE_OF_ROWS = "this model has a noise for each of its own rows, and none for a new one"


@by_type
def _common_noise(noise: Any) -> Any:
    """Return the noise of a new row, or raise if the rows had their own."""

    def refuse(noise: Any) -> float:
        if len(noise):
            raise InputError(_NOISE_OF_ROWS)
        return 0.0

    return refuse if isinstance(noise, np.ndarray) or is_array_type(noise) else lambda noise: noise


def _no_deviations(X: Any) -> Floats:
    return nan_for_each_row(X, ())


@dataclass(frozen=True, eq=False)
class GaussianProcess(Regressor):
    """A Gaussian process given its data, as from `fit_gp`. Printing it shows what it learned.

    Attributes:
        kernel: The covariance of the process, in the units of X and of y squared.
        noise: The variance of the noise: a number, or the given one of each row of `centers`.
        intercept: The constant mean: a number, or a vector with one for each of y's columns.
        intercept_variance: The variance of its estimate, which is 0 without `fit_intercept`.
        log_likelihood: The log marginal likelihood of y, at that intercept.
        is_exact: Whether that, and the variances, are exact. Otherwise they are approximations.
        report: How learning ended. Its `method` is "exact", "blocks", "vecchia" or "state space".
        centers: A copy of X. For "state space" it is sorted.
        targets: The y of those rows.
        coef: The mean is sum_j coef[j] k(x, centers[j]) + intercept. It has no rows if the mean
            comes from the smoother or from the nearest rows.
        stretch: The factor on each column of X by which the nearest rows are found.
        n_neighbors: How many of those a prediction uses, or 0 if it is exact.
        tightening: How far variances from the nearest rows are lowered, to suit an exact mean.
        column_names: The column names of the fit's X if that was a frame, and otherwise None. The
            columns of a new frame are matched to them by name.
        float32_targets: Whether y was float32. Only then does float32 X give float32 predictions.
    """

    kernel: Kernel
    noise: Any
    intercept: Any
    intercept_variance: float = field(repr=False)
    log_likelihood: float
    is_exact: bool
    report: Report
    centers: Doubles = field(metadata=PYTHON_ONLY, repr=False)
    targets: Doubles = field(metadata=PYTHON_ONLY, repr=False)
    coef: Doubles = field(repr=False)
    stretch: Doubles = field(metadata=PYTHON_ONLY, repr=False)
    n_neighbors: int = field(repr=False)
    tightening: float = field(metadata=PYTHON_ONLY, repr=False)

    _derived = (*Regressor._derived, "_variance")
    _kept_fields = ()  # A compiled caller gets the learned kernel, and not the one that it passed.

    @cached_property
    def _posterior(self) -> Posterior:
        n = len(self.centers)
        noise = np.broadcast_to(self.noise, n).astype(np.float64)
        data = Data(self.centers, stacked(self.targets), noise, self.intercept_variance > 0)
        return posterior_for(self.kernel, data, self.report.method, self)

    @cached_property
    def _predictor(self) -> Predictor:
        posterior = self._posterior
        intercepts = np.array(self.intercept, ndmin=1)
        centred = posterior.data.y - intercepts[:, np.newaxis]
        return posterior.mean(stacked(self.coef) if len(self.coef) else centred, intercepts)

    @cached_property
    def _any_predictor(self) -> AnyPredictor:
        gradient_code = getattr(self._predictor, "gradient_code", NO_GRADIENT_CODE)
        return any_predictor(self._predictor, gradient_code, self.coef.size or _NO_SHORTCUT)

    @cached_property
    def _variance(self) -> AnyPredictor:
        predictor = self._posterior.variance(self.intercept_variance)
        return any_predictor(predictor, NO_GRADIENT_CODE, _NO_SHORTCUT)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_posterior", None)
        return state

    def _fields_as(self, kind: RecordType | None = None) -> dict[str, Any]:
        fields = super()._fields_as(kind)
        if kind is not None:
            fields["kernel"] = typed_as(with_amplitudes(self.kernel), field_of(kind, "kernel"))
        return fields

    def __str__(self) -> str:
        n, d = self.centers.shape
        how = "exact" if self.is_exact else "approximate"
        noise = "given for each row" if np.ndim(self.noise) else f"{self.noise:.4g}"
        lines = [
            f"Gaussian process on {n:,} rows of {d} column{'s' * (d > 1)}",
            f"  method: {self.report.method} ({self.report.reason})",
            f"  log likelihood: {self.log_likelihood:.2f} ({how})",
            f"  noise variance: {noise}",
            f"  intercept: {_shown(np.atleast_1d(self.intercept), None)}",
            f"  kernel: {_form(self.kernel)}",
        ]
        for parameter in parameters_of(self.kernel):
            names = self.column_names if len(parameter.values) == d > 1 else None
            is_outermost = set(parameter.path[:-1]) <= {"kernel"}
            values = _shown(parameter.values, names if is_outermost else None)
            lines.append(f"    {parameter.name} ({type(parameter.owner).__name__}): {values}")
        return "\n".join(lines)

    @by_name
    @jitable(on_failure=_no_deviations)
    def predict_std(self, X: Any, noise: bool = False, *, parallel: bool = True) -> Floats:
        """Compute the standard deviation of the process at each row of X, in the units of y.

        It includes the error of the estimated intercept, and is the same for every target.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame.
            noise: Whether to add the noise, and so describe a new measurement.
            parallel: Whether to use several threads.

        Returns:
            A vector of n standard deviations, of X's float type.
        """
        rows = as_rows(X, "X")
        variances = _variances(self._variance, rows, parallel)
        if noise:
            variances += _common_noise(self.noise)
        return np.sqrt(variances).astype(float_type(rows, rows, rows))

    @by_name
    @jitable(on_failure=no_number)
    def predict_std_one(self, x: Any, noise: bool = False) -> float:
        """Compute the standard deviation of the process at one point, on one thread.

        Args:
            x: The point, as a vector of the d columns that a row of X has.
            noise: Whether to add the noise, and so describe a new measurement.

        Returns:
            What `predict_std` gives for the point. Inside `prange`, an error gives NaN instead of
            raising.
        """
        model = borrowed(self)
        variance, _ = evaluate_any_point(model._variance, x, None)
        if noise:
            variance += _common_noise(model.noise)
        keep_alive(self)
        return math.sqrt(variance)

    @by_name
    def predict_covariance(self, X: Any, noise: bool = False) -> Doubles:
        """Compute the covariance of the process between the rows of X, in the units of y squared.

        Args:
            X: The n points, as the rows of a dense or sparse matrix, or of a frame.
            noise: Whether to add the noise to the diagonal.

        Returns:
            An n x n matrix, whose diagonal is the square of `predict_std`.
        """
        return _covariance(self, X, noise)

    def sample_functions(self, n: int, seed: int = 0) -> "SampleFunctions":
        """Draw functions from the posterior, which can then be evaluated anywhere.

        Args:
            n: How many to draw.
            seed: The same seed gives the same functions.

        Returns:
            A model whose predictions have a column for each function.
        """
        return _draw(self, n, seed)


def posterior_for(kernel: Kernel, data: Data, method: str, model: Any) -> Posterior:
    """Return the posterior that a model's `coef` and settings for the nearest rows stand for."""
    if model.n_neighbors == 0 and method != STATE_SPACE:
        return Exact(kernel, data)
    if not data.noise.all():  # These methods have no jitter of their own.
        data = data._replace(nugget=NUGGET)
    if method == STATE_SPACE:
        return Series(kernel, data)
    kind = Iterative if len(model.coef) else Local
    return kind(kernel, data, model.stretch, model.n_neighbors, model.tightening)


def _form(kernel: Any) -> str:
    """Return how a kernel is composed, without its parameters."""
    if type(kernel) is Sum:
        return f"{_form(kernel.left)} + {_form(kernel.right)}"
    if type(kernel) in (Product, Scaled):
        parts = (kernel.left, kernel.right) if type(kernel) is Product else (kernel.kernel,)
        texts = [f"({_form(part)})" if type(part) is Sum else _form(part) for part in parts]
        return " * ".join(["factor"] * (type(kernel) is Scaled) + texts)
    inner = [_form(part) for part in vars(kernel).values() if isinstance(part, Kernel)]
    literals = [f"{name}={getattr(kernel, name)}" for name in kernel._literal_fields]
    return f"{type(kernel).__name__}({', '.join(inner + literals)})"


def _shown(values: Doubles, names: Any) -> str:
    """Return some numbers as text. If they have names, the least come first."""
    items = [f"{value:.4g}" for value in values]
    if names is not None:
        items = [f"{names[k]} {items[k]}" for k in np.argsort(values)]
    return ", ".join(items[:_MOST_SHOWN] + ["..."] * (len(items) > _MOST_SHOWN))


@by_type
def _variances(predictor: Any, rows: Any, parallel: Any) -> Any:
    """Python calls the hidden predictor itself, so that it compiles little and answers Ctrl-C."""
    if isinstance(predictor, AnyPredictor):
        return lambda predictor, rows, parallel: predictor.hidden.record.evaluate(rows, parallel)[0]
    return lambda predictor, rows, parallel: predictor.evaluate(rows, parallel)[0]


def _no_covariance(X: Any) -> Doubles:
    return np.full((unchecked_shape(X)[0],) * 2, math.nan)


@entry_point(_no_covariance)
def _covariance(model: GaussianProcess, X: Any, noise: bool) -> Doubles:
    rows = as_rows(X, "X")
    model._variance.check_width(rows)
    require_memory(24.0 * rows.count**2, "The covariance", "Use `predict_std`, or fewer points.")
    if rows.count == 0:
        return np.empty((0, 0))
    points = dense_chunk(rows, 0, rows.count)
    covariance = model._posterior.covariance(points, model.intercept_variance)
    own_noise = _common_noise(model.noise) if noise else 0.0
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0.0) + own_noise)
    return covariance


@dataclass(frozen=True, eq=False)
class SampleFunctions(Regressor):
    """Functions drawn from a Gaussian process. `predict`, or a call, gives a column for each.

    Attributes:
        process: The process that they were drawn from.
        seed: The seed with which they were.
        coef: An array with no rows, and a column for each function.
        column_names: Those of the process.
        float32_targets: That of the process.
    """

    process: GaussianProcess = field(metadata=PYTHON_ONLY, repr=False)
    seed: int
    coef: Doubles = field(repr=False)

    @cached_property
    def _predictor(self) -> Predictor:
        process = self.process
        intercept = process.intercept, process.intercept_variance
        return posterior_functions(process._posterior, *intercept, self.coef.shape[1], self.seed)

    @cached_property
    def _any_predictor(self) -> AnyPredictor:
        gradient_code = getattr(self._predictor, "gradient_code", NO_GRADIENT_CODE)
        return any_predictor(self._predictor, gradient_code, _NO_SHORTCUT)

    def __call__(self, X: Any) -> Floats:
        return self.predict(X)


def _no_functions(model: Any, n: Any) -> SampleFunctions:
    count = n if isinstance(n, int) and 0 < n < 1 << 16 else 1
    functions = SampleFunctions(model, 0, np.empty((0, count)))
    width = model._predictor.width
    vars(functions)["_predictor"] = linear_map(np.full((width, count), math.nan), np.zeros(count))
    return functions


@entry_point(_no_functions)
def _draw(model: GaussianProcess, n: int, seed: int) -> SampleFunctions:
    if model.targets.ndim > 1:
        raise InputError("sample_functions needs a model of one target, with y as a vector")
    coef = np.empty((0, check_integer(n, "n", 1)))
    seed = check_integer(seed, "seed", 0)
    functions = SampleFunctions(model, seed, coef, column_names=model.column_names)
    return functions._with_derived_fields()
