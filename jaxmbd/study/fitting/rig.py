"""The model with its sensors, as a function from coordinates to what one window would record."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.paths import with_children
from jaxmbd.core.vectors import Array, join
from jaxmbd.kernel.program import Backend
from jaxmbd.solve.integrator import Integrator
from jaxmbd.solve.request import Plan
from jaxmbd.solve.settings import DEFAULT_MAX_STEP, Settings
from jaxmbd.solve.status import Ending, Names
from jaxmbd.solve.stepper import Stepper
from jaxmbd.solve.validity import validity
from jaxmbd.study.fitting.parameters import Parameters, Setup
from jaxmbd.study.fitting.recording import Recording
from jaxmbd.study.fitting.starts import Freedom
from jaxmbd.study.refining import finer_options
from jaxmbd.system.building import system_of

_ROUGH_TOLERANCE = 1e-5


class Order(NamedTuple):
    """One run to make. In a batch, each field has the batch's axis."""

    coordinates: Any  # of the parameters, then of the start
    changes: dict[str, Any]  # to the model, for this window
    times: Any  # padded by repeating the last
    interval: Any  # between samples
    rows: Any  # how many of the times are wanted
    max_steps: Any


class Reading(eqx.Module):
    values: Array  # a row for each time, and a column for each signal; NaN once the run has ended
    ending: Ending
    names: Names = eqx.field(static=True)


class Rig(eqx.Module):
    setup: Setup
    parameters: Parameters
    settings: Settings
    signals: tuple[str, ...] = eqx.field(static=True)
    # For each signal, the first that has the same delay. Those share a run.
    clocks: tuple[str, ...] = eqx.field(static=True)
    freedom: Freedom | None = eqx.field(static=True)
    backend: Backend | None = eqx.field(static=True)

    def read(self, order: Order) -> Reading:
        shared, local = jnp.split(order.coordinates, [len(self.parameters)])
        setup = self.parameters.applied(self.setup.with_values(order.changes), shared)
        sensors, clocks = setup.sensors, list(dict.fromkeys(self.clocks))

        def run(delay: Array) -> Reading:
            elapsed = order.times - order.times[0] - delay
            planned = self._plan(setup, order, local, join([0, jnp.where(elapsed > 0, elapsed, 0)]))
            march = planned.course.run()
            return Reading(march.samples[1:], march.summary, planned.names)

        runs = jax.vmap(run)(jnp.stack([sensors[clock].delay for clock in clocks]))
        columns = [
            sensors[name].gain * runs.values[clocks.index(clock), :, column] + sensors[name].bias
            for column, (name, clock) in enumerate(zip(self.signals, self.clocks, strict=True))
        ]
        worst = jnp.argmax(runs.ending.fault.status)
        ending = jax.tree.map(lambda leaf: leaf[worst], runs.ending._replace(experience=None))
        return Reading(jnp.stack(columns, axis=1), ending, runs.names)

    @jax.jit
    def _plan(self, setup: Setup, order: Order, local: Array, targets: Array) -> Plan:
        changes = {"max_steps": jnp.minimum(self.settings.max_steps, order.max_steps)}
        if self.settings.step is None:
            longest = self.settings.max_step
            longest = DEFAULT_MAX_STEP * targets[-1] if longest is None else longest
            limits = [sensor.longest_step() for sensor in setup.sensors.values()]
            changes["max_step"] = jnp.min(join([longest, *limits]))
        settings = with_children(self.settings, changes)
        system, departure = system_of(setup.model, order.times[0]), None
        if self.freedom is not None:
            system = system.as_running()
            departure = self.freedom.departure(system, local, order.interval)
        rules, are_valid = validity(setup.model, {}, settings)
        stepper = Stepper(system, settings, targets[-1], None, None)
        integrator = Integrator(stepper, None, are_valid, jnp.bool_(False), departure)
        sensors = {name: setup.sensors[name] for name in self.signals}
        recording = Recording(integrator, sensors, order.rows)
        return Plan.of(recording, targets, self.backend, Names(setup.model.names, rules))

    @jax.jit
    def linearised(self, orders: Order) -> tuple[Reading, Array]:
        """A batch of readings, with their Jacobians by the coordinates."""

        def one(order: Order) -> tuple[Reading, Array]:
            def values(coordinates: Array) -> tuple[Array, Reading]:
                reading = self.read(order._replace(coordinates=coordinates))
                return reading.values, reading

            return jax.jacfwd(values, has_aux=True)(order.coordinates)[::-1]

        return jax.vmap(one)(orders)

    @property
    def local_size(self) -> int:
        return 0 if self.freedom is None else self.freedom.size

    def refined(self, interval: float) -> "Rig":
        """`interval` is the time between samples."""
        return self._with(**finer_options(self.settings.step, self.settings.tolerance, interval))

    def roughened(self) -> "Rig":
        """Quicker, for where only the broad shape of the signals matters."""
        if self.settings.tolerance is None:
            return self
        return self._with(tolerance=np.maximum(self.settings.tolerance, _ROUGH_TOLERANCE))

    def _with(self, **options: Any) -> "Rig":
        settings = with_children(self.settings, jax.tree.map(np.asarray, options))
        return with_children(self, {"settings": settings})
