"""What runs and states have in common: a status, and signals by name."""

import abc
import warnings
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.protocols import Solid
from jaxmbd.core.vectors import Array
from jaxmbd.solve.status import Ending, Names, Status
from jaxmbd.system.building import system_of
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion
from jaxmbd.system.model import Model
from jaxmbd.system.signals import signal_names, signal_values


class Outcome(eqx.Module):
    """One that `jax.vmap` returns works in the same way, with the batch axes first."""

    if TYPE_CHECKING:  # a subclass gives each as a field or as a property

        @property
        def model(self) -> Model: ...
        @property
        def _ending(self) -> Ending: ...
        @property
        def _names(self) -> Names: ...

    @abc.abstractmethod
    def _signal(self, name: str) -> Array: ...

    def __getitem__(self, signal: str) -> Array:
        """A signal such as ``"slider.ax"`` or ``"rod.end.y"``."""
        if not isinstance(signal, str):
            kind = type(self).__name__.lower()
            raise ModelError(f"A {kind} is indexed by a signal's name, not by {signal!r}.")
        return self._signal(signal)

    def signals(self) -> list[str]:
        """The name of every signal."""
        names: list[str] = []

        def list_names(model: Model) -> None:
            names.extend(signal_names(system_of(model, jnp.zeros(()))))

        jax.eval_shape(over_batch(list_names, self.status.ndim), self.model)
        return names

    @property
    def status(self) -> Array:
        """A `Status` value."""
        return jnp.asarray(self._ending.fault.status)

    @property
    def ok(self) -> Array:
        return self.status == Status.OK

    @property
    def message(self) -> str:
        """Why it failed, in words. It needs concrete values, so read it outside `jax.jit`."""
        return self._names.explain(self._ending)

    def raise_if_failed(self) -> None:
        if int(self._ending.fault.status) != Status.OK:
            self.model.validate()  # gives the numbers, which the status does not carry
            raise self._names.error(self._ending)


def warn_of_limits(outcome: Outcome) -> None:
    """Of any body that was taken beyond what its equations hold for."""
    for name, part in outcome.model.outlines.items():
        for signal, words in part.cautions.items() if isinstance(part, Solid) else ():
            if (worst := np.max(np.asarray(outcome[f"{name}.{signal}"]))) > 1:
                warnings.warn(f"{name} {words.format(worst)}", stacklevel=3)


def signal_or_nan(system: System, motion: Motion, time: Array, name: str) -> Array:
    (value,) = signal_values(system, motion, time, [name])
    # A factor, so that the derivative is void too, even of a signal that is constant.
    return value * jnp.where(jnp.isnan(motion.position[0]), jnp.nan, 1.0)


def over_batch(function: Any, axes: int) -> Any:
    for _ in range(axes):
        function = jax.vmap(function)
    return function
