"""`over_rows`: a `vmap` that the native kernel runs as a loop, however few the rows."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# Fewer rows than this are quicker written out.
_LEAST_LOOPED = 4

# The identity. It tells the kernel which axis to loop along.
_rows_p = Primitive("jaxmbd_rows")
_rows_p.def_impl(lambda x, axis: x)
_rows_p.def_abstract_eval(lambda x, axis: x)
mlir.register_lowering(_rows_p, lambda context, x, axis: [x])
ad.deflinear2(_rows_p, lambda cotangent, x, axis: [_rows_p.bind(cotangent, axis=axis)])
batching.primitive_batchers[_rows_p] = lambda operands, axes, axis: (
    _rows_p.bind(*operands, axis=axis + (axes[0] <= axis)),
    axes[0],
)


def as_rows(stack: Any) -> Any:
    """The same array, to be worked on by a loop along its first axis."""
    is_looped = len(stack) >= _LEAST_LOOPED and stack.size
    return _rows_p.bind(stack, axis=0) if is_looped else stack


def over_rows(function: Callable[..., Any], *stacks: Any) -> Any:
    """`function` of each row of the `stacks`, which are pytrees. Its results are stacked."""
    if len(jax.tree.leaves(stacks)[0]) == 1:  # which is quicker to trace without the vmap
        row = function(*jax.tree.map(lambda stack: stack[0], stacks))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], row)
    return jax.tree.map(as_rows, jax.vmap(function)(*jax.tree.map(as_rows, stacks)))


def taken(flat: jax.Array, places: np.ndarray) -> jax.Array:
    """``flat[places]``, row by row."""
    if not places.size:
        return jnp.zeros(places.shape, flat.dtype)
    axes = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(flat, as_rows(places[..., None]), axes, (1,), mode="clip")


def added_at(size: int, places: Sequence[np.ndarray], stacks: Sequence[jax.Array]) -> jax.Array:
    """A flat array that holds the sum of all that the `stacks` have for each of its places."""
    pairs = [(at, as_rows(stack)) for at, stack in zip(places, stacks, strict=True) if at.size]
    total, axes = jnp.zeros(size), lax.ScatterDimensionNumbers((), (0,), (0,))
    for at, stack in pairs:
        total = lax.scatter_add(total, at[..., None], stack.astype(float), axes, mode="clip")
    return total
