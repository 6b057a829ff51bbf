"""A small autoencoder: a network that reproduces each row through a narrow code.

`sizes` lists the widths of the layers from the rows to the code and back. A layer is an affine map,
followed by u / sqrt(1 + u^2) unless it gives the code or the output. Adam (Kingma and Ba, 2015)
minimises the mean of |x - output|^2 on mini-batches, with a step that falls to 0 along a cosine.
The rows are centred and divided by one scale while it runs.

Cost: about 6 operations for each parameter, row and epoch, on one thread.

Stopping: after `epochs` passes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import lapack
from nbkernels._compile.faults import InputError
from nbkernels._compile.options import inlined, jit, jit_sums, jitable, shared
from nbkernels._inputs.arrays import Doubles, Floats, Integers
from nbkernels._inputs.fitted import fits_table
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.parameters import positive, whole
from nbkernels._inputs.remote import row_by_row
from nbkernels._inputs.rows import Rows, as_dense_doubles, as_rows
from nbkernels.linalg.random import new_stream, shuffle, uniforms
from nbkernels.linalg.report import Monitor, observe
from nbkernels.operators.predictor import Predictor
from nbkernels.reduction.base import Reducer, mapped
from nbkernels.reduction.pca import mean_and_scatter

_FORGET, _FORGET_SQUARES = 0.1, 0.001
_SLICE_OPERATIONS = 2e8  # Between two chances for Python to answer Ctrl-C.
_BLOCK = 512


@jitable
def parameter_count(sizes: Integers) -> int:
    """Each layer has a row of weights for each input, and then a row of biases."""
    return int(((sizes[:-1] + 1) * sizes[1:]).sum())


@jitable
@inlined
def _layer(sizes: Integers, parameters: Doubles, start: int, level: int) -> Doubles:
    shape = sizes[level] + 1, sizes[level + 1]
    return parameters[start : start + shape[0] * shape[1]].reshape(shape)


@jit_sums
def _forward(inputs: Doubles, layer: Doubles, bent: bool) -> Doubles:
    out = np.empty((len(inputs), layer.shape[1]))
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = layer[-1, j]
    lapack.add_product(out, inputs, layer[:-1])
    flat = out.reshape(out.size)
    for k in range(out.size if bent else 0):
        flat[k] /= math.sqrt(1 + min(flat[k] ** 2, 1e300))
    return out


@jit_sums
def error_and_gradient(
    sizes: Integers, parameters: Doubles, batch: Doubles
) -> tuple[float, Doubles]:
    """The mean of |x - output|^2 on some rows, and its gradient by backpropagation."""
    depth, start, values = len(sizes) - 1, 0, [batch.copy()]
    for level in range(depth):
        layer = _layer(sizes, parameters, start, level)
        values.append(_forward(values[-1], layer, (level + 1) % (depth // 2) != 0))
        start += layer.size
    descent, gradient = (batch - values[-1]) * (2 / len(batch)), np.zeros(len(parameters))
    error = (descent**2).sum() * len(batch) / 4
    for level in range(depth - 1, -1, -1):
        start -= (sizes[level] + 1) * sizes[level + 1]
        own, inputs = _layer(sizes, gradient, start, level), values[level]
        lapack.subtract_product(own[:-1], inputs, descent, True, False)
        for i in range(len(descent)):
            for j in range(descent.shape[1]):
                own[-1, j] -= descent[i, j]
        if level:
            descent = descent @ _layer(sizes, parameters, start, level)[:-1].T
            flat, bent = descent.reshape(descent.size), inputs.reshape(inputs.size)
            for k in range(len(flat) if level != depth // 2 else 0):
                rest = max(1 - bent[k] ** 2, 0.0)
                flat[k] *= rest * math.sqrt(rest)
    return error, gradient


class _Training(NamedTuple):
    sizes: Integers
    parameters: Doubles
    moments: Doubles  # Of the gradient, and of its squares.
    mean: Doubles
    scale: float
    batch_size: int
    step_size: float
    steps: int


@jit_sums
def _train(X: Rows, order: Integers, step: int, work: _Training) -> float:
    """Take a step for each batch of these rows. Returns their summed error."""
    total, parameters, first, second = 0.0, work.parameters, work.moments[0], work.moments[1]
    for top in range(0, len(order), work.batch_size):
        batch = np.zeros((min(work.batch_size, len(order) - top), X.width))
        for i, row in enumerate(batch):
            X.load(order[top + i], row)
            for j in range(len(row)):
                row[j] = (row[j] - work.mean[j]) / work.scale
        error, gradient = error_and_gradient(work.sizes, parameters, batch)
        size = work.step_size * (1 + math.cos(math.pi * step / work.steps)) / 2
        total, step = total + error * len(batch), step + 1
        size *= math.sqrt(1 - (1 - _FORGET_SQUARES) ** step) / (1 - (1 - _FORGET) ** step)
        for k in range(len(parameters)):
            first[k] += _FORGET * (gradient[k] - first[k])
            second[k] += _FORGET_SQUARES * (gradient[k] ** 2 - second[k])
            parameters[k] -= size * first[k] / (math.sqrt(second[k]) + 1e-10)
    return total


@jit
def _initial(sizes: Integers, draws: Doubles) -> Doubles:
    start = 0
    for level in range(len(sizes) - 1):
        layer = _layer(sizes, draws, start, level)
        reach = math.sqrt(6 / (sizes[level] + sizes[level + 1]))
        for k in range(start, start + layer.size):
            draws[k] = reach * (2 * draws[k] - 1)
        start += layer.size
    return draws


@jit
def _in_own_units(work: _Training) -> None:
    """Move the centring and the scale into the first layer and the last."""
    sizes, parameters = work.sizes, work.parameters
    first = _layer(sizes, parameters, 0, 0)
    last = _layer(sizes, parameters, parameter_count(sizes[:-1]), len(sizes) - 2)
    first[:-1] /= work.scale
    first[-1] -= work.mean @ first[:-1]
    last *= work.scale
    last[-1] += work.mean


class Weights(NamedTuple):
    """`errors` has the mean of |x - output|^2 during each epoch."""

    sizes: Integers
    parameters: Doubles
    errors: Doubles


@shared
def _fit(X: Rows, work: _Training, epochs: int, seed: int, monitor: Monitor | None) -> Weights:
    stream, order, errors = new_stream(seed + 1), np.arange(X.count), np.zeros(epochs)
    run = work.batch_size * int(1 + _SLICE_OPERATIONS / (work.batch_size * len(work.parameters)))
    for epoch in range(epochs):
        shuffle(stream, order)
        for top in range(0, X.count, run):
            step = epoch * (work.steps // epochs) + top // work.batch_size
            errors[epoch] += _train(X, order[top : top + run], step, work) / X.count
        observe(monitor, "epochs", epoch + 1, math.nan, (epoch + 1) / epochs)
    if not errors[-1] <= max(errors[0], X.width):
        raise InputError("The error grew in training: lower step_size, or raise epochs.")
    _in_own_units(work)
    return Weights(work.sizes, work.parameters, errors * work.scale**2)


@jitable
def solve_autoencoder(
    X: Any,
    n_components: int,
    hidden: Any = (64,),
    epochs: int = 100,
    batch_size: int = 64,
    step_size: float = 0.01,
    seed: int = 0,
    _monitor: Monitor | None = None,
) -> Weights:
    """The core. `hidden` has the widths on the way to the code; the way back mirrors them."""
    rows, depth = as_rows(X, "X"), len(hidden) + 1
    if rows.count == 0:
        raise InputError("X has no rows")
    sizes = np.full(2 * depth + 1, rows.width)
    sizes[depth] = whole(n_components, "n_components", 1)
    for level in range(1, depth):
        sizes[level] = sizes[-1 - level] = whole(hidden[level - 1], "hidden", 1)
    batch, passes = min(whole(batch_size, "batch_size", 1), rows.count), whole(epochs, "epochs", 1)
    numbers = ((sizes[:-1] + 1.0 + batch) * sizes[1:]).sum()
    require_memory(32 * numbers, "The network", "Use narrower layers.")
    count, start = parameter_count(sizes), whole(seed, "seed", 0)
    mean, scatter = mean_and_scatter(rows, False)
    if not math.isfinite(scatter):
        raise InputError("X has a variance that overflows: scale its columns")
    scale = math.sqrt(scatter / (rows.count * rows.width)) or 1.0
    state = sizes, _initial(sizes, uniforms(new_stream(start), count)), np.zeros((2, count))
    plan = batch, positive(step_size, "step_size"), passes * -(-rows.count // batch)
    work = _Training(state[0], state[1], state[2], mean, scale, plan[0], plan[1], plan[2])
    return _fit(rows, work, passes, start, _monitor)


@dataclass(frozen=True, eq=False)
class _Half(Predictor):
    """The layers up to the code, or those from it."""

    width: int
    outputs: int
    scratch: int
    sizes: Integers
    parameters: Doubles

    def sum_rows(self, X: Rows, parallel: bool) -> Doubles:
        out = np.empty((X.count, self.outputs))
        for top in range(0, X.count, _BLOCK):
            block = as_dense_doubles(X.take(np.arange(top, min(top + _BLOCK, X.count)))).values
            _run(self.sizes, self.parameters, block.copy(), out[top:])
        return out.T.copy()

    def sum_one(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        sizes, parameters, place, half = self.sizes, self.parameters, 0, self.scratch // 2
        given, made = scratch[:half], scratch[half:]
        for k in range(len(x)):
            given[k] = x[k]
        for level in range(len(sizes) - 1):
            count = sizes[level + 1]
            made[:count], given[sizes[level]] = 0.0, 1.0
            for k in range(sizes[level] + 1):
                weights, place = parameters[place:], place + count
                for j in range(count):
                    made[j] += given[k] * weights[j]
            for j in range(count if level < len(sizes) - 2 else 0):
                made[j] /= math.sqrt(1 + min(made[j] ** 2, 1e300))
            given, made = made, given
        for j in range(len(scores)):
            scores[j] = given[j]
        return 0


@jit
def _run(sizes: Integers, parameters: Doubles, values: Doubles, out: Doubles) -> None:
    start = 0
    for level in range(len(sizes) - 1):
        layer = _layer(sizes, parameters, start, level)
        values, start = _forward(values, layer, level < len(sizes) - 2), start + layer.size
    for i in range(len(values)):
        for j in range(values.shape[1]):
            out[i, j] = values[i, j]


def _half(sizes: Integers, parameters: Doubles) -> _Half:
    return _Half(int(sizes[0]), int(sizes[-1]), 2 * int(sizes.max()) + 2, sizes, parameters)


@dataclass(frozen=True, eq=False)
class Autoencoder(Reducer):
    """`transform` gives the code. `errors` has the mean of |x - output|^2 during each epoch."""

    sizes: Integers
    parameters: Doubles = field(repr=False)
    errors: Doubles = field(repr=False)

    _derived = ("_predictor", "_inverse")

    @cached_property
    def _predictor(self) -> _Half:
        return _half(self.sizes[: len(self.sizes) // 2 + 1], self.parameters)

    @cached_property
    def _inverse(self) -> _Half:
        start = parameter_count(self._predictor.sizes)
        return _half(self.sizes[len(self.sizes) // 2 :], self.parameters[start:])

    @row_by_row
    def inverse_transform(self, X: Any, *, parallel: bool = True) -> Floats:
        """The outputs for the rows of X as codes."""
        return mapped(self._inverse, X, parallel)


@fits_table
def fit_autoencoder(
    X: Any,
    *,
    n_components: int,
    hidden: Sequence[int] = (64,),
    epochs: int = 100,
    batch_size: int = 64,
    step_size: float = 0.01,
    seed: int = 0,
    progress: bool | None = None,
) -> Autoencoder:
    """Train an autoencoder with a code of `n_components` numbers, and `hidden` layers each side."""
    if not hasattr(hidden, "__len__"):
        raise TypeError(f"hidden must list the widths of the layers, as in (64,), not {hidden!r}")
    with Monitor(progress, None, None) as monitor:
        settings = epochs, batch_size, step_size, seed, monitor
        return Autoencoder(*solve_autoencoder(X, n_components, hidden, *settings))
