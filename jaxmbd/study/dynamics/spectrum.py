"""A signal's amplitudes against the orders of a shaft, which are its multiples of once a turn."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
import scipy

from jaxmbd.core.errors import ModelError
from jaxmbd.core.printing import fields_table
from jaxmbd.core.vectors import Array
from jaxmbd.solve.run import Run
from jaxmbd.study.turns import check_counts
from jaxmbd.view import dynamics as view

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLES_PER_CYCLE = 8  # of the highest order that is given


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """A sine of amplitude one at an order gives one there. Order zero has the mean's magnitude."""

    signal: str
    orders: np.ndarray
    amplitudes: np.ndarray

    __repr__ = fields_table

    def __getitem__(self, order: float) -> float:
        """The amplitude at the nearest order."""
        if not 0 <= order <= self.orders[-1]:
            raise ModelError(f"The orders end at {self.orders[-1]:g}. Give more output times.")
        return float(self.amplitudes[np.argmin(np.abs(self.orders - order))])

    def plot(self) -> "Figure":
        return view.spectrum(self.signal, self.orders, self.amplitudes)


@dataclasses.dataclass(frozen=True)
class _OverAngle:
    signal: str
    shaft: str

    def __call__(self, signal: Callable[[str], Array]) -> Array:
        speed, value = signal(self.shaft), signal(self.signal)
        if value.ndim or speed.ndim:
            raise ModelError("A spectrum needs signals that are single numbers.")
        return jnp.stack([speed, speed * value])


def order_spectrum(
    run: Run, signal: str, shaft: str = "crank.wz", *, skip: int = 0, envelope: float | None = None
) -> Spectrum:
    """Over as many whole turns as the run has, after `skip` of them. The speed may vary.

    The signal is averaged over every internal step between equal angles, so an impact between two
    output times is neither missed nor mistaken for a low order.

    Args:
        shaft: The signal that is its angular speed.
        envelope: An order, to get the spectrum of the envelope of all that lies above it.
    """
    if run.status.ndim:
        raise ModelError("This is a batch of runs. A spectrum is of one.")
    run.raise_if_failed()
    check_counts(0, skip=skip)
    integrals = np.asarray(run.integral(_OverAngle(signal, shaft)))
    angles, areas = integrals.T * np.sign(integrals[-1, 0]) / (2 * np.pi)
    turns = int(angles[-1] + 1e-6) - skip
    if turns < 1 or not (np.diff(angles) > 0).all():
        raise ModelError(
            f"{shaft} must turn one way, for a whole turn after the {skip} that are skipped. "
            f"It makes {angles[-1]:.3g}."
        )
    count = turns * round((len(angles) - 1) / angles[-1])
    edges = np.linspace(skip, skip + turns, count + 1)
    means = np.diff(scipy.interpolate.CubicSpline(angles, areas)(edges)) * count / turns
    if count < _SAMPLES_PER_CYCLE * turns:
        raise ModelError(f"A spectrum needs at least {_SAMPLES_PER_CYCLE} output times a turn.")
    orders = np.arange(count // 2 + 1) / turns
    harmonics = np.fft.rfft(means) / np.sinc(orders * turns / count)  # what the averaging took
    if envelope is not None:
        if not envelope < orders[-1]:
            raise ModelError(
                f"envelope must be an order below {orders[-1]:g}, the highest that these output "
                f"times hold, not {envelope!r}. Give more of them."
            )
        analytic = np.fft.ifft(2 * harmonics * (orders > envelope), count)
        harmonics = np.fft.rfft(np.abs(analytic))
    kept = slice(count // _SAMPLES_PER_CYCLE + 1)
    amplitudes = np.abs(harmonics) * np.where(orders > 0, 2, 1) / count
    return Spectrum(signal, orders[kept], amplitudes[kept])
