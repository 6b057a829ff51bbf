"""What a Numba user would write in place of the library, for the RBF kernel."""

import numpy as np
from numba import njit


@njit(fastmath=True)
def rbf(gamma, x, z):
    squared_distance = 0.0
    for k in range(len(x)):
        squared_distance += (x[k] - z[k]) ** 2
    return np.exp(-gamma * squared_distance)


@njit(fastmath=True)
def gram(X, gamma):
    n = len(X)
    K = np.empty((n, n))
    for i in range(n):
        for j in range(i + 1):
            squared_distance = 0.0
            for k in range(X.shape[1]):
                squared_distance += (X[i, k] - X[j, k]) ** 2
            K[i, j] = K[j, i] = np.exp(-gamma * squared_distance)
    return K


@njit(fastmath=True)
def ridge(X, y, gamma, lam):
    """Half of the Gram matrix, LAPACK's Cholesky, and two substitutions."""
    n = len(X)
    K = gram(X, gamma)
    for i in range(n):
        K[i, i] += lam
    L = np.linalg.cholesky(K)
    coef = y.copy()
    for i in range(n):
        for j in range(i):
            coef[i] -= L[i, j] * coef[j]
        coef[i] /= L[i, i]
    for i in range(n - 1, -1, -1):
        coef[i] /= L[i, i]
        for j in range(i):
            coef[j] -= L[i, j] * coef[i]
    return coef


@njit(fastmath=True)
def svm(X, y, gamma, lam, most_gap):
    """Cyclic dual coordinate ascent with no intercept, until the duality gap is at most that."""
    n = len(X)
    K = gram(X, gamma)
    C = 1 / lam
    coef = np.zeros(n)
    f = np.zeros(n)
    for _ in range(100_000):
        for i in range(n):
            best = y[i] * min(max(y[i] * coef[i] + (1 - y[i] * f[i]) / K[i, i], 0.0), C)
            step = best - coef[i]
            if step != 0:
                coef[i] = best
                for j in range(n):
                    f[j] += step * K[i, j]
        gap = 0.0
        for i in range(n):
            gap += C * max(0.0, 1 - y[i] * f[i]) + coef[i] * (f[i] - y[i])
        if lam * gap <= most_gap:
            break
    return coef


@njit(fastmath=True)
def _add_row(X, y, n, candidates, gamma, lam, L, z, V, mean, variance):
    """Extend the factor L, z = inv(L) y and V = inv(L) K(X, candidates) by row n."""
    for i in range(n):
        entry = rbf(gamma, X[i], X[n])
        for j in range(i):
            entry -= L[i, j] * L[n, j]
        L[n, i] = entry / L[i, i]
    squared_pivot = 1 + lam
    z[n] = y[n]
    for j in range(len(candidates)):
        V[n, j] = rbf(gamma, X[n], candidates[j])
    for i in range(n):
        entry = L[n, i]
        squared_pivot -= entry**2
        z[n] -= entry * z[i]
        new_row = V[n]
        old_row = V[i]
        for j in range(len(candidates)):
            new_row[j] -= entry * old_row[j]
    L[n, n] = np.sqrt(squared_pivot)
    z[n] /= L[n, n]
    for j in range(len(candidates)):
        V[n, j] /= L[n, n]
        mean[j] += z[n] * V[n, j]
        variance[j] -= V[n, j] ** 2


@njit(fastmath=True)
def gp_ucb(candidates, values, gammas, steps_each, lam):
    """Choose candidates by their upper confidence bound, with rank-one updates. Return the rows."""
    steps = len(gammas) * steps_each
    X = np.empty((steps, candidates.shape[1]))
    y = np.empty(steps)
    L = np.empty((steps, steps))
    z = np.empty(steps)
    V = np.empty((steps, len(candidates)))
    n = 0
    for gamma in gammas:
        mean = np.zeros(len(candidates))
        variance = np.ones(len(candidates))
        for i in range(n):
            _add_row(X, y, i, candidates, gamma, lam, L, z, V, mean, variance)
        for _ in range(steps_each):
            best = np.argmax(mean + 2 * np.sqrt(np.maximum(variance, 0.0)))
            X[n] = candidates[best]
            y[n] = values[best]
            _add_row(X, y, n, candidates, gamma, lam, L, z, V, mean, variance)
            n += 1
    return y
