"""Loads from outside the mechanism, in world axes."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp

from jaxmbd.core.frames import PLANAR, Offset, Twist
from jaxmbd.core.protocols import Clock, Connection, Response
from jaxmbd.core.quantities import axial_vector, quantity, vector
from jaxmbd.core.vectors import Array, components, from_components
from jaxmbd.parts.drives import evaluated


class _Load(Connection):
    marker: str = eqx.field(static=True)

    is_source = True

    def ends(self) -> tuple[str, str]:
        return "ground", self.marker


class Force(_Load):
    """A force on a marker: a vector, a signal, ``f(time)`` or ``f(time, position, velocity)``."""

    force: Any = quantity(
        "N", shapes=vector, signatures=[("time",), ("time", "position", "velocity")]
    )

    def respond(self, offset: Offset, twist: Twist, state: Array, clock: Clock) -> Response:
        space = offset.space
        motion = (components(x, space.translations) for x in (offset.separation, twist.linear))
        return Response(force=space.vector(evaluated(self.force, clock, *motion)))


class Torque(_Load):
    """A couple on a marker's body: a number in the plane and a vector in space.

    It may also be a signal, ``f(time)`` or ``f(time, angular_velocity)``.
    """

    torque: Any = quantity(
        "N m", shapes=axial_vector, signatures=[("time",), ("time", "angular_velocity")]
    )

    def respond(self, offset: Offset, twist: Twist, state: Array, clock: Clock) -> Response:
        spin = twist.angular[2] if offset.space == PLANAR else twist.angular
        torque = jnp.ravel(evaluated(self.torque, clock, spin))
        return Response(torque=from_components(torque, offset.space.rotations))
