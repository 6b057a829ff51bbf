"""Linear algebra that sees a matrix only as an `Operator`."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels._compile.simd.block_routines import block_routines
    from nbkernels.linalg.anderson import anderson_extrapolation
    from nbkernels.linalg.rpcholesky import (
        begin_factor,
        extend_factor,
        leading_part,
        pivoted_cholesky,
        shows_indefinite,
    )
    from nbkernels.linalg.small_cholesky import (
        factor_small,
        padded_shape,
        substitute_backward,
    )
    from nbkernels.linalg.woodbury import woodbury_inverse
else:
    __getattr__ = lazy_exports(__name__)
