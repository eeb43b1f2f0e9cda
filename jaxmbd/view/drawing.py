"""`draw`: a mechanism, with close-ups of its loose joints beside it and signals below."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense, positive
from jaxmbd.solve.run import Run
from jaxmbd.solve.state import State
from jaxmbd.system.model import Model
from jaxmbd.view.closeups import HAVE_CLOSEUPS, Closeup
from jaxmbd.view.figures import blank, label
from jaxmbd.view.poses import poses_of, starting_position
from jaxmbd.view.stage import Stage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CLOSEUPS = 6


class Drawing:
    """A figure that `show` moves to any of the `positions`."""

    def __init__(
        self, model: Model, positions: Any, times: Any, curves: dict[str, Any], magnify: float
    ):
        poses, magnify = poses_of(model, positions), positive(magnify, "magnify")
        loose = [name for name, part in model.outlines.items() if isinstance(part, HAVE_CLOSEUPS)]
        loose, self.times = loose[:MOST_CLOSEUPS], times
        heights = [4.2, *[1.4] * len(curves)]
        self.figure = figure = blank((8, sum(heights)))
        rows: Any = figure.add_gridspec(len(heights), height_ratios=heights)
        place, self._closeups = rows[0], []
        if loose:
            columns = 1 + (len(loose) > 3)
            place, side = rows[0].subgridspec(1, 2, width_ratios=(3, columns))
            cells = side.subgridspec(-(-len(loose) // columns), columns)
            for name, cell in zip(loose, cells, strict=False):
                self._closeups.append(Closeup(figure.add_subplot(cell), name, model[name], poses))
        self._stage, self._cursors = Stage(figure, place, model, poses, magnify), []
        for row, (name, curve) in enumerate(curves.items(), 1):
            panel = figure.add_subplot(rows[row])
            panel.plot(*curve, linewidth=1)
            panel.set_xlabel("time (s)" if row == len(curves) else "")
            panel.set_title(label(name), loc="left", fontsize=9)
            panel.grid(alpha=0.3)
            panel.margins(x=0)
            self._cursors.append(panel.axvline(times[0], color="0.2", linewidth=1))
        # Names are placed on the page, so they need its layout.
        self._title(0)
        figure.draw_without_rendering()
        self.show(0)

    @classmethod
    def of_run(cls, run: Run, rows: Dense, signals: Iterable[str], magnify: float) -> "Drawing":
        times, names = np.asarray(run.times), [signals] if isinstance(signals, str) else signals
        curves = {n: (times, np.asarray(run[n]).reshape(len(times), -1)) for n in names}
        return cls(run.model, _positions(run)[rows], times[rows], curves, magnify)

    def show(self, index: int) -> None:
        self._stage.show(index)
        for closeup in self._closeups:
            closeup.show(index)
        for cursor in self._cursors:
            cursor.set_xdata([self.times[index]] * 2)
        self._title(index)

    def _title(self, index: int) -> None:
        if self.times is not None:
            self._stage.panel.set_title(f"t = {self.times[index]:.4g} s", loc="left", fontsize=9)


def draw(
    subject: Model | Run | State,
    *,
    time: float | None = None,
    signals: Iterable[str] = (),
    magnify: float = 1.0,
    assembled: bool = True,
) -> "Figure":
    """Draw a model as assembled, a state, or one instant of a run, with the parts named.

    Each loose pin, ball or slider gets a close-up with its play magnified, red while it touches.

    Args:
        time: Of a run; the nearest output time is taken. By default the last that it reached.
        signals: Of a run, to plot below the mechanism.
        magnify: A factor on the deformation of flexible bodies.
        assembled: If false, a model's bodies are shown where they were placed. That helps to find
            out why a loop does not close.
    """
    if isinstance(subject, Run):
        times = times_reached(subject)
        if time is not None and not times[0] <= time <= times[-1]:
            raise ModelError(f"time is {time}, but the run covers {times[0]:g} to {times[-1]:g} s.")
        row = len(times) - 1 if time is None else abs(times - time).argmin()
        return Drawing.of_run(subject, np.array([row]), signals, magnify).figure
    if not isinstance(subject, Model | State):
        raise ModelError(f"draw needs a model, a run or a state, not a {type(subject).__name__}.")
    if time is not None or signals:
        raise ModelError("Only a run has times and signals to draw. Simulate the model first.")
    if isinstance(subject, Model):
        position = starting_position(subject, bool(assembled))
        return Drawing(subject, position[None], None, {}, magnify).figure
    _check_single(subject)
    subject.raise_if_failed()
    return Drawing(subject.model, subject._motion.position[None], None, {}, magnify).figure


def times_reached(run: Run) -> Dense:
    """A failed run is worth seeing up to its failure."""
    _check_single(run)
    times = np.asarray(run.times)[np.isfinite(_positions(run)).all(axis=1)]
    if not len(times):
        run.raise_if_failed()
    return times


def _positions(run: Run) -> Dense:
    return np.asarray(run._march.samples.motion.position)


def _check_single(outcome: Run | State) -> None:
    if isinstance(outcome.status, jax.core.Tracer):
        raise ModelError("A picture needs concrete values, so draw it outside JAX transforms.")
    if outcome.status.ndim:
        raise ModelError("This is a batch. Pick one with jax.tree.map(lambda x: x[0], batch).")
