"""Learning Gaussian processes, beside GPyTorch, GPBoost, celerite2 and scikit-learn."""

import time
import warnings
from functools import partial

import numpy as np
from scipy.optimize import minimize

import nbkernels as nbk

from ..benchmarks.workloads import co2, rough_map, standardised, uneven_series
from .datasets import has, load
from .timing import apart, best_seconds, peak_bytes, timed

TABLES = "kin40k", "protein", "elevators"
WARM_UP_ROWS = {"exact": 600, "blocks": 7000, "vecchia": 25_000}


# Each of these fits, and returns a function that gives the means and the deviations of new y.


def _ours(X, y, callback=None):
    gp = nbk.fit_gp(X, y, progress=False, callback=callback)
    return lambda X: (gp.predict(X), gp.predict_std(X, noise=True))


def _gpytorch(X, y):
    """Matern 5/2 with a length scale for each column, by 50 steps of Adam in float32."""
    import gpytorch
    import torch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, X, y):
            super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            matern = gpytorch.kernels.MaternKernel(2.5, ard_num_dims=X.shape[1])
            self.kernel = gpytorch.kernels.ScaleKernel(matern)

        def forward(self, X):
            return gpytorch.distributions.MultivariateNormal(self.mean(X), self.kernel(X))

    X, y = torch.tensor(np.float32(X)), torch.tensor(np.float32(y))
    model = Model(X, y)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(50):
        optimiser.zero_grad()
        (-likelihood(model(X), y)).backward()
        optimiser.step()
    model.eval()

    def predict(X):
        with torch.no_grad(), gpytorch.settings.max_cholesky_size(len(y)):
            found = model.likelihood(model(torch.tensor(np.float32(X))))
            return found.mean.numpy(), found.stddev.numpy()

    return predict


def _gpboost(X, y):
    """Vecchia's approximation, for Matern 3/2. Only a table gets a length scale for each column."""
    import gpboost

    kernel = "matern_ard" if X.shape[1] > 2 else "matern"
    model = gpboost.GPModel(gp_coords=X, cov_function=kernel, gp_approx="vecchia")
    model.fit(y)

    def predict(X):
        found = model.predict(gp_coords_pred=X, predict_var=True, predict_response=True)
        return found["mu"], np.sqrt(found["var"])

    return predict


LIBRARIES = {"nbkernels": _ours, "GPyTorch": _gpytorch, "GPBoost": _gpboost}


def _table(folder, name, rows):
    X, X_test, y, y_test = load(folder, name, rows)
    return X, X_test, *standardised(y, y_test)


def _map(n):
    X, _, y, _ = rough_map(n + 100_000)
    return X[:n], X[n:], *standardised(y[:n], y[n:])


def _run(library, make_data):
    X, X_test, y, y_test = make_data()
    fit = LIBRARIES[library]
    stamps = []
    if library == "nbkernels":
        for rows in WARM_UP_ROWS.values():
            if rows < len(X) and (rows < 10_000 or X.shape[1] == 2):
                fit(X[:rows], y[:rows])(X_test[:9])
        fit = partial(fit, callback=stamps.append)
    else:
        fit(X[:50], y[:50])  # Loads the library.
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        predict = fit(X, y)
        fitted = time.perf_counter()
        mean, std = predict(X_test)
    learning = [stamp.seconds for stamp in stamps if stamp.stage == "learning"]
    errors = (mean - y_test) / std
    return {
        "Library": library,
        "Fit, s": f"{fitted - started:.3g}",
        "Of that, learning": f"{learning[-1]:.2g}" if learning else "",
        "Predict, s": f"{time.perf_counter() - fitted:.2g}",
        "GB": f"{peak_bytes() / 1e9:.2f}",
        "RMSE": f"{np.sqrt(np.mean((mean - y_test) ** 2)):.4f}",
        "NLL": f"{np.mean(errors**2 / 2 + np.log(std * np.sqrt(2 * np.pi))):.3f}",
        "Coverage": f"{np.mean(np.abs(errors) < 1.96):.1%}",
    }


def small_tables(folder):
    for name in (name for name in TABLES[:2] if has(folder, name)):
        for library in LIBRARIES:
            found = apart(_run, library, partial(_table, folder, name, 3000))
            yield {"Data": f"{name}, 3,000 rows"} | found


def whole_tables(folder):
    for name in (name for name in TABLES if has(folder, name)):
        yield {"Data": name} | apart(_run, "nbkernels", partial(_table, folder, name, None))


def maps():
    """GPBoost has only the smaller map, since it needs many minutes for the larger."""
    for n, library in (50_000, "nbkernels"), (50_000, "GPBoost"), (1_000_000, "nbkernels"):
        yield {"Data": f"{n:,} points of a square"} | apart(_run, library, partial(_map, n))


def _row(work, seconds, value, peer, peer_seconds, peer_value):
    return {
        "Work": work,
        "Seconds": f"{seconds:.3g}",
        "Log likelihood": f"{value:,.2f}",
        "Peer": peer,
        "Its seconds": f"{peer_seconds:.3g}",
        "Its log likelihood": f"{peer_value:,.2f}",
        "Ratio": f"{peer_seconds / seconds:.1f}x",
    }


def _celerite_misfit(times, y, nu, theta):
    """Minus the log likelihood of a row, on average."""
    from celerite2 import GaussianProcess, terms

    variance, length, noise = np.exp(theta)
    term = terms.RealTerm(a=variance, c=1 / length)
    if nu == 1.5:
        term = terms.Matern32Term(sigma=variance**0.5, rho=length, eps=1e-5)
    return -GaussianProcess(term, times, diag=noise).log_likelihood(y) / len(y)


def _series(n=1_000_000):
    """celerite2 has no optimiser, so it learns by SciPy's, from the data's own scales."""
    X, _, y, _ = uneven_series(n)
    for nu in 0.5, 1.5:
        learn = partial(nbk.fit_gp, X, y, nbk.Matern(nu), fit_intercept=False)
        gp = learn()
        theta = np.log([gp.kernel.factor, gp.kernel.kernel.length_scale, gp.noise])
        misfit = partial(_celerite_misfit, X[:, 0], y, nu)
        given = partial(nbk.fit_gp, X, y, gp.kernel, gp.noise, learn=False, fit_intercept=False)
        seconds = best_seconds({"given": given, "learned": learn, "peer": partial(misfit, theta)})
        work = f"{n:,} uneven times, Matern {nu}, "
        value = gp.log_likelihood
        one_pass = seconds["peer"], -n * misfit(theta)
        yield _row(work + "given", seconds["given"], value, "celerite2", *one_pass)
        start = np.log([y.var(), 10.0, y.var() / 10])
        peer_seconds, best = timed(partial(minimize, misfit, start, method="L-BFGS-B"))
        whole_fit = peer_seconds, -n * best.fun
        yield _row(work + "learned", seconds["learned"], value, "celerite2", *whole_fit)


def _seasons():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    X, X_test, y, y_test = co2(step=4)
    theirs = 1.0 * kernels.RBF() + 1.0 * kernels.RBF() * kernels.ExpSineSquared()
    theirs += 1.0 * kernels.RationalQuadratic() + kernels.WhiteKernel()
    peer_seconds, peer = timed(partial(GaussianProcessRegressor(theirs).fit, X, y - y.mean()))
    kernel = nbk.RBF() + nbk.RBF() * nbk.Periodic() + nbk.RationalQuadratic()
    seconds, gp = timed(partial(nbk.fit_gp, X, y, kernel), 3)
    errors = np.array([gp.predict(X_test), peer.predict(X_test) + y.mean()]) - y_test
    work = "CO₂ to 1992; the forecasts' RMSEs are {:.2f} and {:.2f}"
    work = work.format(*np.sqrt(np.mean(errors**2, axis=1)))
    peer_value = peer.log_marginal_likelihood_value_
    yield _row(work, seconds, gp.log_likelihood, "scikit-learn", peer_seconds, peer_value)


def _estimators(folder):
    from sklearn import gaussian_process as theirs
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    from nbkernels import sklearn as ours

    for kind, name, kernel in (
        ("GaussianProcessRegressor", "kin40k", 1.0 * RBF(np.ones(8)) + WhiteKernel()),
        ("GaussianProcessClassifier", "cod_rna", 1.0 * RBF(np.ones(8))),
    ):
        if has(folder, name):
            X, _, y, _ = load(folder, name, 2000)
            seconds, found = timed(partial(getattr(ours, kind)(kernel).fit, X, y), 2)
            peer_seconds, peer = timed(partial(getattr(theirs, kind)(kernel).fit, X, y))
            value, peer_value = (model.log_marginal_likelihood_value_ for model in (found, peer))
            work = f"`{kind}`, 2,000 rows of {name}"
            yield _row(work, seconds, value, "scikit-learn", peer_seconds, peer_value)


def likelihoods(folder):
    with warnings.catch_warnings(action="ignore"):  # scikit-learn's parameters reach their bounds.
        yield from _series()
        yield from _seasons()
        yield from _estimators(folder)
