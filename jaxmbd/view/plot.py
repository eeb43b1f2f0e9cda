"""Signals against time."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.solve.run import Run
from jaxmbd.view.figures import label, time_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def plot(run: Run, *signals: str) -> "Figure":
    """Draw each signal against time, one above the other. A batch gives one line for each run."""
    if not signals:
        raise ModelError('Name at least one signal to plot, as in plot(run, "slider.x").')
    times = np.asarray(run.times).reshape(-1, run.times.shape[-1])
    curves = [np.asarray(run[signal]).reshape(*times.shape, -1) for signal in signals]
    figure, panels = time_panels([2] * len(signals))
    for panel, signal, values in zip(panels, signals, curves, strict=True):
        for own_times, own_values in zip(times, values, strict=True):
            panel.plot(own_times, own_values, linewidth=1)
        panel.set_ylabel(label(signal))
    return figure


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
