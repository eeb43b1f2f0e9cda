"""The largest magnitudes of some signals, followed from step to step.

The largest sample alone would have a poor derivative: as a parameter moves an impact in time, that
sample slides down the side of the peak. So a parabola through three steps locates the top.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array

# A parabola that rises further than this above its middle sample does not describe the signal.
_MAX_RISE = 0.01


class Peaks(NamedTuple):
    largest: Array
    last: Array
    last_slope: Array
    earlier_slope: Array

    @classmethod
    def starting_at(cls, magnitudes: Array) -> "Peaks":
        level = jnp.zeros_like(magnitudes)
        return cls(magnitudes, magnitudes, level, level)

    def after(self, magnitudes: Array, step: Array, last_step: Array) -> "Peaks":
        slope = (magnitudes - self.last) / step
        # A smooth signal flattens before it turns. One that has just jumped does not.
        has_turned = (self.earlier_slope > self.last_slope) & (self.last_slope > 0) & (slope <= 0)

        def with_tops() -> Array:
            bend = jnp.where(has_turned, (self.last_slope - slope) / (last_step + step), 1.0)
            rise = (self.last_slope - bend * last_step) ** 2 / (4 * bend)
            is_top = has_turned & (rise <= _MAX_RISE * self.last)
            return jnp.where(is_top, self.last + rise, magnitudes)

        candidate = lax.cond(jnp.any(has_turned), with_tops, lambda: magnitudes)
        largest = jnp.where(candidate <= self.largest, self.largest, candidate)
        return Peaks(largest, magnitudes, slope, self.last_slope)
