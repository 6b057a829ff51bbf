import sys

import pytest

import nbkernels as nbk


@pytest.fixture
def fit(rng):
    X, y = rng.standard_normal((1500, 5)), rng.standard_normal(1500)
    return lambda **options: nbk.fit_ridge(X, y, nbk.RBF(), lam=0.01, **{"method": "cg", **options})


def test_the_callback_sees_each_step(fit):
    seen = []
    report = fit(callback=seen.append).report
    assert seen[0].stage == "factoring"
    steps = [progress.step for progress in seen if progress.stage == "iterating"]
    assert steps == list(range(1, report.iterations + 1))
    assert seen[-1].residual <= 1e-6


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (
            {"callback": lambda progress: progress.stage == "iterating" and progress.step == 2},
            "callback",
        ),
        ({"callback": lambda progress: True, "method": "cholesky"}, "callback"),
        ({"time_limit": 1e-9}, "time limit"),
        ({"time_limit": 1e-9, "method": "cholesky"}, "time limit"),
        ({"max_iter": 1}, "iteration limit"),
    ],
)
def test_a_fit_that_is_stopped_says_so(fit, options, reason):
    with pytest.warns(nbk.ConvergenceWarning, match=reason):
        report = fit(**options).report
    assert (report.converged, report.reason) == (False, reason)
    assert report.iterations <= 2
    assert report.residual > 1e-6


def test_the_bar_is_drawn_on_request_only(fit, capsys):
    fit()
    assert capsys.readouterr().err == ""
    fit(progress=True)
    assert "iterating: step 1, residual" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "work",
    ["nbk.matvec(k, X, X, X[:, 0])", "nbk.fit_ridge(X, X[:, 0], k, lam=1, memory_budget=1e9)"],
)
def test_ctrl_c_ends_work_that_would_take_hours(programs, work):
    programs.write(
        "long.py",
        f"""
        import signal, threading
        import numpy as np
        import nbkernels as nbk

        signal.signal(signal.SIGINT, signal.default_int_handler)
        k, X = nbk.RBF(), np.random.default_rng(0).standard_normal((4000, 2))
        {work}
        X = np.tile(X, (1500, 1))
        try:
            # Windows cannot send Ctrl-C to one other process.
            threading.Timer(3, signal.raise_signal, [signal.SIGINT]).start()
            {work}
        except KeyboardInterrupt:
            print("interrupted")
        """,
    )
    process = programs.start("long.py")
    try:
        assert programs.output(process) == "interrupted"
    finally:
        process.kill()
