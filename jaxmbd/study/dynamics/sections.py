"""Signals once a turn: a Poincare section, and a bifurcation diagram of many."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmbd.core.conversion import as_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.core.printing import fields_table
from jaxmbd.core.quantities import declaration_at
from jaxmbd.core.units import signal_unit
from jaxmbd.core.vectors import Array
from jaxmbd.solve.request import Request
from jaxmbd.solve.run import Run
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.simulate import simulate, times_for
from jaxmbd.study.dynamics.continuation import continued_sections
from jaxmbd.study.sweeping.cases import Cases
from jaxmbd.study.sweeping.sweep import sweep
from jaxmbd.study.turns import SectionTimes
from jaxmbd.system.model import Model
from jaxmbd.view import dynamics as view

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WAYS = {"up": ["up"], "down": ["down"], "both": ["up", "down"]}


@dataclasses.dataclass(frozen=True)
class Section:
    """``section["wristpin.ex"]`` is any signal, once in each turn."""

    run: Run = dataclasses.field(repr=False)

    __repr__ = fields_table

    def __getitem__(self, signal: str) -> Array:
        return self.run[signal][1:]

    def distinct(self, signal: str, *, resolution: float | None = None) -> int:
        """How many different values a signal takes: 1 if it repeats each turn, 2 every other.

        Args:
            resolution: In the signal's unit. By default, a thousandth of the tightest clearance
                for a position, and otherwise of the signal's largest magnitude.
        """
        self.run.raise_if_failed()
        values, gap = np.sort(self[signal]), resolution
        if gap is None:
            scales = _scales(self.run._request)
            sizes = {"m": scales.resolution, "rad": scales.resolution / scales.size}
            gap = 1e-3 * float(sizes.get(signal_unit(signal) or "", np.abs(values).max()))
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

    __repr__ = fields_table

    def plot(self) -> "Figure":
        return view.bifurcation(self.path, self.unit, self.values, self.signal, self.points)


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
    times = times_for(model, SectionTimes(turns, skip, phase, period), options.get("start"))
    return Section(simulate(model, times, **options))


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
    times, column = SectionTimes(turns, skip, phase, period), as_float64(values, "values")
    if Cases.of(model, {path: column}).shape != column.shape:
        raise ModelError(f"{path} must be a single number.")
    if continuation is None:
        grid = sweep(model, {path: column}, times, lambda run: Section(run)[signal], **options)
        points = {"independent": grid["measure"].to_numpy()}
    elif continuation in _WAYS:
        order = np.argsort(column)
        route = np.concatenate([order[:: 1 if way == "up" else -1] for way in _WAYS[continuation]])
        tables = continued_sections(model, path, column[route], times, signal, **options)
        points = {
            way: table[np.argsort(numbers)]
            for way, table, numbers in zip(
                _WAYS[continuation],
                tables.reshape(-1, len(column), turns),
                route.reshape(-1, len(column)),
                strict=True,
            )
        }
    else:
        raise ModelError(
            f"continuation must be 'up', 'down', 'both' or None, not {continuation!r}."
        )
    declaration = declaration_at(model.contents, path)
    return Bifurcation(path, declaration.unit if declaration else "", signal, column, points)


@jax.jit
def _scales(request: Request) -> Scales:
    return Scales.of(request.system())
