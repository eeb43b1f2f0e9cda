"""Frames of Euler-Bernoulli beams in space, with six coordinates to a node."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on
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


@dataclasses.dataclass(frozen=True)
class Section:
    """A beam's cross-section, in its own axes: x along the beam, and z towards `up`.

    Attributes:
        area: In m^2.
        about_y, about_z: The second moments of area, in m^4.
        torsion: Saint-Venant's constant, in m^4.
        up: Any direction across the beam. The default is z, or x for a beam along z.
    """

    area: float
    about_y: float
    about_z: float
    torsion: float
    up: Any = None

    def __post_init__(self) -> None:
        for name in ("area", "about_y", "about_z", "torsion"):
            positive(getattr(self, name), f"A section's {name}")
        if self.up is not None and real_array(self.up, "up").shape != (3,):
            raise ModelError("A section's up must be a direction of three numbers.")

    @classmethod
    def rectangle(cls, width: float, height: float, up: Any = None) -> Self:
        """`width` is along y, and `height` along z."""
        thin, thick = sorted([positive(width, "width"), positive(height, "height")])
        odd = np.arange(1, 40, 2)
        series = np.sum(np.tanh(odd * np.pi * thick / (2 * thin)) / odd**5)
        torsion = thick * thin**3 / 3 * (1 - 192 / np.pi**5 * thin / thick * series)
        return cls(width * height, width * height**3 / 12, height * width**3 / 12, torsion, up)

    @classmethod
    def round(cls, diameter: float, bore: float = 0.0) -> Self:
        """A bar, or a tube with the inner diameter `bore`."""
        if positive(bore, "bore", or_zero=True) >= positive(diameter, "diameter"):
            raise ModelError(f"bore ({bore:g} m) must be less than diameter ({diameter:g} m).")
        moment = np.pi * (diameter**4 - bore**4) / 64
        return cls(np.pi * (diameter**2 - bore**2) / 4, moment, moment, 2 * moment)


def beam_frame(
    joints: Any,
    members: Any,
    section: Section | Sequence[Section],
    *,
    youngs_modulus: float,
    poisson_ratio: float,
    density: float,
    divisions: int = 20,
    damping: Damping = LIGHT,
) -> Structure:
    """Straight beams, welded where they share a joint.

    Args:
        joints: A row of x, y, z for each. They keep their indices as the first nodes.
        members: A pair of joints for each beam.
        section: One for all the members, or one for each.
        divisions: The elements in each member.
    """
    joints = Mesh(joints).nodes
    members = node_indices(members, len(joints), "members")
    if members.ndim != 2 or members.shape[1] != 2:
        raise ModelError("members must be pairs of joints, such as [(0, 1), (1, 2)].")
    sections = [section] * len(members) if isinstance(section, Section) else list(section)
    if len(sections) != len(members) or not all(isinstance(s, Section) for s in sections):
        raise ModelError(f"section must be one Section, or {len(members)} of them.")
    if whole(divisions, "divisions", least=1) > MAX_DIVISIONS:
        raise ModelError(f"divisions is {divisions}, and the limit is {MAX_DIVISIONS}.")
    material = checked_elasticity(youngs_modulus, poisson_ratio), positive(density, "density")

    blocks = []
    for number, ((start, end), own) in enumerate(zip(joints[members], sections, strict=True)):
        with blamed_on(f"Member {number}"):
            blocks.append(_element((end - start) / divisions, own, *material))
    between = np.linspace(joints[members[:, 0]], joints[members[:, 1]], divisions + 1, axis=1)[
        :, 1:-1
    ]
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


def _element(span: Dense, section: Section, elasticity: Elasticity, density: float) -> Dense:
    """Its stiffness and its mass, in the frame's axes."""
    length, modulus = float(np.linalg.norm(span)), elasticity.youngs_modulus
    if not length:
        raise ModelError("its two joints are at one place.")
    shear, polar = modulus / (2 + 2 * elasticity.poisson_ratio), section.about_y + section.about_z
    matrices = np.zeros((2, 12, 12))
    for rows, (stiffness, mass), units, rigidity, inertia in (
        ([0, 6], _LINEAR, [1, 1], modulus * section.area, section.area),
        ([3, 9], _LINEAR, [1, 1], shear * section.torsion, polar),
        (
            [1, 5, 7, 11],
            _CUBIC,
            [1, length] * 2,
            modulus * section.about_z / length**2,
            section.area,
        ),
        (
            [2, 4, 8, 10],
            _CUBIC,
            [1, -length] * 2,
            modulus * section.about_y / length**2,
            section.area,
        ),
    ):
        pair = np.array([rigidity / length * stiffness, density * inertia * length * mass])
        matrices[:, np.c_[rows], rows] = pair * np.outer(units, units)
    turn = np.kron(np.eye(4), _axes(span / length, section.up))
    return turn.T @ matrices @ turn


def _axes(along: Dense, up: Any) -> Dense:
    if up is None:
        up = np.eye(3)[0 if abs(along[2]) > 1 - 1e-9 else 2]
    across = np.cross(up, along)
    if np.linalg.norm(across) <= 1e-6 * np.linalg.norm(up):
        raise ModelError("its section's up lies along it. Give a direction across it.")
    across /= np.linalg.norm(across)
    return np.array([along, across, np.cross(along, across)])
