"""Empty figures and their labels. Matplotlib is an extra, so it waits until one is drawn."""

from typing import TYPE_CHECKING, Any

from jaxmbd.core.extras import needing
from jaxmbd.core.units import signal_unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def verbatim(text: str) -> str:
    """Matplotlib would take what lies between two dollar signs for a formula."""
    return text.replace("$", r"\$")


def label(name: str, unit: str | None = None) -> str:
    """With the unit; by default that of the signal of this name."""
    unit = signal_unit(name) if unit is None else unit
    return verbatim(name) + (f" ({unit})".replace("^2", "²") if unit and unit != "1" else "")


def one_panel(across: str, up: str, size: tuple[float, float] = (8, 4.5)) -> tuple["Figure", Any]:
    figure, (panel,) = _figure([1], size)
    panel.set(xlabel=across, ylabel=up)
    return figure, panel


def time_panels(heights: list[int]) -> tuple["Figure", Any]:
    """One above the other, on one time axis."""
    figure, panels = _figure(heights, (8, 1 + sum(heights)))
    panels[-1].set_xlabel("time (s)")
    return figure, panels


def stacked_panels(heights: list[int]) -> tuple["Figure", Any]:
    """One above the other, each with its own axes."""
    return _figure(heights, (8, 1 + sum(heights)), sharex=False)


def blank(size: tuple[float, float]) -> "Figure":
    with needing("matplotlib", "Pictures"):
        from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def _figure(
    heights: list[int], size: tuple[float, float], sharex: bool = True
) -> tuple["Figure", Any]:
    figure = blank(size)
    panels = figure.subplots(len(heights), sharex=sharex, squeeze=False, height_ratios=heights)
    for panel in panels.flat:
        panel.grid(alpha=0.3)
    return figure, panels.ravel()
