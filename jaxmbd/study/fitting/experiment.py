"""A rig and its windows of data: residuals and Jacobians for many trial points at once."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmbd.core.errors import SimulationError
from jaxmbd.kernel.machine import usable_cores
from jaxmbd.solve.status import Status
from jaxmbd.study.fitting.noise import mean_squares
from jaxmbd.study.fitting.records import Window
from jaxmbd.study.fitting.region import Region
from jaxmbd.study.fitting.rig import Order, Rig

# Each capacity and batch size compiles, so there are few: one for the first rows, one for all.
_SHORT_CAPACITY = 2048
_NUMBERS_PER_CALL = 2**21


class Points(NamedTuple):
    """Trial points, along the first axis."""

    shared: np.ndarray  # the parameters' coordinates
    local: np.ndarray  # those of each window's start

    def take(self, index: Any) -> "Points":
        return Points(self.shared[index], self.local[index])

    def joined(self, other: "Points") -> "Points":
        return Points(*map(np.concatenate, zip(self, other, strict=True)))


class Evaluation(NamedTuple):
    """The axes are point, window, row and signal. A failed run has NaN residuals."""

    residuals: np.ndarray  # model less measurement, and zero where nothing was measured
    jacobian: np.ndarray  # by the shared coordinates, then by the window's own
    steps: np.ndarray  # by point and window

    def take(self, index: Any) -> "Evaluation":
        return Evaluation(*(field[index] for field in self))

    def joined(self, other: "Evaluation") -> "Evaluation":
        return Evaluation(*map(np.concatenate, zip(self, other, strict=True)))

    def first(self, rows: int) -> "Evaluation":
        return Evaluation(self.residuals[:, :, :rows], self.jacobian[:, :, :rows], self.steps)


@dataclasses.dataclass
class Meter:
    """Work is counted in steps times tangents, not in seconds, so that a fit is repeatable."""

    work: float = 0.0
    bar: Any = None

    def add(self, runs: int, work: float) -> None:
        self.work += work
        if self.bar is not None:
            self.bar.update(runs)

    def say(self, stage: str) -> None:
        if self.bar is not None:
            self.bar.set_description_str(stage, refresh=False)


@dataclasses.dataclass(frozen=True)
class Experiment:
    rig: Rig
    region: Region
    windows: list[Window]
    changes: list[dict[str, Any]]  # to the model, for each window
    meter: Meter = dataclasses.field(default_factory=Meter)

    @property
    def rows(self) -> int:
        return max(len(window.times) for window in self.windows)

    def measured(self, rows: int) -> np.ndarray:
        """By window, row and signal, with NaN where there is nothing."""
        table = np.full((len(self.windows), rows, len(self.rig.signals)), np.nan)
        for own, window in zip(table, self.windows, strict=True):
            own[: len(window.times)] = window.measured[:rows]
        return table

    @functools.cached_property
    def variances(self) -> np.ndarray:
        """Of each measured signal."""
        measured = self.measured(self.rows)
        counts = np.maximum(np.isfinite(measured).sum(axis=(0, 1)), 1)
        changes = np.nan_to_num(measured - np.nansum(measured, axis=(0, 1)) / counts)
        return mean_squares(changes[None], measured)[0]

    def only(self, numbers: list[int]) -> "Experiment":
        windows, changes = [self.windows[n] for n in numbers], [self.changes[n] for n in numbers]
        return dataclasses.replace(self, windows=windows, changes=changes)

    def failure(self) -> Exception:
        """Why the guess cannot be simulated."""
        for window in range(len(self.windows)):
            order = self.order(self.guess().take(0), window, self.rows, self.rows, np.inf)
            reading = jax.jit(Rig.read)(self.rig, order)
            if reading.ending.fault.status != Status.OK:
                return reading.names.error(reading.ending)
        return SimulationError("A derivative of the guess's signals is NaN. Check your own laws.")

    def guess(self) -> Points:
        local = np.zeros((1, len(self.windows), self.rig.local_size))
        return Points(np.zeros((1, len(self.rig.parameters))), local)

    def evaluate(self, points: Points, rows: int, max_steps: Any = np.inf) -> Evaluation:
        """Over the first `rows` of each window."""
        capacity = _SHORT_CAPACITY
        while capacity <= (self.rows if rows >= _SHORT_CAPACITY else 0):
            capacity *= 2
        width = len(self.rig.signals) * (1 + points.shared.shape[1] + self.rig.local_size)
        batch = int(np.clip(_NUMBERS_PER_CALL // (capacity * width), 2, 8 * max(usable_cores(), 2)))
        shape = points.local.shape[:2]
        pairs, limits = list(np.ndindex(shape)), np.broadcast_to(max_steps, shape)
        pieces = []
        for first in range(0, len(pairs), batch):
            orders = [
                self.order(points.take(point), window, capacity, rows, limits[point, window])
                for point, window in pairs[first : first + batch]
            ]
            count, idle = len(orders), orders[0]._replace(rows=np.float64(0))
            reading, jacobian = self.rig.linearised(stacked(orders + [idle] * (batch - count)))
            steps = np.asarray(reading.ending.steps) + np.asarray(reading.ending.rejected_steps)
            tables = (
                np.asarray(table)[:count, :rows].copy() for table in (reading.values, jacobian)
            )
            pieces.append((*tables, steps[:count]))
        values, jacobian, steps = (
            np.concatenate(parts).reshape(*shape, *parts[0].shape[1:])
            for parts in zip(*pieces, strict=True)
        )
        self.meter.add(len(pairs), float(steps.sum()) * (1 + jacobian.shape[-1]))
        measured = self.measured(rows)
        residuals, is_missing = values - measured, np.isnan(measured)
        residuals[:, is_missing], jacobian[:, is_missing] = 0, 0
        residuals[~np.isfinite(jacobian).all(axis=(2, 3, 4))] = np.nan
        return Evaluation(residuals, jacobian, steps)

    def order(self, point: Points, window: int, capacity: int, rows: float, limit: Any) -> Order:
        times = self.windows[window].times
        padded = np.full(capacity, times[-1])
        padded[: len(times)] = times[:capacity]
        padded[-1] = times[-1]  # the solver takes its scale of time from the last
        return Order(
            np.concatenate([point.shared, point.local[window]]),
            self.changes[window],
            padded,
            np.float64((times[-1] - times[0]) / (len(times) - 1)),
            np.float64(min(rows, len(times))),
            np.float64(limit),
        )


def stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)
