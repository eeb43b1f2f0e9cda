"""Cells as numbers and as times. A column of cells is indexed by the file's row numbers."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jaxmbd.files.columns import at_row, quoted

if TYPE_CHECKING:
    import pandas as pd

GAPS = ("", "NaN", "nan", "NAN", "Nan", "-nan", "NA", "#N/A")

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_CLOCK = r"\d{1,4}:[0-5]\d:[0-5]\d(?:[.,]\d+)?"
_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ]\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:Z|[-+][\d:]{2,5})?)?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_STAMP = re.compile(rf"{_ISO}|(?:{_DATE} )?\d+:\d[\d:.,]*(?: ?[AP]M)?|{_DATE}")
_ANY_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


def is_value(cell: str) -> bool:
    """Whether it looks like a number or a timestamp, in any country's spelling."""
    return len(cell) < 100 and bool(_ANY_NUMBER.fullmatch(cell) or _STAMP.fullmatch(cell))


def decimal_mark(text: str, separator: str) -> str | None:
    """The mark in the first number that, unlike 1,234, cannot be a count of thousands."""
    edge, marks = re.escape(separator), "[.,]"
    if separator == ",":
        if '"' not in text:
            return "."
        marks = r'\.|,(?=[-+\deE]+ *")'
    thousands = r"[1-9]\d{0,2}[.,]\d{3}(?![\deE])"
    number = rf"[-+]?(?!{thousands})\d*({marks})\d+(?:[eE][-+]?\d+)?"
    cell = rf'(?:^|{edge})[ "]{{0,40}}{number}[ "]{{0,40}}(?:$|{edge})'
    if (found := re.search(cell, text, re.MULTILINE)) is not None:
        return found[1]
    # Semicolons are the habit of countries where 1.234 is over a thousand.
    return None if separator == ";" else "."


def numbers(
    cells: "pd.Series[Any]", label: str, decimal: str | None, allow_thousands: bool
) -> NDArray[np.float64]:
    """Gaps become NaN, and anything else that is not a finite number is refused."""
    if cells.dtype.kind not in "fiu":
        cells = _parsed(_stripped(cells), label, decimal, allow_thousands)
    values = cells.to_numpy(dtype=np.float64)
    if (is_infinite := np.isinf(values)).any():
        cause = f"{label} is infinite. Leave the cell empty if it is a gap."
        raise at_row(cells.index[int(is_infinite.argmax())], cause)
    return values


def are_timestamps(cells: "pd.Series[Any]") -> bool:
    first = str(cells.iloc[0]).strip()
    return cells.dtype.kind not in "fiu" and bool(_STAMP.fullmatch(first))


def elapsed_seconds(cells: "pd.Series[Any]", label: str) -> NDArray[np.float64]:
    """Timestamps as seconds from the first. Gaps become NaN."""
    import pandas as pd

    written = _stripped(cells)
    text = written.str.replace(",", ".")
    stamps: Any
    if re.fullmatch(_ISO, text.iloc[0]):
        text = text.where(text.str.fullmatch(_ISO))
        stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    else:
        # Within one day it does not matter whether 01/02 is in January or in February.
        if day := re.match(f"{_DATE} ", text.iloc[0]):
            text = text.str.removeprefix(day[0])
        stamps = pd.to_timedelta(text.where(text.str.fullmatch(_CLOCK)), errors="coerce")
    if (is_wrong := stamps.isna() & ~written.isin(GAPS)).any():
        row: Any = is_wrong.idxmax()
        raise at_row(
            row,
            f"{label} holds {quoted(written[row])}, which is not a time that reads only one way. "
            "Write all of them as 2024-01-31 14:05:09.25, as 14:05:09.25 or as numbers.",
        )
    return (stamps - stamps.iloc[0]).to_numpy() / np.timedelta64(1, "s")


def _stripped(cells: "pd.Series[Any]") -> "pd.Series[str]":
    return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()


def _parsed(
    written: "pd.Series[str]", label: str, decimal: str | None, allow_thousands: bool
) -> "pd.Series[float]":
    text, other = written[~written.isin(GAPS)], "." if decimal == "," else ","
    if allow_thousands:
        group = f"[{other} ']"
        is_grouped = text.str.fullmatch(
            rf"[-+]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{decimal}]\d*)?"
        )
        text = text.mask(is_grouped, text.str.replace(group, "", regex=True))
    mark = re.escape(decimal) if decimal else "(?!)"
    is_number = text.str.fullmatch(_NUMBER.replace(r"\.", mark))
    if not is_number.all():
        row: Any = is_number.idxmin()
        cell = written[row]
        if not _ANY_NUMBER.fullmatch(re.sub(r"(?<=\d)[ '](?=\d{3})", "", cell[:100])):
            cause = "is not a number. Leave the cell empty if it is a gap"
        elif allow_thousands:
            cause = f"is not a number with decimal={decimal!r}"
        else:
            cause = (
                "leaves it ambiguous what marks decimals and what marks thousands. "
                "Pass decimal=',' or decimal='.'"
            )
        raise at_row(row, f"{label} holds {quoted(cell)}, which {cause}.")
    return text.str.replace(",", ".").astype(np.float64).reindex(written.index)
