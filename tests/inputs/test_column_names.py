"""Frames: columns are matched by name wherever two tables meet, and errors name the column."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nbkernels as nbk
from nbkernels.sklearn import SVC, KernelPCA, KernelRidge, Nystroem, RBFSampler
from tests.every_fit import FITS, NAMES, RBF, problem

X, y, LABELS, QUERIES, _ = problem(0)
BACKWARDS = NAMES[::-1]
TAKE_A_TABLE = (
    *("predict", "decision_function", "predict_proba", "pair_scores", "gradient", "transform"),
    *("predict_variance", "error_bars", "query", "recommend", "kernel_error", "distortion"),
)
TAKE_A_ROW = (
    *("predict_one", "decision_one", "gradient_one", "predict_variance_one", "transform_one"),
    *("query_one", "recommend_one"),
)
MODELS = {key: fit for key, fit in FITS.items() if not fit.of_pairs}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def frame(request):
    return lambda rows: request.param(dict(zip(NAMES, rows.T, strict=True)))


def outcome(method, argument):
    """What a method gives, or the message with which this model refuses it."""
    try:
        return method(argument)
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("fit", MODELS.values(), ids=MODELS.keys())
def test_every_method_matches_by_name_and_names_what_is_missing(fit):
    table, queries = pd.DataFrame(X, columns=NAMES), pd.DataFrame(QUERIES, columns=NAMES)
    model = fit.make(problem(0)._replace(X=table, queries=queries))
    other = queries[BACKWARDS].assign(note="an extra column")
    assert model.column_names == tuple(NAMES)
    for name in set(TAKE_A_TABLE) & set(dir(model)):
        method = getattr(model, name)
        np.testing.assert_equal(outcome(method, other), outcome(method, QUERIES))
        with pytest.raises(ValueError, match="lacks the column 'price'"):
            method(other.drop(columns="price"))
    for name in set(TAKE_A_ROW) & set(dir(model)):
        method = getattr(model, name)
        np.testing.assert_equal(outcome(method, other.iloc[3]), outcome(method, QUERIES[3]))


@pytest.mark.parametrize(
    "function",
    [
        lambda A, B: nbk.gram(RBF, A, B),
        lambda A, B: nbk.gram(Y=B, X=A, kernel=RBF),
        lambda A, B: nbk.matvec(RBF, A, B, y[:12]),
        lambda A, B: nbk.kernel_distances(RBF, A, B),
        lambda A, B: nbk.gauss_transform(A, B, y[:12], gamma=0.3),
        lambda A, B: nbk.mmd_test(A, B, permutations=9).statistic,
        lambda A, B: nbk.fit_nystrom(A, RBF, centers=B).transform(X),
        lambda A, B: nbk.fit_nystrom_ridge(A, y, RBF, lam=1, centers=B).predict(X),
        lambda A, B: nbk.fit_kernel_pca(A, RBF, n_components=2, centers=B).transform(X),
        lambda A, B: nbk.fit_neighbors(A).within(X=B, radius=1.0).distances,
        lambda A, B: nbk.fit_knn_regressor(A, y).index.query(B).indices,
        lambda A, B: nbk.fit(A, y, RBF).model.predict(B),
        lambda A, B: nbk.sdca_path(A, LABELS, RBF, [1, 2])[1].decision_function(B),
        lambda A, B: nbk.fit_kernel_cca(X, A, RBF, n_components=1, lam=1).y.transform(B),
        lambda A, B: pickle.loads(pickle.dumps(nbk.fit_pca(A, n_components=2))).transform(B),
        lambda A, B: nbk.fit_feature_ridge(
            B, y[:12], nbk.fit_kitchen_sinks(A, RBF, n_features=8), lam=1
        ).predict(X),
        lambda A, B: nbk.fit_linear_sgd(
            B, LABELS[:12], lam=1, start=nbk.fit_linear_sgd(A, LABELS, lam=1)
        ).decision_function(X),
        lambda A, B: KernelRidge().fit(A, y).model_.predict(B),
        lambda A, B: SVC().fit(A, LABELS).model_.decision_function(B),
        lambda A, B: KernelPCA(2).fit(A).model_.transform(B),
        lambda A, B: Nystroem(n_components=5, random_state=0).fit(A).model_.transform(B),
        lambda A, B: RBFSampler(n_components=5, random_state=0).fit(A).model_.transform(B),
    ],
)
def test_wherever_two_tables_meet(function, frame):
    found = function(frame(X), frame(QUERIES)[BACKWARDS])
    np.testing.assert_allclose(found, function(X, QUERIES), atol=1e-9)
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        function(frame(X), frame(QUERIES)[NAMES[1:]])


def test_two_samples_must_have_the_same_columns(frame):
    with pytest.raises(ValueError, match="X lacks the column 'age'"):
        nbk.gram(RBF, frame(X)[NAMES[1:]], frame(X))


def test_an_array_on_either_side_goes_by_position(frame):
    expected = nbk.fit_ridge(X, y, RBF, lam=1).predict(QUERIES[:, ::-1])
    assert np.allclose(nbk.fit_ridge(frame(X), y, RBF, lam=1).predict(QUERIES[:, ::-1]), expected)
    assert np.allclose(nbk.fit_ridge(X, y, RBF, lam=1).predict(frame(QUERIES)[BACKWARDS]), expected)


def test_numbers_are_names_too_and_repeated_names_are_ambiguous():
    model = nbk.fit_ridge(pd.DataFrame(X), y, RBF, lam=1)
    assert np.array_equal(model.predict(pd.DataFrame(X)[[3, 1, 0, 2]]), model.predict(X))
    twice = pd.DataFrame(X, columns=list("abba"))
    model = nbk.fit_ridge(twice, y, RBF, lam=1)
    assert np.array_equal(model.predict(twice), model.predict(X))
    with pytest.raises(ValueError, match="several columns are called 'a', 'b'"):
        model.predict(twice.iloc[:, [1, 0, 2, 3]])


DAYS = [datetime.datetime(2020, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    ("library", "column", "message"),
    [
        (pd, ["1", "two", "3"], "text in row 1 of the column 'odd'"),
        (pl, ["one", "two", "three"], "text in row 0 of the column 'odd'"),
        (pd, pd.Categorical(["a", "b", "a"]), "text in row 0 of the column 'odd'"),
        (pd, pd.array([1, None, 3], "Int64"), "row 1 of the column 'odd'"),
        (pd, [1.0, 2.0, np.nan], "NaN or an infinity in row 2 of the column 'odd'"),
        (pl, [1.0, None, 3.0], "NaN or an infinity in row 1 of the column 'odd'"),
        (pd, DAYS, "times in the column 'odd'"),
        (pl, DAYS, "times in the column 'odd'"),
        (pl, [day.date() for day in DAYS], "times in the column 'odd'"),
        (pd, [day.date() for day in DAYS], "a date in row 0 of the column 'odd'"),
        (pd, pd.to_timedelta([1, 2, 3], "D"), "times in the column 'odd'"),
    ],
)
def test_an_error_names_the_column_and_the_cause(library, column, message):
    table = library.DataFrame({"fine": [0.5, 1.5, 2.5], "odd": column})
    for fit in lambda X, y: nbk.fit(X, y, RBF), KernelRidge().fit, lambda X, y: nbk.gram(RBF, X):
        with pytest.raises(ValueError, match=message):
            fit(table, y[:3])
