"""Newton's method for the unknowns of one step, and the derivative of the root that it finds.

The unknowns come in two blocks: the dynamics with its multipliers, and the small shift that keeps
the positions on the constraints. The second barely affects the first, so the matrix leaves that
coupling out and each solve is refined against the whole system. All constraint rows are the
transpose of the shift multipliers' columns. What that leaves out, the shift would cancel;
counted on one side only, it makes the iteration diverge near a singular position.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxmbd.core.vectors import Array, Scalar, dot, join, split
from jaxmbd.solve.elimination import Factors, Ordering, factorise

# A correction this small, relative to the solution, is applied and ends the iteration.
_TOLERANCE = 1e-6
_DERIVATIVE_TOLERANCE = 1e-8
_MAX_REFINEMENTS = 40
_BY_MASS = 1e-12  # the share to which a pivot with masses in it must cancel to be redundant
_FAST = 0.1  # a matrix is renewed when its corrections shrink by less than this factor

Residual = Callable[[Array], Array]


class Unknowns(NamedTuple):
    """The vector that Newton solves for. Also holds the sizes of its blocks.

    They are scaled to enter the velocity and the position with a factor of one. Many entries of
    the matrix are then exactly one, and fold away.
    """

    law_states: Any
    kick: Any  # the share of the velocity that comes from the new acceleration
    multipliers: Any
    shift: Any  # moves the position back on to the constraints
    shift_multipliers: Any


class Structure(NamedTuple):
    """The sizes of the unknowns, and for each entry its rank in the order of elimination."""

    sizes: Unknowns
    ranks: tuple[int, ...]
    holds_position: tuple[bool, ...]  # for each constraint; the others hold only a speed
    felt: tuple[int, ...]  # the constraints whose multipliers enter a load


class Projection(NamedTuple):
    """How a shift enters the equations."""

    resistance: Array  # to each coordinate
    reach: Array  # how far a kick moves the positions, where a shift moves them by one
    step: Array
    redundancy: Any  # for each constraint, the share to which its pivot may cancel


class NewtonMatrix(NamedTuple):
    dynamics: Factors
    coupling: Array  # how the first block moves the positions
    projection: Factors
    weights: Array

    @classmethod
    def of(
        cls, push: Callable[[Any], Array], structure: Structure, shift: Projection | None
    ) -> "NewtonMatrix":
        """Factorise the Jacobian of a residual, given its JVP. With no `shift`, that stays zero."""
        sizes, ranks, holds_position, _ = structure
        first, second = sum(sizes[:3]), sum(sizes[3:])
        seeds = np.delete(np.eye(first + second), slice(first, first + sizes.shift), axis=0)
        columns = jax.vmap(push, out_axes=1)(seeds)
        dynamics = columns[:first, :first]
        coupling, projection = jnp.zeros((second, first)), jnp.eye(second)
        if shift is not None:
            kicks = slice(sizes.law_states, first - sizes.multipliers)
            constraints = columns[first : first + sizes.shift, first:].T
            dynamics = dynamics.at[kicks.stop :, kicks].set(constraints)
            constraints *= np.array(holds_position, float)[:, None]
            coupling = coupling.at[sizes.shift :, kicks].set(shift.reach * constraints)
            corner = jnp.zeros((sizes.multipliers,) * 2)
            resistance = shift.resistance * np.eye(sizes.shift)
            projection = jnp.block([[resistance, constraints.T], [constraints, corner]])
        is_multiplier = np.repeat(Unknowns(False, False, True, False, True), sizes)
        orderings = [
            Ordering.by_rank(ranks[at], is_multiplier[at])
            for at in (slice(first), slice(first, None))
        ]
        redundancy = join(
            [
                np.zeros(sizes.shift),
                np.ones(sizes.multipliers) * (shift.redundancy if shift else 0.0),
            ]
        )
        geometry = factorise(projection, orderings[1], redundancy, False)
        # The geometry says which position constraints are redundant. Others have to show it here.
        is_held = np.pad(np.array(holds_position, bool) & (shift is not None), (sum(sizes[:2]), 0))
        is_redundant = is_held & jnp.pad(geometry.is_skipped, (sizes.law_states, 0))
        factors = factorise(dynamics, orderings[0], np.where(is_held, 0, _BY_MASS), is_redundant)

        pivots = Unknowns(*split(join([factors.pivot_sizes, np.zeros(second)]), sizes))
        shifts = pivots.kick / shift.step**2 if shift else pivots.shift
        return cls(
            factors,
            coupling,
            geometry,
            join(pivots._replace(law_states=np.zeros(sizes.law_states), shift=shifts)),
        )

    def solve(self, right_side: Array) -> Array:
        first, second = lax.split(right_side, self.coupling.shape[::-1])
        first = self.dynamics.solve(first)
        return jnp.concatenate([first, self.projection.solve(second - dot(self.coupling, first))])

    def solve_transposed(self, right_side: Array) -> Array:
        first, second = lax.split(right_side, self.coupling.shape[::-1])
        second = self.projection.transposed.solve(second)
        first = self.dynamics.transposed.solve(first - dot(self.coupling.T, second))
        return jnp.concatenate([first, second])

    def squared_size(self, vector: Array) -> Array:
        """Weighted by the pivots, which gives accelerations and forces the same unit."""
        return dot(self.weights * vector, vector)


class Root(NamedTuple):
    value: Array
    converged: Array
    iterations: Array
    weakness: Array  # of the position constraints, at the guess


class Accuracy(NamedTuple):
    """What is asked of a root beside `_TOLERANCE`."""

    kick_noise: Array  # a correction of this size is rounding
    law_scales: Array
    is_closed: Callable[[Array], Array]  # for the errors of the position constraints
    max_iterations: Scalar


def find_root(
    residual: Residual,
    guess: Array,
    structure: Structure,
    shift: Projection | None,
    accuracy: Accuracy,
) -> Root:
    """Newton's method, with each matrix used for as long as its corrections shrink fast.

    A further solve costs a fraction of a new matrix. Most steps need one matrix and two solves.
    """
    sizes = structure.sizes
    # The equations are linear in most multipliers, so these are right once the motion is.
    is_motion = np.repeat(Unknowns(0.0, 1.0, 0.0, 1.0, 0.0), sizes)
    is_motion[sizes.law_states + sizes.kick + np.array(structure.felt, int)] = 1
    is_dynamic = np.repeat(Unknowns(0.0, 1.0, 1.0, 0.0, 0.0), sizes)
    noise = join(Unknowns(*map(np.zeros, sizes))._replace(kick=accuracy.kick_noise))

    def iterate(root: Root) -> Root:
        remainder, push = jax.linearize(residual, root.value)
        matrix = NewtonMatrix.of(push, structure, shift)
        first = matrix.solve(remainder)
        value = root.value - first
        allowed = _TOLERANCE**2 * matrix.squared_size(is_dynamic * value) + matrix.squared_size(
            noise
        )
        law_allowed = _TOLERANCE * (jnp.abs(value[: sizes.law_states]) + accuracy.law_scales)

        def correct(carry: Any) -> Any:
            value, last_size, *_ = carry
            remainder = residual(value)
            correction = matrix.solve(remainder)
            size = matrix.squared_size(is_motion * correction)
            converged = (
                (size < allowed)
                & jnp.all(jnp.abs(correction[: sizes.law_states]) <= law_allowed)
                & jnp.all(accuracy.is_closed(remainder[sum(sizes[:-1]) :]))
            )
            return value - correction, size, converged, ~converged & (size < _FAST**2 * last_size)

        start = (value, matrix.squared_size(is_motion * first), jnp.bool_(False), True)
        value, _, converged, _ = lax.while_loop(lambda carry: carry[3], correct, start)
        weakness = matrix.projection.weakness[structure.sizes.shift :]
        weakness = jnp.where(root.iterations == 0, weakness, root.weakness)
        return Root(value, converged, root.iterations + 1, weakness)

    def is_unfinished(root: Root) -> Array:
        return ~root.converged & (root.iterations < accuracy.max_iterations)

    weakness = jnp.zeros(structure.sizes.shift_multipliers)
    start = Root(guess, jnp.bool_(False), jnp.int64(0), weakness)
    return lax.while_loop(is_unfinished, iterate, start)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit_root(
    structure: Structure, residual: Residual, root: Array, shift: Projection | None
) -> Array:
    """`root`, with the derivative that the implicit function theorem gives it.

    `residual` is a pytree, whose leaves are all that the root depends on.
    """
    return root


@functools.partial(implicit_root.defjvp, symbolic_zeros=True)
def _root_tangent(structure: Structure, primals: Any, tangents: Any) -> tuple[Array, Array]:
    residual, root, shift = primals
    leaves, tree = jax.tree.flatten(residual)
    rates = jax.tree.leaves(tangents[0])
    moving = {i: rate for i, rate in enumerate(rates) if not isinstance(rate, SymbolicZero)}

    def at_root(replaced: dict[int, Array]) -> Any:
        varied = [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]
        return jax.tree.unflatten(tree, varied)(root)

    _, imbalance = jax.jvp(at_root, ({i: leaves[i] for i in moving},), (moving,))
    _, push = jax.linearize(residual, root)
    matrix = NewtonMatrix.of(push, structure, shift)
    solvers = (
        functools.partial(_refined, matrix, s) for s in (matrix.solve, matrix.solve_transposed)
    )
    return root, lax.custom_linear_solve(push, -imbalance, *solvers)


def _refined(matrix: NewtonMatrix, solve: Residual, product: Residual, right_side: Array) -> Array:
    """Solve ``product(x) = right_side``, given an approximate inverse."""
    first = solve(right_side)
    allowed = _DERIVATIVE_TOLERANCE**2 * matrix.squared_size(first)

    def refine(carry: Any) -> Any:
        solution, last_size, _, count = carry
        correction = solve(right_side - product(solution))
        size = matrix.squared_size(correction)
        # Corrections shrink by a steady factor, so the error that is left is the next one.
        is_rough = (size * (size / last_size) > allowed) & (count < _MAX_REFINEMENTS)
        return solution + correction, size, is_rough, count + 1

    start = (first, matrix.squared_size(first), True, 1)
    return lax.while_loop(lambda carry: carry[2], refine, start)[0]
