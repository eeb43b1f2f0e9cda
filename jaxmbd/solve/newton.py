"""Newton's method for the unknowns of one step, and the derivative of the root that it finds.

The unknowns come in two blocks: the dynamics with its multipliers, and the small shift
that keeps the positions on the constraints. The second barely affects the first, so the matrix
leaves that coupling out and each solve is refined against the whole system. The shift cancels
whatever a kick moves across the constraints, so the matrix also leaves out how that movement turns
them. Counted on one side only, it makes the iteration diverge near a singular position.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxmbd.core.vectors import Array, Scalar, dot
from jaxmbd.solve.elimination import Factors, Ordering, factorise

# A correction this small, relative to the solution, is applied and ends the iteration.
TOLERANCE = 1e-6
_DERIVATIVE_TOLERANCE = 1e-8
_MAX_REFINEMENTS = 40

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
    has_shift: bool


class NewtonMatrix(NamedTuple):
    dynamics: Factors
    coupling: Array  # how the first block moves the positions
    projection: Factors
    weights: Array

    @classmethod
    def of(cls, push: Callable[[Any], Array], structure: Structure) -> "NewtonMatrix":
        """Factorise the Jacobian of a residual, given its JVP."""
        sizes, ranks, has_shift = structure
        first = sizes.law_states + sizes.kick + sizes.multipliers
        jacobian = jax.vmap(push, out_axes=1)(np.eye(sum(sizes)))
        if has_shift:
            kicks = slice(sizes.law_states, first - sizes.multipliers)
            multipliers = slice(kicks.stop, first)
            jacobian = jacobian.at[multipliers, kicks].set(jacobian[kicks, multipliers].T)
        is_multiplier = np.repeat(Unknowns(False, False, True, False, True), sizes)
        dynamics, projection = (
            factorise(jacobian[block, block], Ordering.by_rank(ranks[block], is_multiplier[block]))
            for block in (slice(first), slice(first, None))
        )
        pivots = jnp.concatenate([dynamics.pivot_sizes, projection.pivot_sizes])
        is_mechanical = np.repeat(Unknowns(0.0, 1.0, 1.0, 1.0, 1.0), sizes)
        return cls(dynamics, jacobian[first:, :first], projection, pivots * is_mechanical)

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


def find_root(
    residual: Residual,
    guess: Array,
    structure: Structure,
    *,
    is_settled: Callable[[NewtonMatrix, Array, Array, Array], Array],
    max_iterations: Scalar,
) -> Root:
    """Iterate until ``is_settled(matrix, value, last correction, last residual)``.

    Each matrix is used twice. The second solve measures the error that the first one left, at a
    third of the cost of a new Jacobian, so most steps need one matrix.
    """

    def iterate(root: Root) -> Root:
        remainder, push = jax.linearize(residual, root.value)
        matrix = NewtonMatrix.of(push, structure)
        value = root.value - matrix.solve(remainder)
        remainder = residual(value)
        correction = matrix.solve(remainder)
        converged = is_settled(matrix, value, correction, remainder)
        weakness = matrix.projection.weakness[structure.sizes.shift :]
        weakness = jnp.where(root.iterations == 0, weakness, root.weakness)
        return Root(value - correction, converged, root.iterations + 1, weakness)

    def is_unfinished(root: Root) -> Array:
        return ~root.converged & (root.iterations < max_iterations)

    weakness = jnp.zeros(structure.sizes.shift_multipliers)
    start = Root(guess, jnp.bool_(False), jnp.int64(0), weakness)
    return lax.while_loop(is_unfinished, iterate, start)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit_root(structure: Structure, residual: Residual, root: Array) -> Array:
    """`root`, with the derivative that the implicit function theorem gives it.

    `residual` is a pytree, whose leaves are all that the root depends on.
    """
    return root


@functools.partial(implicit_root.defjvp, symbolic_zeros=True)
def _root_tangent(structure: Structure, primals: Any, tangents: Any) -> tuple[Array, Array]:
    residual, root = primals
    leaves, tree = jax.tree.flatten(residual)
    rates = jax.tree.leaves(tangents[0])
    moving = {i: rate for i, rate in enumerate(rates) if not isinstance(rate, SymbolicZero)}

    def at_root(replaced: dict[int, Array]) -> Any:
        varied = [replaced.get(i, leaf) for i, leaf in enumerate(leaves)]
        return jax.tree.unflatten(tree, varied)(root)

    _, imbalance = jax.jvp(at_root, ({i: leaves[i] for i in moving},), (moving,))
    _, push = jax.linearize(residual, root)
    matrix = NewtonMatrix.of(push, structure)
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
