"""The Newmark family: one step formula with four coefficients."""

from collections.abc import Iterable
from typing import NamedTuple

from jaxmbd.core.frames import Space
from jaxmbd.core.quantities import Component, Limit, Requirement, quantity
from jaxmbd.core.vectors import Scalar


def _between(low: float, high: float, wording: str) -> Limit:
    return Limit(wording, lambda value: (low <= value) & (value <= high))


class Coefficients(NamedTuple):
    alpha_m: Scalar
    alpha_f: Scalar
    beta: Scalar
    gamma: Scalar

    @classmethod
    def second_order(cls, alpha_m: Scalar, alpha_f: Scalar) -> "Coefficients":
        gamma = 0.5 - alpha_m + alpha_f
        return cls(alpha_m, alpha_f, (gamma + 0.5) ** 2 / 4, gamma)


class Method(Component):
    def coefficients(self) -> Coefficients:
        raise NotImplementedError


class GeneralisedAlpha(Method):
    """Second order. A vibration too fast for the step shrinks by `spectral_radius` each step."""

    spectral_radius: Scalar = quantity("", _between(0, 1, "between 0 and 1"), default=0.9)

    def coefficients(self) -> Coefficients:
        radius = self.spectral_radius
        return Coefficients.second_order((2 * radius - 1) / (radius + 1), radius / (radius + 1))


class HHT(Method):
    """The method of Hilber, Hughes and Taylor: second order, and damped more as `alpha` falls."""

    alpha: Scalar = quantity("", _between(-1 / 3, 0, "between -1/3 and 0"), default=-0.1)

    def coefficients(self) -> Coefficients:
        return Coefficients.second_order(0.0, -self.alpha)


class Newmark(Method):
    """Classic Newmark. The defaults give the trapezoidal rule, which damps nothing."""

    beta: Scalar = quantity(default=0.25)
    gamma: Scalar = quantity("", _between(0.5, 1, "between 0.5 and 1"), default=0.5)

    def coefficients(self) -> Coefficients:
        return Coefficients(0.0, 0.0, self.beta, self.gamma)

    def requirements(self, space: Space) -> Iterable[Requirement]:
        # A smaller beta is stable only for short steps, and a stiff contact makes any step long.
        yield Requirement("beta", 2 * self.beta >= self.gamma, "at least half of", "gamma")
