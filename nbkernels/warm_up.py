"""Filling the disk cache ahead of time, for a container image or for continuous integration."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbkernels._compile import COMPILES_AT_ONCE, InputError, njit, setting
from nbkernels._inputs import as_rows, dense_values
from nbkernels._iteration.report import ConvergenceWarning
from nbkernels.features.jl import fit_jl
from nbkernels.features.kitchen_sinks import fit_kitchen_sinks
from nbkernels.kernels.bandwidth import median_gamma, scale_gamma
from nbkernels.kernels.base import Kernel, as_kernel
from nbkernels.kernels.rbf import RBF
from nbkernels.linalg.cg import solve_cg
from nbkernels.pairwise.gram import gram
from nbkernels.pairwise.matvec import matvec
from nbkernels.solvers.feature_ridge import fit_feature_ridge
from nbkernels.solvers.kernel_sgd import fit_kernel_sgd
from nbkernels.solvers.linear_sdca import fit_linear_sdca
from nbkernels.solvers.nystrom_ridge import fit_nystrom_ridge
from nbkernels.solvers.online_ridge import online_ridge
from nbkernels.solvers.ridge import fit_ridge
from nbkernels.solvers.sdca import fit_sdca

# Code is compiled for types and not for sizes, but only as it is reached. These rows reach the
# threads, and a working set that is smaller than the problem.
_LARGE_ROWS = 3100
_SMALL_ROWS = 40

Step = tuple[str, Callable[[], object]]


def _use(model: Any, X: Any) -> None:
    """Predict in each of the ways that has code of its own."""
    model.predict(X)
    model.predict(X[:1])
    model.predict_one(X[0])


@njit
def _fit_in_compiled_code(X: Any, y: Any, signs: Any, kernel: Kernel) -> float:
    """A user's own function is compiled for them. It shares all that this one calls."""
    ridge = fit_ridge(X, y, kernel, lam=1.0, variance=True)
    svm = fit_sdca(X, signs, kernel, lam=1.0)
    at_once = ridge.predict(X)[0] + ridge.predict_variance(X)[0] + svm.predict(X)[0]
    return at_once + ridge.predict_one(X[0]) + ridge.predict_variance_one(X[0])


def _online(X: Any, y: Any, kernel: Kernel) -> None:
    model = online_ridge(kernel, lam=1.0, n_columns=X.shape[1], capacity=2, candidates=X)
    for i in range(3):
        model.add(X[i], y[i])
    model.remove(0)
    _use(model, X)


def _kernel_steps(X: Any, y: Any, kernel: Kernel) -> Iterator[Step]:
    signs = np.where(y > 0, 1.0, -1.0)

    def fit_and_use(fit: Callable[..., Any], targets: Any, rows: int, **options: Any) -> None:
        _use(fit(X[:rows], targets[:rows], kernel, lam=1.0, **options), X)

    small = X[:_SMALL_ROWS]
    few = slice(_SMALL_ROWS)
    yield "gram", lambda: (gram(kernel, small), gram(kernel, X))
    yield "matvec", lambda: (matvec(kernel, small, small, y[few]), matvec(kernel, X, X, y))
    for rows in _SMALL_ROWS, _LARGE_ROWS // 2, _LARGE_ROWS:
        yield "ridge", partial(fit_and_use, fit_ridge, y, rows, variance=rows < _LARGE_ROWS)
        yield "SVM", partial(fit_and_use, fit_sdca, signs, rows)
    yield "logistic", partial(fit_and_use, fit_sdca, signs, _LARGE_ROWS, loss="logistic")
    yield "kernel SGD", partial(fit_and_use, fit_kernel_sgd, signs, _LARGE_ROWS, epochs=2)
    yield "Nystrom", partial(fit_and_use, fit_nystrom_ridge, y, _LARGE_ROWS, n_centers=64)
    yield "online ridge", partial(_online, small, y, kernel)
    yield "compiled callers", partial(_fit_in_compiled_code, small, y[few], signs[few], kernel)


def _other_steps(X: Any, y: Any) -> Iterator[Step]:
    def on_features() -> None:
        features = fit_kitchen_sinks(X, RBF(), n_features=64)
        features.transform(X)
        _use(fit_feature_ridge(X, y, features, lam=1.0), X)

    yield "bandwidths", lambda: (median_gamma(X[:_SMALL_ROWS]), scale_gamma(X[:_SMALL_ROWS]))
    yield "conjugate gradients", lambda: solve_cg(np.eye(2, dtype=X.dtype), y[:2])
    yield "kitchen sinks", on_features
    yield "projections", lambda: fit_jl(X, n_components=1).transform(X)
    yield "linear SVM", lambda: _use(fit_linear_sdca(X, y > 0, lam=1.0), X)


def _compiling_at_once(call: Callable[[], object]) -> None:
    with setting(COMPILES_AT_ONCE, True):
        call()


def precompile(
    kernels: Kernel | Sequence[Kernel] = (),
    *,
    rows: Any = None,
    calls: Sequence[Callable[[], object]] = (),
    progress: bool = True,
) -> None:
    """Compile the main solvers into the disk cache now, so that no later program waits for them.

    It takes about a minute, or a few seconds if the cache is full already. The cache belongs to one
    kind of processor, and to one version each of this package, Numba, NumPy and Python.

    Args:
        kernels: One kernel or several, to compile for. Only their formulas matter, and not their
            parameters. By default, `RBF()`.
        rows: Some points that the kernels accept, whose float type is the one to compile for. By
            default, three columns of float64.
        calls: Functions of no arguments that call your own `@njit(cache=True)` functions. Whatever
            those reach is compiled too, even a core that would at first have been left to Python.
        progress: Whether to draw a progress bar.
    """
    from tqdm import tqdm  # Here, since most programs never draw a bar.

    given = [kernels] if isinstance(kernels, Kernel) else list(kernels) or [RBF()]
    generator = np.random.default_rng(0)
    if rows is None:
        points = generator.random((_LARGE_ROWS, 3))
    else:
        sample = dense_values(as_rows(rows, "rows"))
        if len(sample) == 0:
            raise InputError("rows is empty")
        points = sample[generator.integers(len(sample), size=_LARGE_ROWS)]
    y = generator.standard_normal(_LARGE_ROWS).astype(points.dtype)

    steps = [
        step for kernel in given for step in _kernel_steps(points, y, as_kernel(kernel, "kernel"))
    ]
    steps += _other_steps(points, y)
    steps += [("your functions", partial(_compiling_at_once, call)) for call in calls]
    with warnings.catch_warnings(), tqdm(steps, disable=not progress, leave=False) as bar:
        warnings.simplefilter("ignore", ConvergenceWarning)  # The targets are only noise.
        for name, run in bar:
            bar.set_description(f"Compiling {name}")
            run()
