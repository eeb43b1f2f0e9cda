"""One turn as a map between states, in coordinates that all are lengths."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.paths import with_children
from jaxmbd.core.vectors import Array, Scalar, join, split
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.simulate import simulate, with_defaults
from jaxmbd.solve.state import State, check_model_and_start
from jaxmbd.solve.stillness import highest_frequency
from jaxmbd.study.turns import check_counts, period_of
from jaxmbd.system.building import system_of
from jaxmbd.system.equations import System
from jaxmbd.system.model import Model

# A disturbance may ring where the motion does not, and steps that ignored it would damp it.
_PHASE_PER_STEP, _LEAST_STEPS = 0.05, 200


class _InPhase(State):
    """A drive goes on from where it was, whatever disturbs the bodies."""

    _undisturbed: Array

    def system_of(self, model: Model, time: Array) -> System:
        return system_of(model, time, lax.stop_gradient(self._undisturbed))


class Sizes(NamedTuple):
    """Of the blocks of a disturbance."""

    position: int
    velocity: int
    law_states: int
    latches: int


class TurnMap(eqx.Module):
    model: Model
    period: Array
    options: dict[str, Any]
    backend: Any = eqx.field(static=True)

    @classmethod
    def settled(
        cls, model: Model, period: Any, skip: int, options: Mapping[str, Any]
    ) -> tuple["TurnMap", State]:
        """The map, and the state after `skip` turns."""
        check_model_and_start(model, start := options.get("start"))
        check_counts(0, skip=skip)
        options = with_defaults(options, without=("peaks", "throw"))
        period = period_of(model, period)
        times = getattr(start, "time", 0) + period * np.unique([0, skip])
        limit = {"max_step": period / _LEAST_STEPS} if _chooses_steps(options) else {}
        state = simulate(model, times, **{**options, **limit}).final
        own = {name: x for name, x in options.items() if name not in ("start", "backend")}
        return cls(model, period, own, options["backend"]), _without_history(state)

    def sizes(self, state: State) -> Sizes:
        motion = state._motion
        return Sizes(
            *map(len, (motion.velocity, motion.velocity, motion.law_states, motion.latches))
        )

    def disturbed(self, state: State, disturbance: Array) -> State:
        motion = state._motion
        shift, *changes = split(disturbance * self.units(state), self.sizes(state))
        pairs = zip(Sizes._fields[1:], changes, strict=True)
        moved = {field: getattr(motion, field) + change for field, change in pairs}
        moved["position"] = self.system(state).displaced(motion.position, shift)
        return with_children(state, {"_motion": motion._replace(**moved)})

    def __call__(self, state: State, disturbance: Array) -> tuple[Array, State]:
        """Zero, with the derivative of the disturbance a turn later; and the state then."""
        moved = self.disturbed(state, disturbance)
        start = _InPhase(**vars(moved), _undisturbed=state._motion.position)
        options = dict(self.options)
        if _chooses_steps(options):
            options["max_step"] = self._longest_step(lax.stop_gradient(state))
        times = state.time + self.period * np.arange(2)
        run = simulate(self.model, times, start=start, throw=False, backend=self.backend, **options)
        later = _without_history(run.final)
        return self.difference(later, lax.stop_gradient(later)), later

    def difference(self, later: State, state: State) -> Array:
        """The disturbance that would take `state` to `later`, to first order."""
        system, (new, old) = self.system(state), (later._motion, state._motion)
        change = system.aligned(new.position, old.position) - old.position
        rest = (getattr(new, field) - getattr(old, field) for field in Sizes._fields[1:])
        return join([system.velocity_along(old.position, change), *rest]) / self.units(state)

    def system(self, state: State) -> System:
        return state.system_of(self.model, state.time)

    def units(self, state: State) -> Array:
        """What a disturbance of one length means for each number of the state."""
        scales, pace = Scales.of(self.system(state)), 2 * np.pi / lax.stop_gradient(self.period)
        memory = jnp.full(self.sizes(state).latches, pace)
        return join(
            [1 / scales.levers, pace / scales.levers, scales.law_states / scales.resolution, memory]
        )

    def _longest_step(self, state: State) -> Scalar:
        system = lax.stop_gradient(self.system(state))
        frequency = jnp.nan_to_num(highest_frequency(system, state._motion, Scales.of(system)))
        period = lax.stop_gradient(self.period)
        return period / jnp.maximum(period * frequency / _PHASE_PER_STEP, _LEAST_STEPS)


def _chooses_steps(options: Mapping[str, Any]) -> bool:
    return options["step"] is None and options["max_step"] is None


def _without_history(state: State) -> State:
    """Of one structure and type, whichever program made it."""
    ending = state._ending._replace(experience=None)
    bare = with_children(state, {"_stride": None, "_ending": ending})
    return jax.tree.map(jnp.asarray, bare)
