"""How a kernel's distance, sqrt(k(x, x) + k(y, y) - 2 k(x, y)), is best computed.

That formula cancels, and k(x, y) underflows between far points. But many kernels' distances grow
with a plain one, perhaps on rescaled or chosen columns. Those are found by the plain distance, and
converted by the kernel's `_squared_gap`.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbkernels._compile.formula.rebinding import is_ours
from nbkernels._compile.formula.routines import Formula
from nbkernels._compile.static import Static
from nbkernels.kernels.base import Constant, Kernel, Power, Product, Scaled, Sum
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.isotropic import Isotropic, Radial
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.points import Point, dot, l1_distance, squared_distance, where
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rules import Exp, LengthScaled, OnColumns, Warped


class PlainForm(NamedTuple):
    """The kernel's distance grows with sum |x - y| ** power, on the points as `rules` change them.

    A rule is a class and its argument, such as `LengthScaled` and its scales. A radial kernel has a
    `_log_value`. A linear one's squared distance is a multiple of the plain one.
    """

    power: int
    is_radial: bool
    is_linear: bool
    rules: tuple[tuple[type, Any], ...]


@dataclass(frozen=True)
class PlainDistance(Kernel):
    """sum |x - y| ** power. Not a kernel, but its matrix is computed as safely as one."""

    power: int

    def value(self, x: Point, y: Point) -> Any:
        return squared_distance(x, y) if self.power == 2 else l1_distance(x, y)


@dataclass(frozen=True)
class _UnitCosine(Kernel):
    """`Cosine`, with empty rows along an axis of their own.

    At the origin, an empty row would be nearer to every row than most others are.
    """

    def value(self, x: Point, y: Point) -> Any:
        both_empty = where(dot(x, x) == 0, 1.0, 0.0) * where(dot(y, y) == 0, 1.0, 0.0)
        return Cosine().value(x, y) + both_empty


@dataclass(frozen=True)
class _HalfDistance(Kernel):
    """-|x - y|^2 / 2. It gives the distances that x . y does, and ignores an offset."""

    def value(self, x: Point, y: Point) -> Any:
        return -0.5 * squared_distance(x, y)


_RULES: dict[type, str] = {LengthScaled: "length_scales", OnColumns: "columns", Warped: "phi"}


def _joint_form(kernel: Sum | Product) -> PlainForm | None:
    parts = [
        part for part in (kernel.left, kernel.right) if not (type(part) is Constant and part.level)
    ]
    forms = [form for form in map(plain_form, parts) if form is not None]
    if not parts or len(forms) < len(parts):
        return None
    first, last = forms[0], forms[-1]
    is_radial = first.is_radial and last.is_radial
    if (first.power, first.rules) != (last.power, last.rules):
        return None
    if isinstance(kernel, Product) and not is_radial:
        return None
    return first._replace(is_radial=is_radial, is_linear=first.is_linear and last.is_linear)


def plain_form(kernel: Any) -> PlainForm | None:
    """The kernel's plain form; None if it has none, or is a user's class."""
    cls = type(kernel)
    if isinstance(kernel, Isotropic) and is_ours(cls):
        is_radial = isinstance(kernel, Radial)
        return PlainForm(kernel._power, is_radial, not is_radial, ())
    if cls in (Sum, Product):
        return _joint_form(kernel)
    inner = plain_form(kernel.kernel) if cls in (*_RULES, Scaled, Power, Exp) else None
    if inner is None:
        return None
    if cls is Scaled:
        return inner if kernel.factor else None
    if cls is Exp:
        return inner if inner.is_radial else None
    if cls is Power:
        return inner if kernel.exponent and inner.is_radial else None
    return inner._replace(rules=((cls, getattr(kernel, _RULES[cls])), *inner.rules))


@functools.cache
def plain_formula(power: int) -> Formula:
    """The formula of a plain distance on the points as they are."""
    return PlainDistance(power)._formula


def _for_distances(kernel: Any, is_term: bool) -> Any:
    """A function with the kernel's distances, from which they are found without cancelling.

    `is_term` says that the kernel is only added to others, perhaps scaled or on changed points.
    """
    cls = type(kernel)
    if cls is Cosine:
        return _UnitCosine()
    if is_term and cls is Linear:
        return _HalfDistance()
    if is_term and cls is Polynomial and kernel.degree == 1:
        return Scaled(_HalfDistance(), kernel.gamma)
    if not is_ours(cls):
        return kernel
    are_terms = is_term and cls in (*_RULES, Scaled, Sum)
    parts = {name: part for name, part in vars(kernel).items() if isinstance(part, Kernel)}
    changed = {name: _for_distances(part, are_terms) for name, part in parts.items()}
    is_same = all(changed[name] is part for name, part in parts.items())
    return kernel if is_same else dataclasses.replace(kernel, **changed)


def distance_formula(kernel: Kernel) -> Formula | None:
    """The formula from which distances are found; None if that is the kernel's own."""
    form = plain_form(kernel)
    if form is None:
        changed = _for_distances(kernel, True)
        return None if changed is kernel else changed._formula
    if not form.rules:
        return plain_formula(form.power)
    distance: Kernel = PlainDistance(form.power)
    for rule, argument in reversed(form.rules):
        distance = rule(distance, argument)
    return distance._formula


def distance_fields(kernel: Kernel) -> dict[str, Any]:
    """What compiled code needs of the above: the formula, and the form as a part of the type."""
    fields: dict[str, Any] = {}
    if (formula := distance_formula(kernel)) is not None:
        fields["_distance_formula"] = formula
    if (form := plain_form(kernel)) is not None:
        # The type needs only the number of rules, since the formula has the rest.
        fields["_plain_form"] = Static(form._replace(rules=((Kernel, None),) * len(form.rules)))
    return fields
