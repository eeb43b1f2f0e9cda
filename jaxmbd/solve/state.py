"""A mechanism at one instant: the end of a run, or an equilibrium."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.conversion import require_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.core.protocols import Solid
from jaxmbd.core.vectors import Array
from jaxmbd.solve import summaries
from jaxmbd.solve.loop_state import Resumption
from jaxmbd.solve.outcome import Outcome, over_batch, signal_or_nan
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.status import Ending, Names
from jaxmbd.system.building import system_of
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion
from jaxmbd.system.model import Model


class Stride(eqx.Module):
    """What the method knew at the end of a run, and the settings that it holds for."""

    settings: Settings
    last_step: Array
    history: Any


class State(Outcome):
    """Positions, velocities and law states at `time`. Pass it to `simulate` as `start`.

    Index it by a signal's name to get that signal's value.
    """

    model: Model = eqx.field(repr=False)
    time: Array
    _motion: Motion = eqx.field(repr=False)
    _stride: Stride | None = eqx.field(repr=False)
    _ending: Ending = eqx.field(repr=False)
    _names: Names = eqx.field(static=True, repr=False)

    def __repr__(self) -> str:
        return summaries.of_state(self, self._motion)

    def _signal(self, name: str) -> Array:
        return _signal(self.model, self.time, self._motion, name)

    def system_of(self, model: Model, time: Array) -> System:
        """`model`, taking up from here. It may differ in anything but its bodies."""
        own, given = (
            (
                m.space.name,
                [(n, x.is_angular(m.space)) for n, x in m.outlines.items() if isinstance(x, Solid)],
            )
            for m in (self.model, model)
        )
        if own != given:
            raise ModelError(
                f"The state is of a {own[0]} model with the bodies {', '.join(self.model.bodies)}, "
                f"but this is a {given[0]} model with {', '.join(model.bodies)}."
            )
        return system_of(model, time, self._motion.position)

    def motion_in(self, system: System) -> Motion:
        """Law states and latches go to the connections of the same names; others start afresh."""
        own, motion = system_of(self.model, self.time), self._motion

        def carried(field: str, fresh: Array) -> Array:
            def spans(system: System) -> dict[str, range]:
                ends = np.cumsum([0, *getattr(system.layout, field)])
                return dict(zip(system.model.connections, map(range, ends, ends[1:]), strict=False))

            known, sources = spans(own), np.arange(len(fresh))
            for name, span in spans(system).items():
                if span and len(known.get(name, ())) == len(span):
                    sources[span] = len(fresh) + np.array(known[name])
            return jnp.concatenate([fresh, getattr(motion, field)])[sources]

        law_states, latches = system.initial_states(motion.position, motion.velocity)
        return motion._replace(
            law_states=carried("law_states", law_states), latches=carried("latches", latches)
        )

    def in_model(self, model: Model) -> "State":
        motion = self.motion_in(self.system_of(model, self.time))
        return State(model, self.time, motion, None, self._ending, self._names)

    def resumption(self, system: System, model: Model, settings: Settings) -> Resumption:
        if self._stride is not None:
            both = (self.model, self._stride.settings), (model, settings)
            if len({jax.tree.structure(tree) for tree in both}) == 1:
                is_unchanged = jnp.all(
                    jnp.stack([*map(jnp.array_equal, *map(jax.tree.leaves, both))])
                )
                is_unchanged &= _unless_differentiated(model) > 0
                last_step, history = self._stride.last_step, self._stride.history
                return Resumption(
                    self._motion, is_unchanged, last_step, history, self._ending.experience
                )
        return Resumption(self.motion_in(system))


@jax.custom_jvp
def _unless_differentiated(model: Model) -> Array:
    """One; but zero under a derivative by the model, which the method's history does not have."""
    return jnp.ones(())


_unless_differentiated.defjvp(lambda primals, tangents: (jnp.zeros(()), jnp.zeros(())))


def check_model_and_start(model: object, start: object) -> None:
    require_float64()
    if not isinstance(model, Model):
        raise ModelError(f"The first argument must be a Model, not {type(model).__name__}.")
    if not isinstance(start, State | None):
        raise ModelError(f"A state is run.final or an equilibrium, not {type(start).__name__}.")
    if start is not None and start.time.ndim:
        raise ModelError("This is a batch of states. Pass one to each run, under jax.vmap.")


@jax.jit(static_argnames="name")
def _signal(model: Model, time: Array, motion: Motion, name: str) -> Any:
    def of_state(model: Model, time: Array, motion: Motion) -> Array:
        system = system_of(model, time, motion.position)
        return signal_or_nan(system, motion, jnp.zeros(()), name)

    return over_batch(of_state, time.ndim)(model, time, motion)
