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

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, Scalar, dot, join, split
from jaxmbd.kernel.derivatives import tangent_of
from jaxmbd.solve.matrices import bordered, factorised, matrix_from, times
from jaxmbd.system.equations import System
from jaxmbd.system.layout import CONSTRAINTS, LAW_STATES, VELOCITIES, Layout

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

    @classmethod
    def sizes(cls, layout: Layout) -> "Unknowns":
        return cls(*map(layout.size, UNKNOWNS))


UNKNOWNS = Unknowns(LAW_STATES, VELOCITIES, CONSTRAINTS, VELOCITIES, CONSTRAINTS)


class Projection(NamedTuple):
    """How a shift enters the equations."""

    resistance: Array  # to each coordinate
    reach: Array  # how far a kick moves the positions, where a shift moves them by one
    step: Array
    redundancy: Any  # for each constraint, the share to which its pivot may cancel


class Blocks(NamedTuple):
    """The Jacobians that a Newton matrix is made of, for a small system or for one patch."""

    dynamics: Any
    constraints: Any  # of the positions, with a zero row for each that holds only a speed

    @classmethod
    def of(cls, residual: Residual, at: Array, layout: Layout, is_shifted: bool) -> "Blocks":
        sizes = Unknowns.sizes(layout)
        first, second = sum(sizes[:3]), sum(sizes[3:])
        seeds = np.delete(np.eye(first + second), slice(first, first + sizes.shift), axis=0)
        columns = jax.vmap(jax.linearize(residual, at)[1], out_axes=1)(seeds)
        dynamics = columns[:first, :first]
        if not is_shifted:
            return cls(dynamics, jnp.zeros((sizes.multipliers, sizes.shift)))
        constraints = columns[first : first + sizes.shift, first:].T
        last_rows = jnp.pad(constraints, [(0, 0), (sizes.law_states, sizes.multipliers)])
        dynamics = jnp.concatenate([dynamics[: first - sizes.multipliers], last_rows])
        return cls(dynamics, constraints * layout.holds_position[:, None])


class NewtonMatrix(eqx.Module):
    dynamics: Any
    coupling: Any  # how a kick moves the position constraints, but for the factor `reach`
    reach: Array
    projection: Any
    weights: Array
    sizes: Unknowns = eqx.field(static=True)

    @classmethod
    def of(cls, system: System, blocks: Any, shift: Projection | None) -> "NewtonMatrix":
        """Factorise the `Blocks` of each patch. With no `shift`, that stays zero."""
        sizes, kinds = Unknowns.sizes(system.layout), (LAW_STATES, VELOCITIES, CONSTRAINTS)
        blocks = Blocks(*zip(*blocks, strict=True)) if system.patches else blocks
        dynamics = matrix_from(system, blocks.dynamics, kinds, kinds)
        coupling = matrix_from(system, blocks.constraints, (CONSTRAINTS,), (VELOCITIES,))
        if shift is None:
            diagonal, redundancy = jnp.ones(sum(sizes[3:])), jnp.zeros(())
        else:
            diagonal = jnp.pad(shift.resistance, (0, sizes.multipliers))
            redundancy = jnp.pad(shift.redundancy, (sizes.shift, 0))
        geometry = factorised(
            system, bordered(None, coupling), kinds[1:], diagonal, redundancy, False
        )
        # The geometry says which position constraints are redundant. Others have to show it here.
        is_held = np.pad(system.layout.holds_position & (shift is not None), (sum(sizes[:2]), 0))
        is_redundant = is_held & jnp.pad(geometry.is_skipped, (sizes.law_states, 0))
        is_judged = np.repeat([False, False, True], sizes[:3]) & ~is_held
        factors = factorised(system, dynamics, kinds, None, _BY_MASS * is_judged, is_redundant)

        _, kicks, multipliers = split(factors.pivot_sizes, sizes[:3])
        none = Unknowns(*map(np.zeros, sizes))
        shifts = kicks / shift.step**2 if shift else none.shift
        weights = join(none._replace(kick=kicks, multipliers=multipliers, shift=shifts))
        return cls(
            factors, coupling, shift.reach if shift else jnp.zeros(()), geometry, weights, sizes
        )

    def solve(self, right_side: Array) -> Array:
        sizes = self.sizes
        first, second = split(right_side, [sum(sizes[:3]), sum(sizes[3:])])
        first = self.dynamics.solve(first)
        opening = self.reach * times(self.coupling, split(first, sizes[:3])[1])
        return jnp.concatenate(
            [first, self.projection.solve(second - jnp.pad(opening, (sizes.shift, 0)))]
        )

    def solve_transposed(self, right_side: Array) -> Array:
        sizes = self.sizes
        first, second = split(right_side, [sum(sizes[:3]), sum(sizes[3:])])
        second = self.projection.transposed.solve(second)
        push = times(self.coupling.T, self.reach * second[sizes.shift :])
        first = self.dynamics.transposed.solve(
            first - jnp.pad(push, (sizes.law_states, sizes.multipliers))
        )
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
    trusts_rate: bool  # whether corrections that shrank far faster than `_FAST` will go on so


def find_root(
    system: System,
    residual: Residual,
    matrix_at: Callable[[Array], NewtonMatrix],
    guess: Array,
    accuracy: Accuracy,
) -> Root:
    """Newton's method, with each matrix used for as long as its corrections shrink fast.

    A further solve costs a fraction of a new matrix. Most steps need one matrix and two solves.
    """
    sizes = Unknowns.sizes(system.layout)
    # The equations are linear in most multipliers, so these are right once the motion is.
    is_motion = np.repeat(Unknowns(0.0, 1.0, 0.0, 1.0, 0.0), sizes)
    is_motion[sizes.law_states + sizes.kick + system.constraint_rows("feels_reactions")] = 1
    is_dynamic = np.repeat(Unknowns(0.0, 1.0, 1.0, 0.0, 0.0), sizes)
    noise = join(Unknowns(*map(np.zeros, sizes))._replace(kick=accuracy.kick_noise))

    def iterate(root: Root) -> Root:
        matrix = matrix_at(root.value)
        first = matrix.solve(residual(root.value))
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
            is_small = size < allowed
            if accuracy.trusts_rate:
                is_small |= size * (size / last_size) < _FAST**2 * allowed
            converged = (
                is_small
                & jnp.all(jnp.abs(correction[: sizes.law_states]) <= law_allowed)
                & jnp.all(accuracy.is_closed(remainder[sum(sizes[:-1]) :]))
            )
            return value - correction, size, converged, ~converged & (size < _FAST**2 * last_size)

        start = (value, matrix.squared_size(is_motion * first), jnp.bool_(False), True)
        value, _, converged, _ = lax.while_loop(lambda carry: carry[3], correct, start)
        weakness = matrix.projection.weakness[sizes.shift :]
        weakness = jnp.where(root.iterations == 0, weakness, root.weakness)
        return Root(value, converged, root.iterations + 1, weakness)

    def is_unfinished(root: Root) -> Array:
        return ~root.converged & (root.iterations < accuracy.max_iterations)

    weakness = jnp.zeros(sizes.shift_multipliers)
    start = Root(guess, jnp.bool_(False), jnp.int64(0), weakness)
    return lax.while_loop(is_unfinished, iterate, start)


@jax.custom_jvp
def implicit_root(residual: Residual, matrix_at: Callable[[Array], Any], root: Array) -> Array:
    """`root`, with the derivative that the implicit function theorem gives it.

    Both functions are pytrees. The leaves of `residual` are all that the root depends on.
    """
    return root


@functools.partial(implicit_root.defjvp, symbolic_zeros=True)
def _root_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    residual, matrix_at, root = primals
    imbalance = tangent_of(lambda varied: varied(root), residual, tangents[0])
    _, push = jax.linearize(residual, root)
    matrix = matrix_at(root)
    solvers = (
        functools.partial(refined, matrix.squared_size, _DERIVATIVE_TOLERANCE, solve)
        for solve in (matrix.solve, matrix.solve_transposed)
    )
    return root, lax.custom_linear_solve(push, -imbalance, *solvers)


def refined(
    squared_size: Residual, tolerance: float, solve: Residual, product: Residual, right_side: Array
) -> Array:
    """Solve ``product(x) = right_side``, given an approximate inverse."""
    first = solve(right_side)
    allowed = tolerance**2 * squared_size(first)

    def refine(carry: Any) -> Any:
        solution, last_size, _, count = carry
        correction = solve(right_side - product(solution))
        size = squared_size(correction)
        # Corrections shrink by a steady factor, so the error that is left is the next one.
        is_rough = (size * (size / last_size) > allowed) & (count < _MAX_REFINEMENTS)
        return solution + correction, size, is_rough, count + 1

    start = (first, squared_size(first), True, 1)
    return lax.while_loop(lambda carry: carry[2], refine, start)[0]
