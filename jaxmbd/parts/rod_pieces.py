"""The nodes and edges that a `Rod` is made of.

A node has a position and a material frame, whose x axis is the tangent. An edge is the straight
line between two nodes. It stretches, and the frames at its ends turn against it and against each
other. Its energy is that of the cubic through them, so the rod does not shear.
"""

import abc
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import Pose, Space, Twist
from jaxmbd.core.paths import with_children
from jaxmbd.core.protocols import Body, Marker
from jaxmbd.core.vectors import X_AXIS, Array, components, cross, dot, from_components, join
from jaxmbd.parts.frame_coordinates import (
    aligned_frame,
    coordinates_of,
    displaced_frame,
    frame_at,
    frame_is_angular,
    halves,
)

# For the cubic's position, and slope times length, at one end and then at the other.
_MASS_SHARES = (
    np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]]) / 420
)


class _Piece(Body):
    rest: Array  # its coordinates when the rod is unstrained, in the rod's own frame
    origin: Array  # the coordinates of that frame, as placed
    centre: Array  # of the rod's mass in that frame, which is where its rigid twin has its origin
    length: Array  # of an edge
    reach: Array  # half the rod's length
    markers: dict[str, Marker]

    @abc.abstractmethod
    def _section(self, position: Array, space: Space) -> Pose:
        """Of the cross-section that its markers are on."""

    def marker_names(self) -> Iterable[str]:
        return self.markers.keys()

    def initial_position(self, space: Space) -> Array:
        return self._carried_by(frame_at(self.origin, space), space)

    def unstrained(self, rigid_position: Array, space: Space) -> Array:
        back = Pose(-self.centre, space.rotation())
        return self._carried_by(frame_at(rigid_position, space) @ back, space)

    def displaced(self, position: Array, increment: Array, space: Space) -> Array:
        return join(
            [displaced_frame(own, by, space) for own, by in self._by_node(position, increment)]
        )

    def aligned(self, position: Array, other: Array, space: Space) -> Array:
        return join(
            [aligned_frame(own, near, space) for own, near in self._by_node(position, other)]
        )

    def pose(self, position: Array, marker: str | None, space: Space) -> Pose:
        section = self._section(position, space)
        return section if marker is None else section @ self.markers[marker].placed_pose(space)

    def is_angular(self, space: Space) -> list[bool]:
        return frame_is_angular(space) * self.rest.shape[-2]

    def radius(self, space: Space) -> Array:
        return self.reach

    def lever(self, space: Space) -> Array:
        return self.length

    def has_initial_velocity(self) -> bool:
        return False

    def initial_velocity_errors(self, twist: Twist, space: Space) -> Array:
        return jnp.zeros(0)

    def inertial_force(
        self, position: Array, velocity: Array, acceleration: Array, space: Space
    ) -> Array:
        return jnp.zeros_like(velocity)

    def potential_energy(self, position: Array, gravity: Array, space: Space) -> Array:
        return jnp.zeros(())

    def _carried_by(self, whole: Pose, space: Space) -> Array:
        return join([coordinates_of(whole @ frame_at(own, space), space) for own in self.rest])

    def _by_node(self, *arrays: Array) -> Iterable[tuple[Array, ...]]:
        return zip(*(jnp.split(array, len(self.rest)) for array in arrays), strict=True)


class _Node(_Piece):
    def _section(self, position: Array, space: Space) -> Pose:
        return frame_at(position, space)


class _Span(_Piece):
    """Two neighbouring nodes, with a cross-section a `share` of the way between them."""

    share: float = eqx.field(static=True, default=0.5, kw_only=True)

    def _section(self, position: Array, space: Space) -> Pose:
        first, second = self._ends(position, space)
        s, (chord, bows) = self.share, self._chord_and_bows(first, second)
        point = first.position + s * chord + s * (1 - s) * ((1 - s) * bows[0] - s * bows[1])
        return Pose(point, first.rotation.towards(second.rotation, s))

    def _ends(self, position: Array, space: Space) -> list[Pose]:
        return [frame_at(own, space) for (own,) in self._by_node(position)]

    def _chord_and_bows(self, *ends: Pose) -> tuple[Array, list[Array]]:
        chord = ends[1].position - ends[0].position
        return chord, [
            jnp.sqrt(dot(chord, chord)) * end.rotation.apply(X_AXIS) - chord for end in ends
        ]


class Strain(NamedTuple):
    """Of an edge, in its middle section's axes. Also the forces and moments that go with it."""

    linear: Any  # the stretch, then the slopes of the edge against those axes
    angular: Any  # the twist, then the curvatures


def strain_between(ends: Sequence[Pose], length: Array) -> Strain:
    first, second = ends
    middle = first.rotation.towards(second.rotation, 0.5)
    chord = middle.inverse().apply(second.position - first.position)
    stretched = jnp.sqrt(dot(chord, chord))
    # Twice the tangent of half the angle, which no edge can undo by turning right round.
    slopes = 2 * chord[1:] / (stretched + chord[0])
    turn = (first.rotation.inverse() @ second.rotation).vector()
    return Strain(join([stretched / length - 1, slopes]), turn / length)


class _Edge(_Span):
    rest_strain: Strain | None
    axial_stiffness: Array
    rigidities: Array  # against twist, and bending about y and z
    mass_per_length: Array
    polar_inertia: Array
    damping: Array | None

    def strain(self, position: Array, space: Space) -> Strain:
        strain = strain_between(self._ends(position, space), self.length)
        return (
            strain
            if self.rest_strain is None
            else jax.tree.map(jnp.subtract, strain, self.rest_strain)
        )

    def section_loads(self, position: Array, velocity: Array, space: Space) -> Strain:
        strain, rate = self._straining(position, velocity, space)
        # A force across it acts on the stretched edge.
        levers = join([1.0, np.ones(2) * (1 + strain.linear[0])])
        if self.damping is not None:
            strain = jax.tree.map(lambda own, change: own + self.damping * change, strain, rate)
        force, moment = self._stress(strain)
        return Strain(force / levers, moment)

    def potential_energy(self, position: Array, gravity: Array, space: Space) -> Array:
        first, second = self._ends(position, space)
        bow = first.rotation.apply(X_AXIS) - second.rotation.apply(X_AXIS)
        centre = (first.position + second.position) / 2 + self.length / 12 * bow
        weight = self.mass_per_length * self.length * gravity
        return self._work(self.strain(position, space)) / 2 - dot(weight, centre)

    def damping_power(self, position: Array, velocity: Array, space: Space) -> Array | float:
        if self.damping is None:
            return 0.0
        return self.damping * self._work(self._straining(position, velocity, space)[1])

    def relieved(self, position: Array, increment: Array, space: Space) -> Self:
        before, change = self._straining(position, increment, space)
        after = strain_between(
            self._ends(self.displaced(position, increment, space), space), self.length
        )
        excess = jax.tree.map(lambda a, b, c: a - b - c, after, before, change)
        return with_children(self, {"rest_strain": excess})

    def inertial_force(
        self, position: Array, velocity: Array, acceleration: Array, space: Space
    ) -> Array:
        """The mass lies along the cubic. A section resists turning only about the tangent."""
        arm, half_inertia = self.length * X_AXIS, self.polar_inertia * self.length / 2 * X_AXIS
        attitudes, controls, moments = [end.rotation for end in self._ends(position, space)], [], []
        for attitude, (speeds, rates) in zip(
            attitudes, self._by_node(velocity, acceleration), strict=True
        ):
            spin, spin_rate = (
                from_components(halves(x, space)[1], space.rotations) for x in (speeds, rates)
            )
            swing = cross(spin_rate, arm) + cross(spin, cross(spin, arm))
            controls += [space.vector(halves(rates, space)[0]), attitude.apply(swing)]
            moments.append(half_inertia * spin_rate + cross(spin, half_inertia * spin))
        forces = (
            self.mass_per_length * self.length * dot(_MASS_SHARES[:, None], jnp.stack(controls).T)
        )
        pieces = []
        for attitude, moment, (force, pull) in zip(
            attitudes, moments, forces.reshape(2, 2, 3), strict=True
        ):
            moment += cross(arm, attitude.inverse().apply(pull))
            pieces += [components(force, space.translations), components(moment, space.rotations)]
        return join(pieces)

    def _straining(self, position: Array, velocity: Array, space: Space) -> tuple[Strain, Strain]:
        still = jnp.zeros_like(velocity)
        rate = jax.jvp(lambda by: self.displaced(position, by, space), (still,), (velocity,))[1]
        return jax.jvp(lambda at: self.strain(at, space), (position,), (rate,))

    def _stress(self, strain: Strain) -> Strain:
        across = 12 / self.length**2 * self.rigidities[:0:-1]
        return Strain(
            join([self.axial_stiffness, across]) * strain.linear, self.rigidities * strain.angular
        )

    def _work(self, strain: Strain) -> Array:
        return self.length * sum(map(dot, self._stress(strain), strain))
