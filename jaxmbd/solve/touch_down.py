"""Ending a step just short of each touch-down, and letting the steps after it move with it.

A parameter that delays an impact shifts it against the steps. They would see that shift as a change
of shape, which can be hundreds of times the change that is asked for. So the times of those steps
get the derivative of the touch-down's time, and output samples are moved back to their own times.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot
from jaxmbd.kernel.derivatives import variation, varying_as
from jaxmbd.solve.contacts import Gaps
from jaxmbd.solve.matrices import inertial_solver
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

_TOUCHING = 1e-6  # the share of its clearance within which a contact counts as about to close
_STRIDE = 0.99  # the share of the way to touch-down that one step may cover
# A touch-down whose speed would cover less than this share of the clearance in the whole run has
# no well-defined time.
_CREEP = 1e-2
_OVER, _COMPRESSION, _REBOUND = range(3)
_LINGERING_STEPS = 12  # until the method has forgotten how an impact ended


class Approach(NamedTuple):
    """Where each contact stands after a step. It has no derivative."""

    gaps: Gaps
    accelerations: Array
    is_flying: Array
    phases: Array
    pinned_steps: Array  # how many more steps move with the last touch-down

    @classmethod
    def starting_at(cls, system: System, motion: Motion, scales: Scales) -> "Approach":
        gaps = Gaps.of(system, motion)
        is_flying, phases = gaps.depths < -_band(motion, scales), np.full(len(gaps.depths), _OVER)
        return cls(gaps, jnp.zeros_like(gaps.depths), is_flying, jnp.asarray(phases), jnp.int64(0))

    def horizon(self, motion: Motion, scales: Scales) -> Array:
        """The longest step that is expected to end short of every touch-down."""
        aims = jnp.minimum((1 - _STRIDE) * self.gaps.depths, -_band(motion, scales) / 2)
        times = self.gaps.time_to_reach(aims, self.accelerations)
        return jnp.min(jnp.where(self.is_flying & (times > 0), times, np.inf), initial=np.inf)

    def after(self, system: System, motion: Motion, scales: Scales, step: Array) -> "Approach":
        gaps = Gaps.of(system, motion)
        is_flying, is_closing = gaps.depths < -_band(motion, scales), gaps.rates > 0
        # An impact is over when the surfaces part, or when they stay together and close again.
        phases = jnp.where((self.phases == _COMPRESSION) & ~is_closing, _REBOUND, self.phases)
        phases = jnp.where(is_flying | ((phases == _REBOUND) & is_closing), _OVER, phases)
        phases = jnp.where(self.is_flying & ~is_flying, _COMPRESSION, phases)
        pinned_steps = jnp.where(jnp.any(phases != _OVER), _LINGERING_STEPS, self.pinned_steps - 1)
        return Approach(
            gaps, (gaps.rates - self.gaps.rates) / step, is_flying, phases, pinned_steps
        )

    def overshoots(self, later: "Approach", step: Array) -> Array:
        """Whether a step went from flight into contact, if only to come out again."""
        return jnp.any(self.is_flying & (self.gaps.deepest_until(later.gaps, step) > 0))

    def touches(self, later: "Approach") -> Array:
        return self.is_flying & ~later.is_flying

    def delays(self, later: "Approach", scales: Scales, duration: Array) -> Array:
        """How much later each touch-down comes for each metre that its gap widens."""
        is_timed = self.touches(later) & (later.gaps.rates * duration > _CREEP * scales.plays)
        return jnp.where(is_timed, 1 / later.gaps.rates, 0.0)


def delay_of(system: System, motion: Motion, delays: Array) -> Array:
    """Zero, with the derivative of the time at which the first gap takes its present value."""
    is_first = jnp.cumsum(delays != 0) == 1
    return -dot(is_first * delays, variation(system.depths(motion.position)))


def with_early_blows(system: System, motion: Motion, time: Array, delays: Array) -> Motion:
    """The same, with a derivative that allows for contacts that close at one instant.

    The steps move with only one of those. Another that comes earlier has pushed for longer, which
    counts at first order if its force begins with a jump.
    """
    outlines = system.model.outlines
    if len(delays) < 2 or not any(outlines[name].may_jump for name in system.model.connections):
        return motion
    head_starts = delays * variation(system.depths(motion.position))
    frozen = lax.stop_gradient((system, motion, time, jnp.count_nonzero(delays) > 1))
    kick = varying_as(_kick, jnp.zeros_like(motion.velocity), head_starts, *frozen)
    return motion._replace(velocity=motion.velocity + kick)


def _kick(
    none: Array, head_starts: Array, system: System, motion: Motion, time: Array, is_due: Array
) -> Array:
    def kick() -> Array:
        solve = inertial_solver(system, motion.position, time)
        impulse = -variation(system.struck_force(motion, time, head_starts))
        return solve(impulse, jnp.zeros_like(motion.multipliers))[0]

    return lax.cond(is_due, kick, lambda: none)


def delayed(values: Any, rates: Any, delay: Array) -> Any:
    """For a `delay` of zero, which leaves only its derivative."""
    return jax.tree.map(lambda value, rate: value + delay * rate, values, rates)


def _band(motion: Motion, scales: Scales) -> Array:
    return _TOUCHING * scales.plays + scales.rounding(motion.position)
