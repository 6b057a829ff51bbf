import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from nbkernels._iteration.control import Monitor, count_stalls, new_control, new_stall_counter
from nbkernels._iteration.report import CALLBACK, ITERATION_LIMIT, RUNNING


def codes(max_iter):
    control = new_control(tol=1e-3, max_iter=9).until(1e-2, max_iter)
    return [control.after_iteration(done, 0.5) for done in (1, 2, 3)]


@pytest.mark.parametrize("run", [codes, njit(codes)])
def test_the_iteration_limit_in_both_worlds(run):
    assert run(3) == [RUNNING, RUNNING, ITERATION_LIMIT]


def test_a_stop_reaches_inner_solvers_unless_they_are_unwatched():
    control = new_control(tol=1e-3, max_iter=9, monitor=Monitor(False, lambda now: now.step == 2))
    assert control.show_stage("epochs", 1, 0.1) == RUNNING
    assert control.until(1e-2, 5).show_iteration(2, 0.5) == CALLBACK
    assert control.within(100.0).poll() == CALLBACK
    assert control.unwatched().poll() == RUNNING


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=12))
def test_stalls_are_the_checks_since_the_last_clear_improvement(measures):
    counter = new_stall_counter(2, 0.9)
    counts = [count_stalls(counter, 1, measure, False) for measure in measures]
    improved = [
        k for k, new in enumerate(measures) if new < 0.9 * min(measures[:k], default=np.inf)
    ]
    assert counts[-1] == len(measures) - 1 - improved[-1]
    assert count_stalls(counter, 1, 1.0, True) == 0
    assert counter.best[0] == np.inf
