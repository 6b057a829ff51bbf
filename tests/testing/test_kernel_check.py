import itertools

import numpy as np
import pytest

import nbkernels as nbk
from nbkernels.testing import check_kernel

CALLS = itertools.count()


def kernel_from(formula):
    return type("Custom", (nbk.Kernel,), {"value": formula})()


def test_a_true_kernel_passes_and_says_whether_it_is_fast():
    fast = check_kernel(kernel_from(lambda k, x, y: 1 / (1 + nbk.squared_distance(x, y))))
    slow = check_kernel(kernel_from(lambda k, x, y: nbk.dot(x, y) / len(x)))
    assert fast.runs_on_tiles
    assert not slow.runs_on_tiles
    assert slow.obstacles == ("Custom.value: the length of a point",)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda k, x, y: x[0] * y[1], "not symmetric"),
        (lambda k, x, y: np.tanh(nbk.dot(x, y)), "not positive semi-definite"),
        (lambda k, x, y: np.inf * (1 + nbk.dot(x, y)), "not finite"),
        (lambda k, x, y: next(CALLS) * nbk.dot(x, y), "differs compiled"),
    ],
)
def test_each_failure_is_named(formula, message):
    with pytest.raises(AssertionError, match=message):
        check_kernel(kernel_from(formula))
