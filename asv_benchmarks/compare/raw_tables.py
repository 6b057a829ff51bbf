"""`fit` on raw tables with nothing set, beside boosted trees with nothing set."""

import time

import numpy as np

import nbkernels as nbk

from .datasets import SPARSE_WIDTHS, has
from .timing import apart, peak_bytes

REGRESSIONS = "concrete", "ames", "bikes", "protein", "flights", "kin40k", "elevators"
CLASSIFICATIONS = "credit", "svmguide1", "cod_rna", "letter", "a9a"
HELD_OUT = "kin40k", "elevators", "a9a"  # No choice in the recipe was made by looking at these.
SMALL_ROWS = 4000
WARM_UP_ROWS = 1100
GROWING_ROWS = 30, 300, 6000, 6100, 17_800, 18_000, 30_000


def load_table(folder, name):
    """The training frame, the test frame, and their targets, as the files have them."""
    import pandas as pd

    if (folder / f"{name}.csv.gz").exists():
        frame = pd.read_csv(folder / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
        is_train = frame.pop("split") == "train"
        y = frame.pop(frame.columns[-1]).to_numpy()
        return frame[is_train], frame[~is_train], y[is_train], y[~is_train]
    if name in SPARSE_WIDTHS:
        from sklearn.datasets import load_svmlight_files

        paths = [folder / f"{name}.{part}.svm.gz" for part in ("train", "test")]
        X, y, X_test, y_test = load_svmlight_files(paths, n_features=SPARSE_WIDTHS[name])
        return (
            pd.DataFrame(X.toarray()),
            pd.DataFrame(X_test.toarray()),
            np.int32(y),
            np.int32(y_test),
        )
    data = np.load(folder / f"{name}.npz")
    frames = pd.DataFrame(data["X_train"]), pd.DataFrame(data["X_test"])
    return *frames, data["y_train"], data["y_test"]


def _text_columns(frame):
    return [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]


def _ours(X, X_test, y, is_regression):
    task = "regression" if is_regression else "classification"
    return nbk.fit(X, y, task=task, progress=False), X_test


def catboost(X, X_test, y, is_regression):
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = _text_columns(X)
    X, X_test = (frame.fillna(dict.fromkeys(text, "gap")) for frame in (X, X_test))
    kind = CatBoostRegressor if is_regression else CatBoostClassifier
    return kind(verbose=0, allow_writing_files=False, cat_features=text).fit(X, y), X_test


def histogram_boosting(X, X_test, y, is_regression):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    X, X_test = (frame.astype(dict.fromkeys(_text_columns(X), "category")) for frame in (X, X_test))
    kind = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    return kind(random_state=0).fit(X, y), X_test


LIBRARIES = {"nbkernels": _ours, "CatBoost": catboost, "HistGradientBoosting": histogram_boosting}


def error_of(model, X, y, is_regression):
    """The RMSE, or the log loss."""
    if is_regression:
        return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))
    classes = model.classes if hasattr(model, "classes") else model.classes_
    own = model.predict_proba(X)[y[:, None] == np.asarray(classes)]
    return float(-np.mean(np.log(np.maximum(own, 1e-15))))


def _run(library, folder, name, rows):
    X, X_test, y, y_test = load_table(folder, name)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    is_regression = name in REGRESSIONS
    fit = LIBRARIES[library]
    if library == "nbkernels":  # Loads the compiled code.
        fit(X.iloc[chosen[:WARM_UP_ROWS]], X_test, y[chosen[:WARM_UP_ROWS]], is_regression)
    started = time.perf_counter()
    model, X_test = fit(X.iloc[chosen], X_test, y[chosen], is_regression)
    seconds = time.perf_counter() - started
    coverage = ""
    if library == "nbkernels" and is_regression:
        errors = np.abs(model.predict(X_test[:4000]) - y_test[:4000])
        coverage = f"{np.mean(errors < 1.96 * model.predict_std(X_test[:4000])):.1%}"
    return error_of(model, X_test, y_test, is_regression), seconds, peak_bytes() / 1e9, coverage


def against_trees(folder, rows):
    """With `rows` as None, only the tables that are larger than `SMALL_ROWS`, whole."""
    for name in (name for name in REGRESSIONS + CLASSIFICATIONS if has(folder, name)):
        n = len(load_table(folder, name)[2])
        if rows is None and n <= SMALL_ROWS:
            continue
        found = {library: apart(_run, library, folder, name, rows) for library in LIBRARIES}
        error, seconds, memory, coverage = found["nbkernels"]
        yield {
            "Table": name + " *" * (name in HELD_OUT),
            "Rows": f"{min(n, rows or n):,}",
            "Error": f"{error:.4g}",
            "Over CatBoost's": f"{error / found['CatBoost'][0]:.3f}",
            "Over HistGradientBoosting's": f"{error / found['HistGradientBoosting'][0]:.3f}",
            "Seconds": f"{seconds:.1f}",
            "CatBoost's": f"{found['CatBoost'][1]:.1f}",
            "GB": f"{memory:.2f}",
            "Coverage": coverage,
        }


def growth(folder):
    """Flights at several lengths, on each side of every change of method."""
    for rows in GROWING_ROWS if has(folder, "flights") else ():
        error, seconds, memory, coverage = apart(_run, "nbkernels", folder, "flights", rows)
        yield {
            "Rows": f"{rows:,}",
            "RMSE": f"{error:.4g}",
            "Seconds": f"{seconds:.1f}",
            "GB": f"{memory:.2f}",
            "Coverage": coverage,
        }
