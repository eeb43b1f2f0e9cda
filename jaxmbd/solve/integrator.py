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

from jaxmbd.core.vectors import Array, join
from jaxmbd.kernel.recurrence import Attempt
from jaxmbd.kernel.tables import choose
from jaxmbd.kernel.tracing import trace
from jaxmbd.solve.assembly import assemble, with_consistent_loads
from jaxmbd.solve.blame import blame, first_fault
from jaxmbd.solve.control import ErrorControl, FixedSteps, Pinning, Trial, Verdict
from jaxmbd.solve.corners import driven_rows, has_turned_corner
from jaxmbd.solve.loop_state import (
    Choice,
    Control,
    Experience,
    LoopState,
    Memory,
    Resumption,
    Sample,
    latest_sample,
)
from jaxmbd.solve.methods import Loads, Past, Scheme
from jaxmbd.solve.newmark import stretch
from jaxmbd.solve.newton import implicit_root
from jaxmbd.solve.peaks import Peaks
from jaxmbd.solve.quadrature import Quadrature
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.singularity import Conditioning
from jaxmbd.solve.status import Ending, Fault, Status
from jaxmbd.solve.step import Step
from jaxmbd.solve.touch_down import delay_of, delayed
from jaxmbd.system.equations import Motion, System
from jaxmbd.system.signals import signal_values

_SHORTEST = 1e-14  # the share of the whole run that the clock can still resolve
# An interval this small against a step is rounding in the output times, and takes no step.
_NEGLIGIBLE = 1e-6
_LAST_STEPS = 8  # these are never pinned, so that the run ends at its last time in derivative too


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

    def start(self) -> tuple[LoopState, Control, Array]:
        system, earlier, zero = self.system, self.resumption, jnp.zeros(())
        motion, faults = assemble(system, self.scales, earlier and earlier.motion)
        law_rates = system.residuals(motion, zero, motion.multipliers).law_rates
        past = Past(motion, zero, self.settings.method.fresh_history(system, motion, law_rates))
        known = Experience(
            self._controller(self.scales).begin(lax.stop_gradient(motion)),
            jax.tree.map(jnp.zeros_like, Loads.of(motion)),
            Conditioning.unknown(len(motion.multipliers)),
            jnp.zeros(len(driven_rows(system))),
        )
        if earlier is not None and earlier.is_unchanged is not None:
            kept = Past(earlier.motion, earlier.last_step, earlier.history)
            learnt = ravel_pytree(known)[1](earlier.experience)
            past, known = choose(
                earlier.is_unchanged & (earlier.last_step > 0), (kept, learnt), (past, known)
            )
            motion = past.motion

        integrals, quadrature = None, None
        if self.integrands is not None:
            quadrature = Quadrature.starting_at(self.integrands(system, motion, zero))
            integrals = jnp.zeros_like(quadrature.last)
        peaks = Peaks.starting_at(self._magnitudes(motion, zero))
        sample = Sample(motion, integrals)
        is_pinnable = self.settings.step is None and any(system.layout.contacts)
        state = sample, Memory(zero, *past[1:], peaks, quadrature, sample if is_pinnable else None)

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

    def attempt(self, state: LoopState, control: Control, target: Array) -> Attempt:
        memory, known = state[1], control.experience
        remaining = target - memory.time
        choice, verdict, learnt, iterations = self._try_step(state, known, target)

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
            Experience(
                choose(is_there, known.pace, learnt.pace), *choose(moves, learnt[1:], known[1:])
            ),
            Fault(status, jnp.argmax(better_steps), jnp.max(better_steps)),
            steps,
            rejected_steps,
            control.newton_iterations + iterations,
        )
        return Attempt(choice, control, moves, arrives, status == Status.OK)

    def advance(self, state: LoopState, choice: Choice, target: Array) -> LoopState:
        latest, memory, pinning = latest_sample(state), state[1], choice.pinning
        size = (target - memory.time) / choice.steps_to_target
        if pinning is not None:
            size = jnp.where(pinning.is_pinned, lax.stop_gradient(size), size)
        scheme, step = self._step(state, size, choice.order)
        step = step._replace(redundancy=choice.redundancy)
        # Traced, so that anything a user's law closes over is a leaf and gets its derivative.
        residual = trace(step.residual, choice.root)
        root = implicit_root(step.structure, residual, choice.root, step.projection)
        guess = step.leading_to(scheme.guess(Loads.of(latest.motion)))
        coasted = choice.root + (guess - lax.stop_gradient(guess))
        motion = step.outcome(jnp.where(choice.coasts, coasted, root))
        system, time, law_rates = self.system, step.time, step.law_rates(motion)
        remembered = (size, scheme.history(motion))
        quadrature, integrals = memory.quadrature, latest.integrals
        if self.integrands is not None and quadrature is not None:
            quadrature, gain = quadrature.after(self.integrands(system, motion, time), size)
            integrals = integrals + gain
        if len(driven_rows(system)):
            motion = lax.cond(
                choice.is_past_corner,
                lambda: with_consistent_loads(system, motion, time),
                lambda: motion,
            )
        if pinning is not None and (loads := choice.load_rates) is not None:
            position_rate = system.position_rate(motion.position, motion.velocity)
            rates = Motion(
                position_rate,
                motion.acceleration,
                loads.acceleration,
                loads.multipliers,
                law_rates,
                jnp.zeros_like(motion.latches),
            )
            delay = delay_of(system, motion, pinning.delays)
            sample_rates = Sample(rates, quadrature and quadrature.last)
            (motion, integrals), time, size = delayed(
                (Sample(motion, integrals), time, size), (sample_rates, 1.0, 1.0), delay
            )
        if pinning is not None or len(driven_rows(system)):
            fresh = self.settings.method.fresh_history(system, motion, law_rates)
            remembered = choose(choice.restarts, (jnp.zeros(()), fresh), remembered)
            if self.integrands is not None:
                afresh = Quadrature.starting_at(self.integrands(system, motion, time))
                quadrature = choose(choice.restarts, afresh, quadrature)

        motion = system.latched(motion, time)
        peaks = memory.peaks.after(self._magnitudes(motion, time), size, memory.last_step)
        sample, memory = Sample(motion, integrals), Memory(time, *remembered, peaks, quadrature)
        if pinning is None:
            return sample, memory
        lag = target - time
        at_target = delayed(sample, sample_rates, lag - lax.stop_gradient(lag))
        return at_target, memory._replace(latest=sample)

    def conclude(self, state: LoopState, control: Control, target: Array) -> Ending:
        time, fault = state[1].time, control.fault
        has_started = control.steps + control.rejected_steps > 0
        size = 16 * control.experience.pace.step_limit  # at least the step that last failed
        size, last = jnp.where(has_started, size, 0.0), state[0].motion
        position = self.system.displaced(last.position, size * last.velocity)
        ahead = last._replace(
            position=position, velocity=last.velocity + size * jnp.nan_to_num(last.acceleration)
        )
        return Ending(
            blame(self.system, fault, ahead, time + size, self.settings.max_steps),
            self.system.start_time + time,
            control.steps,
            control.rejected_steps,
            control.newton_iterations,
            self.should_log,
            ravel_pytree(control.experience)[0],
        )

    def _try_step(
        self, state: LoopState, known: Experience, target: Array
    ) -> tuple[Choice, Verdict, Experience, Array]:
        """Solve and judge one step. The last result counts Newton's iterations."""
        motion, memory, pace = latest_sample(state).motion, state[1], known.pace
        remaining = target - memory.time
        scales = self.scales._replace(noise=known.conditioning.noise)
        controller = self._controller(scales)
        # Equal steps to the target, unless something must not be passed before that.
        steps_to_target = jnp.maximum(
            jnp.maximum(jnp.ceil(remaining / pace.step_limit - _NEGLIGIBLE), 1),
            remaining / controller.horizon(pace, motion, memory.time),
        )
        scheme, step = self._step(state, remaining / steps_to_target, pace.order)
        extrapolated = self._extrapolated(state, known, step.size)
        if self.settings.constraints is None:  # a skipped multiplier stays at its guess
            is_idle = np.array(self.system.layout.holds_position, bool) & (
                known.conditioning.idle_steps > 0
            )
            extrapolated = extrapolated._replace(
                multipliers=jnp.where(is_idle, 0.0, extrapolated.multipliers)
            )
        step = step._replace(redundancy=known.conditioning.redundancy)
        guess = step.leading_to(scheme.guess(extrapolated))
        root = step.solve(guess, scales, self.settings.max_iterations)
        surprise = step.surprise(root.value, guess, scales) / scales.size
        coasts, conditioning = known.conditioning.after(root.weakness, surprise)
        unknowns = jnp.where(coasts, guess, root.value)
        reached = step.outcome(unknowns)
        errors = scheme.errors(reached, extrapolated)
        is_past_corner, largest = jnp.bool_(False), known.drive_accelerations
        if len(largest):
            is_past_corner, largest = has_turned_corner(self.system, reached, step.time, largest)
            is_past_corner &= ~coasts
        jolt = reached.acceleration - motion.acceleration
        trial = Trial(
            step.size, step.time, reached, jolt, root.converged, coasts, is_past_corner, errors
        )
        verdict = controller.judge(pace, trial)

        trend = jax.tree.map(jnp.subtract, Loads.of(reached), Loads.of(motion))
        learnt = Experience(verdict.pace, trend, conditioning, largest)
        choice = Choice(
            steps_to_target,
            pace.order,
            step.redundancy,
            unknowns,
            coasts,
            is_past_corner,
            verdict.restarts,
            None,
            None,
        )
        if (pinning := verdict.pinning) is not None:
            is_free = (target < self.duration) | (steps_to_target > _LAST_STEPS)
            bend = step.size / (step.size + memory.last_step)
            rates = jax.tree.map(
                lambda change, a, b: (change + bend * (a - b)) / step.size,
                trend,
                Loads.of(reached),
                extrapolated,
            )
            choice = choice._replace(
                pinning=Pinning(is_free * pinning.delays, is_free & pinning.is_pinned),
                load_rates=rates,
            )
        return choice, verdict, learnt, root.iterations

    def _controller(self, scales: Scales) -> Any:
        if self.settings.step is None:
            return ErrorControl(self.system, self.settings, scales, self.duration)
        return FixedSteps(self.system, self.settings, scales)

    def _step(self, state: LoopState, size: Array, order: Array) -> tuple[Scheme, Step]:
        memory = state[1]
        past = Past(latest_sample(state).motion, memory.last_step, memory.history)
        scheme = self.settings.method.scheme(self.system, past, size, order)
        constraints = self.settings.constraints
        formula, latches = scheme.formula(), past.motion.latches
        return scheme, Step(self.system, formula, latches, constraints, memory.time + size, size)

    def _extrapolated(self, state: LoopState, known: Experience, size: Array) -> Loads:
        share = stretch(size, state[1].last_step)
        return jax.tree.map(
            lambda now, change: now + share * change,
            Loads.of(latest_sample(state).motion),
            known.trend,
        )

    def _magnitudes(self, motion: Motion, time: Array) -> Array:
        values = signal_values(self.system, motion, time, self.peak_names)
        return join([jnp.max(jnp.abs(value)) for value in values])
