"""Backward differentiation formulas, with variable step and order.

The polynomial through the new state and the last `order` states must have the new rates as its
slope. Attitudes are interpolated as quaternions and corrected on the rotation group.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import Array, dot, join, split
from jaxmbd.solve.methods import Formula, Loads, Method, Past
from jaxmbd.solve.polynomial import Polynomial
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion, Rates

_HIGHEST_STABLE_ORDER = 5


def _integrated(motion: Motion) -> Array:
    return join([motion.position, motion.velocity, motion.law_states])


class _Scheme(NamedTuple):
    system: System
    past: Past
    size: Array
    order: Array

    @jax.jit
    def formula(self) -> Formula:
        predicted, slopes, lead = self._prediction()
        velocity = predicted.velocity - lead * slopes.velocity
        lag = velocity - self.system.velocity_along(predicted.position, slopes.position)
        law_states = predicted.law_states - lead * slopes.law_states
        return Formula(predicted.position, lead * lag, lead, velocity, lead, law_states, lead)

    def guess(self, extrapolated: Loads) -> Loads:
        predicted, slopes, _ = self._prediction()
        return extrapolated._replace(acceleration=slopes.velocity, law_states=predicted.law_states)

    def errors(self, reached: Motion, extrapolated: Loads) -> Rates:
        """At each order, the first term that the polynomial leaves out."""
        history = self.past.history
        leads = 1 / jnp.cumsum(1 / history.distances(self.size)[:-1])
        terms = jax.vmap(self._split)(self._extended(reached).differences[1:])
        turned = jax.vmap(self.system.velocity_along, (None, 0))(reached.position, terms.position)
        factors = (history.weights(self.size) * leads)[:, None]
        return Rates(factors * turned, factors * terms.velocity, factors * terms.law_states)

    def history(self, reached: Motion) -> Polynomial:
        return self._extended(reached).without_oldest()

    @jax.jit
    def _prediction(self) -> tuple[Rates, Rates, Array]:
        """The last polynomial's values and slopes at the end of the step, and the lead."""
        old, _, history = self.past
        is_used = np.arange(len(history.ages)) < self.order
        nearness = jnp.where(is_used, 1 / history.distances(self.size)[:-1], 0.0)
        weights = jnp.where(is_used, history.weights(self.size), 0.0)
        sums, columns = jnp.cumsum(nearness), history.differences.T
        predicted = _integrated(old) + dot(columns, weights)
        return self._split(predicted), self._split(dot(columns, weights * sums)), 1 / sums[-1]

    def _extended(self, reached: Motion) -> Polynomial:
        change = _integrated(reached) - _integrated(self.past.motion)
        return self.past.history.extended(change, self.size)

    def _split(self, flat: Array) -> Rates:
        old = self.past.motion
        return Rates(*split(flat, [len(old.position), len(old.velocity), len(old.law_states)]))


class BDF(Method):
    """Gear's method, up to fifth order. It chooses its own order, so it needs error control."""

    max_order: int = eqx.field(static=True, default=_HIGHEST_STABLE_ORDER)

    needs_error_control = True

    @property
    def orders(self) -> range:
        return range(1, self.max_order + 1)

    def fresh_history(self, system: System, motion: Motion, law_rates: Array) -> Polynomial:
        position_rate = system.position_rate(motion.position, motion.velocity)
        slope = join([position_rate, motion.acceleration, law_rates])
        return Polynomial.tangent(slope, self.max_order)

    def scheme(self, system: System, past: Past, size: Array, order: Array) -> _Scheme:
        return _Scheme(system, past, size, order)

    def check_structure(self) -> None:
        if type(self.max_order) is not int or not 2 <= self.max_order <= _HIGHEST_STABLE_ORDER:
            raise ModelError(f"max_order must be 2, 3, 4 or 5, not {self.max_order!r}.")
