"""Sections along a row of values, each starting from where the one before ended."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.paths import with_children
from jaxmbd.core.vectors import join, length
from jaxmbd.solve.assembly import Departure, assemble_position
from jaxmbd.solve.simulate import simulate
from jaxmbd.solve.state import State
from jaxmbd.study.turns import SectionTimes, period_of
from jaxmbd.system.model import Model

_logger = logging.getLogger("jaxmbd")


def continued_sections(
    model: Model,
    path: str,
    values: np.ndarray,
    times: SectionTimes,
    signal: str,
    *,
    start: State | None = None,
    progress: bool = True,
    throw: bool = True,
    **options: Any,
) -> np.ndarray:
    """A row for each value. After a failure, the next goes on from the last that succeeded."""
    from tqdm import tqdm

    # Each run ends after whole turns and the clock is set back, so a new period keeps the phase.
    clock, rows = np.zeros(()) if start is None else start.time, []
    for value in tqdm(values, "continuation", leave=False, disable=not progress):
        own = model.replace({path: value})
        ending = (times.skip + times.turns + 1) * period_of(own, times.period)
        begin = start and _carried(with_children(start, {"time": clock}), own)
        run = simulate(own, clock + join([times(own), ending]), start=begin, throw=False, **options)
        rows.append(run[signal][1:-1] * np.where(run.ok, 1, np.nan))
        if run.ok:
            start = run.final
        elif throw:
            _logger.warning("With %s = %g the section is NaN: %s", path, value, run.message)
    return np.array(rows)


@jax.jit
def _carried(state: State, model: Model) -> State:
    """With each loose joint as deep in its wall as it was, or as far across its play.

    The old positions in a new clearance or link would strike a blow that could change the branch.
    """
    old, system = state.system_of(state.model, state.time), state.system_of(model, state.time)
    position, plays = state._motion.position, []
    offsets = old.offsets(position)
    for name, part in old.model.connections.items():
        if len(play := part.start_errors(offsets[name])):
            widening = system.model[name].play() - part.play()
            plays.append(play * (1 + widening / jnp.maximum(length(play), part.play())))
    if not plays:
        return state
    none = jnp.zeros(0)
    departure = Departure(np.zeros(0, int), none, none, join(plays), none)
    position = assemble_position(system, position, departure)[0]
    return with_children(state, {"_motion": state._motion._replace(position=position)})
