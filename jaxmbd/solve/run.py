"""The result of a simulation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.printing import fields_table
from jaxmbd.core.vectors import Array
from jaxmbd.kernel.course import March
from jaxmbd.solve import summaries
from jaxmbd.solve.diagnosis import Diagnosis, diagnose
from jaxmbd.solve.energy import Energy, energy_of
from jaxmbd.solve.impacts import impacts_of
from jaxmbd.solve.outcome import Outcome, over_batch, signal_or_nan
from jaxmbd.solve.request import Request, plan
from jaxmbd.solve.state import State, Stride
from jaxmbd.solve.status import Ending, Names
from jaxmbd.solve.tables import SignalTable
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion
from jaxmbd.system.model import Model
from jaxmbd.system.signals import signal_values

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Stats(eqx.Module):
    """The work that a run took. `backend` is ``"native"`` or ``"xla"``."""

    steps: Array
    rejected_steps: Array
    newton_iterations: Array
    backend: str = eqx.field(static=True)

    __repr__ = fields_table


@dataclass(frozen=True)
class _OfSignals:
    function: Callable[[Callable[[str], Array]], Array]

    def __call__(self, system: System, motion: Motion, time: Array) -> Array:
        return jnp.ravel(self.function(lambda name: signal_values(system, motion, time, [name])[0]))


class Run(Outcome):
    """The motion at each output time, from which signals are computed when asked for.

    ``run["slider.ax"]`` has one value for each time. After a failure, later values and all peaks
    and gradients are NaN.
    """

    _request: Request = eqx.field(repr=False)
    _march: March = eqx.field(repr=False)
    _names: Names = eqx.field(static=True, repr=False)
    _backend: str = eqx.field(static=True, repr=False)

    def __repr__(self) -> str:
        return summaries.of_run(self, self._request.peak_names())

    @property
    def model(self) -> Model:
        return self._request.model

    @property
    def times(self) -> Array:
        return self._request.times

    @property
    def _ending(self) -> Ending:
        return self._march.summary

    def _signal(self, name: str) -> Array:
        return _signal(self._request, self._march.samples.motion, name)

    def peak(self, signal: str) -> Array:
        """The largest magnitude over every internal step, however sparse the output times."""
        if signal in (tracked := self._request.peak_names()):
            return _entry(self._march.memory.peaks.largest, tracked.index(signal))
        if signal not in self.signals():
            raise unknown_name("The model has no signal", signal, self.signals())
        raise ModelError(
            f"The peak of {signal} was not tracked. Pass peaks=[{signal!r}] to simulate."
        )

    @property
    def stats(self) -> Stats:
        ending = self._ending
        return Stats(ending.steps, ending.rejected_steps, ending.newton_iterations, self._backend)

    @property
    def energy(self) -> Energy:
        """The energy balance. Each use repeats the run, so keep the result."""
        return over_batch(energy_of, self.status.ndim)(self._request)

    def integral(self, integrand: Callable[[Callable[[str], Array]], Array]) -> Array:
        """The integral of ``integrand(signal)`` from the start to each time, over every step.

        ``signal(name)`` gives a signal's value at one instant, and a result that is an array is
        flattened. Each use repeats the run, and each new function compiles.
        """

        def of(request: Request) -> Array:
            return plan(request, False, _OfSignals(integrand)).course.run().samples.integrals

        integrals = over_batch(of, self.status.ndim)(self._request)
        return integrals[..., 0] if integrals.shape[-1] == 1 else integrals

    def impacts(self, joint: str) -> np.recarray:
        """One record for each touch-down in a loose joint, whatever the output times.

        The fields are ``time``; the approach ``speed``; the ``peak`` normal force and the
        ``duration`` until the surfaces part; ``restitution``, the parting speed over the approach
        speed; the number of ``steps`` in contact; and which ``site`` of the joint it was at. If
        the run ends first, duration and restitution are NaN.
        """
        return impacts_of(self._request, joint)

    def diagnose(self) -> Diagnosis:
        """Check every internal step for signs of a poor solution, with a remedy for each."""
        return diagnose(self._request, self._ending, self.message)

    def to_pandas(self, *signals: str) -> "pd.DataFrame":
        """A column for each signal, indexed by time; for a batch, by run and time.

        By default it holds each body's pose and the signals whose peaks are tracked. An array gets
        a column for each entry, such as ``cube.rotation[0,1]``.
        """
        return SignalTable.of(self._request, self._march.samples.motion, signals).to_pandas()

    def to_xarray(self, *signals: str) -> "xr.Dataset":
        """The signals of `to_pandas` as variables with ``units``, and ``ok`` beside them.

        A batch adds the dimension ``run``. If its runs differ in their times, ``time`` is a
        coordinate over ``run`` and ``sample``.
        """
        return SignalTable.of(self._request, self._march.samples.motion, signals).to_xarray(self.ok)

    @property
    def final(self) -> State:
        """The state at the last time, for ``simulate(..., start=run.final)``."""
        motion, memory = _last_row(self._march.samples.motion), self._march.memory
        stride = Stride(self._request.settings, memory.last_step, memory.history)
        return State(self.model, self.times[..., -1], motion, stride, self._ending, self._names)


@jax.jit(static_argnames="name")
def _signal(request: Request, motion: Motion, name: str) -> Any:
    def of_run(request: Request, motion: Motion) -> Any:
        system, elapsed = request.system(), request.times - request.times[0]
        return jax.vmap(lambda motion, time: signal_or_nan(system, motion, time, name))(
            motion, elapsed
        )

    return over_batch(of_run, request.times.ndim - 1)(request, motion)


@jax.jit
def _entry(values: Array, index: int) -> Array:
    return values[..., index]


@jax.jit
def _last_row(motion: Motion) -> Motion:
    return jax.tree.map(lambda table: jnp.asarray(table)[..., -1, :], motion)
