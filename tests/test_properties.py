"""What must not matter to any fit. Each property runs over every entry of `every_fit.FITS`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import nbkernels as nbk
from tests.every_fit import COLUMNS, FITS, NAMES, ROWS, problem

pytestmark = pytest.mark.filterwarnings("ignore:No label is found for 1 rows")


def over_fits(name, applies=lambda fit: True):
    """Run a property on a few seeded problems, for each fit that is not exempt from it."""
    chosen = {key: fit for key, fit in FITS.items() if applies(fit) and name not in fit.exempt}

    def decorate(test):
        seeded = settings(max_examples=3, phases=[Phase.generate])(
            given(seed=st.integers(0, 999))(test)
        )
        return pytest.mark.parametrize("fit", chosen.values(), ids=chosen.keys())(seeded)

    return decorate


def result(fit, data, rows=None):
    """The fit's numbers. If they are about the fitted rows, then about these, in this order."""
    numbers = np.float64(fit.read(fit.make(data), data))
    return numbers[np.ix_(rows, rows)] if fit.of_pairs and rows is not None else numbers


def assert_same(fit, found, expected):
    assert np.isfinite(expected).all()
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=fit.tolerance * np.ptp(expected))


def with_rows(data, rows):
    return data._replace(X=data.X[rows], y=data.y[rows], labels=data.labels[rows])


def converted(data, convert):
    return data._replace(X=convert(data.X), queries=convert(data.queries))


def test_the_list_has_every_public_fit():
    public = {name for name in nbk.__all__ if name.split("_")[0] == "fit"}
    assert {key.split("/")[0] for key in FITS} == public


@over_fits("permuted rows")
def test_the_order_of_rows(fit, seed):
    data, order = problem(seed), np.random.default_rng(seed).permutation(ROWS)
    assert_same(fit, result(fit, with_rows(data, order)), result(fit, data, order))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
@over_fits("permuted columns")
def test_the_order_of_named_columns_even_after_saving(fit, frame, tmp_path_factory, seed):
    data = problem(seed)
    named = converted(data, lambda X: frame(dict(zip(NAMES, X.T, strict=True))))
    order = np.roll(NAMES, 1 + seed % (COLUMNS - 1)).tolist()
    reordered = named._replace(queries=named.queries[order])
    model, path = fit.make(named), tmp_path_factory.mktemp("saved") / "model.nbk"
    nbk.save(model, path)
    for either in model, nbk.load(path):
        assert_same(fit, fit.read(either, reordered), result(fit, data))


@over_fits("shifted X")
def test_an_offset_of_the_rows(fit, seed):
    data = problem(seed)
    offset = 2.0**30 * np.array([1, 0, -3, 1 / 1024])
    assert_same(fit, result(fit, converted(data, lambda X: X + offset)), result(fit, data))


@over_fits("shifted y", lambda fit: fit.regresses)
def test_the_units_and_the_origin_of_the_targets(fit, seed):
    data = problem(seed)
    expected = result(fit, data)
    shifted = converted(data, np.float32)._replace(y=data.y + 2.0**30)
    assert_same(fit, result(fit, shifted) - 2.0**30, expected)
    if fit is not FITS["fit_sdca/svr"]:  # With any loss but the squared, lam has y's units.
        for unit in 1e-6, 1e6:
            assert_same(fit, result(fit, data._replace(y=unit * data.y)) / unit, expected)


@over_fits("float32")
def test_the_float_type(fit, seed):
    data = problem(seed)
    assert_same(fit, result(fit, converted(data, np.float32)), result(fit, data))


@over_fits("sparse")
def test_sparse_against_dense(fit, seed):
    data = converted(problem(seed), lambda X: np.where(np.abs(X) < 0.2, 0, X))
    assert_same(fit, result(fit, converted(data, scipy.sparse.csr_array)), result(fit, data))


@over_fits("weight of 2", lambda fit: fit.weighted)
def test_a_weight_of_2_against_a_repeated_row(fit, seed):
    data, weights = problem(seed), np.random.default_rng(seed).integers(1, 3, ROWS)
    repeated = with_rows(data, np.r_[:ROWS, np.flatnonzero(weights == 2)])
    expected = result(fit, repeated, np.arange(ROWS))
    assert_same(fit, result(fit, data._replace(weights=weights)), expected)


@over_fits("weight of 0", lambda fit: fit.weighted)
def test_a_weight_of_0_against_a_dropped_row(fit, seed):
    data, kept = problem(seed), np.random.default_rng(seed).random(ROWS) < 0.7
    X, y = np.where(kept[:, None], data.X, 9999.0), np.where(kept, data.y, -9999.0)
    found = result(fit, data._replace(X=X, y=y, weights=1.0 * kept), np.flatnonzero(kept))
    assert_same(fit, found, result(fit, with_rows(data, kept)))


def with_far_row(data, distance, y):
    """The data, with one more row that has a sentinel in its first cell."""
    longer = with_rows(data, np.r_[:ROWS, 0])
    longer.X[-1, 0] = distance
    longer.y[-1] = y
    return longer


@over_fits("far row")
def test_one_far_row(fit, seed):
    data = problem(seed)
    # A far row is predicted by the intercept alone. With that as its target, it has no pull.
    y = float(getattr(fit.make(data), "intercept", 0.0))
    found = result(fit, with_far_row(data, 1e12, y), np.arange(ROWS))
    assert_same(fit, found, result(fit, data))


@over_fits("", lambda fit: "intercept" in fit.exempt.get("far row", ""))
def test_how_far_a_far_row_is(fit, seed):
    nearer, farther = (with_far_row(problem(seed), distance, 0.0) for distance in (9999, 1e12))
    assert_same(fit, result(fit, farther), result(fit, nearer))


@over_fits("far query", lambda fit: not fit.of_pairs and fit.read.__name__ != "<lambda>")
def test_one_far_query(fit, seed):
    data = problem(seed)
    queries = np.vstack([[1e6, 0, 0, 0], data.queries])
    found = result(fit, data)
    with_far = np.float64(fit.read(fit.make(data), data._replace(queries=queries)))[1:]
    assert_same(fit, with_far[:, 1:] if with_far.shape != found.shape else with_far, found)
