import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from nbkernels._inputs import as_rows
from nbkernels.pairwise.copies import distinct_rows


@given(seed=st.integers(0, 999), offset=st.sampled_from([0.0, 1.7e18]))
def test_rows_are_counted_exactly_beside_a_huge_column(seed, offset):
    X = np.random.default_rng(seed).integers(0, 3, (12, 3)) * [0, 1, 1] + [offset, 0, 0]
    with_stored_zeros = scipy.sparse.csr_array(
        np.where(np.arange(12)[:, None] % 2, X, X + 7 * (X == 0))
    )
    with_stored_zeros.data[with_stored_zeros.data == 7] = 0
    for form in X, with_stored_zeros:
        assert distinct_rows(as_rows(form, "X")) == len(np.unique(X, axis=0))
