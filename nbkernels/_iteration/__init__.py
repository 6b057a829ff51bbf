"""What every iterative solver shares: its settings, its report, and random streams."""

from importlib import import_module
from typing import TYPE_CHECKING

from nbkernels._compile.linking import lazy_exports

if TYPE_CHECKING:
    from nbkernels._iteration.control import (
        Control,
        Monitor,
        Progress,
        StallCounter,
        checked_control,
        count_stalls,
        new_control,
        new_stall_counter,
    )
    from nbkernels._iteration.random import Stream, draws, mixed, new_stream, shuffle, uniforms
    from nbkernels._iteration.report import (
        CONVERGED,
        ITERATION_LIMIT,
        NO_RESULT,
        RUNNING,
        STALLED,
        Report,
        Result,
        failed_report,
        is_interrupted,
        new_report,
        new_result,
        warn_unless_converged,
    )
else:
    __getattr__ = lazy_exports(__name__, load=import_module)
