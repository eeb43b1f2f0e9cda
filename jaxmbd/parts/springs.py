"""Linear springs and dampers, without mass."""

from typing import Any, Self

import jax.numpy as jnp

from jaxmbd.core.frames import Offset, Space, Twist
from jaxmbd.core.paths import with_children
from jaxmbd.core.protocols import Instant, Response
from jaxmbd.core.quantities import (
    NOT_NEGATIVE,
    quantity,
    scalar_or_axial_vector,
    scalar_or_vector,
)
from jaxmbd.core.vectors import Array, Scalar, components, dot, from_components, length
from jaxmbd.parts.axes import Turn
from jaxmbd.parts.joints import Joint


class _Line(Joint):
    """Acts along the line between its markers. Signals: ``length``, and ``tension``."""

    def _response(
        self, offset: Offset, twist: Twist, stiffness: Scalar, rest_length: Scalar, damping: Scalar
    ) -> Response:
        span = length(offset.separation)
        direction = offset.separation / jnp.where(span == 0, 1.0, span)
        offset_tension = damping * dot(direction, twist.linear) - stiffness * rest_length
        # Not through the direction, so that a spring of no length is stiff at its rest point too.
        force = -stiffness * offset.separation - offset_tension * direction
        signals = {"length": span, "tension": stiffness * span + offset_tension}
        return Response(force=force, signals=signals)


class Spring(_Line):
    """``tension = stiffness (length - rest_length) + damping length_dot``."""

    stiffness: Scalar = quantity("N/m", NOT_NEGATIVE)
    rest_length: Scalar = quantity("m", NOT_NEGATIVE)
    damping: Scalar = quantity("N s/m", NOT_NEGATIVE, default=0.0)

    def respond(self, at: Instant) -> Response:
        return self._response(at.offset, at.twist, self.stiffness, self.rest_length, self.damping)

    def stored_energy(self, offset: Offset, state: Array) -> Scalar:
        return self.stiffness / 2 * (length(offset.separation) - self.rest_length) ** 2


class Damper(_Line):
    """``tension = damping length_dot``."""

    damping: Scalar = quantity("N s/m", NOT_NEGATIVE)

    def respond(self, at: Instant) -> Response:
        return self._response(at.offset, at.twist, 0.0, 0.0, self.damping)


class TorsionSpring(Joint):
    """``torque = -stiffness (angle - rest_angle) - damping angle_dot``, about the base's z axis.

    It needs a joint beside it to keep the z axes together, and may wind through many turns.
    """

    stiffness: Scalar = quantity("N m/rad", NOT_NEGATIVE)
    rest_angle: Scalar = quantity("rad", default=0.0)
    damping: Scalar = quantity("N m s/rad", NOT_NEGATIVE, default=0.0)
    _placed_angle: Any = quantity(default=None, init=False, repr=False)

    def as_placed(self, offset: Offset) -> Self:
        return with_children(self, {"_placed_angle": Turn.position(offset)})

    def respond(self, at: Instant) -> Response:
        torque = self.stiffness * self._winding(at.offset, at.states)
        return Turn.response(
            at.offset, at.twist, -torque - self.damping * Turn.speed(at.offset, at.twist)
        )

    def stored_energy(self, offset: Offset, state: Array) -> Scalar:
        return self.stiffness / 2 * self._winding(offset, state) ** 2

    def state_scales(self, space: Space) -> Array:
        return Turn.state_scales(space)

    def _winding(self, offset: Offset, state: Array) -> Array:
        return Turn.counted_position(offset, self._placed_angle, state) - self.rest_angle


class Bushing(Joint):
    """An elastic mount that is at rest when its markers coincide.

    Each coefficient is one number, or one for each of the base's axes. The angular stiffness acts
    on the rotation vector, up to half a turn.
    """

    stiffness: Any = quantity("N/m", NOT_NEGATIVE, shapes=scalar_or_vector)
    damping: Any = quantity("N s/m", NOT_NEGATIVE, shapes=scalar_or_vector, default=0.0)
    angular_stiffness: Any = quantity(
        "N m/rad", NOT_NEGATIVE, shapes=scalar_or_axial_vector, default=0.0
    )
    angular_damping: Any = quantity(
        "N m s/rad", NOT_NEGATIVE, shapes=scalar_or_axial_vector, default=0.0
    )

    def respond(self, at: Instant) -> Response:
        def viscous(velocity: Array, damping: Any, axes: tuple[int, ...]) -> Array:
            own = components(at.offset.base.inverse().apply(velocity), axes)
            return at.offset.base.apply(from_components(damping * own, axes))

        space = at.offset.space
        elastic = at.offset.gradient(lambda moved: self.stored_energy(moved, at.states))
        return Response(
            force=-elastic.linear - viscous(at.twist.linear, self.damping, space.translations),
            torque=-elastic.angular
            - viscous(at.twist.angular, self.angular_damping, space.rotations),
        )

    def stored_energy(self, offset: Offset, state: Array) -> Array:
        shift = components(offset.translation, offset.space.translations)
        turn = components(offset.rotation.vector(), offset.space.rotations)
        return (dot(self.stiffness * shift, shift) + dot(self.angular_stiffness * turn, turn)) / 2
