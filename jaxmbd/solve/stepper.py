"""One step of a run: first tried, which has no derivative, and then taken, which has."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array, join
from jaxmbd.kernel.derivatives import variation
from jaxmbd.kernel.tables import choose
from jaxmbd.kernel.tracing import trace
from jaxmbd.solve.assembly import with_consistent_loads
from jaxmbd.solve.control import ErrorControl, FixedSteps, Pinning, Trial, Verdict
from jaxmbd.solve.corners import driven_rows, has_turned_corner
from jaxmbd.solve.loop_state import Choice, Experience, LoopState, Memory, Sample, latest_sample
from jaxmbd.solve.methods import Loads, Past, Scheme
from jaxmbd.solve.newmark import stretch
from jaxmbd.solve.newton import implicit_root
from jaxmbd.solve.quadrature import Quadrature
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.step import Step
from jaxmbd.solve.touch_down import delay_of, delayed, with_early_blows
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion
from jaxmbd.system.signals import magnitudes, tracked_magnitudes

# An interval this small against a step is rounding in the output times, and takes no step.
NEGLIGIBLE = 1e-6
_LAST_STEPS = 8  # these are never pinned, so that the run ends at its last time in derivative too


class Tried(NamedTuple):
    choice: Choice
    verdict: Verdict
    learnt: Experience  # if it is accepted
    newton_iterations: Array


class Stepper(NamedTuple):
    """It holds nothing derived from the model, so that all of that is computed in the kernel."""

    system: System
    settings: Settings
    duration: Array
    extra_peaks: Sequence[str] | None  # beside those that the parts name; None to track none
    integrands: Callable[[System, Motion, Array], Array] | None

    @property
    def trend_age(self) -> int:
        """How many steps back the change lies that the loads are expected to repeat.

        At a fixed step a mesh's finest modes ring, and the last change then has the wrong sign.
        """
        return 2 if self.system.model.has_mesh and self.settings.step is not None else 1

    def controller(self, scales: Scales) -> Any:
        if self.settings.step is None:
            return ErrorControl(self.system, self.settings, scales, self.duration)
        return FixedSteps(self.system, self.settings, scales)

    def magnitudes(self, motion: Motion, time: Array) -> Array:
        """Of the signals whose peaks are tracked."""
        if self.extra_peaks is None:
            return jnp.zeros(0)
        extra = magnitudes(self.system, motion, time, self.extra_peaks)
        return join([tracked_magnitudes(self.system, motion, time), extra])

    def try_step(self, state: LoopState, known: Experience, target: Array) -> Tried:
        motion, memory, pace = latest_sample(state).motion, state[1], known.pace
        scales = Scales.of(self.system)._replace(noise=known.conditioning.noise)
        controller, remaining = self.controller(scales), target - memory.time
        # Equal steps to the target, unless something must not be passed before that.
        steps_to_target = jnp.maximum(
            jnp.maximum(jnp.ceil(remaining / pace.step_limit - NEGLIGIBLE), 1),
            remaining / controller.horizon(pace, motion, memory.time),
        )
        size, redundancy = remaining / steps_to_target, known.conditioning.redundancy
        scheme, step = self._step(state, size, pace.order, redundancy)
        extrapolated = self._extrapolated(state, known, size)
        guess = step.leading_to(scheme.guess(extrapolated))
        root = step.solve(guess, scales, self.settings)

        surprise = step.surprise(root.value, guess, scales) / scales.size
        coasts, conditioning = known.conditioning.after(root.weakness, surprise)
        unknowns = jnp.where(coasts, guess, root.value)
        reached = step.outcome(unknowns)
        has_turned, largest = has_turned_corner(
            self.system, reached, step.time, known.drive_accelerations
        )
        is_past_corner, errors = has_turned & ~coasts, scheme.errors(reached, extrapolated)
        trend = jax.tree.map(jnp.subtract, Loads.of(reached), Loads.of(motion))
        trial = Trial(
            size,
            step.time,
            reached,
            trend.acceleration,
            root.converged,
            coasts,
            is_past_corner,
            errors,
        )
        verdict = controller.judge(pace, trial)

        choice = Choice(
            steps_to_target,
            pace.order,
            redundancy,
            unknowns,
            coasts,
            is_past_corner,
            verdict.restarts,
        )
        if (pinning := verdict.pinning) is not None:
            is_free = (target < self.duration) | (steps_to_target > _LAST_STEPS)
            bend = size / (size + memory.last_step)
            parabola = (trend, Loads.of(reached), extrapolated)
            choice = choice._replace(
                pinning=Pinning(is_free * pinning.delays, is_free & pinning.is_pinned),
                load_rates=jax.tree.map(
                    lambda rise, a, b: (rise + bend * (a - b)) / size, *parabola
                ),
            )
        learnt = Experience(verdict.pace, (*known.trends[1:], trend), conditioning, largest)
        return Tried(choice, verdict, learnt, root.iterations)

    def take_step(self, state: LoopState, choice: Choice, target: Array) -> LoopState:
        system, memory, pinning = self.system, state[1], choice.pinning
        size = (target - memory.time) / choice.steps_to_target
        if pinning is not None:
            size = jnp.where(pinning.is_pinned, lax.stop_gradient(size), size)
        scheme, step = self._step(state, size, choice.order, choice.redundancy)
        motion, time = self._solution(state, choice, scheme, step), step.time
        law_rates, remembered = step.law_rates(motion), (size, scheme.history(motion))

        quadrature, integrals = memory.quadrature, latest_sample(state).integrals
        if self.integrands is not None and quadrature is not None:
            quadrature, gain = quadrature.after(self.integrands(system, motion, time), size)
            integrals = integrals + gain
        if len(driven_rows(system)):
            motion = lax.cond(
                choice.is_past_corner,
                with_consistent_loads,
                lambda *at: at[1],
                system,
                motion,
                time,
            )
        if pinning is not None:
            rates = Sample(self._rates(motion, choice, law_rates), quadrature and quadrature.last)
            delay = delay_of(system, motion, pinning.delays)
            (motion, integrals), time, size = delayed(
                (Sample(motion, integrals), time, size), (rates, 1.0, 1.0), delay
            )
            motion = with_early_blows(system, motion, time, pinning.delays)
        if pinning is not None or len(driven_rows(system)):
            fresh = self.settings.method.fresh_history(system, motion, law_rates)
            remembered = choose(choice.restarts, (jnp.zeros(()), fresh), remembered)
            quadrature = choose(choice.restarts, self.fresh_quadrature(motion, time), quadrature)

        motion = system.latched(motion, time)
        peaks = memory.peaks.after(self.magnitudes(motion, time), size, memory.last_step)
        sample, memory = Sample(motion, integrals), Memory(time, *remembered, peaks, quadrature)
        if pinning is None:
            return sample, memory
        return delayed(sample, rates, variation(target - time)), memory._replace(latest=sample)

    def fresh_quadrature(self, motion: Motion, time: Array) -> Quadrature | None:
        if self.integrands is None:
            return None
        return Quadrature.starting_at(self.integrands(self.system, motion, time))

    def _step(
        self, state: LoopState, size: Array, order: Array, redundancy: Array
    ) -> tuple[Scheme, Step]:
        motion, memory = latest_sample(state).motion, state[1]
        past = Past(motion, memory.last_step, memory.history)
        scheme = self.settings.method.scheme(self.system, past, size, order)
        formula, constraints, time = scheme.formula(), self.settings.constraints, memory.time + size
        return scheme, Step(
            self.system, formula, motion.latches, constraints, time, size, redundancy
        )

    def _extrapolated(self, state: LoopState, known: Experience, size: Array) -> Loads:
        share, last = stretch(size, state[1].last_step), Loads.of(latest_sample(state).motion)
        ahead = jax.tree.map(lambda now, change: now + share * change, last, known.trends[0])
        if self.settings.constraints is not None:
            return ahead
        # A skipped multiplier stays at its guess.
        is_idle = self.system.layout.holds_position & (known.conditioning.idle_steps > 0)
        return ahead._replace(multipliers=jnp.where(is_idle, 0.0, ahead.multipliers))

    def _solution(self, state: LoopState, choice: Choice, scheme: Scheme, step: Step) -> Motion:
        """The chosen root, with the derivative of a solution, or of a prediction if it coasts."""
        # Traced, so that anything a user's law closes over is a leaf and gets its derivative.
        residual, matrix_at = (
            trace(function, choice.root) for function in (step.residual, step.matrix)
        )
        root = implicit_root(residual, matrix_at, choice.root)
        guess = step.leading_to(scheme.guess(Loads.of(latest_sample(state).motion)))
        coasted = choice.root + variation(guess)
        return step.outcome(jnp.where(choice.coasts, coasted, root))

    def _rates(self, motion: Motion, choice: Choice, law_rates: Array) -> Motion:
        position_rate = self.system.position_rate(motion.position, motion.velocity)
        jerk, multiplier_rates, _ = choice.load_rates
        latch_rates = jnp.zeros_like(motion.latches)
        return Motion(
            position_rate, motion.acceleration, jerk, multiplier_rates, law_rates, latch_rates
        )
