"""What lies between a signal and its record: a gain, a bias, a delay and a low-pass filter."""

import functools
from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy

from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import POSITIVE, Component, quantity
from jaxmbd.core.vectors import Array, Scalar, dot
from jaxmbd.solve.quadrature import Quadrature

_MAX_ORDER = 10
_NODES, _WEIGHTS = (np.array(np.polynomial.legendre.leggauss(4)) + np.array([[1], [0]])) / 2
_SETTLED = 5  # time constants


class Sensor(Component):
    """It records ``gain * filtered(signal)(t - delay) + bias``.

    Args:
        bias: In the signal's unit.
        delay: In seconds, beside the filter's own.
        cutoff: In hertz, where an analogue anti-alias filter is 3 dB down. By default it has none.
        order, kind: Of the filter, ``"butterworth"`` or ``"bessel"``.
    """

    bias: Scalar = quantity(default=0.0, kw_only=True)
    gain: Scalar = quantity(default=1.0, kw_only=True)
    delay: Scalar = quantity("s", default=0.0, kw_only=True)
    cutoff: Scalar | None = quantity("Hz", POSITIVE, default=None, kw_only=True)
    order: int = eqx.field(static=True, default=4, kw_only=True)
    kind: Literal["butterworth", "bessel"] = eqx.field(
        static=True, default="butterworth", kw_only=True
    )

    def check_structure(self) -> None:
        if self.kind not in ("butterworth", "bessel"):
            raise ModelError(f"kind must be 'butterworth' or 'bessel', not {self.kind!r}.")
        if self.order not in range(1, _MAX_ORDER + 1):
            raise ModelError(f"order must be from 1 to {_MAX_ORDER}, not {self.order!r}.")

    def memory(self) -> float:
        """For how long a record depends on what happened before it began."""
        if self.cutoff is None:
            return float(self.delay)
        slowest = -_modes(self.kind, self.order)[0].real.max()
        return float(self.delay + _SETTLED / (2 * np.pi * self.cutoff * slowest))

    def longest_step(self) -> Scalar:
        """That the filter's quadrature is accurate for."""
        return np.inf if self.cutoff is None else 0.5 / self.cutoff


class Filtering(NamedTuple):
    """A filter as a sum of modes ``x' = 2 pi cutoff (pole x + signal)``, followed step by step.

    It sees the signal between the samples, so it is right for an impact that falls there. Complex
    numbers are pairs, since the native kernel has none.
    """

    real: Array
    imaginary: Array
    signal: Quadrature

    @classmethod
    def settled(cls, sensor: Sensor, signal: Array) -> "Filtering":
        steady = -1 / _modes(sensor.kind, sensor.order)[0]
        return cls(steady.real * signal, steady.imag * signal, Quadrature.starting_at(signal[None]))

    def after(self, sensor: Sensor, signal: Array, step: Array) -> "Filtering":
        poles, phase = _modes(sensor.kind, sensor.order)[0], _frequency(sensor) * step
        later, values = self.signal.sampled(signal[None], step, _NODES)
        exponents = np.outer(poles, [1, *_NODES])
        decays, turns = jnp.exp(exponents.real * phase), exponents.imag * phase
        cosines, sines = decays * jnp.cos(turns), decays * jnp.sin(turns)
        inflow = phase * _WEIGHTS * values[:, 0]
        return Filtering(
            cosines[:, 0] * self.real - sines[:, 0] * self.imaginary + dot(cosines[:, 1:], inflow),
            sines[:, 0] * self.real + cosines[:, 0] * self.imaginary + dot(sines[:, 1:], inflow),
            later,
        )

    def output(self, sensor: Sensor, ahead: Array) -> Array:
        """A very short time `ahead` of the last step."""
        poles, residues = _modes(sensor.kind, sensor.order)

        def weighted(factors: np.ndarray) -> Array:
            return dot(self.real, factors.real) - dot(self.imaginary, factors.imag)

        rate = weighted(residues * poles) + residues.real.sum() * self.signal.last[0]
        return weighted(residues) + ahead * _frequency(sensor) * rate


def _frequency(sensor: Sensor) -> Array:
    return 2 * np.pi * jnp.asarray(sensor.cutoff)


@functools.cache
def _modes(kind: str, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Poles and residues for a cutoff of 1 rad/s, with one of each conjugate pair."""
    design = scipy.signal.buttap if kind == "butterworth" else _bessel
    _, poles, gain = design(int(order))
    residues = gain / np.prod(poles[:, None] - poles + np.eye(len(poles)), axis=1)
    is_kept = poles.imag > -1e-9
    return poles[is_kept], (residues * np.where(poles.imag > 1e-9, 2, 1))[is_kept]


def _bessel(order: int) -> tuple[np.ndarray, np.ndarray, float]:
    return scipy.signal.besselap(order, norm="mag")
