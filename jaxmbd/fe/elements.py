"""Solid elements: scikit-fem's shape functions, in meshio's order and over many cells at once."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense
from jaxmbd.fe.mesh import CUBE, EDGES, Mesh

_SIMPLEX = np.r_[np.zeros((1, 3)), np.eye(3)]
_TETRA10 = np.r_[_SIMPLEX, _SIMPLEX[EDGES["tetra"]].mean(axis=1)]
_HEXAHEDRON20 = np.r_[CUBE, CUBE[EDGES["hexahedron"]].mean(axis=1)]
_FACES = 0.5 + np.kron(np.eye(3), [[-0.5], [0.5]])
# The element, the places of its nodes, and the degree of a rule that is exact for its mass.
SOLIDS = {
    "tetra": ("ElementTetP1", _SIMPLEX, 2),
    "tetra10": ("ElementTetP2", _TETRA10, 5),
    "hexahedron": ("ElementHex1", CUBE, 3),
    "hexahedron20": ("ElementHexS2", _HEXAHEDRON20, 5),
    "hexahedron27": ("ElementHex2", np.r_[_HEXAHEDRON20, _FACES, [[0.5] * 3]], 5),
}
_CHUNK = 4_000_000  # matrix entries at a time


class Samples(NamedTuple):
    """Some cells of one kind, at some points in each."""

    cells: Dense  # (cell, node)
    values: Dense  # of the shape functions: (point, node)
    gradients: Dense  # (cell, point, node, axis)
    volumes: Dense  # (cell, point), with the weights of the rule


def solid_cells(mesh: Mesh) -> dict[str, Dense]:
    for kind in mesh.cells.keys() - SOLIDS.keys():
        if kind.startswith(("tetra", "hexahedron", "wedge", "pyramid", "polyhedron")):
            raise ModelError(
                f"The mesh has {kind} cells, and only {', '.join(SOLIDS)} are supported. "
                "Mesh it again, or export its matrices."
            )
    cells = {kind: rows for kind, rows in mesh.cells.items() if kind in SOLIDS}
    if not cells:
        raise ModelError("The mesh has no tetrahedra or hexahedra. Shells come in as matrices.")
    for kind, rows in cells.items():
        if rows.shape[1:] != (count := len(SOLIDS[kind][1]),):
            raise ModelError(f"Each {kind} cell has {count} nodes, but the shape is {rows.shape}.")
    return cells


def samples(mesh: Mesh, *, at_nodes: bool = False) -> Iterator[Samples]:
    """At the integration points, or else at the cells' own nodes."""
    for kind, rows in solid_cells(mesh).items():
        values, slopes, weights = _reference(kind, at_nodes)
        for cells in np.array_split(rows, 1 + 9 * rows.size * rows.shape[1] // _CHUNK):
            jacobians = mesh.nodes[cells].swapaxes(1, 2)[:, None] @ slopes
            volumes = np.linalg.det(jacobians)
            # A mirrored cell is sound. One that is inside out only in part is not.
            volumes *= np.sign(volumes.sum(axis=1, keepdims=True))
            is_flat = volumes <= 1e-10 * abs(jacobians).max(axis=(1, 2, 3))[:, None] ** 3
            if is_flat.any() and not at_nodes:
                centre = mesh.nodes[cells[is_flat.any(axis=1).argmax()]].mean(axis=0)
                raise ModelError(
                    f"The {kind} cell at ({', '.join(f'{x:g}' for x in centre)}) is flat or "
                    "folded. Check the order of its nodes, or mesh it again."
                )
            jacobians[is_flat] = np.eye(3)  # a collapsed corner has no gradient, and no weight
            gradients = slopes @ np.linalg.inv(jacobians)
            yield Samples(cells, values, gradients, volumes * ~is_flat * weights)


@cache
def _reference(kind: str, at_nodes: bool) -> tuple[Dense, Dense, Any]:
    import skfem

    name, places, degree = SOLIDS[kind]
    element = getattr(skfem, name)()
    points, weights = (
        (places.T.astype(float), 1.0)
        if at_nodes
        else skfem.quadrature.get_quadrature(element, degree)
    )
    order = abs(places[:, None] - element.doflocs).sum(axis=2).argmin(axis=1)
    values, slopes = zip(*(element.lbasis(points, int(i)) for i in order), strict=True)
    return np.array(values).T, np.array(slopes).transpose(2, 0, 1), weights
