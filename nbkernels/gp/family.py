"""A family of covariances, indexed by the vector theta that an optimiser moves.

Each theta stands for a kernel, and for the variance of *white* noise on every row.

The kernel's formula is a graph and some constants, and the tiles differentiate it in the constants
(`pairwise/slopes.py`). How the constants depend on theta is learned by tracing the kernel at
nearby values, so a formula may compute with its fields in any way. The constants of the built-in
kernels are powers of their parameters. Once that is seen, they need no more tracing.

A formula that cannot be traced is differentiated by central differences of its Gram matrix.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.formula.routines import CompiledKernel, Formula, compile_for_dense
from nbkernels._compile.formula.slope_code import CompiledSlopes, compile_slopes
from nbkernels._inputs import Doubles
from nbkernels.gp.data import dense_rows
from nbkernels.kernels.base import Kernel
from nbkernels.kernels.parameters import KernelParameter, parameters_of, with_parameters
from nbkernels.pairwise.dense_tiles import tile_dense_columns
from nbkernels.pairwise.gram import fill, gram, new_matrix
from nbkernels.pairwise.slopes import contract_slopes

_STEP = 1e-5  # In theta, for central differences. It balances truncation against rounding.
_PROBE = 1e-7  # In theta, for a power's exponent, which is then rounded to
_EXPONENT_DIGITS = 3
_GOLDEN = 0.6180339887  # Its multiples, modulo 1, are all different.

# From theta to a kernel and the white noise. In place of a kernel, any function from X to K will
# do.
Build = Callable[[Doubles], tuple[Any, float]]


class Coordinates:
    """Turns a kernel's free parameters, and the noise if that is learned, into theta and back.

    theta holds the logarithms of their sizes, so each keeps its sign. One that starts at zero has
    no sign or scale, and is held as it is.
    """

    def __init__(
        self, kernel: Kernel, free: Sequence[KernelParameter], noise: float | None
    ) -> None:
        self.kernel = kernel
        self.free = free
        self.learns_noise = noise is not None
        parts = [parameter.values for parameter in free]
        values = np.concatenate([*parts, [] if noise is None else [noise]])
        self.signs = np.sign(values)
        self.start = self.theta_of(kernel, noise or 0.0)
        self.ends = np.cumsum([len(part) for part in parts], dtype=np.int64)

    def theta_of(self, kernel: Kernel, white: float) -> Doubles:
        """Return theta for a kernel of the same form, whose parameters have the same signs."""
        by_path = {parameter.path: parameter.values for parameter in parameters_of(kernel)}
        parts = [by_path[parameter.path] for parameter in self.free]
        values = np.concatenate([*parts, [white] if self.learns_noise else []])
        return np.log(np.abs(values), where=self.signs != 0, out=values)

    def values(self, theta: Doubles) -> Doubles:
        """Return the parameters themselves."""
        return np.where(self.signs == 0, theta, self.signs * np.exp(theta))

    def __call__(self, theta: Doubles) -> tuple[Kernel, float]:
        *parts, noise = np.split(self.values(theta), self.ends)
        changes = {parameter.path: part for parameter, part in zip(self.free, parts, strict=True)}
        return with_parameters(self.kernel, changes), float(noise.sum())


class Covariance:
    """One member of a family, differentiated by central differences.

    Attributes:
        white: The variance of the white noise.
        white_slopes: Its derivative in each entry of theta.
    """

    def __init__(self, build: Build, theta: Doubles) -> None:
        steps = _STEP * np.eye(len(theta))
        self._kernel, self.white = build(theta)
        self._neighbours = [(build(theta + step), build(theta - step)) for step in steps]
        rises = [above[1] - below[1] for above, below in self._neighbours]
        self.white_slopes = np.array(rises) / (2 * _STEP)

    def matrix(self, X: Doubles, parallel: bool) -> Doubles:
        """Return a new Gram matrix of these rows, without the noise."""
        return any_gram(self._kernel, X, parallel)

    def contract(
        self, X: Doubles, W: Doubles, a: Doubles, parallel: bool
    ) -> tuple[Doubles, Doubles]:
        """Return the sum of W * D, and the row D a, for that matrix's derivative D in each entry.

        W is symmetric, and only its lower triangle is read.
        """
        symmetric = np.tril(W) + np.tril(W, -1).T
        sums = np.empty(len(self._neighbours))
        products = np.empty((len(sums), len(a)))
        for p, ((above, _), (below, _)) in enumerate(self._neighbours):
            D = (any_gram(above, X, parallel) - any_gram(below, X, parallel)) / (2 * _STEP)
            sums[p] = np.vdot(symmetric, D)
            products[p] = D @ a
        return sums, products


def any_gram(kernel: Any, X: Doubles, parallel: bool) -> Any:
    """Return the Gram matrix of whatever a `Build` gives as its kernel."""
    return gram(kernel, X, parallel=parallel) if isinstance(kernel, Kernel) else kernel(X)


class _Linearised(NamedTuple):
    """A formula, with the white noise as one more constant, and their derivatives in theta."""

    formula: Formula
    constants: Doubles
    jacobian: Doubles


class _TracedCovariance(Covariance):
    """One member of a family, differentiated exactly, in one pass for all of theta."""

    def __init__(self, compiled: CompiledKernel, slopes: CompiledSlopes, at: _Linearised) -> None:
        own = dataclasses.replace(slopes.compiled, constants=at.constants)
        self._compiled = dataclasses.replace(compiled, constants=at.constants)
        self._slopes = slopes._replace(compiled=own)
        self._jacobian = at.jacobian[slopes.places]
        self.white = float(at.constants[-1])
        self.white_slopes = at.jacobian[-1]

    def matrix(self, X: Doubles, parallel: bool) -> Doubles:
        rows = dense_rows(X)
        columns = tile_dense_columns(self._compiled, rows, "X", parallel)
        K: Any = new_matrix(len(X), len(X), np.float64)
        fill(columns.with_rows(rows, 0, len(X), "X", parallel), True, K, parallel)
        return K

    def contract(
        self, X: Doubles, W: Doubles, a: Doubles, parallel: bool
    ) -> tuple[Doubles, Doubles]:
        sums, products = contract_slopes(self._slopes, dense_rows(X), W, a, parallel)
        return sums @ self._jacobian, self._jacobian.T @ products


class Family:
    """The covariances that `build` makes. `near` is a theta that it accepts."""

    def __init__(self, build: Build, near: Doubles) -> None:
        self.build = build
        # Equal numbers share a constant, so the formula is traced where no two are equal.
        self._origin = near + _STEP * (np.arange(1, len(near) + 1) * _GOLDEN % 1)
        self._power_law = self._find_power_law()
        self._code: dict[Any, tuple[CompiledKernel, CompiledSlopes | None]] = {}

    def at(self, theta: Doubles) -> Covariance:
        """Return the covariance at theta. A kernel may refuse its parameters with a ValueError."""
        linearised = self._by_power_law(theta) or self._by_tracing(theta)
        if linearised is None:
            return Covariance(self.build, theta)
        formula = linearised.formula
        varies = np.asarray(linearised.jacobian.any(axis=1))
        key = formula.graph.value, varies.tobytes()
        if key not in self._code:
            compiled = compile_for_dense(formula, np.float64)
            self._code[key] = compiled, compile_slopes(formula, varies)
        compiled, slopes = self._code[key]
        if slopes is None:
            return Covariance(self.build, theta)
        return _TracedCovariance(compiled, slopes, linearised)

    def matrix(self, theta: Doubles, X: Doubles) -> Doubles:
        """Return a small Gram matrix at theta, without the noise and with no derivative."""
        if self._power_law is None:
            return np.asarray(any_gram(self.build(theta)[0], X, False))
        return self.at(theta).matrix(X, False)

    def _constants(self, theta: Doubles, like: Formula) -> Doubles:
        """Return the constants at theta, which are NaN unless its graph is that of `like`."""
        kernel, white = self.build(theta)
        formula = kernel._formula
        is_same = formula.graph.value == like.graph.value
        return np.append(formula.constants if is_same else like.constants * np.nan, white)

    def _by_tracing(self, theta: Doubles) -> _Linearised | None:
        kernel, white = self.build(theta)
        if not isinstance(kernel, Kernel) or kernel._formula.obstacles:
            return None
        formula = kernel._formula
        jacobian = np.empty((len(formula.constants) + 1, len(theta)))
        for p, step in enumerate(_STEP * np.eye(len(theta))):
            rise = self._constants(theta + step, formula) - self._constants(theta - step, formula)
            jacobian[:, p] = rise / (2 * _STEP)
        if np.isnan(jacobian).any():  # The formula branches just here.
            return None
        return _Linearised(formula, np.append(formula.constants, white), jacobian)

    def _find_power_law(self) -> _Linearised | None:
        """Return the constants at the origin, with their exponents as the Jacobian; or None."""
        kernel, white = self.build(self._origin)
        if not isinstance(kernel, Kernel) or kernel._formula.has_user_code:
            return None
        formula = kernel._formula
        constants = np.append(formula.constants, white)
        exponents = np.zeros((len(constants), len(self._origin)))
        for p, step in enumerate(_PROBE * np.eye(len(self._origin))):
            rise = self._constants(self._origin + step, formula) - constants
            np.divide(rise, _PROBE * constants, out=exponents[:, p], where=constants != 0)
        exponents = exponents.round(_EXPONENT_DIGITS)
        move = np.cos(np.arange(len(self._origin)))
        expected = constants * np.exp(exponents @ move)
        holds = np.allclose(self._constants(self._origin + move, formula), expected, 1e-12, 0)
        return _Linearised(formula, constants, exponents) if holds else None

    def _by_power_law(self, theta: Doubles) -> _Linearised | None:
        if self._power_law is None:
            return None
        formula, at_origin, exponents = self._power_law
        constants = at_origin * np.exp(exponents @ (theta - self._origin))
        return _Linearised(formula, constants, constants[:, np.newaxis] * exponents)
