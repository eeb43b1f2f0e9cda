"""A time loop that stores only what the sensors read, and may stop before its last time.

Windows of every length can then share one compiled kernel, and a short one costs little.
"""

import re
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import Array
from jaxmbd.kernel.derivatives import variation
from jaxmbd.kernel.recurrence import Attempt
from jaxmbd.kernel.tables import choose
from jaxmbd.solve.integrator import Integrator
from jaxmbd.solve.loop_state import Choice, Control, LoopState, latest_sample
from jaxmbd.solve.quadrature import Quadrature
from jaxmbd.solve.status import Ending
from jaxmbd.study.fitting.sensor import Filtering, Sensor
from jaxmbd.system.layout import Motion
from jaxmbd.system.signals import signal_values

_ENTRY = re.compile(r"(.*)\[(\d+(?:, ?\d+)*)\]")

State = tuple[Array, tuple[LoopState, dict[str, Filtering]]]


class Recording(NamedTuple):
    integrator: Integrator
    sensors: dict[str, Sensor]  # by signal, in the order of the readings
    rows: Array  # how many times to reach, after the first

    def start(self) -> tuple[State, tuple[Control, Array], Array]:
        inner, control, is_alive = self.integrator.start()
        zero = jnp.zeros(())
        signals = self._signals(inner[0].motion, zero)
        filters = {
            name: Filtering.settled(sensor, signals[name])
            for name, sensor in self.sensors.items()
            if sensor.cutoff is not None
        }
        state = self._readings(signals, filters, zero), (inner, filters)
        return state, (control, self.rows), is_alive & (self.rows > 0)

    def attempt(self, state: State, control: tuple[Control, Array], target: Array) -> Attempt:
        attempt = self.integrator.attempt(state[1][0], control[0], target)
        rows = control[1] - attempt.arrives
        return attempt._replace(control=(attempt.control, rows), alive=attempt.alive & (rows > 0))

    def advance(self, state: State, choice: Choice, target: Array) -> State:
        earlier, filters = state[1]
        inner = self.integrator.advance(earlier, choice, target)
        time = inner[1].time
        inputs = self._signals(latest_sample(inner).motion, time) if filters else {}

        def followed(name: str) -> Filtering:
            later = filters[name].after(self.sensors[name], inputs[name], time - earlier[1].time)
            fresh = Quadrature.starting_at(inputs[name][None])
            return later._replace(signal=choose(choice.restarts, fresh, later.signal))

        filters, lag = {name: followed(name) for name in filters}, target - time
        signals = self._signals(inner[0].motion, target)
        return self._readings(signals, filters, variation(lag)), (inner, filters)

    def conclude(self, state: State, control: tuple[Control, Array], target: Array) -> Ending:
        return self.integrator.conclude(state[1][0], control[0], target)

    def _readings(self, signals: Any, filters: dict[str, Filtering], lag: Array) -> Array:
        return jnp.stack(
            [
                filters[name].output(sensor, lag) if name in filters else signals[name]
                for name, sensor in self.sensors.items()
            ]
        )

    def _signals(self, motion: Motion, time: Array) -> dict[str, Array]:
        entries = [_ENTRY.fullmatch(name) or name for name in self.sensors]
        names = [entry if isinstance(entry, str) else entry[1] for entry in entries]
        values = signal_values(self.integrator.stepper.system, motion, time, names)
        return dict(zip(self.sensors, map(_chosen, entries, values), strict=True))


def _chosen(entry: str | re.Match[str], value: Array) -> Array:
    """One number of a signal. An entry of an array is named like ``cube.rotation[0,1]``."""
    name, index = (entry, ()) if isinstance(entry, str) else (entry[1], entry[2].split(","))
    place = tuple(map(int, index))
    if len(place) != value.ndim or any(i >= n for i, n in zip(place, value.shape, strict=True)):
        example = f"{name}[{','.join('0' * value.ndim)}]" if value.ndim else name
        raise ModelError(f"{name} has shape {value.shape}, so name its column like {example!r}.")
    return value[place]
