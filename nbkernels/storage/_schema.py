"""The classes that a file may hold, and what each of their fields must be.

This is the format. A change to a name or a field here needs a new version, and a migration.
Compiled code trusts shapes, so each that it relies on is checked, here or as a model is packed.
"""

import dataclasses
import numbers
from typing import Any

import numpy as np

from nbkernels._compile.faults import InputError
from nbkernels._inputs.fitted import Fitted, FittedToTargets
from nbkernels.features._rotations import Rotations
from nbkernels.features.base import FeatureMap
from nbkernels.features.exact import ExactFeatures
from nbkernels.features.jl import Projection
from nbkernels.features.kitchen_sinks import KitchenSinks
from nbkernels.features.nystrom import Nystrom
from nbkernels.kernels import base, indefinite, rules
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.chi_squared import ChiSquared
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.identity import Identity
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.periodic import Periodic
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rational_quadratic import RationalQuadratic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.table import Table
from nbkernels.kernels.tanimoto import Tanimoto
from nbkernels.kernels.wendland import Wendland
from nbkernels.linalg.report import Report
from nbkernels.losses.base import Loss
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.losses.logistic import Logistic
from nbkernels.losses.squared import Squared
from nbkernels.losses.squared_hinge import SquaredHinge
from nbkernels.solvers.kernel_models import KernelClassifier, KernelRegressor, PairwiseClassifier
from nbkernels.solvers.linear_models import LinearClassifier, LinearRegressor
from nbkernels.solvers.linear_sgd import SgdState
from nbkernels.solvers.planned_fit import PlannedClassifier, PlannedRegressor
from nbkernels.solvers.planner import Option, Plan
from nbkernels.solvers.ridge_model import RidgeModel
from nbkernels.solvers.variance import Variance
from nbkernels.storage._checks import (
    FLAG,
    FLOATS,
    REAL,
    TEXT,
    WHOLE,
    Check,
    Sizes,
    agrees,
    any_kernel,
    array,
    centers,
    either,
    indices,
    one_of,
    size,
)
from nbkernels.storage._results import RESULTS


def _coef(value: Any, sizes: Sizes) -> bool:
    if not either(array("m"), array("m t"))(value, sizes) or not np.isfinite(value).all():
        return False
    return bool(sizes.setdefault("targets", value.shape[1:]) == value.shape[1:] != (0,))


def _for_each_target(value: Any, sizes: Sizes) -> bool:
    return array("t")(value, sizes) if sizes["targets"] else isinstance(value, float)


def _intercept(value: Any, sizes: Sizes) -> bool:
    return _for_each_target(value, sizes) and bool(np.isfinite(value).all())


def _lam(value: Any, sizes: Sizes) -> bool:
    return isinstance(value, numbers.Real) and not value < 0


def _classes(value: Any, sizes: Sizes) -> bool:
    count = sizes["t"] + sizes.get("pairwise", 0) if sizes["targets"] else 2
    return isinstance(value, np.ndarray) and value.shape == (count,) and sizes.get("t", 2) > 1


def _pair_intercepts(value: Any, sizes: Sizes) -> bool:
    sizes["pairwise"] = 1
    return "t" in sizes and array("pairs")(value, sizes) and bool(np.isfinite(value).all())


def _features(value: Any, sizes: Sizes) -> bool:
    return value is None or (isinstance(value, FeatureMap) and value.n_features == sizes["m"])


def _variance(value: Any, sizes: Sizes) -> bool:
    if not isinstance(value, Variance) or sizes["precomputed"]:
        return value is None
    value._check_rows(sizes["m"])
    return _for_each_target(value.scale, sizes)


def _planned(*kinds: type) -> Check:
    def check(value: Any, sizes: Sizes) -> bool:
        sizes["pairwise"], coef = (
            isinstance(value, PairwiseClassifier),
            getattr(value, "coef", None),
        )
        return isinstance(value, kinds) and _coef(coef, sizes)

    return check


def _options(value: Any, sizes: Sizes) -> bool:
    return isinstance(value, tuple) and all(isinstance(option, Option) for option in value)


def _column_names(value: Any, sizes: Sizes) -> bool:
    if not isinstance(value, tuple):
        return value is None
    return all(isinstance(name, str) for name in value) and agrees(sizes, "d", (len(value),))


def _trends(value: Any, sizes: Sizes) -> bool:
    def fits(trend: Any) -> bool:
        if not isinstance(trend, LinearRegressor) or not isinstance(trend.features, ExactFeatures):
            return False
        return trend.features.width == sizes.get("d") and trend.coef.shape[1:] == sizes["targets"]

    return isinstance(value, tuple) and all(map(fits, value))


_FIT = {"lam": _lam, "report": one_of(Report)}
_LABELS = {"classes": _classes, "has_probabilities": FLAG}
_EXPANSION = {"kernel": any_kernel, "centers": centers, "coef": _coef, "intercept": _intercept}
_MACHINE = (
    _EXPANSION
    | _FIT
    | {"loss": one_of(Loss), "gap": REAL, "n_rows": size("n"), "support": indices("m", 0, "n")}
)
_LINEAR = _FIT | {
    "loss": one_of(Loss),
    "coef": _coef,
    "intercept": _intercept,
    "features": _features,
    "gap": REAL,
    "sgd_state": one_of(SgdState, type(None)),
}
_PLANNED = _FIT | {
    "plan": one_of(Plan),
    "kernel": one_of(Kernel),
    "choice": TEXT,
    "exact": FLAG,
    "coef": _coef,
}
_MAP = {"width": size("d"), "n_features": size("m")}
_KERNEL_MAP = _MAP | {"kernel": one_of(Kernel)}

_FIELDS: dict[type, dict[str, Check]] = {
    **RESULTS,
    RidgeModel: _EXPANSION | _FIT | {"variance": _variance, "trends": _trends},
    KernelRegressor: _MACHINE,
    KernelClassifier: _MACHINE | _LABELS,
    PairwiseClassifier: _MACHINE
    | _LABELS
    | {"intercept": _pair_intercepts, "support_classes": array("m", (np.int64,))},
    LinearRegressor: _LINEAR,
    LinearClassifier: _LINEAR | _LABELS,
    PlannedRegressor: {"model": _planned(RidgeModel, KernelRegressor, LinearRegressor)} | _PLANNED,
    PlannedClassifier: {"model": _planned(KernelClassifier, LinearClassifier)} | _PLANNED | _LABELS,
    KitchenSinks: _KERNEL_MAP
    | {
        "variant": TEXT,
        "frequencies": either(one_of(Rotations), array("pairs d")),
        "amplitudes": array("pairs"),
        "centre": array("d"),
    },
    Nystrom: _KERNEL_MAP | {"centers": centers, "factor": array("m m")},
    ExactFeatures: _KERNEL_MAP | {"root": array("r r")},
    Projection: _MAP
    | {
        "kind": TEXT,
        "seed": WHOLE,
        "components": either(one_of(Rotations, int), array("d m", FLOATS)),
    },
    Rotations: {
        "diagonals": array("blocks rounds size"),
        "counts": array("blocks", (np.int64,)),
        "lengths": array("m"),
    },
    Variance: {
        "exact": FLAG,
        "rank": size("r"),
        "scale": either(one_of(float), array("t")),
        "factor": array("r n"),
        "roots": array("n"),
        "ones": array("u"),
    },
    Report: {
        "converged": FLAG,
        "reason": TEXT,
        "iterations": WHOLE,
        "residual": REAL,
        "method": TEXT,
    },
    SgdState: dict.fromkeys(["w", "mean_w"], array("t m"))
    | dict.fromkeys(["b", "mean_b"], array("t"))
    | dict.fromkeys(["weights", "norms", "flatness"], REAL)
    | {"centre": array("m"), "rows": WHOLE, "steps": WHOLE},
    Plan: {"options": _options, "choice": one_of(Option)},
    Option: dict.fromkeys(["stored", "exact", "fits"], FLAG)
    | {"way": TEXT, "n_features": WHOLE, "seconds": REAL, "bytes": REAL},
}
for _cls, _fields in _FIELDS.items():
    if issubclass(_cls, Fitted):
        _FIELDS[_cls] = _fields = _fields | {"column_names": _column_names}
    if issubclass(_cls, FittedToTargets):
        _fields["float32_targets"] = FLAG
# These check their own fields, which are the arguments of their public constructors.
_SELF_CHECKING: tuple[type, ...] = (
    *(RBF, ChiSquared, Cosine, Identity, Laplacian, Linear, Matern, Periodic, Polynomial),
    *(RationalQuadratic, Table, Tanimoto, Wendland, Precomputed),
    *(base.Constant, base.Power, base.Product, base.Scaled, base.Sum),
    *(rules.Exp, rules.LengthScaled, rules.OnColumns, rules.Warped, rules.Weighted),
    *(indefinite.AdditiveChiSquared, indefinite.AnyMatrix, indefinite.AnyPower, indefinite.Sigmoid),
    indefinite.AnyKernel,
    *(EpsilonInsensitive, Hinge, Logistic, Squared, SquaredHinge),
)
CLASSES = {cls.__name__: cls for cls in (*_FIELDS, *_SELF_CHECKING)}


def field_names(cls: type) -> list[str]:
    """The arguments that make an instance."""
    return list(_FIELDS.get(cls) or (field.name for field in dataclasses.fields(cls) if field.init))


def check_fields(cls: type, fields: dict[str, Any]) -> None:
    """Refuse fields that are not those of the class, or that do not fit each other."""
    # A user's class may have gained fields since; it then says itself if they lack a default.
    missing = set(field_names(cls)) - set(fields) if CLASSES.get(cls.__name__) is cls else ()
    if missing or set(fields) - set(field_names(cls)):
        raise InputError(f"{cls.__name__} takes {sorted(field_names(cls))}, not {sorted(fields)}")
    sizes: Sizes = {}
    for name, check in _FIELDS.get(cls, {}).items():
        if not check(fields[name], sizes):
            shape = getattr(fields[name], "shape", ())
            found = f"an array of the shape {shape}" if shape else f"{fields[name]!r:.40}"
            raise InputError(
                f"{cls.__name__}.{name} is {found}, against its other fields or the format's limits"
            )


def migrated_from_version_1(cls: type, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields, with those that version 2 added. Such a model takes its columns by position."""
    added = {"column_names": None, "float32_targets": False, "trends": ()}
    return {name: value for name, value in added.items() if name in field_names(cls)} | fields
