"""All that decides a run. Runs are deterministic, so a report can repeat one to look closer."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import Array
from jaxmbd.kernel.course import Course
from jaxmbd.kernel.graph import UnsupportedError
from jaxmbd.kernel.program import Backend
from jaxmbd.kernel.recurrence import Recurrence
from jaxmbd.solve.integrator import Integrator
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.state import State
from jaxmbd.solve.status import Names
from jaxmbd.solve.stepper import Stepper
from jaxmbd.solve.validity import START_OK_RULE, validity
from jaxmbd.system.building import system_of
from jaxmbd.system.equations import System
from jaxmbd.system.layout import PEAKS
from jaxmbd.system.model import Model
from jaxmbd.system.signals import tracked_signals

TIMES_RULE = "times must be finite and increasing"
START_RULE = "times must begin at the time of `start`"


class Plan(eqx.Module):
    course: Course
    names: Names = eqx.field(static=True)

    @classmethod
    def of(
        cls, loop: Recurrence, targets: Array, backend: Backend | None, names: Names, **options: Any
    ) -> "Plan":
        if backend not in (None, "native", "xla"):
            raise ModelError(f"backend must be 'native' or 'xla', not {backend!r}.")
        course = Course.of(loop, targets, backend=backend, **options)
        try:
            course.backend  # noqa: B018
        except UnsupportedError as error:
            raise ModelError(f"{error} Leave out backend='native' to run on XLA.") from None
        return cls(course, names)


class Request(eqx.Module):
    model: Model
    times: Array
    settings: Settings
    start: State | None
    extra_peaks: tuple[str, ...] = eqx.field(static=True)
    backend: Backend | None = eqx.field(static=True)

    def system(self) -> System:
        if self.start is None:
            return system_of(self.model, self.times[0])
        return self.start.system_of(self.model, self.times[0])

    def peak_names(self) -> list[str]:
        return [*dict.fromkeys([*tracked_signals(self.model), *self.extra_peaks])]


@jax.jit(static_argnames="integrands")
def plan(request: Request, should_log: Any, integrands: Callable[..., Array] | None = None) -> Plan:
    """The time loop of a request, with any `integrands` integrated along it."""
    model, times, settings, start = request.model, request.times, request.settings, request.start
    system, elapsed = request.system(), times - times[0]
    known: dict[str, Any] = {
        f"{TIMES_RULE}.": jnp.all(jnp.isfinite(times)) & jnp.all(times[1:] > times[:-1])
    }
    # Listed even without a start, so that every run of a model ends in a state of one structure.
    known[START_OK_RULE] = start is None or start.ok
    known[f"{START_RULE}."] = start is None or starts_on_time(times, start)
    rules, are_valid = validity(model, known, settings)
    names = Names(model.names, rules)
    stepper = Stepper(
        system, settings, elapsed[-1], request.peak_names()[system.layout.size(PEAKS) :], integrands
    )
    resumption = None if start is None else start.resumption(system, model, settings)
    integrator = Integrator(stepper, resumption, are_valid, should_log)
    return Plan.of(integrator, elapsed, request.backend, names, report=names.log_failure)


def starts_on_time(times: Any, start: State) -> Any:
    return abs(times[0] - start.time) <= 1e-12 * (abs(times[0]) + abs(times[-1]))
