"""Gaussian elimination in the order given, for matrices with bodies before their constraints.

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

# A pivot that has cancelled to this share of its size is rounding error.
REDUNDANCY = 1e-12
# Any unrolling has the native kernel write the loop out in full. More only slows XLA down.
_UNROLL = 2


class Factors(NamedTuple):
    """``matrix = (1 + lower.T) @ diag(pivots) @ (1 + upper)``. A skipped pivot is zero."""

    lower: Array
    upper: Array
    pivots: Array
    inverse_pivots: Array

    @property
    def transposed(self) -> "Factors":
        return self._replace(lower=self.upper, upper=self.lower)

    @jax.jit
    def solve(self, right_side: Array) -> Array:
        def substitute(x: Array, step: Any) -> Any:
            k, column = step
            return x - column * _entry(x, k), None

        order = np.arange(len(right_side))
        x, _ = lax.scan(substitute, right_side, (order, self.lower), unroll=_UNROLL)
        x = x * self.inverse_pivots
        return lax.scan(substitute, x, (order, self.upper.T), reverse=True, unroll=_UNROLL)[0]


@jax.jit
def factorise(matrix: Array, redundancy: Array) -> Factors:
    """`redundancy` is, row by row, the share below which a pivot is skipped; zero for a body."""
    order = np.arange(len(matrix))

    def eliminate(carry: Any, step: Any) -> Any:
        (matrix, sizes), (k, threshold) = carry, step
        row, column = _entry(matrix, k), _entry(matrix, k, axis=1)
        pivot = _entry(row, k)
        is_skipped = (threshold > 0) & (jnp.abs(pivot) <= threshold * _entry(sizes, k))
        inverse = jnp.where(is_skipped, 0.0, 1 / pivot)
        row, column = jnp.where(order > k, row, 0.0), jnp.where(order > k, column, 0.0)
        scaled_row = row * inverse
        # What the bodies add to a constraint's pivot is the size that it may cancel from.
        sizes = sizes + jnp.where(threshold > 0, 0.0, column * scaled_row)
        factors = Factors(column * inverse, scaled_row, jnp.where(is_skipped, 0.0, pivot), inverse)
        return (matrix - column[:, None] * scaled_row, sizes), factors

    start = (matrix, jnp.zeros(len(matrix)))
    return lax.scan(eliminate, start, (order, redundancy), unroll=_UNROLL)[1]


def solve_constrained(
    mass: Array, jacobian: Array, force: Array, target: Array, redundancy: Any = REDUNDANCY
) -> tuple[Array, Array]:
    """Solve ``mass @ x + jacobian.T @ y = force`` with ``jacobian @ x = target``.

    The factors carry no derivative. One step of refinement restores it exactly.
    """
    rows, columns = jacobian.shape
    matrix = jnp.block([[mass, jacobian.T], [jacobian, jnp.zeros((rows, rows))]])
    thresholds = np.concatenate([np.zeros(columns), np.broadcast_to(redundancy, rows)])
    factors = factorise(lax.stop_gradient(matrix), thresholds)
    right_side = jnp.concatenate([force, target])
    solution = factors.solve(lax.stop_gradient(right_side))
    solution += factors.solve(right_side - dot(matrix, solution))
    return solution[:columns], solution[columns:]


def _entry(array: Array, k: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, k, axis, keepdims=False, allow_negative_indices=False)
