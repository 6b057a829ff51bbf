"""Two one-thread Dask workers beside two local threads; and rows that outgrow the workers."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import nbkernels as nbk

from ..benchmarks.workloads import flights, local_cluster, standardised
from . import datasets
from .timing import apart, peak_bytes, timed

RBF = nbk.RBF(0.125)
FILE_ROWS, COLUMNS, WORKER_BYTES = 250_000, 16, 1e9


def against_threads(folder):
    import dask.array as da

    X, _, y, _ = (
        datasets.load(folder, "flights") if datasets.has(folder, "flights") else flights(20_000)
    )
    y, sinks = standardised(y, y)[0], nbk.fit_kitchen_sinks(X, RBF, n_features=2048)
    works = {
        "Nystrom ridge, 2,048 centres": (
            len(X),
            lambda X, y: nbk.fit_nystrom_ridge(X, y, RBF, lam=0.1, n_centers=2048),
        ),
        "Ridge on 2,048 kitchen sinks": (
            len(X),
            lambda X, y: nbk.fit_feature_ridge(X, y, sinks, lam=0.1),
        ),
        "Logistic on the same": (
            len(X),
            lambda X, y: nbk.fit_feature_logistic(X, y > 0, sinks, lam=0.1),
        ),
        "Exact ridge, 60,000 rows": (60_000, lambda X, y: nbk.fit_ridge(X, y, RBF, lam=0.1)),
        "Logistic by Newton's method, 20,000 rows, `lam` 1e-3": (
            20_000,
            lambda X, y: nbk.fit_sdca(X, y > 0, RBF, loss="logistic", lam=1e-3),
        ),
        "`fit_gp`, 20,000 rows": (20_000, nbk.fit_gp),
    }
    warnings.filterwarnings("ignore", "Sending large graph")  # The data, before any timing.
    with local_cluster() as client:
        for name, (n, fit) in works.items():
            here = X[:n], y[:n]
            there = client.persist([da.from_array(a, (-(-n // 4), -1)[: a.ndim]) for a in here])
            (local, _), (spread, model) = (
                timed(lambda d=d, f=fit: f(*d), 2) for d in (here, there)
            )
            yield {
                "Work": name,
                "Two threads, s": f"{local:.1f}",
                "Two workers, s": f"{spread:.1f}",
                "Share of the speed": f"{local / spread:.0%}",
                "Iterations": model.report.iterations,
            }


def _fit_files(paths):
    import dask.dataframe as dd

    with local_cluster(memory_limit=WORKER_BYTES):
        frame = dd.read_parquet(paths)
        data = frame.drop(columns="y"), frame.y, nbk.RBF(0.01)
        seconds, model = timed(lambda: nbk.fit_nystrom_ridge(*data, lam=0.1, n_centers=256))
    return seconds, peak_bytes(), model.report


def parquet():
    import pandas as pd

    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{k}.parquet") for k in range(80)]
        for path in paths:
            X = rng.standard_normal((FILE_ROWS, COLUMNS))
            table = pd.DataFrame(X).rename(columns=str).assign(y=np.sin(X[:, 0]) + X[:, 1])
            table.to_parquet(path, compression=None, use_dictionary=False)
        apart(_fit_files, paths[:2])  # Fills the cache: compiling takes memory too.
        for count in 8, 80:
            seconds, peak, report = apart(_fit_files, paths[:count])
            yield {
                "Rows": f"{count * FILE_ROWS:,}",
                "Data, GB": f"{8e-9 * count * FILE_ROWS * (COLUMNS + 1):.2f}",
                "Seconds": f"{seconds:.0f}",
                "Iterations": report.iterations if report.converged else report.reason,
                "Client's peak, GB": f"{peak / 1e9:.2f}",
            }
