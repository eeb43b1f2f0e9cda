"""What every format of measurements comes down to: named columns of cells."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from jaxmbd.core.errors import ModelError, unknown_name

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 10**9
TIME_NAMES = ("time", "t", "time_s", "t_s", "timestamp")

Key = str | int  # a column's name, or its number from 0

_FULL_WIDTH_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d\u3010\u3011", "()[][]")
_NAME_AND_UNIT = re.compile(r"(.+?) ?(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")


class MeasurementError(ModelError):
    """A file of measurements cannot be read. The message names the file, the row and the cause."""


def at_row(row: object, cause: str) -> MeasurementError:
    return MeasurementError(cause if row is None else f"row {row}: {cause}")


def quoted(text: object) -> str:
    """For a message, which a huge cell should not flood."""
    return repr(str(text)[:60])


class Unit(NamedTuple):
    text: str
    row: int | None = None


class Column(NamedTuple):
    heading: str  # as written
    name: str  # the heading without its unit
    units: tuple[Unit, ...] = ()  # all that the file states, the surest first

    @classmethod
    def headed(cls, heading: str, row: int | None = None) -> Self:
        """From a heading such as ``acc [g]``. Digits alone, as in ``slips[0]``, are no unit."""
        heading = " ".join(heading[:200].split())
        parts = _NAME_AND_UNIT.fullmatch(heading.translate(_FULL_WIDTH_BRACKETS))
        if not parts or re.fullmatch(r"[\d, ]+", unit := parts[2] or parts[3] or ""):
            return cls(heading, heading)
        return cls(heading, parts[1], (Unit(unit, row),) if unit else ())


class Log(NamedTuple):
    columns: Sequence[Column]
    cells: Callable[[list[int]], "pd.DataFrame"]  # of the columns with these numbers, by row number
    header_row: int | None = None
    decimal: str | None = "."  # None if the file leaves it open

    def find(self, key: Key) -> int:
        """The number of the one column that `key` means."""
        names = [column.name for column in self.columns if column.name]
        found = matches(self.columns, key)
        if len(found) == 1:
            return found[0]
        if found:
            cause = f"columns {found} are all named {key!r}. Choose one by its number."
        elif not isinstance(key, str):
            cause = f"there is no column {key}. They are numbered 0 to {len(self.columns) - 1}."
        elif names:
            listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
            cause = f"{unknown_name('there is no column', key, names)} The columns are: {listed}."
        else:
            cause = f"no header names a column {key!r}. Give columns by number, as in time=0."
        raise at_row(self.header_row, cause)

    def find_time(self) -> int:
        found = [number for name in TIME_NAMES for number in matches(self.columns, name)]
        if len(found) != 1:
            example = self.columns[0].name or 0
            cause = f"it is not clear which column is the time. Say so, as in time={example!r}."
            raise at_row(self.header_row, cause)
        return found[0]

    def label(self, number: int) -> str:
        return f"column {self.columns[number].name or number!r}"


def matches(columns: Sequence[Column], key: Key) -> list[int]:
    """The columns that `key` names exactly or, failing that, but for letter case and spacing."""
    if not isinstance(key, str):
        return [key] if 0 <= key < len(columns) else []
    for spelt in (str, _plain):
        wanted = spelt(key)
        for names in ([c.heading for c in columns], [c.name for c in columns]):
            if found := [i for i, name in enumerate(names) if name and spelt(name) == wanted]:
                return found
    return []


def _plain(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
