"""Slender bodies that stretch, bend and twist."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR, Pose, Space
from jaxmbd.core.protocols import Body, Marker, Mesh, Placement, check_markers
from jaxmbd.core.quantities import (
    NOT_NEGATIVE,
    POSITIVE,
    Requirement,
    axial_vector,
    quantity,
    vector,
)
from jaxmbd.core.vectors import AXES, X_AXIS, Array, Scalar, components, dot, join
from jaxmbd.kernel.stacking import over_rows
from jaxmbd.laws.materials import Material
from jaxmbd.laws.sections import Section
from jaxmbd.parts.frame_coordinates import coordinates_of, frame_at, frame_is_angular
from jaxmbd.parts.rest_curve import frames_along
from jaxmbd.parts.rigid import _Twin
from jaxmbd.parts.rod_pieces import _Edge, _Node, _Span, strain_between

# Rounding in the stiffness grows with the fourth power of the count, and stalls Newton beyond this.
MAX_NODES = 5000
_STARTING_VALUES = ("at", "angle", "rotation", "velocity", "angular_velocity")
_STIFFNESSES = ("axial_stiffness", "bending_stiffness", "mass_per_length")


class RodMarker(Marker):
    """A frame on the cross-section that is a share `along` a rod's nodes, from 0 to 1.

    `at`, `angle` and `rotation` place it in that section's axes.
    """

    at: Any = quantity("m", shapes=vector, default=None, kw_only=True)
    along: float = eqx.field(static=True, kw_only=True)

    def __init__(self, along: float, **placement: Any):
        self.along = float(along) if isinstance(along, int | np.number) else along
        self.at, self.angle, self.rotation = (
            placement.pop(name, None) for name in ("at", "angle", "rotation")
        )
        if placement:
            raise TypeError(f"RodMarker takes no argument {next(iter(placement))!r}.")

    def check_structure(self) -> None:
        super().check_structure()
        if not (isinstance(self.along, float | int) and 0 <= self.along <= 1):
            raise ModelError(f"along must be a fixed number from 0 to 1, not {self.along!r}.")


class Rod(Placement, Mesh):
    """A discrete elastic rod. Build one with `Rod.straight` or `Rod.curved`.

    It has the markers ``start`` and ``end``, whose x axes are the tangents. Give either its
    stiffnesses and `mass_per_length`, or a `section`, a `material` and a `density`.

    Args:
        axial_stiffness: EA, in N.
        bending_stiffness: EI, in N m^2: one value, or those about y and about z.
        torsional_stiffness: GJ, in N m^2. A planar model needs none.
        damping: The material's retardation time, in seconds. A mode of angular frequency w has the
            damping ratio ``damping * w / 2``.
        at, angle, rotation: Where the rod's own frame starts, as a guess for assembly.
        velocity, angular_velocity: Of the frame ``start``, as for a rigid body.
        markers: Further frames by name, each a `RodMarker`.
    """

    nodes: int = eqx.field(static=True, kw_only=True)
    length: Scalar | None = quantity("m", POSITIVE, default=None, kw_only=True)
    points: Any = quantity("m", shapes=None, default=None, kw_only=True)
    axial_stiffness: Scalar | None = quantity("N", POSITIVE, default=None, kw_only=True)
    bending_stiffness: Any = quantity(
        "N m^2", POSITIVE, shapes=lambda space: [(), (2,)], default=None, kw_only=True
    )
    torsional_stiffness: Scalar | None = quantity("N m^2", POSITIVE, default=None, kw_only=True)
    mass_per_length: Scalar | None = quantity("kg/m", POSITIVE, default=None, kw_only=True)
    section: Section | None = dataclasses.field(default=None, kw_only=True)
    material: Material | None = dataclasses.field(default=None, kw_only=True)
    density: Scalar | None = quantity("kg/m^3", POSITIVE, default=None, kw_only=True)
    damping: Scalar | None = quantity("s", NOT_NEGATIVE, default=None, kw_only=True)
    velocity: Any = quantity("m/s", shapes=vector, default=None, kw_only=True)
    angular_velocity: Any = quantity("rad/s", shapes=axial_vector, default=None, kw_only=True)
    markers: dict[str, Marker] = dataclasses.field(default_factory=dict, kw_only=True)

    @classmethod
    def straight(cls, *, length: Scalar, nodes: int, **properties: Any) -> Self:
        """Along its own x axis from its origin, with evenly spaced nodes."""
        return cls(length=length, nodes=nodes, **properties)

    @classmethod
    def curved(cls, points: Any, **properties: Any) -> Self:
        """Unstrained with a node at each of the `points`, which are in its own frame."""
        return cls(
            points=points, nodes=len(points) if hasattr(points, "__len__") else 0, **properties
        )

    @property
    def dissipates(self) -> bool:
        return self.damping is not None

    def marker_names(self) -> Iterable[str]:
        return ("start", "end", *self.markers)

    def is_angular(self, space: Space) -> list[bool]:
        return frame_is_angular(space) * self.nodes

    def node_count(self) -> int:
        return int(self.nodes)

    def element_nodes(self) -> np.ndarray:
        return np.arange(self.nodes - 1)[:, None] + np.arange(2)

    def nodes_around(self, marker: str | None) -> Sequence[int]:
        place = self._place(marker)
        return sorted({int(np.floor(place)), int(np.ceil(place))})

    def node_bodies(self, space: Space) -> Body:
        rest, lengths = self._rest(space)
        shared = self._shared(space, lengths)
        return jax.vmap(
            lambda own, length: _Node(rest=own[None], length=length, markers={}, **shared)
        )(rest, join([lengths, lengths[-1]]))

    def element_bodies(self, space: Space) -> _Edge:
        rest, lengths = self._rest(space)
        shared = self._shared(space, lengths) | self._properties(space)

        def edge(ends: Array, length: Array) -> _Edge:
            curved = strain_between([frame_at(own, space) for own in ends], length)
            rest_strain = None if self.points is None else curved
            return _Edge(rest=ends, length=length, markers={}, rest_strain=rest_strain, **shared)

        return jax.vmap(edge)(jnp.stack([rest[:-1], rest[1:]], axis=1), lengths)

    def around(self, marker: str | None, space: Space) -> _Node | _Span:
        (rest, lengths), nodes = self._rest(space), self.nodes_around(marker)
        fields: dict[str, Any] = self._shared(space, lengths) | {
            "rest": rest[nodes[0] : nodes[-1] + 1],
            "length": lengths[min(nodes[0], self.nodes - 2)],
            "markers": {} if marker is None else {marker: self.markers.get(marker, Marker())},
        }
        return (
            _Node(**fields) if len(nodes) == 1 else _Span(**fields, share=self._place(marker) % 1)
        )

    def stiffened(self, space: Space) -> Body:
        (rest, lengths), properties = self._rest(space), self._properties(space)
        points = jax.vmap(lambda own: frame_at(own, space).position)(rest)
        # Simpson's rule along each edge.
        samples = jnp.concatenate([points[:-1], (points[:-1] + points[1:]) / 2, points[1:]])
        masses = properties["mass_per_length"] * join([lengths, 4 * lengths, lengths]) / 6
        centre = self._centre(space)
        spread = ((samples - centre).T * masses) @ (samples - centre)
        inertia = (jnp.trace(spread) + properties["polar_inertia"] * lengths.sum()) * AXES - spread
        poses = {}
        for name in (None, *self.marker_names()):
            piece = self.around(name, space)
            poses[name or ""] = piece.pose(piece.rest.ravel(), name, space)
        return _Twin(
            mass=masses.sum(),
            inertia=inertia[2, 2] if space == PLANAR else inertia,
            centre_of_mass=components(centre, space.translations),
            poses=poses,
            **{name: getattr(self, name) for name in _STARTING_VALUES},
        )

    def signals(self, position: Array, velocity: Array, space: Space) -> Mapping[str, Array]:
        positions, velocities = (flat.reshape(self.nodes, -1) for flat in (position, velocity))

        def of_node(own: Array) -> dict[str, Array]:
            point, attitude = frame_at(own, space)
            axes = jax.vmap(attitude.apply, out_axes=1)(AXES)
            turned = (
                {"angles": attitude.angle_about_z()} if space == PLANAR else {"rotations": axes}
            )
            return {"shape": components(point, space.translations), **turned}

        def of_edge(edge: _Edge, at: Array, moving: Array) -> dict[str, Array]:
            strain, loads = edge.strain(at, space), edge.section_loads(at, moving, space)
            turning = 2 if space == PLANAR else slice(None)
            return {
                "stretch": strain.linear[0],
                "curvature": strain.angular[turning],
                "section_force": components(loads.linear, space.translations),
                "section_moment": loads.angular[turning],
            }

        pairs = (jnp.hstack([rows[:-1], rows[1:]]) for rows in (positions, velocities))
        return over_rows(of_node, positions) | over_rows(
            of_edge, self.element_bodies(space), *pairs
        )

    def _place(self, marker: str | None) -> float:
        """In nodes from the start. One within rounding of a node is on it."""
        along = self.markers[marker].along if marker in self.markers else float(marker == "end")  # type: ignore[attr-defined]
        return round(along * (self.node_count() - 1), 9)

    def _rest(self, space: Space) -> tuple[Array, Array]:
        """The coordinates of the nodes in the rod's own frame, and the lengths of the edges."""
        if self.points is not None:
            chords = jnp.diff(jnp.asarray(self.points), axis=0)
            return frames_along(jnp.asarray(self.points), space), jnp.sqrt(dot(chords, chords))
        lengths = jnp.full(self.nodes - 1, jnp.asarray(self.length) / (self.nodes - 1))
        distances = jnp.multiply(jnp.asarray(self.length), np.linspace(0, 1, self.nodes))
        along = jax.vmap(lambda s: coordinates_of(Pose(s * X_AXIS, space.rotation()), space))
        return along(distances), lengths

    def _shared(self, space: Space, lengths: Array) -> dict[str, Any]:
        centre = self._centre(space)
        origin = coordinates_of(self.placed_pose(space), space)
        return {"origin": origin, "centre": centre, "reach": lengths.sum() / 2}

    def _centre(self, space: Space) -> Array:
        """Of mass, at rest, in the rod's own frame."""
        rest, lengths = self._rest(space)
        points = rest[:, : len(space.translations)]
        return jnp.asarray(
            space.vector(dot((points[:-1] + points[1:]).T, lengths) / (2 * lengths.sum()))
        )

    def _properties(self, space: Space) -> dict[str, Any]:
        axial, bending, mass = (getattr(self, name) for name in _STIFFNESSES)
        torsional: Any = 0.0 if self.torsional_stiffness is None else self.torsional_stiffness
        if self.section is not None and self.material is not None:
            modulus, area = self.material.youngs_modulus, self.section.area()
            axial, mass = modulus * area, self.density * area  # type: ignore[operator]
            bending = modulus * join(self.section.second_moments())
            torsional = (
                modulus / (2 + 2 * self.material.poisson_ratio) * self.section.torsion_constant()
            )
        bending = jnp.broadcast_to(bending, 2)
        return {
            "axial_stiffness": axial,
            "rigidities": join([torsional, bending]),
            "mass_per_length": mass,
            "polar_inertia": mass * bending.sum() / axial,  # as in any section of one material
            "damping": self.damping,
        }

    def check_structure(self) -> None:
        super().check_structure()
        if (self.length is None) == (self.points is None):
            raise ModelError("build a rod with Rod.straight(length=...) or Rod.curved(points).")
        if not isinstance(self.nodes, int | np.integer) or not 3 <= self.nodes <= MAX_NODES:
            raise ModelError(
                f"a rod needs a whole number of nodes from 3 to {MAX_NODES:,}, not {self.nodes!r}."
            )
        direct = [
            getattr(self, name) is not None for name in (*_STIFFNESSES, "torsional_stiffness")
        ]
        derived = [
            isinstance(self.section, Section),
            isinstance(self.material, Material),
            self.density is not None,
        ]
        is_unused = self.section is None and self.material is None and self.density is None
        if not ((all(direct[:3]) and is_unused) or (all(derived) and not any(direct))):
            raise ModelError(
                f"give either {', '.join(_STIFFNESSES)} and torsional_stiffness, or else a section "
                "such as Circle(...), a Material(...) and a density."
            )
        check_markers(self.markers)
        for name, marker in self.markers.items():
            if name in ("start", "end"):
                raise ModelError("a Rod already has the markers 'start' and 'end'.")
            if not isinstance(marker, RodMarker):
                raise ModelError(f"marker {name!r} must be given as RodMarker(along=...).")

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield from super().requirements(space)
        has_torsion = self.torsional_stiffness is not None or self.section is not None
        yield Requirement(
            "torsional_stiffness",
            np.bool_(has_torsion or space == PLANAR),
            "given in a spatial model",
        )
        if self.points is None:
            return
        shape = (self.nodes, len(space.translations))
        yield Requirement(
            "points", np.bool_(self.points.shape == shape), f"{shape[0]} x {shape[1]} values"
        )
        if self.points.shape == shape:
            chords = self.points[1:] - self.points[:-1]
            squares = (chords**2).sum(axis=1)
            is_apart = (squares > 1e-16 * squares.max()).all()
            yield Requirement(
                "points",
                is_apart,
                "without two equal points in a row, which make an edge of zero length",
            )
            is_smooth = (
                (chords[1:] * chords[:-1]).sum(axis=1) > 0.5 * (squares[1:] * squares[:-1]) ** 0.5
            ).all()
            yield Requirement(
                "points",
                is_smooth,
                "a curve that turns by under 60 degrees at each; weld two rods for a corner",
            )
