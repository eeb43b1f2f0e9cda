"""A large model at rest, linearised: its stiffness as a sum of patches, and solves with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot, join, split
from jaxmbd.kernel.program import natively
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
from jaxmbd.system.layout import MOTION, POSITIONS, VELOCITIES, Motion
from jaxmbd.system.patches import by_patch

NOISE = 1e-14  # the share of the largest stiffness that rounding can leave in a soft direction
_TOLERANCE = 1e-12


class Stiffness(NamedTuple):
    """With the stiffening by the reactions."""

    system: System
    motion: Motion
    is_vibrating: bool = False  # law states then follow a shift, and only the symmetric part counts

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
        return matrix_from(self.system, entries, (VELOCITIES,), (VELOCITIES,))  # type: ignore[return-value]

    def largest(self) -> tuple[Array, Array]:
        """On the diagonal: the stiffness in N/m, and its ratio to the mass."""
        stiffnesses = jnp.abs(diagonal_of(self.matrix()))
        masses = diagonal_of(mass_matrix(self.system, self.motion.position))
        return jnp.max(stiffnesses / Scales.of(self.system).levers ** 2), jnp.max(
            stiffnesses / masses
        )

    def factors(self, firming: Array, last_step: tuple[Array, Array] | None = None) -> BlockFactors:
        """Bordered by the constraints, and with `firming` times the mass matrix added."""
        system, position = self.system, self.motion.position
        matrix = jax.tree.map(
            lambda k, m: k + firming * m, self.matrix(last_step), mass_matrix(system, position)
        )
        jacobian = constraint_jacobian(system, position, jnp.zeros(()))
        return constrained_factors(matrix, jacobian, Scales.of(system).metric)

    def unstable_directions(self, factors: BlockFactors) -> Array:
        """By Sylvester's law, each constraint that is not redundant gives one negative pivot."""
        held = factors.pivots[len(self.motion.velocity) :]
        return jnp.sum(factors.pivots < 0) - jnp.sum(held != 0)

    def product(self, firming: Any) -> Callable[[Array], Array]:
        """With the same matrix. It is taken from the strains, which loses far less to rounding."""
        system, motion = self.system, self.motion
        jacobian = constraint_jacobian(system, motion.position, jnp.zeros(()))
        restoring = restoring_force(system, motion, self.is_vibrating)

        def of(unknowns: Array) -> Array:
            shift, multipliers = split(unknowns, jacobian.shape[::-1])
            force = restoring(shift)
            if self.is_vibrating and not system.has_potential:
                force = (force + jax.linear_transpose(restoring, shift)(shift)[0]) / 2
            force += firming * system.momentum(motion.position, shift) + times(
                jacobian.T, multipliers
            )
            return join([force, times(jacobian, shift)])

        return of

    def solver(self, firming: Any, floor: Any, count: int) -> Callable[[Array], Array]:
        """For `count` right sides, in the native kernel and with derivatives.

        A further `floor` of firming keeps a direction without stiffness still, and is refined away
        in the others.
        """
        frozen, firmings = lax.stop_gradient((self[:2], (firming, floor)))
        size = len(self.motion.velocity) + len(self.motion.multipliers)

        def solve(right_sides: Array, is_transposed: bool) -> Array:
            linearised = Stiffness(*frozen, self.is_vibrating)
            factors, product = linearised.factors(sum(firmings)), linearised.product(firmings[0])
            if is_transposed:
                factors, pull = factors.transposed, jax.linear_transpose(product, right_sides[0])
                product = lambda unknowns: pull(unknowns)[0]  # noqa: E731
            weights = jnp.pad(Scales.of(frozen[0]).levers ** 2, (0, len(self.motion.multipliers)))
            return lax.map(
                lambda own: refined(
                    lambda x: dot(weights * x, x), _TOLERANCE, factors.solve, product, own
                ),
                right_sides,
            )

        example = jax.ShapeDtypeStruct((count, size), float)
        forward = natively(lambda sides: solve(sides, False), example)
        backward = (
            forward if self.is_vibrating else natively(lambda sides: solve(sides, True), example)
        )
        return lambda sides: lax.custom_linear_solve(
            jax.vmap(self.product(firming)),
            sides,
            lambda _, b: forward(b),
            lambda _, b: backward(b),
        )
