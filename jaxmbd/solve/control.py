"""The choice of step sizes, fixed or by their estimated error. It has no derivative."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array
from jaxmbd.kernel.tables import choose
from jaxmbd.solve.accuracy import accuracy_for, squared_excess
from jaxmbd.solve.contacts import Gaps
from jaxmbd.solve.load_watch import LoadWatch
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.settings import DEFAULT_MAX_STEP, Settings
from jaxmbd.solve.stillness import highest_frequency
from jaxmbd.solve.touch_down import Approach
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion, Rates
from jaxmbd.system.twin import is_rigid

# Step sizes as shares of the whole run.
_FIRST, _LEAST_STILL = 1e-5, 1e-6
_LEAST_STILL_IF_FLEXIBLE = 1e-4  # such a body's highest frequencies are of no interest
_AIM = 0.2  # the share of the allowed error that the next step is sized for
_BEND_AIM = 0.6  # likewise for the loads
_MOST_HALVINGS, _RUNGS_PER_DOUBLING = 4, 4
_STILL_GROWTH = 1.125
_ORDER_RELUCTANCE = 0.1  # the doublings that another order must gain
_JUMP, _INSTANT = 1e-2, 1e-11  # a speed and a time, in units of the model's size and the whole run
# The second difference of an impact's depth, as a share of that depth. About nine steps give this.
_MAX_ROUGHNESS = 0.15
_NEGLIGIBLE_DEPTH = 1e-4  # of the clearance


class Trial(NamedTuple):
    """A step that has been solved."""

    size: Array
    time: Array
    reached: Motion
    jolt: Array  # the change in the accelerations
    converged: Array
    coasts: Array  # whether it keeps its prediction, which leaves its error unknown
    is_past_corner: Array
    errors: Rates  # one row for each order

    @property
    def is_solved(self) -> Array:
        return self.converged | self.coasts


class Pinning(NamedTuple):
    """How a step stands to the touch-downs."""

    delays: Array  # see `Approach.delays`
    is_pinned: Array  # it moves with the last one, even past an output time


class Verdict(NamedTuple):
    pace: Any  # the controller's own state, for the next attempt
    is_accepted: Array
    depths: Array
    better_steps: Array  # for each contact: zero, or a step that would resolve its last impact
    restarts: Array  # whether the method starts afresh after it
    pinning: Pinning | None = None


class _FixedPace(NamedTuple):
    step_limit: Array
    order: Array
    gaps: Gaps
    deepest: Array
    roughness: Array


class FixedSteps(NamedTuple):
    """Halves a step that fails in Newton, and notices an impact that passes in too few."""

    system: System
    settings: Settings
    scales: Scales

    def begin(self, motion: Motion) -> _FixedPace:
        floor = _NEGLIGIBLE_DEPTH * self.scales.plays
        step, order = jnp.asarray(self.settings.step), jnp.int64(self.settings.method.orders[0])
        return _FixedPace(step, order, Gaps.of(self.system, motion), floor, jnp.zeros_like(floor))

    def horizon(self, pace: _FixedPace, motion: Motion, time: Array) -> Array:
        return jnp.asarray(np.inf)

    def judge(self, pace: _FixedPace, trial: Trial) -> Verdict:
        old, new = pace.gaps, Gaps.of(self.system, trial.reached)
        is_in_contact = (old.depths > 0) | (new.depths > 0)
        bend = jnp.where(is_in_contact, trial.size * jnp.abs(new.rates - old.rates), 0.0)
        deepest = jnp.maximum(pace.deepest, new.depths)
        roughness = jnp.maximum(pace.roughness, bend)
        has_turned = trial.is_solved & is_in_contact & (old.rates > 0) & (new.rates <= 0)
        is_rough = has_turned & (roughness > _MAX_ROUGHNESS * deepest)
        restored = jnp.minimum(2 * pace.step_limit, jnp.asarray(self.settings.step))
        return Verdict(
            choose(
                trial.is_solved,
                _FixedPace(restored, pace.order, new, deepest, roughness),
                pace._replace(step_limit=trial.size / 2),
            ),
            trial.is_solved,
            new.depths,
            jnp.where(is_rough, trial.size * deepest / roughness / 30, 0.0),
            trial.is_past_corner,
        )


class _ControlledPace(NamedTuple):
    step_limit: Array
    order: Array
    steps_at_order: Array
    still_step: Array  # the longest while nothing has happened; then zero
    extremes: Any  # see `accuracy`
    approach: Approach
    imposed_speeds: Array
    load_watch: LoadWatch


class ErrorControl(NamedTuple):
    """Sizes each step by its estimated error, and stops just short of every touch-down."""

    system: System
    settings: Settings
    scales: Scales
    duration: Array

    @property
    def _longest(self) -> Array:
        given = self.settings.max_step
        return DEFAULT_MAX_STEP * self.duration if given is None else jnp.asarray(given)

    def begin(self, motion: Motion) -> _ControlledPace:
        orders, tolerance = self.settings.method.orders, jnp.asarray(self.settings.tolerance)
        phase = jnp.exp(jnp.log(10 * tolerance) / (orders[-1] + 1))  # that one step may cover
        least = _LEAST_STILL if is_rigid(self.system.model) else _LEAST_STILL_IF_FLEXIBLE
        still_step = phase / highest_frequency(self.system, motion, self.scales)
        still_step = jnp.minimum(jnp.fmax(still_step, least * self.duration), self._longest)
        return _ControlledPace(
            jnp.minimum(_FIRST * self.duration, still_step / 100),
            jnp.int64(orders[0]),
            jnp.int64(0),
            still_step,
            accuracy_for(self.system, motion),
            Approach.starting_at(self.system, motion, self.scales),
            self.system.imposed_speeds(motion.position, jnp.zeros(())),
            LoadWatch.starting_at(self.system, motion, self.scales),
        )

    def horizon(self, pace: _ControlledPace, motion: Motion, time: Array) -> Array:
        """The longest step that passes no touch-down, and no feature of a time signal."""
        return jnp.minimum(
            pace.approach.horizon(motion, self.scales), self.system.longest_step(time)
        )

    def judge(self, pace: _ControlledPace, trial: Trial) -> Verdict:
        approach = pace.approach.after(self.system, trial.reached, self.scales, trial.size)
        extremes = pace.extremes.after(self.system, trial.reached, self.scales)
        imposed = self.system.imposed_speeds(trial.reached.position, trial.time)
        is_sound = trial.is_solved & ~pace.approach.overshoots(approach, trial.size)
        is_sound &= ~self._has_jumped(imposed - pace.imposed_speeds, trial.size)
        tolerance = jnp.asarray(self.settings.tolerance)
        excess = squared_excess(self.system, extremes, trial, self.scales, tolerance)
        load_watch, bend = pace.load_watch.after(
            self.system, trial.reached, trial.time, trial.size, self.scales, tolerance
        )
        is_accepted = is_sound & (self._at(pace.order, excess) <= 1) & (bend <= 1)

        order, doublings = self._best_order(pace, excess, is_accepted)
        order, doublings = choose(trial.coasts, (pace.order, jnp.zeros(())), (order, doublings))
        doublings = jnp.minimum(doublings, jnp.log2(_BEND_AIM**2 / bend) / 4)
        doublings = jnp.where(is_sound & ~jnp.isnan(doublings), doublings, -1.0)
        # Whole rungs, so that rounding or a small change of parameter leaves the steps as they are.
        rungs = jnp.floor(_RUNGS_PER_DOUBLING * jnp.clip(doublings, -_MOST_HALVINGS, 1) + 0.5)
        rungs = jnp.where(is_accepted, rungs, jnp.minimum(rungs, -1))
        step_limit = trial.size * jnp.exp(rungs * (math.log(2) / _RUNGS_PER_DOUBLING))

        is_still = trial.size**2 * self.scales.speed(trial.jolt) <= self.scales.rounding(
            trial.reached.position
        )
        still_step = jnp.where(is_still & (bend < _AIM**4), pace.still_step, 0.0)
        order, step_limit = choose(
            is_accepted & (still_step > 0), self._while_still(pace, trial.size), (order, step_limit)
        )

        restarts = is_accepted & (jnp.any(pace.approach.touches(approach)) | trial.is_past_corner)
        order = jnp.where(restarts, self.settings.method.orders[0], order)
        steps_at_order = jnp.where(
            restarts | (order != pace.order), 0, pace.steps_at_order + is_accepted
        )
        learnt = choose(
            is_accepted, (still_step, extremes, approach, imposed, load_watch), pace[3:]
        )
        delays = pace.approach.delays(approach, self.scales, self.duration)
        return Verdict(
            _ControlledPace(jnp.minimum(step_limit, self._longest), order, steps_at_order, *learnt),
            is_accepted,
            approach.gaps.depths,
            jnp.zeros_like(delays),
            restarts,
            Pinning(delays, pace.approach.pinned_steps > 0) if len(delays) else None,
        )

    def _while_still(self, pace: _ControlledPace, step: Array) -> tuple[Array, Array]:
        """The order rises as soon as it can, and the step grows no faster than is stable."""
        order = pace.order + (
            (pace.steps_at_order >= pace.order) & (pace.order < self.settings.method.orders[-1])
        )
        return order, jnp.minimum(
            jnp.minimum(_STILL_GROWTH * pace.step_limit, 2 * step), pace.still_step
        )

    def _has_jumped(self, speed_changes: Array, step: Array) -> Array:
        """A short enough step would pass a jump in a drive's speed, with a meaningless load."""
        is_large = jnp.abs(speed_changes) * self.duration > _JUMP * self.scales.size
        return jnp.any(is_large) & (step < _INSTANT * self.duration)

    def _best_order(self, pace: _ControlledPace, excess: Array, is_accepted: Array) -> Any:
        """Among this order and its neighbours, the one that allows the longest next step."""
        orders = self.settings.method.orders

        def doublings(order: Array) -> Array:
            return jnp.log2(_AIM**2 / self._at(order, excess)) / (2 * (order + 1))

        best = (pace.order, doublings(pace.order))
        # A higher order's estimate means something only once the history is all of one order.
        may_rise = is_accepted & (pace.order < orders[-1]) & (pace.steps_at_order >= pace.order)
        for order, is_allowed in (
            (pace.order - 1, pace.order > orders[0]),
            (pace.order + 1, may_rise),
        ):
            if len(orders) > 1:
                is_better = is_allowed & (doublings(order) > best[1] + _ORDER_RELUCTANCE)
                best = choose(is_better, (order, doublings(order)), best)
        return best

    def _at(self, order: Array, values: Array) -> Array:
        return jnp.sum(jnp.where(np.array(self.settings.method.orders) == order, values, 0.0))
