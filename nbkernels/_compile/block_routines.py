"""The addresses of the routines in `block_code`, for one precision."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nbkernels._compile import block_code
from nbkernels._compile.block_code import Product
from nbkernels._compile.options import by_type
from nbkernels._compile.records import Record
from nbkernels._compile.static import addresses, itemsize_of, request


@dataclass(frozen=True)
class BlockRoutines(Record):
    """`multiply` in its three forms, with the routines that copy."""

    forward: int
    backward: int
    both: int
    flush: int
    transpose: int
    stream: int


@functools.cache
def _finder(block: int, vector: int) -> Callable[..., BlockRoutines]:
    directions = (True, False), (False, True), (True, True)
    wanted = request(
        *((block_code.multiply, Product(block, vector, *pair)) for pair in directions),
        (block_code.flush, vector),
        (block_code.transpose, block),
        (block_code.stream, block),
    )

    def find(block_dtype: Any, vector_dtype: Any) -> BlockRoutines:
        return BlockRoutines(*addresses(wanted))

    return find


@by_type
def block_routines(block_dtype: Any, vector_dtype: Any) -> Callable[..., BlockRoutines]:
    """The routines for blocks of one float type, and vectors of another."""
    return _finder(itemsize_of(block_dtype), itemsize_of(vector_dtype))
