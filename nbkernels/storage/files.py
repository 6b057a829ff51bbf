"""`save` and `load`: one file for one model, with no pickle in it and nothing imported by name."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nbkernels._compile import InputError, Record
from nbkernels.features.base import FeatureMap
from nbkernels.kernels.base import Kernel
from nbkernels.models.base import Model
from nbkernels.solvers.online_ridge import OnlineRidge
from nbkernels.storage import _container
from nbkernels.storage._results import RESULTS
from nbkernels.storage._values import Decoder, Encoder

# What decoding raises for a header that passes its checksum, but is not of the documented form.
_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
_FIT_RESULTS = (Model, OnlineRidge, FeatureMap, *RESULTS)
_SAVABLE = (*_FIT_RESULTS, Kernel)


def save(model: Record, path: str | os.PathLike[str]) -> None:
    """Write a fit's result, or a kernel, to one file that every later release can load.

    The file holds no code: a kernel, a loss or a function of your own is saved by its name.

    Args:
        model: A kernel, or what a `fit_*` function or a statistical test returned.
        path: The file to write. An old one is replaced, but is left whole if saving fails.

    Raises:
        TypeError: If the model, or a value in it, is of a type that cannot be saved.
        ValueError: If the model holds a lambda, or is past the limits of the format.
    """
    if not isinstance(model, _SAVABLE):
        is_estimator = hasattr(model, "get_params")
        advice = ": save its model_, or pickle it" if is_estimator else ""
        raise TypeError(
            f"model must be a model, a map or a kernel, not {type(model).__name__}{advice}"
        )
    destination = Path(path)
    encoder = Encoder()
    try:
        root = encoder.encode(model)
        _container.write(destination, root, encoder.arrays)
    except InputError as error:
        raise InputError(f"cannot save to {path}: {error}") from None


def _by_name(custom: Any) -> dict[str, Any]:
    """Return one class or function, or each of several, under its name."""
    given = list(custom) if isinstance(custom, Iterable) else [custom]
    if not all(callable(item) and hasattr(item, "__name__") for item in given):
        raise TypeError(f"custom must hold classes and functions, not {custom!r}")
    return {item.__name__: item for item in given}


def _check_by_packing(model: Any) -> None:
    """Pack a model and its feature map for compiled code, which checks their remaining shapes."""
    for part in (model, getattr(model, "features", None)):
        if isinstance(part, Record) and isinstance(part, _FIT_RESULTS):
            part._snapshot()


def load(path: str | os.PathLike[str], custom: Any = ()) -> Any:
    """Read what `save` wrote. Nothing is unpickled, and nothing is imported by name.

    Args:
        path: The file to read.
        custom: Your own kernel class, loss class or function that the model uses, or a list of
            them. They are matched to the file by name.

    Returns:
        The model or kernel that was saved.

    Raises:
        ValueError: If the file is truncated, damaged, foreign or of a newer format; or if `custom`
            lacks something, or gives other kernel values than at the fit.
    """
    source = Path(path)
    custom_by_name = _by_name(custom)
    try:
        version, root, arrays = _container.read(source)
        model = Decoder(arrays, custom_by_name, version).decode(root)
        if not isinstance(model, _SAVABLE):
            raise InputError("it holds no model")
        _check_by_packing(model)
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    except _MALFORMED as error:
        raise InputError(f"cannot load {path}: it is malformed ({error!r:.300})") from error
    return model
