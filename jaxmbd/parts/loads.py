"""Loads from outside the mechanism."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp

from jaxmbd.core.frames import PLANAR, Space
from jaxmbd.core.protocols import Connection, Instant, Response
from jaxmbd.core.quantities import axial_vector, quantity, vector
from jaxmbd.core.vectors import Array, components, from_components
from jaxmbd.parts.drives import evaluated


class _Load(Connection):
    marker: str = eqx.field(static=True)
    follows: bool = eqx.field(static=True, default=False, kw_only=True)

    is_source = True

    def ends(self) -> tuple[str, str]:
        return "ground", self.marker

    def _in_world(self, load: Array, at: Instant) -> Array:
        return at.offset.follower.apply(load) if self.follows else load


class Force(_Load):
    """A force on a marker: a vector, a signal, ``f(time)`` or ``f(time, position, velocity)``.

    It is in world axes, or with ``follows=True`` in the marker's, so that it turns with it.
    """

    force: Any = quantity(
        "N", shapes=vector, signatures=[("time",), ("time", "position", "velocity")]
    )

    def has_potential(self, space: Space) -> bool:
        return not self.follows

    def respond(self, at: Instant) -> Response:
        space = at.offset.space
        motion = (
            components(x, space.translations) for x in (at.offset.separation, at.twist.linear)
        )
        return Response(
            force=self._in_world(space.vector(evaluated(self.force, at.clock, *motion)), at)
        )


class Torque(_Load):
    """A couple on a marker's body: a number in the plane and a vector in space.

    It may also be a signal, ``f(time)`` or ``f(time, angular_velocity)``.
    `follows` is as for `Force`.
    """

    torque: Any = quantity(
        "N m", shapes=axial_vector, signatures=[("time",), ("time", "angular_velocity")]
    )

    def has_potential(self, space: Space) -> bool:
        return space == PLANAR

    def respond(self, at: Instant) -> Response:
        spin = at.twist.angular[2] if at.offset.space == PLANAR else at.twist.angular
        torque = jnp.ravel(evaluated(self.torque, at.clock, spin))
        return Response(
            torque=self._in_world(from_components(torque, at.offset.space.rotations), at)
        )
