"""Watching the constraints for a position where they lose rank, as a flat parallelogram's do.

Close to one, solving them amplifies rounding without limit, while the motion itself stays smooth.
So a step that would end there coasts on its prediction, and its neighbours are allowed more noise.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxmbd.core.vectors import Array

# A constraint's weakness is about the inverse square of the angle to a singular position.
_WEAK, _REDUNDANT = 1e5, 1e11
_SUDDEN_GROWTH = 16  # the step has covered three quarters of the way there


class Conditioning(NamedTuple):
    weakness: Array  # of each constraint at the last step; zero where redundant or unknown
    noise: Array  # the factor by which rounding was amplified in recent steps

    @classmethod
    def unknown(cls, constraints: int) -> "Conditioning":
        return cls(jnp.zeros(constraints), jnp.ones(()))

    def is_singular(self, weakness: Array) -> Array:
        has_soared = (weakness == 0) | (
            weakness > jnp.maximum(_WEAK, _SUDDEN_GROWTH * self.weakness)
        )
        return jnp.any((self.weakness > 0) & has_soared)

    def after(self, weakness: Array, surprise: Array) -> "Conditioning":
        """`surprise` is the prediction's error, which makes a redundant constraint look weak."""
        is_known = (weakness < _REDUNDANT) & (100 * surprise**2 * weakness < 1)
        is_changing = jnp.abs(weakness - self.weakness) > 1e-3 * weakness
        noise = jnp.sqrt(jnp.max(jnp.where(is_known & is_changing, weakness, 0.0), initial=1))
        return Conditioning(jnp.where(is_known, weakness, 0.0), jnp.maximum(noise, self.noise / 2))
