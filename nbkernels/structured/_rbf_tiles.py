"""The tiles of an RBF kernel whose gamma is known only at run time.

Compiled code cannot make a kernel. But RBF's formula has one graph for every gamma, and its
constants are in proportion to gamma.
"""

import numpy as np

from nbkernels._compile import jitable
from nbkernels._compile.formula.routines import Formula, compile_for_dense
from nbkernels._inputs import DenseRows
from nbkernels.kernels.rbf import RBF
from nbkernels.pairwise.dense_tiles import DenseTiledGram, tile_dense_columns

_GRAPH = RBF(1.0)._formula.graph
_UNIT_CONSTANTS = RBF(1.0)._formula.constants.copy()


@jitable
def tile_rbf_columns(gamma: float, Y: DenseRows, parallel: bool) -> DenseTiledGram:
    """Make the float64 tiles of `RBF(gamma)`, with Y as their columns and no rows yet."""
    compiled = compile_for_dense(Formula(_GRAPH, gamma * _UNIT_CONSTANTS), np.float64)
    return tile_dense_columns(compiled, Y, "Y", parallel)
