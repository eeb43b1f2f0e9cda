"""Large arrays that a loop fills row by row, at the same cost on both back ends."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxmbd.kernel.stacking import as_rows

Tree = TypeVar("Tree")
Tables = TypeVar("Tables")


def empty_tables(rows: int, like: Tree) -> Tree:
    """One uninitialised table for each leaf of `like`."""
    return jax.tree.map(lambda leaf: lax.empty((rows, *leaf.shape), leaf.dtype), like)


def read_row(tables: Tree, row: Any) -> Tree:
    return jax.tree.map(
        lambda table: lax.dynamic_index_in_dim(
            table, row, keepdims=False, allow_negative_indices=False
        ),
        tables,
    )


def editable(array: Any) -> jax.Array:
    """A copy that loops can update in place."""
    return lax.dynamic_update_slice(
        lax.empty(array.shape, array.dtype), as_rows(array), [0] * array.ndim
    )


def set_row(table: jax.Array, row: Any, values: jax.Array) -> jax.Array:
    return lax.dynamic_update_index_in_dim(table, values, row, 0, allow_negative_indices=False)


def write_row(tables: Tree, row: Any, values: Tree, when: Any) -> Tree:
    index = jnp.where(when, row, -1)[None]  # a write outside the table is dropped

    def write(table: jax.Array, value: jax.Array) -> jax.Array:
        axes = lax.ScatterDimensionNumbers(tuple(range(table.ndim - 1)), (0,), (0,))
        return lax.scatter(table, index, value, axes, unique_indices=True, mode="drop")

    return jax.tree.map(write, tables, values)


def fill_with_nan(tables: Tree, first_row: Any) -> Tree:
    """Set `first_row` and all later ones to NaN."""
    rows = len(jax.tree.leaves(tables)[0])
    blank = jax.tree.map(lambda table: jnp.full(table.shape[1:], jnp.nan), tables)
    return while_with_tables(
        lambda row: row < rows,
        lambda row, tables, active: (row + 1, write_row(tables, row, blank, active)),
        first_row,
        tables,
    )[1]


def choose(condition: Any, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: lax.select(condition, a, b), if_true, if_false)


def while_with_tables(
    condition: Callable[[Tree], jax.Array],
    body: Callable[[Tree, Tables, jax.Array], tuple[Tree, Tables]],
    carry: Tree,
    tables: Tables,
) -> tuple[Tree, Tables]:
    """A while loop whose ``body(carry, tables, active)`` writes to `tables` only if `active`.

    Under `vmap`, a plain loop would copy every table at every iteration to protect the runs that
    have finished. This one protects only `carry`.
    """

    def iterate(both: tuple[Tree, Tables]) -> tuple[Tree, Tables]:
        active = _still_active(condition(both[0]))
        updated, tables = body(*both, active)
        return choose(active, updated, both[0]), tables

    return lax.while_loop(lambda both: _any_run(condition(both[0])), iterate, (carry, tables))


@custom_vmap
def _any_run(flag: jax.Array) -> jax.Array:
    return flag


@custom_vmap
def _still_active(flag: jax.Array) -> jax.Array:
    return jnp.ones_like(flag)  # a lone run is inside the loop only while its condition holds


_any_run.def_vmap(lambda size, batched, flags: (_any_run(jnp.any(flags)), False))
_still_active.def_vmap(lambda size, batched, flags: (flags, batched[0]))
