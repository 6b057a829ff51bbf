"""SciPy's real Fourier transforms, from both worlds.

SciPy exports no C interface to them, so compiled code calls back into Python. That costs some
microseconds, and holds the GIL for no longer.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile.options import compiled_as, jitable
from nbkernels._compile.pointers import SharedInteger, call
from nbkernels._compile.threads import pool_size

Spectra = NDArray[np.complex128]
Signals = NDArray[np.float64]


def spectra(rows: Signals, length: int, parallel: bool) -> Spectra:
    """The transform of each row, padded with zeros to this even length."""
    from scipy.fft import rfft

    return rfft(rows, length, workers=pool_size() if parallel else 1)


def signals(rows: Spectra, keep: int, parallel: bool) -> Signals:
    """Undo `spectra`, and keep the first entries of each row."""
    from scipy.fft import irfft

    return np.ascontiguousarray(irfft(rows, workers=pool_size() if parallel else 1)[:, :keep])


def _view(place: int, count: int, width: int) -> Any:
    buffer: Any = (ctypes.c_double * (count * width)).from_address(place)
    return np.frombuffer(buffer).reshape(count, width)


@ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)
def _transform(
    forward: int, real: int, spectral: int, count: int, width: int, length: int, parallel: int
) -> int:
    try:
        rows, waves = _view(real, count, width), _view(spectral, count, length + 2).view(complex)
        if forward:
            waves[:] = spectra(rows, length, bool(parallel))
        else:
            rows[:] = signals(waves, width, bool(parallel))
    except BaseException as error:  # It cannot pass through compiled frames: `_run` raises it anew.
        return 1 if isinstance(error, KeyboardInterrupt) else 2
    return 0


_ADDRESS = SharedInteger("nbkernels_fourier", ctypes.cast(_transform, ctypes.c_void_p).value or 0)
_read_address = _ADDRESS.reader()


@jitable
def _run(forward: bool, rows: Signals, waves: Spectra, parallel: bool) -> None:
    sizes = len(rows), rows.shape[1], 2 * waves.shape[1] - 2
    fault = call(_read_address(), (forward, rows, waves) + sizes + (parallel,)) if len(rows) else 0
    if fault == 1:
        raise InterruptedError("Ctrl-C")  # Numba cannot raise a KeyboardInterrupt.
    if fault:
        raise MemoryError("memory ran out in a Fourier transform")


def _compiled_spectra(rows: Signals, length: int, parallel: bool) -> Spectra:
    waves = np.empty((len(rows), length // 2 + 1), np.complex128)
    _run(True, np.ascontiguousarray(rows), waves, parallel)
    return waves


def _compiled_signals(rows: Spectra, keep: int, parallel: bool) -> Signals:
    out = np.empty((len(rows), keep))
    _run(False, out, np.ascontiguousarray(rows), parallel)
    return out


compiled_as(spectra)(lambda *_: _compiled_spectra)
compiled_as(signals)(lambda *_: _compiled_signals)


@jitable
def fast_length(least: int) -> int:
    """The first even length from `least` on with no prime factor above 5."""
    best, fives = 2 * least + 2, 2
    while fives < best:
        threes = fives
        while threes < best:
            length = threes
            while length < least:
                length *= 2
            best, threes = min(best, length), 3 * threes
        fives *= 5
    return best
