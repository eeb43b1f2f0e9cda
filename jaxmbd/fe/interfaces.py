"""Where a structure meets the mechanism, and how the nodes there follow a marker."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from jaxmbd.core.errors import ModelError, blamed_on, unknown_name
from jaxmbd.fe.checks import Dense, Sparse, node_indices, real_array
from jaxmbd.fe.structure import DIRECTIONS, Structure, rigid_motion

KINDS = ("rigid", "averaged", "nodes")


@dataclasses.dataclass(frozen=True, eq=False)
class Interface:
    """Nodes that act together, through a marker.

    Attributes:
        nodes: Indices, a mask over the nodes, or the name of a set.
        kind: ``"rigid"`` nodes move as one body (RBE2). ``"averaged"`` nodes deform freely and
            share the load (RBE3). ``"nodes"`` keeps every coordinate of every node.
        at: The marker's position. The default is the weighted mean of the nodes.
        weights: Each node's share of the load, such as its area. They are equal by default.
    """

    nodes: Any
    kind: Literal["rigid", "averaged", "nodes"] = "rigid"
    at: Any = None
    weights: Any = None


class Attachment(NamedTuple):
    """An interface in terms of the structure's rows."""

    name: str
    interface: Interface  # with every default filled in
    rows: Dense
    following: Dense  # the rows' values for each unit motion of the marker
    fit: Dense  # the marker's motion from the rows' values, by least squares

    def labels(self, structure: Structure) -> list[str]:
        if self.interface.kind != "nodes":
            return [f"{self.name}.{direction}" for direction in DIRECTIONS]
        return [f"{self.name}.{n}.{DIRECTIONS[d]}" for n, d in structure.dofs[self.rows]]


def attach(structure: Structure, interfaces: Any) -> list[Attachment]:
    if not isinstance(structure, Structure):
        raise ModelError(f"The first argument must be a Structure, not {type(structure).__name__}.")
    if isinstance(interfaces, list | tuple) and all(isinstance(n, str) for n in interfaces):
        interfaces = {name: name for name in interfaces}
    if not isinstance(interfaces, Mapping):
        raise ModelError("interfaces must be a dictionary from names to nodes, or names of sets.")
    found = []
    for name, given in interfaces.items():
        if not (isinstance(name, str) and name and "." not in name):
            raise ModelError(f"{name!r} cannot name an interface: use text without a dot.")
        with blamed_on(f"Interface {name!r}"):
            interface = given if isinstance(given, Interface) else Interface(given)
            found.append(_attachment(structure, name, _filled_in(structure, interface)))
    for first, second in itertools.combinations(found, 2):
        if len(shared := np.intersect1d(first.interface.nodes, second.interface.nodes)):
            raise ModelError(
                f"Interfaces {first.name!r} and {second.name!r} overlap in {len(shared)} nodes, "
                f"such as node {shared[0]}. A node can belong to only one."
            )
    return found


def marker_motion(attachments: list[Attachment], size: int) -> Sparse:
    """From the rows' values to six for each marker. Its transpose spreads the markers' loads."""
    blocks = [sparse.csr_array(a.fit) @ selection(a.rows, size).T for a in attachments]
    return sparse.vstack([sparse.csr_array((0, size)), *blocks], format="csr")


class Tied(NamedTuple):
    """A structure in whose coordinates each rigid interface is one node."""

    stiffness: Sparse
    mass: Sparse
    places: Dense
    expansion: Sparse  # to the structure's own rows
    rigid_motion: Dense  # no columns if it is grounded
    ports: Sparse  # to six motions for each marker

    @classmethod
    def of(cls, structure: Structure, attachments: list[Attachment]) -> "Tied":
        size, rigid = len(structure.dofs), [a for a in attachments if a.interface.kind == "rigid"]
        loose = rows_outside(rigid, size)
        blocks = [selection(a.rows, size) @ sparse.csr_array(a.following) for a in rigid]
        expansion = sparse.hstack([selection(loose, size), *blocks], format="csr")
        motions = structure.rigid_motion[:, : 0 if structure.grounded else 6]
        return cls(
            (expansion.T @ (structure.stiffness @ expansion)).tocsr(),
            (expansion.T @ (structure.mass @ expansion)).tocsr(),
            np.vstack([structure.places[loose], *(np.tile(a.interface.at, (6, 1)) for a in rigid)]),
            expansion,
            np.r_[motions[loose], marker_motion(rigid, size) @ motions],
            marker_motion(attachments, size) @ expansion,
        )


def rows_outside(attachments: list[Attachment], size: int) -> Dense:
    is_outside = np.ones(size, bool)
    for attachment in attachments:
        is_outside[attachment.rows] = False
    return np.flatnonzero(is_outside)


def selection(rows: Dense, size: int) -> Sparse:
    """Those columns of the identity."""
    return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (size, len(rows)))


def _filled_in(structure: Structure, interface: Interface) -> Interface:
    mesh, nodes = structure.mesh, interface.nodes
    if interface.kind not in KINDS:
        raise unknown_name("there is no kind", interface.kind, KINDS)
    if isinstance(nodes, str):
        if nodes not in mesh.sets:
            raise unknown_name("the mesh has no set", nodes, mesh.sets)
        nodes = mesh.sets[nodes]
    try:
        nodes = np.ravel(sorted(nodes) if isinstance(nodes, set) else nodes)
    except ValueError:
        raise ModelError("it must be one list of nodes. Join several with np.r_[...].") from None
    if nodes.dtype == bool and len(nodes) == len(mesh.nodes):
        nodes = np.flatnonzero(nodes)
    if not len(nodes):
        raise ModelError("it is empty. Check how its nodes were chosen, and in what units.")
    weights = np.ones(len(nodes))
    if interface.weights is not None:
        weights = real_array(interface.weights, "weights")
    if weights.shape != nodes.shape or (weights <= 0).any():
        raise ModelError(f"weights must be {len(nodes)} positive numbers, one for each node.")
    nodes, firsts = np.unique(node_indices(nodes, len(mesh.nodes), "it"), return_index=True)
    weights = weights[firsts] / weights[firsts].sum()
    at = weights @ mesh.nodes[nodes] if interface.at is None else real_array(interface.at, "at")
    if at.shape != (3,):
        raise ModelError("at must be x, y and z in the mesh's axes.")
    return Interface(nodes, interface.kind, at, weights)


def _attachment(structure: Structure, name: str, interface: Interface) -> Attachment:
    rows = np.flatnonzero(np.isin(structure.dofs[:, 0], interface.nodes))
    dofs, places = structure.dofs[rows], structure.places[rows]
    if len(absent := np.setdiff1d(interface.nodes, dofs[:, 0])):
        raise ModelError(f"node {absent[0]} has no rows in the matrices: it is held or unused.")
    centre = interface.weights @ structure.nodes[interface.nodes]
    reach = abs(places - centre).max() if len(interface.nodes) > 1 else 1.0
    levers = np.repeat([1.0, reach or 1.0], 3)
    shares = np.sqrt(interface.weights[np.searchsorted(interface.nodes, dofs[:, 0])])

    # The nodes' own rotations count only where their translations leave the marker's open.
    for weights in (shares * (dofs[:, 1] < 3), shares * levers[dofs[:, 1]]):
        design = weights[:, None] * rigid_motion(places - centre, dofs) / levers
        if is_determined := np.linalg.matrix_rank(design, rtol=1e-5) == 6:
            break
    if not is_determined and interface.kind != "nodes":
        raise ModelError(
            "its nodes lie on one line and have no rotations, so they cannot turn with a marker. "
            "Choose a face, or use kind='nodes'."
        )
    at_centre = np.linalg.pinv(design, rtol=1e-5) * weights / levers[:, None]
    shift = rigid_motion(np.tile(interface.at - centre, (6, 1)), np.c_[np.zeros(6, int), :6])
    return Attachment(
        name, interface, rows, rigid_motion(places - interface.at, dofs), shift @ at_centre
    )
