"""Naive float64 references, which share no code with the package."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

import nbkernels as nbk

TOLERANCE = {np.float32: 2e-6, np.float64: 1e-13}
FLOATS = list(TOLERANCE)


def rbf(X, Y, gamma):
    return np.exp(-gamma * cdist(X, Y, "sqeuclidean"))


def tanimoto(X, Y):
    shared = X @ Y.T
    union = (X**2).sum(1)[:, None] + (Y**2).sum(1) - shared
    return np.divide(shared, union, out=np.ones_like(shared), where=union > 0)


def periodic(X, Y, period, length_scale):
    sines = np.sin(np.pi * (X[:, None] - Y) / period)
    return np.exp(-2 * (sines**2).sum(2) / length_scale**2)


def by_python(kernel, X, Y):
    return np.array([[kernel.value(x, y) for y in np.float64(Y)] for x in np.float64(X)], float)


def ridge(K, y, lam, intercept=True, weights=None):
    """The coefficients and the intercept, from the conditions for a minimum."""
    n = len(K)
    w = np.ones(n) if weights is None else weights
    A, b = w[:, None] * K + lam * np.eye(n), (w * y.T).T
    if not intercept:
        return np.linalg.solve(A, b), 0.0
    bordered = np.block([[A, w[:, None]], [np.ones((1, n)), np.zeros((1, 1))]])
    solution = np.linalg.solve(bordered, np.concatenate([b, np.zeros_like(b[:1])]))
    return solution[:-1], solution[-1]


SCALES = np.array([0.5, 2.0, 3.0])
MIXED = (
    nbk.OnColumns(nbk.LengthScaled(nbk.RBF(0.7), SCALES), [0, 2, 4])
    * nbk.OnColumns(nbk.Tanimoto(), [1, 3, 5])
    + nbk.Linear()
)


def mixed(X, Y):
    smooth = rbf(X[:, 0:5:2] / SCALES, Y[:, 0:5:2] / SCALES, 0.7)
    return smooth * tanimoto(X[:, 1:6:2], Y[:, 1:6:2]) + X @ Y.T


# Each kernel with its matrix by other means, for non-negative data of six columns or more.
KERNELS = {
    "linear": (nbk.Linear(), lambda X, Y: X @ Y.T),
    "polynomial": (nbk.Polynomial(3, 0.2, 1.5), lambda X, Y: (0.2 * X @ Y.T + 1.5) ** 3),
    "rbf": (nbk.RBF(0.3), lambda X, Y: rbf(X, Y, 0.3)),
    "laplacian": (nbk.Laplacian(0.3), lambda X, Y: np.exp(-0.3 * cdist(X, Y, "cityblock"))),
    "matern12": (nbk.Matern(0.5, 2.0), gp.Matern(2.0, nu=0.5)),
    "matern32": (nbk.Matern(1.5, 2.0), gp.Matern(2.0, nu=1.5)),
    "matern52": (nbk.Matern(2.5, 2.0), gp.Matern(2.0, nu=2.5)),
    "rational": (nbk.RationalQuadratic(1.7, 2.0), gp.RationalQuadratic(2.0, alpha=1.7)),
    "periodic": (nbk.Periodic(3.0, 2.0), lambda X, Y: periodic(X, Y, 3.0, 2.0)),
    "cosine": (nbk.Cosine(), pairwise.cosine_similarity),
    "chi_squared": (nbk.ChiSquared(0.4), lambda X, Y: pairwise.chi2_kernel(X, Y, gamma=0.4)),
    "tanimoto": (nbk.Tanimoto(), tanimoto),
    "identity": (nbk.Identity(), lambda X, Y: (X[:, None] == Y).all(2) * 1.0),
    "constant": (nbk.Constant(0.75), lambda X, Y: np.full((len(X), len(Y)), 0.75)),
    "mixed": (MIXED, mixed),
}


def points(rng, n, d=9):
    """Non-negative rows that float32 holds exactly, with zeros, an empty row and a repeated one."""
    X = np.float64(np.float32(2 * rng.random((n, d)) * (rng.random((n, d)) < 0.6)))
    X[n // 2], X[-1] = 0.0, X[0]
    return X


def assert_close(actual, expected, dtype=np.float64, slack=1):
    """Within the float type's tolerance, relative to the largest entry if that exceeds 1."""
    scale = max(1.0, np.abs(expected).max(initial=0))
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=slack * TOLERANCE[dtype] * scale)


def two_classes(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    y = np.sign(X[:, 0] * X[:, 1] + 0.3 + 0.4 * rng.standard_normal(n))
    y[:2] = 1, -1
    return X, y


def blobs(sizes, seed=0):
    """Overlapping classes of these sizes, shuffled, with string labels."""
    rng = np.random.default_rng(seed)
    indices = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = 1.5 * rng.standard_normal((len(sizes), 4))[indices] + rng.standard_normal((len(indices), 4))
    return X, np.array(list("qwertyuiop"))[indices]


LOSS_VALUES = {
    "hinge": lambda y, f: np.maximum(0, 1 - y * f),
    "squared_hinge": lambda y, f: np.maximum(0, 1 - y * f) ** 2,
    "logistic": lambda y, f: np.logaddexp(0, -y * f),
    "squared": lambda y, f: (y - f) ** 2 / 2,
    "epsilon_insensitive": lambda y, f: np.maximum(0, abs(y - f) - 0.1),
}


def kernel_primal(model, K, y, loss, weights=1):
    c = np.zeros(len(y))
    c[model.support] = model.coef
    return (
        np.sum(weights * LOSS_VALUES[loss](y, K @ c + model.intercept)) + model.lam * c @ K @ c / 2
    )


def linear_primal(model, X, y, loss, weights=1):
    losses = weights * LOSS_VALUES[loss](y, X @ model.coef + model.intercept)
    return losses.sum() + model.lam * model.coef @ model.coef / 2


def distances(K):
    """A kernel's distances, from its matrix."""
    return np.sqrt(np.maximum(np.diag(K)[:, None] + np.diag(K) - 2 * K, 0))


def centered(K):
    return K - K.mean(0) - K.mean(1)[:, None] + K.mean()


def rings(n, seed=0):
    """Two noisy circles, and which each row is on."""
    rng = np.random.default_rng(seed)
    angles, ring = rng.uniform(0, 2 * np.pi, n), np.arange(n) % 2
    circles = np.c_[np.cos(angles), np.sin(angles)] * (1 + 3 * ring[:, None])
    return circles + 0.1 * rng.standard_normal((n, 2)), ring


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def assert_same_columns(actual, expected, atol):
    """Up to the sign of each."""
    signs = np.sign((actual * expected).sum(0))
    np.testing.assert_allclose(actual * signs, expected, rtol=0, atol=atol)
