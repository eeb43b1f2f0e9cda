"""A run repeated so as to see every internal step, as NumPy arrays."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import Array
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.contacts import Gaps
from jaxmbd.solve.request import Request, plan
from jaxmbd.system.layout import Motion
from jaxmbd.system.signals import signal_values


class StepLog(NamedTuple):
    """One row for the start, and one for each step."""

    elapsed: Any
    kinetic_energy: Any
    gaps: dict[str, Gaps]  # of the connections that can strike, with a column for each place
    normal_forces: dict[str, Any]  # likewise
    tracked: dict[str, Any]  # the signals whose peaks are tracked
    violations: dict[str, Any]  # the largest constraint error of each connection that has any
    last_position: Any = None

    @classmethod
    def of(cls, request: Request, purpose: str) -> "StepLog":
        if not is_plain_call() or request.times.ndim > 1:
            raise ModelError(
                f"{purpose} works on one run, outside any JAX transform. Take run i from a batch "
                "with jax.tree.map(lambda leaf: leaf[i], runs)."
            )
        pieces = []
        for (sample, memory), count in plan(request, False).course.states():
            columns, layout = jax.tree.flatten(_probe(request, sample.motion, memory.time))
            pieces.append([np.asarray(column)[:count] for column in columns])
            if count:
                last_position = np.asarray(sample.motion.position)[count - 1]
        log = jax.tree.unflatten(layout, map(np.concatenate, zip(*pieces, strict=True)))
        return log._replace(last_position=last_position)


@jax.jit
def _probe(request: Request, motion: Motion, elapsed: Array) -> StepLog:
    system, names = request.system(), request.peak_names()

    def at_instant(motion: Motion, time: Array) -> StepLog:
        depths, rates = (
            system.by_connection(x, system.layout.contacts) for x in Gaps.of(system, motion)
        )
        errors = system.position_errors(motion.position, time)
        by_part = system.by_connection(jnp.abs(errors), system.layout.constraints)
        return StepLog(
            time,
            system.kinetic_energy(motion),
            {name: Gaps(own, rates[name]) for name, own in depths.items() if len(own)},
            {
                name: signal_values(system, motion, time, [f"{name}.normal_forces"])[0]
                for name, own in depths.items()
                if len(own)
            },
            dict(zip(names, signal_values(system, motion, time, names), strict=True)),
            {name: own.max() for name, own in by_part.items() if len(own)},
        )

    return jax.vmap(at_instant)(motion, elapsed)
