"""A reduced body as Nastran matrices on grids and scalar points, through pyyeti."""

import io
import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.extras import needing
from jaxmbd.export.checks import check_reduced
from jaxmbd.export.matrices.state_space import node_numbers
from jaxmbd.export.text import comment_lines
from jaxmbd.export.writing import PathLike, write_files
from jaxmbd.fe.checks import whole
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.fe.structure import DIRECTIONS

_HIGHEST_ID = 99_999_999
_LEAST_WRITTEN = 1e-99  # a longer exponent would not fit its field


class _Point(NamedTuple):
    number: int
    at: Any  # None for a scalar point


def nastran(
    reduced: ReducedModel, path: PathLike, *, grids: Mapping[str, int] | None = None
) -> list[Path]:
    """Write the stiffness, mass and damping matrices, in SI units and in the mesh's axes.

    A ``.pch`` file holds GRID and SPOINT cards and the DMIGs KAAX, MAAX and BAAX. An ``.op4`` file
    holds KXX, MXX and BXX with every digit, and the cards go in a ``.asm`` file beside it. The
    paths are returned. A node keeps its number, and any other point follows the mesh's last.

    Args:
        grids: A number for the grid of an interface, by its name.
    """
    check_reduced(reduced, path, ".pch", ".op4")
    if not isinstance(grids, Mapping | None):
        raise ModelError("grids must be a dictionary from interfaces' names to numbers.")
    with needing("pyyeti", "Nastran files"):
        from pyyeti.nastran import bulk, op4
    import pandas as pd

    path, (points, rows) = Path(path), _points(reduced, grids or {})
    order = sorted(range(len(rows)), key=rows.__getitem__)  # as Nastran sorts them
    given = {"k": reduced.stiffness, "m": reduced.mass, "b": reduced.damping_matrix}
    matrices = {n: ((m + m.T) / 2)[np.ix_(order, order)] for n, m in given.items() if m.any()}

    cards = io.StringIO()
    cards.write("$ A reduced body, written by jaxmbd in metres, kilograms, newtons and seconds\n")
    for name, (number, at) in sorted(points.items(), key=lambda item: item[1].number):
        cards.writelines(f"{line}\n" for line in comment_lines("$", name))
        if at is None:
            cards.write(f"SPOINT  {number:8d}\n")
        else:
            bulk.wtgrids(cards, [number], xyz=_writable(at)[None], form="{:16.9E}")
    if path.suffix.lower() == ".pch":
        index = pd.MultiIndex.from_tuples(sorted(rows))
        tables = {f"{n}aax": pd.DataFrame(_writable(m), index, index) for n, m in matrices.items()}
        bulk.wtdmig(cards, tables)
        return write_files({path: cards.getvalue()})

    if len(rows) != sum(1 if point.at is None else 6 for point in points.values()):
        raise ModelError(
            "An OP4 file does not label its rows, so each grid needs all six coordinates, and some "
            "here have fewer. Write a .pch file."
        )
    cards.write("$ The rows' points in order, each joined to the same number, as superelement 1\n")
    cards.write(f"SECONCT {1:8d}{0:8d}{'NO':>16}\n{'':8}")
    bulk.wtnasints(cards, 2, np.repeat(sorted(point.number for point in points.values()), 2))
    with tempfile.TemporaryDirectory() as folder:  # pyyeti writes an OP4 only to a path
        scratch = Path(folder, "matrices.op4")
        op4.write(str(scratch), {f"{name}xx": (m, 6) for name, m in matrices.items()})
        return write_files({path: scratch.read_bytes(), path.with_suffix(".asm"): cards.getvalue()})


def _points(
    reduced: ReducedModel, grids: Mapping[str, int]
) -> tuple[dict[str, _Point], list[tuple[int, int]]]:
    """The points by name, and the point's number and the component for each coordinate."""
    if not any("." in label for label in reduced.labels):
        raise ModelError(
            "Nastran connects to a body through its interfaces' coordinates, and normal modes have "
            "none. Reduce it with craig_bampton."
        )
    numbers, nodes = node_numbers(reduced), reduced.mesh.nodes
    markers = [name for name, interface in reduced.interfaces.items() if interface.kind != "nodes"]
    for name in grids.keys() - markers:
        raise unknown_name("No interface with a grid of its own is named", name, markers)
    chosen = {name: whole(number, f"The grid of {name}", least=1) for name, number in grids.items()}
    fresh = (n for n in itertools.count(numbers.max() + 1) if n not in chosen.values())

    def point(owner: str, *node: str) -> _Point:
        if node:
            return _Point(numbers[int(node[0])], nodes[int(node[0])])
        interface = reduced.interfaces[owner]
        is_node = len(interface.nodes) == 1 and (interface.at == nodes[interface.nodes[0]]).all()
        own = numbers[interface.nodes[0]] if is_node else None
        return _Point(chosen.get(owner) or own or next(fresh), interface.at)

    points, rows = {}, []
    for label in reduced.labels:
        *place, direction = label.split(".")
        name = f"Grid of {place[0]}" if place else label
        name += "".join(f", node {numbers[int(node)]}" for node in place[1:])
        if name not in points:
            points[name] = point(*place) if place else _Point(next(fresh), None)
        rows.append((int(points[name].number), DIRECTIONS.index(direction) + 1 if place else 0))
    taken = [point.number for point in points.values()]
    if len(set(taken)) < len(taken) or max(taken) > _HIGHEST_ID:
        raise ModelError(f"The points' numbers must differ and be at most {_HIGHEST_ID}: {taken}.")
    return points, rows


def _writable(values: Any) -> Any:
    return np.where(abs(values) < _LEAST_WRITTEN, 0.0, values)
