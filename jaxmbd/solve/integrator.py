"""A whole run as a recurrence: assemble, then try steps, shortening any that fail.

Steps land exactly on the output times, so every stored motion satisfies the equations.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxmbd.core.vectors import Array, join
from jaxmbd.kernel.recurrence import Attempt
from jaxmbd.kernel.tables import choose
from jaxmbd.solve.assembly import Departure, assemble
from jaxmbd.solve.blame import blame, first_fault
from jaxmbd.solve.corners import driven_rows
from jaxmbd.solve.loop_state import (
    Choice,
    Control,
    Experience,
    LoopState,
    Memory,
    Resumption,
    Sample,
)
from jaxmbd.solve.methods import Loads, Past
from jaxmbd.solve.peaks import Peaks
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.singularity import Conditioning
from jaxmbd.solve.status import Ending, Status
from jaxmbd.solve.stepper import NEGLIGIBLE, Stepper

_SHORTEST = 1e-14  # the share of the whole run that the clock can still resolve


class Integrator(NamedTuple):
    stepper: Stepper
    resumption: Resumption | None
    validity: Callable[[], Array]  # whether each rule on the numbers holds
    should_log: Array
    departure: Departure | None = None

    def start(self) -> tuple[LoopState, Control, Array]:
        system, settings, duration, *_ = self.stepper
        scales, earlier, zero = Scales.of(system), self.resumption, jnp.zeros(())
        motion, faults = assemble(system, scales, earlier and earlier.motion, self.departure)
        law_rates = system.residuals(motion, zero, motion.multipliers).law_rates
        past = Past(motion, zero, settings.method.fresh_history(system, motion, law_rates))
        known = Experience(
            self.stepper.controller(scales).begin(lax.stop_gradient(motion)),
            (jax.tree.map(jnp.zeros_like, Loads.of(motion)),) * self.stepper.trend_age,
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

        quadrature = self.stepper.fresh_quadrature(motion, zero)
        peaks = Peaks.starting_at(self.stepper.magnitudes(motion, zero))
        sample = Sample(motion, quadrature and jnp.zeros_like(quadrature.last))
        is_pinnable = settings.step is None and any(system.layout.contacts)
        state = sample, Memory(zero, *past[1:], peaks, quadrature, sample if is_pinnable else None)

        fixed_step, max_steps = settings.step, settings.max_steps
        is_too_long = False if fixed_step is None else duration > fixed_step * max_steps
        fault = first_fault(
            (Status.INVALID_NUMBER, ~self.validity()),
            (Status.CANNOT_ASSEMBLE, faults.position),
            (Status.CONFLICTING_VELOCITIES, faults.velocity),
            (Status.UNDECIDED_FRICTION, faults.friction),
            (Status.NOT_FINITE, ~jnp.all(jnp.isfinite(join([*motion, law_rates])))),
            (Status.TOO_MANY_STEPS, is_too_long),
        )
        no_count = jnp.int64(0)
        return state, Control(known, fault, no_count, no_count, no_count), fault.status == Status.OK

    def attempt(self, state: LoopState, control: Control, target: Array) -> Attempt:
        system, settings, duration, *_ = self.stepper
        memory, known = state[1], control.experience
        remaining = target - memory.time
        choice, verdict, learnt, iterations = self.stepper.try_step(state, known, target)

        shortest = _SHORTEST * duration
        is_there = remaining <= jnp.maximum(NEGLIGIBLE * memory.last_step, shortest)
        is_good = verdict.is_accepted & ~is_there
        too_deep = verdict.depths > Scales.of(system).depth_limits
        at_contact = first_fault(
            (Status.STEP_TOO_COARSE, jnp.where(is_good, verdict.better_steps, 0.0)),
            (Status.CRUSHED, jnp.where(is_good & too_deep, verdict.depths, 0.0)),
        )
        moves = is_good & (at_contact.status == Status.OK)
        is_rejected = ~verdict.is_accepted & ~is_there
        arrives = is_there | (moves & (choice.steps_to_target == 1))
        steps, rejected_steps = control.steps + moves, control.rejected_steps + is_rejected
        is_spent = steps + rejected_steps >= settings.max_steps
        stall = first_fault(
            (Status.NO_CONVERGENCE, is_rejected & (learnt.pace.step_limit < shortest)),
            (Status.TOO_MANY_STEPS, is_spent & ~(arrives & (target == duration))),
        )
        fault = choose(at_contact.status == Status.OK, stall, at_contact)
        control = Control(
            Experience(
                choose(is_there, known.pace, learnt.pace), *choose(moves, learnt[1:], known[1:])
            ),
            fault,
            steps,
            rejected_steps,
            control.newton_iterations + iterations,
        )
        return Attempt(choice, control, moves, arrives, fault.status == Status.OK)

    def advance(self, state: LoopState, choice: Choice, target: Array) -> LoopState:
        return self.stepper.take_step(state, choice, target)

    def conclude(self, state: LoopState, control: Control, target: Array) -> Ending:
        system, settings, *_ = self.stepper
        time, fault = state[1].time, control.fault
        has_started = control.steps + control.rejected_steps > 0
        size = 16 * control.experience.pace.step_limit  # at least the step that last failed
        size, last = jnp.where(has_started, size, 0.0), state[0].motion
        position = system.displaced(last.position, size * last.velocity)
        ahead = last._replace(
            position=position, velocity=last.velocity + size * jnp.nan_to_num(last.acceleration)
        )
        return Ending(
            blame(system, fault, ahead, time + size, settings.max_steps),
            system.start_time + time,
            control.steps,
            control.rejected_steps,
            control.newton_iterations,
            self.should_log,
            ravel_pytree(control.experience)[0],
        )
