"""A program that follows a released manual keeps working.

`released_api.json` has each name, import path, member and signature in the manual of 0.1.0.
A release may add to them: a member anywhere, and a parameter that has a default and displaces none.
"""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import pytest

RELEASED = json.loads(Path(__file__).with_name("released_api.json").read_text())


def found_at(path):
    module, name = path.split(":")
    thing = importlib.import_module(module)
    for part in name.split("."):
        thing = getattr(thing, part)
    return thing


def parameters_of(function):
    """Each public parameter as it is written, such as "lam=0.0"; "*" precedes the keyword-only."""
    written = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self" or parameter.name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        written.append(str(parameter.replace(annotation=parameter.empty)))
    return written


def positional(parameters):
    return parameters[: parameters.index("*")] if "*" in parameters else parameters


def members_of(cls):
    """Its public fields and attributes. A named tuple's fields come first, in their order."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = [*getattr(cls, "_fields", ()), *(field.name for field in fields), *dir(cls)]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


@pytest.mark.parametrize("path", RELEASED["signatures"])
def test_every_released_call_still_binds(path):
    released = RELEASED["signatures"][path].split("; ") if RELEASED["signatures"][path] else []
    current = parameters_of(found_at(path))
    assert positional(current)[: len(positional(released))] == positional(released)
    assert set(released) - {"*"} <= set(current)
    assert all("=" in added or added.startswith("*") for added in set(current) - set(released))


@pytest.mark.parametrize("path", RELEASED["members"])
def test_every_released_member_is_still_there(path):
    cls = found_at(path)
    released = RELEASED["members"][path].split()
    assert set(released) <= set(members_of(cls))
    if issubclass(cls, tuple):  # Users unpack these.
        assert list(cls._fields) == released


# Numba pickles these by module and name into the caches of users' own functions. If one moved, such
# a cache would fail to load after an upgrade, where it should be refreshed.
PICKLED = [
    "cluster._lloyd:Partition",
    "cluster.kernel_kmeans:Clusters",
    "neighbors.index:Neighbors",
    "neighbors.index:Within",
    "neighbors.outliers:Ratios",
    "neighbors.propagation:Harmonic",
    "neighbors.recommender:Ranking",
    "reduction.autoencoder:Weights",
    "reduction.kernel_cca:Pairs",
    "reduction.kernel_pca:Components",
    "reduction.mds:Placement",
    "reduction.pca:Directions",
    "solvers._problem:Fit",
    "solvers.duality:Objectives",
    "solvers.linear_sgd:SgdFit",
    "solvers.linear_sgd:SgdState",
    "solvers.ridge_model:RidgeFit",
    "tuning.leave_one_out:LeaveOneOut",
    "_compile.cache:board",
    "_compile.record_layout:RecordType",
    "_compile.static:StaticType",
    "_compile.formula.nodes:Node",
    "_compile.formula.point_code:Variant",
    "_compile.formula.point_code:Pair",
    "_compile.processor:TileShape",
]


@pytest.mark.parametrize("path", PICKLED)
def test_what_users_caches_name_is_still_there(path):
    assert found_at(f"nbkernels.{path}").__module__ == f"nbkernels.{path.split(':')[0]}"
