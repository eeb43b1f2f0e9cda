"""The equations of one implicit step, whatever the method.

Position and velocity constraints are both enforced, in the stabilised form of Gear, Gupta and
Leimkuhler, unless Baumgarte's treatment is asked for.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array, join, split
from jaxmbd.solve.methods import Formula, Loads
from jaxmbd.solve.newton import (
    UNKNOWNS,
    Accuracy,
    Blocks,
    NewtonMatrix,
    Projection,
    Root,
    Unknowns,
    find_root,
)
from jaxmbd.solve.scales import ROUNDING, Scales
from jaxmbd.solve.settings import Baumgarte, Settings
from jaxmbd.system.equations import System
from jaxmbd.system.layout import (
    CONTACTS,
    LATCHES,
    LAW_STATES,
    POSITIONS,
    SHARED,
    VELOCITIES,
    Motion,
)
from jaxmbd.system.patches import by_patch

# A root may lie one clearance from the prediction, within these shares of the model's size.
_TRUSTED_REACH = np.array([1e-3, 1e-1])
# A redundant constraint is skipped by the solve. It still has to hold, to about this share.
_GAP = 1e-6
_FORMULA = Formula(POSITIONS, VELOCITIES, SHARED, VELOCITIES, SHARED, LAW_STATES, SHARED)


class Step(NamedTuple):
    """The equations for the motion at `time`, which is `size` later than the last."""

    system: System
    formula: Formula
    latches: Array
    baumgarte: Baumgarte | None
    time: Array
    size: Array
    redundancy: Any  # for each constraint, the share to which its pivot may cancel

    @property
    def unknown_sizes(self) -> Unknowns:
        return Unknowns.sizes(self.system.layout)

    @property
    def projection(self) -> Projection | None:
        if self.baumgarte is not None:
            return None
        metric = Scales.of(self.system).metric
        return Projection(metric, self.formula.reach, self.size, self.redundancy)

    def unknowns(self, flat: Array) -> Unknowns:
        return Unknowns(*split(flat, self.unknown_sizes))

    @jax.jit
    def outcome(self, flat: Array) -> Motion:
        """Where given values of the unknowns lead."""
        formula, new = self.formula, self.unknowns(flat)
        increment = formula.increment + formula.reach * new.kick + new.shift
        position = self.system.displaced(formula.position, increment)
        velocity, acceleration = formula.velocity + new.kick, new.kick / formula.lead
        return Motion(
            position, velocity, acceleration, new.multipliers, new.law_states, self.latches
        )

    def law_rates(self, motion: Motion) -> Array:
        return (motion.law_states - self.formula.law_states) / self.formula.law_lead

    @jax.jit
    def residual(self, flat: Array) -> Array:
        """One block of rows for each block of unknowns."""
        new, motion, lead = self.unknowns(flat), self.outcome(flat), self.formula.lead
        residuals = self.system.residuals(motion, self.time, new.shift_multipliers)
        resistance = projection.resistance if (projection := self.projection) else 1.0
        rows = Unknowns(
            law_states=self.law_rates(motion) - residuals.law_rates,
            kick=residuals.force,
            multipliers=residuals.velocity_errors,
            shift=resistance * new.shift + residuals.trial_reaction,
            shift_multipliers=residuals.position_errors,
        )
        if (gains := self.baumgarte) is not None:
            decay = 2 * gains.alpha * rows.multipliers + gains.beta**2 * rows.shift_multipliers
            rows = rows._replace(
                multipliers=lead * (self.system.acceleration_errors(motion, self.time) + decay),
                shift=new.shift,
                shift_multipliers=new.shift_multipliers,
            )
        return join(rows)

    @jax.jit
    def matrix(self, flat: Array) -> NewtonMatrix:
        """Each patch takes the same step as the whole, which gives its share of the Jacobian."""

        def blocks(system: System, formula: Formula, latches: Array, at: Unknowns) -> Blocks:
            step = self._replace(system=system, formula=formula, latches=latches, redundancy=None)
            return Blocks.of(step.residual, join(at), system.layout, self.baumgarte is None)

        kinds = _FORMULA, LATCHES, UNKNOWNS
        arguments = self.formula, self.latches, self.unknowns(flat)
        return NewtonMatrix.of(
            self.system, by_patch(self.system, blocks, kinds, *arguments), self.projection
        )

    def leading_to(self, loads: Loads) -> Array:
        no_shift = np.zeros(self.unknown_sizes.shift + self.unknown_sizes.shift_multipliers)
        kick = self.formula.lead * loads.acceleration
        return join([loads.law_states, kick, loads.multipliers, no_shift])

    def surprise(self, root: Array, guess: Array, scales: Scales) -> Array:
        """About how far any point ends up from where the guess put it."""
        return self.size * scales.speed(self.unknowns(root - guess).kick)

    def solve(self, guess: Array, scales: Scales, settings: Settings) -> Root:
        noise = scales.rounding(self.formula.position) / self.size
        noise += ROUNDING * scales.speed(self.formula.velocity)
        is_closed = functools.partial(scales.is_closed, share=_GAP)
        # It saves a large model one solve in three. A contact or a law's state can break the rate,
        # and error control may ask for more than the bound on the root gives.
        is_smooth = not self.system.layout.size(CONTACTS, LAW_STATES)
        trusts_rate = bool(self.system.patches) and is_smooth and settings.step is not None
        accuracy = Accuracy(
            noise / scales.levers,
            scales.law_states,
            is_closed,
            settings.max_iterations,
            trusts_rate,
        )
        root = find_root(self.system, self.residual, self.matrix, guess, accuracy)
        # Newton can wander off to a root that has nothing to do with the motion.
        surprise = self.surprise(root.value, guess, scales)
        is_near = surprise <= jnp.clip(scales.resolution, *(scales.size * _TRUSTED_REACH))
        return root._replace(converged=root.converged & is_near)
