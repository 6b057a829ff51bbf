"""Label propagation (Zhu and Ghahramani, 2002), on the graph of `graph.py` and in its symbols.

F has, for each row and class, the probability that the first labelled row which a random walk from
that row meets has that class. It is the harmonic function: it is given on the labelled rows l, and
on the others u it solves

    (I - S_uu) D^1/2 F_u = S_ul D^1/2 F_l.

Step: one of conjugate gradients, with the preconditioner of `coarse.py`. The published method
repeats the averaging F = inv(D) W F, which would take about the square of their number of steps.

Stop: as in `solve_cg`.

Repair: a small residual does not rule out a large error on a cluster that is only weakly attached.
So one more system, the *probe*, is solved with the others, and its solution is known. The rows that
it gets wrong are solved again by the elimination of Grassmann, Taksar and Heyman (1985), which
never subtracts, and so is accurate however small the weights are.

Cost: one product with the weights for each iteration.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbkernels import neighbors
from nbkernels._compile import PYTHON_ONLY, InputError, Record, jitable, njit, warn
from nbkernels._inputs import (
    Doubles,
    Floats,
    Integers,
    Rows,
    as_class_indices,
    as_rows,
    encode_labels,
    is_missing,
    paired,
    refuse_masked,
    require_memory,
    unchecked_shape,
)
from nbkernels._iteration import (
    Control,
    Monitor,
    Report,
    checked_control,
    failed_report,
    new_report,
    new_stream,
    uniforms,
    warn_unless_converged,
)
from nbkernels.linalg.cg import conjugate_gradients
from nbkernels.linalg.operator import Operator
from nbkernels.linalg.vectors import gathered

if TYPE_CHECKING:
    from nbkernels.kernels.base import Kernel, Precomputed
    from nbkernels.neighbors.graph import Graph

_DOUBTFUL_ERROR = 1e-5  # A row whose probabilities may be wrong by more than this is solved again.
_WRONG_ERROR = 1e-2  # A row whose probabilities stay wrong by more than this gets no label.
_MOST_REPAIRED = 1500  # Rows to solve again. Elimination costs the cube of their number.
_LEAST_WEIGHT = 1e-300  # A row whose weights sum to less has no way out, but for underflow.
_BYTES_PER_PROBABILITY = 96.0  # Room for twelve float64 arrays in the shape of F.


class Harmonic(NamedTuple):
    """What `solve_label_propagation` returns.

    Attributes:
        indices: The most probable class of each row, or -1 if no label reaches it.
        probabilities: A row for each row of X, and a column for each class. A row that no label
            reaches is NaN.
        report: How conjugate gradients ended.
    """

    indices: Integers
    probabilities: Doubles
    report: Report


@dataclass(frozen=True, eq=False)
class _Laplacian(Operator):
    """I - S_uu, for vectors that are zero on the labelled rows. `unlabelled` is 1 on the others."""

    size: int
    graph: Graph
    unlabelled: Doubles

    def multiply(self, vectors: Doubles, exact: bool) -> Doubles:
        return vectors - self.graph.multiply(vectors, exact) * self.unlabelled

    def has_fast_product(self) -> bool:
        return self.graph.has_fast_product()


@njit
def _indicators(y: Integers) -> Doubles:
    """Return a row for each class, which is 1 where y has that label; and a last row of zeros."""
    n_classes = y.max() + 1
    indicators = np.zeros((n_classes + 1, len(y)))
    for i, label in enumerate(y):
        if label >= 0:
            indicators[label, i] = 1.0
    return indicators


@njit
def _eliminate(W: Doubles, exits: Doubles, rows: Integers, outcomes: Doubles) -> None:
    """Overwrite `outcomes[:, rows]` with the probabilities of walks that start from those rows.

    W holds the weights among the rows, and its diagonal is not read. `exits[k, c]` is the weight
    with which row k leaves them for outcome c. The last outcome is that the walk is lost.
    """
    m = len(rows)
    table = np.hstack((W, exits))
    for k, row in enumerate(table):
        # Where a walk goes from row k, once it leaves the rows up to k. The divisor is a sum, where
        # Gaussian elimination would subtract from the diagonal.
        onward = row[k + 1 :]
        if onward.sum() < _LEAST_WEIGHT:
            onward[-1] = 1.0
        onward /= onward.sum()
        for later_row in table[k + 1 :]:  # Send each later row's weight on row k onward.
            weight = later_row[k]
            target = later_row[k + 1 :]
            if weight != 0:
                for j in range(len(onward)):
                    target[j] += weight * onward[j]
    for k in range(m - 1, -1, -1):  # Back substitution.
        for c, outcome in enumerate(outcomes):
            total = table[k, m + c]
            for j in range(k + 1, m):
                total += table[k, j] * outcome[rows[j]]
            outcome[rows[k]] = total


@jitable
def _repaired(graph: Graph, F: Doubles, errors: Doubles) -> Doubles:
    """Return F, which has a row for each class, with its most doubtful columns solved again.

    The result has one more row: the probability that a walk is lost, either because it meets no
    label or because it meets a row that is still wrong.
    """
    n_doubtful = (errors > _DOUBTFUL_ERROR).sum()
    rows = np.argsort(-errors)[: min(n_doubtful, _MOST_REPAIRED)]
    lost = np.where(errors > _WRONG_ERROR, 1.0, 0.0)
    trusted = np.maximum(F, 0.0) * (1 - lost)
    kept = np.ones(graph.size)
    kept[rows] = 0.0
    outcomes = np.vstack((trusted, lost.reshape(1, -1))) * kept
    if len(rows):
        exits = gathered(graph.spread(outcomes, exact=True), rows).T.copy()
        W = np.empty((len(rows), len(rows)))
        graph.weights.fill_square(rows, W)
        _eliminate(W, exits, rows, outcomes)
    return outcomes


@njit
def _decide(outcomes: Doubles) -> tuple[Integers, Doubles]:
    """Return each row's class and its probabilities; or -1 and NaN, if its walks may be lost."""
    n_classes = len(outcomes) - 1
    indices = np.empty(outcomes.shape[1], np.int64)
    probabilities = np.zeros((len(indices), n_classes))
    for i, row in enumerate(probabilities):
        for c in range(n_classes):
            row[c] = outcomes[c, i]
        total = row.sum()
        is_reached = abs(total - 1) <= _WRONG_ERROR
        indices[i] = row.argmax() if is_reached else -1
        for c in range(n_classes):
            row[c] = row[c] / total if is_reached else np.nan
    return indices, probabilities


@jitable(cache=True)
def _harmonic(graph: Graph, y: Integers, control: Control) -> Harmonic:
    """Find the harmonic function of the labels y. Each class is a row here, and so is the probe."""
    known = _indicators(y)
    unlabelled = np.where(y < 0, 1.0, 0.0)

    # The probe's solution is random on the unlabelled rows, and takes the last row of each array.
    # NumPy's functions write to that row, since Numba compiles an assignment to it for seconds.
    sources = known.copy()
    probe = sources[-1]
    np.multiply(1 + uniforms(new_stream(control.seed), graph.size), unlabelled, probe)
    b = graph.spread(sources, exact=True) * (graph.scales * unlabelled)
    np.subtract(probe / graph.scales, b[-1], b[-1])  # Now it is (I - S_uu) D^1/2 probe.

    A = _Laplacian(graph.size, graph, unlabelled)
    M = neighbors.coarse_preconditioner(graph)
    result = conjugate_gradients(A, M, lam=0.0, b=b, x=np.zeros(b.shape), control=control)

    solved = known + result.x * graph.scales
    np.subtract(solved[-1], probe, solved[-1])  # Now it is the probe's error.
    solved = graph.walk(solved) * unlabelled + known
    F = solved[:-1]
    errors = np.abs(solved[-1]) + np.abs(F.sum(axis=0) - 1)  # True probabilities sum to 1.
    indices, probabilities = _decide(_repaired(graph, F, errors))
    report = new_report(result.stop, result.iterations, result.residual, "cg")
    return Harmonic(indices, probabilities, report)


@jitable
def _propagate(
    X: Rows, y: Integers, kernel: Kernel | Precomputed, n_neighbors: int | None, control: Control
) -> Harmonic:
    """Make the graph of checked rows, and spread the checked labels y over it."""
    n_bytes = _BYTES_PER_PROBABILITY * X.count * (y.max() + 1)
    require_memory(n_bytes, "A chance for each row and class", advice="")
    graph = neighbors.graph_of(kernel, X, n_neighbors, y >= 0, control.parallel)
    return _harmonic(graph, y, control)


def _failed(reason: str, X: Any, y: Floats) -> Harmonic:
    """Make the result for an error inside `prange`. Neither X nor y can be trusted."""
    n = unchecked_shape(X)[0]
    n_classes = 1
    for label in y.flat:
        if n_classes <= label < n:
            n_classes = int(label) + 1
    return Harmonic(np.full(n, -1), np.full((n, n_classes), np.nan), failed_report(reason))


@jitable(on_failure=_failed)
def solve_label_propagation(
    X: Any,
    y: Any,
    kernel: Kernel,
    n_neighbors: int | None = None,
    tol: float = 1e-8,
    max_iter: int = 1000,
    parallel: bool = True,
) -> Harmonic:
    """Spread labels over a graph, from Python or from compiled code. It does not warn.

    Args:
        X: The rows: an array, or `sparse_rows`.
        y: The class of each row, numbered from 0, or -1 if it has no label.
        kernel: Any kernel. Its values weigh the edges, and must not be negative.
        n_neighbors: If given, each row is joined only to this many nearest rows in the kernel's
            distance, by edges of equal weight.
        tol: The relative residual at which conjugate gradients stop.
        max_iter: The most iterations.
        parallel: Whether to use Numba's threads.

    Returns:
        A named tuple of each row's class in `indices`, its `probabilities` with a column for each
        class, and a `report`. A row that no label reaches has the index -1, and NaN.
    """
    rows = as_rows(X, "X")
    control = checked_control(tol, max_iter, seed=0, parallel=parallel, monitor=None)
    labels = as_class_indices(y, rows.count, least=-1)
    if not (labels >= 0).any():
        raise InputError("y has no labelled row")
    return _propagate(rows, labels, kernel, n_neighbors, control)


@dataclass(frozen=True, eq=False)
class Propagation(Record):
    """What `fit_label_propagation` returns.

    Attributes:
        indices: The index of each row's label in `classes`, or -1 if no label reaches the row.
        probabilities: For each row and class, the probability that the first labelled row which a
            random walk from that row meets has that class. A row that no label reaches is NaN.
        report: How conjugate gradients ended.
        classes: The sorted labels. Compiled code cannot read them.
        labels: The label of each row. One that no label reaches keeps its mark as unlabelled.
            Compiled code cannot read them.
    """

    indices: Integers = field(repr=False)
    probabilities: Doubles = field(repr=False)
    report: Report
    classes: Any = field(metadata=PYTHON_ONLY)
    labels: Any = field(metadata=PYTHON_ONLY, repr=False)


def _is_marker(label: Any, marker: Any) -> bool:
    """Return whether the label is the mark of an unlabelled row. All missing values are alike."""
    if is_missing(marker):
        return is_missing(label)
    # Among strings, NumPy turns a mark such as -1 into a string too.
    return not is_missing(label) and (label == marker or label == str(marker))


def _label_vector(y: Any, n: int, unlabeled: Any) -> Any:
    """Return a new vector with the user's n labels, the marks of unlabelled rows included."""
    refuse_masked(y, "y")
    # A common type for a list could turn a mark such as NaN into a string, or the labels to floats.
    has_dtype = isinstance(getattr(y, "dtype", None), np.dtype)
    dtype = None if has_dtype or _is_marker(unlabeled, marker=-1) else object
    labels = np.asarray(y, dtype)
    if labels.shape not in ((n,), (n, 1)):
        raise InputError(f"y must have one label for each of {n} rows, not {labels.shape}")
    return labels.flatten()


def _encode_partial_labels(labels: Any, unlabeled: Any) -> tuple[Any, Integers]:
    """Return the sorted classes, and each row's index among them, or -1 if it is unlabelled."""
    is_labelled = np.array([not _is_marker(label, unlabeled) for label in labels.tolist()])
    if not is_labelled.any():
        raise InputError(f"y has no labelled row: each is {unlabeled!r}")
    # A true label stands in for each mark, so that an error names the row as the user counts it.
    filled = np.where(is_labelled, labels, labels[is_labelled.argmax()])
    classes, indices = encode_labels(filled, len(labels))
    if len(classes) == 1:
        raise InputError(f"y has only one class: {unlabeled!r} marks a row as `unlabeled`")
    return classes, np.where(is_labelled, indices, -1)


def fit_label_propagation(
    X: Any,
    y: Any,
    kernel: Kernel | Precomputed,
    *,
    unlabeled: Any = -1,
    n_neighbors: int | None = None,
    tol: float = 1e-8,
    max_iter: int = 1000,
    parallel: bool = True,
    progress: bool | None = None,
) -> Propagation:
    """Label the unlabelled rows from the others, by random walks on a graph.

    It warns if the solver stops short, or if there are rows that no label reaches.

    Args:
        X: The rows: dense, sparse or a frame. With `Precomputed()`, their Gram matrix, or a sparse
            symmetric matrix of weights.
        y: A label for each row, or `unlabeled`. There must be at least two classes.
        kernel: Any kernel, or `Precomputed()`. Its values weigh the edges, and must not be
            negative.
        unlabeled: The value in y that marks a row without a label. It may be None or NaN.
        n_neighbors: If given, each row is joined only to this many nearest rows in the kernel's
            distance, by edges of equal weight.
        tol: The relative residual at which conjugate gradients stop.
        max_iter: The most iterations.
        parallel: Whether to use Numba's threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.

    Returns:
        A `Propagation`, with the `labels` and the `probabilities` of the rows of X.
    """
    X, y = paired(X, y)
    kernel, rows = neighbors.checked_graph_input(kernel, X, n_neighbors)
    labels = _label_vector(y, rows.count, unlabeled)
    classes, indices = _encode_partial_labels(labels, unlabeled)

    with Monitor(progress) as monitor:
        control = checked_control(tol, max_iter, seed=0, parallel=parallel, monitor=monitor)
        fit = _propagate(rows, indices, kernel, n_neighbors, control)

    warn_unless_converged(fit.report, control.tol, has_lam=False)
    is_reached = fit.indices >= 0
    unreached = np.flatnonzero(~is_reached)
    if len(unreached):
        message = f"No label is found for {len(unreached)} rows of X, first row {unreached[0]}"
        advice = "widen the kernel" if n_neighbors is None else "raise n_neighbors"
        warn(f"{message}. They stay unlabelled: {advice}.", RuntimeWarning)
    labels[is_reached] = classes[fit.indices[is_reached]]
    return Propagation(fit.indices, fit.probabilities, fit.report, classes, labels)
