"""The kernel that is learned if none is given, and first guesses taken from the data.

A likelihood is flat where the length scales are far too short or too long, and has a narrow peak at
each plausible period. So several guesses are made, and the likelihood of a few rows ranks them:

- the kernel as given;
- lengths from the spread of the columns, and fractions of that, rising or falling along a sum;
- for a field of a user's, whose meaning is unknown, each power of ten;
- for a period, the peaks of the periodogram.

Each term of a sum has an *amplitude*, a parameter that multiplies it, which is set from y.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from nbkernels._compile import is_ours
from nbkernels._inputs import Doubles
from nbkernels.gp.blocks import whiten
from nbkernels.gp.data import Data
from nbkernels.gp.family import Coordinates, Family
from nbkernels.kernels.base import Constant, Kernel, Product, Scaled, Sum
from nbkernels.kernels.chi_squared import ChiSquared
from nbkernels.kernels.damped_cosine import DampedCosine
from nbkernels.kernels.laplacian import Laplacian
from nbkernels.kernels.matern import Matern
from nbkernels.kernels.parameters import KernelParameter, Path, parameters_of, with_parameters
from nbkernels.kernels.polynomial import Polynomial
from nbkernels.kernels.rational_quadratic import RationalQuadratic
from nbkernels.kernels.rbf import RBF
from nbkernels.kernels.rules import LengthScaled, OnColumns, Warped, Weighted
from nbkernels.kernels.spread import robust_deviation
from nbkernels.kernels.wendland import Wendland
from nbkernels.pairwise.gram import gram

# For each built-in kernel with a length, a field and a power p: the field equals length ** p.
_LENGTHS: dict[type, tuple[str, int]] = {
    RBF: ("gamma", -2),
    Polynomial: ("gamma", -2),
    Laplacian: ("gamma", -1),
    ChiSquared: ("gamma", -1),
    Matern: ("length_scale", 1),
    RationalQuadratic: ("length_scale", 1),
    DampedCosine: ("length_scale", 1),
    Wendland: ("radius", 1),
}
DEFAULT_FIXED = "gamma", "length_scale"
_ROUGH_LENGTH = 1.5
_LENGTH_SHARES = 1.0, 0.2, 0.04, 0.005  # Of the distance between two typical rows.
_TERM_RATIO = 0.1  # Between the lengths of successive terms, and between their variances.
_NOISE_SHARE = 0.03  # Of the variance of y.
_DECADES = 10.0 ** np.arange(-14, 15)
_SAMPLE_ROWS = 512
_DIAGONAL_ROWS = 32
_ROUNDING = 1e-14
_NEGLIGIBLE = 1e-100  # As a factor, it removes a term but leaves its amplitude a logarithm.

_PEAKS = 3  # Of the periodogram, by each of two measures.
_MOST_BINS = 1 << 18
_OVERSAMPLING = 8  # Frequencies within the width of a peak.
_BACKGROUND_BINS = 33 * _OVERSAMPLING
_TREND_DEGREE = 3


def default_kernel(width: int, is_long_series: bool) -> Kernel:
    """Return a smooth kernel plus a rough one, so that their amplitudes learn the smoothness.

    Both see the same length scales, and their own are in `DEFAULT_FIXED`. With a short length of
    its own, the rough one would stand in for the noise.
    """
    smooth = Matern(2.5) if is_long_series else RBF(0.5)  # RBF has no state-space form.
    return LengthScaled(1.0 * smooth + 1.0 * Matern(0.5, _ROUGH_LENGTH), [1.0] * width)


# Amplitudes


def amplitudes(kernel: Any, path: Path = ()) -> list[Path]:
    """Return parameters that together multiply the kernel; or none, if it has no such set."""
    kind = type(kernel)
    if kind in (Scaled, Constant):
        return [(*path, "factor" if kind is Scaled else "level")]
    if kind in (LengthScaled, OnColumns, Warped, Weighted):
        return amplitudes(kernel.kernel, (*path, "kernel"))
    if kind not in (Sum, Product):
        return []
    left = amplitudes(kernel.left, (*path, "left"))
    right = amplitudes(kernel.right, (*path, "right"))
    if kind is Product:
        return left or right
    return left + right if left and right else []


def with_amplitudes(kernel: Any) -> Kernel:
    """Give an amplitude of 1 to each term of a sum that has none."""
    if amplitudes(kernel):
        return kernel
    if type(kernel) is Sum:
        return Sum(with_amplitudes(kernel.left), with_amplitudes(kernel.right))
    return Scaled(kernel, 1.0)


def rescaled(kernel: Kernel, factors: Any) -> Kernel:
    """Multiply the amplitudes by one factor, or by one each."""
    values = {parameter.path: parameter.values for parameter in parameters_of(kernel)}
    paths = amplitudes(kernel)
    pairs = zip(paths, np.broadcast_to(factors, len(paths)), strict=True)
    return with_parameters(kernel, {path: factor * values[path] for path, factor in pairs})


def own_amplitudes(kernel: Kernel, X: Doubles) -> dict[Path, tuple[KernelParameter, float]]:
    """Find each user's kernel that has an amplitude around it, and a field that scales it too.

    Returns that field, and the power of it that scales the kernel, under the amplitude's path.
    """
    few_rows = X[:: len(X) // _DIAGONAL_ROWS + 1]
    found = {}
    for parameter in parameters_of(kernel):
        path, owner, values = parameter
        around = (*path[:-2], "factor")
        if is_ours(type(owner)) or around not in amplitudes(kernel) or len(values) > 1:
            continue
        with contextlib.suppress(ValueError), np.errstate(all="ignore"):
            halved = with_parameters(owner, {path[-1:]: values / 2})
            before, after = (gram(each, few_rows) for each in (owner, halved))
            ratio = np.trace(before) / np.trace(after)
            if 0 < ratio != 1 and np.allclose(before, ratio * after, rtol=1e-9, atol=0):
                found[around] = parameter, math.log2(ratio)
    return found


def into_own_amplitudes(kernel: Kernel, own: dict[Path, tuple[KernelParameter, float]]) -> Kernel:
    """Move the amplitudes that `own_amplitudes` found into their kernels' fields."""
    values = {parameter.path: parameter.values for parameter in parameters_of(kernel)}
    changes: dict[Path, Any] = {}
    for around, (parameter, power) in own.items():
        changes[parameter.path] = values[parameter.path] * values[around] ** (1 / power)
        changes[around] = 1.0
    return with_parameters(kernel, changes)


# Periods


def likely_periods(times: Doubles, y: Doubles) -> tuple[list[float], float]:
    """Return the periods of the highest peaks of a periodogram, and of the most prominent.

    Uneven times are rounded to a fine grid, so that one Fourier transform serves. The second result
    is the least period that the times can tell from a longer one, which is 0 if they are uneven.
    """
    gaps = np.diff(np.unique(times))
    if len(gaps) < 2 * _TREND_DEGREE:
        return [], 0.0
    step = np.median(gaps) / 4
    positions = (times - times.min()) / step
    in_window = positions < _MOST_BINS  # A long series is cut short.
    if in_window.sum() < min(len(times), _MOST_BINS // 16):  # Far-flung clusters.
        step *= positions.max() / (_MOST_BINS - 1)
        positions = (times - times.min()) / step
        in_window = positions < _MOST_BINS
    positions = positions[in_window]
    basis = np.polynomial.legendre.legvander(2 * positions / positions.max() - 1, _TREND_DEGREE)
    residuals = y[in_window] - basis @ np.linalg.lstsq(basis, y[in_window])[0]
    series = np.bincount(np.rint(positions).astype(np.int64), residuals)
    length = _OVERSAMPLING * (1 << len(series).bit_length()) // 2
    is_even = np.quantile(gaps, 0.1) > 0.9 * np.median(gaps)
    highest = length // 8 if is_even else length // 4  # Two gaps to a period, or one.
    power = np.abs(np.fft.rfft(series, length)[:highest]) ** 2
    is_peak = power == ndimage.maximum_filter1d(power, 2 * _OVERSAMPLING + 1)
    peaks = np.flatnonzero(is_peak[1:]) + 1
    background = np.exp(ndimage.uniform_filter1d(np.log(power + 1e-300), _BACKGROUND_BINS))
    best = [peaks[np.argsort(-measure[peaks])[:_PEAKS]] for measure in (power, power / background)]
    periods = length * step / np.array(list(dict.fromkeys(np.concatenate(best))))
    doubled = 2 * periods[:1]  # A harmonic may outdo its fundamental.
    return [*periods, *doubled], 2 * float(np.median(gaps)) if is_even else 0.0


# Guesses


class Guess(NamedTuple):
    """A kernel and a white noise, with their log likelihood on a few rows."""

    kernel: Kernel
    white: float
    value: float


def spread_of(points: Doubles) -> Doubles:
    """Return each column's standard deviation, without far outliers; or 1 for a constant column."""
    spread = np.ones(points.shape[1])
    for k in np.flatnonzero(np.ptp(points, axis=0)):
        spread[k] = robust_deviation(points[:, k] - np.median(points[:, k]))
    return spread


class Guesser:
    """Makes guesses of the free parameters of a kernel.

    Args:
        data: All the rows, with y centred if it has an intercept.
        pilot: A few blocks of them, which rank the guesses.
        given: The kernel.
        free: Its parameters that may change.
        learns_noise: Whether there is a white noise to guess.

    Attributes:
        coordinates: What turns a guess into theta.
        family: The covariances for each theta.
    """

    def __init__(
        self,
        data: Data,
        pilot: list[Data],
        given: Kernel,
        free: list[KernelParameter],
        learns_noise: bool,
    ) -> None:
        self.data = data
        self.pilot = pilot
        self.given = given
        self.free = {parameter.path: parameter for parameter in free}
        self.sample = data.X[:: len(data.X) // _SAMPLE_ROWS + 1]
        self.variance = float(np.mean(np.square(data.y))) or 1.0
        self.white = _NOISE_SHARE * self.variance if learns_noise else 0.0
        self.coordinates = Coordinates(given, free, self.white or None)
        self.family = Family(self.coordinates, self.coordinates.start)

    def guesses(self) -> list[Guess]:
        """Return guesses from the data's own scales, the best first."""
        n_terms = len(amplitudes(self.given))
        tilts: list[Any] = [_TERM_RATIO ** np.arange(n_terms)]
        if n_terms > 1:
            tilts += [np.ones(n_terms), tilts[0][::-1]]

        # Periods come first, while the lengths are too long to stand in for them.
        best = self.ranked(self.from_data(self.given, 1.0, tilts[0]))
        found = []
        for parameter in self.free.values():
            if parameter.path[-1] == "period":
                times = self._first_column(self.given, parameter.path)
                periods, least = likely_periods(times, self.data.y[0])
                if periods and parameter.values.max() < least:  # It could only find an alias.
                    changes = {parameter.path: periods[0]}
                    self.given = with_parameters(self.given, changes)
                    best = self.ranked(with_parameters(best.kernel, changes))
                best, *others = self._varied(best, parameter, periods)
                found += others[:1]
            elif self._is_unknown(self.given, parameter.path):
                best, *_ = self._varied(best, parameter, np.outer(_DECADES, parameter.values))
        for tilt in tilts:
            kernels = [self.from_data(best.kernel, share, tilt) for share in _LENGTH_SHARES]
            found.append(max(map(self.ranked, kernels), key=_value))
        return sorted(found, key=_value, reverse=True)

    def ranked(self, kernel: Kernel, white: float | None = None) -> Guess:
        """Return a guess with its value, at the best common scale of the kernel and the noise."""
        white = self.white if white is None else white
        misfit = 0.0
        log_determinant = 0.0
        for block in self.pilot:
            whitened = whiten(self._gram(kernel, block.X), white, block)
            if whitened is None:
                return Guess(kernel, white, -math.inf)
            misfit += np.sum(np.square(whitened[0]))
            log_determinant += len(block.y) * whitened[1]
        count = sum(block.y.size for block in self.pilot)
        is_scalable = white > 0 and misfit > 0 and self.can_rescale(kernel)
        scale = misfit / count if is_scalable else 1.0
        value = -(misfit / scale + log_determinant + count * math.log(scale)) / 2
        return Guess(rescaled(kernel, scale), scale * white, value)

    def _gram(self, kernel: Kernel, X: Doubles) -> Doubles:
        return self.family.matrix(self.coordinates.theta_of(kernel, self.white), X)

    def from_data(self, given: Kernel, share: float, tilt: Doubles | None) -> Kernel:
        """Return the kernel with each length at this share of the data's.

        `tilt` has a number for each term of the sum, which multiplies its lengths and its variance.
        """
        if tilt is None:
            tilt = np.ones(len(amplitudes(given)))
        shares = dict(zip((path[:-1] for path in amplitudes(given)), share * tilt, strict=True))
        kernel = with_parameters(given, dict(self._lengths(given, (), self.sample, share, shares)))
        if not self.can_rescale(kernel):
            return kernel
        whole, varying = self.term_variances(kernel)
        present = np.where((varying > 0) & self.data.fit_intercept, varying, whole)
        wanted = self.variance * tilt / tilt.sum()
        return rescaled(kernel, wanted / np.where(present > 0, present, wanted))

    def term_variances(self, kernel: Kernel) -> tuple[Doubles, Doubles]:
        """Return each term's mean of k(x, x), and the part of that which varies between rows."""
        few_rows = self.sample[:: len(self.sample) // _DIAGONAL_ROWS + 1]
        alone = [rescaled(kernel, part + _NEGLIGIBLE) for part in np.eye(len(amplitudes(kernel)))]
        matrices = [self._gram(term, few_rows) for term in alone or [kernel]]
        whole = np.array([np.median(K.diagonal()) for K in matrices])
        varying = np.array([np.mean(K.diagonal() - K) for K in matrices])
        return whole, np.where(varying > _ROUNDING * whole, varying, 0.0)

    def can_rescale(self, kernel: Kernel) -> bool:
        """Whether the kernel has amplitudes, all of which are free."""
        return bool(amplitudes(kernel)) and all(path in self.free for path in amplitudes(kernel))

    def _varied(self, guess: Guess, parameter: KernelParameter, values: Any) -> list[Guess]:
        """Return the guess, and those with each of these values of a parameter, the best first."""
        found = [guess]
        for value in values:
            # A user's kernel may refuse the value, or not be finite with it.
            with contextlib.suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
                kernel = with_parameters(guess.kernel, {parameter.path: value})
                found.append(self.ranked(kernel, guess.white))
        return sorted(found, key=_value, reverse=True)

    def _lengths(
        self, kernel: Any, path: Path, points: Doubles, share: float, shares: dict[Path, float]
    ) -> Iterator[tuple[Path, Any]]:
        """Yield the free lengths of a kernel that sees these points. `shares` has each term's."""
        share = shares.get(path, share)
        kind = type(kernel)
        if kind in _LENGTHS and (*path, _LENGTHS[kind][0]) in self.free:
            field, power = _LENGTHS[kind]
            spread = spread_of(points) * (np.ptp(points, axis=0) > 0)
            distance = spread.sum() if power == -1 else math.sqrt(2) * math.hypot(*spread)
            yield (*path, field), (share * (distance or 1.0)) ** power
        if kind is LengthScaled and (*path, "length_scales") in self.free:
            scales = spread_of(points) * math.sqrt(points.shape[1])
            if len(kernel.length_scales) == 1:
                scales = np.array([math.hypot(*spread_of(points))])
            if not any(self._is_length(key) for key in self.free if key[: len(path)] == path):
                scales *= share  # No kernel inside can take that up.
            kernel = replace(kernel, length_scales=scales)
            yield (*path, "length_scales"), scales
        if kind is Product and any(
            key[: len(path)] == path and key[-1] == "period" for key in self.free
        ):
            share = 1.0  # Whatever multiplies a periodic kernel should let it repeat.
        if is_ours(kind) and kind is not Warped:
            for name, inner in vars(kernel).items():
                if isinstance(inner, Kernel):
                    seen = _inner_points(kernel, points)
                    yield from self._lengths(inner, (*path, name), seen, share, shares)

    def _is_length(self, path: Path) -> bool:
        return path[-1] == _LENGTHS.get(type(self.free[path].owner), [None])[0]

    def _first_column(self, kernel: Any, path: Path) -> Doubles:
        """Return the first column that the owner of the parameter at this path sees."""
        points = self.data.X
        for name in path[:-1]:
            points = _inner_points(kernel, points)
            kernel = getattr(kernel, name)
        return points[:, 0]

    def _is_unknown(self, kernel: Any, path: Path) -> bool:
        """Whether a user's code owns this parameter, or stands between its owner and the rows."""
        if len(path) > 1 and is_ours(type(kernel)) and type(kernel) is not Warped:
            return self._is_unknown(getattr(kernel, path[0]), path[1:])
        return len(path) > 1 or not is_ours(type(kernel))


def _value(guess: Guess) -> float:
    return guess.value


def _inner_points(kernel: Any, points: Doubles) -> Doubles:
    """Return the points that a kernel passes to its inner kernels."""
    if type(kernel) is OnColumns:
        return points[:, list(kernel.columns)]
    if type(kernel) is LengthScaled:
        return points / np.array(kernel.length_scales)
    return points
