"""A Gaussian process by dense float64 algebra, and data for the tests."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import multivariate_normal

import nbkernels as nbk


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    """A user's kernel, whose constants are not powers of its fields."""

    scale: float
    tail: float = 1.5

    def value(self, x, y):
        return (1 + nbk.squared_distance(x, y) / (self.scale + self.scale**2)) ** -self.tail


class Dense:
    def __init__(self, X, y, kernel, noise, intercept=True):
        self.X, self.kernel = X, kernel
        self.A = nbk.gram(kernel, X) + noise * np.eye(len(X))
        self.ones = np.linalg.solve(self.A, np.ones(len(X)))
        self.intercept_variance = 1 / self.ones.sum() if intercept else 0.0
        self.intercept = self.intercept_variance * (self.ones @ y)
        self.residuals = y - self.intercept

    def log_likelihood(self):
        return np.sum(multivariate_normal(cov=self.A).logpdf(self.residuals.T))

    def mean(self, points):
        coef = np.linalg.solve(self.A, self.residuals)
        return nbk.gram(self.kernel, points, self.X) @ coef + self.intercept

    def covariance(self, points):
        k = nbk.gram(self.kernel, points, self.X)
        left = 1 - k @ self.ones
        own = nbk.gram(self.kernel, points) - k @ np.linalg.solve(self.A, k.T)
        return own + self.intercept_variance * np.outer(left, left)

    def std(self, points):
        return np.sqrt(self.covariance(points).diagonal())


def drawn(kernel, X, noise, seed=0):
    """Noisy values of a function from the prior."""
    A = nbk.gram(kernel, X) + noise * np.eye(len(X))
    return np.linalg.cholesky(A) @ np.random.default_rng(seed).standard_normal(len(X))


def wavy(n, d=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    return X, np.sin(6 * X[:, 0]) + X[:, -1] ** 2 + 0.1 * rng.standard_normal(n)


def coverage(gp, X, y):
    return np.mean(np.abs(gp.predict(X) - y) < 1.96 * gp.predict_std(X, noise=True))
