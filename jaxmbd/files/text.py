"""CSV, TSV and columns of text."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxmbd.files.cells import GAPS, decimal_mark
from jaxmbd.files.columns import MAX_BYTES, Key, Log, MeasurementError, at_row
from jaxmbd.files.layout import SPACES, find_layout, find_separator, is_comment, split

if TYPE_CHECKING:
    import pandas as pd

_HEAD_LINES = 2000  # titles may take up to half of them
_MAX_LINE = 100_000
_PLAIN = {"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " "}


def read_text(
    path: Path, encoding: str, decimal: str | None, time: Key | None, wanted: Sequence[Key]
) -> Log:
    lines = _lines(path, encoding)
    if hint := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE):
        separator, lines[0] = hint[1], ""
        if separator not in "\t;|, :":
            raise at_row(1, f"{separator!r} cannot separate cells. Save it with ; or a comma.")
    else:
        separator = find_separator(lines[:_HEAD_LINES])
    _join_quoted_lines(lines, separator)
    columns, header_row, first_row = find_layout(lines[:_HEAD_LINES], separator, time, wanted)

    blank = f' \t"{separator}'
    rows = [
        row
        for row, line in enumerate(lines[first_row - 1 :], first_row)
        if (rest := line.lstrip(blank)) and not (rest[0] in "#%/" and is_comment(line))
    ]
    body = [lines[row - 1] for row in rows]
    if separator == SPACES:
        body = [" ".join(line.split()) for line in body]
    _check_widths(rows, body, separator, len(columns))
    text = "\n".join(body)
    mark = decimal or decimal_mark(text, separator)

    def cells(numbers: list[int]) -> "pd.DataFrame":
        import pandas as pd

        if len(rows) * len(columns) > MAX_BYTES:  # short rows can make a small file that large
            raise MeasurementError(f"it has more than the limit of {MAX_BYTES:,} cells.")
        header = separator.join(map(str, range(len(columns))))
        frame = pd.read_csv(
            io.BytesIO(f"{header}\n{text}".encode()),
            sep=separator,
            usecols=numbers,
            index_col=False,
            decimal=mark or ".",
            dtype=None if mark else str,
            skipinitialspace=True,
            na_values=GAPS,
            keep_default_na=False,
            low_memory=False,
        )
        return frame.rename(columns=int).set_axis(rows)

    return Log(columns, cells, header_row, mark)


def _lines(path: Path, encoding: str) -> list[str]:
    advice = "Pass its encoding, such as encoding='gbk', 'cp1252' or 'utf-16'."
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise at_row(row, f"this is not {encoding} text. {advice}") from None
    except (LookupError, UnicodeError) as error:
        raise MeasurementError(f"encoding={encoding!r} cannot read it: {error}.") from None
    if "\0" in text:  # pandas would end a cell there without a word
        row = text.count("\n", 0, text.index("\0")) + 1
        raise at_row(row, f"a zero byte shows that it is damaged, or not {encoding} text. {advice}")
    for fancy, plain in _PLAIN.items():
        text = text.replace(fancy, plain)
    lines = text.removeprefix("\ufeff").rstrip("\x1a").split("\n")
    if len(longest := max(lines, key=len)) > _MAX_LINE:
        raise at_row(lines.index(longest) + 1, f"it is over {_MAX_LINE:,} characters long.")
    return lines


def _join_quoted_lines(lines: list[str], separator: str) -> None:
    """Put a cell with line breaks on its first line, so that rows keep the file's line numbers."""
    edge = re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{edge}]*+'
    closed = re.compile(rf"{cell}(?:{edge}{cell})*+")
    for i, line in enumerate(lines):
        if '"' in line and not closed.fullmatch(line) and not is_comment(line):
            following = lines[i : i + 100]
            reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                next(reader)
            except csv.Error:
                raise at_row(i + 1, "a quotation mark is not closed.") from None
            count = reader.line_num
            lines[i : i + count] = [" ".join(following[:count])] + [""] * (count - 1)


def _check_widths(rows: list[int], body: list[str], separator: str, width: int) -> None:
    """A cell too many would shift the others. So would one too few, between spaces."""
    for row, line in zip(rows, body, strict=True):
        count = line.rstrip(separator).count(separator) + 1
        if count > width or (separator == SPACES and (count < width or '"' in line)):
            count = len(split(line, separator))
            if count > width or (separator == SPACES and count < width):
                advice = {
                    ",": "A number with a comma in it needs quotation marks.",
                    SPACES: "Between spaces, write NaN for a gap and quote names of several words.",
                }.get(separator, "Look for a stray separator or a missing name.")
                raise at_row(row, f"it has {count} cells, but there are {width} columns. {advice}")
