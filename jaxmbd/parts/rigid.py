"""Rigid bodies."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR, Pose, Space, Twist
from jaxmbd.core.protocols import Body, Marker, Placement, check_markers, determinant
from jaxmbd.core.quantities import POSITIVE, Requirement, axial_vector, quantity, tensor, vector
from jaxmbd.core.vectors import (
    AXES,
    X_AXIS,
    Array,
    Scalar,
    components,
    cross,
    dot,
    from_components,
    join,
)
from jaxmbd.parts.frame_coordinates import (
    aligned_frame,
    coordinates_of,
    displaced_frame,
    frame_at,
    frame_is_angular,
    halves,
)

# A slender rod has no inertia about its axis, which would leave its spin undefined. This is the
# share of the transverse inertia that a round bar has at 122 diameters long.
_SLENDER_AXIAL_SHARE = 1e-4
# In units of mass times squared reach. Elimination would lose a smaller inertia to rounding.
_LEAST_INERTIA = 1e-9


class _Rigid(Placement, Body):
    """Coordinates: the centre of mass, then the attitude. Spin is in the body's own axes."""

    mass: Scalar = quantity("kg", POSITIVE, kw_only=True)
    inertia: Any = quantity("kg m^2", shapes=tensor, kw_only=True)
    centre_of_mass: Any = quantity("m", shapes=vector, default=None, kw_only=True)
    velocity: Any = quantity("m/s", shapes=vector, default=None, kw_only=True)
    angular_velocity: Any = quantity("rad/s", shapes=axial_vector, default=None, kw_only=True)
    markers: dict[str, Marker] = dataclasses.field(default_factory=dict, kw_only=True)

    @abc.abstractmethod
    def _centre(self, space: Space) -> Array: ...

    @abc.abstractmethod
    def _given_inertia(self, space: Space) -> Array: ...

    def _local_pose(self, marker: str | None, space: Space) -> Pose:
        return (Marker() if marker is None else self.markers[marker]).placed_pose(space)

    def marker_names(self) -> Iterable[str]:
        return self.markers.keys()

    def initial_position(self, space: Space) -> Array:
        return coordinates_of(
            self.placed_pose(space) @ Pose(self._centre(space), space.rotation()), space
        )

    def displaced(self, position: Array, increment: Array, space: Space) -> Array:
        return displaced_frame(position, increment, space)

    def aligned(self, position: Array, other: Array, space: Space) -> Array:
        return aligned_frame(position, other, space)

    def pose(self, position: Array, marker: str | None, space: Space) -> Pose:
        local = self._local_pose(marker, space)
        return frame_at(position, space) @ local._replace(
            position=local.position - self._centre(space)
        )

    def inertial_force(
        self, position: Array, velocity: Array, acceleration: Array, space: Space
    ) -> Array:
        linear, angular = halves(acceleration, space)
        spin = from_components(halves(velocity, space)[1], space.rotations)
        spin_rate = from_components(angular, space.rotations)
        inertia = self._inertia_tensor(space)
        moment = dot(inertia, spin_rate) + cross(spin, dot(inertia, spin))
        return join([self.mass * linear, components(moment, space.rotations)])

    def potential_energy(self, position: Array, gravity: Array, space: Space) -> Array:
        return -self.mass * dot(gravity, space.vector(halves(position, space)[0]))

    def is_angular(self, space: Space) -> list[bool]:
        return frame_is_angular(space)

    def radius(self, space: Space) -> Array:
        gyration = jnp.max(self._given_inertia(space)) / self.mass
        return jnp.sqrt(jnp.maximum(self._squared_reach(space), gyration))

    def has_initial_velocity(self) -> bool:
        return self.velocity is not None or self.angular_velocity is not None

    def initial_velocity_errors(self, twist: Twist, space: Space) -> Array:
        linear = components(twist.linear, space.translations)
        angular = components(twist.angular, space.rotations)
        pairs = ((linear, self.velocity), (angular, self.angular_velocity))
        return join([actual - given for actual, given in pairs if given is not None])

    def _squared_reach(self, space: Space) -> Array:
        points = [self._local_pose(name, space).position for name in (None, *self.marker_names())]
        arms = jnp.stack(points) - self._centre(space)
        return jnp.max(dot(arms, arms))

    def _inertia_tensor(self, space: Space) -> Array:
        given = self._given_inertia(space)
        inertia = (given + given.T) / 2 if given.ndim == 2 else given * AXES
        least = _LEAST_INERTIA * self.mass * self._squared_reach(space)
        return inertia + lax.stop_gradient(jnp.maximum(least - dot(inertia, AXES), 0)) * AXES

    def check_structure(self) -> None:
        super().check_structure()
        check_markers(self.markers)

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield from super().requirements(space)
        if (inertia := self.inertia) is None:
            return
        if inertia.ndim < 2:
            yield Requirement("inertia", (inertia > 0).all(), "positive")
            return
        is_symmetric = (abs(inertia - inertia.T) <= 1e-3 * abs(inertia).max()).all()
        minor = inertia[0, 0] * inertia[1, 1] - inertia[0, 1] * inertia[1, 0]
        is_definite = (inertia[0, 0] > 0) & (minor > 0) & (determinant(inertia) > 0)
        yield Requirement("inertia", is_symmetric & is_definite, "symmetric and positive definite")


class RigidBody(_Rigid):
    """A rigid body. All arguments are keywords.

    Args:
        mass: In kg.
        inertia: About the centre of mass, in body axes: one value in the plane; three principal
            values or a 3x3 matrix in space.
        at, angle, rotation: Where the body's frame starts, as a guess for assembly.
        centre_of_mass: In the body's frame. The default is its origin.
        velocity, angular_velocity: Of the body's frame at the start, in world axes. Those given
            are kept, and the rest are solved for.
        markers: Further frames on the body, by name.
    """

    def _centre(self, space: Space) -> Array:
        return jnp.asarray(space.vector(self.centre_of_mass))

    def _given_inertia(self, space: Space) -> Array:
        return jnp.asarray(self.inertia)


class Bar(_Rigid):
    """A rigid link along its x axis, from marker ``start`` at its origin to marker ``end``.

    It takes `length` and the arguments of `RigidBody`. By default its centre of mass is half-way
    along, and its inertia is a slender rod's.
    """

    length: Scalar = quantity("m", POSITIVE, kw_only=True)
    inertia: Any = quantity("kg m^2", shapes=tensor, default=None, kw_only=True)

    def marker_names(self) -> Iterable[str]:
        return ("start", "end", *self.markers)

    def _local_pose(self, marker: str | None, space: Space) -> Pose:
        if marker == "end":
            return Pose(jnp.multiply(self.length, X_AXIS), space.rotation())
        return super()._local_pose(None if marker == "start" else marker, space)

    def _centre(self, space: Space) -> Array:
        if self.centre_of_mass is None:
            return jnp.multiply(self.length / 2, X_AXIS)
        return jnp.asarray(space.vector(self.centre_of_mass))

    def _given_inertia(self, space: Space) -> Array:
        if self.inertia is not None:
            return jnp.asarray(self.inertia)
        shares = 1.0 if space == PLANAR else np.array([_SLENDER_AXIAL_SHARE, 1.0, 1.0])
        return jnp.multiply(self.mass * self.length**2 / 12, shares)

    def check_structure(self) -> None:
        super().check_structure()
        if {"start", "end"} & self.markers.keys():
            raise ModelError("a Bar already has the markers 'start' and 'end'.")


class _Twin(RigidBody):
    """The rigid stand-in for a flexible body. The key "" is the frame that its velocity is of."""

    poses: dict[str, Pose] = dataclasses.field(kw_only=True)

    def marker_names(self) -> Iterable[str]:
        return filter(None, self.poses)

    def _local_pose(self, marker: str | None, space: Space) -> Pose:
        return self.poses[marker or ""]
