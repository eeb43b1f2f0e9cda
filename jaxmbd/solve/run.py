"""The result of a simulation."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.vectors import Array
from jaxmbd.solve.status import Ending, Names, Status
from jaxmbd.system.equations import Motion, System
from jaxmbd.system.model import Model
from jaxmbd.system.signals import signal_names, signal_values


class Stats(eqx.Module):
    """The work that a run took. `backend` is ``"native"`` or ``"xla"``."""

    steps: Array
    rejected_steps: Array
    newton_iterations: Array
    backend: str = eqx.field(static=True)


class Record(eqx.Module):
    """What the time loop returns."""

    motion: Motion  # stacked over the output times
    peaks: dict[str, Array]
    ending: Ending
    names: Names = eqx.field(static=True)
    backend: str = eqx.field(static=True)


class Run(eqx.Module):
    """The motion at each output time, from which signals are computed when asked for.

    A run that `jax.vmap` returns works in the same way, with the batch axes first. After a
    failure, later values and all peaks and gradients are NaN.
    """

    model: Model
    times: Array
    _record: Record = eqx.field(repr=False)

    def __getitem__(self, signal: str) -> Array:
        """One value for each time, such as ``run["slider.ax"]`` or ``run["rod.end.y"]``."""
        if not isinstance(signal, str):
            raise ModelError(f"A run is indexed by a signal's name, not by {signal!r}.")
        return jnp.asarray(_signal(self.model, self.times, self._record.motion, signal))

    def peak(self, signal: str) -> Array:
        """The largest magnitude over every internal step, however sparse the output times."""
        if signal in self._record.peaks:
            return self._record.peaks[signal]
        if signal not in self.signals():
            raise unknown_name("The model has no signal", signal, self.signals())
        raise ModelError(
            f"The peak of {signal} was not tracked. Pass peaks=[{signal!r}] to simulate."
        )

    def signals(self) -> list[str]:
        """The name of every signal."""
        names: list[str] = []

        def list_names(model: Model) -> None:
            names.extend(signal_names(System.of(model, jnp.zeros(()))))

        jax.eval_shape(_over_batch(list_names, self.status.ndim), self.model)
        return names

    @property
    def status(self) -> Array:
        """A `Status` value."""
        return jnp.asarray(self._record.ending.fault.status)

    @property
    def ok(self) -> Array:
        return self.status == Status.OK

    @property
    def message(self) -> str:
        """Why the run failed, in words. It needs concrete values, so read it outside `jax.jit`."""
        return self._record.names.explain(self._record.ending)

    @property
    def stats(self) -> Stats:
        ending = self._record.ending
        return Stats(
            ending.steps, ending.rejected_steps, ending.newton_iterations, self._record.backend
        )


@functools.partial(jax.jit, static_argnames="name")
def _signal(model: Model, times: Array, motion: Motion, name: str) -> Any:
    def of_run(model: Model, times: Array, motion: Motion) -> Any:
        system = System.of(model, times[0])

        def at_instant(motion: Motion, time: Array) -> Array:
            (value,) = signal_values(system, motion, time, [name])
            # A factor, so that the derivative is void too, even of a signal that is constant.
            return value * jnp.where(jnp.isnan(motion.position[0]), jnp.nan, 1.0)

        return jax.vmap(at_instant)(motion, times - times[0])

    return _over_batch(of_run, times.ndim - 1)(model, times, motion)


def _over_batch(function: Any, axes: int) -> Any:
    for _ in range(axes):
        function = jax.vmap(function)
    return function
