"""Everything that knows Numba's and LLVM's insides. Private."""

from importlib import import_module
from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels._compile.cache import SharedInteger
    from nbkernels._compile.constructors import register_constructor, register_operators
    from nbkernels._compile.decorators import (
        REORDER_MAXIMA,
        REORDER_SUMS,
        Function,
        by_type,
        is_absent,
        is_array_type,
        is_complex_type,
        is_float_type,
        is_numba_type,
        jitable,
        njit,
        overload,
    )
    from nbkernels._compile.entry_points import (
        COMPILES_AT_ONCE,
        TAKES_SHORTCUTS,
        entry_point,
        is_array,
        is_integer,
        is_number,
        is_one_of,
        is_real,
        literal_of,
        setting,
        shortcut,
        tries_first,
    )
    from nbkernels._compile.faults import (
        CALLER_WARNS,
        FAULT_KINDS,
        Fault,
        IndefiniteError,
        InputError,
        KernelInputError,
        TooLargeError,
        TypingError,
        warn,
    )
    from nbkernels._compile.fourier import Spectra, fast_length, irfft_rows, rfft_rows
    from nbkernels._compile.hidden import Hidden, Origin, hide, origin_of
    from nbkernels._compile.internals import compile_like
    from nbkernels._compile.pointers import (
        CACHE_LINE,
        STACK_DOUBLES,
        add_in_any_order,
        address,
        aligned_bytes,
        call,
        compare_and_swap,
        copy_bytes,
        keep_alive,
        prefetch,
        present,
        read_real,
        stack_doubles,
        writable,
        write_real,
    )
    from nbkernels._compile.record_layout import ORIGIN, RecordType, borrowed
    from nbkernels._compile.records import (
        PYTHON_ONLY,
        NativeOnly,
        Record,
        VectorFunction,
        assembled,
        field_of,
        is_a,
        is_ours,
        numba_type,
    )
    from nbkernels._compile.simd.finite import all_finite
    from nbkernels._compile.static import Static, addresses, itemsize_of, request
    from nbkernels._compile.structures import mutable
    from nbkernels._compile.thread_switch import with_threads
    from nbkernels._compile.threads import (
        Queue,
        blas_threads,
        one_thread,
        parallel_for,
        pool_size,
        run_in_slices,
        run_tasks,
        slices,
        thread_count,
        worker,
    )
else:
    __getattr__ = lazy_exports(__name__, load=import_module)
