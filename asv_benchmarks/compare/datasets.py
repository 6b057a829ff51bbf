"""The public data sets of the comparisons, read from a folder."""

import numpy as np

from ..benchmarks.workloads import standardised

SPARSE_WIDTHS = {"a9a": 123, "news20": 73_712}


def has(folder, name):
    return folder is not None and any(folder.glob(f"{name}.*"))


def load(folder, name, rows=None):
    """X_train, X_test, y_train and y_test. Dense X is standardised; news20 is unit tf-idf."""
    if name not in SPARSE_WIDTHS:
        data = np.load(folder / f"{name}.npz")
        X = standardised(data["X_train"][:rows], data["X_test"])
        return *X, data["y_train"][:rows], data["y_test"]
    from sklearn.datasets import load_svmlight_files
    from sklearn.feature_extraction.text import TfidfTransformer

    paths = [folder / f"{name}.{part}.svm.gz" for part in ("train", "test")]
    X, y, X_test, y_test = load_svmlight_files(paths, n_features=SPARSE_WIDTHS[name])
    if name == "news20":
        weigher = TfidfTransformer().fit(X)
        X, X_test = weigher.transform(X), weigher.transform(X_test)
    return X, X_test, y, y_test


def score(predictions, y):
    """Accuracy for labels, which are few, and RMSE for targets."""
    if len(np.unique(y)) <= 26:
        return f"{100 * np.mean(predictions == y):.2f}%"
    return f"RMSE {np.sqrt(np.mean((predictions - y) ** 2)):.4f}"
