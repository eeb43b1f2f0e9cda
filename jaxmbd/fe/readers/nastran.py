"""Matrices from Nastran, in OP4 or DMIG form, through pyyeti."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.core.extras import needing
from jaxmbd.fe.checks import Sparse
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.readers.tables import Source, check_last_number, reading
from jaxmbd.fe.structure import NO_NODE, Structure

_USUAL_SETS = ("xx", "aa", "aax", "gg", "jj", "hh")


def read_nastran(
    matrices: Source,
    grids: Source | None = None,
    *,
    stiffness: str | None = None,
    mass: str | None = None,
    grounded: bool = False,
) -> Structure:
    """From an OP4 file, or a punch file with DMIG cards. Rows are turned into the basic axes.

    Args:
        grids: Bulk data with the GRID cards, such as a superelement's ``.asm``. Without it,
            only the frequencies can be found.
        stiffness, mass: The matrices' names, if they are not usual ones such as KXX or KAAX.
    """
    with needing("pyyeti", "Nastran files"):
        from pyyeti.nastran import bulk, op4

    with open(matrices, "rb") as file:
        start = file.read(1_000_000)
    if b"\0" not in start and b"DMIG" in start.upper():
        with reading(matrices) as text, _parsing():
            check_last_number(text)
            pair, labels = _aligned(bulk.rddmig(io.StringIO(text)), stiffness, mass)
    else:
        with blamed_on(f"Cannot read {os.fspath(matrices)}"), _parsing():
            found = op4.read(os.fspath(matrices), sparse=True)
            pair, labels = [found[_name(found, *n)] for n in (("k", stiffness), ("m", mass))], None
    if grids is None:
        return Structure(*pair)
    with reading(grids) as text, _parsing():
        if not re.search("^GRID", text, re.I | re.M):
            raise ModelError("it has no GRID card. Included files are not followed.")
        is_superelement = re.search("^SECONCT", text, re.I | re.M)
        bulk_data = io.StringIO(text)
        table = (
            bulk.asm2uset(bulk_data, try_rdextrn=False, follow_includes=False)
            if is_superelement
            else bulk.bulk2uset(bulk_data, follow_includes=False)
        )
    with blamed_on(f"Cannot use {os.fspath(grids)} with these matrices"):
        return _placed(pair, labels, table[0], grounded)


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # pyyeti lets every kind through
        raise ModelError(
            f"it is cut short, damaged, or of another kind ({error!r:.200})."
        ) from None


def _name(found: Mapping[str, Any], letter: str, given: str | None) -> str:
    wanted = [given.lower()] if given else [letter + name for name in _USUAL_SETS]
    if len(matches := [name for name in wanted if name in found]) != 1:
        what = "stiffness" if letter == "k" else "mass"
        raise ModelError(
            f"it has the matrices {', '.join(found).upper() or '(none)'}. Name one of them with "
            f"{what}=, unless the file is cut short."
        )
    return matches[0]


def _aligned(found: Any, stiffness: str | None, mass: str | None) -> tuple[list[Any], Any]:
    """A DMIG leaves out its empty rows, so two are matched by grid and component."""
    names = _name(found, "k", stiffness), _name(found, "m", mass)
    springs, masses = (found[name] for name in names)
    labels = springs.index.union(masses.index)
    last = list(found)[-1]
    if last in names and found[last].index[-1][0] != labels[-1][0]:
        raise ModelError(
            f"{last.upper()} stops before the last point, {labels[-1][0]}, so the file seems cut "
            "short. If it is whole, add a zero entry for that point."
        )
    frames = (m.reindex(index=labels, columns=labels, fill_value=0.0) for m in (springs, masses))
    return [sparse.csr_array(frame.to_numpy()) for frame in frames], labels


def _placed(pair: list[Sparse], labels: Any, table: Any, grounded: bool) -> Structure:
    from pyyeti.nastran import n2p

    labels = table.index if labels is None else labels
    numbers, components = np.array(labels.to_list(), np.int64).T
    if len(labels) != pair[0].shape[0] or pair[0].shape != pair[1].shape:
        raise ModelError(
            f"its points have {len(labels)} coordinates, but the matrices have "
            f"{pair[0].shape[0]} and {pair[1].shape[0]} rows."
        )
    points = table[table.index.get_level_values("dof") > 0]
    mesh = Mesh(
        points.iloc[::6, 1:].to_numpy(), numbers=points.index.get_level_values("id")[::6].to_numpy()
    )
    nodes, on_grid = np.full(len(numbers), NO_NODE), np.flatnonzero(components > 0)
    nodes[on_grid] = mesh.indices(numbers[on_grid])
    dofs = np.c_[nodes, np.maximum(components - 1, 0)]

    # A grid's response to the rigid shifts gives its output axes, even cylindrical ones.
    axes = n2p.rbgeom_uset(points).reshape(-1, 2, 3, 6)[:, 0, :, :3]
    turns = sparse.block_diag(np.repeat(axes, 2, axis=0), format="csr")
    rows = dofs[on_grid] @ (6, 1)
    turn = sparse.block_diag([turns[rows][:, rows], sparse.eye_array(len(dofs) - len(rows))], "csr")
    order = np.argsort(np.r_[on_grid, np.flatnonzero(components == 0)])
    turn = turn[order][:, order]
    if abs(turn.T @ turn - sparse.eye_array(len(dofs))).max() > 1e-6:
        raise ModelError("a grid has its own output axes, and lacks some of its components.")
    stiffness, mass = (turn.T @ matrix @ turn for matrix in pair)
    return Structure(stiffness, mass, mesh, dofs=dofs, grounded=grounded)
