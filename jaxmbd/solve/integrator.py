"""A whole run as a recurrence: assemble, then try steps, shortening any that fail.

Steps land exactly on the output times, so every stored motion satisfies the equations.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxmbd.core.vectors import Array, dot, join
from jaxmbd.kernel.recurrence import Attempt
from jaxmbd.kernel.tables import choose
from jaxmbd.kernel.tracing import trace
from jaxmbd.solve.assembly import assemble
from jaxmbd.solve.blame import blame, first_fault
from jaxmbd.solve.control import ErrorControl, FixedSteps, Trial, Verdict
from jaxmbd.solve.methods import Past, Scheme
from jaxmbd.solve.newmark import stretch
from jaxmbd.solve.newton import implicit_root
from jaxmbd.solve.peaks import Peaks
from jaxmbd.solve.quadrature import Quadrature
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.singularity import Conditioning
from jaxmbd.solve.status import Ending, Fault, Status
from jaxmbd.solve.step import Step
from jaxmbd.system.equations import Motion, System
from jaxmbd.system.signals import signal_values

_SHORTEST = 1e-14  # the share of the whole run that the clock can still resolve
# An interval this small against a step is rounding in the output times, and takes no step.
_NEGLIGIBLE = 1e-6
# A touch-down whose speed would cover less than this share of the clearance in the whole run has
# no well-defined time.
_CREEP = 1e-2


class Sample(NamedTuple):
    motion: Motion
    integrals: Array | None


class Memory(NamedTuple):
    time: Array  # since the start
    last_step: Array
    history: Any
    peaks: Peaks
    quadrature: Quadrature | None


State = tuple[Sample, Memory]


class Experience(NamedTuple):
    """What the steps so far say about the next."""

    pace: Any  # the controller's own
    trend: Motion  # its change over the last step
    conditioning: Conditioning


class Control(NamedTuple):
    """The part of a run's state that has no derivative."""

    experience: Experience
    fault: Fault
    steps: Array
    rejected_steps: Array
    newton_iterations: Array


class Choice(NamedTuple):
    steps_to_target: Array
    order: Array
    root: Array
    coasts: Array
    restarts: Array
    delays: Array  # how much later the step ends for each metre that a contact's gap widens


class Resumption(NamedTuple):
    """Where an earlier run ended. Its steps go on as they were only if nothing has changed."""

    motion: Motion
    is_unchanged: Array | None = None
    last_step: Any = None
    history: Any = None
    experience: Any = None


class Integrator(NamedTuple):
    """What it derives from the model is a property, so that it is computed inside the kernel."""

    system: System
    settings: Settings
    duration: Array
    resumption: Resumption | None
    peak_names: Sequence[str]
    integrands: Callable[[System, Motion, Array], Array] | None
    validity: Callable[[], Array]  # whether each rule on the numbers holds
    should_log: Array

    @property
    def scales(self) -> Scales:
        return Scales.of(self.system)

    def start(self) -> tuple[State, Control, Array]:
        system, earlier, zero = self.system, self.resumption, jnp.zeros(())
        motion, faults = assemble(system, self.scales, earlier and earlier.motion)
        law_rates = system.residuals(motion, zero, motion.multipliers).law_rates
        past = Past(motion, zero, self.settings.method.fresh_history(system, motion, law_rates))
        known = Experience(
            self._controller(self.scales).begin(lax.stop_gradient(motion)),
            jax.tree.map(jnp.zeros_like, motion),
            Conditioning.unknown(len(motion.multipliers)),
        )
        if earlier is not None and earlier.is_unchanged is not None:
            kept = Past(earlier.motion, earlier.last_step, earlier.history)
            learnt = ravel_pytree(known)[1](earlier.experience)
            past, known = choose(earlier.is_unchanged, (kept, learnt), (past, known))
            motion = past.motion

        integrals, quadrature = None, None
        if self.integrands is not None:
            quadrature = Quadrature.starting_at(self.integrands(system, motion, zero))
            integrals = jnp.zeros_like(quadrature.last)
        peaks = Peaks.starting_at(self._magnitudes(motion, zero))
        state = Sample(motion, integrals), Memory(zero, *past[1:], peaks, quadrature)

        fixed_step, max_steps = self.settings.step, self.settings.max_steps
        is_too_long = False if fixed_step is None else self.duration > fixed_step * max_steps
        fault = first_fault(
            (Status.INVALID_NUMBER, ~self.validity()),
            (Status.CANNOT_ASSEMBLE, faults.position),
            (Status.CONFLICTING_VELOCITIES, faults.velocity),
            (Status.NOT_FINITE, ~jnp.all(jnp.isfinite(join([*motion, law_rates])))),
            (Status.TOO_MANY_STEPS, is_too_long),
        )
        no_count = jnp.int64(0)
        return state, Control(known, fault, no_count, no_count, no_count), fault.status == Status.OK

    def attempt(self, state: State, control: Control, target: Array) -> Attempt:
        memory, known = state[1], control.experience
        remaining = target - memory.time
        choice, verdict, learnt, iterations = self._try_step(state, known, remaining)

        shortest = _SHORTEST * self.duration
        is_there = remaining <= jnp.maximum(_NEGLIGIBLE * memory.last_step, shortest)
        is_too_coarse = ~is_there & jnp.any(verdict.better_steps > 0)
        moves = verdict.is_accepted & ~is_there & ~is_too_coarse
        is_rejected = ~verdict.is_accepted & ~is_there
        arrives = is_there | (moves & (choice.steps_to_target == 1))
        steps, rejected_steps = control.steps + moves, control.rejected_steps + is_rejected
        is_spent = steps + rejected_steps >= self.settings.max_steps
        status = first_fault(
            (Status.STEP_TOO_COARSE, is_too_coarse),
            (Status.NO_CONVERGENCE, is_rejected & (learnt.pace.step_limit < shortest)),
            (Status.TOO_MANY_STEPS, is_spent & ~(arrives & (target == self.duration))),
        ).status
        better_steps = join([verdict.better_steps, 0.0])
        control = Control(
            choose(is_there, known, learnt),
            Fault(status, jnp.argmax(better_steps), jnp.max(better_steps)),
            steps,
            rejected_steps,
            control.newton_iterations + iterations,
        )
        return Attempt(choice, control, moves, arrives, status == Status.OK)

    def advance(self, state: State, choice: Choice, target: Array) -> State:
        (_, integrals), memory = state
        scheme, step = self._step(
            state, (target - memory.time) / choice.steps_to_target, choice.order
        )
        # Traced, so that anything a user's law closes over is a leaf and gets its derivative.
        root = implicit_root(step.structure, trace(step.residual, choice.root), choice.root)
        guess = step.leading_to(scheme.guess(state[0].motion))
        coasted = choice.root + (guess - lax.stop_gradient(guess))
        motion = step.outcome(jnp.where(choice.coasts, coasted, root))
        past, time, size = Past(motion, step.size, scheme.history(motion)), step.time, step.size
        if self.settings.step is None and any(self.system.layout.contacts):
            law_rates = step.law_rates(motion)
            motion, delay = self._pinned_to_touch_down(motion, law_rates, choice.delays)
            fresh = self.settings.method.fresh_history(self.system, motion, law_rates)
            past = Past(motion, *choose(choice.restarts, (jnp.zeros(()), fresh), past[1:]))
            time, size = time + delay, size + delay

        quadrature = memory.quadrature
        if self.integrands is not None and quadrature is not None:
            quadrature, gain = quadrature.after(self.integrands(self.system, motion, time), size)
            integrals = integrals + gain
        peaks = memory.peaks.after(self._magnitudes(motion, time), size, memory.last_step)
        return Sample(motion, integrals), Memory(time, *past[1:], peaks, quadrature)

    def conclude(self, state: State, control: Control, target: Array) -> Ending:
        time, fault = state[1].time, control.fault
        has_started = control.steps + control.rejected_steps > 0
        size = 16 * control.experience.pace.step_limit  # at least the step that last failed
        ahead = choose(has_started, self._extrapolated(state, control.experience, size), state[0].motion)
        ahead_time = jnp.where(has_started, time + size, time)
        return Ending(
            blame(self.system, fault, ahead, ahead_time, self.settings.max_steps),
            self.system.start_time + time,
            control.steps,
            control.rejected_steps,
            control.newton_iterations,
            self.should_log,
            ravel_pytree(control.experience)[0],
        )

    def _try_step(self, state: State, known: Experience, remaining: Array) -> tuple[Choice, Verdict, Experience, Array]:
        """Solve and judge one step. The last result counts Newton's iterations."""
        ((motion, _), memory), pace = state, known.pace
        scales = self.scales._replace(noise=known.conditioning.noise)
        controller = self._controller(scales)
        # Equal steps to the target, unless something must not be passed before that.
        steps_to_target = jnp.maximum(
            jnp.maximum(jnp.ceil(remaining / pace.step_limit - _NEGLIGIBLE), 1),
            remaining / controller.horizon(pace, motion, memory.time),
        )
        scheme, step = self._step(state, remaining / steps_to_target, pace.order)
        extrapolated = self._extrapolated(state, known, step.size)
        guess = step.leading_to(scheme.guess(extrapolated))
        root = step.solve(guess, scales, self.settings.max_iterations)
        coasts = known.conditioning.is_singular(root.weakness)
        unknowns = jnp.where(coasts, guess, root.value)
        reached = step.outcome(unknowns)
        errors = scheme.errors(reached, extrapolated)
        verdict = controller.judge(pace, Trial(step.size, reached, root.converged, coasts, errors))

        surprise = step.surprise(root.value, guess, scales) / scales.size
        conditioning = known.conditioning.after(root.weakness, jnp.where(coasts, np.inf, surprise))
        trend = jax.tree.map(jnp.subtract, reached, motion)
        learnt = Experience(verdict.pace, *choose(verdict.is_accepted, (trend, conditioning), known[1:]))
        delays = self._delays(verdict.touches & (steps_to_target > 1), verdict.pace.gaps.rates)
        choice = Choice(steps_to_target, pace.order, unknowns, coasts, jnp.any(verdict.touches), delays)
        return choice, verdict, learnt, root.iterations

    def _controller(self, scales: Scales) -> Any:
        if self.settings.step is None:
            return ErrorControl(self.system, self.settings, scales, self.duration)
        return FixedSteps(self.system, self.settings, scales)

    def _step(self, state: State, size: Array, order: Array) -> tuple[Scheme, Step]:
        (motion, _), memory = state
        past = Past(motion, memory.last_step, memory.history)
        scheme = self.settings.method.scheme(self.system, past, size, order)
        constraints = self.settings.constraints
        return scheme, Step(self.system, scheme.formula(), constraints, memory.time + size, size)

    def _extrapolated(self, state: State, known: Experience, size: Array) -> Motion:
        share = stretch(size, state[1].last_step)
        return jax.tree.map(
            lambda now, change: now + share * change, state[0].motion, known.trend
        )

    def _delays(self, touches: Array, speeds: Array) -> Array:
        is_timed = touches & (speeds * self.duration > _CREEP * self.scales.plays)
        is_first = is_timed & (jnp.cumsum(is_timed) == 1)
        return jnp.where(is_first, 1 / speeds, 0.0)

    def _pinned_to_touch_down(self, motion: Motion, law_rates: Array, delays: Array) -> Any:
        """The same values, with the derivatives of a step that ends wherever the gap closes.

        The steps through the impact then move with it. Left where they are, they would see its
        shift as a change of shape, which can be hundreds of times the change that is asked for.
        """
        depths = self.system.depths(motion.position)
        delay = dot(delays, lax.stop_gradient(depths) - depths)
        position_rate = self.system.position_rate(motion.position, motion.velocity)
        rates = Motion(position_rate, motion.acceleration, np.zeros(()), np.zeros(()), law_rates)
        return jax.tree.map(lambda x, rate: x + delay * rate, motion, rates), delay

    def _magnitudes(self, motion: Motion, time: Array) -> Array:
        values = signal_values(self.system, motion, time, self.peak_names)
        return join([jnp.max(jnp.abs(value)) for value in values])
