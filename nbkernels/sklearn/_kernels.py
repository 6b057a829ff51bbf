"""From an estimator's `kernel`, `gamma`, `degree` and `coef0` to a kernel or to its matrices."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.metrics import pairwise_kernels
from sklearn.utils.validation import check_is_fitted, validate_data

from nbkernels._compile.faults import InputError
from nbkernels._inputs.arrays import Doubles, Floats, as_finite
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import nonnegative, real
from nbkernels._inputs.rows import is_sparse
from nbkernels.kernels.bandwidth import scale_gamma
from nbkernels.kernels.base import Constant, Kernel, Precomputed
from nbkernels.kernels.chi_squared import ChiSquared
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.indefinite import AdditiveChiSquared, AnyPower, Sigmoid
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rbf import RBF
from nbkernels.linalg.wrappers import matrix_operator
from nbkernels.operators.gram import gram
from nbkernels.sklearn._common import FLOATS, Estimator, validated


def _power(gamma: float, degree: float, coef0: float) -> Kernel:
    definite = gamma > 0 and coef0 >= 0 and degree >= 1 and degree.is_integer()
    return Polynomial(int(degree), gamma, coef0) if definite else AnyPower(degree, gamma, coef0)


def decaying(family: Callable[[float], Kernel]) -> Callable[..., Kernel]:
    """The family, with the gamma of 0 that scikit-learn allows."""
    return lambda gamma, *_: family(gamma) if gamma else Constant(1.0)


_BY_NAME: dict[str, Callable[..., Kernel]] = {
    "additive_chi2": lambda *_: AdditiveChiSquared(),
    "chi2": decaying(ChiSquared),
    "cosine": lambda *_: Cosine(),
    "laplacian": decaying(Laplacian),
    "linear": lambda *_: Linear(),
    "poly": _power,
    "polynomial": _power,
    "rbf": decaying(RBF),
    "sigmoid": lambda gamma, degree, coef0: Sigmoid(gamma, coef0),
}
_SHAPING = "gamma", "degree", "coef0"
# What each name takes, if it is not gamma alone.
_TAKES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["additive_chi2", "cosine", "linear"], ()),
    **dict.fromkeys(["poly", "polynomial"], _SHAPING),
    "sigmoid": ("gamma", "coef0"),
}


def gamma_for(gamma: Any, X: Any, weights: Doubles | None = None) -> float:
    """The number that `gamma` stands for. With weights, "scale" counts each row that many times."""
    if gamma is None or (isinstance(gamma, str) and gamma == "auto"):
        return float(1 / X.shape[1])
    if not isinstance(gamma, str):
        return nonnegative(gamma, "gamma")
    if gamma != "scale":
        raise InputError(f'gamma must be a number, "scale" or "auto", not {gamma!r}')
    if weights is None or np.ptp(weights) == 0:
        return scale_gamma(X)
    shares = weights / (weights.sum() * X.shape[1])
    mean = (shares @ X).sum()
    variance = (
        (shares @ X.power(2)).sum() - mean**2 if is_sparse(X) else (shares @ (X - mean) ** 2).sum()
    )
    return float(1 / (X.shape[1] * variance)) if variance > 1e-24 * mean**2 else 1.0


def _nested(kernel: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(kernel, Kernel) and dataclasses.is_dataclass(kernel):
        for name in (field.name for field in dataclasses.fields(kernel) if field.init):
            yield f"{prefix}__{name}", getattr(kernel, name)
            yield from _nested(getattr(kernel, name), f"{prefix}__{name}")


def _replaced(kernel: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    return dataclasses.replace(
        kernel, **{path[0]: _replaced(getattr(kernel, path[0]), path[1:], value)}
    )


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
        """The parameters; if `deep`, with those of a `Kernel` as `kernel__gamma` and so on."""
        return super().get_params(deep) | dict(_nested(self.kernel, "kernel") if deep else ())

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A `Kernel` is frozen, so it is replaced by a changed copy."""
        kernel = params.get("kernel", self.kernel)
        ours = isinstance(kernel, Kernel)
        if isinstance(kernel, str) and any(key.startswith("kernel__") for key in params):
            raise InputError(f"kernel is the name {kernel!r}: set gamma, and not kernel__gamma")
        nested = {
            key: params.pop(key) for key in sorted(params) if ours and key.startswith("kernel__")
        }
        super().set_params(**params)
        for key, value in nested.items():
            if key not in (valid := dict(_nested(self.kernel, "kernel"))):
                raise InputError(f"Invalid parameter {key!r}: this kernel has {sorted(valid)}")
            self.kernel = _replaced(self.kernel, key.split("__")[1:], value)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        tags.input_tags.sparse = not self._is_precomputed()
        return tags

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, Precomputed) or self._is_named("precomputed")

    def _is_named(self, name: str) -> bool:
        return isinstance(self.kernel, str) and self.kernel == name

    def _validated(
        self, X: Any, y: Any = "no_validation", reset: bool = True, **checks: Any
    ) -> Any:
        if isinstance(self.kernel, type):
            raise InputError(f"kernel is a class: pass an instance, {self.kernel.__name__}(...)")
        if callable(self.kernel) and self._callable_takes_matrices:  # X may be anything, even text.
            return validate_data(self, X, y, reset=reset, skip_check_array=True)
        sparse = False if self._is_precomputed() else "csr"
        found = validated(self, X, y, reset=reset, accept_sparse=sparse, dtype=FLOATS, **checks)
        n, d = (found[0] if isinstance(found, tuple) else found).shape
        if reset and self._is_precomputed() and n != d:
            raise InputError(f"X must be a square matrix for a precomputed kernel, not {n} x {d}")
        return found

    def _resolved(self, X: Any, weights: Doubles | None = None) -> Kernel | Precomputed:
        """The kernel that the parameters describe. It warns of those that do not apply."""
        params = getattr(self, "kernel_params", None)
        if not isinstance(params, Mapping | None):
            raise InputError(f"kernel_params must be a dict or None, not {params!r}")
        extra = dict(params or {})
        if isinstance(self.kernel, str) and self.kernel in _BY_NAME:
            given = {name: getattr(self, name) for name in _SHAPING}
            if unused := set(extra) - set(_TAKES.get(self.kernel, ["gamma"])):
                raise InputError(
                    f"kernel_params has {sorted(unused)}, which {self.kernel} does not take"
                )
            if twice := set(extra) & set(self._changed()):
                raise InputError(f"kernel_params has {sorted(twice)}, which is also given directly")
            given |= extra
            gamma = 1.0 if given["gamma"] is None and self.kernel == "chi2" else given["gamma"]
            degree = nonnegative(3 if given["degree"] is None else given["degree"], "degree")
            coef0 = real(1 if given["coef0"] is None else given["coef0"], "coef0")
            return _BY_NAME[self.kernel](gamma_for(gamma, X, weights), degree, coef0)
        if not (isinstance(self.kernel, Kernel) or callable(self.kernel) or self._is_precomputed()):
            names = ", ".join([*_BY_NAME, "precomputed"])
            raise InputError(
                f"kernel must be a Kernel, a callable or one of {names}; not {self.kernel!r}"
            )
        if extra and not callable(self.kernel):
            raise InputError("kernel_params has no effect on a Kernel or a precomputed matrix")
        self._warn_of_unused()
        return self.kernel if isinstance(self.kernel, Kernel) else Precomputed()

    def _changed(self) -> list[str]:
        defaults = inspect.signature(type(self)).parameters
        return [n for n in _SHAPING if n in defaults and getattr(self, n) != defaults[n].default]

    def _warn_of_unused(self) -> None:
        for name in self._changed():
            advice = f": set kernel__{name}" if isinstance(self.kernel, Kernel) else ""
            message = f"{name} has no effect unless kernel is given by its name{advice}"
            warnings.warn(message, stacklevel=4)

    def _values(self, X: Any, Y: Any) -> Floats:
        """The callable's matrix."""
        shape = count_of(X), count_of(Y)
        require_memory(8.0 * shape[0] * shape[1], "The callable kernel's matrix", "Use a Kernel.")
        if self._callable_takes_matrices:
            matrix = self.kernel(X, Y)
        else:
            options = {"n_jobs": getattr(self, "n_jobs", None), **(self.kernel_params or {})}
            matrix = pairwise_kernels(X, Y, metric=self.kernel, **options)
        values = as_finite(matrix.toarray() if is_sparse(matrix) else matrix, "the kernel's matrix")
        if values.shape != shape:
            raise InputError(
                f"kernel must return a matrix of the shape {shape}, not {values.shape}"
            )
        return values

    def _for_fitting(self, X: Any) -> Any:
        """What the solver takes as X. A callable will need these rows again."""
        self._rows = X if callable(self.kernel) else None
        return self._values(X, X) if callable(self.kernel) else X

    def _for_predicting(self, X: Any) -> Any:
        check_is_fitted(self)
        X = self._validated(X, reset=False)
        return X if self._rows is None else self._values(X, self._rows)


def count_of(X: Any) -> int:
    """The rows of a matrix, or the items of a sequence."""
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def dense_matrix(kernel: Kernel | Precomputed, data: Any, copies: int) -> Doubles:
    """A new float64 Gram matrix, if there is room for so many of its size."""
    advice = "A positive semi-definite Kernel, with a penalty above 0, needs far less."
    require_memory(8.0 * copies * data.shape[0] ** 2, "Solving on the whole kernel matrix", advice)
    if isinstance(kernel, Precomputed):
        matrix_operator(data, "X", False)  # Refuses one that is not symmetric.
        return np.array(data, np.float64)
    return as_finite(gram(kernel, data.astype(np.float64)), "the kernel matrix of X")
