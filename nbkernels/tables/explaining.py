"""What a table's model learned: as text, as numbers and as plots. Python only.

All of it comes from predictions on the model's `sample` of training rows, with one column changed.
"""

import math
from collections import Counter
from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._inputs import Doubles
from nbkernels.tables.columns import CATEGORY, ORDERED, TIME, UNUSED

_MOST_SHUFFLED = 200  # Columns. Those that the kernel is flattest in count as irrelevant.
_SHUFFLED_ROWS = 20_000  # For all the columns together,
_LEAST_ROWS = 50  # or so many for each.
_EFFECT_POINTS = 40
_AVERAGED_ROWS = 200
_MOST_SHOWN = 15
_BAR_WIDTH = 30
_MOST_CLASSES_NAMED = 12


def _outputs(model: Any, numbers: Doubles) -> Doubles:
    """Return the predictions, the probabilities, or failing those the scores."""
    if not hasattr(model, "classes"):
        return np.asarray(model.predict(numbers))
    method = model.predict_proba if model.has_probabilities else model.decision_function
    return np.asarray(method(numbers))


def _read_with(model: Any, column: int) -> slice:
    """Return the columns of the one-hot code to which this one belongs, or else itself."""
    encoding = model.encoding
    for source, span in zip(encoding.sources, encoding.spans, strict=True):
        if source <= column < source + span:
            return slice(source, source + span)
    return slice(column, column + 1)


def relevance(model: Any) -> dict[str, float]:
    """Return each column's share of the squared change in the outputs when it is shuffled.

    A one-hot code is shuffled as a whole. A row's change goes to the columns that changed in it.
    """
    sources = model.encoding.sources
    reach = np.bincount(sources, model.stretch, len(model.columns))
    used = np.argsort(-reach, kind="stable")[: min(np.count_nonzero(reach), _MOST_SHUFFLED)]
    rows = model.sample[: max(_SHUFFLED_ROWS // len(used), _LEAST_ROWS)]
    before = _outputs(model, rows)
    # Targets may have any units, and probabilities all have the same.
    scales = 1.0 if hasattr(model, "classes") else before.std(axis=0) + math.ulp(0.0)
    changes = np.zeros(len(model.columns))
    for column in used:
        group = _read_with(model, column)
        shuffled = rows.copy()
        shuffled[:, group] = np.roll(rows[:, group], 1, axis=0)  # The rows are in a random order.
        squares = ((_outputs(model, shuffled) - before) / scales) ** 2
        has_changed = shuffled[:, group] != rows[:, group]
        blame = has_changed / np.maximum(has_changed.sum(axis=1, keepdims=True), 1)
        changes[group] = squares.reshape(len(rows), -1).sum(axis=1) @ blame
    shares = changes / (changes.sum() or 1.0)
    by_name: Counter[str] = Counter()  # A frame's names may repeat.
    for own, share in zip(model.columns, shares.tolist(), strict=True):
        by_name[own.name] += share
    return dict(by_name.most_common())


def cost_of_gap(model: Any, column: int) -> Doubles:
    """Return the root mean square change in each prediction, if this column has a gap."""
    rows = model.sample[:_AVERAGED_ROWS].copy()
    before = _outputs(model, rows)
    rows[:, column] = np.nan
    changes = (_outputs(model, rows) - before).reshape(len(rows), -1)
    return np.asarray(np.hypot.reduce(changes, axis=0, initial=0.0) / math.sqrt(len(rows)))


def _position(model: Any, column: str | int) -> int:
    names = [own.name for own in model.columns]
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, int | np.integer) and 0 <= column < len(names):
        return int(column)
    raise InputError(f"the model has no column {column!r}")


def effect(model: Any, column: str | int) -> tuple[Any, Doubles]:
    """Return values of the column, and the mean output with it set to each."""
    position = _position(model, column)
    own = model.columns[position]
    seen = model.sample[:, position]
    seen = seen[~np.isnan(seen)]
    if own.kind == UNUSED or len(seen) == 0:
        raise InputError(f"the model does not use the column {own.name!r}")
    values: Any
    if own.kind in (CATEGORY, ORDERED):
        counts = (own.codes() == seen[:, np.newaxis]).sum(axis=0)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_EFFECT_POINTS])
        numbers = own.codes()[commonest]
        values = np.array(own.levels)[commonest]
    else:
        numbers = np.unique(np.quantile(seen, np.linspace(0, 1, _EFFECT_POINTS), method="nearest"))
        values = numbers.astype("datetime64[s]") if own.kind == TIME else numbers
    code = _read_with(model, position)
    means = []
    for number in numbers:
        rows = model.sample[:_AVERAGED_ROWS].copy()
        if number:  # Only one column of a one-hot code can be hot.
            rows[:, code] = 0.0
        rows[:, position] = number
        means.append(_outputs(model, rows).mean(axis=0))
    return values, np.array(means)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def summary(model: Any) -> str:
    """Return the text that printing the model shows."""
    is_classifier = hasattr(model, "classes")
    task = f"Classification into {len(model.classes)} classes" if is_classifier else "Regression"
    way = "fitted exactly" if model.exact else f"approximated by {model.plan.choice.way}"
    if model.report.method == "compression":
        change = f"which changes its scores by {model.report.residual:.2g}"
        way = f"compressed to {_counted(len(model.coef), 'centre')}, {change}"
    lines = [
        f"{task}, on {_counted(model.n_rows, 'row')} of {_counted(len(model.columns), 'column')}",
        f"  method: learned kernel, {way} ({model.report.reason})",
    ]
    if not math.isnan(model.error):
        error = f"RMSE {model.error:.4g}"
        if is_classifier:
            error = f"log loss {model.error:.4g}, accuracy {model.accuracy:.1%}"
        lines.append(f"  estimated error on new rows: {error}")
    lines.append("  relevance:")
    shown = list(model.relevance.items())[:_MOST_SHOWN]
    width = max(len(name) for name, _ in shown)
    for name, share in shown:
        bar = "#" * round(_BAR_WIDTH * share)
        lines.append(f"    {name:{width}} {share:6.1%} {bar}".rstrip())
    if len(model.relevance) > len(shown):
        lines.append(f"    and {len(model.relevance) - len(shown)} more")
    if unused := [column.name for column in model.columns if column.kind == UNUSED]:
        lines.append(f"  left out, as identifiers or empty: {', '.join(unused)}")
    return "\n".join(lines)


def _given_or_new(axes: Any) -> Any:
    import matplotlib.pyplot as plt  # Only plots need it.

    return plt.subplots(layout="constrained")[1] if axes is None else axes


def plot_relevance(model: Any, axes: Any) -> Any:
    """Draw the most relevant columns, from the top down."""
    axes = _given_or_new(axes)
    names, shares = zip(*list(model.relevance.items())[:_MOST_SHOWN], strict=True)
    axes.barh(names[::-1], shares[::-1])
    axes.set_xlabel("Share of the change in predictions when shuffled")
    return axes


def plot_effect(model: Any, column: str | int, axes: Any) -> Any:
    """Draw a column's effect: as lines, or for a category or a time as points."""
    values, means = effect(model, column)
    axes = _given_or_new(axes)
    is_category = values.dtype.kind == "U"
    is_time = values.dtype.kind == "M"  # Between two of its points lie whole cycles.
    lines = axes.plot(values, means, "o" if is_category or is_time else "-")
    if is_category or is_time:
        axes.tick_params(axis="x", labelrotation=90)
    axes.set_xlabel(model.columns[_position(model, column)].name)
    axes.set_ylabel("Mean prediction")
    if hasattr(model, "classes"):
        axes.set_ylabel("Mean probability" if model.has_probabilities else "Mean score")
        if len(lines) == len(model.classes) <= _MOST_CLASSES_NAMED:
            axes.legend(lines, map(str, model.classes))
    return axes
