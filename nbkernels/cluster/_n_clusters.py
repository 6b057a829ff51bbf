"""The check of `n_clusters`, for every method that takes it."""

from nbkernels._compile import InputError, jitable
from nbkernels._inputs import check_integer


@jitable
def check_n_clusters(n_clusters: int, n_rows: int) -> int:
    """Return `n_clusters` as an integer, if it lies between 1 and the number of rows."""
    k = check_integer(n_clusters, "n_clusters", 1)
    if k > n_rows:
        raise InputError("n_clusters is {}, and X has only {} rows", k, n_rows)
    return k
