"""Measured inputs, such as a crank's angle, as tables that a drive can follow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from jaxmbd.core.errors import ModelError
from jaxmbd.core.paths import children
from jaxmbd.core.quantities import declared, scalar
from jaxmbd.laws.time_signals import Table
from jaxmbd.study.fitting.noise import white_level
from jaxmbd.study.fitting.records import Record, Window
from jaxmbd.system.model import Model

DRAWS = 16  # of a drive's errors
_DEGREE = 5
_POINTS_PER_SPAN = 8
_MOTIONS = ("m", "rad", "m/s", "rad/s")  # their noise would be differentiated


def drive_changes(
    model: Model, path: str, records: Sequence[Record], windows: Sequence[Window]
) -> list[tuple[dict[str, Any], np.ndarray]]:
    """For each window, the changes that make the drive at `path` follow its column.

    With them come errors such as the column's noise leaves in the table, one in each column.
    """
    model[path]  # a wrong name is refused with the nearest right one
    owner, _, field = path.rpartition(".")
    part = model[owner or path]
    inputs = {
        name: declaration.unit
        for name, declaration in declared(part).items()
        if ("time",) in declaration.signatures and declaration.shapes is scalar
    }
    if field not in inputs:
        raise ModelError(
            f"{path} cannot follow a measurement. The input of a Motor or an Actuator can, such "
            "as 'motor.angle' or 'actuator.force'."
        )
    cleared = {f"{owner}.{name}": None for name in inputs if children(part)[name] is not None}
    random = np.random.default_rng(list(path.encode()))
    curves = [_curve(record, path, inputs[field], random) for record in records]
    spans = [_span(curves[window.record][0], window) for window in windows]
    size, changes = max(span.stop - span.start for span in spans), []
    for window, span in zip(windows, spans, strict=True):
        times, columns = _padded(size, *(table[span] for table in curves[window.record]))
        changes.append((cleared | {path: Table(times, columns[:, 0])}, columns[:, 1:]))
    return changes


def _curve(
    record: Record, path: str, unit: str, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Times, and columns of which the first has the values and the others their errors."""
    column, ends = record.data[path].dropna(), record.data.index[[0, -1]]
    times, values = column.index.to_numpy(), column.to_numpy()
    if len(times) <= _DEGREE + 1:
        raise ModelError(f"The drive {path} has only {len(times)} values.")
    noise = random.normal(size=(len(times), DRAWS))
    if unit not in _MOTIONS:
        return times, np.column_stack([values, white_level(values, order=4) * noise])
    values = np.unwrap(values) if unit == "rad" else values
    spline = _smoothed(times, values)
    noise *= np.std(spline(times) - values)
    errors = scipy.interpolate.make_lsq_spline(times, noise, spline.t, _DEGREE)
    knots = np.unique(spline.t)
    shares = np.linspace(0, 1, _POINTS_PER_SPAN * len(knots))
    points = np.interp(shares, np.linspace(0, 1, len(knots)), knots)
    # A little beyond the record, for a sensor whose clock runs ahead.
    points = np.unique([ends[0], *points, ends[1] + points[-1] - points[-2]])
    return points, np.column_stack([spline(points), errors(points)])


def _smoothed(times: np.ndarray, values: np.ndarray) -> Any:
    """The least-squares spline whose number of knots is best by the Bayesian criterion."""
    count, best, least = len(times), None, np.inf
    rounding = 1e-14 * np.abs(values).max() + np.finfo(float).tiny
    for spans in np.unique(np.geomspace(1, max(count // 4, 1), 24).astype(int)):
        knots = times[np.linspace(0, count - 1, spans + 1).astype(int)]
        spline = scipy.interpolate.make_lsq_spline(
            times, values, np.pad(knots, _DEGREE, "edge"), _DEGREE
        )
        error = np.std(spline(times) - values) + rounding
        if (score := 2 * count * np.log(error) + spans * np.log(count)) < least:
            best, least = spline, score
    return best


def _span(times: np.ndarray, window: Window) -> slice:
    """With a margin, so that the ends of the table's own spline do not show."""
    begin, end = np.searchsorted(times, window.times[[0, -1]])
    return slice(max(begin - _POINTS_PER_SPAN, 0), min(end + _POINTS_PER_SPAN, len(times)))


def _padded(size: int, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tables of one size share a kernel. The longest intervals are divided to get there."""
    while (missing := size - len(times)) > 0:
        places = np.sort(np.argsort(-np.diff(times), kind="stable")[:missing])
        middles = (times[places] + times[places + 1]) / 2
        between = scipy.interpolate.CubicSpline(times, values)(middles)
        times = np.insert(times, places + 1, middles)
        values = np.insert(values, places + 1, between, axis=0)
    return times, values
