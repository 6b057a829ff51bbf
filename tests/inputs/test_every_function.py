"""Awkward input, through every public function that takes rows."""

import inspect
import warnings

import numpy as np
import pytest
import scipy.sparse

import nbkernels as nbk
from tests.inputs.test_inputs import layouts

RBF = nbk.RBF(0.3)
X = np.float64(np.random.default_rng(0).random((40, 6)) < 0.5)
y = X[:, 0] + 0.0
SINKS = nbk.fit_kitchen_sinks(X, RBF, n_features=8)
# A value for each parameter that has no default, by its name; and what some functions need besides.
ARGUMENTS = {
    **{"Y": X[::-1], "y": y, "v": y, "kernel": RBF, "features": SINKS, "lam": 0.5, "gamma": 0.3},
    **{"n_components": 2, "n_features": 8, "n_clusters": 2, "eps": 0.9, "lams": [1.0, 0.5]},
}
BESIDES = {
    "fit_autoencoder": {"epochs": 2},
    "fit_exact_features": {"kernel": nbk.Polynomial(2)},
    "fit_jl": {"n_components": 3},
    "fit_label_propagation": {"y": np.where(np.arange(40) < 9, y, -1)},
    "fit_nystrom": {"n_centers": 5},
    "fit_nystrom_ridge": {"n_centers": 5},
    "fit_recommender": {"k": 2},
    "gauss_transform": {"eps": 1e-6},
    "gp_likelihood": {"noise": 0.1},
    "hsic_test": {"permutations": 5},
    "mmd_test": {"permutations": 5},
    "fit": {"lam": 0.5},
}
ELSEWHERE = "sparse_rows", "structured_operator", "objectives", "plan", "compress"
pytestmark = pytest.mark.filterwarnings("ignore:The least error is at the bound")


def takes_rows(name):
    thing = getattr(nbk, name)
    return inspect.isfunction(thing) and {"X", "ratings"} & set(inspect.signature(thing).parameters)


NAMES = [name for name in nbk.__all__ if takes_rows(name) and name not in ELSEWHERE]


def parameters(name):
    return inspect.signature(getattr(nbk, name)).parameters


def call(name, rows, count=None, **changes):
    """With the first `count` rows of the other data."""
    needed = [
        key for key, p in parameters(name).items() if p.default is p.empty and key != "options"
    ]
    given = {key: ARGUMENTS.get(key, rows) for key in needed} | BESIDES.get(name, {})
    given |= {key: given[key][:count] for key in ("y", "Y", "v") if key in given}
    return getattr(nbk, name)(**given | changes)


def numbers(result):
    """What a result says, as one vector."""
    if isinstance(result, dict):
        return numbers(list(result.values()))
    if isinstance(result, list | tuple):
        return np.concatenate([numbers(part) for part in result])
    for method in "decision_function", "predict", "log_density", "transform", "query", "recommend":
        if hasattr(result, method):
            return numbers(getattr(result, method)(X))
    if isinstance(result, nbk.Operator):
        return result @ np.ones(result.size)
    for field in "null", "linkage", "labels", "embedding", "correlations", "errors":
        if hasattr(result, field):
            return numbers(getattr(result, field))
    return np.ravel(getattr(result, "bytes", result)).astype(float)


@pytest.mark.parametrize("name", NAMES)
def test_every_layout_gives_the_clean_result_and_is_left_alone(name, tmp_path):
    expected = numbers(call(name, given := X.copy()))
    assert np.array_equal(given, X)
    for given in layouts(X, tmp_path):
        np.testing.assert_allclose(numbers(call(name, given)), expected, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_a_nan_is_located(name):
    spoiled = X.copy()
    spoiled[3, 1] = np.nan
    takes_gaps = name == "fit"  # Unless it is given a kernel.
    for form in np.array, scipy.sparse.coo_array:
        with pytest.raises(ValueError, match=r"(X|ratings) has a NaN or an infinity in row 3"):
            call(name, form(spoiled), **{"kernel": RBF} if takes_gaps else {})
    for key in {"y", "v", "sample_weight", "Y"} & set(parameters(name)):
        with pytest.raises(ValueError, match=f"{key} has a NaN or an infinity in row 3"):
            call(name, X, **{key: spoiled if key == "Y" else spoiled[:, 1]})


@pytest.mark.parametrize("name", NAMES)
def test_mismatches_and_negative_parameters_are_named(name):
    for key in {"y", "v", "sample_weight"} & set(parameters(name)):
        with pytest.raises(ValueError, match=f"^{key} "):
            call(name, X, **{key: y[1:] + 1})
    for key in {"lam", "gamma", "eps", "tol", "seed", "max_iter", "k"} & set(parameters(name)):
        with pytest.raises(ValueError, match=key):
            call(name, X, **{key: -2})
    result = call(name, X)
    for method in {"predict", "transform", "query", "recommend"} & set(dir(result)):
        with pytest.raises(ValueError, match="5 columns"):
            getattr(result, method)(X[:, :5])
        assert numbers(getattr(result, method)(X[:0])).size == 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", [X[:0], X[:1], X[:2], np.ones((40, 6))], ids=len)
def test_few_or_equal_rows_give_finite_numbers_or_an_error_of_ours(name, rows):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nbk.ConvergenceWarning)
        try:
            found = numbers(call(name, rows, len(rows)))
        except ValueError as error:
            found = error
    assert type(found).__module__.startswith("nbkernels") or not np.isnan(found).any()
