"""The shape of a register tile on each kind of processor.

A tile is the small block of a Gram matrix whose partial sums stay in vector registers while a loop
runs over the coordinates, as in the micro-kernel of a matrix product.
"""

import platform
from typing import NamedTuple

from nbkernels._compile.internals import TARGET_FEATURES, TARGET_NAME


class TileShape(NamedTuple):
    """The size of a register tile.

    Attributes:
        vector_bytes: The size of one vector register.
        rows: The number of points x in a tile.
        vectors: The number of registers in each row. Each of their lanes is one point y.
    """

    vector_bytes: int
    rows: int
    vectors: int

    def columns(self, itemsize: int) -> int:
        """The number of points y in a tile, for floats of `itemsize` bytes."""
        return self.vectors * self.vector_bytes // itemsize


# The sums, one row of operands and a temporary or two must fit in the register file:
# 32 registers with AVX-512 and NEON, 16 with AVX2.
SHAPES = {
    "avx512": TileShape(vector_bytes=64, rows=6, vectors=4),
    "avx2": TileShape(vector_bytes=32, rows=6, vectors=2),
    "neon": TileShape(vector_bytes=16, rows=6, vectors=4),
}


def family(features: str, machine: str) -> str:
    """Return the key in `SHAPES` for LLVM's list of features and the machine's architecture."""
    if {"+avx512f", "+avx512dq"} <= set(features.split(",")):
        return "avx512"
    if machine.lower() in ("arm64", "aarch64"):
        return "neon"
    return "avx2"  # This serves any other processor too: LLVM splits a vector that is too wide.


FAMILY = family(TARGET_FEATURES, platform.machine())
SHAPE = SHAPES[FAMILY]
# AMD's Zen adds on units of its own, so a subtraction beside each multiply-add is nearly free.
ADDS_APART = TARGET_NAME.startswith("znver")
