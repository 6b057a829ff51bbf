"""How a kernel's distance, sqrt(k(x, x) + k(y, y) - 2 k(x, y)), is best computed.

That formula cancels between near points, and k(x, y) underflows between far ones. But many kernels'
distances grow with a plain distance, the squared Euclidean or L1, perhaps on rescaled or chosen
columns. Such a kernel has a `PlainForm`: the plain distance is computed, and the kernel's
`_squared_distance_at` converts it. Any other kernel uses the formula, after its linear terms are
replaced by ones that have the same distances and cancel less.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbkernels._compile import Static, is_ours
from nbkernels._compile.formula.parameters import is_unknown
from nbkernels._compile.formula.routines import Formula
from nbkernels.kernels.base import Constant, Kernel, Power, Product, Scaled, Sum
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.isotropic import Isotropic, Radial
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.points import Point, dot, l1_distance, squared_distance, where
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rules import Exp, LengthScaled, OnColumns, Warped

# The rules that only transform the points, each with the name of the field that says how.
_POINT_RULES: dict[type, str] = {LengthScaled: "length_scales", OnColumns: "columns", Warped: "phi"}


class PlainForm(NamedTuple):
    """Says that a kernel's distance grows with t = sum_k |x_k - y_k| ** power, on changed points.

    Attributes:
        power: 2 for the squared Euclidean distance, or 1 for L1.
        is_radial: Whether the kernel's value is itself a function of t, given by `_log_value`.
        is_linear: Whether the kernel's squared distance is a constant times t.
        rules: How the points are changed before t is taken, outermost rule first. Each is a class
            and its argument, such as `LengthScaled` and its scales.
    """

    power: int
    is_radial: bool
    is_linear: bool
    rules: tuple[tuple[type, Any], ...]


@dataclass(frozen=True)
class PlainDistance(Kernel):
    """Definition: sum_k |x_k - y_k| ** power.

    It is not positive semi-definite. It subclasses `Kernel` to be traced and compiled as one.

    Args:
        power: 2 for the squared Euclidean distance, or 1 for L1.
    """

    power: int

    _literal_fields = ("power",)

    def value(self, x: Point, y: Point) -> Any:
        return squared_distance(x, y) if self.power == 2 else l1_distance(x, y)


@dataclass(frozen=True)
class _UnitCosine(Kernel):
    """`Cosine`, but with the zero vector mapped to a unit vector that is orthogonal to all others.

    `Cosine` leaves a row of zeros at the origin, nearer to every row than most other rows are.
    """

    def value(self, x: Point, y: Point) -> Any:
        both_empty = where(dot(x, x) == 0, 1.0, 0.0) * where(dot(y, y) == 0, 1.0, 0.0)
        return Cosine().value(x, y) + both_empty


@dataclass(frozen=True)
class _HalfDistance(Kernel):
    """Definition: -|x - y|^2 / 2. It has the distances of x . y, and is blind to an offset."""

    def value(self, x: Point, y: Point) -> Any:
        return -0.5 * squared_distance(x, y)


def _is_zero(number: Any) -> bool:
    """Whether a number is known to be 0. If compiled code makes it so, all distances are 0."""
    return not is_unknown(number) and number == 0


def _have_same_rules(first: PlainForm, second: PlainForm) -> bool:
    """Whether two forms are known to change the points in the same way."""
    arguments = [argument for _, argument in (*first.rules, *second.rules)]
    return not any(map(is_unknown, arguments)) and first.rules == second.rules


def _joint_form(kernel: Sum | Product) -> PlainForm | None:
    """Return the form of a sum or product, which has one if both sides use the same distance."""
    forms = []
    for part in (kernel.left, kernel.right):
        if type(part) is Constant and not _is_zero(part.level):
            continue  # Adding or multiplying by it keeps the order of distances.
        form = plain_form(part)
        if form is None:
            return None
        forms.append(form)
    if not forms:
        return None
    first = forms[0]
    if any(form.power != first.power or not _have_same_rules(form, first) for form in forms[1:]):
        return None
    is_radial = all(form.is_radial for form in forms)
    is_linear = all(form.is_linear for form in forms)
    if isinstance(kernel, Product) and not is_radial:
        return None
    return PlainForm(first.power, is_radial, is_linear, first.rules)


def plain_form(kernel: Any) -> PlainForm | None:
    """Return the kernel's plain form, or None if it has none or is a user's class."""
    cls = type(kernel)
    if isinstance(kernel, Isotropic) and is_ours(cls):
        is_radial = isinstance(kernel, Radial)  # The only other isotropic kernel is `Linear`.
        return PlainForm(kernel._power, is_radial, is_linear=not is_radial, rules=())
    if cls in (Sum, Product):
        return _joint_form(kernel)
    if cls not in (*_POINT_RULES, Scaled, Power, Exp):
        return None

    inner = plain_form(kernel.kernel)
    if inner is None:
        return None
    # A factor or an exponent of 0 makes the kernel constant, so that its distance does not grow.
    if cls is Scaled:
        return None if _is_zero(kernel.factor) else inner
    if cls is Power:
        return inner if kernel.exponent > 0 and inner.is_radial else None
    if cls is Exp:
        return inner if inner.is_radial else None
    rule = (cls, getattr(kernel, _POINT_RULES[cls]))
    return inner._replace(rules=(rule, *inner.rules))


@functools.cache
def plain_formula(power: int) -> Formula:
    """Return the formula of a plain distance between unchanged points."""
    return PlainDistance(power)._formula


def _fields_of(kernel: Any) -> dict[str, Any]:
    return {field.name: getattr(kernel, field.name) for field in dataclasses.fields(kernel)}


def _unchecked(cls: type, fields: dict[str, Any]) -> Any:
    """Make a kernel from fields that have been checked, or that only compiled code will know."""
    kernel: Any = object.__new__(cls)
    vars(kernel).update(fields)
    return kernel


def _rewrite_for_distances(kernel: Any, is_term: bool) -> Any:
    """Replace the parts of a kernel that serve badly in k(x, x) + k(y, y) - 2 k(x, y).

    Args:
        kernel: The whole kernel, or a part of it.
        is_term: Whether this part is only added to the rest, perhaps scaled or on changed points.
            Squared distances then add up too, so anything with the same distances may replace it.

    Returns:
        The rewritten kernel, or the very same object if nothing in it is replaced.
    """
    cls = type(kernel)
    if cls is Cosine:
        return _UnitCosine()
    if is_term and cls is Linear:
        return _HalfDistance()
    if is_term and cls is Polynomial and kernel.degree == 1:
        return _unchecked(Scaled, {"kernel": _HalfDistance(), "factor": kernel.gamma})
    if not is_ours(cls):
        return kernel

    parts_are_terms = is_term and cls in (*_POINT_RULES, Scaled, Sum)
    replacements = {}
    for name, part in vars(kernel).items():
        if isinstance(part, Kernel):
            rewritten = _rewrite_for_distances(part, parts_are_terms)
            if rewritten is not part:
                replacements[name] = rewritten
    return _unchecked(cls, _fields_of(kernel) | replacements) if replacements else kernel


def distance_formula(kernel: Kernel) -> Formula | None:
    """Return the formula from which distances are computed, or None if it is the kernel's own."""
    form = plain_form(kernel)
    if form is None:
        rewritten = _rewrite_for_distances(kernel, is_term=True)
        return None if rewritten is kernel else rewritten._formula
    if not form.rules:
        return plain_formula(form.power)
    distance: Kernel = PlainDistance(form.power)
    for rule, argument in reversed(form.rules):
        distance = _unchecked(rule, {"kernel": distance, _POINT_RULES[rule]: argument})
    return distance._formula


def distance_fields(kernel: Kernel) -> dict[str, Any]:
    """Return the fields that let compiled code find the kernel's distances.

    They are its distance formula and its plain form, each only if it has one. The form becomes
    part of the kernel's Numba type, so that a method is chosen from it at compile time.
    """
    fields: dict[str, Any] = {}
    formula = distance_formula(kernel)
    if formula is not None:
        fields["_distance_formula"] = formula
    form = plain_form(kernel)
    if form is not None:
        # The formula holds the rules' arguments. In the type, each new value would recompile.
        placeholders = ((Kernel, None),) * len(form.rules)
        fields["_plain_form"] = Static(form._replace(rules=placeholders))
    return fields
