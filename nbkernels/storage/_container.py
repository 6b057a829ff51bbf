"""The bytes of a file: a preamble of fixed size, a JSON header, and the arrays end to end.

The header has a table of the arrays' types and shapes, and one JSON value, the root, whose meaning
`_values` defines. Every number is little-endian, and the checksums are CRC-32.
"""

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
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile import InputError
from nbkernels._inputs import require_memory

VERSION = 2

# These limits are part of the format. They bound what a damaged or hostile file can ask for.
MAX_AXIS_LENGTH = 2**31 - 1
_MAX_AXES = 8
_MAX_HEADER_BYTES = 1 << 25

# As in PNG, a transfer in text mode would change these bytes.
_MAGIC = b"\x89NBK\r\n\x1a\n"

# The types that an array may have, as NumPy writes them. None of them can hold a Python object.
_DTYPE = re.compile(
    r"\|[biu]1"  # Booleans and integers of one byte.
    r"|<[iuf][248]"  # Wider integers, and floats.
    r"|(<U|\|S)[1-9]\d{0,6}"  # Text and bytes of a fixed length.
    r"|<[Mm]8(\[\w{1,12}\])?"  # Times and durations, perhaps with a unit.
)


class _Preamble(NamedTuple):
    """The start of a file, in the order of `_PREAMBLE_LAYOUT`."""

    magic: bytes
    version: int
    header_bytes: int
    header_checksum: int
    array_bytes: int
    array_checksum: int


_PREAMBLE_LAYOUT = struct.Struct("<8sIQIQI")


def _bytes_of(array: NDArray[Any]) -> Any:
    """Return a view of a C-contiguous array's bytes, through which it can also be filled."""
    return array.reshape(-1).view(np.uint8).data


def _checksum(arrays: list[NDArray[Any]]) -> int:
    """Return the CRC-32 of the arrays laid end to end."""
    total = 0
    for array in arrays:
        total = zlib.crc32(_bytes_of(array), total)
    return total


def _array_bytes(dtype: Any, shape: Any) -> int:
    """Return the size of an array in the header's table. Refuse one that the format cannot hold."""
    if not isinstance(dtype, str) or not _DTYPE.fullmatch(dtype):
        raise InputError(f"an array has the type {dtype!r:.40}, which the format does not have")
    axes_are_valid = all(type(n) is int and 0 <= n <= MAX_AXIS_LENGTH for n in shape)
    if len(shape) > _MAX_AXES or not axes_are_valid:
        raise InputError(f"an array has the shape {shape!r:.60}, which is past the format's limits")
    return int(np.dtype(dtype).itemsize * math.prod(shape))


def _check_header_length(length: int) -> None:
    if length > _MAX_HEADER_BYTES:
        raise InputError(f"the header has {length} bytes, and the limit is {_MAX_HEADER_BYTES}")


def _write_atomically(path: Path, parts: Iterable[Any]) -> None:
    """Write a new file beside `path`, and rename it to `path` only once it is whole on the disk."""
    if path.exists() and not path.is_file():
        raise InputError("it exists, and is not a regular file")
    temporary = path.with_name(f".nbkernels-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():  # The new file keeps the permissions of the old.
                temporary.chmod(stat.S_IMODE(path.stat().st_mode))
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        # The message should name the caller's path, and not the temporary one.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.chmod(stat.S_IWRITE)  # Windows does not delete a read-only file.
            temporary.unlink()


def write(path: Path, root: Any, arrays: list[NDArray[Any]]) -> None:
    """Replace the file, atomically, by one with this JSON value and these arrays."""
    arrays = [np.asarray(array, array.dtype.newbyteorder("<"), order="C") for array in arrays]
    table = [{"dtype": array.dtype.str, "shape": list(array.shape)} for array in arrays]
    array_bytes = sum(_array_bytes(**entry) for entry in table)
    header = json.dumps({"arrays": table, "root": root}, allow_nan=False).encode()
    _check_header_length(len(header))
    preamble = _Preamble(
        magic=_MAGIC,
        version=VERSION,
        header_bytes=len(header),
        header_checksum=zlib.crc32(header),
        array_bytes=array_bytes,
        array_checksum=_checksum(arrays),
    )
    parts = [_PREAMBLE_LAYOUT.pack(*preamble), header, *map(_bytes_of, arrays)]
    # If the path is a symbolic link, the file behind it is replaced and the link stays.
    _write_atomically(path.resolve(), parts)


def _read_preamble(file: BinaryIO) -> _Preamble:
    """Read the preamble, and check it against this release and the length of the file."""
    start = file.read(_PREAMBLE_LAYOUT.size)
    file_bytes = os.fstat(file.fileno()).st_size
    if not start:
        raise InputError("it is empty")
    if not _MAGIC.startswith(start[: len(_MAGIC)]):  # A file cut within the magic is truncated.
        raise InputError("it is not a file that nbkernels saved")
    if len(start) < _PREAMBLE_LAYOUT.size:
        raise InputError(f"it is truncated, to {file_bytes} bytes")

    preamble = _Preamble._make(_PREAMBLE_LAYOUT.unpack(start))
    if preamble.version > VERSION:
        raise InputError(
            f"its format is version {preamble.version}, and this release reads up to {VERSION}: "
            "upgrade nbkernels"
        )
    _check_header_length(preamble.header_bytes)
    if preamble.version == 0:
        raise InputError("it is damaged: there is no version 0")
    expected = _PREAMBLE_LAYOUT.size + preamble.header_bytes + preamble.array_bytes
    if file_bytes != expected:
        problem = "truncated" if file_bytes < expected else "damaged"
        raise InputError(f"it is {problem}: it has {file_bytes} bytes, and should have {expected}")
    return preamble


def read(path: Path) -> tuple[int, Any, list[NDArray[Any]]]:
    """Read a file, allocating no more than it holds.

    Returns:
        The version of its format, its JSON value, and its arrays in this machine's byte order.
    """
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("it is not a regular file")
    with path.open("rb") as file:
        preamble = _read_preamble(file)
        text = file.read(preamble.header_bytes)
        if zlib.crc32(text) != preamble.header_checksum:
            raise InputError("it is damaged: its header fails its checksum")
        header = json.loads(text)
        table = header["arrays"]
        if sum(_array_bytes(**entry) for entry in table) != preamble.array_bytes:
            raise InputError(
                f"the shapes of its arrays do not add up to their {preamble.array_bytes} bytes"
            )
        require_memory(preamble.array_bytes, f"Loading {path}", "")
        arrays = [np.empty(entry["shape"], entry["dtype"]) for entry in table]
        for array in arrays:
            file.readinto(_bytes_of(array))
    if _checksum(arrays) != preamble.array_checksum:
        raise InputError("it is damaged: its arrays fail their checksum")
    native_arrays = [np.asarray(array, array.dtype.newbyteorder("=")) for array in arrays]
    return preamble.version, header["root"], native_arrays
