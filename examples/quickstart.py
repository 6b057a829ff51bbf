"""Predict the arrival delay of flights from New York, by exact kernel ridge regression."""

import time
from pathlib import Path

import numpy as np

import nbkernels as nbk

with np.load(Path(__file__).parent / "data" / "flights.npz") as data:
    X = data["X"].astype(float)
    y = data["y"].astype(float)
train = slice(0, 20_000)
test = slice(20_000, None)
X = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
kernel = nbk.RBF(gamma=0.125)


def fit() -> tuple[nbk.RidgeModel, float]:
    start = time.perf_counter()
    model = nbk.fit_ridge(X[train], y[train], kernel, lam=0.1)
    return model, time.perf_counter() - start


print(f"Fitting {len(y[train]):,} flights x {X.shape[1]} columns. The first run also compiles.")
_, first_seconds = fit()
model, seconds = fit()
error = np.sqrt(np.mean((model.predict(X[test]) - y[test]) ** 2))
baseline = np.sqrt(np.mean((y[train].mean() - y[test]) ** 2))

print(f"Time: {seconds:.1f} s ({first_seconds:.1f} s the first time)")
print(f"Solver: {model.report}")
print(f"Test error (RMSE): {error:.1f} minutes, against {baseline:.1f} for guessing the mean")
