"""A small autoencoder: a network that reproduces each row through a narrow code.

Minimise the mean of |x - output(x)|^2 over the rows.

`sizes` lists the widths from the rows to the code and back, and layer l maps `sizes[l]` numbers to
`sizes[l + 1]`. A layer is an affine map, followed by the activation u / sqrt(1 + u^2) unless it
gives the code or the output. `parameters` holds the layers one after another, each as a row of
weights for each input, and then a row of biases.

Step: Adam (Kingma and Ba, 2015) on a mini-batch, with a step size that falls to 0 along a cosine.
Training sees the rows centred and divided by one common scale. Both are then folded into the
first layer and the last.

Stop: after `epochs` passes.

Cost: about 6 operations for each parameter, row and epoch, on one thread.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile import REORDER_SUMS, InputError, jitable, lapack, njit
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_dense_doubles,
    as_rows,
    check_integer,
    check_positive,
    fits_table,
    on_any_backend,
    require_memory,
)
from nbkernels._iteration import Control, Monitor, new_control, new_stream, shuffle, uniforms
from nbkernels.linalg.moments import column_moments
from nbkernels.prediction.predictor import Predictor
from nbkernels.reduction.base import Reducer, transform_rows

# The weights of a new gradient in Adam's two averages: 1 - beta, for Kingma and Ba's defaults.
_FIRST_MOMENT_RATE = 0.1
_SECOND_MOMENT_RATE = 0.001
_EPSILON = 1e-10  # Keeps the step finite where the gradient has always been 0.
_MOST_SQUARE = 1e300  # Where u^2 overflows, the activation would otherwise be 0.
_SLICE_WORK = 2e8  # Rows times parameters, between two chances for Python to answer Ctrl-C.
_BLOCK_ROWS = 512  # Rows mapped at a time: enough for BLAS, and sparse ones are made dense.


# The network.


@jitable
def parameter_count(sizes: Integers) -> int:
    """Return the number of weights and biases in the layers between these widths."""
    return int(((sizes[:-1] + 1) * sizes[1:]).sum())


@jitable(inline=True)
def _layer_at(sizes: Integers, parameters: Doubles, start: int, level: int) -> Doubles:
    """Return a view of the layer that begins at `parameters[start]`. Its last row is the biases."""
    n_rows = sizes[level] + 1
    n_outputs = sizes[level + 1]
    return parameters[start : start + n_rows * n_outputs].reshape((n_rows, n_outputs))


@jitable(inline=True)
def _activation(u: float) -> float:
    """The inverse square root unit, which is shaped like tanh and is cheaper to compute."""
    return u / math.sqrt(1 + min(u**2, _MOST_SQUARE))


@njit(fastmath=REORDER_SUMS)
def _apply_layer(inputs: Doubles, layer: Doubles, is_hidden: bool) -> Doubles:
    """Return the layer's outputs for each row of inputs. Only a hidden layer has an activation."""
    outputs = np.empty((len(inputs), layer.shape[1]))
    for i in range(len(outputs)):
        for j in range(outputs.shape[1]):
            outputs[i, j] = layer[-1, j]
    lapack.add_product(outputs, inputs, layer[:-1])
    if is_hidden:
        flat = outputs.reshape(outputs.size)
        for k in range(len(flat)):
            flat[k] = _activation(flat[k])
    return outputs


@njit(fastmath=REORDER_SUMS)
def error_and_gradient(
    sizes: Integers, parameters: Doubles, batch: Doubles
) -> tuple[float, Doubles]:
    """Return the mean of |x - output|^2 on a batch of rows, and its gradient by backpropagation."""
    n_layers = len(sizes) - 1
    code_level = n_layers // 2

    # Forward. Layer l takes activations[l].
    activations = [batch.copy()]
    start = 0
    for level in range(n_layers):
        layer = _layer_at(sizes, parameters, start, level)
        is_hidden = level + 1 != code_level and level + 1 != n_layers
        activations.append(_apply_layer(activations[-1], layer, is_hidden))
        start += layer.size

    # Backward. `descent` is minus the error's derivative in the results of a layer's affine map.
    descent = (batch - activations[-1]) * (2 / len(batch))
    error = (descent * descent).sum() * len(batch) / 4
    gradient = np.zeros(len(parameters))
    for level in range(n_layers - 1, -1, -1):
        start -= (sizes[level] + 1) * sizes[level + 1]
        inputs = activations[level]
        layer_gradient = _layer_at(sizes, gradient, start, level)
        weight_gradient = layer_gradient[:-1]
        lapack.subtract_product(
            weight_gradient, inputs, descent, a_transposed=True, b_transposed=False
        )
        for i in range(len(descent)):
            for j in range(descent.shape[1]):
                layer_gradient[-1, j] -= descent[i, j]
        if level == 0:
            break
        descent = descent @ _layer_at(sizes, parameters, start, level)[:-1].T
        if level != code_level:
            # Where the activation has the value a, its derivative is (1 - a^2)^(3/2).
            flat_descent = descent.reshape(descent.size)
            flat_inputs = inputs.reshape(inputs.size)
            for k in range(len(flat_descent)):
                complement = max(1 - flat_inputs[k] * flat_inputs[k], 0.0)
                flat_descent[k] *= complement * math.sqrt(complement)
    return error, gradient


@njit
def _glorot_uniform(sizes: Integers, draws: Doubles) -> Doubles:
    """Scale draws from [0, 1), in place, into starting parameters (Glorot and Bengio, 2010)."""
    start = 0
    for level in range(len(sizes) - 1):
        end = start + (sizes[level] + 1) * sizes[level + 1]
        bound = math.sqrt(6 / (sizes[level] + sizes[level + 1]))
        for k in range(start, end):
            draws[k] = bound * (2 * draws[k] - 1)
        start = end
    return draws


# Training.


class _Network(NamedTuple):
    """A network in training. It takes and reproduces (x - mean) / scale."""

    sizes: Integers
    parameters: Doubles
    mean: Doubles
    scale: float


class _Adam(NamedTuple):
    """The optimiser's state and its schedule."""

    first_moment: Doubles  # A moving average of the gradient.
    second_moment: Doubles  # A moving average of its squares.
    batch_size: int
    step_size: float  # At the first step.
    n_steps: int  # In all of the epochs.


@njit(fastmath=REORDER_SUMS)
def _adam_step(adam: _Adam, parameters: Doubles, gradient: Doubles, steps_taken: int) -> None:
    """Update the two moments and the parameters, in place."""
    size = adam.step_size * (1 + math.cos(math.pi * steps_taken / adam.n_steps)) / 2
    # The averages start at 0, so they have only these shares of their full weight.
    first_share = 1 - (1 - _FIRST_MOMENT_RATE) ** (steps_taken + 1)
    second_share = 1 - (1 - _SECOND_MOMENT_RATE) ** (steps_taken + 1)
    size *= math.sqrt(second_share) / first_share
    first = adam.first_moment
    second = adam.second_moment
    for k in range(len(parameters)):
        first[k] += _FIRST_MOMENT_RATE * (gradient[k] - first[k])
        second[k] += _SECOND_MOMENT_RATE * (gradient[k] * gradient[k] - second[k])
        parameters[k] -= size * first[k] / (math.sqrt(second[k]) + _EPSILON)


@njit(fastmath=REORDER_SUMS)
def _step_on_rows(
    X: Rows, rows: Integers, network: _Network, adam: _Adam, steps_taken: int
) -> float:
    """Take a step for each batch of these rows of X. Returns the sum of their errors."""
    total_error = 0.0
    for top in range(0, len(rows), adam.batch_size):
        batch = np.zeros((min(adam.batch_size, len(rows) - top), X.width))
        for i, x in enumerate(batch):
            X.load(rows[top + i], x)
            for j in range(len(x)):
                x[j] = (x[j] - network.mean[j]) / network.scale
        error, gradient = error_and_gradient(network.sizes, network.parameters, batch)
        _adam_step(adam, network.parameters, gradient, steps_taken)
        total_error += error * len(batch)
        steps_taken += 1
    return total_error


@njit
def _fold_in_scaling(network: _Network) -> None:
    """Change the first layer and the last, in place, to take and give rows in X's own units."""
    sizes = network.sizes
    first = _layer_at(sizes, network.parameters, start=0, level=0)
    last_start = parameter_count(sizes[:-1])
    last = _layer_at(sizes, network.parameters, start=last_start, level=len(sizes) - 2)
    first[:-1] /= network.scale
    first[-1] -= network.mean @ first[:-1]
    last *= network.scale
    last[-1] += network.mean


class Weights(NamedTuple):
    """What `solve_autoencoder` returns.

    Attributes:
        sizes: The widths from the rows to the code and back.
        parameters: The layers one after another, each as a row of weights for each input, and then
            a row of biases. They take and give rows in X's own units.
        errors: The mean of |x - output|^2 during each epoch.
    """

    sizes: Integers
    parameters: Doubles
    errors: Doubles


@jitable(cache=True)
def _train(X: Rows, network: _Network, adam: _Adam, epochs: int, control: Control) -> Weights:
    """Run the epochs, each on the rows in a new random order. Overwrites both of the states."""
    stream = new_stream(control.seed + 1)  # The seed itself gave the starting parameters.
    order = np.arange(X.count)
    errors = np.zeros(epochs)
    steps_per_epoch = adam.n_steps // epochs
    batch_work = adam.batch_size * len(network.parameters)
    slice_rows = adam.batch_size * int(1 + _SLICE_WORK / batch_work)
    for epoch in range(epochs):
        shuffle(stream, order)
        for top in range(0, X.count, slice_rows):
            rows = order[top : top + slice_rows]
            steps_taken = epoch * steps_per_epoch + top // adam.batch_size
            errors[epoch] += _step_on_rows(X, rows, network, adam, steps_taken) / X.count
        control.show_stage("epochs", epoch + 1, (epoch + 1) / epochs)
    # On the scaled rows, always giving the mean would have an error of X.width.
    if not errors[-1] <= max(errors[0], X.width):
        raise InputError("The error grew in training: lower step_size, or raise epochs.")
    _fold_in_scaling(network)
    return Weights(network.sizes, network.parameters, errors * network.scale**2)


@jitable
def _check_and_train(
    X: Any,
    n_components: int,
    hidden: Any,
    epochs: int,
    batch_size: int,
    step_size: float,
    control: Control,
) -> Weights:
    """Check a user's arguments, make the starting network, and train it."""
    rows = as_rows(X, "X")
    if rows.count == 0:
        raise InputError("X has no rows")
    code_level = len(hidden) + 1
    sizes = np.full(2 * code_level + 1, rows.width)
    sizes[code_level] = check_integer(n_components, "n_components", 1)
    for level in range(1, code_level):
        sizes[level] = check_integer(hidden[level - 1], "hidden", 1)
        sizes[-1 - level] = sizes[level]
    batch_rows = min(check_integer(batch_size, "batch_size", 1), rows.count)
    n_epochs = check_integer(epochs, "epochs", 1)
    first_step_size = check_positive(step_size, "step_size")
    # Four doubles for each parameter and activation. They are counted in floats, which cannot wrap.
    n_bytes = 32 * ((sizes[:-1] + 1.0 + batch_rows) * sizes[1:]).sum()
    require_memory(n_bytes, "The network", "Use narrower layers.")

    mean, squares = column_moments(rows, control.parallel)
    total_squares = float(squares.sum())
    if not math.isfinite(total_squares):
        raise InputError("X has a variance that overflows: scale its columns")
    scale = math.sqrt(total_squares / (rows.count * rows.width))
    if scale == 0:  # All of the rows are equal.
        scale = 1.0

    count = parameter_count(sizes)
    parameters = _glorot_uniform(sizes, uniforms(new_stream(control.seed), count))
    network = _Network(sizes, parameters, mean, scale)
    steps_per_epoch = (rows.count + batch_rows - 1) // batch_rows
    adam = _Adam(
        first_moment=np.zeros(count),
        second_moment=np.zeros(count),
        batch_size=batch_rows,
        step_size=first_step_size,
        n_steps=n_epochs * steps_per_epoch,
    )
    return _train(rows, network, adam, n_epochs, control)


@jitable
def solve_autoencoder(
    X: Any,
    n_components: int,
    hidden: Any = (64,),
    epochs: int = 100,
    batch_size: int = 64,
    step_size: float = 0.01,
    seed: int = 0,
) -> Weights:
    """Train an autoencoder, from Python or from compiled code.

    Args:
        X: The rows: an array, or `sparse_rows`.
        n_components: The width of the code.
        hidden: The widths of the layers between the rows and the code. The way back mirrors them.
        epochs: The number of passes over the rows.
        batch_size: The number of rows for each step.
        step_size: Adam's step size at the start. It falls to 0 by the end.
        seed: For the starting weights and the order of the rows.

    Returns:
        A named tuple of the widths `sizes`, the `parameters`, and each epoch's mean squared error
        in `errors`. These are the fields of an `Autoencoder`.
    """
    control = new_control(seed=check_integer(seed, "seed", 0), parallel=False)
    return _check_and_train(X, n_components, hidden, epochs, batch_size, step_size, control)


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
) -> "Autoencoder":
    """Train a network to reproduce each row through a narrow code, on one thread.

    Args:
        X: The rows: dense, sparse or a frame. The error weighs all columns equally, so standardise
            columns that are in different units.
        n_components: The width of the code.
        hidden: The widths of the layers between the rows and the code. The way back mirrors them.
        epochs: The number of passes over the rows.
        batch_size: The number of rows for each step.
        step_size: Adam's step size at the start. It falls to 0 by the end.
        seed: For the starting weights and the order of the rows.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.

    Returns:
        An `Autoencoder`, whose `transform` gives the code of any rows.
    """
    if not hasattr(hidden, "__len__"):
        raise TypeError(f"hidden must list the widths of the layers, as in (64,), not {hidden!r}")
    with Monitor(progress) as monitor:
        control = new_control(seed=check_integer(seed, "seed", 0), parallel=False, monitor=monitor)
        fit = _check_and_train(X, n_components, hidden, epochs, batch_size, step_size, control)
    return Autoencoder(fit.sizes, fit.parameters, fit.errors)


# The model.


@njit
def _apply_half(sizes: Integers, parameters: Doubles, values: Doubles, out: Doubles) -> None:
    """Pass rows of values through the encoder or the decoder, into the first rows of `out`."""
    n_layers = len(sizes) - 1
    start = 0
    for level in range(n_layers):
        layer = _layer_at(sizes, parameters, start, level)
        is_hidden = level < n_layers - 1
        values = _apply_layer(values, layer, is_hidden)
        start += layer.size
    for i in range(len(values)):
        for j in range(values.shape[1]):
            out[i, j] = values[i, j]


@dataclass(frozen=True, eq=False)
class _Half(Predictor):
    """The encoder or the decoder: the layers up to the code, or those from it."""

    width: int
    outputs: int
    scratch: int
    sizes: Integers
    parameters: Doubles

    def score_rows(self, X: Rows, parallel: bool) -> Doubles:
        out = np.empty((X.count, self.outputs))
        for top in range(0, X.count, _BLOCK_ROWS):
            rows = np.arange(top, min(top + _BLOCK_ROWS, X.count))
            block = as_dense_doubles(X.take(rows)).values.copy()
            _apply_half(self.sizes, self.parameters, block, out[top:])
        return out.T.copy()

    def score_point(self, x: Floats, scratch: Doubles, scores: Doubles) -> int:
        sizes = self.sizes
        parameters = self.parameters
        n_layers = len(sizes) - 1
        inputs = scratch[: self.scratch // 2]
        outputs = scratch[self.scratch // 2 :]
        for k in range(len(x)):
            inputs[k] = x[k]
        start = 0
        for level in range(n_layers):
            n_inputs = sizes[level]
            n_outputs = sizes[level + 1]
            inputs[n_inputs] = 1.0  # The biases are then one more row of weights.
            outputs[:n_outputs] = 0.0
            for k in range(n_inputs + 1):
                weights = parameters[start:]
                for j in range(n_outputs):
                    outputs[j] += inputs[k] * weights[j]
                start += n_outputs
            if level < n_layers - 1:
                for j in range(n_outputs):
                    outputs[j] = _activation(outputs[j])
            inputs, outputs = outputs, inputs
        for j in range(len(scores)):
            scores[j] = inputs[j]
        return 0


def _half_network(sizes: Integers, parameters: Doubles) -> _Half:
    """Make the predictor of the layers between these widths, which begin at `parameters[0]`."""
    return _Half(
        width=int(sizes[0]),
        outputs=int(sizes[-1]),
        scratch=2 * (int(sizes.max()) + 1),  # Two vectors, each with room for the bias's input.
        sizes=sizes,
        parameters=parameters,
    )


@dataclass(frozen=True, eq=False)
class Autoencoder(Reducer):
    """A trained network. `transform` gives the code, and `inverse_transform` decodes it.

    Attributes:
        sizes: The widths from the rows to the code and back.
        parameters: The layers one after another, each as a row of weights for each input, and then
            a row of biases. They take and give rows in X's own units.
        errors: The mean of |x - output|^2 during each epoch.
        column_names: The column names of X if that was a frame, and otherwise None.
    """

    sizes: Integers
    parameters: Doubles = field(repr=False)
    errors: Doubles = field(repr=False)

    _derived = ("_predictor", "_inverse")

    @cached_property
    def _predictor(self) -> _Half:
        code_level = len(self.sizes) // 2
        return _half_network(self.sizes[: code_level + 1], self.parameters)

    @cached_property
    def _inverse(self) -> _Half:
        code_level = len(self.sizes) // 2
        start = parameter_count(self._predictor.sizes)
        return _half_network(self.sizes[code_level:], self.parameters[start:])

    @on_any_backend
    def inverse_transform(self, X: Any, *, parallel: bool = True) -> Floats:
        """Decode each row of X. After `transform`, this approximates the original rows.

        Args:
            X: A code for each point. A Dask collection gives a lazy Dask array.
            parallel: It has no effect, since the network uses none of Numba's threads.
            device: Only "cpu".

        Returns:
            A matrix of X's float type, with a row for each point, in the columns of the fit.
        """
        return transform_rows(self._inverse, X, parallel)
