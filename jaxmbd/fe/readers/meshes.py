"""Meshes from the files that meshio reads."""

import contextlib
import dataclasses
import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.fe.checks import Dense, positive
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.readers.deck import read_deck

_KEYWORD = re.compile(rb"^\*([A-Z][A-Z ]*?) *(?:,|\r?$)", re.MULTILINE)


def read_mesh(source: Any, *, scale: float = 1.0) -> Mesh:
    """From any file that meshio reads, or from a ``meshio.Mesh``.

    Node sets, cell sets and Gmsh's physical groups all become sets of nodes. `scale` is the
    file's unit of length in metres, such as 1e-3.
    """
    mesh = (
        _from_file(Path(source)) if isinstance(source, str | os.PathLike) else _from_meshio(source)
    )
    return dataclasses.replace(mesh, nodes=positive(scale, "scale") * mesh.nodes)


def _from_file(path: Path) -> Mesh:
    content = path.read_bytes()
    keywords = _KEYWORD.findall(content.upper()) if path.suffix.lower() == ".inp" else []
    if keywords.count(b"NODE") > 1:  # meshio would keep only the last
        return read_deck(path)
    with blamed_on(f"Cannot read {path}"):
        # meshio would wait for ever for a Fluent file's missing bracket.
        if (
            content.startswith(b"(")
            and content.isascii()
            and content.count(b"(") > content.count(b")")
        ):
            raise ModelError("it is cut short.")
        mesh = _from_meshio(_opened(path))
        # A deck does not count its elements, so only the nodes that they leave out show a cut.
        used = np.unique(np.concatenate([[], *(rows.ravel() for rows in mesh.cells.values())]))
        if keywords[-1:] in ([b"NODE"], [b"ELEMENT"]) and len(used) < len(mesh.nodes):
            raise ModelError(
                f"it ends while {len(mesh.nodes) - len(used)} nodes are in no element, so it seems "
                "cut short. If it is whole, end it with any other keyword, such as *END."
            )
        return mesh


def _from_meshio(source: Any) -> Mesh:
    if not hasattr(source, "cells_dict"):
        raise ModelError(f"A mesh is a path or a meshio.Mesh, not a {type(source).__name__}.")
    if not len(source.points):
        raise ModelError("it has no nodes. It may be empty or cut short.")
    cells = {kind: rows for kind, rows in source.cells_dict.items() if len(rows)}
    sets = _cell_sets(source) | dict(source.point_sets)
    return Mesh(source.points, cells, sets)


def _opened(path: Any) -> Any:
    import meshio

    printed = io.StringIO()
    try:
        # meshio prints its complaints, and then ends the process.
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
            return meshio.read(path)
    except (Exception, SystemExit) as error:
        cause = " ".join(printed.getvalue().split()) or repr(error)
        raise ModelError(
            f"it is cut short, damaged, or not in a format that meshio reads ({cause:.200})."
        ) from None


def _cell_sets(source: Any) -> dict[str, Dense]:
    chosen = {k: v for k, v in source.cell_sets.items() if not k.startswith("gmsh:")}
    if (tags := source.cell_data.get("gmsh:physical")) is not None:
        for name, (tag, dimension) in source.field_data.items():
            blocks = zip(source.cells, tags, strict=True)
            chosen.setdefault(name, [(own == tag) & (b.dim == dimension) for b, own in blocks])

    def nodes(rows_by_block: Any) -> Dense:
        pairs = zip(source.cells, rows_by_block, strict=False)
        found = [
            block.data[rows].ravel() for block, rows in pairs if np.size(rows) and rows is not None
        ]
        return np.unique(np.concatenate([np.zeros(0, int), *found]))

    # A set made of other sets comes nested, and no longer says which block is meant.
    return {k: nodes(v) for k, v in chosen.items() if not any(isinstance(x, list) for x in v)}
