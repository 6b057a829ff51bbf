"""Small problems and compiled callers, against hand-written Numba and against other libraries."""

import timeit

import numpy as np

import nbkernels as nbk

from ..benchmarks import contests

_ROUNDS = 5
_ROUND_SECONDS = 0.05


def _best_times(*calls):
    """The least seconds for each call, with the calls taking turns."""
    timers = [timeit.Timer(call) for call in calls]
    for call in calls:
        call()
    numbers = [max(int(_ROUND_SECONDS / timer.timeit(1)), 1) for timer in timers]
    pairs = list(zip(timers, numbers, strict=True))
    times = [[timer.timeit(number) / number for timer, number in pairs] for _ in range(_ROUNDS)]
    return np.min(times, axis=0)


def _row(work, peer, calls, unit="µs", each=1):
    ours, theirs = _best_times(*calls) * {"ns": 1e9, "µs": 1e6, "ms": 1e3}[unit] / each
    return {
        "Work": work,
        "nbkernels": f"{ours:.3g} {unit}",
        "Peer": f"{peer}: {theirs:.4g} {unit}",
        "Ratio": f"{theirs / ours:.2f}x",
    }


def _against_egobox(n=200):
    import egobox

    (X,), (y,) = contests.problems(1, n + 1)
    X, y, x, target = X[:n], y[:n], X[n:], y[n:]
    fixed = {"theta_init": [contests.GAMMA**0.5] * 3, "theta_n_start": 0}
    peer = egobox.Gpx.builder(**fixed).fit(X, y)
    kernel = nbk.RBF(contests.GAMMA)
    model = nbk.fit_ridge(X, y, kernel, lam=contests.LAM, variance=True)
    online = nbk.online_ridge(kernel, lam=contests.LAM, n_columns=3, capacity=n + 1)
    for point, value in zip(X, y, strict=True):
        online.add(point, value)

    def add_and_remove():
        online.add(x[0], target[0])
        online.remove(-1)

    means = lambda: model.predict(x), lambda: peer.predict(x)
    yield _row("From Python, 200 rows: predict one row", "egobox", means)
    variances = lambda: model.predict_variance(x), lambda: peer.predict_var(x)
    yield _row("Its variance", "egobox", variances)
    yield _row(
        "Add a row; ours also removes it",
        "egobox",
        (add_and_remove, lambda: peer.update(x, target)),
    )


def table():
    for n in 20, 35, 50, 100, 200:
        calls = contests.ridges_in_prange(n)
        yield _row(f"10,000 ridge fits in `prange`, n = {n}", "by hand", calls, "ms")
    for n in 20, 100:
        calls = contests.svms_in_prange(n)
        yield _row(f"10,000 SVMs in `prange`, n = {n}", "by hand", calls, "ms")
    yield _row("GP-UCB", "by hand", contests.gp_ucb(), "ms")
    yield _row("`kernel.value`", "by hand", contests.kernel_values(), "ns", each=1e6)
    for n in 10, 100:
        yield _row(f"From Python: `gram`, n = {n}", "SciPy", contests.gram_from_python(n))
    yield _row("From Python: ridge, n = 100", "SciPy", contests.ridge_from_python())
    yield _row("From Python: SVM, n = 100", "scikit-learn", contests.svm_from_python())
    yield from _against_egobox()


def first_calls():
    by_hand = None
    for name in contests.FIRST_CALLS:
        row = {"Call": name}
        for n in 200, 3000:
            seconds, compilations = min(contests.first_call(name, n) for _ in range(2))
            by_hand = by_hand or seconds
            row[f"{n:,} rows"] = f"{seconds:.1f} s"
            row[f"Times ridge by hand, {n:,}"] = f"{seconds / by_hand:.1f}"
            row[f"Compilations, {n:,}"] = compilations
        yield row
