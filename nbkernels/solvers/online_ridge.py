"""Kernel ridge regression that takes and drops one row at a time, with no intercept.

With A = K + lam I on the n rows that it holds, the model keeps

    U, with U'U = A;    z = inv(U') y;    coef = inv(U) z;    V = inv(U') K(X, candidates).

At a point with the kernel values k, the mean is k . coef, and the variance is that of a Gaussian
process, k(x, x) - |inv(U') k|^2. So the candidates have the means V'z, and each has as its variance
its k(x, x) less the squares in its column of V.

Add: with c = inv(U') k and d^2 = k(x, x) + lam - c . c, U gains the column (c, d). z and V each
    gain a row, by one more step of forward substitution.
Remove: without that row's column, U has entries just below its diagonal. Givens rotations of pairs
    of rows clear them, and act on V alike (Golub and Van Loan, section 6.5).
At capacity: after adding, drop the older row that the others predict best. That has the largest
    *precision*, which is its diagonal entry of inv(A). The choice never looks at y, so the rows
    stay spread out, noisy targets are not favoured, and the variances stay those of the rows kept.
Refit: after as many removals as there is room for rows, so that rounding does not pile up.

Cost: about n^2 + n m operations a step for m candidates, and no allocation.

The functions on the state return a code in place of raising, since Numba would then leak the state.
Each leaves the model as it was if it fails.
"""

import math
import numbers
import operator
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbkernels._compile import (
    STACK_DOUBLES,
    Hidden,
    IndefiniteError,
    InputError,
    KernelInputError,
    Record,
    TypingError,
    add_in_any_order,
    address,
    all_finite,
    call,
    is_float_type,
    jitable,
    keep_alive,
    mutable,
    njit,
    origin_of,
    overload,
    present,
    stack_doubles,
)
from nbkernels._compile.formula.routines import CompiledKernel
from nbkernels._inputs import (
    Doubles,
    Floats,
    as_doubles,
    as_rows,
    as_vector,
    check_integer,
    check_nonnegative,
    copied_floats,
    dense_values,
    filled_with_nan,
    no_number,
    require_memory,
    unchecked_shape,
    widened,
)
from nbkernels.kernels.base import Kernel, as_kernel, is_formula, own_copy
from nbkernels.linalg.matrix import KERNEL_MATRIX
from nbkernels.linalg.small_cholesky import (
    factor_small,
    padded_shape,
    substitute_backward,
    substitute_columns,
    substitute_forward,
)
from nbkernels.pairwise.dense_tiles import DenseTiledGram
from nbkernels.pairwise.small import compile_small, tile_small
from nbkernels.prediction.one_point import kernel_values, point_scratch, prepare_point

# The noise of a row is lam, or this share of its k(x, x) if that is more. So a repeated point has a
# pivot even with lam = 0. The share, called jitter, grows if rounding still leaves A indefinite.
_LEAST_JITTER = 1e-12
_JITTER_GROWTH = 100
_MOST_JITTER = 1e-5
_MOST_TARGET = 1e150  # Any larger could overflow in coef.
_QUERY_BLOCK = 192  # Points predicted together: whole tiles, whose values stay in the cache.

# Codes for what went wrong. A positive code is the kernel's own `Fault`.
_BAD_POINT, _BAD_TARGET, _BAD_INDEX, _NOT_FINITE, _INDEFINITE, _FAILED = range(-1, -7, -1)


@mutable
class _State:
    """All that changes. Arrays have room for one row beyond the capacity."""

    kernel: Hidden  # What hands the kernel back to Python.
    tiles: DenseTiledGram  # The compiled kernel, with the candidates as its columns.
    scratch: Doubles  # For comparing one point with the candidates.
    lam: float
    jitter: float
    count: int
    removals: int  # Since the last refit.
    X: Doubles
    y: Doubles
    U: Doubles
    z: Doubles
    coef: Doubles
    precisions: Doubles
    has_precisions: bool  # They are first computed when they are needed.
    work: Doubles
    candidates: Doubles
    V: Doubles
    mean: Doubles
    variance: Doubles


# Kernel values


@jitable(cache=True)
def _values(compiled: CompiledKernel, x: int, rows: Doubles, count: int, out: Doubles) -> int:
    """Write the kernel's value between the point at the address x and each of the first rows.

    They are computed pair by pair, since tiles would need the rows to be packed and centred anew.
    """
    constants = compiled.constants
    width = rows.shape[1]
    for i in range(count):
        row = address(rows) + 8 * i * width
        fault = call(compiled.value, (constants, x, row, width, 0, 0, address(out) + 8 * i))
        if fault:
            return fault
        if not math.isfinite(out[i]):
            return _NOT_FINITE
    return 0


@jitable
def _candidate_values(state: _State, i: int) -> int:
    """Write the kernel's values between row i and the candidates to that row of V."""
    row = state.V[i][: len(state.mean)]
    if len(row) == 0:
        return 0
    fault = prepare_point(state.tiles, state.X[i], state.scratch)
    if not fault:
        fault = kernel_values(state.tiles, state.scratch, row)
    return fault if fault or all_finite(row) else _NOT_FINITE


@jitable
def _noise(state: _State, own_value: float) -> float:
    """What to add to a row's k(x, x). If both are zero the row has no effect, and 1 will do."""
    noise = max(state.lam, state.jitter * own_value)
    return noise if noise > 0 else 1.0


# Steps


@jitable
def _copy(source: Doubles, target: Doubles, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@jitable(cache=True)
def _solve_for_targets(state: _State) -> None:
    """Compute z, coef and the candidates' means afresh. A dropped outlier then leaves no trace."""
    n = state.count
    blocks = state.tiles.layout.compiled.blocks
    _copy(state.y, state.z, n)
    substitute_forward(blocks, state.U, n, state.z)
    _copy(state.z, state.coef, n)
    substitute_backward(blocks, state.U, n, state.coef)
    mean = state.mean
    for j in range(len(mean)):
        mean[j] = 0.0
    call(blocks.backward, (state.V, state.V.shape[1], n, len(mean), 0, 0, state.z, mean))


@jitable(late_returns=0)
def _refit(state: _State) -> int:
    """Recompute U, z, coef and V. After a failure they are garbage, until a refit succeeds."""
    n = state.count
    compiled = state.tiles.layout.compiled
    U = state.U
    while True:
        for i in range(n):
            fault = _values(compiled, address(state.X[i]), state.X[i:], n - i, U[i][i:])
            if fault:
                return fault
            U[i, i] += _noise(state, U[i, i])
        if factor_small(U, U, n, n):
            break
        if state.jitter >= _MOST_JITTER:
            return _INDEFINITE
        state.jitter = min(_JITTER_GROWTH * state.jitter, _MOST_JITTER)

    variance = state.variance
    for j in range(len(variance)):
        fault = _values(
            compiled, address(state.candidates[j]), state.candidates[j:], 1, variance[j:]
        )
        if fault:
            return fault
    for i in range(n):
        fault = _candidate_values(state, i)
        if fault:
            return fault
    substitute_columns(U, n, state.V, len(variance))
    for i in range(n):
        _explain(state.V[i], variance)
    _solve_for_targets(state)
    state.removals = 0
    state.has_precisions = False
    return 0


@jitable
def _explain(row: Doubles, variance: Doubles) -> None:
    """Take the squares of a row of V from the variances. Rounding must not make them negative."""
    for j in range(len(variance)):
        variance[j] = max(variance[j] - row[j] * row[j], 0.0)


@jitable
def _extend(state: _State, c: Doubles, pivot: float) -> None:
    """Take in row n = `count` of X, whose kernel values at the candidates are in V[n].

    c and `pivot` are the new column of U. Overwrites c.
    """
    n = state.count
    blocks = state.tiles.layout.compiled.blocks
    U = state.U
    z = state.z
    innovation = state.y[n]
    for i in range(n):
        U[i, n] = c[i]
        innovation -= c[i] * z[i]
        c[i] = -c[i]
    U[n, n] = pivot
    z[n] = innovation / pivot

    mean = state.mean
    v = state.V[n]
    call(blocks.backward, (state.V, len(v), n, len(mean), 0, 0, c, v))  # v += c @ V[:n]
    for j in range(len(mean)):
        v[j] /= pivot
        mean[j] += z[n] * v[j]
    _explain(v, state.variance)

    if state.has_precisions:  # inv(A) gains b b' / d^2, with b = (-inv(U) c, 1).
        substitute_backward(blocks, U, n, c)
        precisions = state.precisions
        for i in range(n):
            precisions[i] += (c[i] / pivot) ** 2
        precisions[n] = 1 / pivot**2
    state.count = n + 1
    _copy(z, state.coef, n + 1)
    substitute_backward(blocks, U, n + 1, state.coef)


@njit
def _add(state: _State, x: Floats, y: float, capacity: int) -> int:
    """Add a row, and drop another if there is no room for it."""
    n = state.count
    if math.isnan(state.lam):
        return _FAILED
    if not _load(x, state.X[n]):
        return _BAD_POINT
    if not abs(y) <= _MOST_TARGET:
        return _BAD_TARGET
    state.y[n] = y
    compiled = state.tiles.layout.compiled
    c = state.work
    fault = _values(compiled, address(state.X[n]), state.X, n + 1, c)
    if not fault:
        fault = _candidate_values(state, n)
    if fault:
        return fault

    substitute_forward(compiled.blocks, state.U, n, c)
    noise = _noise(state, c[n])
    squared_pivot = c[n] + noise - _squared_norm(c, n)
    if squared_pivot > noise / 2:  # But for rounding, it is never below the noise.
        _extend(state, c, math.sqrt(squared_pivot))
    else:
        jitter = state.jitter
        state.count = n + 1
        state.jitter = min(_JITTER_GROWTH * state.jitter, _MOST_JITTER)
        fault = _refit(state)
        if fault:
            state.count = n
            state.jitter = jitter
            _refit(state)
            return fault
    return _remove(state, _best_predicted(state)) if state.count > capacity else 0


@jitable
def _load(x: Floats, row: Doubles) -> bool:
    """Copy a point to a float64 row. Returns whether it has that length, and is finite."""
    if len(x) != len(row):
        return False
    for k in range(len(x)):
        row[k] = x[k]
    return all_finite(row)


@jitable
def _squared_norm(v: Doubles, count: int) -> float:
    total = 0.0
    for i in range(count):
        total = add_in_any_order(total, v[i] * v[i])
    return total


@jitable
def _whitened_unit(state: _State, i: int) -> Doubles:
    """Return inv(U') times the unit vector i, in the work array."""
    v = state.work
    for j in range(state.count):
        v[j] = j == i
    substitute_forward(state.tiles.layout.compiled.blocks, state.U, state.count, v)
    return v


@jitable(late_returns=0)
def _best_predicted(state: _State) -> int:
    """Return the row, other than the newest, that has the largest precision."""
    precisions = state.precisions
    if not state.has_precisions:
        for i in range(state.count):
            precisions[i] = _squared_norm(_whitened_unit(state, i), state.count)
        state.has_precisions = True
    best = 0
    for i in range(1, state.count - 1):
        if precisions[i] > precisions[best]:
            best = i
    return best


@jitable
def _rotate(cosine: float, sine: float, upper: Doubles, lower: Doubles) -> None:
    for j in range(len(upper)):
        above = upper[j]
        upper[j] = cosine * above + sine * lower[j]
        lower[j] = cosine * lower[j] - sine * above


@jitable
def _shift_left(v: Doubles, by: int) -> None:
    """Overwrite the first so many entries, by moving all the others forward."""
    for j in range(len(v) - by):
        v[j] = v[j + by]


@njit(late_returns=0)
def _remove(state: _State, index: int) -> int:
    """Remove a row. A negative index counts from the end."""
    n = state.count
    if not -n <= index < n:
        return _BAD_INDEX
    i = index % n
    U = state.U
    if state.has_precisions:  # inv(A) loses q q' / q_i, where q is its column i.
        q = _whitened_unit(state, i)
        substitute_backward(state.tiles.layout.compiled.blocks, U, n, q)
        for j in range(n):
            state.precisions[j] -= q[j] * q[j] / q[i]
        _shift_left(state.precisions[i:n], 1)
    _shift_left(state.y[i:n], 1)
    for k in range(i, n - 1):
        _copy(state.X[k + 1], state.X[k], state.X.shape[1])
    state.count = n - 1
    state.removals += 1
    if state.removals >= len(state.y):
        return _refit(state)

    for k in range(n):
        _shift_left(U[k][max(i, k - 1) : n], 1)
    m = len(state.mean)
    for k in range(i, n - 1):
        radius = math.hypot(U[k, k], U[k + 1, k])
        cosine = U[k, k] / radius
        sine = U[k + 1, k] / radius
        _rotate(cosine, sine, U[k][k : n - 1], U[k + 1][k : n - 1])
        _rotate(cosine, sine, state.V[k][:m], state.V[k + 1][:m])
    lost = state.V[n - 1]
    variance = state.variance
    for j in range(m):
        variance[j] += lost[j] * lost[j]
    _solve_for_targets(state)
    return 0


@njit
def _set_kernel(state: _State, kernel: Hidden, compiled: CompiledKernel) -> int:
    """Refit with another kernel. The old one stays if that fails."""
    if math.isnan(state.lam):
        return _FAILED
    for constant in compiled.constants:  # A kernel built from a bad value inside `prange` has NaN.
        if math.isnan(constant):
            return _NOT_FINITE
    tiles = tile_small(compiled, state.X[:0], state.candidates)
    if tiles is None:  # The candidates are finite, so the kernel has a fault, which this names.
        fault = _values(compiled, address(state.candidates), state.candidates, 1, state.work)
        return fault if fault else _NOT_FINITE
    before = state.tiles, state.scratch, state.jitter
    state.tiles = present(tiles)
    state.scratch = np.empty(point_scratch(state.tiles))
    state.jitter = _LEAST_JITTER
    fault = _refit(state)
    if fault:
        state.tiles, state.scratch, state.jitter = before
        _refit(state)
    else:
        state.kernel = kernel
    return fault


@njit
def _new_state(
    kernel: Hidden,
    compiled: CompiledKernel,
    lam: float,
    capacity: int,
    X: Doubles,
    y: Doubles,
    candidates: Doubles,
) -> tuple[int, Any]:
    """Allocate a state, and fit these rows unless `lam` is NaN.

    Returns a code and None; or 0, and the state with its candidates' means and variances.
    """
    room = capacity + 1
    m, width = candidates.shape
    no_rows = np.empty((0, width))
    state = _State(
        kernel=kernel,
        tiles=present(tile_small(compiled, no_rows, no_rows)),
        scratch=np.empty(0),
        lam=lam,
        jitter=_LEAST_JITTER,
        count=len(y),
        removals=0,
        X=np.zeros((room, width)),
        y=np.zeros(room),
        U=np.zeros(padded_shape(room, room)),
        z=np.zeros(room),
        coef=np.zeros(room),
        precisions=np.zeros(room),
        has_precisions=False,
        work=np.zeros(room),
        candidates=copied_floats(candidates),
        V=np.zeros(padded_shape(room, m)),
        mean=filled_with_nan(np.empty(m)),
        variance=filled_with_nan(np.empty(m)),
    )
    for i in range(len(y)):
        _copy(X[i], state.X[i], width)
        state.y[i] = y[i]
    code = 0 if math.isnan(lam) else _set_kernel(state, kernel, compiled)
    return code, (None if code else (state, state.mean, state.variance))


# Prediction. It only reads the state, so threads may share a model that none of them changes.


@njit
def _predict_one(state: _State, x: Floats, wants_variance: bool) -> tuple[int, float]:
    """Return a code or 0, and the mean or the variance at x."""
    n = state.count
    width = state.X.shape[1]
    compiled = state.tiles.layout.compiled
    needed = width + n + 1
    scratch = stack_doubles(STACK_DOUBLES) if needed <= STACK_DOUBLES else np.empty(needed)
    point = scratch[:width]
    k = scratch[width:needed]
    if math.isnan(state.lam):
        return _FAILED, math.nan
    if not _load(x, point):
        return _BAD_POINT, math.nan
    fault = _values(compiled, address(point), state.X, n, k)
    result = 0.0
    if wants_variance and not fault:
        fault = call(compiled.value, (compiled.constants, point, point, width, 0, 0, k[n:]))
        substitute_forward(compiled.blocks, state.U, n, k)
        result = max(k[n] - _squared_norm(k, n), 0.0)
    elif not fault:
        coef = state.coef
        for i in range(n):
            result = add_in_any_order(result, coef[i] * k[i])
    keep_alive(scratch)
    return fault, result


@njit
def _predict(state: _State, X: Doubles, wants_variance: bool) -> tuple[int, Doubles]:
    """Return a code or 0, and the mean or the variance at each row of X, which has been checked."""
    n = state.count
    compiled = state.tiles.layout.compiled
    result = np.zeros(len(X))
    if math.isnan(state.lam):
        return _FAILED, result
    K = np.empty(padded_shape(n, min(len(X), _QUERY_BLOCK)))
    for left in range(0, len(X), _QUERY_BLOCK):
        block = X[left : left + _QUERY_BLOCK]
        out = result[left : left + _QUERY_BLOCK]
        tiles = tile_small(compiled, state.X[:n], block)
        if tiles is None or present(tiles).fill(0, 0, n, 0, len(block), address(K), K.shape[1]):
            for j in range(len(block)):  # Find the point, and what is wrong with it.
                fault, out[j] = _predict_one(state, block[j], wants_variance)
                if fault:
                    return fault, result
        elif wants_variance:
            for j in range(len(block)):
                _values(compiled, address(block[j]), block[j:], 1, out[j:])
            substitute_columns(state.U, n, K, len(block))
            for i in range(n):
                _explain(K[i], out)
        else:
            call(compiled.blocks.backward, (K, K.shape[1], n, len(block), 0, 0, state.coef, out))
    return (0 if all_finite(result) else _NOT_FINITE), result


@njit
def _rows_held(state: _State) -> tuple[Doubles, Doubles, Doubles]:
    """Return copies of the rows, their targets and their coefficients."""
    n = state.count
    return state.X[:n].copy(), state.y[:n].copy(), state.coef[:n].copy()


@njit
def _count(state: _State) -> int:
    return state.count


@njit
def _kernel(state: _State) -> Any:
    return state.kernel


# What users call


@jitable
def _succeeded(code: int, name: str = "x") -> bool:
    """Return true for 0, or raise the code's error. `name` is the argument to blame for a fault."""
    if code > 0:
        raise KernelInputError(name, code, False)
    if code == _BAD_POINT:
        raise InputError("x must have the model's number of columns, and no NaN or infinity")
    if code == _BAD_TARGET:
        raise InputError("y must be finite, and at most 1e150 in size")
    if code == _BAD_INDEX:
        raise InputError("i must be the index of one of the model's rows")
    if code == _NOT_FINITE:
        raise InputError("kernel: a value is not finite. Scale the columns of X.")
    if code == _INDEFINITE:
        raise IndefiniteError(KERNEL_MATRIX)
    if code == _FAILED:
        raise InputError("this model could not be made, inside prange")
    return code == 0


@jitable
def _checked_matrix(X: Any, name: str, width: int) -> Doubles:
    rows = as_rows(X, name)
    if rows.width != width:
        raise InputError("{} has {} columns, and the model has {}", name, rows.width, width)
    return as_doubles(dense_values(rows))


def _kept(kernel: Kernel) -> Kernel:
    """The kernel as the model keeps it."""
    return own_copy(as_kernel(kernel, "kernel"))


@overload(_kept)
def _kept_in_compiled_code(kernel: Any) -> Any:
    if not is_formula(kernel):
        raise TypingError("an online model needs a kernel with a formula, and not Precomputed()")
    return lambda kernel: kernel


def _target(y: Any) -> float:
    """The target as a float, which need not be finite."""
    if not isinstance(y, numbers.Real):
        raise TypeError(f"y must be one number, not {y!r}")
    return float(y)


overload(_target)(lambda _: lambda y: float(y))


def _index(i: Any) -> int:
    """The index, if it is an integer. One too large for compiled code stays out of range."""
    return min(max(operator.index(i), -sys.maxsize), sys.maxsize)


@overload(_index)
def _compiled_index(i: Any) -> Any:
    if is_float_type(i):
        raise TypingError("remove(): i must be an integer")
    return lambda i: int(i)


def _not_done() -> bool:
    """Mark a change that failed inside `prange`."""
    return False


def _no_results(X: Any) -> Doubles:
    """Mark a prediction that failed inside `prange`."""
    return filled_with_nan(np.empty(unchecked_shape(X)[0]))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class OnlineRidge(Record):
    """A kernel ridge model that can gain and lose rows. `online_ridge` makes one.

    It predicts as `fit_ridge(centers, targets, kernel, lam=lam, fit_intercept=False)` would. A call
    that fails leaves it as it was. Several threads may predict with it while none changes it.

    Attributes:
        lam: The penalty, which is also the variance of the noise.
        n_columns: The length of a point.
        capacity: The most rows that it holds.
        candidates: The fixed points, as the rows of a matrix, which has none if none were given.
        candidate_mean: The prediction at each candidate. This array changes with the model.
        candidate_variance: What `predict_variance` gives at each. It changes with the model too.
        kernel: The current kernel. Python only.
        n_rows: The number of rows that it holds now.
        centers: A copy of those rows, the oldest first.
        targets: A copy of their targets.
        coef: A copy of their coefficients.
    """

    lam: float
    n_columns: int
    capacity: int
    candidates: Doubles
    candidate_mean: Doubles
    candidate_variance: Doubles
    _state: _State

    _properties = ("n_rows", "centers", "targets", "coef")

    def __init__(
        self,
        kernel: Kernel,
        lam: float,
        capacity: int,
        centers: Doubles,
        targets: Doubles,
        candidates: Doubles,
    ) -> None:
        arrays = map(as_doubles, (centers, targets, candidates))
        self._assign(self._fields_from(kernel, lam, capacity, *arrays))
        for array in self.candidates, self.candidate_mean, self.candidate_variance:
            array.setflags(write=False)

    @staticmethod
    def _fields_from(
        kernel: Kernel, lam: float, capacity: int, X: Doubles, y: Doubles, candidates: Doubles
    ) -> tuple[Any, ...]:
        """Fit the rows. With a `lam` of NaN, make the model that marks a failure in `prange`."""
        n_bytes = 8.0 * (capacity + 1) * (capacity + len(candidates) + X.shape[1])
        require_memory(n_bytes, "The online model", "Lower capacity.")
        compiled = compile_small(kernel)
        origin = origin_of(kernel)
        code, made = _new_state(origin, compiled, lam, capacity, X, y, candidates)
        _succeeded(code, "kernel")
        state, mean, variance = present(made)
        return lam, X.shape[1], capacity, copied_floats(candidates), mean, variance, state

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self.centers, self.targets, self.candidates
        return OnlineRidge, (self.kernel, self.lam, self.capacity, *rows)

    def __repr__(self) -> str:
        return (
            f"OnlineRidge({self.kernel!r}, lam={self.lam}, {self.n_rows} of {self.capacity} rows)"
        )

    @property
    def kernel(self) -> Kernel:
        return _kernel(self._state)

    @property
    def n_rows(self) -> int:
        return _count(self._state)

    @property
    def centers(self) -> Doubles:
        return _rows_held(self._state)[0]

    @property
    def targets(self) -> Doubles:
        return _rows_held(self._state)[1]

    @property
    def coef(self) -> Doubles:
        return _rows_held(self._state)[2]

    @jitable(on_failure=_not_done)
    def add(self, x: Any, y: float) -> bool:
        """Add a row. At full capacity, then drop the older row that the others predict best.

        Args:
            x: The point, as a vector. It may repeat an earlier one.
            y: Its target.

        Returns:
            True. Inside `prange`, an error such as a NaN gives False instead of raising.
        """
        point = widened(as_vector(x, self.n_columns))
        return _succeeded(_add(self._state, point, _target(y), self.capacity))

    @jitable(on_failure=_not_done)
    def remove(self, i: int) -> bool:
        """Remove a row. Later rows move up by one.

        Args:
            i: Its index in `centers`. So 0 is the oldest row, and -1 the newest.

        Returns:
            True. Inside `prange`, an error gives False instead of raising.
        """
        return _succeeded(_remove(self._state, _index(i)))

    @jitable(on_failure=_not_done)
    def set_kernel(self, kernel: Kernel) -> bool:
        """Change the kernel, and fit the same rows again. That takes n^3 / 3 + n^2 m operations.

        Args:
            kernel: Any kernel with a formula.

        Returns:
            True. Inside `prange`, an error gives False instead of raising.
        """
        kept = _kept(kernel)
        return _succeeded(_set_kernel(self._state, origin_of(kept), compile_small(kept)), "kernel")

    @jitable(on_failure=_no_results)
    def predict(self, X: Any) -> Doubles:
        """Predict the target of each row of X, on one thread.

        Args:
            X: The points, as the rows of a matrix. Columns are taken by position.

        Returns:
            A float64 vector. Inside `prange`, an error fills it with NaN instead of raising.
        """
        code, means = _predict(self._state, _checked_matrix(X, "X", self.n_columns), False)
        _succeeded(code)
        return means

    @jitable(on_failure=_no_results)
    def predict_variance(self, X: Any) -> Doubles:
        """Compute the variance of the prediction for each row of X, without noise, on one thread.

        Args:
            X: The points, as the rows of a matrix. Columns are taken by position.

        Returns:
            A float64 vector: the variances of a Gaussian process whose covariance is the kernel.
            Inside `prange`, an error fills it with NaN instead of raising.
        """
        code, variances = _predict(self._state, _checked_matrix(X, "X", self.n_columns), True)
        _succeeded(code)
        return variances

    @jitable(on_failure=no_number)
    def predict_one(self, x: Any) -> float:
        """Predict the target of one point. In compiled code it allocates nothing.

        Args:
            x: The point, as a vector.

        Returns:
            The prediction. Inside `prange`, an error gives NaN instead of raising.
        """
        code, mean = _predict_one(self._state, widened(as_vector(x, self.n_columns)), False)
        _succeeded(code)
        return mean

    @jitable(on_failure=no_number)
    def predict_variance_one(self, x: Any) -> float:
        """Compute the variance of the prediction for one point. It allocates nothing either.

        Args:
            x: The point, as a vector.

        Returns:
            What `predict_variance` gives. Inside `prange`, an error gives NaN instead of raising.
        """
        code, variance = _predict_one(self._state, widened(as_vector(x, self.n_columns)), True)
        _succeeded(code)
        return variance


def _failed(kernel: Kernel, n_columns: int, candidates: Any) -> OnlineRidge:
    """Mark a call that failed inside `prange`. Its `n_columns` may have been the cause."""
    width = int(n_columns) if 1 <= n_columns <= STACK_DOUBLES else 1
    no_rows = np.empty((0, width))
    count = 0 if candidates is None else unchecked_shape(candidates)[0]
    return OnlineRidge(kernel, math.nan, 0, no_rows, np.empty(0), np.zeros((count, width)))


@jitable(on_failure=_failed)
def online_ridge(
    kernel: Kernel, *, lam: float, n_columns: int, capacity: int, candidates: Any = None
) -> OnlineRidge:
    """Make an empty ridge model, with no intercept, to which rows can be added one at a time.

    Args:
        kernel: Any kernel with a formula.
        lam: The penalty, as in `(K + lam I) coef = y`. It is the variance of the noise.
        n_columns: The length of a point.
        capacity: The most rows to hold. Memory for them is taken now: 8 (capacity + m) bytes each.
        candidates: m fixed points, as rows, whose means and variances are always up to date.

    Returns:
        An `OnlineRidge`. Inside `prange`, an error gives one whose `lam` and predictions are NaN.
    """
    width = check_integer(n_columns, "n_columns", 1)
    no_rows = np.empty((0, width))
    points = no_rows if candidates is None else _checked_matrix(candidates, "candidates", width)
    penalty = check_nonnegative(lam, "lam")
    room = check_integer(capacity, "capacity", 1)
    return OnlineRidge(_kept(kernel), penalty, room, no_rows, np.empty(0), points)
