"""The bytes of a file: a preamble, a JSON header, and arrays end to end."""

import json
import math
import os
import re
import secrets
import stat
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile.faults import InputError
from nbkernels._inputs.memory import require_memory

VERSION = 2
MOST_LENGTH = 2**31 - 1  # Of one axis.
_MOST_AXES = 8
_MOST_HEADER_BYTES = 1 << 25
_MAGIC = b"\x89NBK\r\n\x1a\n"  # A transfer as text would change it.
# The magic, the version, the header's length and checksum, and the same for the arrays.
_PREAMBLE = struct.Struct("<8sIQIQI")
_DTYPE = re.compile(r"\|[biu]1|<[iuf][248]|(<U|\|S)[1-9]\d{0,6}|<[Mm]8(\[\w{1,12}\])?")


def _bytes_of(array: NDArray[Any]) -> Any:
    return array.reshape(-1).view(np.uint8).data


def _checksum(arrays: list[NDArray[Any]]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(_bytes_of(array), total)
    return total


def _size(dtype: Any, shape: Any) -> int:
    """The bytes of an array, if the format allows it."""
    if not isinstance(dtype, str) or not _DTYPE.fullmatch(dtype):
        raise InputError(f"an array has the type {dtype!r:.40}, which the format does not have")
    if len(shape) > _MOST_AXES or not all(type(n) is int and 0 <= n <= MOST_LENGTH for n in shape):
        raise InputError(f"an array has the shape {shape!r:.60}, which is past the format's limits")
    return int(np.dtype(dtype).itemsize * math.prod(shape))


def _check_header_length(length: int) -> None:
    if length > _MOST_HEADER_BYTES:
        raise InputError(f"the header has {length} bytes, and the limit is {_MOST_HEADER_BYTES}")


def _replace(path: Path, parts: Iterable[Any]) -> None:
    """Write a new file beside `path`, and rename it only once it is whole on the disk."""
    if path.exists() and not path.is_file():
        raise InputError("it exists, and is not a regular file")
    temporary = path.with_name(f".nbkernels-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                temporary.chmod(stat.S_IMODE(path.stat().st_mode))
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def write(path: Path, root: Any, arrays: list[NDArray[Any]]) -> None:
    """Replace the file, atomically, by one with this JSON value and these arrays."""
    arrays = [np.asarray(a, a.dtype.newbyteorder("<"), order="C") for a in arrays]
    table = [{"dtype": array.dtype.str, "shape": list(array.shape)} for array in arrays]
    size = sum(_size(**entry) for entry in table)
    header = json.dumps({"arrays": table, "root": root}, allow_nan=False).encode()
    _check_header_length(len(header))
    sums = len(header), zlib.crc32(header), size, _checksum(arrays)
    _replace(
        path.resolve(), [_PREAMBLE.pack(_MAGIC, VERSION, *sums), header, *map(_bytes_of, arrays)]
    )


def _read_preamble(file: BinaryIO) -> tuple[int, ...]:
    start, actual = file.read(_PREAMBLE.size), os.fstat(file.fileno()).st_size
    if not start or not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise InputError("it is not a file that nbkernels saved" if start else "it is empty")
    if len(start) < _PREAMBLE.size:
        raise InputError(f"it is truncated, to {actual} bytes")
    _, version, *sums = _PREAMBLE.unpack(start)
    if version > VERSION:
        raise InputError(
            f"its format is version {version}, and this release reads up to {VERSION}: "
            "upgrade nbkernels"
        )
    _check_header_length(sums[0])
    expected = _PREAMBLE.size + sums[0] + sums[2]
    if version == 0:
        raise InputError("it is damaged: there is no version 0")
    if actual != expected:
        problem = "truncated" if actual < expected else "damaged"
        raise InputError(f"it is {problem}: it has {actual} bytes, and should have {expected}")
    return version, *sums


def read(path: Path) -> tuple[int, Any, list[NDArray[Any]]]:
    """The version, the JSON value and the arrays. It allocates only what the file holds."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("it is not a regular file")
    with path.open("rb") as file:
        version, length, header_sum, size, arrays_sum = _read_preamble(file)
        text = file.read(length)
        if zlib.crc32(text) != header_sum:
            raise InputError("it is damaged: its header fails its checksum")
        header = json.loads(text)
        if sum(_size(**entry) for entry in header["arrays"]) != size:
            raise InputError(f"the shapes of its arrays do not add up to their {size} bytes")
        require_memory(size, f"Loading {path}", "")
        arrays = [np.empty(entry["shape"], entry["dtype"]) for entry in header["arrays"]]
        for array in arrays:
            file.readinto(_bytes_of(array))
    if _checksum(arrays) != arrays_sum:
        raise InputError("it is damaged: its arrays fail their checksum")
    return version, header["root"], [np.asarray(a, a.dtype.newbyteorder("=")) for a in arrays]
