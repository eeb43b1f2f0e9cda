"""A body that deforms a little in a frame that moves freely."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.frames import PLANAR, Pose, Space, Twist
from jaxmbd.core.protocols import Body, Marker, Placement, check_markers
from jaxmbd.core.quantities import (
    NOT_NEGATIVE,
    POSITIVE,
    Requirement,
    axial_vector,
    quantity,
    vector,
)
from jaxmbd.core.vectors import Array, Scalar, components, cross, dot, from_components, join, length
from jaxmbd.fe.damping import modal_coefficients
from jaxmbd.fe.floating import Floating, floating
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.fe.residuals import residual_count
from jaxmbd.fe.spans import Span
from jaxmbd.parts.rigid import RigidBody

# Beside any residual shapes. Their coupling is dense, so compilation grows with the cube of this.
MAX_MODES = 60


class FlexibleBody(Placement, Body):
    """A reduced finite-element model, whose interfaces are its markers.

    Its own frame has the mesh's origin and axes, and follows the mean motion of the material.
    It starts unstrained. A planar model keeps only the modes that act in the mesh's x-y plane.

    Args:
        reduced: From `fe.craig_bampton`, `fe.normal_modes`, `fe.superelement` or `fe.load`.
        stiffness_scale: A factor on the whole stiffness.
        damping_ratio, mass_damping, stiffness_damping: As in `fe.Damping`. Each defaults to the
            reduced model's own.
        at, angle, rotation, velocity, angular_velocity: As for a `RigidBody`.
        markers: By an interface's name, a `Marker` that turns or shifts that interface's.
    """

    reduced: ReducedModel = eqx.field(static=True)  # type: ignore[misc]
    stiffness_scale: Scalar = quantity("", POSITIVE, default=1.0, kw_only=True)
    damping_ratio: Any = quantity("", NOT_NEGATIVE, default=None, kw_only=True)
    mass_damping: Any = quantity("1/s", NOT_NEGATIVE, default=None, kw_only=True)
    stiffness_damping: Any = quantity("s", NOT_NEGATIVE, default=None, kw_only=True)
    velocity: Any = quantity("m/s", shapes=vector, default=None, kw_only=True)
    angular_velocity: Any = quantity("rad/s", shapes=axial_vector, default=None, kw_only=True)
    markers: dict[str, Marker] = dataclasses.field(default_factory=dict, kw_only=True)

    cautions: ClassVar[Mapping[str, str]] = {
        "spin_ratio": "turns {:.2g} times too fast for a linear body, which lacks centrifugal "
        "stiffening. Its bending may be overstated; a Rod has no such limit."
    }

    def __post_init__(self) -> None:
        if not isinstance(self.reduced, ReducedModel):
            raise ModelError(
                f"FlexibleBody needs a reduced model, not a {type(self.reduced).__name__}. "
                "Make one with mb.fe.craig_bampton."
            )
        names = ("damping_ratio", "mass_damping", "stiffness_damping")
        for name, own in zip(names, dataclasses.astuple(self.reduced.damping), strict=True):
            if getattr(self, name) is None:
                object.__setattr__(self, name, own)

    @property
    def dissipates(self) -> bool:
        return True

    def marker_names(self) -> Iterable[str]:
        return self.reduced.interfaces.keys()

    def stiffened(self, space: Space) -> RigidBody:
        terms, count = self._terms(space), len(space.translations)
        markers = {}
        for name, interface in self.reduced.interfaces.items():
            given = self.markers.get(name, Marker())
            at = interface.at[:count] + (0 if given.at is None else given.at)
            markers[name] = Marker(at, angle=given.angle, rotation=given.rotation)
        return RigidBody(
            mass=np.float64(terms.mass),  # a plain float cannot be stacked in a large model
            inertia=terms.inertia.reshape(()) if space == PLANAR else terms.inertia,
            centre_of_mass=terms.centre[:count],
            at=self.at,
            angle=self.angle,
            rotation=self.rotation,
            velocity=self.velocity,
            angular_velocity=self.angular_velocity,
            markers=markers,
        )

    def unstrained(self, rigid_position: Array, space: Space) -> Array:
        return join([rigid_position, np.zeros_like(self._terms(space).rates)])

    def initial_position(self, space: Space) -> Array:
        return self.unstrained(self.stiffened(space).initial_position(space), space)

    def displaced(self, position: Array, increment: Array, space: Space) -> Array:
        frame, modal = self._split(position, space)
        shift, strain = self._split(increment, space)
        return join([self.stiffened(space).displaced(frame, shift, space), modal + strain])

    def aligned(self, position: Array, other: Array, space: Space) -> Array:
        (frame, modal), (near, _) = self._split(position, space), self._split(other, space)
        return join([self.stiffened(space).aligned(frame, near, space), modal])

    def pose(self, position: Array, marker: str | None, space: Space) -> Pose:
        frame, modal = self._split(position, space)
        if marker is None:
            return self.stiffened(space).pose(frame, None, space)
        terms, count = self._terms(space), len(space.translations)
        shift, turn = jnp.split(dot(terms.markers[marker], modal), 2)
        shift += sum(_arc(span, modal, space) for span in terms.spans[marker])
        bend = space.rotation().turned(components(turn, space.rotations))
        given = self.markers.get(marker, Marker()).placed_pose(space)
        arm = (self.reduced.interfaces[marker].at - terms.centre + shift)[:count]
        attitude = space.rotation_from(frame[count:])
        return Pose(
            space.vector(frame[:count])
            + attitude.apply(space.vector(arm) + bend.apply(given.position)),
            attitude @ bend @ given.rotation,
        )

    def inertial_force(
        self, position: Array, velocity: Array, acceleration: Array, space: Space
    ) -> Array:
        """Lagrange's equations for the kinetic energy in `Floating`."""
        terms, count = self._terms(space), len(space.translations)
        modal = self._split(position, space)[1]
        (frame_velocity, rate), (frame_rate, modal_acceleration) = (
            self._split(flat, space) for flat in (velocity, acceleration)
        )
        spin, spin_rate = frame_velocity[count:], frame_rate[count:]

        growth = _by_axis(terms.curvature, modal)
        inertia, slope = terms.inertia + dot(terms.slope + growth, modal), terms.slope + 2 * growth
        lever = -_by_axis(terms.coriolis, modal)  # the angular momentum of a unit of each rate
        momentum = dot(inertia, spin) + dot(lever, rate)
        gyroscopic = cross(*(from_components(x, space.rotations) for x in (spin, momentum)))
        moment = dot(inertia, spin_rate) + dot(dot(slope, rate), spin)
        moment += dot(lever, modal_acceleration) + components(gyroscopic, space.rotations)

        coriolis = -2 * dot(_by_axis(terms.coriolis, rate).T, spin)
        centrifugal = -dot(dot(slope.T, spin), spin) / 2
        elastic = terms.mass * modal_acceleration + dot(lever.T, spin_rate) + coriolis + centrifugal
        return join([terms.mass * frame_rate[:count], moment, elastic])

    def potential_energy(self, position: Array, gravity: Array, space: Space) -> Array:
        frame, modal = self._split(position, space)
        weight = self.stiffened(space).potential_energy(frame, gravity, space)
        return weight + self._strain_energy(modal, space)

    def damping_power(self, position: Array, velocity: Array, space: Space) -> Scalar:
        terms, rate = self._terms(space), self._split(velocity, space)[1]
        natural = jnp.sqrt(self.stiffness_scale) * terms.rates
        damping = self.damping_ratio, self.mass_damping, self.stiffness_damping
        return dot(terms.mass * modal_coefficients(natural, *damping), rate**2)

    def signals(self, position: Array, velocity: Array, space: Space) -> Mapping[str, Array]:
        modal, frame_velocity = self._split(position, space)[1], self._split(velocity, space)[0]
        spin = length(frame_velocity[len(space.translations) :])
        return {
            "modal": modal,
            "strain_energy": self._strain_energy(modal, space),
            "spin_ratio": spin / (jnp.sqrt(self.stiffness_scale) * self._terms(space).spin_limit),
        }

    def is_angular(self, space: Space) -> list[bool]:
        return self.stiffened(space).is_angular(space) + [False] * len(self._terms(space).rates)

    def resistance(self, space: Space) -> np.ndarray:
        """A shift that strained the body would make it ring, and the steps would follow that."""
        frame = self.stiffened(space).resistance(space)
        return np.r_[frame, np.full(len(self._terms(space).rates), 2.0**20)]

    def radius(self, space: Space) -> Array:
        return self.stiffened(space).radius(space)

    def has_initial_velocity(self) -> bool:
        return self.velocity is not None or self.angular_velocity is not None

    def initial_velocity_errors(self, twist: Twist, space: Space) -> Array:
        return self.stiffened(space).initial_velocity_errors(twist, space)

    def check_structure(self) -> None:
        super().check_structure()
        check_markers(self.markers)
        for name in self.markers.keys() - self.reduced.interfaces.keys():
            raise unknown_name(
                "a marker must be at an interface, and none is", name, self.marker_names()
            )

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield from super().requirements(space)
        rates = self._terms(space).rates
        if self.angular_velocity is not None and len(rates):
            is_slow = (self.angular_velocity**2).sum() < self.stiffness_scale * rates[0] ** 2
            wording = "below the lowest natural frequency: a linear body is unstable beyond it"
            yield Requirement("angular_velocity", is_slow, wording)

    def _terms(self, space: Space) -> Floating:
        terms = floating(self.reduced, space)
        if (count := len(terms.rates) - residual_count(self.reduced.labels)) > MAX_MODES:
            raise ModelError(
                f"A FlexibleBody has {count} elastic modes in this {space.name} model, "
                f"and the limit is {MAX_MODES}. Keep fewer modes, or make its interfaces rigid."
            )
        return terms

    def _split(self, flat: Array, space: Space) -> Any:
        """The frame's coordinates, and the modal ones."""
        count = len(self._terms(space).rates)
        return lax.split(jnp.asarray(flat), (len(flat) - count, count))

    def _strain_energy(self, modal: Array, space: Space) -> Array:
        terms = self._terms(space)
        return self.stiffness_scale * dot(terms.mass * terms.rates**2 / 2, modal**2)


def _arc(span: Span, modal: Array, space: Space) -> Array:
    """How far the true turn of a span takes its far end from where the linear modes put it."""
    turn, offset = dot(span.turn, modal), span.offset + dot(span.strain, modal)
    rotation = space.rotation().turned(components(turn, space.rotations))
    return rotation.apply(offset) - offset - cross(turn, span.offset)


def _by_axis(matrices: Any, vector: Array) -> Array:
    """One matrix at a time: all at once, the Jacobian's trace is too large for the kernel."""
    if matrices.ndim == 2:
        return dot(matrices, vector)
    return jnp.stack([_by_axis(matrix, vector) for matrix in matrices])
