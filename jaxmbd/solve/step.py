"""One implicit step of the Newmark family, with position and velocity constraints both enforced.

This is the generalised-alpha method of Arnold and Bruels in the stabilised form of Gear, Gupta and
Leimkuhler. Law states are stiff and must not ring, so they follow the L-stable BDF2 formula.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array, join, split
from jaxmbd.solve import newton
from jaxmbd.solve.methods import Coefficients
from jaxmbd.solve.newton import NewtonMatrix, Root, Structure, Unknowns
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import Motion, System
from jaxmbd.system.ordering import elimination_ranks

# History from a much shorter step is mostly noise, so it is stretched no further than this.
_MAX_STRETCH = 3.0
_MAX_ITERATIONS = 8
# A root may lie one clearance from the prediction, within these shares of the model's size.
_TRUSTED_REACH = np.array([1e-3, 1e-1])
_ROUNDING = 16 * 2.0**-52
# A redundant constraint is skipped by the solve. It still has to hold, to about this share.
_GAP = 1e-6


class History(NamedTuple):
    """What a step needs from the last one, beside the motion."""

    time: Array  # since the start
    last_step: Array
    acceleration_lag: Array  # the method's own acceleration less the true one
    law_slopes: Array


class Step(NamedTuple):
    """The equations that lead from `motion` to the motion a time `size` later."""

    system: System
    method: Coefficients
    motion: Motion
    history: History
    size: Array

    @property
    def unknown_sizes(self) -> Unknowns:
        _, velocities, constraints, law_states = map(sum, self.system.layout)
        return Unknowns(law_states, velocities, constraints, velocities, constraints)

    @property
    def structure(self) -> Structure:
        states, bodies, constraints = elimination_ranks(self.system)
        return Structure(
            self.unknown_sizes, (*states, *bodies, *constraints, *bodies, *constraints)
        )

    @property
    def stretch(self) -> Array:
        return self.size / jnp.maximum(self.history.last_step, self.size / _MAX_STRETCH)

    @property
    def lead(self) -> Array:
        """How much the new velocity changes for each unit of new acceleration."""
        alpha_m, alpha_f, _, gamma = self.method
        return self.size * (gamma * (1 - alpha_f) / (1 - alpha_m))

    def unknowns(self, flat: Array) -> Unknowns:
        return Unknowns(*split(flat, self.unknown_sizes))

    @jax.jit
    def outcome(self, flat: Array) -> tuple[Motion, History]:
        """Where given values of the unknowns lead."""
        (alpha_m, alpha_f, beta, gamma), old, h = self.method, self.motion, self.size
        new = self.unknowns(flat)
        # The method weights accelerations of its own, `before` and `after` the step. Their lag
        # is proportional to the step, and rescaling it keeps second order when that changes.
        before = old.acceleration + self.stretch * self.history.acceleration_lag
        inherited = (alpha_f * old.acceleration - alpha_m * before) / (1 - alpha_m)
        after = inherited + new.kick / (gamma * h)
        velocity = old.velocity + h * ((1 - gamma) * before + gamma * inherited) + new.kick
        coasted = h * old.velocity + h**2 * ((0.5 - beta) * before + beta * inherited)
        increment = coasted + h * beta / gamma * new.kick + new.shift
        position = self.system.displaced(old.position, increment)
        acceleration, slopes = new.kick / self.lead, (new.law_states - old.law_states) / h
        return (
            Motion(position, velocity, acceleration, new.multipliers, new.law_states),
            History(self.history.time + h, h, after - acceleration, slopes),
        )

    @jax.jit
    def residual(self, flat: Array) -> Array:
        """One block of rows for each block of unknowns."""
        new, h = self.unknowns(flat), self.size
        motion, history = self.outcome(flat)
        residuals = self.system.residuals(motion, history.time, new.shift_multipliers)
        slope_change = history.law_slopes - self.history.law_slopes
        law_rates = history.law_slopes + slope_change * (h / (h + self.history.last_step))
        # Any weight gives the same shift. This one gives its pivots the unit of the kick's.
        resistance = self.lead / h**4 * self.system.momentum(motion.position, new.shift)
        rows = Unknowns(
            law_states=law_rates - residuals.law_rates,
            kick=residuals.force,
            multipliers=residuals.velocity_errors,
            shift=resistance + residuals.trial_reaction,
            shift_multipliers=residuals.position_errors,
        )
        return join(rows)

    def predict(self, trend: Motion) -> Array:
        """The unknowns if the motion goes on changing by `trend`, as it did over the last step."""
        ahead = jax.tree.map(lambda now, change: now + self.stretch * change, self.motion, trend)
        kick, sizes = self.lead * ahead.acceleration, self.unknown_sizes
        no_shift = jnp.zeros(sizes.shift + sizes.shift_multipliers)
        return join([ahead.law_states, kick, ahead.multipliers, no_shift])

    def solve(self, guess: Array, scales: Scales) -> Root:
        # A correction that moves positions or velocities by less than rounding is noise.
        extent = scales.size + jnp.max(jnp.abs(self.motion.position)) * jnp.maximum(scales.size, 1)
        speed = jnp.max(jnp.abs(self.motion.velocity) * scales.levers)
        noise = _ROUNDING * (extent / self.size + speed)
        blank = Unknowns(*map(jnp.zeros, self.unknown_sizes))
        unit_kick = join(blank._replace(kick=1 / scales.levers))

        def is_settled(
            matrix: NewtonMatrix, value: Array, change: Array, remainder: Array
        ) -> Array:
            allowed = newton.TOLERANCE**2 * matrix.squared_size(value)
            allowed += noise**2 * matrix.squared_size(unit_kick)
            law_change = jnp.abs(self.unknowns(change).law_states)
            law_size = jnp.abs(self.unknowns(value).law_states) + scales.law_states
            return (
                (matrix.squared_size(change) < allowed)
                & jnp.all(law_change <= newton.TOLERANCE * law_size)
                & jnp.all(scales.is_closed(self.unknowns(remainder).shift_multipliers, _GAP))
            )

        root = newton.find_root(
            self.residual,
            guess,
            self.structure,
            is_settled=is_settled,
            max_iterations=_MAX_ITERATIONS,
        )

        # Newton can wander off to a root that has nothing to do with the motion.
        surprise = self.size * jnp.abs(self.unknowns(root.value - guess).kick) * scales.levers
        is_near = jnp.max(surprise) <= jnp.clip(scales.resolution, *(scales.size * _TRUSTED_REACH))
        return root._replace(converged=root.converged & is_near)

    def position_error(self, reached: Motion, scales: Scales) -> Array:
        """An estimate of the largest distance by which the step puts any point wrong."""
        jump = reached.acceleration - self.motion.acceleration
        return self.size**2 / 12 * jnp.max(jnp.abs(jump) * scales.levers)
