"""`read_measurements`: a logger's file as a table of signals in SI units.

The libraries that do the parsing are slow to import, so each is imported where it is used.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from jaxmbd.core.errors import unknown_name
from jaxmbd.files import cells
from jaxmbd.files.columns import MAX_BYTES, Column, Key, Log, MeasurementError, at_row, matches
from jaxmbd.files.matlab import read_matlab
from jaxmbd.files.text import read_text
from jaxmbd.files.to_si import conversion, units_of_signal
from jaxmbd.files.uff import read_uff

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["MeasurementError", "read_measurements"]

_UFF_SUFFIXES = (".uff", ".unv", ".uff58", ".uf")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
_DATES = (36_526, 54_789), (730_486, 748_749)  # 2000 to 2050, in a spreadsheet and in MATLAB


@overload
def read_measurements(
    path: str | os.PathLike[str],
    *,
    time: Key | None = ...,
    signals: Mapping[str, Key] | None = ...,
    units: Mapping[Any, str] | None = ...,
    encoding: str = ...,
    decimal: str | None = ...,
    split: None = ...,
) -> "pd.DataFrame": ...
@overload
def read_measurements(
    path: str | os.PathLike[str],
    *,
    time: Key | None = ...,
    signals: Mapping[str, Key] | None = ...,
    units: Mapping[Any, str] | None = ...,
    encoding: str = ...,
    decimal: str | None = ...,
    split: Key,
) -> "list[pd.DataFrame]": ...
def read_measurements(
    path: str | os.PathLike[str],
    *,
    time: Key | None = None,
    signals: Mapping[str, Key] | None = None,
    units: Mapping[Any, str] | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    split: Key | None = None,
) -> "pd.DataFrame | list[pd.DataFrame]":
    """Read a text, ``.mat`` or UFF58 file as float64 columns in SI units, indexed by seconds.

    A column is given by its name, with or without its unit, or by its number from 0. Gaps are NaN.

    Args:
        time: The column of times. By default, the one named ``time`` or ``t``.
        signals: The column for each signal, as in ``{"slider.ax": "acc"}``. By default, every
            other column under its own name.
        units: Units by column or by signal, in place of the file's. Without any, SI is assumed.
        encoding: Of a text file, such as ``"gbk"``.
        decimal: ``"."`` or ``","``, if the file leaves it open or groups thousands.
        split: A column that labels records. The result is then a list, with one table for each
            run of equal labels.

    Raises:
        MeasurementError: With the file, the row and the cause.
    """
    path = Path(path)
    try:
        _check_arguments(time, signals, units, decimal, split)
        wanted = [*(signals or {}).values(), *([] if split is None else [split])]
        log = _open(path, encoding, decimal, time, wanted)
        is_uff = path.suffix.lower() in _UFF_SUFFIXES
        clock = 0 if is_uff else log.find_time() if time is None else log.find(time)
        labels = None if split is None else log.find(split)
        tables = _tables(log, clock, labels, signals, units or {}, decimal is not None)
    except MeasurementError as error:
        joint = "," if str(error).startswith("row ") else ":"
        raise MeasurementError(f"{path}{joint} {error}") from None
    return tables[0] if split is None else tables


def _check_arguments(time: Any, signals: Any, units: Any, decimal: Any, split: Any) -> None:
    if not (signals is None or (isinstance(signals, Mapping) and signals)):
        raise MeasurementError('signals maps names to columns, as in {"slider.ax": "acc"}.')
    for key in (*(key for key in (time, split) if key is not None), *(signals or {}).values()):
        if not isinstance(key, str | int):
            raise MeasurementError(f"a column is given by its name or its number, not by {key!r}.")
    is_mapping = isinstance(units, Mapping) and all(isinstance(u, str) for u in units.values())
    if not (units is None or is_mapping):
        raise MeasurementError('units maps columns or signals to text, as in {"acc": "g"}.')
    if decimal not in (None, ".", ","):
        raise MeasurementError(f"decimal must be '.' or ',', not {decimal!r}.")


def _open(
    path: Path, encoding: str, decimal: str | None, time: Key | None, wanted: Sequence[Key]
) -> Log:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if not path.is_file():
        raise MeasurementError("it is not a file.")
    if size > MAX_BYTES:
        raise MeasurementError(
            f"its {size:,} bytes are over the limit of {MAX_BYTES / 1e9:g} GB. Cut it into parts."
        )
    if suffix in _WORKBOOK_SUFFIXES:
        raise MeasurementError("a workbook cannot be read. Save the sheet as CSV.")
    if suffix == ".mat":
        return read_matlab(path)
    if suffix in _UFF_SUFFIXES:
        return read_uff(path)
    return read_text(path, encoding, decimal, time, wanted)


def _tables(
    log: Log,
    clock: int,
    labels: int | None,
    signals: Mapping[str, Key] | None,
    units: Mapping[Key, str],
    has_thousands: bool,
) -> "list[pd.DataFrame]":
    import pandas as pd

    sources = _other_columns(log, (clock, labels)) if signals is None else _chosen(log, signals)
    given = _units_by_column(log, units, {"time": clock, **sources})
    frame = log.cells(sorted({clock, *sources.values(), clock if labels is None else labels}))

    def in_si(number: int, unit: str | None, si: Sequence[str]) -> NDArray[np.float64]:
        column = log.columns[number]
        convert = conversion(column, column.name or number, unit, si)
        return convert(cells.numbers(frame[number], log.label(number), log.decimal, has_thousands))

    starts = [0] if labels is None else _record_starts(frame[labels], log.label(labels))
    spans = [*pairwise([*starts, len(frame)])]
    if cells.are_timestamps(frame[clock]):
        times = cells.elapsed_seconds(frame[clock], log.label(clock))
    else:
        times = in_si(clock, unit := given.get(clock, units.get("time")), ["s"])
        if unit is None and not _states_its_unit(log.columns[clock]):
            _check_not_dates(times[slice(*spans[0])], frame.index[0], log.label(clock))
    _check_times(times, frame.index, starts)
    values = {
        name: in_si(number, units.get(name, given.get(number)), units_of_signal(name))
        for name, number in sources.items()
    }
    table = pd.DataFrame(values, pd.Index(times, name="time"))
    return [table.iloc[start:end].copy() for start, end in spans]


def _chosen(log: Log, signals: Mapping[str, Key]) -> dict[Key, int]:
    return {name: log.find(key) for name, key in signals.items()}


def _other_columns(log: Log, taken: Sequence[int | None]) -> dict[Key, int]:
    """Under a header, a column without a name is a margin or a count of rows."""
    found: dict[Key, int] = {}
    counts = Counter(column.name for column in log.columns)
    for number, column in enumerate(log.columns):
        if number in taken or (log.header_row and not column.name):
            continue
        if column.name and counts[column.name] > 1:
            found[column.heading] = log.find(column.heading)
        else:
            found[column.name or number] = number
    if not found:
        raise at_row(log.header_row, "there is no column beside the time.")
    return found


def _units_by_column(
    log: Log, units: Mapping[Key, str], signals: Mapping[Key, int]
) -> dict[int, str]:
    """Those that are not given by signal. A misspelt key must not leave its column in SI."""
    for key in units:
        if key not in signals and not (isinstance(key, Key) and matches(log.columns, key)):
            known = [*map(str, signals), *(column.name for column in log.columns)]
            raise MeasurementError(str(unknown_name("units: no column or signal is", key, known)))
    return {log.find(key): unit for key, unit in units.items() if key not in signals}


def _record_starts(labels: "pd.Series[Any]", label: str) -> list[int]:
    if labels.isna().any():
        raise at_row(labels.isna().idxmax(), f"{label} is empty, so the row is in no record.")
    if labels.dtype.kind not in "fiu":
        labels = labels.astype(str).str.strip()
    return np.flatnonzero(labels != labels.shift()).tolist()


def _states_its_unit(clock: Column) -> bool:
    return bool(clock.units) or clock.name.lower().endswith(("_s", "_sec", "seconds"))


def _check_not_dates(times: NDArray[np.float64], row: int, label: str) -> None:
    """As days, a record ends within the day. As seconds, few are both so late and so short."""
    if np.ptp(times) < 1 and any(first <= times[0] < last for first, last in _DATES):
        raise at_row(
            row,
            f"{label} begins at {times[0]:.15g}, which may be seconds or a date that counts days. "
            "Pass units={'time': 's'} or units={'time': 'day'}.",
        )


def _check_times(times: NDArray[np.float64], rows: "pd.Index[int]", starts: list[int]) -> None:
    if np.isnan(times).any():
        raise at_row(rows[int(np.isnan(times).argmax())], "the time is missing.")
    steps = np.diff(times, prepend=-np.inf)
    steps[starts] = np.inf
    if steps[i := int(np.argmax(steps <= 0))] == 0:
        cause = f"the time {times[i]:.15g} s is repeated from row {rows[i - 1]}."
        raise at_row(rows[i], f"{cause} Remove one of them, or save the times with more digits.")
    if steps[i] < 0:
        cause = f"the time goes backwards, from {times[i - 1]:.15g} s to {times[i]:.15g} s."
        raise at_row(rows[i], f"{cause} If a new record starts here, name its column with `split`.")
