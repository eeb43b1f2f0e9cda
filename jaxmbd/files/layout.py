"""Where the table is in a text file: its separator, header, units row and first row of data."""

import csv
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from jaxmbd.files.cells import GAPS, is_value
from jaxmbd.files.columns import TIME_NAMES, Column, Key, MeasurementError, Unit, at_row, matches

SPACES = " "  # as a separator, any run of white space

_COMMENT = re.compile(r"\s*(?!#N/A|#[A-Z/0]+[!?])(?:#+|%|//) *")  # but not a spreadsheet's errors
_BRACKETED = r"[\[(][^\])]{0,40}[\])]"
_WORD = re.compile(rf'(?:"[^"]*"|{_BRACKETED}|\S+(?: {_BRACKETED})?)(?!\S)')  # as in: acc [g]
_TIME_UNIT = re.compile(r"[mnuµμ]?s(ecs?)?|(milli|micro)?seconds?|min|h", re.IGNORECASE)
_OTHER_UNIT = re.compile(r"[mcuµμ]m(/s.*)?|g|rpm|deg.*|°.*|kN.*", re.IGNORECASE)


class Row(NamedTuple):
    number: int  # the file's line, from 1
    cells: list[str]
    is_comment: bool

    @property
    def values(self) -> list[int]:
        """Which cells hold numbers or timestamps."""
        return [i for i, cell in enumerate(self.cells) if is_value(cell)]


class Layout(NamedTuple):
    columns: list[Column]
    header_row: int | None
    first_row: int


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def split(line: str, separator: str) -> list[str]:
    """The cells of a line, without the empty ones at its end."""
    if separator == SPACES:
        cells = [word.strip('"') for word in _WORD.findall(line)]
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_separator(head: Sequence[str]) -> str:
    """The one that leaves the most text in cells that look like values."""
    lines = [line[:2000] for line in head if re.search(r"\d", line) and not is_comment(line)]
    lines = lines[-200:]

    def score(separator: str) -> tuple[int, int]:
        rows = [split(line, separator) for line in lines if separator in line]
        sizes = [[len(cell) for cell in cells if is_value(cell)] for cells in rows]
        # Commas and spaces also occur within cells, so any other that most lines hold counts more.
        weight = 3 if separator not in ", " and len(rows) > len(lines) / 2 else 1
        return weight * sum(sum(row) for row in sizes if len(row) > 1), sum(map(sum, sizes))

    return max("\t;|, ", key=score)


def find_layout(
    head: Sequence[str], separator: str, time: Key | None, wanted: Sequence[Key]
) -> Layout:
    """The names that the caller wants tell the header from the titles, if any of them is there."""
    rows = [_row(number, line, separator) for number, line in enumerate(head, 1)]
    rows = [row for row in rows if any(cell.strip("-=_*+") for cell in row.cells)]  # no rules
    data = [row for row in rows if not row.is_comment and row.values]
    if not data:
        raise MeasurementError("it does not begin with a table: no row of numbers was found.")
    typical = data[len(data) // 2 :]
    width = statistics.mode(len(row.cells) for row in typical)
    lead = statistics.mode(row.values[0] for row in typical)
    if separator == SPACES:
        rows = [_aligned(row, head[row.number - 1], width) for row in rows]
    times = TIME_NAMES if time is None else (time,)
    names = [key for key in (*times, *wanted) if isinstance(key, str)]

    header = _named_header([row for row in rows if lead not in row.values], names, width)
    start = next(row for row in data if lead in row.values)
    if header is None:
        above = [row for row in rows if row.number < start.number and not row.values]
        header = _likely_header(above, width, time if isinstance(time, int) else lead)
    if header is None:
        columns = [Column("", "")] * max(width, len(start.cells))
    else:
        columns = [Column.headed(cell, header.number) for cell in header.cells]
        below = (row for row in rows if row.number > header.number and not row.is_comment)
        if (first := next(filter(_is_data, below), None)) is None:
            raise at_row(header.number, "no row of numbers follows this header.")
        start = first

    at = next((number for key in times for number in matches(columns, key)), lead)
    notes = [row for row in rows if row.number < start.number and row is not header]
    if units := _units_row(notes, header, at):
        if separator == SPACES and len(units.cells) != len(columns):
            cause = f"{len(units.cells)} units cannot be matched to {len(columns)} columns."
            raise at_row(units.number, f"{cause} Write - for a column without one.")
        for i, cell in enumerate(units.cells[: len(columns)]):
            if cell.strip("-[]() "):
                columns[i] = columns[i]._replace(
                    units=(Unit(cell, units.number), *columns[i].units)
                )
    return Layout(columns, header.number if header else None, start.number)


def _row(number: int, line: str, separator: str) -> Row:
    comment = _COMMENT.match(line)  # NumPy and many loggers write their header as one
    return Row(number, split(line[comment.end() :] if comment else line, separator), bool(comment))


def _aligned(row: Row, line: str, width: int) -> Row:
    """Names may be of several words, if wider gaps part them."""
    cells = re.split(r"\s{2,}|\t", line.strip().lstrip("#% "))
    is_better = len(row.cells) > len(cells) == width and not row.values
    return row._replace(cells=cells) if is_better else row


def _named_header(rows: Sequence[Row], names: Sequence[str], width: int) -> Row | None:
    def count(row: Row) -> int:
        columns = [Column.headed(cell) for cell in row.cells]
        return sum(bool(matches(columns, name)) for name in names)

    # A title such as "Time,12:30" may hold a wanted name too.
    ranks = [
        (found, len(row.cells) == width, not row.is_comment, not row.values, -i)
        for i, row in enumerate(rows)
        if len(row.cells) > 1 and (found := count(row)) and (found > 1 or not row.values)
    ]
    return rows[-max(ranks)[-1]] if ranks else None


def _likely_header(rows: Sequence[Row], width: int, time: int) -> Row | None:
    """For columns that are given by number or misspelt: the nearest row that could name them."""

    def rank(row: Row) -> tuple[bool, bool, int]:
        return any(Column.headed(cell).units for cell in row.cells), not row.is_comment, row.number

    wide = [row for row in rows if len(row.cells) >= width and not _has_units(row, time)]
    names = [row for row in wide if not any(map(_OTHER_UNIT.fullmatch, row.cells))]
    return max(names or wide, key=rank, default=None)


def _is_data(row: Row) -> bool:
    """A 1 among words is the unit of a ratio."""
    has_words = any(not is_value(cell) and cell not in GAPS for cell in row.cells)
    return not has_words or any(row.cells[i] != "1" for i in row.values)


def _has_units(row: Row, time: int) -> bool:
    if len(row.cells) < 2 or _is_data(row):
        return False
    if 0 <= time < len(row.cells) and _TIME_UNIT.fullmatch(row.cells[time].strip("[]() ")):
        return True
    is_labelled = row.cells[0].casefold().rstrip(":") in ("unit", "units")
    return is_labelled or all(cell[0] + cell[-1] in ("[]", "()") for cell in row.cells if cell)


def _units_row(notes: Sequence[Row], header: Row | None, time: int) -> Row | None:
    """Words under the header are taken for units, so that a unit is never passed over unread."""
    under = [row for row in notes if header and row.number > header.number]
    plain = [row for row in under if not row.is_comment]
    sure = [row for row in [*under, *notes[::-1]] if _has_units(row, time)]
    return next(iter(sure or plain), None)
