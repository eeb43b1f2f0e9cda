"""A run against a table of results from another program."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.units import signal_unit
from jaxmbd.solve.run import Run
from jaxmbd.view.plot import plot_overlay

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Comparison:
    """Both sets of signals at the times that were compared. Gaps in the table are NaN in both."""

    run: "pd.DataFrame"
    table: "pd.DataFrame"

    @property
    def errors(self) -> "pd.DataFrame":
        """A row for each signal, on how far the run is from the table.

        The columns are ``unit``, ``samples``, ``rms`` and ``largest``, with ``time_of_largest``;
        ``relative_rms``, against the table's own RMS; and ``peak_ratio``, of the run's largest
        magnitude to the table's.
        """
        import pandas as pd

        misses = (self.run - self.table).abs()
        rms, typical = ((frame**2).mean() ** 0.5 for frame in (misses, self.table))
        peaks = self.run.abs().max(), self.table.abs().max()
        columns = {
            "unit": {name: signal_unit(name) or "" for name in misses.columns},
            "samples": misses.count(),
            "rms": rms,
            "largest": misses.max(),
            "time_of_largest": misses.idxmax(),
            "relative_rms": (rms / typical).where(rms > 0, 0.0),
            "peak_ratio": (peaks[0] / peaks[1]).where(peaks[0] != peaks[1], 1.0),
        }
        return pd.DataFrame(columns, index=misses.columns)

    def plot(self) -> "Figure":
        """Each signal from both programs, above their difference."""
        return plot_overlay(self.table, self.run, ("other program", "jaxmbd", "difference"))


def compare(run: Run, table: "pd.DataFrame") -> Comparison:
    """Compare a run with a table such as `read_measurements` gives, whose columns name signals.

    They are compared at the table's times, as far as the run covers them. Between its own output
    times the run is interpolated in straight lines, so simulate at ``table.index`` where you can.
    """
    import pandas as pd

    if not isinstance(run, Run) or run.status.ndim:
        raise ModelError("The first argument must be one run of simulate, and not a batch.")
    run.raise_if_failed()
    times, table = np.asarray(run.times), _checked(table)
    slack = 1e-9 * np.ptp(times)  # for times that were rounded when they were written
    covered = table[(table.index >= times[0] - slack) & (table.index <= times[-1] + slack)]
    for name in covered.columns[covered.count() == 0]:
        raise ModelError(
            f"The table has no value of {name} between {times[0]:g} and {times[-1]:g} s, which the "
            f"run covers. Its times go from {table.index[0]:g} to {table.index[-1]:g} s."
        )
    signals = run.to_pandas(*dict.fromkeys(name.partition("[")[0] for name in table.columns))
    for name in table.columns.difference(signals.columns):
        raise ModelError(f"{name} is not one number. The run has {', '.join(signals.columns)}.")
    ours = {name: np.interp(covered.index, times, signals[name]) for name in table.columns}
    return Comparison(pd.DataFrame(ours, covered.index).where(covered.notna()), covered)


def _checked(table: Any) -> "pd.DataFrame":
    import pandas as pd

    advice = "Read it with read_measurements(path, signals={...})."
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise ModelError(f"The table must be a DataFrame with rows and columns. {advice}")
    if not (table.columns.is_unique and all(isinstance(name, str) for name in table.columns)):
        raise ModelError(f"Each column of the table must have a signal's name, once. {advice}")
    times = table.index
    if times.dtype.kind != "f" or not (times.is_monotonic_increasing and times.is_unique):
        raise ModelError(f"The table must be indexed by increasing times, in seconds. {advice}")
    for name, column in table.items():
        if column.dtype.kind not in "fiu" or np.isinf(column).any():
            raise ModelError(f"The column {name} must hold finite numbers, or NaN for gaps.")
    return table.astype(float)
