"""SciPy's real Fourier transforms, for Python and for compiled code.

SciPy exports no C interface to them, so compiled code calls back into Python. That costs some
microseconds, and holds the GIL for no longer.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbkernels._compile.cache import SharedInteger
from nbkernels._compile.decorators import jitable, overload
from nbkernels._compile.pointers import call
from nbkernels._compile.threads import pool_size

Spectra = NDArray[np.complex128]
Signals = NDArray[np.float64]

# What the callback returns, since an exception cannot pass through compiled frames.
_SUCCEEDED, _INTERRUPTED, _FAILED = range(3)


def rfft_rows(rows: Signals, length: int, parallel: bool) -> Spectra:
    """The real Fourier transform of each row, after padding with zeros to this even length."""
    from scipy.fft import rfft

    workers = pool_size() if parallel else 1
    return rfft(rows, length, workers=workers)


def irfft_rows(rows: Spectra, keep: int, parallel: bool) -> Signals:
    """The inverse of `rfft_rows`, cut to the first `keep` entries of each row."""
    from scipy.fft import irfft

    workers = pool_size() if parallel else 1
    return np.ascontiguousarray(irfft(rows, workers=workers)[:, :keep])


def _matrix_at(address: int, count: int, width: int) -> Any:
    """A view of the C-ordered float64 matrix at an address."""
    buffer: Any = (ctypes.c_double * (count * width)).from_address(address)
    return np.frombuffer(buffer).reshape(count, width)


@ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)  # The result and seven arguments.
def _callback(
    forward: int,
    real_address: int,
    spectral_address: int,
    count: int,
    width: int,
    length: int,
    parallel: int,
) -> int:
    """Transform `count` rows, either way, between two arrays that compiled code owns."""
    try:
        real = _matrix_at(real_address, count, width)
        spectral = _matrix_at(spectral_address, count, length + 2).view(complex)
        if forward:
            spectral[:] = rfft_rows(real, length, bool(parallel))
        else:
            real[:] = irfft_rows(spectral, width, bool(parallel))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BaseException:
        return _FAILED
    return _SUCCEEDED


_CALLBACK = SharedInteger("nbkernels_fourier", ctypes.cast(_callback, ctypes.c_void_p).value or 0)
_callback_address = _CALLBACK.reader()


@jitable
def _transform(real: Signals, spectral: Spectra, parallel: bool, forward: bool) -> None:
    """Overwrite `spectral` with the transform of `real`, or the reverse. For compiled code."""
    count, width = real.shape
    if count == 0:
        return
    length = 2 * spectral.shape[1] - 2
    status = call(_callback_address(), (forward, real, spectral, count, width, length, parallel))
    if status == _INTERRUPTED:
        raise InterruptedError("Ctrl-C")  # Numba cannot raise a KeyboardInterrupt.
    if status == _FAILED:
        raise MemoryError("memory ran out in a Fourier transform")


def _compiled_spectra(rows: Signals, length: int, parallel: bool) -> Spectra:
    out = np.empty((len(rows), length // 2 + 1), np.complex128)
    _transform(np.ascontiguousarray(rows), out, parallel, forward=True)
    return out


def _compiled_signals(rows: Spectra, keep: int, parallel: bool) -> Signals:
    out = np.empty((len(rows), keep))
    _transform(out, np.ascontiguousarray(rows), parallel, forward=False)
    return out


overload(rfft_rows)(lambda *_: _compiled_spectra)
overload(irfft_rows)(lambda *_: _compiled_signals)


@jitable
def fast_length(least: int) -> int:
    """The first even length from `least` on with no prime factor above 5.

    Each product 2 * 5^i * 3^j is doubled until it is long enough, and the shortest is returned.
    """
    best = 2 * least + 2
    with_fives = 2
    while with_fives < best:
        with_threes = with_fives
        while with_threes < best:
            length = with_threes
            while length < least:
                length *= 2
            best = min(best, length)
            with_threes *= 3
        with_fives *= 5
    return best
