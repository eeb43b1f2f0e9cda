"""A reduced model in a file: NumPy's ``.npz``, with plain arrays and a JSON header."""

import base64
import dataclasses
import io
import json
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np

from jaxmbd.core.atomic import replacing
from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.fe.checks import Dense, node_indices, positive, real_array
from jaxmbd.fe.damping import Damping
from jaxmbd.fe.interfaces import KINDS, Interface
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.fe.report import Check, Report
from jaxmbd.fe.structure import checked_elasticity

FORMAT = "jaxmbd reduced model"
VERSION = 1
MAX_BYTES = 8_000_000_000
_MATRICES = (
    "stiffness",
    "mass",
    "interface_motion",
    "rigid_motion",
    "turning",
    "double_turning",
    "basis",
)
_INTERFACE_ARRAYS = ("nodes", "at", "weights")


def save(reduced: ReducedModel, path: str | os.PathLike[str]) -> None:
    """Write it whole, with its mesh and its basis. If that fails, an older file stays."""
    if not isinstance(reduced, ReducedModel):
        raise ModelError(f"save(reduced, path) needs a ReducedModel, not {type(reduced).__name__}.")
    with replacing(path) as file:
        _write(reduced, file)


def load(path: str | os.PathLike[str]) -> ReducedModel:
    """Read what `save` wrote. Nothing in the file is run or unpickled."""
    with blamed_on(f"Cannot load {os.fspath(path)}"), open(path, "rb") as file:
        return _read(file)


def to_text(reduced: ReducedModel) -> str:
    """The same file in Base64, as a saved mechanism holds it."""
    _write(reduced, file := io.BytesIO())
    return base64.b64encode(file.getbuffer()).decode()


def from_text(text: Any) -> ReducedModel:
    try:
        content = base64.b64decode(text)
    except (TypeError, ValueError):
        raise ModelError("it is cut short or damaged: it is not Base64 text.") from None
    return _read(io.BytesIO(content))


def _write(reduced: ReducedModel, file: BinaryIO) -> None:
    mesh = reduced.mesh
    header = {
        "format": FORMAT,
        "version": VERSION,
        "labels": reduced.labels,
        "damping": dataclasses.asdict(reduced.damping),
        "interfaces": {name: interface.kind for name, interface in reduced.interfaces.items()},
        "cells": list(mesh.cells),
        "sets": list(mesh.sets),
        "elasticity": reduced.elasticity,
        "excitation": reduced.excitation,
        "truncation": reduced.truncation and reduced.truncation.checks,
    }
    # Entries are numbered, so that a user's names never become paths in the archive.
    arrays: dict[str, Any] = {name: getattr(reduced, name) for name in (*_MATRICES, "dofs")}
    arrays |= {"nodes": mesh.nodes} | ({} if mesh.numbers is None else {"numbers": mesh.numbers})
    arrays |= {f"cells{i}": rows for i, rows in enumerate(mesh.cells.values())}
    arrays |= {f"sets{i}": nodes for i, nodes in enumerate(mesh.sets.values())}
    for i, interface in enumerate(reduced.interfaces.values()):
        arrays |= {f"interface{i}_{key}": getattr(interface, key) for key in _INTERFACE_ARRAYS}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def _read(file: BinaryIO) -> ReducedModel:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ModelError(f"it holds more than the limit of {MAX_BYTES:,} bytes.")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return _restored(_header(arrays), arrays)
    except ModelError:
        raise
    except (
        zipfile.BadZipFile,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise ModelError(f"it is cut short, damaged, or not a reduced model ({error}).") from None


def _header(arrays: Any) -> Any:
    header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
    if header.get("format") != FORMAT:
        raise ModelError("it is not a reduced model that mb.fe.save wrote.")
    if header["version"] > VERSION:
        raise ModelError(
            f"it is in version {header['version']} of the format, and this release reads up to "
            f"version {VERSION}. Upgrade jaxmbd."
        )
    return header


def _restored(header: Any, arrays: Any) -> ReducedModel:
    def named(key: str) -> dict[str, Dense]:
        return {name: arrays[f"{key}{i}"] for i, name in enumerate(header[key])}

    mesh = Mesh(arrays["nodes"], named("cells"), named("sets"), arrays.get("numbers"))
    interfaces = {}
    for i, (name, kind) in enumerate(header["interfaces"].items()):
        nodes, at, weights = (arrays[f"interface{i}_{key}"] for key in _INTERFACE_ARRAYS)
        nodes = node_indices(nodes, len(mesh.nodes), name)
        interfaces[name] = Interface(nodes, kind, real_array(at, "at").reshape(3), weights)
    material, checks = header["elasticity"], header["truncation"]
    reduced = ReducedModel(
        labels=tuple(header["labels"]),
        damping=Damping(**header["damping"]),
        interfaces=interfaces,
        dofs=arrays["dofs"],
        mesh=mesh,
        elasticity=material and checked_elasticity(*material),
        excitation=header["excitation"] and positive(header["excitation"], "excitation"),
        truncation=checks and Report(tuple(Check(*check) for check in checks)),
        **{name: real_array(arrays[name], name) for name in _MATRICES},
    )
    _check_shapes(reduced)
    return reduced


def _check_shapes(reduced: ReducedModel) -> None:
    size, rows = len(reduced.labels), len(reduced.dofs)
    square, rigid = (size, size), (size, 0 if reduced.grounded else 6)
    shapes = (
        square,
        square,
        (len(reduced.ports), size),
        rigid,
        (3, *square),
        (3, 3, *square),
        (rows, size),
        (rows, 2),
    )
    for name, shape in zip((*_MATRICES, "dofs"), shapes, strict=True):
        if getattr(reduced, name).shape != shape:
            raise ModelError(f"it is damaged: {name} does not have the shape {shape}.")
    if any(interface.kind not in KINDS for interface in reduced.interfaces.values()):
        raise ModelError("it is damaged: an interface is of no known kind.")
