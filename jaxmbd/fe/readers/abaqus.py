"""Matrices from Abaqus, and from CalculiX, which shares its input deck."""

import os
import re
from pathlib import Path

import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.fe.checks import Dense, Sparse
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.readers.deck import read_deck
from jaxmbd.fe.readers.tables import (
    Source,
    indices,
    number_table,
    numbered_matrix,
    reading,
    symmetric,
)
from jaxmbd.fe.structure import NO_NODE, Structure, directions_per_node, node_by_node

_HELD = 1e30  # Abaqus holds a coordinate by a spring of 1e36


def read_abaqus(
    stiffness: Source, mass: Source, deck: Source, *, grounded: bool = False
) -> Structure:
    """From the ``.mtx`` files of ``*MATRIX OUTPUT``, in either text format, and the ``.inp``."""
    mesh = read_deck(deck)
    with reading(stiffness) as text:
        table = number_table(text, 3, 5)
        keys = np.unique(_keys(table)) if table.shape[1] == 5 else None
        dofs = _rows_in_order(table, mesh) if keys is None else _labelled_rows(keys, mesh)
        springs = _matrix(table, keys, len(dofs))
    with reading(mass) as text:
        masses = _matrix(number_table(text, table.shape[1]), keys, len(dofs))
    free = np.flatnonzero(springs.diagonal() < _HELD)
    internal = " (it has internal nodes, which beam elements move)" * (NO_NODE in dofs[:, 0])
    with blamed_on(f"Cannot use {os.fspath(stiffness)}{internal}"):
        return Structure(
            springs[free][:, free],
            masses[free][:, free],
            mesh,
            dofs=dofs[free],
            grounded=grounded or len(free) < len(dofs),
        )


def read_calculix(job: Source) -> Structure:
    """From the ``.sti``, ``.mas``, ``.dof`` and ``.inp`` of ``*FREQUENCY,SOLVER=MATRIXSTORAGE``.

    `job` is any one of them, or their name without an ending.
    """
    stem = re.sub(r"\.(sti|mas|dof|inp)$", "", os.fspath(job))
    mesh, matrices = read_deck(Path(f"{stem}.inp")), []
    with reading(f"{stem}.dof") as text:
        nodes, directions = indices(number_table(text.replace(".", " "), 2), "node").T
        dofs = np.c_[mesh.indices(nodes), directions - 1]
    for ending in ("sti", "mas"):
        with reading(f"{stem}.{ending}") as text:
            matrices.append(numbered_matrix(number_table(text, 3), len(dofs)))
    used = np.unique(np.concatenate([dofs[:, 0], *(rows.ravel() for rows in mesh.cells.values())]))
    with blamed_on(f"Cannot use {stem}"):
        # Held coordinates are left out of the files.
        return Structure(
            matrices[0], matrices[1], mesh, dofs=dofs, grounded=len(dofs) < 3 * len(used)
        )


def _keys(table: Dense) -> Dense:
    """One number for each entry's row, and one for its column."""
    nodes, directions = (indices(table[:, i:4:2], "node or direction").T for i in (0, 1))
    if (is_wrong := (directions < 1) | (directions > 6)).any():
        raise ModelError(
            f"direction {directions[is_wrong][0]} is not one of the six mechanical ones."
        )
    return 6 * nodes + directions - 1


def _rows_in_order(table: Dense, mesh: Mesh) -> Dense:
    count = len(mesh.nodes)
    return node_by_node(np.arange(count), directions_per_node(int(table[:, :2].max()), count))


def _labelled_rows(keys: Dense, mesh: Mesh) -> Dense:
    numbers, directions = np.divmod(keys, 6)
    nodes = np.full(len(keys), NO_NODE)  # an element's internal nodes have negative numbers
    nodes[numbers > 0] = mesh.indices(numbers[numbers > 0])
    return np.c_[nodes, directions]


def _matrix(table: Dense, keys: Dense | None, size: int) -> Sparse:
    if keys is None:
        return numbered_matrix(table, size)
    if not np.isin(own := _keys(table), keys).all():
        raise ModelError("it has nodes that the stiffness lacks. Is that file cut short?")
    if own.max() < 6 * (keys[-1] // 6) + 2:
        raise ModelError(
            f"it stops before the last node, {keys[-1] // 6}, so it seems cut short. "
            "If that node has no mass, add a zero entry for its direction 3."
        )
    rows, columns = np.searchsorted(keys, own)
    return symmetric(rows, columns, table[:, 4], size)
