"""Signals against time, or against another signal."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.units import signal_unit
from jaxmbd.solve.run import Run
from jaxmbd.view.figures import label, time_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def plot(run: Run, *signals: str, against: str | None = None, fold: bool = False) -> "Figure":
    """Draw each signal, one above the other. A batch gives one line for each run.

    Args:
        against: A signal for the horizontal axis, in place of time. An angle is shown in degrees.
        fold: Whether to lay the turns of that angle over each other, from 0 to 360 degrees.
    """
    if not isinstance(run, Run):
        raise ModelError(f"plot needs a run, not a {type(run).__name__}. mb.draw shows a model.")
    if not signals:
        raise ModelError('Name at least one signal to plot, as in plot(run, "slider.x").')
    across, heading = _abscissa(run, against, fold)
    curves = [np.asarray(run[signal]).reshape(*across.shape, -1) for signal in signals]
    figure, panels = time_panels([2] * len(signals))
    for panel, signal, values in zip(panels, signals, curves, strict=True):
        for own_across, own_values in zip(across, values, strict=True):
            line = _folded(own_across, own_values) if fold else (own_across, own_values)
            panel.plot(*line, linewidth=1)
        panel.set_ylabel(label(signal))
    panels[-1].set_xlabel(heading)
    if fold:
        panels[-1].set(xlim=(0, 360), xticks=range(0, 361, 45))
    return figure


def _abscissa(run: Run, against: str | None, fold: bool) -> tuple[np.ndarray, str]:
    """With a row for each run, and its heading."""
    values = np.asarray(run.times if against is None else run[against])
    if values.shape != run.times.shape:
        raise ModelError(f"against must have one number at each time, but {against} is an array.")
    rows = values.reshape(-1, values.shape[-1])
    if against is not None and signal_unit(against) == "rad":
        return np.degrees(rows), label(against, "°")
    if fold:
        raise ModelError('fold needs an angle to plot against, as in against="crank.angle".')
    return rows, "time (s)" if against is None else label(against)


def _folded(degrees: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a gap between turns, so that no line flies back across the panel."""
    turns, within = np.divmod(degrees, 360)
    breaks = np.flatnonzero(np.diff(turns)) + 1
    return np.insert(within, breaks, np.nan), np.insert(values, breaks, np.nan, axis=0)


def plot_overlay(
    measured: "DataFrame",
    predicted: "DataFrame",
    names: tuple[str, str, str] = ("measured", "fitted", "residual"),
) -> "Figure":
    """Draw each column of both tables, above their difference. `names` labels the three."""
    figure, panels = time_panels([2, 1] * len(measured.columns))
    for signal, upper, lower in zip(measured, panels[::2], panels[1::2], strict=True):
        data, model = measured[signal].dropna(), predicted[signal].dropna()
        upper.plot(data, ".", color="0.6", markersize=3, label=names[0])
        upper.plot(model, linewidth=1, label=names[1])
        lower.plot(data - model, color="0.3", linewidth=0.6)
        upper.set_ylabel(label(str(signal)))
        lower.set_ylabel(names[2])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
