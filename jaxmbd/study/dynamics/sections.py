"""Signals once a turn: a Poincare section, and a bifurcation diagram of many."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmbd.core.conversion import as_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.core.paths import with_children
from jaxmbd.core.quantities import declaration_at
from jaxmbd.core.vectors import Array, join
from jaxmbd.solve.run import Run
from jaxmbd.solve.simulate import simulate
from jaxmbd.solve.state import State
from jaxmbd.study.dynamics.turns import check_counts, period_of
from jaxmbd.study.sweeping.cases import Cases
from jaxmbd.study.sweeping.sweep import sweep
from jaxmbd.system.model import Model
from jaxmbd.view import dynamics as view

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROUNDING = 1e-9
_WAYS = {"up": ["up"], "down": ["down"], "both": ["up", "down"]}


@dataclasses.dataclass(frozen=True)
class Section:
    """``section["wristpin.ex"]`` is any signal, once in each turn."""

    run: Run = dataclasses.field(repr=False)

    def __getitem__(self, signal: str) -> Array:
        return self.run[signal][1:]

    def distinct(self, signal: str, *, resolution: float | None = None) -> int:
        """How many different values a signal takes: 1 if it repeats each turn, 2 every other.

        Args:
            resolution: In the signal's unit. By default, a thousandth of its largest magnitude.
        """
        values = np.sort(self[signal])
        gap = 1e-3 * np.abs(values).max() + _ROUNDING if resolution is None else resolution
        count, edge = 0, -np.inf
        for value in values:
            count, edge = (count + 1, value + gap) if value > edge else (count, edge)
        return count

    def plot(self, across: str, up: str) -> "Figure":
        return view.section(across, self[across], up, self[up])


@dataclasses.dataclass(frozen=True)
class Bifurcation:
    """`points` has a table for each way of starting, with a row for each of `values`."""

    path: str
    unit: str
    signal: str
    values: np.ndarray
    points: dict[str, np.ndarray]

    def plot(self) -> "Figure":
        return view.bifurcation(self.path, self.unit, self.values, self.signal, self.points)


@dataclasses.dataclass(frozen=True)
class _SectionTimes:
    turns: int
    skip: int
    phase: float
    period: Any

    def __call__(self, model: Model) -> Array:
        check_counts(1, turns=self.turns)
        check_counts(0, skip=self.skip)
        if not (np.ndim(self.phase) == 0 and np.isfinite(self.phase)):
            raise ModelError(f"phase must be an angle in radians, not {self.phase!r}.")
        share = self.phase / (2 * np.pi) % 1 or 1
        return join([0, self.skip + share + np.arange(self.turns)]) * period_of(model, self.period)


def poincare(
    model: Model,
    *,
    turns: int = 200,
    skip: int = 50,
    phase: float = 0.0,
    period: Any = None,
    **options: Any,
) -> Section:
    """The state at one point of each of `turns` turns, after `skip` of them have let it settle.

    Steps land on the section, so nothing is interpolated.

    Args:
        phase: How far into the turn, in radians from the start.
        period: In seconds, or a function of the model. By default, a turn of its motor.
        options: For the solver, as in `simulate`.
    """
    start = options.get("start")
    times = _SectionTimes(turns, skip, phase, period)(model)
    return Section(simulate(model, times + getattr(start, "time", 0), **options))


def bifurcation(
    model: Model,
    path: str,
    values: Sequence[float],
    signal: str,
    *,
    continuation: str | None = None,
    turns: int = 50,
    skip: int = 50,
    phase: float = 0.0,
    period: Any = None,
    **options: Any,
) -> Bifurcation:
    """The Poincare section of `signal` at each of `values`. A failed run gives NaN.

    Args:
        continuation: By default every run starts as the model does, and they go through `sweep`.
            With ``"up"``, ``"down"`` or ``"both"``, each starts where the one before ended, which
            shows hysteresis.
        options: For `sweep`, or with continuation for `simulate`. The rest are as in `poincare`.
    """
    times, column = _SectionTimes(turns, skip, phase, period), as_float64(values, "values")
    if Cases.of(model, {path: column}).shape != column.shape:
        raise ModelError(f"{path} must be a single number.")
    if continuation is None:
        grid = sweep(model, {path: column}, times, lambda run: Section(run)[signal], **options)
        points = {"independent": grid["measure"].to_numpy()}
    elif continuation in _WAYS:
        order, start, points = np.argsort(column), options.pop("start", None), {}
        for way in _WAYS[continuation]:
            points[way] = np.full((len(column), turns), np.nan)
            for number in order[:: 1 if way == "up" else -1]:
                own = model.replace({path: column[number]})
                points[way][number], start = _continued(own, times, signal, start, options)
    else:
        raise ModelError(
            f"continuation must be 'up', 'down', 'both' or None, not {continuation!r}."
        )
    declaration = declaration_at(model.contents, path)
    return Bifurcation(path, declaration.unit if declaration else "", signal, column, points)


def _continued(
    model: Model, times: _SectionTimes, signal: str, start: State | None, options: Any
) -> tuple[Array, State | None]:
    """It ends after whole turns and sets the clock back, so a new period keeps the phase."""
    ending = (times.skip + times.turns + 1) * period_of(model, times.period)
    start = start and with_children(start, {"time": np.zeros(())})
    run = simulate(
        model, join([times(model), ending]), **options | {"start": start, "throw": False}
    )
    return run[signal][1:-1] * np.where(run.ok, 1, np.nan), run.final if run.ok else None
