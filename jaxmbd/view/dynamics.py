"""Pictures of long-run behaviour."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmbd.view.figures import label, one_panel, verbatim

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 361))
_SQUARE = (5.5, 5.5)


def journal(points: Any, in_contact: Any, touch_downs: Any, clearance: float) -> "Figure":
    figure, panel = one_panel("x (µm)", "y (µm)", _SQUARE)
    wall = 1e6 * clearance * _CIRCLE
    panel.plot(wall.real, wall.imag, "--", color="0.5", linewidth=1, label="clearance")
    panel.plot(*1e6 * points.T, color="C0", linewidth=0.7, label="flight")
    touching = np.where(in_contact[:, None], 1e6 * points, np.nan)
    panel.plot(*touching.T, color="C3", linewidth=1.2, label="contact")
    panel.plot(*1e6 * touch_downs.T, "k.", markersize=5, label="touch-down")
    panel.set_aspect("equal")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def section(across: str, xs: Any, up: str, ys: Any) -> "Figure":
    figure, panel = one_panel(label(across), label(up), _SQUARE)
    panel.plot(xs, ys, ".", markersize=4)
    # With the origin in view, one point does not look like a cloud of rounding errors.
    panel.update_datalim([(0, 0)])
    panel.ticklabel_format(scilimits=(-2, 4))
    return figure


def bifurcation(
    path: str, unit: str, values: Any, signal: str, points: Mapping[str, Any]
) -> "Figure":
    figure, panel = one_panel(label(path, unit), label(signal))
    for way, table in points.items():
        panel.plot(np.repeat(values, table.shape[1]), table.ravel(), ".", markersize=2, label=way)
    if len(points) > 1:
        panel.legend(markerscale=4)
    panel.ticklabel_format(scilimits=(-2, 4))
    return figure


def spectrum(signal: str, orders: Any, amplitudes: Any) -> "Figure":
    figure, panel = one_panel("order (cycles a turn)", f"amplitude of {label(signal)}")
    floor = 1e-5 * np.max(amplitudes) or 1
    panel.vlines(orders, floor, np.maximum(amplitudes, floor), linewidth=1)
    panel.set(yscale="log", ylim=(floor, None))
    return figure


def convergence(turns: Any, estimates: Any, exponent: float, error: float) -> "Figure":
    figure, panel = one_panel("turns", "largest Lyapunov exponent (1/s)")
    panel.axhspan(
        exponent - 2 * error, exponent + 2 * error, alpha=0.2, label="two standard errors"
    )
    panel.plot(turns, estimates, label="estimate so far")
    panel.axhline(0, color="0.3", linewidth=1)
    panel.legend()
    return figure


def multipliers(values: Any) -> "Figure":
    figure, panel = one_panel("real part", "imaginary part", _SQUARE)
    panel.plot(_CIRCLE.real, _CIRCLE.imag, "--", color="0.5", linewidth=1)
    panel.plot(values.real, values.imag, "o")
    panel.set(aspect="equal", title="Floquet multipliers: stable inside the circle")
    return figure


def growth(
    signal: str, times: Any, curves: Mapping[str, Any], horizons: Mapping[str, float]
) -> "Figure":
    figure, panel = one_panel("time (s)", f"{label(signal)} for each e-fold change")
    for path, curve in curves.items():
        (line,) = panel.semilogy(times, np.where(curve > 0, curve, np.nan), label=verbatim(path))
        if horizons[path] < times[-1]:
            panel.axvline(horizons[path], color=line.get_color(), linestyle="--", linewidth=1)
    panel.legend(title="usable up to the dashed line")
    return figure
