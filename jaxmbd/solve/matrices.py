"""Matrices on a system's unknowns: dense for a small one, and a sum of patches for a large one."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot, join
from jaxmbd.kernel.stacking import added_at, over_rows, taken
from jaxmbd.solve.block_elimination import BlockFactors, factorise_blocks
from jaxmbd.solve.elimination import (
    REDUNDANCY,
    Factors,
    Ordering,
    factorise,
    solve_constrained,
    with_border,
)
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import CONSTRAINTS, LAW_STATES, POSITIONS, SHARED, VELOCITIES, Layout
from jaxmbd.system.ordering import elimination_ranks
from jaxmbd.system.patches import Places, by_patch
from jaxmbd.system.sparsity import plan_of

Kinds = tuple[str, ...]
Solver = Callable[[Array, Array], tuple[Array, Array]]


class Sparse(eqx.Module):
    """Its rows, and its columns, are the flat arrays of some kinds, end to end."""

    stacks: list[Array]  # one for each patch
    rows: Kinds = eqx.field(static=True)
    columns: Kinds = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    patches: tuple[Places, ...] = eqx.field(static=True)
    width: int = eqx.field(static=True)  # of the blocks that it is eliminated in

    def like(self, stacks: list[Array], rows: Kinds, columns: Kinds) -> "Sparse":
        return Sparse(stacks, rows, columns, self.layout, self.patches, self.width)

    @property
    def T(self) -> "Sparse":  # noqa: N802
        return self.like([stack.mT for stack in self.stacks], self.columns, self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.size(*self.rows), self.layout.size(*self.columns)


Matrix = Array | Sparse


def matrix_from(system: System, entries: Any, rows: Kinds, columns: Kinds) -> Any:
    """From what `by_patch` gave."""
    if not system.patches:
        return entries
    space, patches = system.model.space, tuple(patch.places for patch in system.patches)
    width = len(space.translations + space.rotations)
    return Sparse([*entries], rows, columns, system.layout, patches, width)


def mass_matrix(system: System, position: Array) -> Matrix:
    entries = by_patch(system, System.mass_matrix, (POSITIONS,), position)
    return matrix_from(system, entries, (VELOCITIES,), (VELOCITIES,))


def constraint_jacobian(system: System, position: Array, time: Array) -> Matrix:
    entries = by_patch(system, System.constraint_jacobian, (POSITIONS, SHARED), position, time)
    return matrix_from(system, entries, (CONSTRAINTS,), (VELOCITIES,))


@jax.jit
def times(matrix: Matrix, vector: Array) -> Array:
    if not isinstance(matrix, Sparse):
        return dot(matrix, vector)
    rows, products = [], []
    for stack, places in zip(matrix.stacks, matrix.patches, strict=True):
        if stack.size:
            share = taken(vector, places.of(*matrix.columns, within=matrix.layout))
            rows.append(places.of(*matrix.rows, within=matrix.layout))
            products.append(over_rows(dot, stack, share))
    return added_at(matrix.shape[0], rows, products)


def diagonal_of(matrix: Any) -> Array:
    """Of a `Sparse` one on the coordinates."""
    stacks = [over_rows(lambda own: dot(own, np.eye(len(own))), stack) for stack in matrix.stacks]
    return added_at(
        matrix.shape[0], [places.tables[VELOCITIES] for places in matrix.patches], stacks
    )


def bordered(corner: Any, jacobian: Any, reactions: Any = None) -> Any:
    """`with_border`, for either kind of matrix. By default, the reactions are the Jacobian."""
    reactions = jacobian if reactions is None else reactions
    if not isinstance(jacobian, Sparse):
        return with_border(corner, jacobian, reactions)
    corners = [None] * len(jacobian.stacks) if corner is None else corner.stacks
    kinds = jacobian.columns + jacobian.rows
    stacks = [*map(with_border, corners, jacobian.stacks, reactions.stacks)]
    return jacobian.like(stacks, kinds, kinds)


def factorised(
    system: System,
    matrix: Matrix,
    kinds: Kinds,
    diagonal: Array | None,
    redundancy: Any,
    is_redundant: Any,
) -> Factors | BlockFactors:
    """With a `diagonal` added. If that is given, it is all that couples the coordinates."""
    if isinstance(matrix, Sparse):
        return _block_factors(matrix, diagonal, redundancy, is_redundant)
    ranks = dict(zip((LAW_STATES, VELOCITIES, CONSTRAINTS), elimination_ranks(system), strict=True))
    is_multiplier = [kind == CONSTRAINTS for kind in kinds for _ in ranks[kind]]
    ordering = Ordering.by_rank([rank for kind in kinds for rank in ranks[kind]], is_multiplier)
    if diagonal is not None:
        matrix += diagonal * np.eye(len(matrix))
    return factorise(matrix, ordering, redundancy, is_redundant)


@jax.jit
def _factorise_traced(
    matrix: Sparse, diagonal: Array | None, redundancy: Any, is_redundant: Any
) -> BlockFactors:
    kinds = tuple(kind for kind in matrix.rows if matrix.layout.size(kind))
    plan = plan_of(matrix.layout, matrix.patches, kinds, diagonal is None, matrix.width)
    return factorise_blocks(plan, matrix.stacks, diagonal, redundancy, is_redundant)


def _block_factors(
    matrix: Sparse, diagonal: Array | None, redundancy: Any, is_redundant: Any
) -> BlockFactors:
    size = matrix.shape[0]
    is_known = isinstance(redundancy, np.ndarray | float) and not np.any(redundancy)
    shares = None if is_known else jnp.broadcast_to(redundancy, size)
    return _factorise_traced(matrix, diagonal, shares, jnp.broadcast_to(is_redundant, size))


def geometry_of(jacobian: Sparse, metric: Array, reactions: Sparse | None = None) -> BlockFactors:
    """The factors of the least shift, by a diagonal `metric`, that meets the constraints."""
    frozen = lax.stop_gradient((bordered(None, jacobian, reactions), metric))
    return _block_factors(frozen[0], jnp.pad(frozen[1], (0, jacobian.shape[0])), REDUNDANCY, False)


def constrained_factors(corner: Sparse, jacobian: Any, metric: Array) -> BlockFactors:
    is_redundant = geometry_of(jacobian, metric).is_skipped
    return _block_factors(lax.stop_gradient(bordered(corner, jacobian)), None, 0.0, is_redundant)


def constrained(mass: Any, jacobian: Any, metric: Array, reactions: Any = None) -> Solver:
    """From (force, target), the x and y of ``mass @ x + reactions.T @ y = force`` with
    ``jacobian @ x = target``. The diagonal `metric` says which rows are redundant, and stands in
    for a `mass` of None."""
    if not isinstance(jacobian, Sparse):
        if mass is None:
            return functools.partial(solve_constrained, metric * np.eye(len(metric)), jacobian)
        return functools.partial(solve_constrained, mass, jacobian, metric=metric)
    matrix, diagonal = bordered(mass, jacobian, reactions), jnp.pad(metric, (0, jacobian.shape[0]))
    factors = (
        geometry_of(jacobian, metric, reactions)
        if mass is None
        else constrained_factors(mass, jacobian, metric)
    )

    def product(x: Array) -> Array:
        return times(matrix, x) + diagonal * x if mass is None else times(matrix, x)

    def solve(force: Array, target: Array) -> tuple[Array, Array]:
        solvers = (lambda _, b, own=own: own.solve(b) for own in (factors, factors.transposed))
        x, y = lax.split(
            lax.custom_linear_solve(product, join([force, target]), *solvers), jacobian.shape[::-1]
        )
        return x, y

    return solve


def inertial_solver(system: System, position: Array, time: Array) -> Solver:
    """`constrained`, for the system's own masses and joints."""
    mass, jacobian = mass_matrix(system, position), constraint_jacobian(system, position, time)
    return constrained(mass, jacobian, Scales.of(system).metric)
