import pickle

import numpy as np
import pytest
from numba import njit
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss

import nbkernels as nbk
from nbkernels._inputs import backend_for
from nbkernels._iteration import new_control
from nbkernels.tables import solving, table_fit
from nbkernels.tables.experts import cut_into_cells
from tests.tables.frames import noisy, raw_table, rmse

FRAME, TRUTH = raw_table(400)
NEW, NEW_TRUTH = raw_table(2000, seed=1)
Y = noisy(TRUTH)
GRADES = np.array(["low", "middle", "high"])[np.digitize(Y, [0.5, 2.5])]


@pytest.fixture(scope="module")
def model():
    return nbk.fit(FRAME, Y)


def test_the_tabular_kernel_is_its_definition(rng):
    X = 2 * rng.random((20, 3))
    rates, effects = rng.random((2, 3))
    gaps = np.minimum(np.abs(X[:, None] - X), 1)
    expected = np.exp(-gaps @ rates) + (1 - gaps) @ effects
    assert nbk.gram(nbk.Tabular(rates, effects), X) == pytest.approx(expected)


@pytest.mark.parametrize("load", [load_diabetes, load_breast_cancer, load_digits])
def test_it_beats_boosted_trees_on_real_tables(load):
    X, y = load(return_X_y=True)
    if load is load_diabetes:
        trees = HistGradientBoostingRegressor().fit(X[::2], y[::2])
        ours = nbk.fit(X[::2], y[::2], task="regression")
        assert rmse(ours, X[1::2], y[1::2]) < rmse(trees, X[1::2], y[1::2])
        return
    trees = HistGradientBoostingClassifier().fit(X[::2], y[::2])
    ours = nbk.fit(X[::2], y[::2], task="classification")
    losses = [log_loss(y[1::2], each.predict_proba(X[1::2])) for each in (ours, trees)]
    assert losses[0] < losses[1]


@pytest.mark.parametrize("is_logistic", [False, True])
def test_the_honest_scores_are_those_of_a_fit_without_the_row(rng, is_logistic):
    X = rng.standard_normal((80, 2))
    y = noisy(X[:, 0], deviation=1.0)
    y = np.float64(y > 0) if is_logistic else y
    weights = rng.uniform(0.5, 2, 80)
    problem = solving.Problem(X, y, weights, is_logistic, nbk.RBF(0.5), 0.3, backend_for(X))
    solution = solving.solve(problem, np.ones(2), 80, new_control(budget=1e9))
    refits = [
        solving._fit(problem.take(np.arange(80) != i), new_control(budget=1e9)) for i in range(80)
    ]
    expected = [refit._scores(X[[i]], True)[0] for i, refit in enumerate(refits)]
    in_sample = np.abs(solution.model._scores(X, True) - expected).mean()
    assert np.abs(solution.honest[0] - expected).mean() < 0.1 * in_sample


def test_error_bars_cover_where_the_noise_grows_with_y(rng):
    X = rng.random((5000, 3))
    y = np.exp(3 * X[:, 0]) * (1 + 0.1 * rng.standard_normal(5000))
    model = nbk.fit(X[:1000], y[:1000])
    X, y = X[1000:], y[1000:]
    is_covered = np.abs(model.predict(X) - y) < 1.96 * model.predict_std(X)
    for part in X[:, 0] < 0.5, X[:, 0] > 0.5:
        assert 0.91 < is_covered[part].mean() < 0.98
    low, high = model.predict_interval(X, 0.5)
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.5, abs=0.05)
    assert (model.predict_std(X, noise=False) < model.predict_std(X)).all()
    assert model.error == pytest.approx(rmse(model, X, y), rel=0.15)


@pytest.mark.parametrize(
    ("offsets", "sharpness"), [([0, 0], 1), ([0, -6], 2), ([0, 0], 20), ([0, -2, -4, 0], 3)]
)
def test_probabilities_are_near_the_true_ones(rng, offsets, sharpness):
    X = rng.standard_normal((5000, 4))
    truth = softmax(sharpness * X[:, : len(offsets)] + offsets, axis=1)
    y = (rng.random((5000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    model = nbk.fit(X[:1000], y[:1000], task="classification")
    probabilities = model.predict_proba(X[1000:])
    assert log_loss(y[1000:], probabilities) < log_loss(y[1000:], truth[1000:]) + 0.04
    assert probabilities.mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.02)
    assert np.array_equal(model.predict(X[1000:]), probabilities.argmax(axis=1))


def test_rows_entered_twice_and_rows_without_weight_change_nothing(model):
    expected = model.predict(NEW[:50])
    twice = nbk.fit(
        FRAME.iloc[np.r_[:400, :400]].assign(id=np.arange(800).astype(str) + "a"), np.r_[Y, Y]
    )
    assert twice.predict(NEW[:50]) == pytest.approx(expected, abs=1e-3)
    assert twice.error == pytest.approx(model.error, rel=1e-3)
    for weight in 0.0, 1e-9:
        spoiled = np.where(np.arange(400) % 4 == 0, 50.0, Y)
        weighted = nbk.fit(FRAME, spoiled, sample_weight=np.where(spoiled == Y, 1e3, weight))
        assert rmse(weighted, NEW, NEW_TRUTH) < 0.2
        assert weighted.predict_std(NEW[:50]).mean() < 0.4


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_units_of_y_do_not_matter(model, scale):
    scaled = nbk.fit(FRAME, np.c_[scale * Y, Y], task="regression")
    assert scaled.predict(NEW[:50]) / [scale, 1] == pytest.approx(
        np.c_[model.predict(NEW[:50])].repeat(2, 1), abs=0.1
    )
    deviations = scaled.predict_std(NEW[:50])
    assert deviations[:, 0] / scale == pytest.approx(deviations[:, 1])


@pytest.mark.parametrize("n", [1, 2, 30])
def test_few_rows_and_a_constant_y_give_a_sound_model(n):
    model = nbk.fit(FRAME[:n], Y[:n], task="regression")
    assert np.isfinite(model.predict_std(NEW[:5])).all()
    assert n < 30 or rmse(model, NEW, NEW_TRUTH) < 0.6 * NEW_TRUTH.std()
    assert "relevance" in str(model)
    assert nbk.fit(FRAME[:n], np.full(n, 2.5)).predict(NEW[:5]) == pytest.approx(2.5)


def test_what_is_named_is_used_as_named(model):
    assert nbk.fit(FRAME, Y, lam=0.37).lam == 0.37
    svm = nbk.fit(FRAME, GRADES, loss="hinge")
    assert type(svm.model) is nbk.PairwiseClassifier
    assert (
        np.mean(
            svm.predict(NEW)
            == np.array(["low", "middle", "high"])[np.digitize(NEW_TRUTH, [0.5, 2.5])]
        )
        > 0.85
    )
    robust = nbk.fit(FRAME, Y, loss="epsilon_insensitive")
    assert type(robust.model.loss) is nbk.EpsilonInsensitive
    assert rmse(robust, NEW, NEW_TRUTH) < 0.25
    with pytest.raises(ValueError, match="default loss"):
        robust.predict_std(NEW)


@pytest.mark.parametrize(("deviation", "low", "high"), [(1e-3, 0, 1e-3), (2.0, 0.5, 100)])
def test_lam_is_learned_for_a_named_kernel(rng, deviation, low, high):
    X = rng.random((2000, 2))
    model = nbk.fit(X, noisy(np.sin(6 * X[:, 0]), deviation=deviation), nbk.RBF(5.0))
    assert model.kernel == nbk.RBF(5.0)
    assert low < model.lam < high


def test_it_says_what_it_learned(model):
    assert set(list(model.relevance)[:2]) == {"income", "tree"}
    assert model.relevance["noise"] < 0.005
    assert model.relevance["id"] == 0
    text = str(model)
    for part in "Regression, on 400 rows of 8 columns", "RMSE 0.2", "income", "empty: id":
        assert part in text
    levels, means = model.effect("tree")
    assert list(levels) == ["ash", "elm", "oak"]
    assert means - means[1] == pytest.approx([-1, 0, 1.5], abs=0.1)
    with pytest.raises(ValueError, match="no column 'height'"):
        model.effect("height")


def test_the_plots_show_the_columns(model):
    from matplotlib.figure import Figure

    bars, line, points = Figure().subplots(3)
    assert len(model.plot_relevance(bars).patches) == 8
    assert model.plot_effect("when", line).get_xlabel() == "when"
    assert len(nbk.fit(FRAME, GRADES).plot_effect("tree", points).get_legend().texts) == 3


def test_the_gradient_is_that_of_the_predictions(model):
    numbers = model.as_numbers(NEW[:20])
    step = np.eye(8)[5] * 1e-5
    slopes = (model.predict(numbers + step) - model.predict(numbers - step)) / 2e-5
    gradients = model.gradient(NEW[:20])
    assert gradients[:, 5] == pytest.approx(slopes, abs=1e-3)
    assert not gradients[:, [1, 6, 7]].any()


@njit
def _in_compiled_code(model, rows):
    return model.predict(rows), np.array([model.predict_one(row) for row in rows])


def test_compiled_code_predicts_numbers_with_gaps(model):
    for predictions in _in_compiled_code(model, model.as_numbers(NEW[:50])):
        assert predictions == pytest.approx(model.predict(NEW[:50]))
    with pytest.raises(ValueError, match="infinity"):
        _in_compiled_code(model, np.full((1, 8), np.inf))


def test_cells_share_out_the_rows(rng):
    points = np.c_[rng.standard_normal((3000, 2)), rng.integers(0, 2, 3000)]
    cells = cut_into_cells(points, np.ones(3), 256)
    assert set(cells.members.flat) == set(range(3000))
    assert 3000 / 256 / 0.6 <= len(cells.members) < 30
    assert len(cut_into_cells(np.zeros((1000, 2)), np.ones(2), 256).members) == 1


@pytest.mark.parametrize(
    "y_of",
    [
        noisy,
        lambda truth: noisy(truth) > 1.5,
        lambda truth: np.digitize(noisy(truth), [0.5, 2.5]).astype(str),
    ],
)
def test_local_experts_are_nearly_as_good_as_one_fit(monkeypatch, tmp_path, y_of):
    frame, truth = raw_table(3000)
    y = y_of(truth)
    whole = nbk.fit(frame, y)
    monkeypatch.setattr(table_fit, "_EXPERT_ROWS", 1024)
    experts = nbk.fit(frame, y)
    assert whole.exact
    assert not experts.exact
    assert experts.choice.startswith("local experts")
    assert experts.report.converged
    assert experts.error == pytest.approx(whole.error, rel=0.3)
    expected = experts._scores(NEW.pipe(experts._in_own_columns, "X"), True)
    scores = whole._scores(NEW.pipe(whole._in_own_columns, "X"), True)
    assert np.corrcoef(expected.ravel(), scores.ravel())[0, 1] > 0.97
    nbk.save(experts, tmp_path / "model")
    for copy in nbk.load(tmp_path / "model"), pickle.loads(pickle.dumps(experts)):
        assert np.array_equal(copy.predict(NEW), experts.predict(NEW))
        assert copy.predict_one(NEW.iloc[3]) == pytest.approx(experts.predict(NEW)[3])


def test_held_out_rows_are_taken_back(monkeypatch):
    frame, truth = raw_table(1500)
    whole = nbk.fit(frame, noisy(truth))
    monkeypatch.setattr(solving, "_MOST_FACTORED_ROWS", 1100)
    refitted = nbk.fit(frame, noisy(truth))
    assert len(refitted.honest_rows) < len(whole.honest_rows)
    assert refitted.predict(NEW) == pytest.approx(whole.predict(NEW), abs=0.01)


@pytest.mark.parametrize("stage", ["learning", "iterating"])
def test_a_stopped_fit_warns_and_is_still_useful(stage):
    frame, truth = raw_table(7000)
    with pytest.warns(nbk.ConvergenceWarning, match="cut short"):
        model = nbk.fit(frame, noisy(truth), callback=lambda progress: progress.stage == stage)
    assert model.report.reason == "callback"
    assert not model.exact
    assert rmse(model, NEW, NEW_TRUTH) < 0.3


def test_random_labels_of_a_wide_table_do_not_look_predictable(rng):
    X = rng.standard_normal((600, 150))
    labels = rng.random(600) < 0.5
    model = nbk.fit(X[:100], labels[:100])
    assert model.accuracy < 0.65
    assert log_loss(labels[100:], model.predict_proba(X[100:])) < 0.8
    y = rng.standard_normal(600)
    low, high = nbk.fit(X[:100], y[:100]).predict_interval(X[100:])
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.9


def test_a_new_serial_number_does_not_hide_a_copy(model):
    twice = FRAME.iloc[np.tile(np.arange(400), 2)].assign(serial=np.arange(800))
    assert nbk.fit(twice, np.tile(Y, 2)).error == pytest.approx(model.error, rel=0.1)


def test_one_heavy_row_does_not_silence_the_others(model):
    heavy = nbk.fit(FRAME, Y, sample_weight=np.r_[1e6, np.ones(399)])
    assert rmse(heavy, NEW, NEW_TRUTH) < 1.5 * rmse(model, NEW, NEW_TRUTH)


def test_a_new_gap_widens_the_error_bars(model):
    gappy = NEW.assign(income=np.nan, tree="unseen")
    low, high = model.predict_interval(gappy)
    y = noisy(NEW_TRUTH)
    assert np.mean((low < y) & (y < high)) > 0.9
