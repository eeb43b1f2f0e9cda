"""Material damping. It acts on deformation alone, so it never slows a rigid motion."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import positive


@dataclass(frozen=True)
class Damping:
    """The sum of modal damping and of Rayleigh's ``mass * M + stiffness * K``.

    Attributes:
        ratio: The share of critical damping in every elastic mode.
        mass: In 1/s.
        stiffness: In s.
    """

    ratio: float = 0.0
    mass: float = 0.0
    stiffness: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = positive(value, f"Damping's {name}", or_zero=True)

    @classmethod
    def rayleigh(cls, ratio: Any, frequencies: tuple[float, float]) -> Self:
        """Rayleigh damping with `ratio`, one value or two, at two frequencies in Hz."""
        rates = 2 * np.pi * np.array([positive(f, "a frequency") for f in np.ravel(frequencies)])
        if len(rates) != 2 or rates[0] == rates[1]:
            raise ModelError("Rayleigh damping needs two different frequencies.")
        mass, stiffness = np.linalg.solve(np.c_[np.ones(2), rates**2], 2 * rates * ratio)
        return cls(mass=float(mass), stiffness=float(stiffness))

    def coefficients(self, rates: Any) -> Any:
        return modal_coefficients(rates, self.ratio, self.mass, self.stiffness)


def modal_coefficients(rates: Any, ratio: Any, mass: Any, stiffness: Any) -> Any:
    """The ``c`` of ``q'' + c q' + rate^2 q = 0``, with `rates` in rad/s."""
    return 2 * ratio * rates + mass + stiffness * rates**2


# The microsecond adds 0.3 % at 1 kHz. It also stops the far higher modes from ringing, which
# would hold the steps of every BDF above second order to a fraction of their period.
LIGHT = Damping(ratio=0.01, stiffness=1e-6)
