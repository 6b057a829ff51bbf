"""`save` and `load`: one file for one model, with no pickle in it and nothing imported by name."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nbkernels._compile.faults import InputError
from nbkernels._compile.records import Record
from nbkernels.features.base import FeatureMap
from nbkernels.kernels.base import Kernel
from nbkernels.solvers._model import Model
from nbkernels.storage import _container
from nbkernels.storage._results import RESULTS
from nbkernels.storage._values import Decoder, Encoder

# How a header that passes its checksum, but is not of the documented form, shows itself.
_MALFORMED = AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError
_PACKED = Model, FeatureMap, *RESULTS


def save(model: Record, path: str | os.PathLike[str]) -> None:
    """Write a fit's result, or a kernel, to one file. A failure leaves an old one whole."""
    if not isinstance(model, (*_PACKED, Kernel)):
        advice = ": save its model_, or pickle it" if hasattr(model, "get_params") else ""
        raise TypeError(
            f"model must be a model, a map or a kernel, not {type(model).__name__}{advice}"
        )
    encoder = Encoder([], {})
    try:
        _container.write(Path(path), encoder.value(model), encoder.arrays)
    except InputError as error:
        raise InputError(f"cannot save to {path}: {error}") from None


def load(path: str | os.PathLike[str], custom: Any = ()) -> Any:
    """Read what `save` wrote. A file that is not whole and sound raises a `ValueError`.

    `custom` is your own kernel or loss class, or function, that the model uses; or a list of them.
    """
    source, things = Path(path), list(custom) if isinstance(custom, Iterable) else [custom]
    if not all(callable(thing) and hasattr(thing, "__name__") for thing in things):
        raise TypeError(f"custom must hold classes and functions, not {custom!r}")
    try:
        version, root, arrays = _container.read(source)
        model = Decoder(arrays, {thing.__name__: thing for thing in things}, version).value(root)
        if not isinstance(model, (*_PACKED, Kernel)):
            raise InputError("it holds no model")
        for part in model, getattr(model, "features", None):
            if isinstance(part, Record) and isinstance(part, _PACKED):
                part._snapshot()  # Packing it checks the rest of its shapes.
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    except _MALFORMED as error:
        raise InputError(f"cannot load {path}: it is malformed ({error!r:.300})") from error
    return model
