"""From an estimator's `kernel`, `gamma`, `degree` and `coef0` to a kernel or to its matrices."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.metrics import pairwise_kernels
from sklearn.utils.validation import check_is_fitted, validate_data

from nbkernels._compile import InputError, warn
from nbkernels._inputs import (
    Doubles,
    Floats,
    as_dense,
    as_finite,
    check_nonnegative,
    check_real,
    is_sparse,
    require_memory,
)
from nbkernels.kernels.bandwidth import scale_gamma
from nbkernels.kernels.base import Constant, Kernel, Precomputed
from nbkernels.kernels.chi_squared import ChiSquared
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.indefinite import AdditiveChiSquared, AnyPower, Sigmoid
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rbf import RBF
from nbkernels.linalg.matrix import matrix_operator
from nbkernels.pairwise.gram import gram
from nbkernels.sklearn._common import FLOATS, NO_Y, Estimator, is_small, is_word, validate

_SHAPE_PARAMETERS = "gamma", "degree", "coef0"
# Each name that `pairwise_kernels` knows, and which of those parameters it takes.
_NAMED_KERNELS: dict[str, tuple[str, ...]] = {
    "additive_chi2": (),
    "chi2": ("gamma",),
    "cosine": (),
    "laplacian": ("gamma",),
    "linear": (),
    "poly": ("gamma", "degree", "coef0"),
    "polynomial": ("gamma", "degree", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
_EXPONENTIAL_KERNELS: dict[str, Callable[[float], Kernel]] = {
    "chi2": ChiSquared,
    "laplacian": Laplacian,
    "rbf": RBF,
}
# What scikit-learn's kernel functions use for a parameter that is None.
_DEFAULT_DEGREE = 3
_DEFAULT_COEF0 = 1
_DEFAULT_CHI2_GAMMA = 1.0
_LEAST_VARIANCE = 1e-24  # Of the squared mean. Any less is the rounding of a constant X.


def exponential_kernel(name: str, gamma: float) -> Kernel:
    """Make a kernel exp(-gamma distance). scikit-learn allows a gamma of 0, and ours do not."""
    return _EXPONENTIAL_KERNELS[name](gamma) if gamma > 0 else Constant(1.0)


def _named_kernel(name: str, gamma: float, degree: float, coef0: float) -> Kernel:
    """Make the kernel that has this name in scikit-learn."""
    if name in _EXPONENTIAL_KERNELS:
        return exponential_kernel(name, gamma)
    if name == "linear":
        return Linear()
    if name == "cosine":
        return Cosine()
    if name == "additive_chi2":
        return AdditiveChiSquared()
    if name == "sigmoid":
        return Sigmoid(gamma, coef0)
    is_definite = gamma > 0 and coef0 >= 0 and degree >= 1 and degree.is_integer()
    return Polynomial(int(degree), gamma, coef0) if is_definite else AnyPower(degree, gamma, coef0)


def _weighted_scale_gamma(X: Any, weights: Doubles) -> float:
    """1 / (columns * the variance of X's entries), with each row counted by its weight."""
    width = X.shape[1]
    shares = weights / (weights.sum() * width)
    mean = (shares @ X).sum()
    if is_sparse(X):  # Centring would make it dense.
        variance = (shares @ X.power(2)).sum() - mean**2
    else:
        variance = (shares @ (X - mean) ** 2).sum()
    return float(1 / (width * variance)) if variance > _LEAST_VARIANCE * mean**2 else 1.0


def gamma_for(gamma: Any, X: Any, weights: Doubles | None = None) -> float:
    """Return the number that the parameter `gamma` stands for, on these rows."""
    if gamma is None or is_word(gamma, "auto"):
        return float(1 / X.shape[1])
    if not isinstance(gamma, str):
        return check_nonnegative(gamma, "gamma")
    if gamma != "scale":
        raise InputError(f'gamma must be a number, "scale" or "auto", not {gamma!r}')
    if weights is None or np.ptp(weights) == 0:
        return scale_gamma(as_dense(X) if is_small(X) else X)
    return _weighted_scale_gamma(X, weights)


def _kernel_fields(kernel: Any, prefix: str) -> dict[str, Any]:
    """A `Kernel`'s fields at every depth, under names such as `kernel__left__gamma`."""
    found: dict[str, Any] = {}
    if isinstance(kernel, Kernel) and dataclasses.is_dataclass(kernel):
        for field in dataclasses.fields(kernel):
            if field.init:
                key = f"{prefix}__{field.name}"
                found[key] = getattr(kernel, field.name)
                found |= _kernel_fields(found[key], key)
    return found


def _with_field(kernel: Any, path: list[str], value: Any) -> Any:
    """Return a copy of the kernel, in which the field at the end of this path has the value."""
    if not path:
        return value
    name = path[0]
    changed = _with_field(getattr(kernel, name), path[1:], value)
    return dataclasses.replace(kernel, **{name: changed})


class KernelEstimator(Estimator):
    """An estimator with a `kernel`: a name, a `Kernel`, "precomputed" or a callable.

    With the last two, the solver is given `Precomputed()` and matrices in place of rows.
    """

    kernel: Any
    gamma: Any
    degree: Any
    coef0: Any
    _callable_takes_matrices = False  # Otherwise it takes two rows, and `kernel_params`.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters.

        Args:
            deep: Whether to include the fields of a `Kernel`, as `kernel__gamma` and so on.

        Returns:
            A dict from names to values.
        """
        params = super().get_params(deep)
        if deep:
            params |= _kernel_fields(self.kernel, "kernel")
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A `Kernel` is frozen, so it is replaced by a changed copy.

        Args:
            **params: New values, under the names that `get_params` gives.

        Returns:
            The estimator itself.
        """
        kernel = params.get("kernel", self.kernel)
        # Sorted, so that a part of the kernel is replaced before any field of that part is.
        keys = sorted(key for key in params if key.startswith("kernel__"))
        if keys and isinstance(kernel, str):
            raise InputError(f"kernel is the name {kernel!r}: set gamma, and not kernel__gamma")
        fields = {key: params.pop(key) for key in keys} if isinstance(kernel, Kernel) else {}
        super().set_params(**params)
        for key, value in fields.items():
            valid = _kernel_fields(self.kernel, "kernel")
            if key not in valid:
                raise InputError(f"Invalid parameter {key!r}: this kernel has {sorted(valid)}")
            self.kernel = _with_field(self.kernel, key.split("__")[1:], value)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        tags.input_tags.sparse = not self._is_precomputed()
        return tags

    # From the parameters to a kernel

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, Precomputed) or is_word(self.kernel, "precomputed")

    def _make_kernel(self, X: Any, weights: Doubles | None = None) -> Kernel | Precomputed:
        """Make the kernel that the parameters describe. X and the weights may settle gamma."""
        kernel_params = getattr(self, "kernel_params", None)
        if not isinstance(kernel_params, Mapping | None):
            raise InputError(f"kernel_params must be a dict or None, not {kernel_params!r}")
        if isinstance(self.kernel, str) and self.kernel in _NAMED_KERNELS:
            return self._make_named_kernel(X, weights, kernel_params or {})
        if not (isinstance(self.kernel, Kernel) or callable(self.kernel) or self._is_precomputed()):
            names = ", ".join([*_NAMED_KERNELS, "precomputed"])
            raise InputError(
                f"kernel must be a Kernel, a callable or one of {names}; not {self.kernel!r}"
            )
        if kernel_params and not callable(self.kernel):
            raise InputError("kernel_params has no effect on a Kernel or a precomputed matrix")
        self._flag_unused_parameters()
        return self.kernel if isinstance(self.kernel, Kernel) else Precomputed()

    def _make_named_kernel(
        self, X: Any, weights: Doubles | None, kernel_params: Mapping[str, Any]
    ) -> Kernel:
        name = self.kernel
        if unused := set(kernel_params) - set(_NAMED_KERNELS[name]):
            raise InputError(f"kernel_params has {sorted(unused)}, which {name} does not take")
        if twice := set(kernel_params) & set(self._changed_shape_parameters()):
            raise InputError(f"kernel_params has {sorted(twice)}, which is also given directly")
        gamma = kernel_params.get("gamma", self.gamma)
        degree = kernel_params.get("degree", self.degree)
        coef0 = kernel_params.get("coef0", self.coef0)
        if gamma is None and name == "chi2":
            gamma = _DEFAULT_CHI2_GAMMA
        degree = check_nonnegative(_DEFAULT_DEGREE if degree is None else degree, "degree")
        coef0 = check_real(_DEFAULT_COEF0 if coef0 is None else coef0, "coef0")
        self._gamma = gamma_for(gamma, X, weights)  # People read it here, as in scikit-learn.
        return _named_kernel(name, self._gamma, degree, coef0)

    def _changed_shape_parameters(self) -> list[str]:
        """Those of gamma, degree and coef0 that do not have their default values."""
        parameters = inspect.signature(type(self)).parameters
        return [
            name
            for name in _SHAPE_PARAMETERS
            if name in parameters and getattr(self, name) != parameters[name].default
        ]

    def _flag_unused_parameters(self) -> None:
        """Warn of gamma, degree or coef0, for a kernel that is not given by its name."""
        for name in self._changed_shape_parameters():
            advice = f": set kernel__{name}" if isinstance(self.kernel, Kernel) else ""
            warn(f"{name} has no effect unless kernel is given by its name{advice}")

    # From the user's X to the solver's

    def _check_input(self, X: Any, y: Any = NO_Y, *, reset: bool = True, **checks: Any) -> Any:
        """Return X validated, or X and y. Unless `reset`, X must match the last fit's columns."""
        if isinstance(self.kernel, type):
            raise InputError(f"kernel is a class: pass an instance, {self.kernel.__name__}(...)")
        if callable(self.kernel) and self._callable_takes_matrices:  # X may be anything, even text.
            return validate_data(self, X, y, reset=reset, skip_check_array=True)
        sparse = False if self._is_precomputed() else "csr"
        checked = validate(self, X, y, reset=reset, accept_sparse=sparse, dtype=FLOATS, **checks)
        if reset and self._is_precomputed():
            matrix = checked[0] if isinstance(checked, tuple) else checked
            n, d = matrix.shape
            if n != d:
                raise InputError(
                    f"X must be a square matrix for a precomputed kernel, not {n} x {d}"
                )
        return checked

    def _callable_matrix(self, X: Any, Y: Any) -> Floats:
        """Compute and check a callable kernel's values between the rows of X and those of Y."""
        shape = row_count(X), row_count(Y)
        require_memory(8.0 * shape[0] * shape[1], "The callable kernel's matrix", "Use a Kernel.")
        if self._callable_takes_matrices:
            matrix = self.kernel(X, Y)
        else:
            options = {"n_jobs": getattr(self, "n_jobs", None), **(self.kernel_params or {})}
            matrix = pairwise_kernels(X, Y, metric=self.kernel, **options)
        values = as_finite(as_dense(matrix), "the kernel's matrix")
        if values.shape != shape:
            raise InputError(
                f"kernel must return a matrix of the shape {shape}, not {values.shape}"
            )
        return values

    def _solver_input(self, X: Any) -> Any:
        """Return what the solver takes for a validated X: a callable's Gram matrix, or X itself."""
        if not callable(self.kernel):
            self._training_rows = None
            return X
        self._training_rows = X  # New rows will be compared with these.
        return self._callable_matrix(X, X)

    def _model_input(self, X: Any) -> Any:
        """Validate new rows, and return what `model_` takes for them."""
        check_is_fitted(self)
        X = self._check_input(X, reset=False)
        if self._training_rows is None:
            return X
        return self._callable_matrix(X, self._training_rows)


def row_count(X: Any) -> int:
    """The number of rows of a matrix, or of items in a sequence."""
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def dense_gram(kernel: Kernel | Precomputed, X: Any, *, copies: int) -> Doubles:
    """Return a new float64 Gram matrix, if there is memory for so many `copies` of it."""
    advice = "A positive semi-definite Kernel, with a penalty above 0, needs far less."
    require_memory(8.0 * copies * X.shape[0] ** 2, "Solving on the whole kernel matrix", advice)
    if isinstance(kernel, Precomputed):
        matrix_operator(X, "X", definite=False, parallel=True)  # Refuses X if it is not symmetric.
        return np.array(X, np.float64)
    return as_finite(gram(kernel, X.astype(np.float64)), "the kernel matrix of X")
