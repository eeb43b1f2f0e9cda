"""Nodes, cells and named sets, whatever file they came from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense, node_indices, positive, real_array, whole

# In VTK's order, as meshio gives them.
CUBE = np.array([(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))])
_RING = np.array([(0, 1), (1, 2), (2, 3), (3, 0)])
EDGES = {
    "tetra": np.array([(0, 1), (1, 2), (2, 0), (0, 3), (1, 3), (2, 3)]),
    "hexahedron": np.r_[_RING, _RING + 4, np.c_[:4, 4:8]],
}
_QUADRATIC = {"tetra": "tetra10", "hexahedron": "hexahedron20"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """The geometry of a structure.

    Attributes:
        nodes: One row of x, y, z for each node, in metres.
        cells: Rows of node indices, by meshio's name for the kind of cell.
        sets: Node indices by name. An interface may be given by such a name.
        numbers: What the source file called each node, where that is known.
    """

    nodes: Dense
    cells: Mapping[str, Dense] = dataclasses.field(default_factory=dict)
    sets: Mapping[str, Dense] = dataclasses.field(default_factory=dict)
    numbers: Dense | None = None

    def __post_init__(self) -> None:
        nodes = real_array(self.nodes, "nodes")
        if nodes.ndim != 2 or nodes.shape[1] != 3 or not len(nodes):
            raise ModelError(f"nodes must have a row of x, y, z each, not shape {nodes.shape}.")
        if not (isinstance(self.cells, Mapping) and isinstance(self.sets, Mapping)):
            raise ModelError('cells and sets must be dictionaries, such as {"tetra": rows}.')
        cells = {k: node_indices(v, len(nodes), f"a {k} cell") for k, v in self.cells.items()}
        sets = {k: node_indices(v, len(nodes), f"set {k!r}") for k, v in self.sets.items()}
        vars(self).update(nodes=nodes, cells=cells, sets=sets)

    def __repr__(self) -> str:
        cells = "".join(f", {len(rows)} {kind}" for kind, rows in self.cells.items())
        return f"Mesh({len(self.nodes)} nodes{cells}, sets={list(self.sets)})"

    @classmethod
    def box(cls, size: tuple[float, float, float], divisions: tuple[int, int, int]) -> Self:
        """Hexahedra along the x axis from the origin, with the faces ``start`` and ``end``."""
        if not np.shape(size) == np.shape(divisions) == (3,):
            raise ModelError("size and divisions must each be three numbers: along x, y and z.")
        counts = tuple(whole(count, "divisions", least=1) for count in divisions)
        steps = np.array([positive(length, "size") for length in size]) / counts
        grid = np.indices(np.add(counts, 1).tolist()).reshape(3, -1).T
        index = np.arange(len(grid)).reshape(np.add(counts, 1))
        corners = np.indices(counts).reshape(3, -1, 1) + CUBE.T[:, None]
        return cls(
            (grid - np.multiply(counts, (0, 0.5, 0.5))) * steps,
            {"hexahedron": index[tuple(corners)]},
            {"start": index[0].ravel(), "end": index[-1].ravel()},
        )

    def quadratic(self) -> "Mesh":
        """With a node half-way along each edge. It joins every set that has both of its ends."""
        if not self.cells or not self.cells.keys() <= EDGES.keys():
            raise ModelError("Only linear tetrahedra and hexahedra can be made quadratic.")
        ends = [np.sort(rows[:, EDGES[kind]]).reshape(-1, 2) for kind, rows in self.cells.items()]
        edges, which = np.unique(np.concatenate(ends), axis=0, return_inverse=True)
        added = np.split(len(self.nodes) + which, np.cumsum([len(e) for e in ends])[:-1])
        return Mesh(
            np.r_[self.nodes, self.nodes[edges].mean(axis=1)],
            {
                _QUADRATIC[kind]: np.c_[rows, middles.reshape(len(rows), -1)]
                for (kind, rows), middles in zip(self.cells.items(), added, strict=True)
            },
            {
                name: np.r_[own, len(self.nodes) + np.flatnonzero(np.isin(edges, own).all(axis=1))]
                for name, own in self.sets.items()
            },
        )

    def indices(self, numbers: Any) -> Dense:
        """The indices of the nodes that the source file gave these numbers."""
        if self.numbers is None:
            raise ModelError("This mesh has no node numbers, only indices from zero.")
        order, numbers = np.argsort(self.numbers), np.asarray(numbers)
        found = order[np.searchsorted(self.numbers, numbers, sorter=order) % len(order)]
        if np.any(is_missing := self.numbers[found] != numbers):
            raise ModelError(f"node {numbers[is_missing][0]:.0f} is not among the mesh's nodes.")
        return np.asarray(found)
