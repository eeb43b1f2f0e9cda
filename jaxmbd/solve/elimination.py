"""Gaussian elimination in a fixed order, in which each constraint follows the bodies it joins.

That order needs no pivot search: a body's pivot is a mass, and a constraint's is the mobility left
to it by those before. A constraint with none left repeats the earlier ones, so it is skipped and
its multiplier stays put. The code is dense; the native kernel folds it down to the non-zeros.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot

# A pivot that has cancelled to this share of its size is rounding error. Masses that differ widely
# cancel too, so this is judged with a metric from the geometry alone, wherever that is at hand.
REDUNDANCY = 1e-10
# Any unrolling has the native kernel write the loop out in full. More only slows XLA down.
_UNROLL = 2


class Ordering(NamedTuple):
    """The unknowns of a matrix in the order of elimination, and which of them are multipliers."""

    order: Any
    places: Any  # the inverse permutation
    is_multiplier: Any  # in the order of elimination

    @classmethod
    def by_rank(cls, ranks: Any, is_multiplier: Any) -> "Ordering":
        order = np.argsort(ranks, kind="stable")
        return cls(order, np.argsort(order), np.asarray(is_multiplier, bool)[order])


class Factors(NamedTuple):
    """Reordered, ``matrix = (1 + lower.T) @ diag(pivots) @ (1 + upper)``."""

    ordering: Ordering
    lower: Array
    upper: Array
    pivots: Array  # zero where skipped
    inverse_pivots: Array
    uncancelled: Array  # what the bodies alone make of a multiplier's pivot
    skipped: Array

    @property
    def transposed(self) -> "Factors":
        return self._replace(lower=self.upper, upper=self.lower)

    @property
    def pivot_sizes(self) -> Array:
        """For each unknown, in the matrix's own order."""
        return jnp.abs(_permuted(self.pivots, self.ordering.places))

    @property
    def is_skipped(self) -> Array:
        return _permuted(self.skipped, self.ordering.places)

    @property
    def weakness(self) -> Array:
        """For each multiplier, the factor by which its pivot has cancelled; zero where skipped."""
        return jnp.abs(_permuted(self.uncancelled * self.inverse_pivots, self.ordering.places))

    @jax.jit
    def solve(self, right_side: Array) -> Array:
        def substitute(x: Array, step: Any) -> Any:
            k, column = step
            return x - column * _entry(x, k), None

        x, count = _permuted(right_side, self.ordering.order), np.arange(len(right_side))
        x = lax.scan(substitute, x, (count, self.lower), unroll=_UNROLL)[0] * self.inverse_pivots
        x = lax.scan(substitute, x, (count, self.upper.T), reverse=True, unroll=_UNROLL)[0]
        return _permuted(x, self.ordering.places)


@jax.jit
def factorise(
    matrix: Array, ordering: Ordering, redundancy: Any, is_redundant: Any, sizes: Any = 0.0
) -> Factors:
    """Skips multipliers that are known to be redundant, or whose pivots cancel to `redundancy`.

    `sizes` is what bodies outside the matrix have added to the pivots.
    """
    count = np.arange(len(matrix))

    def eliminate(carry: Any, step: Any) -> Any:
        (matrix, sizes), (k, is_multiplier, redundancy, is_redundant) = carry, step
        row, column = _entry(matrix, k), _entry(matrix, k, axis=1)
        pivot, size = _entry(row, k), _entry(sizes, k)
        is_skipped = is_multiplier & (is_redundant | (jnp.abs(pivot) <= redundancy * size))
        inverse = jnp.where(is_skipped, 0.0, 1 / pivot)
        row, column = jnp.where(count > k, row, 0.0), jnp.where(count > k, column, 0.0)
        scaled_row = row * inverse
        # What the bodies add to a constraint's pivot is the size that it may cancel from.
        sizes = sizes + jnp.where(is_multiplier, 0.0, column * scaled_row)
        factors = (
            column * inverse,
            scaled_row,
            jnp.where(is_skipped, 0.0, pivot),
            inverse,
            size,
            is_skipped,
        )
        return (matrix - column[:, None] * scaled_row, sizes), factors

    matrix = _permuted(_permuted(matrix, ordering.order).T, ordering.order).T
    skipping = (
        _permuted(jnp.broadcast_to(x, len(matrix)), ordering.order)
        for x in (redundancy, is_redundant)
    )
    start = matrix, jnp.zeros(len(matrix)) + sizes
    steps = count, ordering.is_multiplier, *skipping
    return Factors(ordering, *lax.scan(eliminate, start, steps, unroll=_UNROLL)[1])


@jax.jit
def solve_constrained(
    mass: Array, jacobian: Array, force: Array, target: Array, metric: Array | None = None
) -> Any:
    """The x and y of ``mass @ x + jacobian.T @ y = force`` with ``jacobian @ x = target``.

    Rows of the Jacobian take priority in the order given. The factors carry no derivative; one
    step of refinement restores it exactly. A diagonal `metric` decides in place of `mass` which
    rows are redundant.
    """
    rows, columns = jacobian.shape
    is_multiplier = np.arange(rows + columns) >= columns
    ordering = Ordering.by_rank(is_multiplier, is_multiplier)
    matrix = with_border(mass, jacobian, jacobian)
    skipping: tuple[Any, Any] = (REDUNDANCY, False)
    if metric is not None:
        geometry = lax.stop_gradient(with_border(metric * np.eye(columns), jacobian, jacobian))
        skipping = (0.0, factorise(geometry, ordering, *skipping).is_skipped)
    factors = factorise(lax.stop_gradient(matrix), ordering, *skipping)
    right_side = jnp.concatenate([force, target])
    solution = factors.solve(lax.stop_gradient(right_side))
    solution += factors.solve(right_side - dot(matrix, solution))
    return solution[:columns], solution[columns:]


def with_border(corner: Array | None, jacobian: Array, reactions: Array) -> Array:
    """``[[corner, reactions.T], [jacobian, 0]]``, for single matrices or for stacks of them."""
    *batch, rows, columns = jacobian.shape
    corner = jnp.zeros((*batch, columns, columns)) if corner is None else corner
    return jnp.block([[corner, reactions.mT], [jacobian, jnp.zeros((*batch, rows, rows))]])


def _permuted(array: Array, order: Array) -> Array:
    return array.at[order].get(unique_indices=True, wrap_negative_indices=False)


def _entry(array: Array, k: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, k, axis, keepdims=False, allow_negative_indices=False)
