"""One implicit step of the Newmark family, with position and velocity constraints both enforced.

This is the generalised-alpha method of Arnold and Bruels in the stabilised form of Gear, Gupta and
Leimkuhler. Law states are stiff and must not ring, so they follow the L-stable BDF2 formula.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array, join, split
from jaxmbd.solve import newton
from jaxmbd.solve.methods import Coefficients
from jaxmbd.solve.newton import NewtonMatrix, Root, Unknowns
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import Motion, System

# History from a much shorter step is mostly noise, so it is stretched no further than this.
_MAX_STRETCH = 3.0
_MAX_ITERATIONS = 8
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
    def stretch(self) -> Array:
        return self.size / jnp.maximum(self.history.last_step, self.size / _MAX_STRETCH)

    def unknowns(self, flat: Array) -> Unknowns:
        return Unknowns(*split(flat, self.unknown_sizes))

    def outcome(self, flat: Array) -> tuple[Motion, History]:
        """Where given values of the unknowns lead."""
        (alpha_m, alpha_f, beta, gamma), old, h = self.method, self.motion, self.size
        new = self.unknowns(flat)
        # The lag is proportional to the step. Rescaling it keeps second order when that changes.
        before = old.acceleration + self.stretch * self.history.acceleration_lag
        blended = (1 - alpha_f) * new.acceleration + alpha_f * old.acceleration
        after = (blended - alpha_m * before) / (1 - alpha_m)
        increment = h * old.velocity + h**2 * ((0.5 - beta) * before + beta * after + new.correction)
        position = self.system.displaced(old.position, increment)
        velocity = old.velocity + h * ((1 - gamma) * before + gamma * after)
        slopes = (new.law_states - old.law_states) / h
        return (
            Motion(position, velocity, new.acceleration, new.multipliers, new.law_states),
            History(self.history.time + h, h, after - new.acceleration, slopes),
        )

    @jax.jit
    def __call__(self, flat: Array) -> Array:
        """The residual: one block of rows for each block of unknowns, in the same unit."""
        new, h = self.unknowns(flat), self.size
        motion, history = self.outcome(flat)
        residuals = self.system.residuals(motion, history.time, new.correction_multipliers)
        slope_change = history.law_slopes - self.history.law_slopes
        law_rates = history.law_slopes + slope_change * h / (h + self.history.last_step)
        wanted_rates = [residuals.responses[name].state_rate for name in self.system.model.connections]
        rows = Unknowns(
            law_states=h * (law_rates - join(wanted_rates)),
            acceleration=residuals.force,
            multipliers=residuals.velocity_errors / h,
            correction=self.system.momentum(motion.position, new.correction) + residuals.trial_reaction,
            correction_multipliers=residuals.position_errors / h**2,
        )
        return join(rows)

    def unchanged(self) -> Array:
        """The unknowns if nothing changed over the step."""
        _, _, acceleration, multipliers, law_states = self.motion
        return join([law_states, acceleration, multipliers, 0 * acceleration, 0 * multipliers])

    def solve(self, guess: Array, scales: Scales) -> Root:
        h, motion = self.size, self.motion
        # No correction can be resolved that moves the positions or velocities by less than rounding.
        extent = scales.size + jnp.max(jnp.abs(motion.position)) * jnp.maximum(scales.size, 1)
        speed = jnp.max(jnp.abs(motion.velocity) * scales.levers)
        noise = _ROUNDING * (extent / h**2 + speed / h) / scales.levers
        blank = Unknowns(*map(jnp.zeros, self.unknown_sizes))

        def is_settled(matrix: NewtonMatrix, value: Array, change: Array, remainder: Array) -> Array:
            allowed = newton.TOLERANCE**2 * matrix.squared_size(value)
            allowed += matrix.squared_size(join(blank._replace(acceleration=noise)))
            law_change = jnp.abs(self.unknowns(change).law_states)
            law_size = jnp.abs(self.unknowns(value).law_states) + scales.law_states
            gaps = h**2 * self.unknowns(remainder).correction_multipliers
            return (
                (matrix.squared_size(change) < allowed)
                & jnp.all(law_change <= newton.TOLERANCE * law_size)
                & jnp.all(scales.is_closed(gaps, _GAP))
            )

        return newton.find_root(
            self, guess, self.unknown_sizes, is_settled=is_settled, max_iterations=_MAX_ITERATIONS
        )

    def position_error(self, root: Array, scales: Scales) -> Array:
        """An estimate of the largest distance by which the step puts any point wrong."""
        jump = self.unknowns(root).acceleration - self.motion.acceleration
        return self.size**2 / 12 * lax.reduce_max(jnp.abs(jump) * scales.levers, (0,))
