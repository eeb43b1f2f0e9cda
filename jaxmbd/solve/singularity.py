"""Watching the constraints for a position where they lose rank, as a flat parallelogram's do.

Close to one, solving them amplifies rounding without limit, while the motion itself stays smooth.
So a step that would end there coasts on its prediction, and its neighbours are allowed more noise.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array
from jaxmbd.solve.elimination import REDUNDANCY

# A constraint's weakness is about the inverse square of the angle to a singular position.
_SOUND, _WEAK = 1e3, 1e5
_SETTLED_REDUNDANCY = 1e-6
_SUDDEN_GROWTH = 16  # the step has covered three quarters of the way there


class Conditioning(NamedTuple):
    weakness: Array  # of each constraint at the last step; zero where redundant or unknown
    noise: Array  # the factor by which rounding was amplified in recent steps
    idle_steps: Array  # for how many in a row each constraint has been redundant

    @classmethod
    def unknown(cls, constraints: int) -> "Conditioning":
        return cls(jnp.zeros(constraints), jnp.ones(()), jnp.zeros(constraints))

    @property
    def redundancy(self) -> Array:
        """A constraint that has stayed redundant is not woken by the error of a prediction."""
        return jnp.where(self.idle_steps >= 2, _SETTLED_REDUNDANCY, REDUNDANCY)

    def after(self, weakness: Array, surprise: Array) -> tuple[Array, "Conditioning"]:
        """Whether a step that ends with this `weakness` must coast, and the conditioning after it.

        `surprise` is the error of its prediction, which makes a redundant constraint look weak.
        """
        has_dropped_out = (self.weakness > 0) & (weakness == 0)
        idle_steps = jnp.where(weakness == 0, self.idle_steps + 1, 0.0)

        def examine() -> tuple[Array, Conditioning]:
            has_soared = weakness > jnp.maximum(_WEAK, _SUDDEN_GROWTH * self.weakness)
            coasts = jnp.any(has_dropped_out | ((self.weakness > 0) & has_soared))
            is_known = ~coasts & (100 * surprise**2 * weakness < 1)
            is_changing = jnp.abs(weakness - self.weakness) > 1e-3 * weakness
            noise = jnp.sqrt(jnp.max(jnp.where(is_known & is_changing, weakness, 0.0), initial=1))
            known = jnp.where(is_known, weakness, 0.0)
            return coasts, Conditioning(known, jnp.maximum(noise, self.noise / 2), idle_steps)

        is_suspect = jnp.any(has_dropped_out | (weakness > _SOUND))
        return lax.cond(
            is_suspect, examine, lambda: (False, Conditioning(weakness, jnp.ones(()), idle_steps))
        )
