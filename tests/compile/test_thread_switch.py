"""`with_threads` sets every nested `parallel` field, from Python and from compiled code."""

import numpy as np
import pytest
from numba import njit
from numba.core.runtime import _nrt_python, rtsys

import nbkernels as nbk
from nbkernels._compile.thread_switch import with_threads
from nbkernels.structured.indexed import IndexedOperator
from nbkernels.structured.low_rank import PlusLowRank

compiled_with_threads = njit(lambda record, parallel: with_threads(record, parallel))
in_both_worlds = pytest.mark.parametrize(
    "switch", [with_threads, compiled_with_threads], ids=["python", "compiled"]
)


def nested():
    """An operator with one switch at the top, and one beneath two records that have none."""
    base = IndexedOperator(3, nbk.Toeplitz([2.0, 1.0]), np.array([1, 0, 1]))
    return PlusLowRank(3, base, np.array([[1.0, 2.0, 3.0]]), True)


def switches(operator):
    return operator.parallel, operator.base.inner._embedding.parallel


@in_both_worlds
def test_it_sets_nested_fields_and_leaves_the_rest(switch):
    operator = nested()
    serial = switch(operator, False)
    assert switches(serial) == (False, False)
    assert switches(operator) == (True, True)
    assert switches(switch(serial, True)) == (True, True)
    assert np.shares_memory(serial._factor, operator._factor)
    assert np.array_equal(serial.base.cells, operator.base.cells)
    assert np.array_equal(serial.base.inner.first_column, [2, 1])


@in_both_worlds
def test_a_record_without_threads_is_unchanged(switch):
    assert np.array_equal(switch(nbk.Diagonal([1, 2]), False).values, [1, 2])


def test_compiled_code_leaks_no_memory():
    @njit
    def flip(operator, plain, times):
        switched_on = 0
        for k in range(times):
            operator = with_threads(operator, k % 2 == 0)
            plain = with_threads(plain, False)
            switched_on += operator.base.inner._embedding.parallel
        return operator, plain, switched_on

    def live_blocks():
        counts = rtsys.get_allocation_stats()
        return counts.mi_alloc - counts.mi_free

    operator = nested()
    plain = nbk.Diagonal([1, 2])
    flip(operator, plain, 2)
    _nrt_python.memsys_enable_stats()
    try:
        before = live_blocks()
        assert flip(operator, plain, 1000)[2] == 500
        assert live_blocks() == before
    finally:
        _nrt_python.memsys_disable_stats()
