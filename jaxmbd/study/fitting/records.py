"""Measurements, checked and cut into the windows that are each simulated by one run."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on, unknown_name

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_SAMPLES = 10_000_000
_LEAST_SAMPLES = 8


@dataclasses.dataclass(frozen=True)
class Record:
    """One experiment: its table, and the values by path that set it apart from the others."""

    data: "DataFrame"
    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Window(NamedTuple):
    record: int
    times: np.ndarray
    measured: np.ndarray  # one column for each signal, with NaN where there is nothing to fit
    drive_errors: Mapping[str, np.ndarray] = {}  # by path, some that its table's values may have


def checked_records(data: Any) -> list[Record]:
    """Each with a table of floats that is indexed by increasing times."""
    given = data if isinstance(data, list | tuple) else [data]
    if not given:
        raise ModelError("data is an empty list.")
    records = []
    for number, item in enumerate(given):
        record = item if isinstance(item, Record) else Record(item)
        with blamed_on("data" if given is not data else f"data[{number}]"):
            records.append(Record(_checked_table(record.data), record.values))
    if (count := sum(len(record.data) for record in records)) > MAX_SAMPLES:
        raise ModelError(f"data has {count:,} rows, and the limit is {MAX_SAMPLES:,}.")
    return records


def signals_of(records: Sequence[Record], drives: Sequence[str]) -> list[str]:
    for record in records:
        for drive in drives:
            if drive not in record.data:
                raise unknown_name(
                    "The data has no column for the drive", drive, record.data.columns
                )
    columns = dict.fromkeys(name for record in records for name in record.data.columns)
    if not (signals := [name for name in columns if name not in drives]):
        raise ModelError("The data has no column to fit, beside the drives.")
    return signals


def cut(
    records: Sequence[Record], blind_times: Mapping[str, float], duration: float | None
) -> list[Window]:
    """Windows of about `duration`. Each signal is left out for its blind time after a start."""
    if duration is not None and not (np.ndim(duration) == 0 and duration > 0):
        raise ModelError(f"window must be a positive time in seconds, not {duration!r}.")
    windows = []
    for number, record in enumerate(records):
        times = record.data.index.to_numpy()
        table = record.data.reindex(columns=list(blind_times)).to_numpy()
        for rows in _pieces(times, duration):
            is_blind = (times[rows] - times[rows][0])[:, None] < list(blind_times.values())
            windows.append(Window(number, times[rows], np.where(is_blind, np.nan, table[rows])))
    counts = sum(np.isfinite(window.measured).sum(axis=0) for window in windows)
    for signal, count in zip(blind_times, np.atleast_1d(counts), strict=True):
        if count < _LEAST_SAMPLES:
            raise ModelError(
                f"{signal} has {count} usable samples, and a fit needs {_LEAST_SAMPLES}. Those "
                "within a sensor's delay and settling time of a start are not used."
            )
    ranges = np.concatenate([window.measured for window in windows])
    for signal in itertools.compress(blind_times, np.nanmin(ranges, 0) == np.nanmax(ranges, 0)):
        raise ModelError(f"{signal} never changes, as if its sensor were dead. Leave it out.")
    return windows


def _pieces(times: np.ndarray, duration: float | None) -> Iterator[slice]:
    count = 1 if duration is None else max(round((times[-1] - times[0]) / duration), 1)
    if count * _LEAST_SAMPLES > len(times):
        raise ModelError(f"A window of {duration} s has under {_LEAST_SAMPLES} samples.")
    edges = np.searchsorted(times, np.linspace(times[0], times[-1], count + 1)[:-1]).tolist()
    for begin, end in zip(edges, [*edges[1:], len(times)], strict=True):
        if end - begin >= _LEAST_SAMPLES:  # a shorter one lies in a gap
            yield slice(begin, end)


def _checked_table(table: Any) -> "DataFrame":
    import pandas

    if isinstance(table, pandas.Series):
        table = table.to_frame()
    if not isinstance(table, pandas.DataFrame):
        raise ModelError(
            "give a DataFrame indexed by time, as mb.read_measurements returns, "
            f"not a {type(table).__name__}."
        )
    if table.index.dtype.kind != "f":  # whole numbers are more often row numbers than seconds
        raise ModelError("its index must be the time in seconds, as floats. Use set_index.")
    if table.columns.has_duplicates:
        raise ModelError(f"it has two columns {table.columns[table.columns.duplicated()][0]!r}.")
    if len(table) < _LEAST_SAMPLES:
        raise ModelError(f"it has {len(table)} rows, and a fit needs {_LEAST_SAMPLES}.")
    times = table.index.to_numpy(float)
    if (is_wrong := ~np.isfinite(times) | ~(np.diff(times, prepend=-np.inf) > 0)).any():
        row = np.argmax(is_wrong)
        raise ModelError(f"times must be finite and increasing, but row {row} has {times[row]:g}.")
    for name, column in table.items():
        if column.dtype.kind not in "iuf" or np.isinf(column.to_numpy(float)).any():
            raise ModelError(f"column {name!r} must hold finite numbers, with NaN for a gap.")
    return table.astype(float).set_axis(pandas.Index(times, name="time")).rename(columns=str)
