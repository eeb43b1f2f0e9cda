"""Whether a residual is noise, and of what colour. No noise level has to be known.

Residuals are by window, row and signal, and zero where `measured` is NaN.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

_MAX_ORDER = 24
_BLOCK = 16  # samples
_FALSE_ALARMS = 1e-4
_DITHER = 0.3
_QUARTILE = 0.6745  # the median magnitude of a normal variable


def mean_squares(residuals: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """For each point and signal; never below rounding, so that it can divide."""
    counts = np.maximum(np.isfinite(measured).sum(axis=(0, 1)), 1)
    rounding = 1e-28 * np.nansum(measured**2, axis=(0, 1)) + 1e-100
    return (np.sum(residuals**2, axis=(1, 2)) + rounding) / counts


def weights_for(variances: np.ndarray, measured: np.ndarray) -> np.ndarray:
    return np.isfinite(measured) / np.sqrt(variances)


def white_level(values: np.ndarray, order: int = 1) -> float:
    """The deviation of the white noise that would give the usual difference of this order."""
    usual = np.median(np.abs(np.diff(values, order)))
    return float(usual / (_QUARTILE * math.sqrt(math.comb(2 * order, order))))


def is_white(residuals: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """For each signal, whether it is no larger than the usual change between samples implies."""
    verdicts = []
    for values in _series(residuals, measured):
        if len(values) < 4:
            verdicts.append(True)
            continue
        level = white_level(values)
        verdicts.append(np.mean(values**2) < level**2 * (1.1 + 7 / np.sqrt(len(values))))
    return np.array(verdicts)


def objections(residuals: np.ndarray, measured: np.ndarray) -> dict[int, str]:
    """By the number of each signal whose residual is not noise, why not."""
    found = {}
    for number, values in enumerate(_series(residuals, measured)):
        # A filtered noise has bands with nothing in them, where the least misfit would stand out.
        dither = _DITHER * np.random.default_rng(0).normal(size=len(values))
        if len(values) > 3 and (why := Noise.of(values + values.std() * dither).objection()):
            found[number] = why
    return found


def _series(residuals: np.ndarray, measured: np.ndarray) -> list[np.ndarray]:
    """Each signal's measured samples, window after window."""
    return [residuals[..., n][np.isfinite(measured[..., n])] for n in range(measured.shape[-1])]


class Noise(NamedTuple):
    """One signal's residual as an autoregressive process: `whitener` turns it into innovations."""

    whitener: np.ndarray
    innovations: np.ndarray  # of the measured samples, window after window
    correlations: np.ndarray  # of the residual, by lag

    @classmethod
    def of(cls, values: np.ndarray) -> "Noise":
        """The order is the best by the Bayesian criterion."""
        count, correlations = len(values), _correlations(values)

        def whitener(order: int) -> np.ndarray:
            known = correlations[:order], correlations[1 : order + 1]
            return np.array([1, *(-scipy.linalg.solve_toeplitz(*known) if order else [])])

        def score(taps: np.ndarray) -> float:
            left = max(taps @ correlations[: len(taps)], 1e-14)
            return float(count * np.log(left) + len(taps) * np.log(count))

        best = min(map(whitener, range(min(_MAX_ORDER, count // 10) + 1)), key=score)
        return cls(best, np.convolve(values, best, "valid"), correlations)

    def coloured(self, columns: np.ndarray) -> np.ndarray:
        """The factors by which unit innovations enter the products of `columns` and the noise."""
        level = np.sqrt(np.mean(self.innovations**2))
        padded = np.concatenate([columns[::-1], np.zeros_like(columns)])
        return level * scipy.signal.lfilter([1.0], self.whitener, padded, axis=0)[::-1]

    def objection(self) -> str | None:
        """Why it is not steady noise that soon forgets its past, if it is not."""
        count = len(self.innovations)
        independent = count / (2 * np.sum(self.correlations[: count // 4] ** 2) - 1)
        if independent < min(25, count / 6):
            return "it drifts or oscillates"
        lags = max(count // 10, 1)
        echoes = count * np.sum(_correlations(self.innovations)[1 : lags + 1] ** 2)
        if echoes > 1.3 * scipy.special.chdtri(lags, _FALSE_ALARMS):
            return "it has an offset or repeats itself"
        block = _BLOCK
        while count >= 4 * block:
            powers = np.convolve(self.innovations**2, np.ones(block), "valid")
            rare, usual = scipy.special.chdtri(block, [_FALSE_ALARMS * block / count, 0.5])
            if powers.max() > 1.5 * rare / usual * np.median(powers):
                return "it comes in bursts"
            block *= 8
        return None


def _correlations(values: np.ndarray) -> np.ndarray:
    """About zero, not about the mean: an offset is a misfit too."""
    if not values.any():
        return np.eye(1, len(values))[0]
    spectrum = np.abs(np.fft.rfft(values, 2 * len(values))) ** 2
    products = np.fft.irfft(spectrum)[: len(values)]
    return products / products[0]
