"""The planner: what each way of fitting a kernel model would cost, and which is the best.

A model can use an exact feature map, the kernel itself, or an approximate map (Nystrom's), and each
can be stored or recomputed. Ridge can also use a structure. `solvers._costs` counts their
operations. Nothing is timed, so a choice depends only on the problem and the memory budget.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from nbkernels._compile import InputError, TooLargeError
from nbkernels._inputs import Rows, as_rows, budget_bytes, check_integer, check_nonnegative
from nbkernels.features.exact import exact_size
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.solvers import _costs
from nbkernels.solvers._ridge_structure import FEWEST_ROWS
from nbkernels.solvers._task import named_loss
from nbkernels.structured._found import ImplicitGram
from nbkernels.structured.finding import find_structures

# The values of `Option.way`, apart from the names of structures.
EXACT_MAP = "exact map"
KERNEL = "kernel"
APPROXIMATE_MAP = "approximate map"

_EXACT_PREFERENCE = 1.3  # An approximation must be this much faster to be chosen.
_MOST_FEATURES = 10**18  # A larger exact map is listed with this size, which fits in an int64.
_GIGABYTE = 1e9


class Option(NamedTuple):
    """One way to fit a model, and its estimated cost.

    Attributes:
        way: "exact map", "kernel", "approximate map", or the name of a structure.
        stored: Whether the Gram matrix or the features are kept in memory. Otherwise they are
            recomputed in every pass over the data.
        exact: Whether it fits the kernel itself, and not an approximation of it.
        n_features: The size of the map. For the kernel or a structure, the number of rows.
        seconds: The estimated time. It is for ranking options, and can be wrong several times over.
        bytes: The estimated memory.
        fits: Whether that memory is within the budget.
    """

    way: str
    stored: bool
    exact: bool
    n_features: int
    seconds: float
    bytes: float
    fits: bool

    def __str__(self) -> str:
        return f"{self.way}, {'stored' if self.stored else 'recomputed'}"


@dataclass(frozen=True)
class Plan:
    """What `plan` returns. It prints as a table.

    Attributes:
        options: Every `Option` that exists for the problem, whether or not it fits in memory.
        choice: The one to take.
    """

    options: tuple[Option, ...]
    choice: Option

    def __str__(self) -> str:
        lines = [f"{'':30}{'exact':>6}{'features':>10}{'seconds':>10}{'GB':>10}"]
        for option in self.options:
            exact = "yes" if option.exact else "no"
            gigabytes = option.bytes / _GIGABYTE
            numbers = f"{option.n_features:>10.7g}{option.seconds:>10.2g}{gigabytes:>10.2g}"
            line = f"{option!s:30}{exact:>6}{numbers}"
            if option == self.choice:
                line += "  <- chosen"
            elif not option.fits:
                line += "  too large"
            lines.append(line)
        return "\n".join(lines)


def _new_option(
    way: str, stored: bool, n_features: int, cost: _costs.Cost, budget: float
) -> Option:
    return Option(
        way=way,
        stored=stored,
        exact=way != APPROXIMATE_MAP,
        n_features=n_features,
        seconds=_costs.seconds(cost.operations),
        bytes=cost.bytes,
        fits=cost.bytes <= budget,
    )


def _general_options(
    work: _costs.Workload, map_size: int | None, n_centers: int, budget: float
) -> list[Option]:
    """The options that follow from the sizes alone. `map_size` is that of the exact map, if any."""
    options = []
    if map_size is not None:
        n_features = min(map_size, _MOST_FEATURES)
        for stored in True, False:
            cost = _costs.with_exact_map(work, n_features, stored)
            options.append(_new_option(EXACT_MAP, stored, n_features, cost, budget))
    for stored in True, False:
        cost = _costs.with_kernel(work, stored)
        options.append(_new_option(KERNEL, stored, work.n, cost, budget))
    if n_centers < work.n:
        for stored in True, False:
            cost = _costs.with_centers(work, n_centers, stored)
            options.append(_new_option(APPROXIMATE_MAP, stored, n_centers, cost, budget))
    return options


def _structured_options(
    work: _costs.Workload, kernel: Kernel, X: Rows, budget: float
) -> list[Option]:
    """An option for each structure of the Gram matrix that `fit_ridge` would look for."""
    if type(work.loss) is not Squared or X.count < FEWEST_ROWS:
        return []
    options = []
    for found in find_structures(
        ImplicitGram(kernel, X, weighted=False, budget=budget, parallel=True)
    ):
        cost = _costs.with_structure(work, found.solve, found.bytes)
        option = _new_option(found.name, stored=True, n_features=X.count, cost=cost, budget=budget)
        options.append(option)
    return options


def _handicapped_seconds(option: Option) -> float:
    return option.seconds if option.exact else option.seconds * _EXACT_PREFERENCE


def choose(options: list[Option], exact: bool, budget: float) -> Option:
    """The fastest option that fits in memory; and that is exact, if so asked."""
    allowed = [option for option in options if option.exact or not exact]
    fitting = [option for option in allowed if option.fits]
    if not fitting:
        least = min(option.bytes for option in allowed)
        template = "The smallest way to fit needs {:.3g} GB, and memory_budget is {:.3g} GB."
        raise TooLargeError(template, least / _GIGABYTE, budget / _GIGABYTE)
    return min(fitting, key=_handicapped_seconds)


def plan(
    n: int,
    d: int,
    kernel: Kernel,
    *,
    loss: Loss | str = "squared",
    exact: bool = False,
    n_centers: int = 2048,
    memory_budget: float | None = None,
    nonzeros: float | None = None,
    n_targets: int = 1,
    X: Any = None,
) -> Plan:
    """Estimate the cost of each way to fit a kernel model, and choose the fastest that has room.

    An approximation is chosen only if it is 1.3 times as fast as the best exact option.

    Args:
        n: The number of rows.
        d: The number of columns.
        kernel: Any kernel.
        loss: A `Loss`, or "hinge", "squared_hinge", "logistic", "squared", "epsilon_insensitive",
            "huber", "quantile" or "poisson".
        exact: Whether to choose only among the exact options.
        n_centers: The size of the approximate map, which is offered if n is larger.
        memory_budget: Bytes for the solver's matrices. By default, half of the memory.
        nonzeros: If X is sparse, the number of non-zeros in a typical row.
        n_targets: The number of columns of y, or of its classes if there are more than two. It
            changes only the estimates of memory.
        X: The rows. With the squared loss, each structure of their Gram matrix is an option too.

    Returns:
        A `Plan`, with all the `options` and its `choice`.

    Raises:
        MemoryError: If no option fits in the budget.
    """
    n = check_integer(n, "n", 1)
    d = check_integer(d, "d", 1)
    budget = budget_bytes(memory_budget)
    n_centers = check_integer(n_centers, "n_centers", 1)
    map_size = exact_size(as_kernel(kernel, "kernel"), d)
    if nonzeros is not None:
        nonzeros = check_nonnegative(nonzeros, "nonzeros")
    work = _costs.Workload(
        n=n,
        entry=_costs.entry_cost(kernel, d, nonzeros),
        loss=named_loss(loss),
        extra_targets=check_integer(n_targets, "n_targets", 1) - 1,
    )

    options = _general_options(work, map_size, n_centers, budget)
    if X is not None:
        rows = as_rows(X, "X")
        if (rows.count, rows.width) != (n, d):
            raise InputError(f"X has the shape {rows.count, rows.width}, and n and d are {n, d}")
        options += _structured_options(work, kernel, rows, budget)
    return Plan(tuple(options), choose(options, exact, budget))
