"""Label propagation (Zhu and Ghahramani, 2002), on the graph of `graph.py`.

F has, for each row and class, the chance that a random walk from that row meets that class first.
It is the harmonic function: given on the labelled rows l, and on the others u the solution of

    (I - S_uu) D^1/2 F_u = S_ul D^1/2 F_l.

Conjugate gradients solve that, where repeated averaging would take the square of their steps.

Cost: one product with the weights for each iteration.

Stopping: as in `solve_cg`. A residual cannot show the error on a group of rows that is only weakly
attached. So one more system is solved, whose solution is known. The rows that it gets wrong are
redone by the elimination of Grassmann, Taksar and Heyman (1985), which never subtracts.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbkernels._compile.fallbacks import on_failure
from nbkernels._compile.faults import InputError, warn
from nbkernels._compile.options import jit, jitable, shared
from nbkernels._compile.records import PYTHON_ONLY, Record
from nbkernels._inputs.arrays import Doubles, Floats, Integers, refuse_masked
from nbkernels._inputs.labels import as_indices, encode_labels, is_missing
from nbkernels._inputs.memory import require_memory
from nbkernels._inputs.remote import paired
from nbkernels._inputs.rows import as_rows, unchecked_shape
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.linalg import cg
from nbkernels.linalg.interface import Operator
from nbkernels.linalg.lanczos import iteration_limits
from nbkernels.linalg.random import new_stream, uniforms
from nbkernels.linalg.report import (
    Monitor,
    Report,
    failed_report,
    new_report,
    warn_unless_converged,
)
from nbkernels.linalg.structured import Limits
from nbkernels.linalg.vectors import gathered
from nbkernels.neighbors.coarse import coarse_preconditioner
from nbkernels.neighbors.graph import Graph, graph_input, graph_of

_DOUBTFUL, _WRONG = 1e-5, 1e-2  # Errors in a chance.
_MOST_REDONE = 1500


@dataclass(frozen=True, eq=False)
class _Laplacian(Operator):
    """I - S on the rows where `free` is 1."""

    size: int
    graph: Graph
    free: Doubles

    def op_multiply(self, vectors: Doubles, exact: bool, parallel: bool) -> Doubles:
        return vectors - self.graph.op_multiply(vectors, exact, parallel) * self.free

    def op_has_fast_product(self) -> bool:
        return self.graph.op_has_fast_product()


class Harmonic(NamedTuple):
    """`probabilities` has a column for each class. A row not reached has NaN, and the index -1."""

    indices: Integers
    probabilities: Doubles
    report: Report


@jit
def _indicators(y: Integers) -> Doubles:
    """A row for each class, and one of zeros."""
    out = np.zeros((y.max() + 2, len(y)))
    for i, label in enumerate(y):
        out[label, i] = label >= 0
    return out


@jit
def _eliminate(W: Doubles, exits: Doubles, rows: Integers, chances: Doubles) -> None:
    """Solve for these rows, given the weights among them and, in `exits`, to each outcome."""
    m = len(rows)
    table = np.hstack((W, exits))
    for k, row in enumerate(table):
        onward = row[k + 1 :]
        if onward.sum() < 1e-300:
            onward[-1] = 1.0
        onward /= onward.sum()
        for other in table[k + 1 :]:
            weight, target = other[k], other[k + 1 :]
            for j in range(len(onward) if weight else 0):
                target[j] += weight * onward[j]
    for k in range(m - 1, -1, -1):
        for c, outcome in enumerate(chances):
            total = table[k, m + c]
            for j in range(k + 1, m):
                total += table[k, j] * outcome[rows[j]]
            outcome[rows[k]] = total


@jit
def _decided(chances: Doubles, y: Integers) -> tuple[Integers, Doubles]:
    indices, out = y.copy(), np.zeros((len(y), len(chances) - 1))
    for i, row in enumerate(out):
        for c in range(len(row)):
            row[c] = chances[c, i]
        total = row.sum()
        reached = abs(total - 1) <= _WRONG
        indices[i] = row.argmax() if reached else -1
        for c in range(len(row)):
            row[c] = row[c] / total if reached else np.nan
    return indices, out


@jitable
def _mended(graph: Graph, chances: Doubles, errors: Doubles, parallel: bool) -> Doubles:
    """The last row of the result is the chance of meeting no row that can be trusted."""
    rows = np.argsort(-errors)[: min((errors > _DOUBTFUL).sum(), _MOST_REDONE)]
    lost, outside = np.where(errors > _WRONG, 1.0, 0.0), np.ones(graph.size)
    outside[rows] = 0.0
    mended = np.vstack((np.maximum(chances, 0.0) * (1 - lost), lost.reshape(1, -1))) * outside
    if len(rows):
        W, exits = np.empty((len(rows), len(rows))), graph.spread(mended, True, parallel)
        graph.weights.op_block(rows, W, parallel)
        _eliminate(W, gathered(exits, rows).T.copy(), rows, mended)
    return mended


@shared
def _harmonic(graph: Graph, y: Integers, limits: Limits) -> Harmonic:
    known, free, parallel = _indicators(y), np.where(y < 0, 1.0, 0.0), limits.parallel
    probe = known.copy()
    np.multiply(1 + uniforms(new_stream(0), graph.size), free, probe[-1])
    b = graph.spread(probe, True, parallel) * (graph.scales * free)
    np.subtract(probe[-1] / graph.scales, b[-1], b[-1])
    A, inverse = _Laplacian(graph.size, graph, free), coarse_preconditioner(graph)
    outcome = cg.iterate(A, inverse, 0.0, b, np.zeros(b.shape), False, limits)
    found = known + outcome.x * graph.scales
    np.subtract(found[-1], probe[-1], found[-1])
    found = graph.walk(found, parallel) * free + known
    errors = np.abs(found[-1]) + np.abs(found[:-1].sum(axis=0) - 1)
    indices, chances = _decided(_mended(graph, found[:-1], errors, parallel), y)
    report = new_report(outcome.stop, outcome.iterations, outcome.residual, "cg")
    return Harmonic(indices, chances, report)


def _failed(reason: str, X: Any, y: Floats) -> Harmonic:
    n = unchecked_shape(X)[0]
    classes = 1
    for label in y.flat:
        if classes <= label < n:
            classes = int(label) + 1
    return Harmonic(np.full(n, -1), np.full((n, classes), np.nan), failed_report(reason))


@jitable
@on_failure(_failed)
def solve_label_propagation(
    X: Any,
    y: Any,
    kernel: Kernel,
    n_neighbors: int | None = None,
    tol: float = 1e-8,
    max_iter: int = 1000,
    parallel: bool = True,
    _monitor: Monitor | None = None,
) -> Harmonic:
    """The core. y numbers the classes from 0, and is -1 where there is no label."""
    rows, limits = as_rows(X, "X"), iteration_limits(tol, max_iter, _monitor, parallel)
    labels = as_indices(y, rows.count, -1)
    if not (labels >= 0).any():
        raise InputError("y has no labelled row")
    require_memory(96.0 * rows.count * (labels.max() + 1), "A chance for each row and class", "")
    return _harmonic(graph_of(kernel, rows, n_neighbors, labels >= 0, parallel), labels, limits)


@dataclass(frozen=True, eq=False)
class Propagation(Record):
    """`labels` has a label for each row, and `indices` its place among the sorted `classes`.

    `probabilities` has a column for each class. A row that no label reaches has NaN there and the
    index -1, and stays unlabelled.
    """

    indices: Integers = field(repr=False)
    probabilities: Doubles = field(repr=False)
    report: Report
    classes: Any = field(metadata=PYTHON_ONLY)
    labels: Any = field(metadata=PYTHON_ONLY, repr=False)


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
    """Label the rows where y is `unlabeled`, which may be None or NaN, from the others.

    The kernel's values weigh the edges. With `n_neighbors`, each row is joined to its nearest only.
    """
    X, y = paired(X, y)
    formula, rows = graph_input(kernel, X, n_neighbors)
    refuse_masked(y, "y")
    plain = isinstance(getattr(y, "dtype", None), np.dtype) or _is_marker(unlabeled, -1)
    given = np.asarray(y, None if plain else object)
    if given.shape not in ((rows.count,), (rows.count, 1)):
        raise InputError(f"y must have one label for each of {rows.count} rows, not {given.shape}")
    labels, indices = given.flatten(), np.full(rows.count, -1)
    known = np.array([not _is_marker(label, unlabeled) for label in labels.tolist()])
    if not known.any():
        raise InputError(f"y has no labelled row: each is {unlabeled!r}")
    classes, places = encode_labels(np.where(known, labels, labels[known.argmax()]), rows.count)
    if len(classes) == 1:
        raise InputError(f"y has only one class: {unlabeled!r} marks a row as `unlabeled`")
    indices[known] = places[known]
    with Monitor(progress, None, None) as monitor:
        settings = n_neighbors, tol, max_iter, parallel, monitor
        fit = solve_label_propagation(rows, indices, formula, *settings)
    warn_unless_converged(fit.report, tol, has_lam=False)
    reached = fit.indices >= 0
    if not reached.all():
        message = (
            f"No label is found for {(~reached).sum()} rows of X, first row {reached.argmin()}"
        )
        advice = "widen the kernel" if n_neighbors is None else "raise n_neighbors"
        warn(f"{message}. They stay unlabelled: {advice}.", RuntimeWarning)
    labels[reached] = classes[fit.indices[reached]]
    return Propagation(*fit, classes, labels)


def _is_marker(label: Any, marker: Any) -> bool:
    if is_missing(marker):
        return is_missing(label)
    return not is_missing(label) and (label == marker or label == str(marker))
