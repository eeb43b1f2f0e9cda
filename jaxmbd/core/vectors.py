"""Arithmetic on small vectors, written as products and sums.

XLA fuses these, where it would call a library for each `dot`. Constants are NumPy arrays, so the
native kernel sees their zeros and folds them away.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = jax.Array
Scalar: TypeAlias = jax.Array | float

X_AXIS, Y_AXIS, Z_AXIS = AXES = np.eye(3)
ORIGIN = np.zeros(3)
_PERMUTATION_SIGNS = np.cross(AXES[:, None], AXES)


def dot(a: Any, b: Any) -> Array:
    """The sum of products along the last axis: also a matrix times a vector."""
    return jnp.sum(a * b, axis=-1)


def cross(a: Any, b: Any) -> Array:
    return dot(dot(_PERMUTATION_SIGNS, b), a)


def length(vector: Any) -> Array:
    """Of a vector or a number, with a derivative of zero, not NaN, at zero."""
    if jnp.size(vector) == 1:
        return jnp.sum(jnp.sign(vector) * vector)
    square = dot(vector, vector)
    return jnp.where(square == 0, 0.0, jnp.sqrt(jnp.where(square == 0, 1.0, square)))


def components(vector: Any, axes: Sequence[int]) -> Array:
    return dot(AXES[list(axes)], vector)


def from_components(values: Any, axes: Sequence[int]) -> Array:
    """The 3-vector that has `values` along `axes`, and zero along the others."""
    return dot(AXES[:, list(axes)], jnp.asarray(values))


def join(pieces: Sequence[Any]) -> Array:
    """Scalars and vectors end to end."""
    return jnp.hstack([jnp.zeros(0), *pieces])


def split(vector: Array, sizes: Sequence[int]) -> Sequence[Array]:
    return jax.lax.split(vector, sizes) if sizes else ()
