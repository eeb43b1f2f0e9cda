"""The sizes that tolerances are measured against, taken from the model itself."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, Scalar, join, length
from jaxmbd.system.equations import System

ROUNDING = 16 * 2.0**-52


class Scales(NamedTuple):
    size: Array  # the reach of the largest body
    resolution: Array  # the smallest length that matters: the tightest clearance, or else `size`
    levers: Array  # how far a body's points move for each unit of a velocity coordinate
    metric: Array  # a mass for each coordinate that owes nothing to the real ones
    law_states: Array
    plays: Array  # for each place that can strike; small against `size`, even where it is open
    depth_limits: Array  # likewise
    noise: Scalar = 1.0  # how much the constraints amplify rounding

    @staticmethod
    @jax.jit
    def of(system: System) -> "Scales":
        model = lax.stop_gradient(system.model)
        bodies, connections = model.bodies.values(), model.connections.values()
        radii = [body.radius(model.space) for body in bodies]
        angular = [np.array(body.is_angular(model.space)) for body in bodies]
        size = jnp.max(join(radii))
        plays = join([part.play() for part in connections])
        levers = join([jnp.where(a, radius, 1.0) for a, radius in zip(angular, radii, strict=True)])
        sites = np.array(system.layout.contacts, int)
        return Scales(
            size,
            jnp.min(join([size, plays])),
            levers,
            # Whole octaves, so that it has no derivative to leave out.
            jnp.where(
                system.is_angular, jnp.exp(np.log(2) * jnp.round(jnp.log2(levers * size))), 1.0
            ),
            join([part.state_scales(model.space) for part in connections]),
            jnp.repeat(jnp.minimum(plays, size / 100), sites),
            jnp.repeat(join([part.depth_limit() for part in connections]), sites),
        )

    def rounding(self, position: Array) -> Array:
        """The distance below which positions are noise."""
        extent = self.size + length(position) * jnp.maximum(self.size, 1)
        return ROUNDING * self.noise * extent

    def speed(self, velocity: Array) -> Array:
        """At least that of the fastest point."""
        return length(velocity * self.levers)

    def is_closed(self, errors: Array, share: float) -> Array:
        """Whether constraint errors, which mix metres and radians, are negligible."""
        return jnp.abs(errors) <= share * jnp.maximum(self.size, 1.0)
