"""The ways that awkward input takes: named columns, large offsets, a tight budget, huge widths."""

import numpy as np

import nbkernels as nbk

from .workloads import hashed_rows


class UnixTimes:
    def setup(self):
        rng = np.random.default_rng(0)
        self.times = 1.7e9 + 3600.0 * np.arange(50_000)[:, None]
        self.y = np.sin(np.arange(50_000) / 10) + np.arange(50_000) / 1e4
        self.table = np.c_[
            self.times[:5000], rng.standard_normal((5000, 300)) * 0.9 ** np.arange(300)
        ]
        self.time_ridge_with_a_trend()
        self.time_pca_in_stages()

    def time_ridge_with_a_trend(self):
        nbk.fit_ridge(self.times, self.y, nbk.RBF(4e-10) + nbk.Linear(), lam=0.1)

    def time_pca_in_stages(self):
        nbk.fit_pca(self.table, n_components=4)


class TightBudget:
    def setup(self):
        self.X = np.random.default_rng(0).standard_normal((4000, 784), np.float32)
        self.time_streamed_svm()

    def time_streamed_svm(self):
        nbk.fit_sdca(self.X, self.X[:, 0] > 0, nbk.RBF(1 / 784), lam=1, memory_budget=1e6)

    def peakmem_streamed_svm(self):
        self.time_streamed_svm()


class NamedColumns:
    def setup(self):
        import pandas as pd

        frame = pd.DataFrame(np.random.default_rng(0).standard_normal((1000, 8))).add_prefix("x")
        self.model = nbk.fit_ridge(frame, frame["x0"], nbk.RBF(0.1), lam=0.1)
        self.reordered = frame[frame.columns[::-1]]
        self.time_predict_reordered()

    def time_predict_reordered(self):
        self.model.predict(self.reordered)


class HashedColumns:
    params = [12, 24]
    param_names = ["log2 of the width"]
    timeout = 600

    def setup(self, bits):
        self.X = hashed_rows(1 << bits)
        self.labels = np.arange(self.X.shape[0]) % 2
        self.time_kernel_svm(bits)
        self.time_linear_svm(bits)

    def time_kernel_svm(self, bits):
        nbk.fit_sdca(self.X, self.labels, nbk.RBF(0.1), lam=1).predict(self.X)

    def time_linear_svm(self, bits):
        nbk.fit_linear_sdca(self.X, self.labels, lam=1).predict(self.X)

    def peakmem_both(self, bits):
        self.time_kernel_svm(bits)
        self.time_linear_svm(bits)
