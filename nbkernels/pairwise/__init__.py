"""Kernel values between rows: Gram matrices, their products, and distances."""

from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels.pairwise.copies import distinct_rows
    from nbkernels.pairwise.gram import diagonal, fill, store_band
    from nbkernels.pairwise.lopsided import fill_lopsided, multiply_lopsided
    from nbkernels.pairwise.matvec import multiply_rows
    from nbkernels.pairwise.metric import (
        OVERFLOW,
        euclidean_metric,
        is_linear,
        kernel_and_rows,
        plain_form_of,
        ranking_metric,
        rows_about_mean,
        squared_metric,
        squared_unit,
        to_distances,
        to_gap,
    )
    from nbkernels.pairwise.operator import (
        KernelGram,
        as_gram,
        fast_gram,
        refuse_indefinite_kernel,
        refuse_indefinite_matrix,
        tile_square,
        with_float32,
        with_storage,
    )
    from nbkernels.pairwise.skipping import multiply_skipping
    from nbkernels.pairwise.small import (
        SQUARE,
        compile_small,
        fill_symmetric,
        fill_upper,
        keep_columns,
        small_gram,
        small_product,
        tile_small,
    )
    from nbkernels.pairwise.streamed import gram_within_budget
    from nbkernels.pairwise.tiled import check_widths, compile_kernel, tile_columns
else:
    __getattr__ = lazy_exports(__name__)
