"""The solver's own time loop, cut into the functions that an FMU calls.

When an input changes, the run goes on as ``simulate(changed_model, ..., start=run.final)`` would.
Each function takes the host's `values`; the `span`, which is the time of the latest start and the
length of the whole run; and the `origin`, which is the motion that this start took up from.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.paths import with_children
from jaxmbd.core.vectors import Array, join
from jaxmbd.export.assembly import blank_motion
from jaxmbd.export.c_function import CFunction, c_function, refusing
from jaxmbd.export.fmi.variables import Settable
from jaxmbd.export.jaxprs import specialised
from jaxmbd.kernel.graph import UnsupportedError
from jaxmbd.kernel.recurrence import Cursor, Steps
from jaxmbd.solve.request import Request, plan
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.state import State
from jaxmbd.solve.status import Ending, Fault, Names, Status
from jaxmbd.system.close_ups import about_connection
from jaxmbd.system.layout import Motion
from jaxmbd.system.model import Model
from jaxmbd.system.signals import signal_values

OUT_OF_STEPS = -1  # a status of the FMU's own, since it counts steps afresh in each call
_SUCCESS = Ending(Fault(int(Status.OK), 0, 0.0), 0.0, 0, 0, 0, False)


class Stepping:
    def __init__(
        self, model: Model, settings: Settings, settable: Settable, outputs: Sequence[str]
    ):
        self._model, self._settings, self._settable = model, settings, settable
        self._outputs = outputs
        self._fresh = {"values": settable.values, "span": np.array([0.0, 1.0]), "origin": None}
        self._motion = blank_motion(model)
        self._running = self._fresh | ({"origin": self._motion} if settable.inputs else {})
        self._system = specialised(lambda *a: self._request(*a).system(), *self._running.values())
        measured = jax.eval_shape(self._measure, *self._running.values(), self._motion, 0.0)
        self.output_shapes = {n: x.shape for n, x in zip(outputs, measured["outputs"], strict=True)}

    def functions(self) -> tuple[dict[str, CFunction], Names]:
        """By name, with what the number of a fault's culprit refers to."""
        fresh, names = self._steps(self._fresh)
        restarts = bool(self._settable.inputs)
        running = self._steps(self._running)[0] if restarts else fresh
        cursor = _zeros(jax.eval_shape(lambda *a: _begun(running(*a)), *self._running.values()))

        def assemble(*given: Any) -> dict[str, Any]:
            results = _started(fresh, *given)
            return results | {"cursor": None} if restarts else results

        def advance(values: Any, span: Array, origin: Any, before: Cursor, target: Array) -> Any:
            limit = self._settable.applied(self._model, values)[1]["max_steps"]
            return _advanced(running(values, span, origin), before, target, limit)

        time = np.zeros(())
        wanted: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
            "measure": (self._measure, self._running | {"motion": self._motion, "elapsed": time}),
            "advance": (advance, self._running | {"before": cursor, "target": time}),
            "assemble": (assemble, self._fresh),
        }
        if restarts:
            wanted["restart"] = (functools.partial(_started, running), self._running)
        with refusing(self._culprit):
            return {name: c_function(name, *how) for name, how in wanted.items()}, names

    def _request(self, values: list[Array], span: Array, origin: Motion | None) -> Request:
        model, solver = self._settable.applied(self._model, values)
        # A co-simulation may go on for ever, so `_advanced` counts the steps of each call instead.
        solver["max_steps"] = jnp.where(solver["max_steps"] > 0, 1e300, solver["max_steps"])
        start = origin and State(model, span[0], origin, None, _SUCCESS, Names((), ()))
        times = join([span[0], span[0] + span[1]])
        # For XLA, so that no kernel is folded: only the trace is wanted.
        return Request(model, times, with_children(self._settings, solver), start, (), "xla")

    def _steps(self, examples: dict[str, Any]) -> tuple[Callable[..., Steps], Names]:
        planned = specialised(lambda *a: plan(self._request(*a), False), *examples.values())

        def steps(*given: Any) -> Steps:
            course = planned(*given).course
            return course.program.rebuild(course.operands)

        return steps, jax.eval_shape(planned, *examples.values()).names

    def _measure(self, values: Any, span: Array, origin: Any, motion: Motion, elapsed: Any) -> Any:
        system = self._system(values, span, origin)
        return {"outputs": signal_values(system, motion, elapsed, self._outputs)}

    def _culprit(self) -> str:
        """The first part that cannot be printed by itself."""

        def alone(name: str, values: Any, span: Array, origin: Any, motion: Motion) -> Any:
            near, moving, alias = about_connection(self._system(values, span, origin), name, motion)
            errors = near.velocity_errors(moving.position, moving.velocity, span[0])
            own = near.by_connection(errors, near.layout.constraints)[alias]
            return {"results": (own, near.respond(moving, span[0])[alias], near.model[alias])}

        for name in self._model.connections:
            examples = self._running | {"motion": self._motion}
            try:
                pruned = specialised(functools.partial(alone, name), *examples.values())
                c_function("alone", pruned, examples)
            except UnsupportedError:
                return name
        return "The model"


def _zeros(kinds: Any) -> Any:
    return jax.tree.map(lambda kind: np.zeros(kind.shape, kind.dtype), kinds)


def _begun(steps: Steps) -> Cursor:
    return steps.begin(*steps.start())


def _started(steps_of: Callable[..., Steps], *given: Any) -> dict[str, Any]:
    steps = steps_of(*given)
    return _results(steps, _begun(steps), jnp.zeros(()), False)


def _advanced(steps: Steps, before: Cursor, target: Array, max_steps: Array) -> dict[str, Any]:
    steps = steps._replace(targets=join([0.0, target]))
    cursor = lax.while_loop(
        lambda cursor: steps.is_running(cursor) & (cursor.attempts < max_steps),
        lambda cursor: steps.take(cursor._replace(row=jnp.int64(1)))[0],
        steps.begin(before.state, before.control, before.alive),
    )
    return _results(steps, cursor, target, steps.is_running(cursor))


def _results(steps: Steps, cursor: Cursor, target: Array, is_unfinished: Any) -> dict[str, Any]:
    """`fault` holds the status, the culprit, the amount and the time."""

    def explained() -> Array:
        ending = steps.conclude(cursor.state, cursor.control, target)
        status = jnp.where(is_unfinished, OUT_OF_STEPS, ending.fault.status)
        return join([status, *ending.fault[1:], ending.time])

    fault = lax.cond(cursor.alive & ~jnp.bool_(is_unfinished), lambda: jnp.zeros(4), explained)
    return {"motion": cursor.state[0].motion, "cursor": cursor, "fault": fault}
