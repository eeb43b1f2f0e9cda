"""A folder that keeps a sweep's finished chunks.

``sweep.json`` describes it, ``cases.npz`` has the swept values, and each ``chunk-*.npz`` has cell
numbers, statuses and then the measures. No file holds a pickle.
"""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxmbd.core.atomic import replacing
from jaxmbd.core.errors import ModelError
from jaxmbd.study.sweeping.cases import Cases
from jaxmbd.study.sweeping.table import Chunk, Table

if TYPE_CHECKING:
    import xarray

_FORMAT, _VERSION = "jaxmbd sweep", 1
_MANIFEST, _CASES = "sweep.json", "cases.npz"
_UNREADABLE = ValueError, LookupError, TypeError, EOFError, StopIteration, zipfile.BadZipFile


class Store:
    def __init__(self, folder: str | os.PathLike[str]):
        self.folder = Path(folder)

    def resume(self, table: Table, identity: str) -> None:
        """Fill `table` with what was finished before, or else begin a new store."""
        if not (self.folder / _MANIFEST).exists():
            self._create(table, identity)
            return
        stored, stored_identity = self.empty_table()
        if not _are_equal(stored.cases, table.cases):
            difference = "its swept paths or values differ"
        elif [*stored.measures.items()] != [*table.measures.items()]:
            difference = "its measures differ"
        elif stored_identity != identity:
            difference = "its model, times, options or measure differ, or its jaxmbd or JAX did"
        else:
            self.fill(table)
            return
        raise ModelError(
            f"{self.folder} holds a different sweep: {difference}. Choose another folder. "
            "mb.load_sweep reads this one."
        )

    def add(self, chunk: Chunk) -> None:
        arrays = [chunk.cells, chunk.statuses, *chunk.measures]
        self._write(f"chunk-{chunk.cells[0]:09}-{len(chunk.cells)}.npz", arrays)

    def empty_table(self) -> tuple[Table, str]:
        with _reading(self.folder / _MANIFEST) as path:
            manifest = json.loads(path.read_text(encoding="utf-8-sig"))
            if (manifest["format"], manifest["version"]) != (_FORMAT, _VERSION):
                raise ValueError(f"it is not version {_VERSION} of a {_FORMAT}")
            columns = iter(self._read(_CASES))
            dimensions = {n: {p: next(columns) for p in own} for n, own in manifest["dimensions"]}
            measures = {name: dict(own) for name, own in manifest["measures"]}
            table = Table(Cases(dimensions), measures, manifest["labels"], manifest["units"])
            return table, manifest["identity"]

    def fill(self, table: Table) -> None:
        for path in sorted(self.folder.glob("chunk-*.npz")):
            with _reading(path, " Delete it to have its cells run again."):
                cells, statuses, *measures = self._read(path.name)
                table.add(Chunk(cells, statuses, measures))

    def _create(self, table: Table, identity: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        dimensions = table.cases.dimensions
        columns = [column for own in dimensions.values() for column in own.values()]
        names = [path.name for path in self.folder.iterdir() if not path.name.startswith(".")]
        # A sweep that was killed here leaves its cases, but a user's file may have that name too.
        if names and not (names == [_CASES] and self._holds(_CASES, columns)):
            raise ModelError(f"{self.folder} is not empty and holds no sweep. Choose a new folder.")
        self._write(_CASES, columns)
        manifest = {
            "format": _FORMAT,
            "version": _VERSION,
            "identity": identity,
            "dimensions": [[name, list(own)] for name, own in dimensions.items()],
            "measures": [[name, list(own.items())] for name, own in table.measures.items()],
            "labels": table.labels,
            "units": table.units,
        }
        with replacing(self.folder / _MANIFEST) as file:
            file.write(json.dumps(manifest).encode())

    def _holds(self, name: str, arrays: Sequence[np.ndarray]) -> bool:
        with contextlib.suppress(*_UNREADABLE):
            return [x.tobytes() for x in self._read(name)] == [x.tobytes() for x in arrays]
        return False

    def _write(self, name: str, arrays: Sequence[np.ndarray]) -> None:
        with replacing(self.folder / name) as file:
            np.savez(file, *arrays)

    def _read(self, name: str) -> list[np.ndarray]:
        with open(self.folder / name, "rb") as file, np.load(file, allow_pickle=False) as archive:
            return [archive[f"arr_{number}"] for number in range(len(archive.files))]


def load_sweep(store: str | os.PathLike[str]) -> "xarray.Dataset":
    """What a sweep has stored so far. A cell that has not run is NaN, with a status of -1."""
    table, _ = (opened := Store(store)).empty_table()
    opened.fill(table)
    return table.dataset()


@contextlib.contextmanager
def _reading(path: Path, remedy: str = "") -> Iterator[Path]:
    try:
        yield path
    except _UNREADABLE as error:
        raise ModelError(f"Cannot read {path} as part of a sweep: {error}.{remedy}") from error


def _are_equal(a: Cases, b: Cases) -> bool:
    def contents(cases: Cases) -> list[tuple[str, str, tuple[int, ...], bytes]]:
        pairs = cases.dimensions.items()
        return [(n, path, x.shape, x.tobytes()) for n, own in pairs for path, x in own.items()]

    return contents(a) == contents(b)
