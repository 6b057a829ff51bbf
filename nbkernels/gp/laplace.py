"""Laplace's approximation to the marginal likelihood of a classifier (Williams and Barber, 1998).

The second class has the probability p = sigmoid(f), and f has the covariance K. At the mode of f's
posterior, f = K a with a = y - p. With W = diag(p (1 - p)) and B = I + sqrt(W) K sqrt(W),

    log likelihood = log P(y | f) - (a'f + log det B) / 2.

Let R = sqrt(W) inv(B) sqrt(W), which takes the place of inv(A) in `blocks.py`. If D is a derivative
of K, the gradient is (a'D a - sum(R * D)) / 2 + u'D a. The last term is there because the mode
moves, and with it W:  u = (I - R K) s, where s = -(1 - diag(inv(B))) (1 - 2 p) / 2.

Step: Newton's method finds the mode, from that of the last evaluation.

Cost: n^3 / 3 operations for each of its two or three steps, and twice that for inv(B).
"""

import numpy as np
from scipy.special import expit, log_expit

from nbkernels._compile import lapack
from nbkernels._inputs import Doubles
from nbkernels._iteration import RUNNING
from nbkernels.gp.family import Covariance, Family
from nbkernels.gp.scoring import Score
from nbkernels.linalg import cholesky

_MOST_STEPS = 100
_MOST_HALVINGS = 40
_SLACK = 1e-7  # A step may lower the log posterior by so much, for rounding.
_FRESH = 0.03  # A factor of B serves for later steps too, until f has moved by this much.


class LaplaceLikelihood:
    """The approximate likelihood of labels that are 0 or 1, as a function of theta.

    The mode counts as found once a step moves f by less than `closeness`, relative to its size.
    """

    def __init__(
        self, family: Family, X: Doubles, y: Doubles, parallel: bool, closeness: float = 1e-7
    ) -> None:
        self.family = family
        self.X = X
        self.y = y
        self.parallel = parallel
        self.closeness = closeness
        self.a = np.zeros(len(y))

    def __call__(self, theta: Doubles) -> Score | None:
        return self.at(self.family.at(theta))

    def at(self, covariance: Covariance) -> Score | None:
        """Return the score of one member of the family."""
        K = covariance.matrix(self.X, self.parallel)
        K.reshape(-1)[:: len(K) + 1] += covariance.white
        mode = self._mode(K)
        if mode is None:
            return None
        f, roots, L = mode
        a = self.a
        value = self._log_posterior(a, f) - np.log(L.diagonal()).sum()

        R = L.copy()
        lapack.invert_factored(R)
        s = -(1 - R.diagonal()) * (1 - 2 * expit(f)) / 2
        R *= roots
        R *= roots[:, np.newaxis]
        u = s - roots * _solve(L, roots * (K @ s))
        sums, products = covariance.contract(self.X, R, a, self.parallel)
        sums += R.trace() * covariance.white_slopes
        products += np.outer(covariance.white_slopes, a)
        gradient = products @ (a / 2 + u) - sums / 2
        products *= roots
        cholesky.substitute(L, products, False)
        return Score(float(value), gradient, products @ products.T / 2)

    def _log_posterior(self, a: Doubles, f: Doubles) -> float:
        return float(log_expit((2 * self.y - 1) * f).sum() - a @ f / 2)

    def _mode(self, K: Doubles) -> tuple[Doubles, Doubles, Doubles] | None:
        """Move `a` to the mode. Returns f, sqrt(W) and the factor of B there; or None."""
        a = self.a
        f = K @ a
        if not self._log_posterior(a, f) > self._log_posterior(0 * a, 0 * f):
            a = np.zeros(len(a))
            f = np.zeros(len(a))
        factored_at = f + np.inf
        is_close = False
        for _ in range(_MOST_STEPS):
            p = expit(f)
            if np.abs(f - factored_at).max() > (self.closeness if is_close else _FRESH):
                factored_at = f
                roots = np.sqrt(p * expit(-f))
                L = K * roots
                L *= roots[:, np.newaxis]
                L.reshape(-1)[:: len(L) + 1] += 1
                if cholesky.factor(L, None) != RUNNING:
                    return None
            if is_close:
                self.a = a
                return f, roots, L
            residual = self.y - p - a
            da = residual - roots * _solve(L, roots * (K @ residual))
            df = K @ da
            least = self._log_posterior(a, f) - _SLACK
            for _ in range(_MOST_HALVINGS):
                if self._log_posterior(a + da, f + df) >= least:
                    break
                da /= 2
                df /= 2
            a = a + da
            f = f + df
            is_close = np.abs(df).max() <= self.closeness * (1 + np.abs(f).max())
        return None


def _solve(L: Doubles, b: Doubles) -> Doubles:
    return np.array(cholesky.CholeskyInverse(len(b), L).multiply(b[np.newaxis], True)[0])
