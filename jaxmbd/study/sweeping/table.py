"""The results of a sweep as they come in, and as a labelled dataset."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.solve.status import Status
from jaxmbd.study.sweeping.cases import Cases

if TYPE_CHECKING:
    import xarray

NOT_RUN = -1  # a status
MAX_NUMBERS = 2_000_000_000


class Chunk(NamedTuple):
    cells: np.ndarray  # flat numbers
    statuses: np.ndarray
    measures: list[np.ndarray]


@dataclasses.dataclass
class Table:
    cases: Cases
    measures: dict[str, dict[str, int]]  # for each, the sizes of its own dimensions
    labels: dict[str, list[Any]]  # along those of them that have any
    units: dict[str, str]  # by name, where they are known

    def __post_init__(self) -> None:
        dimensions = self.cases.dimensions
        paths = (path for own in dimensions.values() for path in own)
        inner = (name for own in self.measures.values() for name in own)
        taken = {"ok", "status", *dimensions, *paths, *inner}
        for name in self.measures.keys() & taken:
            raise ModelError(f"A measure cannot be named {name!r}, which the dataset uses already.")
        shapes = [(self.cases.size, *own.values()) for own in self.measures.values()]
        if (count := sum(map(math.prod, shapes))) > MAX_NUMBERS:
            raise ModelError(
                f"The results would hold {count:,} numbers, and the limit is {MAX_NUMBERS:,}. "
                "Reduce each run further in measure."
            )
        self.statuses = np.full(self.cases.size, NOT_RUN, np.int8)
        self._columns = [np.full(shape, np.nan) for shape in shapes]

    def add(self, chunk: Chunk) -> None:
        for column, values in zip(self._columns, chunk.measures, strict=True):
            column[chunk.cells] = values
        self.statuses[chunk.cells] = chunk.statuses

    def measures_with_nan(self) -> list[str]:
        """In a cell whose run succeeded."""
        is_ok, columns = self.statuses == Status.OK, zip(self.measures, self._columns, strict=True)
        return [name for name, column in columns if np.isnan(column)[is_ok].any()]

    def dataset(self) -> "xarray.Dataset":
        import xarray

        def variable(name: str, dimensions: list[str], values: Any) -> Any:
            return dimensions, values, {"units": self.units[name]} if name in self.units else {}

        coordinates = {name: variable(name, [name], row) for name, row in self.labels.items()}
        for name, own in self.cases.dimensions.items():
            coordinates[name] = np.arange(len(next(iter(own.values()))))
            for path, column in own.items():
                inner = [f"{path}_{axis}" for axis in range(column.ndim - 1)]
                label = f"{path}_values" if inner and path == name else path
                coordinates[label] = variable(path, [name, *inner], column)
        grid, shape = list(self.cases.dimensions), self.cases.shape
        variables = {
            name: variable(name, [*grid, *own], column.reshape(*shape, *own.values()))
            for (name, own), column in zip(self.measures.items(), self._columns, strict=True)
        }
        statuses = self.statuses.reshape(shape)
        meanings = {
            "flag_values": [NOT_RUN, *map(int, Status)],
            "flag_meanings": " ".join(["NOT_RUN", *(status.name for status in Status)]),
        }
        flags = {"ok": (grid, statuses == Status.OK), "status": (grid, statuses, meanings)}
        return xarray.Dataset(variables | flags, coordinates)
