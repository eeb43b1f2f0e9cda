"""Matrices from Ansys, in Matrix Market files, with their mapping and a table of nodes."""

import csv
import io
import os
import re
from typing import Any

import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.fe.checks import positive
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.readers.tables import Source, check_last_number, indices, number_table, reading
from jaxmbd.fe.structure import Structure, directions_per_node, node_by_node

# A number, with any comma after it, and then more numbers.
_FIRST_ROW = re.compile(r'^[ \t"]*\d[\d.eE+]*"? *(,?)[^\w\n]*\d.*\d.*', re.MULTILINE)
_OTHER_UNIT = re.compile(r"[(\[](mm|cm|[uµμ]m|in|ft)[)\]]")


def read_ansys(
    stiffness: Source,
    mass: Source,
    mapping: Source,
    nodes: Source,
    *,
    node_scale: float | None = None,
    grounded: bool = False,
) -> Structure:
    """From the files of ``*EXPORT,...,MMF``.

    Args:
        mapping: The number of the node that owns each group of three or six rows.
        nodes: A table of node numbers with x, y and z, as Mechanical exports it.
        node_scale: The table's unit of length, in that of the matrices. It is needed if the
            table names any unit but metres.
    """
    mesh = _read_nodes(nodes, node_scale)
    springs, masses, numbers = map(_market, (stiffness, mass, mapping))
    with blamed_on(f"Cannot use {os.fspath(mapping)} with these matrices"):
        if not isinstance(numbers, np.ndarray) or min(numbers.shape) != 1:
            raise ModelError("it is not a vector of node numbers.")
        owners = mesh.indices(indices(numbers.ravel(), "node number"))
        dofs = node_by_node(owners, directions_per_node(springs.shape[0], len(owners)))
        return Structure(springs, masses, mesh, dofs=dofs, grounded=grounded)


def _market(path: Source) -> Any:
    from scipy.io import mmread

    with reading(path) as text:
        check_last_number(text)
        # SciPy reads a number up to its comma, and says nothing.
        if found := re.search(r"^[^%\n]*\d,\d.*", text, re.MULTILINE):
            raise ModelError(f"it has a comma in {found[0][:60]!r}. Decimals need a point.")
        try:
            return mmread(io.BytesIO(text.strip().encode() + b"\n"), spmatrix=False)
        except (ValueError, OverflowError, MemoryError) as error:
            raise ModelError(f"it is cut short, or not in Matrix Market form: {error}") from None


def _read_nodes(path: Source, scale: float | None) -> Mesh:
    with reading(path) as text:
        if not (first := _FIRST_ROW.search(text)):
            raise ModelError("it has no row of a node's number, x, y and z.")
        header, body = text[: first.start()], text[first.start() :]
        if scale is None and (unit := _OTHER_UNIT.search(header)):
            raise ModelError(
                f"its lengths are in {unit[1]}, and the matrices do not state their unit. Give "
                f"node_scale=1 if they are in {unit[1]} too, or else the factor to their unit."
            )
        separator = next((mark for mark in "\t;" if mark in first[0].strip()), first[1] or " ")
        rows = csv.reader(
            map(str.strip, body.split("\n")), delimiter=separator, skipinitialspace=True
        )
        # A comma inside a cell is a decimal mark. Further columns hold results.
        lines = [" ".join(row[:4]).replace(",", ".") for row in rows]
        table = number_table("\n" * header.count("\n") + "\n".join(lines) + "\n", 4)
        numbers = indices(table[:, 0], "node number")
        if len(np.unique(numbers)) < len(numbers):
            raise ModelError("it lists a node more than once.")
        factor = 1.0 if scale is None else positive(scale, "node_scale")
        return Mesh(factor * table[:, 1:], numbers=numbers)
