"""Fits called from compiled code give Python's models, by whichever way the call goes."""

import numba
import numpy as np
import pytest
from numba import njit, prange
from numba.experimental import jitclass
from numba.typed import List

import nbkernels as nbk
from nbkernels._compile import entry_calls

pytestmark = pytest.mark.cold

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3))
Y = np.sin(X[:, 0]) + X[:, 1]
TWO_CLASSES = np.where(Y > 0, 7, 3)
THREE_CLASSES = np.digitize(Y, [-0.5, 0.5])

FITS = {
    "ridge": (Y, lambda X, y, k, lam: nbk.fit_ridge(X, y, k, lam=lam, variance=True)),
    "ridge on columns": (X, lambda X, y, k, lam: nbk.fit_ridge(X, y, k, lam=lam)),
    "ridge by CG": (Y, lambda X, y, k, lam: nbk.fit_ridge(X, y, k, lam=lam, method="cg")),
    "SVM": (TWO_CLASSES, lambda X, y, k, lam: nbk.fit_sdca(X, y, k, lam=lam)),
    "SVM of three": (THREE_CLASSES, lambda X, y, k, lam: nbk.fit_sdca(X, y, k, lam=lam)),
    "SVR": (Y, lambda X, y, k, lam: nbk.fit_sdca(X, y, k, lam=lam, loss="epsilon_insensitive")),
    "SGD": (Y, lambda X, y, k, lam: nbk.fit_kernel_sgd(X, y, k, lam=lam, loss=nbk.Squared())),
    "Nystrom ridge": (Y, lambda X, y, k, lam: nbk.fit_nystrom_ridge(X, y, k, lam=lam, n_centers=9)),
    "linear SGD": (THREE_CLASSES, lambda X, y, k, lam: nbk.fit_linear_sgd(X, y, lam=lam)),
    "descent": (TWO_CLASSES, lambda X, y, k, lam: nbk.fit_coordinate_descent(X, y, lam=lam)),
    "sinks": (
        Y,
        lambda X, y, k, lam: nbk.fit_feature_ridge(
            X, y, nbk.fit_kitchen_sinks(X, k.left, n_features=20), lam=lam
        ),
    ),
    "Nystrom": (
        TWO_CLASSES,
        lambda X, y, k, lam: nbk.fit_feature_logistic(
            X, y, nbk.fit_nystrom(X, k, n_centers=9), lam=lam
        ),
    ),
    "JL": (
        TWO_CLASSES,
        lambda X, y, k, lam: nbk.fit_linear_sdca(
            X, y, lam=lam, features=nbk.fit_jl(X, n_components=2)
        ),
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_a_model_is_pythons(name, tmp_path):
    y, recipe = FITS[name]
    fit = njit(recipe)

    @njit
    def fit_and_predict(X, y):
        model = fit(X, y, nbk.RBF(nbk.median_gamma(X)) + 0.1 * nbk.Linear(), 0.1)
        return model, model.predict(X)

    expected = recipe(X, y, nbk.RBF(nbk.median_gamma(X)) + 0.1 * nbk.Linear(), 0.1)
    model, predictions = fit_and_predict(X, y)
    assert type(model) is type(expected)
    assert model.report == expected.report
    np.testing.assert_array_equal(model.coef, expected.coef)
    if hasattr(model, "classes"):
        predictions = model.classes[predictions]
    np.testing.assert_allclose(predictions, expected.predict(X), atol=1e-10)
    nbk.save(model, tmp_path / "model.nbk")
    np.testing.assert_allclose(nbk.load(tmp_path / "model.nbk").predict(X), predictions, atol=1e-10)


@pytest.mark.parametrize("name", ["ridge", "SVM", "sinks"])
def test_a_bad_value_in_prange_marks_only_its_own_result(name):
    y, recipe = FITS[name]
    fit = njit(recipe)

    @njit(parallel=True)
    def many(Xs, y, gammas, lams):
        converged = np.zeros(len(Xs), np.bool_)
        predictions = np.zeros((len(Xs), 2))
        for i in prange(len(Xs)):
            model = fit(Xs[i], y, nbk.RBF(gammas[i]) + nbk.Linear(), lams[i])
            converged[i] = model.report.converged
            predictions[i, 0] = model.predict(Xs[0])[0]
            predictions[i, 1] = model.predict_one(Xs[0, 0])
        return converged, predictions

    Xs = np.stack([X] * 8)
    gammas = np.ones(8)
    lams = np.ones(8)
    Xs[1, 5, 0] = np.nan
    gammas[4] = -1
    lams[6] = -1
    converged, predictions = many(Xs, y, gammas, lams)
    assert np.flatnonzero(~converged).tolist() == [1, 4, 6]
    np.testing.assert_allclose(predictions[converged], predictions[0, 0])
    np.testing.assert_array_equal(predictions[~converged], -1 if name == "SVM" else np.nan)


def test_an_error_outside_prange_is_pythons():
    with pytest.raises(ValueError, match=r"lam must not be negative, not -1\.0"):
        njit(FITS["ridge"][1])(X, Y, nbk.RBF(), -1.0)


def test_models_are_kept_in_a_typed_list_and_a_jitclass():
    example = nbk.fit_ridge(X, Y, nbk.RBF(), lam=1.0)

    @jitclass([("model", numba.typeof(example))])
    class Surrogate:
        def __init__(self, model):
            self.model = model

        def refit(self, X, y, gamma):
            self.model = nbk.fit_ridge(X, y, nbk.RBF(gamma), lam=1.0)

    @njit
    def history(surrogate, X, y):
        models = List()
        for gamma in 0.5, 2.0:
            models.append(surrogate.model)
            surrogate.refit(X, y, gamma)
        return models

    surrogate = Surrogate(example)
    models = [*history(surrogate, X, Y), surrogate.model]
    assert models[0] is example
    for model, gamma in zip(models, [1.0, 0.5, 2.0], strict=True):
        expected = nbk.fit_ridge(X, Y, nbk.RBF(gamma), lam=1.0)
        np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-12)


def test_bandwidth_rules():
    rules = njit(
        lambda X: (nbk.scale_gamma(X), nbk.median_gamma(X), nbk.median_distance(X, norm=1))
    )
    for rows in X, RNG.standard_normal((1100, 2)):
        assert rules(rows) == rules.py_func(rows)


MATRIX = X @ X.T + np.eye(60)


@njit
def product(v):
    return MATRIX @ v


def test_conjugate_gradients_on_a_users_product_move_to_machine_code(monkeypatch):
    expected = np.linalg.solve(MATRIX + 2 * np.eye(60), Y)
    for function in product, product.py_func:
        np.testing.assert_allclose(
            nbk.solve_cg(function, Y, lam=2, tol=1e-12).x, expected, atol=1e-9
        )

    monkeypatch.setattr(entry_calls, "_CALLS_BEFORE_COMPILING", 2)
    entry_calls._calls.clear()
    solve = njit(lambda b: nbk.solve_cg(product, b, lam=2, tol=1e-12).x)
    for _ in range(5):
        np.testing.assert_allclose(solve(Y), expected, atol=1e-9)
    assert entry_calls._calls.total() <= 2
    with pytest.raises(ValueError, match="raised an exception"):
        solve(Y[:5])
    with pytest.raises(ValueError, match="must return a vector of 60"):
        nbk.solve_cg(lambda v: v[1:], Y)


@njit
def shifted_product(v, A, shift):
    return A @ v + shift * v


def test_a_product_takes_data_from_its_caller():
    solve = njit(lambda A, b: nbk.solve_cg(shifted_product, b, args=(A, 2), tol=1e-12).x)
    expected = np.linalg.solve(MATRIX + 2 * np.eye(60), Y)
    for function in solve, solve.py_func:
        np.testing.assert_allclose(function(MATRIX, Y), expected, atol=1e-9)


def test_a_cached_caller_runs_again_without_compiling(programs):
    program = """
        import numpy as np, nbkernels as nbk
        from numba import njit
        from numba.core import event

        @njit
        def double(v):
            return 2 * v

        @njit(cache=True)
        def refit(X, y):
            kernel = nbk.RBF(nbk.median_gamma(X)) + 0.1 * nbk.Linear()
            online = nbk.online_ridge(kernel, lam=0.01, n_columns=2, capacity=5)
            online.add(X[0], nbk.solve_cg(double, y).x[0])
            model = nbk.fit_ridge(X, y, kernel, lam=0.01, variance=True)
            return model, model.predict_variance_one(X[0]) + online.predict_one(X[1])

        X = np.random.default_rng(0).standard_normal((30, 2))
        with event.install_recorder("numba:run_pass") as passes:
            model, number = refit(X, X[:, 0].copy())
        print(model.kernel, model.coef[0], number, len(passes.buffer) > 0)
    """
    programs.write("caller.py", program)
    first = programs.run("caller.py", PYTHONWARNINGS="error")
    assert first.endswith("True")
    assert programs.run("caller.py") == first.replace("True", "False")


def test_after_precompile_a_new_program_compiles_nothing(programs):
    programs.run("-c", "import nbkernels; nbkernels.precompile(progress=False)")
    program = """
        import numpy as np, nbkernels as nbk
        from numba.core import event

        X = np.random.default_rng(5).standard_normal((4000, 7))
        with event.install_recorder("numba:run_pass") as passes:
            for n in 100, 4000:
                nbk.fit_ridge(X[:n], X[:n, 0], nbk.RBF(0.1), lam=0.1).predict(X)
                nbk.fit_sdca(X[:n], X[:n, 0] > 0, nbk.RBF(0.1), lam=1).predict(X)
        print({entry.data["qualname"] for _, entry in passes.buffer})
    """
    programs.write("later.py", program)
    assert programs.run("later.py") == "set()"
