"""Derivatives for results that a search has found, which need not pass through the search."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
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


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def varying_as(function: Callable[..., Any], found: Any, *arguments: Any) -> Any:
    """`found`, with the derivative that ``function(found, *arguments)`` has by its `arguments`.

    Nothing but a derivative traces the function.
    """
    return found


@functools.partial(varying_as.defjvp, symbolic_zeros=True)
def _varying_tangent(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    found = primals[0]
    return found, tangent_of(lambda own: function(found, *own), primals[1:], tangents[1:])


@jax.custom_jvp
def variation(value: jax.Array) -> jax.Array:
    """Zero, with the derivative of `value`, which itself need not be computed."""
    return jnp.zeros_like(value)


variation.defjvp(lambda primals, tangents: (jnp.zeros_like(primals[0]), tangents[0]))
