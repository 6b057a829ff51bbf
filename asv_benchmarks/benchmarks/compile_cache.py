"""Start-up. Each `timeraw_` benchmark gives the code to time, and its set-up, in a new process."""

import subprocess
import sys

from . import contests

FIT = """
import numpy as np
import nbkernels as nbk
X = np.random.default_rng(0).standard_normal((3000, 8))
nbk.fit_ridge(X, X[:, 0], nbk.RBF(0.1), lam=0.1).predict(X)
"""
NEW_KERNEL = (
    "nbk.fit_ridge(X, X[:, 0], nbk.RBF() * nbk.Laplacian() + nbk.Linear(), lam=1).predict(X)"
)
EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
"""
DEPENDENCIES = "import numba, scipy.linalg, scipy.sparse"


class StartUp:
    number = 1
    repeat = 3
    rounds = 1
    warmup_time = 0
    timeout = 600

    def setup_cache(self):
        subprocess.run([sys.executable, "-c", FIT], check=True)

    def timeraw_import(self):
        return "import nbkernels", DEPENDENCIES

    def timeraw_first_fit_on_an_empty_cache(self):
        return FIT, EMPTY_CACHE

    def timeraw_first_fit_on_a_filled_cache(self):
        return FIT

    def timeraw_new_kernel(self):
        return NEW_KERNEL, EMPTY_CACHE + FIT


class FirstCompiledCall:
    """A user's `@njit` function, on an empty cache. Unlike the time, the count has no noise."""

    params = [list(contests.FIRST_CALLS)]
    param_names = ["call"]
    timeout = 600

    def setup_cache(self):
        return {name: contests.first_call(name) for name in contests.FIRST_CALLS}

    def track_seconds(self, results, call):
        return results[call][0]

    def track_compilations(self, results, call):
        return results[call][1]

    track_seconds.unit = "seconds"
    track_compilations.unit = "compilations"
