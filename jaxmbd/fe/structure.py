"""A finite-element model: its matrices, and what each row means."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense, has_negative_direction, positive, symmetric_matrix, whole
from jaxmbd.fe.damping import LIGHT, Damping
from jaxmbd.fe.eigen import free_modes, in_hertz
from jaxmbd.fe.mesh import Mesh

DIRECTIONS = ("x", "y", "z", "rx", "ry", "rz")
NO_NODE = -1
# Coordinates with six digits stay well below this, and two swapped neighbours well above.
_RIGID_RESIDUAL = 3e-5


class Elasticity(NamedTuple):
    youngs_modulus: float
    poisson_ratio: float


class Structure:
    """A linear finite-element model, in SI units and in the axes of its nodes' coordinates.

    Args:
        stiffness, mass: Symmetric matrices, sparse or dense. Their rows go node by node: x, y, z,
            followed by rx, ry, rz if there are six to a node. Rotations with neither stiffness
            nor mass are left out.
        nodes: A row of x, y, z for each node, or a `Mesh`. Without, only `frequencies` works.
        dofs: For rows in any other order, a pair for each: the node's index, and the direction
            from 0 to 5. Node -1 marks a modal coordinate.
        damping: The default is ``Damping(ratio=0.01, stiffness=1e-6)``.
        grounded: Whether it is held, so that rigid motion strains it.
        elasticity: Young's modulus and Poisson's ratio, which stress in a solid mesh needs.
    """

    def __init__(
        self,
        stiffness: Any,
        mass: Any,
        nodes: Any = None,
        *,
        dofs: Any = None,
        damping: Damping = LIGHT,
        grounded: bool = False,
        elasticity: tuple[float, float] | None = None,
    ) -> None:
        self.stiffness = symmetric_matrix(stiffness, "stiffness")
        self.mass = symmetric_matrix(mass, "mass")
        if (size := self.stiffness.shape[0]) != self.mass.shape[0]:
            raise ModelError(
                f"stiffness has {size} rows and mass has {self.mass.shape[0]}. "
                "They must be of one size, from one model."
            )
        if not self.mass.diagonal().any():
            raise ModelError("mass is zero. Give the material a density.")
        if has_negative_direction(self.mass):  # no factorisation would show it, as of a stiffness
            raise ModelError(
                "mass is indefinite: some motion has negative kinetic energy. Look for a negative "
                "added mass, or for entries that were lost or counted twice."
            )
        if not isinstance(damping, Damping):
            raise ModelError(
                f"damping must be a Damping, such as Damping(ratio=0.02), not {damping!r}."
            )
        if elasticity is not None and np.shape(elasticity) != (2,):
            raise ModelError("elasticity must be two numbers: Young's modulus and Poisson's ratio.")
        self.damping, self.grounded = damping, bool(grounded)
        self.elasticity = None if elasticity is None else checked_elasticity(*elasticity)
        self._mesh = nodes if isinstance(nodes, Mesh | None) else Mesh(nodes)
        self.dofs = _checked_dofs(dofs, size, self._mesh)
        self._drop_idle_rotations()
        self._check_connected()
        if self._mesh is not None and not self.grounded:
            self._check_rigid_motion()

    def __repr__(self) -> str:
        return f"Structure({len(self.dofs)} DOF, {self._mesh})"

    @property
    def mesh(self) -> Mesh:
        if self._mesh is None:
            raise ModelError("The structure has no node coordinates. Give them with its matrices.")
        return self._mesh

    @property
    def nodes(self) -> Dense:
        return self.mesh.nodes

    @property
    def total_mass(self) -> float:
        along_x = self.rigid_motion[:, 0]
        return float(along_x @ (self.mass @ along_x))

    @cached_property
    def places(self) -> Dense:
        """The position of each row's node."""
        node = self.dofs[:, 0]
        return np.outer(node, [1.0, 0, 0]) if self._mesh is None else self.nodes[node]

    @cached_property
    def rigid_motion(self) -> Dense:
        """Six columns: unit shifts along the axes, and unit turns about them."""
        return rigid_motion(self.nodes[self.dofs[:, 0]], self.dofs)

    def frequencies(self, count: int = 12) -> Dense:
        """The lowest natural frequencies in Hz, with those of any rigid modes."""
        modes = free_modes(self.stiffness, self.mass, self.places, whole(count, "count", 1))
        return in_hertz(modes.eigenvalues)

    def with_damping(self, damping: Damping) -> "Structure":
        return self._changed(self.stiffness, self.mass, self._mesh, damping=damping)

    def in_si(self, *, length: float, mass: float) -> "Structure":
        """From a model whose units are `length` metres, `mass` kilograms, and seconds.

        Millimetres and tonnes are ``length=1e-3, mass=1e3``.
        """
        length, mass = positive(length, "length"), positive(mass, "mass")
        scale = sparse.diags_array(np.sqrt(mass) * np.where(self.dofs[:, 1] < 3, 1.0, length))
        mesh = dataclasses.replace(self.mesh, nodes=length * self.nodes)
        material = self.elasticity and (self.elasticity[0] * mass / length, self.elasticity[1])
        matrices = scale @ self.stiffness @ scale, scale @ self.mass @ scale
        return self._changed(*matrices, mesh, elasticity=material)

    def _changed(self, *arguments: Any, **changes: Any) -> "Structure":
        kept = {name: getattr(self, name) for name in ("dofs", "damping", "grounded", "elasticity")}
        return Structure(*arguments, **kept | changes)

    def _named(self, row: Any) -> str:
        node = self.dofs[row, 0]
        if self._mesh is None or node == NO_NODE:
            return f"row {row}"
        numbers = self._mesh.numbers
        name = f"node {node}" if numbers is None else f"node number {numbers[node]}"
        return f"{name} at ({', '.join(f'{x:g}' for x in self.nodes[node])})"

    def _drop_idle_rotations(self) -> None:
        """A flat shell's turn about its normal, or a solid's in a model that also has shells."""
        is_idle = (self.stiffness.diagonal() + self.mass.diagonal() == 0) & (self.dofs[:, 1] >= 3)
        if is_idle.any():
            kept = np.flatnonzero(~is_idle)
            self.stiffness, self.mass = (m[kept][:, kept] for m in (self.stiffness, self.mass))
            self.dofs = self.dofs[kept]

    def _check_connected(self) -> None:
        from scipy.sparse.csgraph import connected_components

        node = self.dofs[:, 0]
        if self._mesh is None or self.grounded:
            return
        if len(idle := np.flatnonzero(self.stiffness.diagonal() + self.mass.diagonal() == 0)):
            raise ModelError(
                f"{self._named(idle[0])} has neither stiffness nor mass in "
                f"{DIRECTIONS[self.dofs[idle[0], 1]]}: it is disconnected, or a file is cut short."
            )
        # Stretching and bending need not be coupled, so a node links all of its own rows.
        count, labels = connected_components(self.stiffness, connection="strong")
        on_node = np.flatnonzero(node != NO_NODE)
        links = (np.ones(len(on_node)), (labels[on_node], count + node[on_node]))
        graph = sparse.coo_array(links, shape=(count + len(self.nodes),) * 2)
        pieces = connected_components(graph, directed=False)[1][labels[on_node]]
        if len(distinct := np.unique(pieces)) > 1:
            stray = on_node[np.argmax(pieces != np.bincount(pieces).argmax())]
            raise ModelError(
                f"The mesh is disconnected: it has {len(distinct)} pieces, and "
                f"{self._named(stray)} is not joined to the largest. Merge coincident nodes."
            )

    def _check_rigid_motion(self) -> None:
        is_angle, arms = self.dofs[:, 1] >= 3, self.places - self.places.mean(axis=0)
        reach = abs(arms).max() or 1.0
        motions = rigid_motion(arms, self.dofs) / np.repeat([1.0, reach], 3)
        sizes = abs(self.stiffness) @ np.where(is_angle, 1 / reach, 1.0)
        residuals = abs(self.stiffness @ motions) / (sizes + 1e-12 * sizes.max() + 1e-300)[:, None]
        if residuals.max() <= _RIGID_RESIDUAL:
            return
        is_shift = residuals[:, :3].max() > _RIGID_RESIDUAL
        causes = (
            "The rows are in another order than x, y, z node by node, a file is cut short, or the "
            "model is held. A held model needs grounded=True."
            if is_shift
            else "The node mapping is wrong: the rows do not go with these coordinates, by order, "
            "axes or units."
        )
        raise ModelError(
            f"A rigid {'shift' if is_shift else 'turn'} stores energy, most at "
            f"{self._named(residuals.max(axis=1).argmax())}. {causes}"
        )


def rigid_motion(arms: Dense, dofs: Dense) -> Dense:
    """How rows whose nodes lie at `arms` from a point follow the six motions of that point."""
    direction = np.eye(6)[dofs[:, 1]] * (dofs[:, :1] != NO_NODE)
    direction[:, 3:] += np.cross(arms, direction[:, :3])
    return direction


def checked_elasticity(youngs_modulus: Any, poisson_ratio: Any) -> Elasticity:
    if not (isinstance(poisson_ratio, int | float | np.number) and -1 < poisson_ratio < 0.5):
        raise ModelError(f"poisson_ratio must be above -1 and below 0.5, not {poisson_ratio!r}.")
    return Elasticity(positive(youngs_modulus, "youngs_modulus"), float(poisson_ratio))


def node_by_node(nodes: Any, directions: int) -> Dense:
    return np.c_[np.repeat(nodes, directions), np.tile(np.arange(directions), len(nodes))]


def directions_per_node(size: int, count: int) -> int:
    if size not in (3 * count, 6 * count):
        raise ModelError(
            f"The matrices have {size} rows, but {count} nodes have {3 * count} or {6 * count}. "
            "The nodes are of another model, a file is cut short, or held rows were left out."
        )
    return size // count


def _checked_dofs(given: Any, size: int, mesh: Mesh | None) -> Dense:
    if given is None and mesh is None:
        return node_by_node(np.arange(size), 1)
    if given is None and mesh is not None:
        return node_by_node(np.arange(len(mesh.nodes)), directions_per_node(size, len(mesh.nodes)))
    dofs = np.array(given)
    if dofs.shape != (size, 2) or dofs.dtype.kind not in "iu":
        raise ModelError(f"dofs must be {size} pairs of whole numbers, one for each row.")
    dofs = dofs.astype(np.int64)
    limits = (np.inf if mesh is None else len(mesh.nodes), 6)
    if (is_wrong := ((dofs < (NO_NODE, 0)) | (dofs >= limits)).any(axis=1)).any():
        raise ModelError(f"dofs has {dofs[is_wrong][0]}, which is no node with a direction 0 to 5.")
    keys, counts = np.unique(dofs[dofs[:, 0] != NO_NODE] @ (6, 1), return_counts=True)
    if (counts > 1).any():
        node, direction = divmod(keys[counts.argmax()], 6)
        raise ModelError(f"The node mapping gives {DIRECTIONS[direction]} of node {node} twice.")
    return dofs
