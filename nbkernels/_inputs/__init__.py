"""Validation and conversion, once for everyone. Private."""

from importlib import import_module
from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels._inputs.arrays import (
        NOT_FINITE,
        Bytes,
        Doubles,
        Floats,
        Integers,
        add_into,
        as_dense,
        as_doubles,
        as_finite,
        as_floats,
        as_optional_doubles,
        as_vectors,
        copied_into,
        copied_vector,
        first_not_finite,
        is_sparse,
        joined,
        refuse_masked,
        stacked,
        unstacked,
    )
    from nbkernels._inputs.backend import (
        Access,
        Backend,
        backend_for,
        fetch,
        is_dask,
        is_on_gpu,
        on_any_backend,
        paired,
    )
    from nbkernels._inputs.fitted import (
        Fitted,
        FittedToTargets,
        by_name,
        fits_table,
        pairs_tables,
        remember_table,
    )
    from nbkernels._inputs.frames import (
        column_dtypes,
        column_names,
        is_frame,
        matched_to,
        refuse_times,
    )
    from nbkernels._inputs.labels import as_class_indices, class_weights, encode_labels, is_missing
    from nbkernels._inputs.memory import (
        budget_bytes,
        cache_bytes,
        expect_temporaries,
        require_budget,
        require_memory,
    )
    from nbkernels._inputs.outputs import checked_out, class_labels
    from nbkernels._inputs.parameters import (
        check_choice,
        check_integer,
        check_nonnegative,
        check_positive,
        check_real,
    )
    from nbkernels._inputs.points import (
        as_vector,
        as_wide_row,
        buffered,
        check_point,
        filled_with_nan,
        flush_buffer,
        given_or_new,
        nan_for_each_row,
        nan_or_out,
        no_class,
        no_number,
        no_value_or_gradient,
        one_result,
        refuse_integers,
        result_type,
        scores_or_out,
        widened,
        widened_type,
    )
    from nbkernels._inputs.rows import (
        DenseRows,
        Rows,
        SparseRows,
        add_row,
        as_dense_doubles,
        as_rows,
        as_sparse_doubles,
        column_at,
        column_ranges,
        copied_floats,
        dense_chunk,
        dense_values,
        empty_like_floats,
        float_type,
        is_float32,
        is_same,
        narrowed,
        row_dot,
        shifted_rows,
        sparse_matrix,
        sparse_rows,
        unchecked_floats,
        unchecked_shape,
    )
    from nbkernels._inputs.targets import (
        as_column,
        as_start,
        as_targets,
        nan_coefficients,
        one_for_each_target,
        sample_weights,
        usable_weights,
    )
    from nbkernels._inputs.used_columns import (
        compact_if_wide,
        compacted,
        compacted_after,
        is_wide,
        on_all_columns,
        with_shared_columns,
        with_width,
    )
else:
    __getattr__ = lazy_exports(__name__, load=import_module)
