"""The data and kernels that the benchmarks share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.signal
import scipy.sparse

import nbkernels as nbk

FLIGHTS = Path(__file__).parents[2] / "examples" / "data" / "flights.npz"
WIDTHS = [3, 16, 64, 784]
FLOATS = ["float32", "float64"]


@dataclass(frozen=True)
class Cauchy(nbk.Kernel):
    """Stands for a user's kernel."""

    scale: float

    def value(self, x, y):
        return 1.0 / (1.0 + nbk.squared_distance(x, y) / self.scale)


def kernels(d):
    return {
        "rbf": nbk.RBF(1 / d),
        "laplacian": nbk.Laplacian(1 / d),
        "matern": nbk.Matern(1.5, d**0.5),
        "sum": nbk.RBF(1 / d) + nbk.Linear() / d,
        "user": Cauchy(d),
    }


def normal_points(d, dtype, n=8192):
    """X, Y and a vector, all standard normal."""
    rng = np.random.default_rng(0)
    return (rng.standard_normal(shape, dtype) for shape in [(n, d), (n, d), n])


def sparse_points(d, per_row, n=8192):
    rng = np.random.default_rng(0)
    columns, ends = rng.integers(d, size=n * per_row), np.arange(n + 1) * per_row
    return scipy.sparse.csr_array((rng.random(n * per_row, np.float32), columns, ends), (n, d))


def hashed_rows(width, n=500, per_row=10):
    """The same rows at any width: they use some of 4,096 evenly spaced columns."""
    X = sparse_points(4096, per_row, n)
    X.sum_duplicates()
    columns = X.indices * (width // 4096)
    return scipy.sparse.csr_array((np.float64(X.data), columns, X.indptr), (n, width))


def small_classes(n_classes=400, size=3, d=8):
    """Rows and labels."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(n_classes), size)
    centres = rng.standard_normal((n_classes, d))
    return centres[labels] + 0.5 * rng.standard_normal((len(labels), d)), labels


def standardised(train, test):
    train, test = np.float64(train), np.float64(test)
    mean, deviation = train.mean(axis=0), train.std(axis=0)
    deviation = np.where(deviation > 0, deviation, 1)
    return (train - mean) / deviation, (test - mean) / deviation


def flights(n):
    """X_train, X_test, y_train and y_test, standardised."""
    data = np.load(FLIGHTS)
    return (part for key in "Xy" for part in standardised(data[key][:n], data[key][20_000:]))


def late_flights(n):
    """As `flights`, with whether a flight is among the later half as its label."""
    X, X_test, y, y_test = flights(n)
    return X, X_test, y > np.median(y), y_test > np.median(y)


def smooth_targets(n, seed=0):
    """As `flights`: a noisy function of 8 standard normal float32 columns, with 5,000 test rows."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n + 5000, 8), np.float32)
    y = np.sin(X[:, 0] * X[:, 1]) + np.tanh(X[:, 2]) + 0.3 * rng.standard_normal(len(X), np.float32)
    return X[:n], X[n:], y[:n], y[n:]


def surface(n, d, seed=0):
    """Points, and a smooth function's values and gradients there."""
    X = np.random.default_rng(seed).standard_normal((n, d))
    neighbours = np.roll(X, 1, axis=1)
    gradients = np.cos(X) * neighbours + np.roll(np.sin(X), -1, axis=1)
    return X, (np.sin(X) * neighbours).sum(axis=1), gradients


def rough_map(n):
    """As `flights`: noisy heights at uniform points of the unit square, with 5,000 test points."""
    rng = np.random.default_rng(0)
    X = rng.random((n + 5000, 2))
    y = np.sin(9 * X[:, 0]) * np.abs(X[:, 1] - 0.4) + 0.01 * rng.standard_normal(len(X))
    return X[:n], X[n:], y[:n], y[n:]


def uneven_series(n):
    """As `flights`: a noisy random signal at sorted, uneven times, and 5,000 times among them."""
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.exponential(1.0, n + 5000))
    signal = scipy.signal.lfilter([0.05], [1, -1.8, 0.81], rng.standard_normal(2 * len(times)))
    y = np.interp(times, np.arange(len(signal)), signal) + 0.2 * rng.standard_normal(len(times))
    is_test = rng.permutation(len(times)) < 5000
    return times[~is_test, None], times[is_test, None], y[~is_test], y[is_test]


def co2(step):
    """As `flights`: years and ppm at Mauna Loa, every `step` weeks to 1992, and all later weeks."""
    record = np.load(FLIGHTS.with_name("co2.npz"))
    years = 1958.24 + record["week"][:, None] * (7 / 365.25)
    ppm = np.float64(record["ppm"])
    is_known = years[:, 0] < 1993
    return years[is_known][::step], years[~is_known], ppm[is_known][::step], ppm[~is_known]


def clustered(n, d, count=8):
    """Unit Gaussian clusters, whose centres have a deviation of 2; and each row's cluster."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, count, n)
    return 2 * rng.standard_normal((count, d))[labels] + rng.standard_normal((n, d)), labels


def local_cluster(**options):
    """A Dask client with two workers of one thread each, on this machine."""
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": None}
    return Client(n_workers=2, threads_per_worker=1, **local, **options)


class _Fitting:
    """Time and memory, for a subclass with `data` and `fit`."""

    timeout = 600
    warm_rows = 400

    def setup(self, *params):
        self.X, self.X_test, self.y, self.y_test = self.data(*params)
        self.fit(self.X[: self.warm_rows], self.y[: self.warm_rows], *params)

    def predictions(self, *params):
        return self.fit(self.X, self.y, *params).predict(self.X_test)

    def time_fit(self, *params):
        self.fit(self.X, self.y, *params)

    def peakmem_fit(self, *params):
        self.fit(self.X, self.y, *params)


class _Classification(_Fitting):
    def track_accuracy(self, *params):
        return float(np.mean(self.predictions(*params) == self.y_test))

    track_accuracy.unit = "share right"


class _Regression(_Fitting):
    warm_rows = 100_000  # Fewer would take another path, and leave this one to compile.

    def track_test_error(self, *params):
        return float(np.sqrt(np.mean((self.predictions(*params) - self.y_test) ** 2)))

    track_test_error.unit = "RMSE"


class _Clustered:
    """Time and memory on `rows` clustered rows, for a subclass with `fit`."""

    timeout = 600
    rows = 10_000
    columns = 8

    def setup(self, *params):
        self.X, self.y = clustered(self.rows, self.columns)
        self.fit(self.X[:600], self.y[:600], *params)

    def result(self, *params):
        return self.fit(self.X, self.y, *params)

    def time_fit(self, *params):
        self.result(*params)

    def peakmem_fit(self, *params):
        self.result(*params)

    def agreement(self, labels):
        """The share of rows in the largest true cluster of their own."""
        table = np.zeros((labels.max() + 2, self.y.max() + 1))
        np.add.at(table, (labels, self.y), 1)
        return float(table[:-1].max(axis=1).sum() / len(labels))


def structured(name, n):
    """A kernel, and about n rows and targets, whose Gram matrix has the named structure."""
    rng, side = np.random.default_rng(0), round(n**0.5)
    series = np.arange(float(n))[:, None]
    grid = np.stack(np.divmod(np.arange(float(side**2)), side), axis=1)
    kernel, X = {
        "diagonal": (nbk.Identity(), np.floor(series * rng.random((n, 1)))),
        "banded": (nbk.Wendland(10), n * rng.random((n, 1))),
        "sparse": (nbk.Wendland(3), side * rng.random((n, 2))),
        "low rank": (nbk.Polynomial(2, 1 / side**2), side * rng.random((n, 2))),
        "toeplitz": (nbk.Matern(1.5, 30), series),
        "toeplitz, 5% missing": (nbk.Matern(1.5, 30), series[rng.random(n) > 0.05]),
        "kronecker": (nbk.RBF(1 / 800), grid),
        "kronecker, 10% missing": (nbk.RBF(1 / 800), grid[rng.random(len(grid)) > 0.1]),
        "gauss": (nbk.RBF(10 / side**2), side * rng.random((n, 2))),
    }[name]
    return (
        kernel,
        X,
        np.sin(X[:, 0] / 30) * np.cos(X[:, -1] / 50) + 0.1 * rng.standard_normal(len(X)),
    )


STRUCTURES = [
    *("diagonal", "banded", "sparse", "low rank", "toeplitz", "toeplitz, 5% missing"),
    *("kronecker", "kronecker, 10% missing", "gauss"),
]
