"""Kernels, one formula a file, with the rules that combine them."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.kernels.bandwidth import median_gamma
    from nbkernels.kernels.base import (
        Constant,
        Kernel,
        Power,
        Precomputed,
        Product,
        Scaled,
        Sum,
        as_kernel,
        has_gradient_code,
        has_user_code,
        is_formula,
        own_copy,
    )
    from nbkernels.kernels.columns import (
        Columns,
        inner_columns,
        innermost,
        names_columns,
        unwrapped,
    )
    from nbkernels.kernels.differentiated import ToObservation
    from nbkernels.kernels.distances import PlainDistance, distance_fields
    from nbkernels.kernels.indefinite import Indefinite
    from nbkernels.kernels.laplacian import Laplacian
    from nbkernels.kernels.linear import Linear
    from nbkernels.kernels.matern import Matern
    from nbkernels.kernels.rational_quadratic import RationalQuadratic
    from nbkernels.kernels.rbf import RBF
    from nbkernels.kernels.resolution import check_linear_term
    from nbkernels.kernels.rules import LengthScaled, OnColumns
else:
    __getattr__ = lazy_exports(__name__)
