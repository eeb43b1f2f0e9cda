"""Watching contacts from step to step: when one will close, and whether an impact was resolved."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxmbd.core.vectors import Array
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion


class Gaps(NamedTuple):
    """The penetration at each place that can strike, negative in flight, and its rate."""

    depths: Array
    rates: Array

    @classmethod
    def of(cls, system: System, motion: Motion) -> "Gaps":
        return cls(*system.moving(system.depths, motion.position, motion.velocity))

    def time_to_reach(self, depths: Array, accelerations: Array) -> Array:
        """From below, along a parabola; infinite for one that turns back first."""
        distances = depths - self.depths
        final_squares = self.rates**2 + 2 * accelerations * distances
        speed_sums = self.rates + jnp.sqrt(jnp.maximum(final_squares, 0))
        return jnp.where(
            (final_squares > 0) & (speed_sums > 0), 2 * distances / speed_sums, jnp.inf
        )

    def between(self, later: "Gaps", step: Array, share: Array) -> "Gaps":
        """At a `share` of the way through a step, by Hermite's cubic."""
        mean = (later.depths - self.depths) / step
        linear = 3 * mean - 2 * self.rates - later.rates
        square = self.rates + later.rates - 2 * mean
        return Gaps(
            self.depths + step * share * (self.rates + share * (linear + share * square)),
            self.rates + share * (2 * linear + 3 * share * square),
        )

    def deepest_until(self, later: "Gaps", step: Array) -> Array:
        """At the end of a step, or where the depth turns within it."""
        has_turned = (self.rates > 0) & (later.rates < 0)
        share = jnp.where(has_turned, self.rates / (self.rates - later.rates), 1.0)
        return jnp.maximum(self.between(later, step, share).depths, later.depths)
