"""Derivatives for results that a search has found, which need not pass through the search."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero


def tangent_of(function: Callable[[Any], Any], primals: Any, tangents: Any) -> Any:
    """As from `jax.jvp`, but no code is traced for the `tangents` that are symbolic zeros."""
    leaves, tree = jax.tree.flatten(primals)
    rates = jax.tree.leaves(tangents)
    moving = {i: rate for i, rate in enumerate(rates) if not isinstance(rate, SymbolicZero)}

    def of(replaced: dict[int, Any]) -> Any:
        return function(
            jax.tree.unflatten(tree, [replaced.get(i, x) for i, x in enumerate(leaves)])
        )

    return jax.jvp(of, ({i: leaves[i] for i in moving},), (moving,))[1]


def variation(value: jax.Array) -> jax.Array:
    """Zero, with the derivative of `value`."""
    return value - lax.stop_gradient(value)


def varying_as(function: Callable[..., Any], found: Any, *arguments: Any) -> Any:
    """`found`, with the derivative that ``function(found, *arguments)`` has by its `arguments`.

    Nothing but a derivative traces the function.
    """
    return _varying(function, _batched_like(*lax.stop_gradient((found, arguments))), arguments)


@jax.custom_jvp
def change_in(value: jax.Array) -> jax.Array:
    """A `variation` that need not compute `value`. It is safe under `vmap` only in `varying_as`."""
    return jnp.zeros_like(value)


change_in.defjvp(lambda primals, tangents: (jnp.zeros_like(primals[0]), tangents[0]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _varying(function: Callable[..., Any], found: Any, arguments: Any) -> Any:
    return found


@functools.partial(_varying.defjvp, symbolic_zeros=True)
def _varying_tangent(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    found, arguments = primals
    return found, tangent_of(lambda own: function(found, *own), arguments, tangents[1])


@custom_vmap
def _batched_like(found: Any, arguments: Any) -> Any:
    """JAX gives a custom derivative only the batch axes that the value has."""
    return found


@_batched_like.def_vmap
def _add_batch_axis(size: int, are_batched: Any, found: Any, arguments: Any) -> Any:
    def spread(leaf: jax.Array, is_batched: bool) -> jax.Array:
        return leaf if is_batched else lax.broadcast(leaf, (size,))

    found = _batched_like(jax.tree.map(spread, found, are_batched[0]), arguments)
    return found, jax.tree.map(lambda _: True, found)
