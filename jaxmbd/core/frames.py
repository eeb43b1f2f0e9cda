"""Poses and velocities of frames. All vectors have three components, in world axes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.rotations import PlanarRotation, Rotation, SpatialRotation
from jaxmbd.core.vectors import ORIGIN, Array, components, cross, dot, from_components


@dataclass(frozen=True)
class Space:
    """The axes that bodies move along and turn about. Being planar is only a choice of these."""

    name: str
    translations: tuple[int, ...] = field(repr=False)
    rotations: tuple[int, ...] = field(repr=False)

    def vector(self, given: Any) -> Any:
        """A user's vector with three components. One that was not given folds away."""
        return ORIGIN if given is None else from_components(given, self.translations)

    def rotation(self, angle: Any = None, matrix: Any = None) -> Rotation:
        if self == PLANAR:
            if matrix is not None:
                return PlanarRotation.from_matrix(matrix)
            return PlanarRotation(np.zeros(1) if angle is None else jnp.reshape(angle, 1))
        if matrix is not None:
            return SpatialRotation.from_matrix(matrix)
        return SpatialRotation(np.array([1.0, 0.0, 0.0, 0.0]))

    def rotation_from(self, parameters: Array) -> Rotation:
        return PlanarRotation(parameters) if self == PLANAR else SpatialRotation(parameters)


PLANAR = Space("planar", translations=(0, 1), rotations=(2,))
SPATIAL = Space("spatial", translations=(0, 1, 2), rotations=(0, 1, 2))


class Twist(NamedTuple):
    linear: Array
    angular: Array


STILL = Twist(ORIGIN, ORIGIN)  # type: ignore[arg-type]


def power(load: Twist, twist: Twist) -> Array:
    """Of a force and a torque, held as a twist is. Leading axes of `load` are kept."""
    return dot(load.linear, twist.linear) + dot(load.angular, twist.angular)


class Pose(NamedTuple):
    position: Array
    rotation: Rotation

    def __matmul__(self, inner: "Pose") -> "Pose":
        """Where a frame is that has the pose `inner` in this one."""
        return Pose(
            self.position + self.rotation.apply(inner.position), self.rotation @ inner.rotation
        )

    def twist(self, rate: "Pose") -> Twist:
        """The velocity of the frame, given the time derivative of its pose."""
        return Twist(rate.position, self.rotation.angular_velocity(rate.rotation))


class Offset(NamedTuple):
    """Where a follower frame is, seen from a base frame."""

    separation: Array  # from the base's origin to the follower's
    base: Rotation
    follower: Rotation

    @classmethod
    def between(cls, base: Pose, follower: Pose) -> "Offset":
        return cls(follower.position - base.position, base.rotation, follower.rotation)

    @property
    def space(self) -> Space:
        return PLANAR if isinstance(self.base, PlanarRotation) else SPATIAL

    @property
    def translation(self) -> Array:
        """The separation in the base's axes."""
        return self.base.inverse().apply(self.separation)

    @property
    def rotation(self) -> Rotation:
        return self.base.inverse() @ self.follower

    def twist(self, rate: "Offset") -> Twist:
        """The follower's velocity relative to the base's body, at the follower's origin."""
        base_spin = self.base.angular_velocity(rate.base)
        return Twist(
            rate.separation - cross(base_spin, self.separation),
            self.follower.angular_velocity(rate.follower) - base_spin,
        )

    def gradient(self, function: Callable[["Offset"], Array]) -> Twist:
        """How a scalar grows as the follower moves along, and turns about, the world's axes."""
        space = self.space

        def moved(by: Twist) -> Array:
            turn = space.rotation().turned(components(by.angular, space.rotations))
            shift = space.vector(components(by.linear, space.translations))
            return function(Offset(self.separation + shift, self.base, turn @ self.follower))

        return jax.grad(moved)(STILL)
