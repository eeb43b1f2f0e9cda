"""Ideal joints. Most are a choice of axes to lock, of which a planar model keeps its own."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import STILL, Offset, Space, Twist, power
from jaxmbd.core.protocols import Clock, Connection, Instant, Response
from jaxmbd.core.quantities import NOT_NEGATIVE, POSITIVE, quantity
from jaxmbd.core.vectors import X_AXIS, Y_AXIS, Z_AXIS, Array, Scalar, components, dot, join, length
from jaxmbd.laws.use import (
    check_friction,
    friction_field,
    friction_force,
    friction_scales,
    initial_friction_states,
)

X, Y, Z = range(3)


def locking_errors(offset: Offset, translations: Sequence[int], rotations: Sequence[int]) -> Array:
    """How far the follower has moved along, and turned about, the given axes of the base."""
    space = offset.space
    along = [axis for axis in space.translations if axis in translations]
    about = [axis for axis in space.rotations if axis in rotations]
    errors = []
    if along:
        # Where no direction is free any axes will do, and the world's give a sparser Jacobian.
        is_pinned = len(along) == len(space.translations)
        errors.append(components(offset.separation if is_pinned else offset.translation, along))
    if about:
        errors.append(components(offset.rotation.misalignment(), about))
    return join(errors)


class Joint(Connection):
    """A connection that is given as ``(base, follower)``."""

    base: str = eqx.field(static=True)
    follower: str = eqx.field(static=True)

    def ends(self) -> tuple[str, str]:
        return self.base, self.follower


class _IdealJoint(Joint):
    @property
    def dissipates(self) -> bool:
        return False


class _AxisJoint(_IdealJoint):
    locked_translations: ClassVar[tuple[int, ...]] = (X, Y, Z)
    locked_rotations: ClassVar[tuple[int, ...]] = (X, Y, Z)

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        return locking_errors(offset, self.locked_translations, self.locked_rotations)


class _Bearing(_AxisJoint):
    """An ideal joint with one freedom, along which it may have friction."""

    friction: Any = friction_field(kw_only=True)
    normal_force: Scalar | None = quantity("N", NOT_NEGATIVE, default=None, kw_only=True)

    @abc.abstractmethod
    def _sliding(self, offset: Offset) -> Twist:
        """The load on the follower from a unit force along the slip."""

    @abc.abstractmethod
    def _load(self, at: Instant) -> Array:
        """The reaction that presses the surfaces together."""

    @property
    def feels_reactions(self) -> bool:
        return self.friction is not None and self.normal_force is None

    @property
    def dissipates(self) -> bool:
        return self.friction is not None

    def respond(self, at: Instant) -> Response:
        if self.friction is None:
            return Response()
        sliding = self._sliding(at.offset)
        slip = power(sliding, at.twist)
        load = self._load(at) if self.feels_reactions else self.normal_force
        resistance, rate = friction_force(self.friction, slip, load, at.states)
        signals = {"normal_force": jnp.asarray(load), "friction_force": -resistance, "slip": slip}
        return Response(-resistance * sliding.linear, -resistance * sliding.angular, rate, signals)

    def state_scales(self, space: Space) -> Array:
        return friction_scales(self.friction, ())

    def initial_states(self, offset: Offset, twist: Twist) -> Array:
        if self.friction is None:
            return jnp.zeros(0)
        return initial_friction_states(self.friction, power(self._sliding(offset), twist))

    def check_structure(self) -> None:
        check_friction(self.friction)
        if self.friction is None and self.normal_force is not None:
            raise ModelError("normal_force is for friction, so give a friction law too.")


class Revolute(_Bearing):
    """A hinge about the markers' common z axis.

    Args:
        friction: A friction law, which acts at `radius`.
        normal_force: For a constant level of friction. By default, the radial reaction.
    """

    radius: Scalar | None = quantity("m", POSITIVE, default=None, kw_only=True)

    locked_rotations = (X, Y)

    def _sliding(self, offset: Offset) -> Twist:
        return STILL._replace(angular=jnp.asarray(self.radius) * offset.base.apply(Z_AXIS))

    def _load(self, at: Instant) -> Array:
        space, axis = at.offset.space, at.offset.base.apply(Z_AXIS)
        force = space.vector(at.reactions[: len(space.translations)])
        return length(force - dot(force, axis) * axis)

    def check_structure(self) -> None:
        super().check_structure()
        if self.friction is not None and self.radius is None:
            raise ModelError("friction in a hinge needs the radius that it acts at.")


class Prismatic(_Bearing):
    """A slide along the markers' common x axis.

    Args:
        friction: A friction law.
        normal_force: For a constant level of friction. By default, the sideways reaction.
    """

    locked_translations = (Y, Z)

    def _sliding(self, offset: Offset) -> Twist:
        return STILL._replace(linear=offset.base.apply(X_AXIS))

    def _load(self, at: Instant) -> Array:
        return length(at.reactions[: len(at.offset.space.translations) - 1])


class Cylindrical(_AxisJoint):
    """A slide along, and a hinge about, the markers' common z axis."""

    locked_translations = (X, Y)
    locked_rotations = (X, Y)


class Spherical(_AxisJoint):
    """A ball joint: the markers' origins coincide."""

    locked_rotations = ()


class Universal(Spherical):
    """A cross between two shafts: the base's x axis stays normal to the follower's y axis."""

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        skew = dot(offset.rotation.apply(Y_AXIS), X_AXIS)
        return join([super().constraint_errors(offset, clock), skew])


class Weld(_AxisJoint):
    """Makes two markers coincide, in position and in attitude."""


class Distance(_IdealJoint):
    """A massless link that keeps the markers' origins `length` apart.

    Its signal ``tension`` is positive when it pulls.
    """

    length: Scalar = quantity("m", POSITIVE)

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        return join([length(offset.separation) - self.length])

    def reaction_signals(self, reactions: Array) -> Mapping[str, Array]:
        return {"tension": -reactions[0]}
