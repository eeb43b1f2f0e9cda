"""How runs, states and modes print."""

from typing import Any

import jax
import numpy as np

from jaxmbd.core.frames import PLANAR
from jaxmbd.core.printing import MOST_ROWS, brief, table
from jaxmbd.core.protocols import Mesh
from jaxmbd.core.quantities import is_traced
from jaxmbd.core.units import signal_unit
from jaxmbd.core.vectors import Array
from jaxmbd.system.building import system_of
from jaxmbd.system.layout import Motion
from jaxmbd.system.model import Model
from jaxmbd.system.signals import signal_values


def of_run(run: Any, tracked: list[str]) -> str:
    if not _has_values(run):
        return "Run, without values"
    times, stats = np.asarray(run.times), run.stats
    title = (
        f"{_verdict(run)}\n{times.shape[-1]} times from {times.min():g} to {times.max():g} s, "
        f"in {np.sum(stats.steps)} steps on the {stats.backend} back end"
    )

    def row(name: str) -> tuple[str, ...]:
        return name, brief(run.peak(name)), signal_unit(name) or ""

    return table(title, ("signal", "peak", "unit"), tracked if np.any(run.ok) else [], row)


def of_state(state: Any, motion: Motion) -> str:
    if not _has_values(state):
        return "State, without values"
    if state.time.ndim or not state.ok:
        return _verdict(state)
    outlines, bodies = state.model.outlines, []
    for name in state.model.bodies:  # a rod's own frame says little, so its markers stand for it
        markers = outlines[name].marker_names() if isinstance(outlines[name], Mesh) else ()
        bodies += [f"{name}.{marker}" for marker in markers] or [name]
    columns = ("x", "y", "angle") if state.model.space == PLANAR else ("x", "y", "z")
    names = tuple(f"{body}.{column}" for body in bodies[:MOST_ROWS] for column in columns)
    # Rounded, so that a joint's residual does not show as a displacement.
    values = np.round(_signals(state.model, state.time, motion, names), 12)
    cells = dict(zip(bodies, values.reshape(-1, 3), strict=False))
    headings = ["body", *(f"{column} ({signal_unit(f'body.{column}')})" for column in columns)]
    title = f"{_verdict(state)}, at {float(state.time):g} s"
    return table(title, headings, bodies, lambda body: (body, *map(brief, cells[body])))


def of_modes(modes: Any) -> str:
    if not _has_values(modes):
        return "Modes, without values"
    frequencies, ratios = np.asarray(modes.frequencies), np.asarray(modes.damping_ratios)

    def row(mode: int) -> tuple[str, ...]:
        return str(mode), brief(frequencies[..., mode]), brief(ratios[..., mode])

    headings = ("mode", "frequency (Hz)", "damping ratio")
    return table("Modes", headings, range(frequencies.shape[-1]), row)


def _has_values(result: Any) -> bool:
    """JAX also makes copies whose leaves are tracers, shapes or anything else."""
    leaves = jax.tree.leaves(result)
    kinds = (jax.Array, np.ndarray, np.generic, int, float)
    return bool(leaves) and all(isinstance(x, kinds) and not is_traced(x) for x in leaves)


def _verdict(outcome: Any) -> str:
    kind, ok = type(outcome).__name__, np.asarray(outcome.ok)
    if ok.ndim:
        kind = f"Batch of {' x '.join(map(str, ok.shape))} {kind.lower()}s"
    return f"{kind}: ok" if ok.all() else f"{kind}: failed. {outcome.message}"


@jax.jit(static_argnames="names")
def _signals(model: Model, time: Array, motion: Motion, names: tuple[str, ...]) -> list[Array]:
    return signal_values(system_of(model, time, motion.position), motion, 0 * time, names)
