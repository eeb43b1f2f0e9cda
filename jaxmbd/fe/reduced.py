"""A structure in a few coordinates: what a reduction returns and a flexible body is made from."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxmbd.core.errors import unknown_name
from jaxmbd.fe.checks import Dense
from jaxmbd.fe.damping import Damping
from jaxmbd.fe.eigen import Modes, in_hertz, split_modes
from jaxmbd.fe.interfaces import Attachment, Interface, marker_motion
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.report import Report
from jaxmbd.fe.structure import DIRECTIONS, NO_NODE, Elasticity, Structure


class StateSpace(NamedTuple):
    """``x' = A x + B u`` and ``y = C x + D u``. It unpacks into those four matrices."""

    A: Dense
    B: Dense
    C: Dense
    D: Dense


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ReducedModel:
    """With ``n`` coordinates. Two are equal if all their numbers are.

    Attributes:
        stiffness, mass: Dense ``n x n`` matrices.
        labels: A name for each coordinate, such as ``"start.rz"`` or ``"mode3"``.
        interfaces: By name, with their nodes, kinds and marker positions.
        interface_motion: From the coordinates to x, y, z, rx, ry, rz of each marker in turn.
        rigid_motion: The coordinates of the six rigid motions about the origin; none if grounded.
        basis: From the coordinates to the structure's rows, which `dofs` describes.
        turning, double_turning: With ``S[i]`` the basis with each translation crossed by axis
            ``i``, these are ``basis.T M S[i]`` and ``S[i].T M S[j]``. They couple deformation
            with a large rotation.
        excitation, truncation: If the reduction was told the highest frequency of the loads,
            that frequency in Hz, and the report on the four criteria.
    """

    stiffness: Dense
    mass: Dense
    labels: tuple[str, ...]
    damping: Damping
    interfaces: Mapping[str, Interface]
    interface_motion: Dense
    rigid_motion: Dense
    turning: Dense
    double_turning: Dense
    basis: Dense
    dofs: Dense
    mesh: Mesh
    elasticity: Elasticity | None = None
    excitation: float | None = None
    truncation: Report | None = None

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False  # compiled kernels are looked up by its digest

    @classmethod
    def projected(
        cls,
        structure: Structure,
        attachments: list[Attachment],
        basis: Dense,
        labels: Sequence[str],
        rigid_motion: Dense,
    ) -> Self:
        crossed = _crossed(basis, structure.dofs)
        momenta = [structure.mass @ shapes for shapes in crossed]
        stiffness, mass = (basis.T @ (m @ basis) for m in (structure.stiffness, structure.mass))
        reduced = cls(
            (stiffness + stiffness.T) / 2,
            (mass + mass.T) / 2,
            tuple(labels),
            structure.damping,
            {a.name: a.interface for a in attachments},
            marker_motion(attachments, len(basis)) @ basis,
            rigid_motion[:, : 0 if structure.grounded else 6],
            np.array([basis.T @ momentum for momentum in momenta]),
            np.array([[shapes.T @ momentum for momentum in momenta] for shapes in crossed]),
            basis,
            structure.dofs,
            structure.mesh,
            structure.elasticity,
        )
        _ = reduced.frequencies  # an indefinite matrix shows here, and not at some later use
        return reduced

    def __repr__(self) -> str:
        return f"ReducedModel({len(self.labels)} coordinates, interfaces={list(self.interfaces)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReducedModel) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @property
    def grounded(self) -> bool:
        return not self.rigid_motion.size

    @property
    def frequencies(self) -> Dense:
        """In Hz and ascending, with the interfaces free and the rigid modes included."""
        rigid, elastic, massive = self._modes
        return in_hertz(np.r_[rigid.eigenvalues, elastic.eigenvalues[:massive]])

    @property
    def rigid_modes(self) -> Modes:
        return self._modes[0]

    @property
    def elastic_modes(self) -> Modes:
        """With the interfaces free. They have no momentum, so they leave the mean axes still."""
        return self._modes[1]

    @property
    def damping_matrix(self) -> Dense:
        values, shapes = self.elastic_modes
        momenta = self.mass @ shapes
        return momenta * self.damping.coefficients(np.sqrt(abs(values))) @ momenta.T

    @property
    def ports(self) -> tuple[str, ...]:
        """A name for each row of `interface_motion`, and so for each input and output."""
        return tuple(f"{name}.{direction}" for name in self.interfaces for direction in DIRECTIONS)

    def state_space(self, output: str = "displacement") -> StateSpace:
        """For small motions, from the loads at the `ports` to their motions.

        The states are the free modes' amplitudes and then their rates. `output` is
        ``"displacement"``, ``"velocity"`` or ``"acceleration"``.
        """
        rigid, (values, shapes) = self.rigid_modes, self.elastic_modes
        still, ports = 0 * rigid.eigenvalues, self.interface_motion @ np.c_[rigid.shapes, shapes]
        damping = self.damping.coefficients(np.sqrt(abs(values)))
        dynamics = -np.c_[np.diag(np.r_[still, values]), np.diag(np.r_[still, damping])]
        zeros, count = np.zeros_like(ports), len(dynamics)
        readers = {
            "displacement": np.c_[ports, zeros],
            "velocity": np.c_[zeros, ports],
            "acceleration": ports @ dynamics,
        }
        if output not in readers:
            raise unknown_name("There is no output", output, readers)
        return StateSpace(
            np.r_[np.eye(count, 2 * count, count), dynamics],
            np.r_[zeros.T, ports.T],
            readers[output],
            ports @ ports.T * (output == "acceleration"),
        )

    @cached_property
    def _modes(self) -> tuple[Modes, Modes, int]:
        return split_modes(self.stiffness, self.mass, self.rigid_motion)

    @cached_property
    def _digest(self) -> bytes:
        fields = [getattr(self, field.name) for field in dataclasses.fields(self)]
        parts = [vars(self.mesh), [(name, vars(i)) for name, i in self.interfaces.items()]]
        leaves, layout = jax.tree.flatten([*parts, fields])
        digest = hashlib.sha256(str(layout).encode())
        for leaf in leaves:
            if isinstance(leaf, np.ndarray):
                digest.update(np.ascontiguousarray(leaf).data)
            elif not isinstance(leaf, Interface):
                digest.update(repr(leaf).encode())
        return digest.digest()


def port_weights(ports: Dense, rigid: Modes, elastic: Modes, excitation: float) -> Dense:
    """Factors that make forces and moments, and their motions, comparable.

    Each port counts by how far it gives at the excitation, elastically and as a free mass. So a
    direction that is as good as rigid at that frequency counts for little.
    """
    receptance = (ports @ elastic.shapes) ** 2 @ (1 / elastic.eigenvalues)
    receptance += np.sum((ports @ rigid.shapes) ** 2, axis=1) / (2 * np.pi * excitation) ** 2
    return np.where(receptance > 1e-20 * receptance.max(), receptance, np.inf) ** -0.5


def on_nodes(values: Dense, dofs: Dense, count: int) -> Dense:
    """The translations among some rows, as ``(node, axis, ...)``. Absent ones are zero."""
    is_shift = (dofs[:, 0] != NO_NODE) & (dofs[:, 1] < 3)
    field = np.zeros((count, 3, *values.shape[1:]))
    field[tuple(dofs[is_shift].T)] = values[is_shift]
    return field


def _crossed(basis: Dense, dofs: Dense) -> list[Dense]:
    """For each axis, the basis with its translations crossed by that axis."""
    field = on_nodes(basis, dofs, dofs[:, 0].max() + 1)
    node, direction = dofs.T
    is_shift = (node != NO_NODE) & (direction < 3)
    crossed = []
    for axis in range(3):
        signs = np.array([0, -1, 1])[(direction - axis) % 3] * is_shift
        crossed.append(signs[:, None] * field[node, (-axis - direction) % 3])
    return crossed
