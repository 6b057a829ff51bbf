"""`fit`, which learns or chooses whatever the user leaves open.

With no kernel named, X is a raw table: it is encoded, and the kernel is learned (`table_fit`).
In three cases `tuning` chooses lam and the solver instead:

- The user names a kernel. X must then be numbers.
- The user names a loss. The kernel is still learned.
- X is sparse, and too wide to be a table. The kernel then comes from the columns' scales.
"""

from collections.abc import Callable
from typing import Any

from nbkernels._compile import InputError
from nbkernels._inputs import (
    as_rows,
    backend_for,
    check_integer,
    check_nonnegative,
    fits_table,
    is_sparse,
)
from nbkernels._iteration import Monitor, Progress, new_control
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.solvers._task import MULTINOMIAL, as_task
from nbkernels.tables.columns import describe_columns, read_table
from nbkernels.tables.table_fit import fit_prepared, on_features, prepare, with_encoding
from nbkernels.tuning._adequacy import refuse_useless_scale
from nbkernels.tuning._defaults import chosen_loss, default_kernel
from nbkernels.tuning._penalty import chosen_lam
from nbkernels.tuning.planned_fit import (
    PlannedClassifier,
    PlannedRegressor,
    fit_planned,
    runs_on,
)
from nbkernels.tuning.planner import Option

_MOST_SPARSE_COLUMNS = 1000  # Sparse rows up to this width are a table, and are made dense.
_LEARNING_SHARE = 0.5  # Of a time limit.
_USUAL_LAM = 0.1  # A kernel too wide to outweigh this is refused, unless lam is named.


@fits_table
def fit(
    X: Any,
    y: Any,
    kernel: Kernel | None = None,
    *,
    task: str | None = None,
    loss: Loss | str | None = None,
    lam: float | None = None,
    exact: bool = False,
    n_centers: int = 2048,
    option: Option | None = None,
    sample_weight: Any = None,
    seed: int = 0,
    memory_budget: float | None = None,
    parallel: bool = True,
    progress: bool | None = None,
    callback: Callable[[Progress], object] | None = None,
    time_limit: float | None = None,
    device: str = "cpu",
) -> PlannedRegressor | PlannedClassifier:
    """Fit a raw table, and learn its kernel and penalty. Printing the model shows what it found.

    Args:
        X: A pandas, polars or Dask frame, or a dense or sparse matrix. Unless you name a kernel,
            its columns may hold numbers of any scale, booleans, categories, text, times and gaps.
        y: A label for each row; or a target, or several as columns.
        kernel: By default it is learned. One that you name is used as it is, on X as it is, but a
            scale at which it could learn nothing is an error.
        task: "regression" or "classification". By default, text, booleans, a category type or two
            values are classes, and fractions are targets. Whole numbers that could be either are
            an error, unless `task` or `loss` is given.
        loss: A `Loss`, or its name, such as "hinge". By default, a table gets calibrated
            probabilities or error bars. A named kernel gets "squared" or "hinge"; or "multinomial",
            for its probabilities, if `task` is "classification".
        lam: The penalty. By default it is learned.
        exact: If true, never approximate. Otherwise a long table is fitted by local experts, and a
            named kernel or loss may be fitted on Nystrom centres, if a check shows little loss.
        n_centers: The number of those centres.
        option: One of the options of `plan`, to take in place of its choice. It is never replaced.
        sample_weight: A weight, not negative, for each row.
        seed: For whatever is drawn at random.
        memory_budget: Bytes for the solver's matrices. By default, half of the memory.
        parallel: Whether to use several threads.
        progress: Whether to draw a progress bar. By default, at a terminal once two seconds have
            passed.
        callback: Receives a `Progress` after each step, and stops the fit by returning True.
        time_limit: Seconds within which to finish, give or take a step. A table's fit is planned to
            suit it.
        device: "cpu", or "cuda" for the final solve on a GPU. An X on a GPU implies "cuda".

    Returns:
        A `TableRegressor` or a `TableClassifier`. For a named kernel, or sparse rows of over 1,000
        columns, a `PlannedRegressor` or a `PlannedClassifier`, of which those are subclasses.
    """
    backend, (X, y, sample_weight) = backend_for(X, device=device).gather(X, y, sample_weight)
    is_table = kernel is None and not (is_sparse(X) and X.shape[-1] > _MOST_SPARSE_COLUMNS)
    if is_table:
        columns = describe_columns(X)
        table = read_table(columns, X)
        count = len(table)
    else:
        rows = as_rows(X, "X")
        count = rows.count
        if is_sparse(X):
            backend.require_cpu("a sparse X")
    if count == 0:
        raise InputError("X has no rows")
    wants_probabilities = loss == MULTINOMIAL or (loss is None and task == "classification")
    chosen = chosen_loss(y, task, loss)
    problem = as_task(
        y, count, MULTINOMIAL if wants_probabilities else chosen, sample_weight, None, None, True
    )
    if isinstance(option, Option) and not runs_on(backend, option, problem):
        backend.require_cpu(f'the option "{option}"')
    if lam is not None:
        lam = check_nonnegative(lam, "lam")
    seed = check_integer(seed, "seed", 0)
    choices = exact, check_integer(n_centers, "n_centers", 1), option, seed, backend
    shared: dict[str, Any] = {
        "sample_weight": sample_weight,
        "memory_budget": memory_budget,
        "parallel": parallel,
        "progress": progress,
        "callback": callback,
        "time_limit": time_limit,
    }

    if not is_table:
        if kernel is None:
            kernel = default_kernel(rows, problem.weights)
        else:
            kernel = as_kernel(kernel, "kernel")
            backend.check_kernel(kernel)
            usual = _USUAL_LAM if lam is None else lam
            refuse_useless_scale(kernel, rows, problem.weights, usual, lam is not None, parallel)
        if lam is None:
            lam = chosen_lam(kernel, rows, problem, parallel)
        return fit_planned(rows, y, problem, kernel, lam, *choices, shared)

    with Monitor(progress, callback, time_limit) as monitor:
        budget = backend.budget(memory_budget)
        control = new_control(seed=seed, budget=budget, parallel=parallel, monitor=monitor)
        with monitor.for_share(_LEARNING_SHARE):
            prepared = prepare(columns, table, problem, control)
        is_trivial = problem.classes is not None and problem.present().sum() == 1
        if option is None and (loss is None or type(chosen) is Squared) and not is_trivial:
            return fit_prepared(prepared, problem, lam, exact, backend, control)
        if time_limit is not None:
            shared["time_limit"] = max(monitor.seconds_left(), (1 - _LEARNING_SHARE) * time_limit)

    rows, problem = on_features(prepared, problem)
    y = problem.y if problem.classes is None else problem.classes[problem.y]
    shared["sample_weight"] = problem.weights
    kernel = prepared.learned.kernel
    if lam is None:
        lam = 1.0 if is_trivial else chosen_lam(kernel, rows, problem, parallel)
    return with_encoding(prepared, fit_planned(rows, y, problem, kernel, lam, *choices, shared))
