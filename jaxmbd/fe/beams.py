"""Frames of Euler-Bernoulli beams in space, with six coordinates to a node."""

from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.conversion import converted
from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.core.frames import SPATIAL
from jaxmbd.core.quantities import Component, raise_if_invalid
from jaxmbd.fe.checks import Dense, node_indices, positive, real_array, whole
from jaxmbd.fe.damping import LIGHT, Damping
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.solids import assembled
from jaxmbd.fe.structure import Elasticity, Structure, checked_elasticity

MAX_DIVISIONS = 500  # bending stiffness loses four digits for each tenfold refinement
_LINEAR = np.array([[1, -1], [-1, 1]]), np.array([[2, 1], [1, 2]]) / 6
_CUBIC = (
    np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]]),
    np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]]) / 420,
)


class Profile(NamedTuple):
    """Any cross-section, by its area, its second moments and Saint-Venant's torsion constant."""

    area: float
    about_y: float
    about_z: float
    torsion: float


def beam_frame(
    joints: Any,
    members: Any,
    section: Any,
    *,
    youngs_modulus: float,
    poisson_ratio: float,
    density: float,
    z_axis: Any = None,
    divisions: int = 20,
    damping: Damping = LIGHT,
) -> Structure:
    """Straight beams, welded where they share a joint.

    Args:
        joints: A row of x, y, z for each. They keep their indices as the first nodes.
        members: A pair of joints for each beam.
        section: A `Circle`, `Rectangle` or `Profile` for all the members, or a list of one each.
        z_axis: Of the sections, roughly: one direction, or one for each member. The default is z,
            or x for a beam along z.
        divisions: The elements in each member.
    """
    joints = Mesh(joints).nodes
    members = node_indices(members, len(joints), "members")
    if members.ndim != 2 or members.shape[1] != 2:
        raise ModelError("members must be pairs of joints, such as [(0, 1), (1, 2)].")
    sections = section if isinstance(section, list) else [section] * len(members)
    axes = np.zeros(3) if z_axis is None else real_array(z_axis, "z_axis")
    if len(sections) != len(members) or axes.shape not in ((3,), (len(members), 3)):
        raise ModelError(f"section and z_axis must each be one, or a list of {len(members)}.")
    if whole(divisions, "divisions", least=1) > MAX_DIVISIONS:
        raise ModelError(f"divisions is {divisions}, and the limit is {MAX_DIVISIONS}.")
    material = checked_elasticity(youngs_modulus, poisson_ratio), positive(density, "density")

    blocks = []
    starts, ends = joints[members.T]
    spans = (ends - starts) / divisions
    for number, (span, axis) in enumerate(zip(*np.broadcast_arrays(spans, axes), strict=True)):
        with blamed_on(f"Member {number}"):
            turn = np.kron(np.eye(4), _axes(span, axis))
            own = _element(float(np.linalg.norm(span)), _profile(sections[number]), *material)
            blocks.append(turn.T @ own @ turn)
    between = np.linspace(starts, ends, divisions + 1, axis=1)[:, 1:-1]
    added = len(joints) + np.arange(between.size // 3).reshape(between.shape[:2])
    chains = np.c_[members[:, 0], added, members[:, 1]]
    lines = np.stack([chains[:, :-1], chains[:, 1:]], axis=2).reshape(-1, 2)
    mesh = Mesh(np.r_[joints, between.reshape(-1, 3)], {"line": lines})
    rows = (6 * lines[..., None] + np.arange(6)).reshape(-1, 12)
    stiffness, mass = (
        assembled(each, rows, 6 * len(mesh.nodes))
        for each in np.repeat(blocks, divisions, axis=0).swapaxes(0, 1)
    )
    return Structure(stiffness, mass, mesh, damping=damping)


def _profile(section: Any) -> Profile:
    if isinstance(section, Component) and hasattr(section, "torsion_constant"):
        shape = converted(section, "section", SPATIAL)
        raise_if_invalid(shape, "section", SPATIAL)
        section = Profile._make([shape.area(), *shape.second_moments(), shape.torsion_constant()])
    if not isinstance(section, Profile):
        raise ModelError(f"section must be a Circle, a Rectangle or a Profile, not {section!r}.")
    return Profile._make(map(positive, section, section._fields))


def _element(length: float, section: Profile, elasticity: Elasticity, density: float) -> Dense:
    """Its stiffness and its mass, in its own axes."""
    modulus = elasticity.youngs_modulus
    shear, polar = modulus / (2 + 2 * elasticity.poisson_ratio), section.about_y + section.about_z
    area, bending = section.area, modulus / length**2
    matrices = np.zeros((2, 12, 12))
    for rows, (stiffness, mass), units, rigidity, inertia in (
        ([0, 6], _LINEAR, [1, 1], modulus * area, area),
        ([3, 9], _LINEAR, [1, 1], shear * section.torsion, polar),
        ([1, 5, 7, 11], _CUBIC, [1, length] * 2, bending * section.about_z, area),
        ([2, 4, 8, 10], _CUBIC, [1, -length] * 2, bending * section.about_y, area),
    ):
        pair = np.array([rigidity / length * stiffness, density * inertia * length * mass])
        matrices[:, np.c_[rows], rows] = pair * np.outer(units, units)
    return matrices


def _axes(span: Dense, z_axis: Dense) -> Dense:
    if not span.any():
        raise ModelError("its two joints are at one place.")
    along = span / np.linalg.norm(span)
    if not z_axis.any():
        z_axis = np.eye(3)[0 if abs(along[2]) > 1 - 1e-9 else 2]
    across = np.cross(z_axis, along)
    if np.linalg.norm(across) <= 1e-6 * np.linalg.norm(z_axis):
        raise ModelError("its z_axis lies along it. Give a direction across it.")
    across /= np.linalg.norm(across)
    return np.array([along, across, np.cross(along, across)])
