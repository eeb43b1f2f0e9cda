"""Signals against time."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.solve.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(run: Run, *signals: str) -> "Figure":
    """Draw each signal against time, one above the other. A batch gives one line for each run."""
    if not signals:
        raise ModelError('Name at least one signal to plot, as in plot(run, "slider.x").')
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Add it with: pip install matplotlib") from error

    times = np.asarray(run.times).reshape(-1, run.times.shape[-1])
    curves = [np.asarray(run[signal]).reshape(*times.shape, -1) for signal in signals]
    size = (8, 1 + 2 * len(signals))
    figure, axes = pyplot.subplots(
        len(signals), sharex=True, squeeze=False, figsize=size, layout="constrained"
    )
    for panel, signal, values in zip(axes[:, 0], signals, curves, strict=True):
        for own_times, own_values in zip(times, values, strict=True):
            panel.plot(own_times, own_values, linewidth=1)
        panel.set_ylabel(signal)
        panel.grid(alpha=0.3)
    axes[-1, 0].set_xlabel("time (s)")
    return figure
