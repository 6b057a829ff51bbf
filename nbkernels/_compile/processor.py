"""The shape of a register tile on each kind of processor."""

import platform
from typing import NamedTuple

from numba.core import codegen, config


class TileShape(NamedTuple):
    """A tile is `rows` points by `vectors` registers of points, all held in registers."""

    vector_bytes: int
    rows: int
    vectors: int

    def columns(self, itemsize: int) -> int:
        """How many points lie side by side in one row of a tile."""
        return self.vectors * self.vector_bytes // itemsize


# The sums, one row of operands and a temporary or two must fit in the register file:
# 32 registers with AVX-512 and NEON, 16 with AVX2.
SHAPES = {
    "avx512": TileShape(vector_bytes=64, rows=6, vectors=4),
    "avx2": TileShape(vector_bytes=32, rows=6, vectors=2),
    "neon": TileShape(vector_bytes=16, rows=6, vectors=4),
}


def family(features: str, machine: str) -> str:
    """The key in `SHAPES` for LLVM's list of features and the machine's architecture."""
    if {"+avx512f", "+avx512dq"} <= set(features.split(",")):
        return "avx512"
    return "neon" if machine.lower() in ("arm64", "aarch64") else "avx2"


# Numba's target, not the host, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are honoured.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FAMILY = family(_FEATURES, platform.machine())
SHAPE = SHAPES[FAMILY]
