"""Models to JSON values with a list of arrays, and back.

A name in a file is only ever looked up: among the package's classes, NumPy's ufuncs, and what the
caller of `load` passes.
"""

import dataclasses
import datetime
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from nbkernels._compile.faults import InputError
from nbkernels._compile.formula.rebinding import python_function
from nbkernels._inputs.rows import is_sparse, sparse_matrix
from nbkernels.kernels.base import Kernel
from nbkernels.losses.base import Loss
from nbkernels.storage._probe import check_probe, probe_of
from nbkernels.storage._schema import CLASSES, check_fields, field_names, migrated_from_version_1

_MOST_DEPTH = 100
_MOST_OBJECTS = 10_000
_UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc)}
_PLAIN = type(None), bool, int, float, str


class _Walk:
    """A pass over a model, within the format's limits."""

    def __init__(self, arrays: list[NDArray[Any]], custom: dict[str, Any]) -> None:
        self.arrays, self.custom, self._objects = arrays, custom, 0

    def check_limits(self, depth: int, is_object: bool) -> None:
        self._objects += is_object
        if depth > _MOST_DEPTH or self._objects > _MOST_OBJECTS:
            raise InputError(
                f"it is past the limits of {_MOST_OBJECTS} objects, {_MOST_DEPTH} deep"
            )


class Encoder(_Walk):
    """`arrays` and `custom` collect what the values refer to."""

    def value(self, value: Any, depth: int = 0) -> Any:
        self.check_limits(depth, False)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"float": repr(float(value))}
        if type(value) in _PLAIN:
            return value
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if type(value) is datetime.date:
            return {"date": value.isoformat()}
        if type(value) in (tuple, list):
            return {type(value).__name__: [self.value(item, depth + 1) for item in value]}
        if type(value) is dict:
            return {"dict": [self.value(item, depth) for item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT" and value.ndim == 1:
            return {"objects": [self.value(item, depth + 1) for item in value]}
        if isinstance(value, np.ndarray | np.generic):
            return {"array" if isinstance(value, np.ndarray) else "scalar": self._index(value)}
        if is_sparse(value):
            csr = value.tocsr()
            parts = map(self._index, (csr.data, csr.indices, csr.indptr))
            return {"sparse": [*parts, *map(int, csr.shape)]}
        if isinstance(value, np.ufunc) and _UFUNCS.get(value.__name__) is value:
            return {"ufunc": value.__name__}
        if python_function(value) or isinstance(value, np.ufunc):
            return {"function": self._custom_name(value)}
        return self._object(value, depth)

    def _index(self, array: Any) -> int:
        known = next((k for k, other in enumerate(self.arrays) if other is array), None)
        if known is None:
            self.arrays.append(np.asarray(array) if type(array) is not np.ndarray else array)
        return len(self.arrays) - 1 if known is None else known

    def _custom_name(self, thing: Any) -> str:
        name: str = thing.__name__
        if name == "<lambda>":
            raise InputError("it holds a lambda, which `load` could not be given by name: use def")
        if self.custom.setdefault(name, thing) is not thing:
            raise InputError(f"it holds two different classes or functions named {name}")
        return name

    def _object(self, value: Any, depth: int) -> Any:
        self.check_limits(depth, True)
        cls = type(value)
        if CLASSES.get(cls.__name__) is cls:
            tag, name = "object", cls.__name__
        elif isinstance(value, Kernel | Loss) and dataclasses.is_dataclass(value):
            tag, name = "custom", self._custom_name(cls)
        else:
            raise TypeError(
                f"model holds a value of the type {cls.__name__}, which cannot be saved"
            )
        fields = {field: getattr(value, field) for field in field_names(cls)}
        check_fields(cls, fields)
        encoded = {field: self.value(item, depth + 1) for field, item in fields.items()}
        probe = probe_of(value) if tag == "object" else None
        return {tag: [name, encoded, self.value(probe)]}


class Decoder(_Walk):
    """`arrays` are the file's, and `custom` the caller's classes and functions by name."""

    def __init__(self, arrays: list[NDArray[Any]], custom: dict[str, Any], version: int) -> None:
        super().__init__(arrays, custom)
        self._version = version

    def value(self, value: Any, depth: int = 0) -> Any:
        self.check_limits(depth, False)
        if type(value) in _PLAIN:
            return value
        ((tag, content),) = value.items()
        if tag in ("object", "custom"):
            name, fields, probe = content
            return self._object(tag == "custom", name, fields, probe, depth)
        collections: dict[str, Callable[[Any], Any]] = {
            "tuple": tuple,
            "list": list,
            "objects": lambda items: np.fromiter(items, object),
        }
        if tag in collections:
            return collections[tag](self.value(item, depth + 1) for item in content)
        match tag:
            case "dict":
                return dict(self.value(item, depth) for item in content)
            case "float":
                return float(content)
            case "bytes":
                return bytes.fromhex(content)
            case "date":
                return datetime.date.fromisoformat(content)
            case "array":
                return self.arrays[content]
            case "scalar":
                return self.arrays[content].reshape(())[()]
            case "sparse":
                parts: Any = tuple(self.arrays[index] for index in content[:3])
                return sparse_matrix(scipy.sparse.csr_array(parts, tuple(content[3:])), "centers")
            case "ufunc":
                return _UFUNCS[content]
            case "function":
                return self._given(content)
        raise InputError(f"it holds a value of the unknown kind {tag!r:.40}")

    def _given(self, name: str) -> Any:
        if name not in self.custom:
            raise InputError(f"it needs your {name:.80}: pass that, as in load(path, [{name:.80}])")
        return self.custom[name]

    def _object(self, custom: bool, name: str, encoded: Any, probe: Any, depth: int) -> Any:
        self.check_limits(depth, True)
        cls = self._given(name) if custom else CLASSES.get(name)
        if not isinstance(cls, type) or (custom and not issubclass(cls, Kernel | Loss)):
            raise InputError(f"it holds a {name:.80}, which is not a class that a model can have")
        fields = {field: self.value(item, depth + 1) for field, item in encoded.items()}
        if self._version == 1 and not custom:
            fields = migrated_from_version_1(cls, fields)
        check_fields(cls, fields)
        model = cls(**fields)
        if probe is not None:
            check_probe(model, *self.value(probe))
        return model
