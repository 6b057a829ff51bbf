"""`fit` does not guess wrongly: about the task, the columns' scales, or an approximation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.metrics import r2_score

import nbkernels as nbk
from nbkernels.gp.starts import spread_of

X = np.random.default_rng(0).standard_normal((300, 2))
ROW = np.arange(300)


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (np.array(["a", "b", "c"])[ROW % 3], nbk.PlannedClassifier),
        (X[:, 0] > 0, nbk.PlannedClassifier),
        (ROW % 2 * 2.5, nbk.PlannedClassifier),
        (pd.Series(ROW % 78, dtype="category"), nbk.PlannedClassifier),
        (
            pl.Series(np.array(["a", "b", "c"])[ROW % 3], dtype=pl.Categorical),
            nbk.PlannedClassifier,
        ),
        (pd.DataFrame({"y": ROW % 78}, dtype="category"), nbk.PlannedClassifier),
        (ROW % 3 / 2, nbk.PlannedRegressor),
        (pl.Series(X[:, 0].round(1)).cast(pl.Decimal(10, 1)), nbk.PlannedRegressor),
        (np.round(1000 * X[:, 0]).astype(int), nbk.PlannedRegressor),
        (np.c_[ROW % 3, ROW % 4], nbk.PlannedRegressor),
    ],
)
def test_the_task_follows_from_y_where_that_is_clear(y, kind):
    assert isinstance(nbk.fit(X, y), kind)


@pytest.mark.parametrize("y", [ROW % 7 * 10, ROW % 78, ROW % 5 * 1.0, list(ROW % 3)])
def test_whole_numbers_that_could_be_either_ask_for_the_task(y):
    with pytest.raises(ValueError, match='counts or classes: pass task="regression"'):
        nbk.fit(X, y)
    assert nbk.fit(X, y, task="regression").predict(X).mean() == pytest.approx(np.mean(y))
    assert isinstance(nbk.fit(X, y, loss="squared"), nbk.PlannedRegressor)
    assert np.array_equal(nbk.fit(X, y, task="classification").classes, np.unique(y))


def test_a_task_must_be_known_and_agree_with_the_loss():
    with pytest.raises(ValueError, match='task must be "regression" or "classification"'):
        nbk.fit(X, ROW, task="counts")
    with pytest.raises(ValueError, match='task is "regression", and the loss Hinge'):
        nbk.fit(X, ROW % 2, task="regression", loss="hinge")


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("levels", [5, 100])
def test_scaling_does_not_depend_on_the_share_of_zeros(levels, form, rng):
    numbers, level = rng.standard_normal((1500, 2)), rng.integers(levels, size=1500)
    y = np.sin(numbers[:, 0]) + numbers[:, 1] + rng.standard_normal(levels)[level]
    table = form(np.c_[numbers[:, 0], 5e4 + 1e4 * numbers[:, 1], np.eye(levels)[level]])
    assert r2_score(y[1000:], nbk.fit(table[:1000], y[:1000]).predict(table[1000:])) > 0.98


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize(
    ("kernel", "scale", "finding"),
    [
        (nbk.Matern(), 1e5, "unrelated to every other"),
        (3 * nbk.RBF() + 1, 1e3, "unrelated to every other"),
        (nbk.RBF(), 5e-4, "all rows alike"),
        (nbk.Linear(), 1e-5, "all rows alike"),
    ],
)
def test_a_named_kernel_at_a_useless_scale_is_refused(kernel, scale, finding, n, rng):
    rows = rng.standard_normal((n, 5))
    rows[: n // 5] = rows[-n // 5 :]  # Copies are no sign that the kernel relates rows.
    with pytest.raises(ValueError, match=f"{finding}.* lie about .* LengthScaled"):
        nbk.fit(scale * rows, rows[:, 0], kernel)
    model = nbk.fit(scale * rows, rows[:, 0], nbk.LengthScaled(kernel, 2 * scale))
    assert r2_score(rows[:, 0], model.predict(scale * rows)) > 0.9


def test_very_many_columns_are_not_taken_for_a_useless_scale(rng):
    rows, labels = rng.standard_normal((30, 100_000), np.float32), np.arange(30) % 2
    rows[:, :1000] += labels[:, None]
    assert np.array_equal(nbk.fit(rows[:20], labels[:20], nbk.Linear()).predict(rows), labels)


@pytest.mark.parametrize("of_twelve", [2, 5])
def test_sentinels_do_not_set_a_columns_scale(of_twelve):
    is_sound = of_twelve <= ROW % 12
    spoiled = np.where(~is_sound[:, None] & [True, False], -9999, X)
    assert spread_of(spoiled) == pytest.approx([1, 1], rel=0.15)
    table = nbk.fit(spoiled[::2], X[::2, 0])
    assert r2_score(X[is_sound, 0], table.predict(X[is_sound])) > 0.98
    wide = scipy.sparse.csr_array(np.c_[spoiled, np.zeros((len(X), 1000))])
    assert nbk.fit(wide, X[:, 0]).kernel.length_scales[:2] == pytest.approx([1, 1], rel=0.15)


@pytest.mark.parametrize("classify", [False, True])
def test_an_approximation_is_kept_only_if_it_loses_little(classify, rng):
    times, kernel = rng.uniform(0, 1000, (12_000, 1)), nbk.Matern(1.5, 3)
    signal = np.sin(times[:, 0])
    y = signal > 0 if classify else signal + 0.1 * rng.standard_normal(12_000)
    loss = "hinge" if classify else "squared"
    assert not nbk.plan(12_000, 1, kernel, loss=loss, n_centers=50).choice.exact
    model = nbk.fit(times, y, kernel, n_centers=50)
    assert model.exact
    assert np.mean((model.predict(times) - 1.0 * y) ** 2) < 0.03
    assert not nbk.fit(
        times / 100, times[:, 0] > 500 if classify else y, kernel, lam=1.0, n_centers=50
    ).exact
