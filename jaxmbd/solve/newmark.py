"""The Newmark family: one formula with four coefficients, after Arnold and Bruels.

Law states are stiff and must not ring, so they follow the L-stable BDF2 formula instead.
"""

import abc
from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp

from jaxmbd.core.frames import Space
from jaxmbd.core.quantities import Requirement, between, quantity
from jaxmbd.core.vectors import Array, Scalar
from jaxmbd.solve.methods import Formula, Loads, Method, Past
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion, Rates

# History from a much shorter step is mostly noise, so it is stretched no further than this.
_MAX_STRETCH = 3.0


def stretch(size: Array, last_step: Array) -> Array:
    """How far a change over the last step carries into the next."""
    return size / jnp.maximum(last_step, size / _MAX_STRETCH)


class _Coefficients(NamedTuple):
    alpha_m: Scalar
    alpha_f: Scalar
    beta: Scalar
    gamma: Scalar

    @classmethod
    def second_order(cls, alpha_m: Scalar, alpha_f: Scalar) -> "_Coefficients":
        gamma = 0.5 - alpha_m + alpha_f
        return cls(alpha_m, alpha_f, (gamma + 0.5) ** 2 / 4, gamma)


class _History(NamedTuple):
    acceleration_lag: Array  # the method's own acceleration less the true one
    law_slopes: Array


class _Scheme(NamedTuple):
    coefficients: _Coefficients
    past: Past
    size: Array

    def formula(self) -> Formula:
        (_, _, beta, gamma), (old, last_step, history), h = self
        before, inherited, share = self._accelerations()
        bend = h / (h + last_step)
        law_lead = h / (1 + bend)
        return Formula(
            position=old.position,
            increment=h * old.velocity + h**2 * ((0.5 - beta) * before + beta * inherited),
            reach=h * (beta / gamma),
            velocity=old.velocity + h * ((1 - gamma) * before + gamma * inherited),
            lead=h * (gamma * share),
            law_states=old.law_states + law_lead * bend * history.law_slopes,
            law_lead=law_lead,
        )

    def guess(self, extrapolated: Loads) -> Loads:
        return extrapolated

    def errors(self, reached: Motion, extrapolated: Loads) -> Rates:
        h, gamma_excess = self.size, self._first_order_share()
        change = reached.acceleration - self.past.motion.acceleration
        surprise = reached.acceleration - extrapolated.acceleration
        law_change = reached.law_states - self.past.motion.law_states
        law_bend = law_change - h * self.past.history.law_slopes
        return Rates(
            h**2 / 12 * change[None],
            h * (jnp.abs(surprise) / 12 + gamma_excess * jnp.abs(change))[None],
            # The bend is one order too low to be the error. The states' own change restores it.
            law_bend[None] / 30,
        )

    def history(self, reached: Motion) -> _History:
        _, inherited, share = self._accelerations()
        slopes = (reached.law_states - self.past.motion.law_states) / self.size
        return _History(inherited + (share - 1) * reached.acceleration, slopes)

    def _accelerations(self) -> tuple[Array, Array, Scalar]:
        """The method's own acceleration before the step, and two terms of the one after it.

        That is ``inherited + share * acceleration``. The lag behind the true one is proportional
        to the step, and rescaling it keeps second order when that changes.
        """
        (alpha_m, alpha_f, _, _), (old, last_step, history) = self.coefficients, self.past
        before = old.acceleration + stretch(self.size, last_step) * history.acceleration_lag
        inherited = (alpha_f * old.acceleration - alpha_m * before) / (1 - alpha_m)
        return before, inherited, (1 - alpha_f) / (1 - alpha_m)

    def _first_order_share(self) -> Scalar:
        alpha_m, alpha_f, _, gamma = self.coefficients
        return gamma - (0.5 - alpha_m + alpha_f)


class _NewmarkFamily(Method):
    @abc.abstractmethod
    def _coefficients(self) -> _Coefficients: ...

    @property
    def orders(self) -> range:
        return range(2, 3)

    def fresh_history(self, system: System, motion: Motion, law_rates: Array) -> _History:
        return _History(jnp.zeros_like(motion.acceleration), law_rates)

    def scheme(self, system: System, past: Past, size: Array, order: Array) -> _Scheme:
        return _Scheme(self._coefficients(), past, size)


class GeneralisedAlpha(_NewmarkFamily):
    """Second order. A vibration too fast for the step shrinks by `spectral_radius` each step."""

    spectral_radius: Scalar = quantity("", between(0, 1), default=0.9)

    def _coefficients(self) -> _Coefficients:
        radius = self.spectral_radius
        return _Coefficients.second_order((2 * radius - 1) / (radius + 1), radius / (radius + 1))


class HHT(_NewmarkFamily):
    """The method of Hilber, Hughes and Taylor: second order, and damped more as `alpha` falls."""

    alpha: Scalar = quantity("", between(-1 / 3, 0, "between -1/3 and 0"), default=-0.1)

    def _coefficients(self) -> _Coefficients:
        return _Coefficients.second_order(0.0, -self.alpha)


class Newmark(_NewmarkFamily):
    """Classic Newmark. The defaults give the trapezoidal rule, which damps nothing."""

    beta: Scalar = quantity(default=0.25)
    gamma: Scalar = quantity("", between(0.5, 1), default=0.5)

    def _coefficients(self) -> _Coefficients:
        return _Coefficients(0.0, 0.0, self.beta, self.gamma)

    def requirements(self, space: Space) -> Iterable[Requirement]:
        # A smaller beta is stable only for short steps, and a stiff contact makes any step long.
        yield Requirement("beta", 2 * self.beta >= self.gamma, "at least half of", "gamma")
