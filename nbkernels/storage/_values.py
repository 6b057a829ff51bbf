"""Models to JSON values with a list of arrays, and back.

None, booleans, integers, finite floats and strings stand for themselves. Any other value becomes
`{tag: content}`, where the tag says what kind it is. An array's content is its place in the list.

A name in a file is only ever looked up: among the package's classes, NumPy's ufuncs, and what the
caller of `load` passes. Nothing is imported.
"""

import dataclasses
import datetime
import math
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from nbkernels._compile import InputError
from nbkernels._compile.formula.rebinding import python_function
from nbkernels._inputs import is_sparse, sparse_matrix
from nbkernels.kernels.base import Kernel
from nbkernels.losses.base import Loss
from nbkernels.storage._probe import check_probe, probe_of
from nbkernels.storage._schema import (
    CLASSES,
    check_fields,
    field_names,
    is_in_format,
    migrated_from_version_1,
)

# These limits are part of the format. They bound the recursion and the work that a file can cause.
_MAX_DEPTH = 100
_MAX_OBJECTS = 10_000

_UFUNCS = {ufunc.__name__: ufunc for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc)}
_JSON_SCALARS = (type(None), bool, int, float, str)
_OBJECT_KINDS = "OT"  # NumPy's kinds for Python objects, and for strings of varying length.


class _Limits:
    """Holds one pass over a model to the limits, so that what can be saved can also be loaded."""

    def __init__(self) -> None:
        self._n_objects = 0

    def check(self, depth: int) -> None:
        if depth > _MAX_DEPTH or self._n_objects > _MAX_OBJECTS:
            raise InputError(f"it is past the limits of {_MAX_OBJECTS} objects, {_MAX_DEPTH} deep")

    def count_object(self, depth: int, name: str) -> None:
        self._n_objects += name != "Column"  # A table may have any number, and they cost nothing.
        self.check(depth)


class Encoder:
    """Turns one model into a JSON value.

    Attributes:
        arrays: The arrays met so far, to which the JSON value refers by position.
    """

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._custom: dict[str, Any] = {}  # The user's classes and functions met so far, by name.
        self._limits = _Limits()

    def encode(self, value: Any, depth: int = 0) -> Any:
        """Return the JSON form of a value that lies `depth` levels inside the model."""
        self._limits.check(depth)
        if isinstance(value, float):
            if math.isfinite(value):
                return float(value)
            return {"float": repr(float(value))}  # JSON has no NaN or infinity.
        if type(value) in _JSON_SCALARS:
            return value
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if type(value) is datetime.date:
            return {"date": value.isoformat()}
        if type(value) is tuple:
            return {"tuple": self._encode_items(value, depth + 1)}
        if type(value) is list:
            return {"list": self._encode_items(value, depth + 1)}
        if type(value) is dict:  # Each item is a tuple, which adds the level.
            return {"dict": self._encode_items(value.items(), depth)}
        if isinstance(value, np.ndarray):
            if value.dtype.kind in _OBJECT_KINDS and value.ndim == 1:
                return {"objects": self._encode_items(value, depth + 1)}
            return {"array": self._add_array(value)}
        if isinstance(value, np.generic):
            return {"scalar": self._add_array(value)}
        if is_sparse(value):
            return {"sparse": self._encode_sparse(value)}
        if isinstance(value, np.ufunc) and _UFUNCS.get(value.__name__) is value:
            return {"ufunc": value.__name__}
        if python_function(value) or isinstance(value, np.ufunc):
            return {"function": self._add_custom(value)}
        return self._encode_object(value, depth)

    def _encode_items(self, items: Any, depth: int) -> list[Any]:
        return [self.encode(item, depth) for item in items]

    def _encode_sparse(self, matrix: Any) -> list[int]:
        """Return the positions of the matrix's three CSR arrays, followed by its shape."""
        csr = matrix.tocsr()
        positions = [self._add_array(part) for part in (csr.data, csr.indices, csr.indptr)]
        return positions + [int(length) for length in csr.shape]

    def _add_array(self, array: Any) -> int:
        """Return the array's position in `arrays`. One that two fields share is stored once."""
        for position, stored in enumerate(self.arrays):
            if stored is array:
                return position
        self.arrays.append(np.asarray(array))
        return len(self.arrays) - 1

    def _add_custom(self, class_or_function: Any) -> str:
        """Return the name by which `load` will know a user's class or function."""
        name: str = class_or_function.__name__
        if name == "<lambda>":
            raise InputError("it holds a lambda, which `load` could not be given by name: use def")
        if self._custom.setdefault(name, class_or_function) is not class_or_function:
            raise InputError(f"it holds two different classes or functions named {name}")
        return name

    def _encode_object(self, value: Any, depth: int) -> Any:
        """Encode an instance of one of the format's classes, or a user's kernel or loss."""
        cls = type(value)
        self._limits.count_object(depth, cls.__name__)
        is_custom = not is_in_format(cls)
        if is_custom:
            if not (isinstance(value, Kernel | Loss) and dataclasses.is_dataclass(value)):
                raise TypeError(
                    f"model holds a value of the type {cls.__name__}, which cannot be saved"
                )
            self._add_custom(cls)
        fields = {field: getattr(value, field) for field in field_names(cls)}
        check_fields(cls, fields)
        encoded = {field: self.encode(item, depth + 1) for field, item in fields.items()}
        if is_custom:
            return {"custom": [cls.__name__, encoded, None]}
        return {"object": [cls.__name__, encoded, self.encode(probe_of(value))]}


class Decoder:
    """Turns the JSON value of one file into its model.

    A value of the wrong form may raise any of the usual errors, which `load` reports as one.

    Args:
        arrays: The file's arrays.
        custom: The classes and functions that the caller of `load` passed, by name.
        version: The version of the file's format.
    """

    def __init__(self, arrays: list[NDArray[Any]], custom: dict[str, Any], version: int) -> None:
        self._arrays = arrays
        self._custom = custom
        self._version = version
        self._limits = _Limits()

    def decode(self, value: Any, depth: int = 0) -> Any:
        """Return what a JSON value stands for, where it lies `depth` levels inside the model."""
        self._limits.check(depth)
        if type(value) in _JSON_SCALARS:
            return value
        ((tag, content),) = value.items()
        match tag:
            case "float":
                return float(content)
            case "bytes":
                return bytes.fromhex(content)
            case "date":
                return datetime.date.fromisoformat(content)
            case "tuple":
                return tuple(self._decode_items(content, depth + 1))
            case "list":
                return self._decode_items(content, depth + 1)
            case "dict":
                return dict(self._decode_items(content, depth))
            case "objects":
                return np.fromiter(self._decode_items(content, depth + 1), object)
            case "array":
                return self._arrays[content]
            case "scalar":
                return self._arrays[content].reshape(())[()]
            case "sparse":
                return self._decode_sparse(content)
            case "ufunc":
                return _UFUNCS[content]
            case "function":
                return self._find_custom(content)
            case "object" | "custom":
                return self._decode_object(content, depth, is_custom=tag == "custom")
        raise InputError(f"it holds a value of the unknown kind {tag!r:.40}")

    def _decode_items(self, items: Any, depth: int) -> list[Any]:
        return [self.decode(item, depth) for item in items]

    def _decode_sparse(self, content: Any) -> Any:
        """Build a CSR matrix, and check its indices, since compiled code trusts them."""
        data, indices, indptr = (self._arrays[position] for position in content[:3])
        matrix = scipy.sparse.csr_array((data, indices, indptr), shape=tuple(content[3:]))
        return sparse_matrix(matrix, "centers")

    def _find_custom(self, name: str) -> Any:
        """Return the class or function of this name that the caller of `load` passed."""
        if name not in self._custom:
            raise InputError(f"it needs your {name:.80}: pass that, as in load(path, [{name:.80}])")
        return self._custom[name]

    def _decode_object(self, content: Any, depth: int, is_custom: bool) -> Any:
        """Build an object once its fields pass the schema, and then test it against its probe."""
        name, encoded, probe = content
        self._limits.count_object(depth, name)
        cls = self._find_custom(name) if is_custom else CLASSES.get(name)
        if not isinstance(cls, type) or (is_custom and not issubclass(cls, Kernel | Loss)):
            raise InputError(f"it holds a {name:.80}, which is not a class that a model can have")
        fields = {field: self.decode(item, depth + 1) for field, item in encoded.items()}
        if self._version == 1 and not is_custom:
            fields = migrated_from_version_1(cls, fields)
        check_fields(cls, fields)
        model = cls(**fields)
        if probe is not None:
            points, outputs, tolerance = self.decode(probe)
            check_probe(model, points, outputs, tolerance)
        return model
