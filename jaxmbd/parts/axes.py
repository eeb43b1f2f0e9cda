"""The one coordinate that a drive or a spring acts on: a turn about z, or a slide along x."""

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import PLANAR, Offset, Space, Twist
from jaxmbd.core.protocols import Response
from jaxmbd.core.rotations import within_half_turn
from jaxmbd.core.vectors import X_AXIS, Z_AXIS, Array, Scalar, dot, join


class Turn:
    """In space an attitude does not show whole turns, so a state integrates the angle too."""

    @staticmethod
    def state_scales(space: Space) -> Array:
        return jnp.full(0 if space == PLANAR else 1, 2 * np.pi)

    @staticmethod
    def position(offset: Offset) -> Array:
        angle = offset.rotation.angle_about_z()
        return angle if offset.space == PLANAR else within_half_turn(angle)

    @staticmethod
    def error(offset: Offset, target: Scalar) -> Array:
        return within_half_turn(offset.rotation.angle_about_z() - target)

    @classmethod
    def counted_position(cls, offset: Offset, origin: Scalar, state: Array) -> Array:
        """With its whole turns, given that it was near `origin` when `state` was zero."""
        if offset.space == PLANAR:
            return cls.position(offset)
        rough = origin + state[0]
        return rough + cls.error(offset, rough)

    @staticmethod
    def speed(offset: Offset, twist: Twist) -> Array:
        return dot(twist.angular, offset.base.apply(Z_AXIS))

    @classmethod
    def response(cls, offset: Offset, twist: Twist, effort: Array) -> Response:
        return Response(
            torque=effort * offset.base.apply(Z_AXIS),
            state_rate=join([] if offset.space == PLANAR else [cls.speed(offset, twist)]),
            signals={"torque": effort},
        )


class Slide:
    @staticmethod
    def state_scales(space: Space) -> Array:
        return jnp.zeros(0)

    @staticmethod
    def position(offset: Offset) -> Array:
        return offset.translation[0]

    @classmethod
    def error(cls, offset: Offset, target: Scalar) -> Array:
        return cls.position(offset) - target

    @classmethod
    def counted_position(cls, offset: Offset, origin: Scalar, state: Array) -> Array:
        return cls.position(offset)

    @staticmethod
    def speed(offset: Offset, twist: Twist) -> Array:
        return dot(twist.linear, offset.base.apply(X_AXIS))

    @staticmethod
    def response(offset: Offset, twist: Twist, effort: Array) -> Response:
        return Response(
            force=effort * offset.base.apply(X_AXIS), signals={"force": jnp.asarray(effort)}
        )
