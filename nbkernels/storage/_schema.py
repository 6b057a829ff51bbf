"""The classes that a file may hold, and what each of their fields must be.

This is the format. A change to a name or a field here needs a new version, and a migration.
Compiled code trusts shapes, so each that it relies on is checked, here or as a model is packed.

`_checks` explains how sizes are named. Here n counts the fitted rows, m a model's centres or
features, d the columns of X, and t the columns of `coef`. The schema continues in `_results`
and `_tables`.
"""

import dataclasses
import math
import numbers
from typing import Any

import numpy as np

from nbkernels._compile import InputError
from nbkernels._iteration import Report
from nbkernels.features._rotations import Rotations
from nbkernels.features.base import FeatureMap
from nbkernels.features.exact import ExactFeatures
from nbkernels.features.jl import Projection
from nbkernels.features.kitchen_sinks import KitchenSinks
from nbkernels.features.nystrom import Nystrom
from nbkernels.gp.model import GaussianProcess
from nbkernels.kernels import base, indefinite, rules
from nbkernels.kernels.base import Kernel, Precomputed
from nbkernels.kernels.chi_squared import ChiSquared
from nbkernels.kernels.cosine import Cosine
from nbkernels.kernels.damped_cosine import DampedCosine
from nbkernels.kernels.identity import Identity
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.linear import Linear
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.periodic import Periodic
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rational_quadratic import RationalQuadratic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.table import Table
from nbkernels.kernels.tabular import Tabular
from nbkernels.kernels.tanimoto import Tanimoto
from nbkernels.kernels.wendland import Wendland
from nbkernels.losses.base import Loss
from nbkernels.losses.epsilon_insensitive import EpsilonInsensitive
from nbkernels.losses.hinge import Hinge
from nbkernels.losses.huber import Huber
from nbkernels.losses.logistic import Logistic
from nbkernels.losses.poisson import Poisson
from nbkernels.losses.quantile import Quantile
from nbkernels.losses.squared import Squared
from nbkernels.losses.squared_epsilon_insensitive import SquaredEpsilonInsensitive
from nbkernels.losses.squared_hinge import SquaredHinge
from nbkernels.models.kernel import KernelClassifier, KernelRegressor, PairwiseClassifier
from nbkernels.models.linear import LinearClassifier, LinearRegressor
from nbkernels.models.ridge import RidgeModel
from nbkernels.models.variance import Variance
from nbkernels.solvers.linear_sgd import SgdState
from nbkernels.solvers.online_ridge import OnlineRidge
from nbkernels.storage._checks import (
    BOOLEAN,
    FITTED,
    FITTED_TO_TARGETS,
    FLOATS,
    INTEGER,
    REAL,
    STRING,
    Check,
    Fields,
    Sizes,
    any_kernel,
    array,
    centers,
    either,
    indices,
    instance_of,
    is_finite,
    size,
)
from nbkernels.storage._results import RESULTS
from nbkernels.storage._tables import OF_CLASSIFIER, OF_REGRESSOR, TABLE_PARTS
from nbkernels.tables.experts import Experts
from nbkernels.tables.model import TableClassifier, TableRegressor
from nbkernels.tuning.planned_fit import PlannedClassifier, PlannedRegressor
from nbkernels.tuning.planner import Option, Plan


def _coef(value: Any, sizes: Sizes) -> bool:
    """Accept a finite vector of m, or an m x t matrix. Record () or (t,) as "target_shape"."""
    if not either(array("m"), array("m t"))(value, sizes) or not is_finite(value):
        return False
    target_shape = value.shape[1:]
    if target_shape == (0,):
        return False
    return bool(sizes.setdefault("target_shape", target_shape) == target_shape)


def _one_per_target(value: Any, sizes: Sizes) -> bool:
    """Accept a float if `coef` is a vector, and otherwise a vector of t."""
    if sizes["target_shape"] == ():
        return isinstance(value, float)
    return array("t")(value, sizes)


def _intercept(value: Any, sizes: Sizes) -> bool:
    """Accept a finite number for each target."""
    return _one_per_target(value, sizes) and is_finite(value)


def _lam(value: Any, sizes: Sizes) -> bool:
    """Accept any number that is not negative."""
    return isinstance(value, numbers.Real) and not value < 0


def _classes(value: Any, sizes: Sizes) -> bool:
    """Accept a vector with a label for each class that `coef` tells apart."""
    if not isinstance(value, np.ndarray):
        return False
    if sizes["target_shape"] == ():
        return value.shape == (2,)
    # One-against-the-rest has a column for each class, and one-against-one has one fewer.
    n_classes = sizes["t"] + 1 if sizes.get("pairwise") else sizes["t"]
    return bool(sizes["t"] > 1 and value.shape == (n_classes,))


def _pair_intercepts(value: Any, sizes: Sizes) -> bool:
    """Accept a finite intercept for each pair of classes, and record the model as "pairwise"."""
    sizes["pairwise"] = True
    return "t" in sizes and array("pairs")(value, sizes) and is_finite(value)


def _features(value: Any, sizes: Sizes) -> bool:
    """Accept None, or a map with a feature for each of the m coefficients."""
    return value is None or (isinstance(value, FeatureMap) and value.n_features == sizes["m"])


def _variance(value: Any, sizes: Sizes) -> bool:
    """Accept None, or a `Variance` for the m centres if the kernel has a formula."""
    if value is None:
        return True
    if not isinstance(value, Variance) or sizes["precomputed"]:
        return False
    value._check_rows(sizes["m"])
    return _one_per_target(value.scale, sizes)


def _inner_model(*classes: type) -> Check:
    """Accept the model inside a planned one, and take the sizes from its coefficients."""

    def check(value: Any, sizes: Sizes) -> bool:
        sizes["pairwise"] = isinstance(value, PairwiseClassifier)
        sizes["inner"] = value
        coef = getattr(value, "coef", None)
        return isinstance(value, classes) and _coef(coef, sizes)

    return check


def _options(value: Any, sizes: Sizes) -> bool:
    """Accept a tuple of the planner's options."""
    return isinstance(value, tuple) and all(isinstance(option, Option) for option in value)


def _is_trend(value: Any, sizes: Sizes) -> bool:
    """Whether this is a linear model on exact features of the d columns, for the same targets."""
    if not isinstance(value, LinearRegressor) or not isinstance(value.features, ExactFeatures):
        return False
    return value.features.width == sizes.get("d") and value.coef.shape[1:] == sizes["target_shape"]


def _capacity(value: Any, sizes: Sizes) -> bool:
    """Accept a positive integer that is at least the number of centres."""
    return size("capacity")(value, sizes) and value >= sizes["m"]


def _all_finite(axes: str) -> Check:
    """Accept a finite float64 array with these axes, if the rows have a column or more."""
    return lambda value, sizes: array(axes)(value, sizes) and is_finite(value) and sizes["d"] > 0


def _trends(value: Any, sizes: Sizes) -> bool:
    """Accept a tuple of a ridge model's trends."""
    return isinstance(value, tuple) and all(_is_trend(trend, sizes) for trend in value)


def _gradient_coef(value: Any, sizes: Sizes) -> bool:
    """Accept None, or a finite row for each centre of a model with one target and a formula."""
    if value is None:
        return True
    is_plain = sizes["target_shape"] == () and not sizes["precomputed"]
    return is_plain and _all_finite("m d")(value, sizes)


def _process_targets(value: Any, sizes: Sizes) -> bool:
    """Accept a finite y for each of the m centres, of which there must be one or more."""
    return _coef(value, sizes) and sizes["m"] > 0


def _process_coef(value: Any, sizes: Sizes) -> bool:
    """Accept coefficients in the shape of the targets, or with no rows."""
    is_empty = isinstance(value, np.ndarray) and value.shape == (0, *sizes["target_shape"])
    return is_empty or _coef(value, sizes)


def _variances(value: Any, sizes: Sizes) -> bool:
    """Accept a variance, or one for each centre."""
    is_shaped = isinstance(value, float) or array("m")(value, sizes)
    return is_shaped and is_finite(value) and bool(np.min(value) >= 0)


def _stretch(value: Any, sizes: Sizes) -> bool:
    """Accept a factor for each column; or none, if no nearest rows are used."""
    return (_all_finite("d") if sizes["uses_neighbors"] else array("none"))(value, sizes)


def _n_neighbors(value: Any, sizes: Sizes) -> bool:
    """Accept a count of up to the m centres, and record whether the model "uses_neighbors"."""
    sizes["uses_neighbors"] = bool(value)
    return INTEGER(value, sizes) and 0 <= value <= sizes["m"]


# The groups of fields that several classes share.
_FIT: Fields = {"lam": _lam, "report": instance_of(Report)}
_CLASSIFIER: Fields = {"classes": _classes, "has_probabilities": BOOLEAN, "is_multinomial": BOOLEAN}
_KERNEL_EXPANSION: Fields = {
    "kernel": any_kernel,
    "centers": centers,
    "coef": _coef,
    "intercept": _intercept,
}
_KERNEL_MACHINE: Fields = {
    **_KERNEL_EXPANSION,
    **_FIT,
    "loss": instance_of(Loss),
    "gap": REAL,
    "n_rows": size("n"),
    "support": indices("m", below="n"),
}
_LINEAR_MODEL: Fields = {
    **_FIT,
    "loss": instance_of(Loss),
    "coef": _coef,
    "intercept": _intercept,
    "features": _features,
    "gap": REAL,
    "sgd_state": instance_of(SgdState, type(None)),
}
_PLANNED_MODEL: Fields = {
    **_FIT,
    "plan": instance_of(Plan),
    "kernel": instance_of(Kernel),
    "choice": STRING,
    "exact": BOOLEAN,
    "coef": _coef,
}
_FEATURE_MAP: Fields = {"width": size("d"), "n_features": size("m")}
_KERNEL_MAP: Fields = {**_FEATURE_MAP, "kernel": instance_of(Kernel)}

_FIELDS: dict[type, Fields] = {
    **RESULTS,
    **TABLE_PARTS,
    # Models.
    RidgeModel: {
        **_KERNEL_EXPANSION,
        **_FIT,
        "variance": _variance,
        "trends": _trends,
        "gradient_coef": _gradient_coef,
        **FITTED_TO_TARGETS,
    },
    GaussianProcess: {
        "kernel": instance_of(Kernel),
        "centers": _all_finite("m d"),
        "targets": _process_targets,
        "coef": _process_coef,
        "noise": _variances,
        "intercept": _intercept,
        "intercept_variance": lambda value, sizes: type(value) is float and 0 <= value < math.inf,
        "log_likelihood": REAL,
        "is_exact": BOOLEAN,
        "report": instance_of(Report),
        "n_neighbors": _n_neighbors,
        "stretch": _stretch,
        "tightening": REAL,
        **FITTED_TO_TARGETS,
    },
    OnlineRidge: {
        "kernel": instance_of(Kernel),
        "lam": lambda value, sizes: type(value) is float and 0 <= value < math.inf,
        "centers": _all_finite("m d"),
        "targets": _all_finite("m"),
        "candidates": _all_finite("c d"),
        "capacity": _capacity,
    },
    KernelRegressor: {**_KERNEL_MACHINE, **FITTED_TO_TARGETS},
    KernelClassifier: {**_KERNEL_MACHINE, **_CLASSIFIER, **FITTED},
    PairwiseClassifier: {
        **_KERNEL_MACHINE,
        "intercept": _pair_intercepts,  # In place of the usual check.
        **_CLASSIFIER,
        "support_classes": array("m", (np.int64,)),
        **FITTED,
    },
    LinearRegressor: {**_LINEAR_MODEL, **FITTED_TO_TARGETS},
    LinearClassifier: {**_LINEAR_MODEL, **_CLASSIFIER, **FITTED},
    PlannedRegressor: {
        "model": _inner_model(RidgeModel, KernelRegressor, LinearRegressor),
        **_PLANNED_MODEL,
        **FITTED_TO_TARGETS,
    },
    PlannedClassifier: {
        "model": _inner_model(KernelClassifier, LinearClassifier),
        **_PLANNED_MODEL,
        **_CLASSIFIER,
        **FITTED,
    },
    TableRegressor: {
        "model": _inner_model(RidgeModel, KernelRegressor, LinearRegressor, Experts),
        **_PLANNED_MODEL,
        **OF_REGRESSOR,
        **FITTED_TO_TARGETS,
    },
    TableClassifier: {
        "model": _inner_model(RidgeModel, KernelClassifier, LinearClassifier, Experts),
        **_PLANNED_MODEL,
        **_CLASSIFIER,
        **OF_CLASSIFIER,
        **FITTED,
    },
    # Feature maps.
    KitchenSinks: {
        **_KERNEL_MAP,
        "variant": STRING,
        "frequencies": either(instance_of(Rotations), array("pairs d")),
        "amplitudes": array("pairs"),
        "centre": array("d"),
        **FITTED,
    },
    Nystrom: {**_KERNEL_MAP, "centers": centers, "factor": array("m m"), **FITTED},
    ExactFeatures: {**_KERNEL_MAP, "root": array("r r"), **FITTED},
    Projection: {
        **_FEATURE_MAP,
        "kind": STRING,
        "seed": INTEGER,
        "components": either(instance_of(Rotations, int), array("d m", FLOATS)),
        **FITTED,
    },
    # Parts of models and maps.
    Rotations: {
        "diagonals": array("blocks rounds size"),
        "counts": array("blocks", (np.int64,)),
        "lengths": array("m"),
    },
    Variance: {
        "exact": BOOLEAN,
        "rank": size("r"),
        "scale": either(instance_of(float), array("t")),
        "factor": array("r n"),
        "roots": array("n"),
        "ones": array("u"),
    },
    Report: {
        "converged": BOOLEAN,
        "reason": STRING,
        "iterations": INTEGER,
        "residual": REAL,
        "method": STRING,
    },
    SgdState: {
        "w": array("t m"),
        "mean_w": array("t m"),
        "b": array("t"),
        "mean_b": array("t"),
        "weights": REAL,
        "norms": REAL,
        "flatness": REAL,
        "centre": array("m"),
        "rows": INTEGER,
        "steps": INTEGER,
    },
    Plan: {"options": _options, "choice": instance_of(Option)},
    Option: {
        "stored": BOOLEAN,
        "exact": BOOLEAN,
        "fits": BOOLEAN,
        "way": STRING,
        "n_features": INTEGER,
        "seconds": REAL,
        "bytes": REAL,
    },
}

# These classes check their own fields, which are the arguments of their public constructors.
_SELF_CHECKING: tuple[type, ...] = (
    # Kernels.
    ChiSquared,
    base.Constant,
    Cosine,
    Identity,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    Precomputed,
    RationalQuadratic,
    RBF,
    Table,
    Tabular,
    Tanimoto,
    DampedCosine,
    Wendland,
    # Rules that combine kernels.
    base.Power,
    base.Product,
    base.Scaled,
    base.Sum,
    rules.Exp,
    rules.LengthScaled,
    rules.OnColumns,
    rules.Warped,
    rules.Weighted,
    # Indefinite similarities.
    indefinite.AdditiveChiSquared,
    indefinite.AnyKernel,
    indefinite.AnyMatrix,
    indefinite.AnyPower,
    indefinite.Sigmoid,
    # Losses.
    EpsilonInsensitive,
    Hinge,
    Huber,
    Logistic,
    Poisson,
    Quantile,
    SquaredEpsilonInsensitive,
    Squared,
    SquaredHinge,
)

# Every class of the format, by the name under which it is saved.
CLASSES = {cls.__name__: cls for cls in (*_FIELDS, *_SELF_CHECKING)}

# A model from version 1 takes its columns by position, predicts in float64, has no trends or
# gradients, and fits each class against the rest.
_ADDED_IN_VERSION_2 = {
    "column_names": None,
    "float32_targets": False,
    "trends": (),
    "gradient_coef": None,
    "is_multinomial": False,
}


def is_in_format(cls: type) -> bool:
    """Whether this is one of the format's classes, and not a user's that shares its name."""
    return CLASSES.get(cls.__name__) is cls


def field_names(cls: type) -> list[str]:
    """Return the names of the saved fields of a class, which are its constructor's arguments."""
    if cls in _FIELDS:
        return list(_FIELDS[cls])
    return [field.name for field in dataclasses.fields(cls) if field.init]


def _describe(value: Any) -> str:
    """Return a short description of a field's value, for an error message."""
    shape = getattr(value, "shape", ())
    return f"an array of the shape {shape}" if shape else f"{value!r:.40}"


def check_fields(cls: type, fields: dict[str, Any]) -> None:
    """Refuse fields that are not those of the class, or that do not fit each other."""
    expected = set(field_names(cls))
    unknown = set(fields) - expected
    missing = expected - set(fields)
    # A user's class may have gained fields since. Its constructor objects if they lack a default.
    if unknown or (missing and is_in_format(cls)):
        raise InputError(f"{cls.__name__} takes {sorted(expected)}, not {sorted(fields)}")
    sizes: Sizes = {}
    for name, check in _FIELDS.get(cls, {}).items():
        if not check(fields[name], sizes):
            raise InputError(
                f"{cls.__name__}.{name} is {_describe(fields[name])}, against its other fields or "
                "the format's limits"
            )


def migrated_from_version_1(cls: type, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an object from version 1, with those that version 2 added."""
    names = field_names(cls)
    defaults = {name: value for name, value in _ADDED_IN_VERSION_2.items() if name in names}
    return {**defaults, **fields}
