"""Ideal joints. Most are a choice of axes to lock, of which a planar model keeps its own."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import equinox as eqx

from jaxmbd.core.frames import Offset
from jaxmbd.core.protocols import Clock, Connection
from jaxmbd.core.quantities import POSITIVE, quantity
from jaxmbd.core.vectors import X_AXIS, Y_AXIS, Array, Scalar, components, dot, join, length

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
    locked_translations: ClassVar[tuple[int, ...]] = (X, Y, Z)
    locked_rotations: ClassVar[tuple[int, ...]] = (X, Y, Z)

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        return locking_errors(offset, self.locked_translations, self.locked_rotations)


class Revolute(_IdealJoint):
    """A hinge about the markers' common z axis."""

    locked_rotations = (X, Y)


class Prismatic(_IdealJoint):
    """A slide along the markers' common x axis."""

    locked_translations = (Y, Z)


class Cylindrical(_IdealJoint):
    """A slide along, and a hinge about, the markers' common z axis."""

    locked_translations = (X, Y)
    locked_rotations = (X, Y)


class Spherical(_IdealJoint):
    """A ball joint: the markers' origins coincide."""

    locked_rotations = ()


class Universal(Spherical):
    """A cross between two shafts: the base's x axis stays normal to the follower's y axis."""

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        skew = dot(offset.rotation.apply(Y_AXIS), X_AXIS)
        return join([super().constraint_errors(offset, clock), skew])


class Weld(_IdealJoint):
    """Makes two markers coincide, in position and in attitude."""


class Distance(Joint):
    """A massless link that keeps the markers' origins `length` apart.

    Its signal ``tension`` is positive when it pulls.
    """

    length: Scalar = quantity("m", POSITIVE)

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        return join([length(offset.separation) - self.length])

    def reaction_signals(self, reactions: Array) -> Mapping[str, Array]:
        return {"tension": -reactions[0]}
