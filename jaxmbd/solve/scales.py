"""The sizes that tolerances are measured against, taken from the model itself."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, Scalar, join, length
from jaxmbd.system.cutting import Role
from jaxmbd.system.equations import System
from jaxmbd.system.layout import CONTACTS, LAW_STATES, VELOCITIES
from jaxmbd.system.patches import by_patch, summed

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
        system = lax.stop_gradient(system)
        largest, tightest = (
            join([*map(jnp.ravel, jax.tree.leaves(by_patch(system, extreme, ())))])
            for extreme in (_largest_radius, _tightest_play)
        )
        size = jnp.max(largest)
        levers = _levers(system)
        law_states, plays, depth_limits = _of_connections(system)
        # Whole octaves, so that it has no derivative to leave out.
        inertias = jnp.exp(np.log(2) * jnp.round(jnp.log2(levers * size)))
        return Scales(
            size,
            jnp.minimum(size, jnp.min(tightest)),
            levers,
            jnp.where(system.is_angular, inertias, 1.0) * _resistances(system),
            law_states,
            jnp.minimum(plays, size / 100),
            depth_limits,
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


def _largest_radius(system: System) -> Array:
    return jnp.max(join([body.radius(system.model.space) for body in system.model.bodies.values()]))


def _tightest_play(system: System) -> Array:
    return jnp.min(join([np.inf, *(part.play() for part in system.model.connections.values())]))


@summed(to=VELOCITIES, over=Role.NODE)
def _resistances(system: System) -> Array:
    return join([body.resistance(system.model.space) for body in system.model.bodies.values()])


@summed(to=VELOCITIES, over=Role.NODE)
def _levers(system: System) -> Array:
    space, bodies = system.model.space, system.model.bodies.values()
    return join(
        [jnp.where(np.array(body.is_angular(space)), body.lever(space), 1.0) for body in bodies]
    )


@summed(to=(LAW_STATES, CONTACTS, CONTACTS), over=Role.JOINT)
def _of_connections(system: System) -> tuple[Array, Array, Array]:
    parts, sites = system.model.connections.values(), system.layout.contacts
    pairs = [(part, np.ones(count)) for part, count in zip(parts, sites, strict=True)]
    return (
        join([part.state_scales(system.model.space) for part in parts]),
        join([part.play() * ones for part, ones in pairs]),
        join([part.depth_limit() * ones for part, ones in pairs]),
    )
