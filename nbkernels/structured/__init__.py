"""Structured matrices with solvers of their own, and finding them in a kernel and rows."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.structured._gauss_grid import LEAST_EPS
    from nbkernels.structured._near_tiles import band_of, nonzeros_of
    from nbkernels.structured._rbf_tiles import tile_rbf_columns
    from nbkernels.structured.banded import Banded
    from nbkernels.structured.diagonal import Diagonal
    from nbkernels.structured.gauss import GaussOperator, gauss_plan, gauss_transform
    from nbkernels.structured.indexed import in_cells, unsorted
    from nbkernels.structured.kronecker import Kronecker
    from nbkernels.structured.low_rank import PlusLowRank
    from nbkernels.structured.sparse_symmetric import SparseSymmetric
    from nbkernels.structured.toeplitz import Toeplitz
else:
    __getattr__ = lazy_exports(__name__)
