"""The planner: what each way of fitting a kernel model would cost, and which is the best.

A model can use an exact feature map, the kernel itself, or an approximate map (Nystrom's), and each
can be stored or recomputed. Ridge can also use a structure. `_costs` counts their operations.
Counts are not timings, so a choice depends only on the problem and the memory budget.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbkernels._compile.faults import InputError, TooLargeError
from nbkernels._inputs.memory import budget_bytes
from nbkernels._inputs.parameters import nonnegative, whole
from nbkernels._inputs.rows import Rows, as_rows
from nbkernels.features.exact import exact_size
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.losses.base import Loss
from nbkernels.losses.squared import Squared
from nbkernels.solvers import _costs
from nbkernels.solvers._ridge_structure import FEWEST_ROWS
from nbkernels.solvers._task import named_loss
from nbkernels.structure._found import Gram
from nbkernels.structure.finding import structures

_EXACT_PREFERENCE = 1.3  # An approximation must be this much faster to be chosen.


class Option(NamedTuple):
    """`way` is "exact map", "kernel", "approximate map" or a structure. `seconds` is rough."""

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
    """Every option that exists for a problem, and the one to take. It prints as a table."""

    options: tuple[Option, ...]
    choice: Option

    def __str__(self) -> str:
        lines = [f"{'':30}{'exact':>6}{'features':>10}{'seconds':>10}{'GB':>10}"]
        for option in self.options:
            note = "  <- chosen" if option == self.choice else "" if option.fits else "  too large"
            exact, gigabytes = "yes" if option.exact else "no", option.bytes / 1e9
            numbers = f"{option.n_features:>10.7g}{option.seconds:>10.2g}{gigabytes:>10.2g}"
            lines.append(f"{option!s:30}{exact:>6}{numbers}{note}")
        return "\n".join(lines)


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
    """The cost of each way to fit n rows of d columns, and the fastest that fits in memory.

    Args:
        exact: Whether to choose only among the exact options.
        n_centers: The size of the approximate map, which is offered if n is larger.
        nonzeros: In a typical row, if X is sparse.
        n_targets: The columns of y, or its classes if there are more than two.
        X: The rows. With the squared loss, each structure of their Gram matrix is an option too.
    """
    n, d, budget = whole(n, "n", 1), whole(d, "d", 1), budget_bytes(memory_budget)
    centers, size = whole(n_centers, "n_centers", 1), exact_size(as_kernel(kernel, "kernel"), d)
    entry = _costs.entry_cost(
        kernel, d, None if nonzeros is None else nonnegative(nonzeros, "nonzeros")
    )
    sizes, extra_targets = (
        _costs.Sizes(n, entry, named_loss(loss), budget),
        whole(n_targets, "n_targets", 1) - 1,
    )
    ways = [("kernel", n, _costs.with_kernel)]
    if size is not None:
        ways.insert(0, ("exact map", min(size, 10**18), _costs.with_exact_map))
    if centers < n:
        ways.append(("approximate map", centers, _costs.with_centers))
    options = []
    for way, count, cost in ways:
        for stored in True, False:
            operations, memory = cost(sizes, count, stored)
            memory += extra_targets * _costs.target_bytes(n, count, way == "kernel")
            facts = way, stored, way != "approximate map", count
            options.append(Option(*facts, operations / _costs.rate(), memory, memory <= budget))
    if X is not None:
        options += _structured(as_rows(X, "X"), (n, d), kernel, sizes, extra_targets)
    allowed = [option for option in options if option.exact or not exact]
    if not any(option.fits for option in allowed):
        template = "The smallest way to fit needs {:.3g} GB, and memory_budget is {:.3g} GB."
        raise TooLargeError(template, min(option.bytes for option in allowed) / 1e9, budget / 1e9)
    return Plan(tuple(options), min(allowed, key=_handicapped))


def _structured(
    X: Rows, shape: tuple[int, int], kernel: Kernel, sizes: _costs.Sizes, extra_targets: int
) -> list[Option]:
    if (X.count, X.width) != shape:
        raise InputError(f"X has the shape {X.count, X.width}, and n and d are {shape}")
    if type(sizes.loss) is not Squared or X.count < FEWEST_ROWS:
        return []
    options = []
    for found in structures(Gram(kernel, X, False, sizes.budget, True)):
        memory = found.bytes + extra_targets * _costs.target_bytes(X.count, X.count, True)
        seconds = (_costs.CALL + found.solve) / _costs.rate()
        options.append(
            Option(found.name, True, True, X.count, seconds, memory, memory <= sizes.budget)
        )
    return options


def _handicapped(option: Option) -> float:
    return option.seconds * (1 if option.exact else _EXACT_PREFERENCE) if option.fits else math.inf
