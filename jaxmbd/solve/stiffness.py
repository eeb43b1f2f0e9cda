"""A large model at rest, linearised: its stiffness as a sum of patches, and solves with it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot, join, split
from jaxmbd.kernel.stacking import over_rows, taken
from jaxmbd.solve.block_elimination import BlockFactors
from jaxmbd.solve.matrices import (
    Sparse,
    constrained_factors,
    constraint_jacobian,
    diagonal_of,
    mass_matrix,
    matrix_from,
    times,
)
from jaxmbd.solve.newton import refined
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.stillness import restoring_force
from jaxmbd.system.equations import System
from jaxmbd.system.layout import CONSTRAINTS, MOTION, POSITIONS, VELOCITIES, Motion
from jaxmbd.system.patches import by_patch

NOISE = 1e-14  # the share of the largest stiffness that rounding can leave in a soft direction
_TOLERANCE = 1e-12
_BRACING = 1e7


class _Braced(NamedTuple):
    """The factors of a matrix in which a spring doubles each constraint.

    That leaves the shifts as they are. Without it, a rod is eliminated as if it floated, and its
    last pivots are mere rounding.
    """

    factors: BlockFactors
    braces: Array

    @property
    def transposed(self) -> "_Braced":
        return self._replace(factors=self.factors.transposed)

    @property
    def unstable_directions(self) -> Array:
        """By Sylvester's law, each constraint that is not redundant gives one negative pivot."""
        pivots = self.factors.pivots
        return jnp.sum(pivots < 0) - jnp.sum(pivots[len(pivots) - len(self.braces) :] != 0)

    def solve(self, right_side: Array) -> Array:
        braces = jnp.pad(self.braces, (len(right_side) - len(self.braces), 0))
        return self.factors.solve(right_side) + braces * right_side


class Stiffness(eqx.Module):
    """With the stiffening by the reactions."""

    system: System
    motion: Motion
    # Law states then follow a shift, and only the symmetric part counts.
    is_vibrating: bool = eqx.field(static=True, default=False)

    @jax.jit
    def matrix(self, last_step: tuple[Array, Array] | None = None) -> Sparse:
        """After a `last_step` from a position by an increment, the bodies are `relieved` of it."""

        def of_patch(system: System, motion: Motion, *last_step: Array) -> Array:
            system = system.relieved(*last_step) if last_step else system
            own = jax.vmap(restoring_force(system, motion, self.is_vibrating), out_axes=1)(
                np.eye(len(motion.velocity))
            )
            return (own + own.T) / 2 if self.is_vibrating else own

        arguments = (self.motion, *(last_step or ()))
        entries = by_patch(
            self.system, of_patch, (MOTION, POSITIONS, VELOCITIES)[: len(arguments)], *arguments
        )
        return matrix_from(self.system, entries, (VELOCITIES,), (VELOCITIES,))

    def largest(self) -> tuple[Array, Array]:
        """On the diagonal: the stiffness in N/m, and its ratio to the mass."""
        stiffnesses = jnp.abs(diagonal_of(self.matrix()))
        masses = diagonal_of(mass_matrix(self.system, self.motion.position))
        linear = stiffnesses / Scales.of(self.system).levers ** 2
        return jnp.max(linear), jnp.max(stiffnesses / masses)

    def mass(self) -> Array:
        """Of all the bodies, times the number of directions that they move in."""
        is_linear = ~self.system.is_angular * 1.0
        return jnp.sum(self.system.momentum(self.motion.position, is_linear) * is_linear)

    @jax.jit
    def factors(
        self, firming: Array, least: Array, last_step: tuple[Array, Array] | None = None
    ) -> _Braced:
        """Bordered by the constraints, and with `firming` times the mass matrix added.

        `least` is the firming that just outweighs rounding.
        """
        system, position, scales = self.system, self.motion.position, Scales.of(self.system)
        jacobian: Any = constraint_jacobian(system, position, jnp.zeros(()))
        mobilities = times(jax.tree.map(jnp.square, jacobian), 1 / scales.levers**2)
        braces = _BRACING * least * self.mass() / jnp.where(mobilities > 0, mobilities, 1.0)

        def summed(stiffness: Array, mass: Array, rows: Array, own: Array) -> Array:
            return stiffness + firming * mass + dot((own[:, None] * rows).T[:, None], rows.T)

        matrix, mass = self.matrix(last_step), mass_matrix(system, position)
        shares = [taken(braces, places.tables[CONSTRAINTS]) for places in matrix.patches]
        pieces = zip(matrix.stacks, mass.stacks, jacobian.stacks, shares, strict=True)  # type: ignore[union-attr]
        matrix = matrix.like(
            [over_rows(summed, *own) for own in pieces], matrix.rows, matrix.columns
        )
        return _Braced(constrained_factors(matrix, jacobian, scales.metric), braces)

    def product(self, firming: Any) -> Callable[[Array], Array]:
        """With the same matrix. It is taken from the strains, which loses far less to rounding."""
        jacobian = constraint_jacobian(self.system, self.motion.position, jnp.zeros(()))
        return functools.partial(self._product, firming, jacobian)

    @jax.jit
    def _product(self, firming: Array, jacobian: Sparse, unknowns: Array) -> Array:
        system = self.system
        restoring = restoring_force(self.system, self.motion, self.is_vibrating)
        shift, multipliers = split(unknowns, jacobian.shape[::-1])
        force = restoring(shift)
        if self.is_vibrating and not system.has_potential:
            force = (force + jax.linear_transpose(restoring, shift)(shift)[0]) / 2
        force += firming * system.momentum(self.motion.position, shift)
        return join([force + times(jacobian.T, multipliers), times(jacobian, shift)])

    def solver(self, firming: Any, floor: Any) -> Callable[[Array], Array]:
        """It has a derivative by the right side alone.

        A further `floor` of firming keeps a direction without stiffness still, and is refined away
        in the others.
        """
        factors = self.factors(firming + floor, firming + floor)
        weights = jnp.pad(Scales.of(self.system).levers ** 2, (0, len(self.motion.multipliers)))
        solve, transposed = (
            functools.partial(refined, lambda x: dot(weights * x, x), _TOLERANCE, own.solve)
            for own in (factors, factors.transposed)
        )
        return lambda side: lax.custom_linear_solve(
            self.product(firming), side, solve, transposed, symmetric=self.is_vibrating
        )
