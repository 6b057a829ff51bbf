"""Small problems, each timed for the library and for what people would use in its place."""

import numpy as np

from . import contests

CONTESTS = {
    "ridges in prange, n = 20": lambda: contests.ridges_in_prange(20),
    "ridges in prange, n = 50": lambda: contests.ridges_in_prange(50),
    "ridges in prange, n = 200": lambda: contests.ridges_in_prange(200, count=500),
    "SVMs in prange, n = 20": lambda: contests.svms_in_prange(20),
    "SVMs in prange, n = 100": lambda: contests.svms_in_prange(100, count=2000),
    "GP-UCB with online_ridge": contests.gp_ucb,
    "kernel.value": contests.kernel_values,
    "gram from Python, n = 10": lambda: contests.gram_from_python(10),
    "gram from Python, n = 100": lambda: contests.gram_from_python(100),
    "ridge from Python": contests.ridge_from_python,
    "SVM from Python": contests.svm_from_python,
}


class Small:
    params = [list(CONTESTS), ["nbkernels", "peer"]]
    param_names = ["work", "by"]
    timeout = 300

    def setup(self, work, by):
        self.ours, self.theirs = CONTESTS[work]()
        self.call = self.ours if by == "nbkernels" else self.theirs
        self.call()

    def time_small(self, work, by):
        self.call()

    def peakmem_small(self, work, by):
        self.call()

    def track_difference(self, work, by):
        theirs = self.theirs()
        return float(np.abs(self.ours() - theirs).max() / np.abs(theirs).max())

    track_difference.unit = "largest difference from the peer, relative"
    track_difference.params = [list(CONTESTS), ["nbkernels"]]
    peakmem_small.params = [["ridges in prange, n = 50"], ["nbkernels"]]
