"""A whole run as a recurrence: assemble, then try steps, shortening any that fail.

Steps land exactly on the output times, so every stored motion satisfies the equations.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array, join
from jaxmbd.kernel.recurrence import Attempt
from jaxmbd.kernel.tables import choose
from jaxmbd.kernel.tracing import trace
from jaxmbd.solve.assembly import assemble
from jaxmbd.solve.newton import implicit_root
from jaxmbd.solve.peaks import Peaks
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.status import Ending, Fault, Status
from jaxmbd.solve.step import History, Step
from jaxmbd.system.equations import Motion, System
from jaxmbd.system.signals import signal_values

# Step sizes as shares of the whole run: the longest and the first under error control, and the
# shortest that the clock can still resolve.
_LONGEST, _FIRST, _SHORTEST = 1e-2, 1e-5, 1e-14
# An interval this small against a step is rounding in the output times, and takes no step.
_NEGLIGIBLE = 1e-6
_SAFETY = 0.8
_RUNGS_PER_DOUBLING = 4


class Memory(NamedTuple):
    history: History
    peaks: Peaks


State = tuple[Motion, Memory]


class Control(NamedTuple):
    """The part of a run's state that has no derivative."""

    step_limit: Array
    trend: Motion  # its change over the last step
    fault: Fault
    steps: Array
    rejected_steps: Array
    newton_iterations: Array


class Choice(NamedTuple):
    steps_to_target: Array
    root: Array


class Integrator(NamedTuple):
    """What it derives from the model is a property, so that it is computed inside the kernel."""

    system: System
    settings: Settings
    duration: Array
    peak_names: Sequence[str]
    validity: Callable[[], Array]  # whether each rule on the numbers holds
    should_log: Array

    @property
    def scales(self) -> Scales:
        return Scales.of(self.system)

    def start(self) -> tuple[State, Control, Array]:
        motion, faults = assemble(self.system, self.scales)
        zero, no_count = jnp.zeros(()), jnp.int64(0)
        slopes = self.system.residuals(motion, zero, motion.multipliers).law_rates
        history = History(zero, zero, jnp.zeros_like(motion.acceleration), slopes)
        state = (motion, Memory(history, Peaks.starting_at(self._magnitudes(motion, zero))))

        fixed_step, max_steps = self.settings.step, self.settings.max_steps
        is_too_long = False if fixed_step is None else self.duration > fixed_step * max_steps
        is_finite = jnp.all(jnp.isfinite(join([*motion, slopes])))
        fault = Fault(jnp.int64(Status.OK), no_count, zero)
        for status, amounts in (  # a later fault in this list explains the earlier ones
            (Status.TOO_MANY_STEPS, join([is_too_long])),
            (Status.NOT_FINITE, join([~is_finite])),
            (Status.CONFLICTING_VELOCITIES, faults.velocity),
            (Status.CANNOT_ASSEMBLE, faults.position),
            (Status.INVALID_NUMBER, join([~self.validity()])),
        ):
            amounts = lax.stop_gradient(amounts)
            found = Fault(jnp.int64(status), jnp.argmax(amounts), jnp.max(amounts))
            fault = choose(found.amount > 0, found, fault)

        first_step = jnp.asarray(_FIRST * self.duration if fixed_step is None else fixed_step)
        trend = jax.tree.map(jnp.zeros_like, motion)
        control = Control(first_step, trend, fault, no_count, no_count, no_count)
        return state, control, fault.status == Status.OK

    def attempt(self, state: State, control: Control, target: Array) -> Attempt:
        history = state[1].history
        remaining = target - history.time
        steps_to_target = jnp.maximum(jnp.ceil(remaining / control.step_limit - _NEGLIGIBLE), 1)
        step = self._step(state, remaining / steps_to_target)
        root = step.solve(step.predict(control.trend), self.scales)
        reached, _ = step.outcome(root.value)
        is_good, step_limit = self._judge(step, reached, root.converged, control.step_limit)

        is_there = remaining <= _NEGLIGIBLE * history.last_step
        moves, is_rejected = is_good & ~is_there, ~is_good & ~is_there
        arrives = is_there | (moves & (steps_to_target == 1))
        steps, rejected_steps = control.steps + moves, control.rejected_steps + is_rejected
        is_over = arrives & (target == self.duration)
        status = jnp.where(
            ~is_there & (step_limit < _SHORTEST * self.duration),
            Status.NO_CONVERGENCE,
            jnp.where(steps + rejected_steps >= self.settings.max_steps, Status.TOO_MANY_STEPS, 0),
        )
        status = jnp.where(is_over, Status.OK, status)
        control = Control(
            jnp.where(is_there, control.step_limit, step_limit),
            choose(moves, jax.tree.map(jnp.subtract, reached, step.motion), control.trend),
            control.fault._replace(status=status.astype(jnp.int64)),
            steps,
            rejected_steps,
            control.newton_iterations + root.iterations,
        )
        return Attempt(Choice(steps_to_target, root.value), control, moves, arrives, status == 0)

    def advance(self, state: State, choice: Choice, target: Array) -> State:
        memory = state[1]
        step = self._step(state, (target - memory.history.time) / choice.steps_to_target)
        # Traced, so that anything a user's law closes over is a leaf and gets its derivative.
        root = implicit_root(step.structure, trace(step.residual, choice.root), choice.root)
        motion, history = step.outcome(root)
        magnitudes = self._magnitudes(motion, history.time)
        peaks = memory.peaks.after(magnitudes, step.size, memory.history.last_step)
        return motion, Memory(history, peaks)

    def conclude(self, state: State, control: Control, target: Array) -> Ending:
        """Blame a run that stalled on the part that is not finite just ahead, or most loaded."""
        fault, time = control.fault, state[1].history.time
        has_started = control.steps + control.rejected_steps > 0
        step = self._step(state, 16 * control.step_limit)  # at least the step that last failed
        ahead = step.outcome(step.predict(control.trend))[0]
        motion = choose(has_started, ahead, state[0])
        loads = self._loads(motion, jnp.where(has_started, time + step.size, time))
        is_broken = (fault.status == Status.NO_CONVERGENCE) & ~jnp.all(jnp.isfinite(loads))
        blame = Fault(
            jnp.where(is_broken, Status.NOT_FINITE, fault.status),
            jnp.argmax(loads),
            self.settings.max_steps,
        )
        is_at_run_time = fault.status >= Status.NOT_FINITE
        return Ending(
            choose(is_at_run_time, blame, fault),
            self.system.start_time + time,
            control.steps,
            control.rejected_steps,
            control.newton_iterations,
            self.should_log,
        )

    def _step(self, state: State, size: Array) -> Step:
        return Step(
            self.system, self.settings.method.coefficients(), state[0], state[1].history, size
        )

    def _judge(
        self, step: Step, reached: Motion, converged: Array, limit: Array
    ) -> tuple[Any, Any]:
        """Whether to accept a step, and the longest that the next may be."""
        if self.settings.step is not None:
            restored = jnp.minimum(2 * limit, self.settings.step)
            return converged, jnp.where(converged, restored, step.size / 2)
        assert self.settings.tolerance is not None
        allowed = self.settings.tolerance * self.scales.resolution
        excess = step.position_error(reached, self.scales) / allowed
        # Whole rungs, so that rounding or a small change of parameter leaves the steps as they are.
        doublings = math.log2(_SAFETY) - jnp.log2(excess) / 3  # the error goes as the step cubed
        doublings = jnp.floor(_RUNGS_PER_DOUBLING * doublings + 0.5) / _RUNGS_PER_DOUBLING
        doublings = jnp.where(converged, jnp.clip(doublings, -3, 1), -1)
        proposal = step.size * jnp.exp(doublings * math.log(2))
        # A step that an output time cut short says nothing against a longer one.
        proposal = jnp.where(doublings == 1, jnp.maximum(proposal, limit), proposal)
        return converged & (excess <= 1), jnp.minimum(proposal, _LONGEST * self.duration)

    def _magnitudes(self, motion: Motion, time: Array) -> Array:
        values = signal_values(self.system, motion, time, self.peak_names)
        return join([jnp.max(jnp.abs(value)) for value in values])

    def _loads(self, motion: Motion, time: Array) -> Array:
        """The largest load on each part; NaN where the part itself gives one."""
        system = self.system
        residuals = system.residuals(motion, time, motion.multipliers)
        errors = system.by_connection(
            residuals.position_errors + residuals.velocity_errors, system.layout.constraints
        )
        reactions = system.by_connection(
            jnp.nan_to_num(motion.multipliers), system.layout.constraints
        )
        loads = dict.fromkeys(system.model.names, jnp.zeros(()))
        for name, response in residuals.responses.items():
            own = join([response.force, response.torque])
            is_finite = jnp.all(jnp.isfinite(join([own, response.state_rate, errors[name]])))
            loads[name] = jnp.where(
                is_finite, jnp.max(jnp.abs(join([own, reactions[name]]))), jnp.nan
            )
        return join([*loads.values()])
