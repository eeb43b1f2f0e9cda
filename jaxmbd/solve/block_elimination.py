"""Gaussian elimination of a large matrix, by the plan from its model's graph.

It loops over lists of equal blocks, so its code is the same for any model. A pivot block is
factorised, not inverted: a rod's are too ill-conditioned for that.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot
from jaxmbd.kernel.stacking import as_rows, over_rows, taken
from jaxmbd.kernel.tables import editable, read_row, set_row
from jaxmbd.solve.elimination import Factors, Ordering, factorise
from jaxmbd.system.sparsity import Plan

# A pendant constraint repeats no other, and a long tail of bodies makes its pivots very unequal.
_PENDANT_REDUNDANCY = 1e-13


class BlockFactors(eqx.Module):
    """As `Factors`. The upper couplings have been divided by their pivot blocks."""

    blocks: Array
    diagonal: Array | None  # for the unknowns that the plan leaves out
    pivots: Array
    weakness: Array
    plan: Plan = eqx.field(static=True)
    is_transposed: bool = eqx.field(static=True, default=False)

    @property
    def transposed(self) -> "BlockFactors":
        return BlockFactors(self.blocks, self.diagonal, self.pivots, self.weakness, self.plan, True)

    @property
    def pivot_sizes(self) -> Array:
        return jnp.abs(self.pivots)

    @property
    def is_skipped(self) -> Array:
        return self.pivots == 0

    @jax.jit
    def solve(self, right_side: Array) -> Array:
        plan, is_transposed = self.plan, self.is_transposed

        def couple(x: Array, target: Array, place: Array, source: Array) -> Array:
            block = read_row(self.blocks, place)
            if is_transposed:
                target, block, source = source, block.T, target
            return set_row(x, target, read_row(x, target) - dot(block, read_row(x, source)))

        def by_lower(number: Array, x: Array) -> Array:
            pivot, later, _, place = read_row(plan.links, number)
            return couple(x, later, place, pivot)

        def at_pivot(x: Array, step: Any) -> tuple[Array, None]:
            number, (place, first, last, *_) = step
            own = _unpacked(read_row(self.blocks, place))
            if is_transposed:
                x = _over(first, last, by_lower, x, plan)
                return set_row(x, number, own.transposed.solve(read_row(x, number))), None
            x = set_row(x, number, own.solve(read_row(x, number)))
            return _over(first, last, by_lower, x, plan), None

        def lower_sweep(x: Array) -> Array:
            return lax.scan(
                at_pivot, x, (np.arange(len(plan.pivots)), plan.pivots), reverse=is_transposed
            )[0]

        def upper_sweep(x: Array) -> Array:
            def by_upper(x: Array, link: Any) -> tuple[Array, None]:
                return couple(x, link[0], link[2], link[1]), None

            return (
                lax.scan(by_upper, x, plan.links, reverse=not is_transposed)[0]
                if len(plan.links)
                else x
            )

        alone = right_side if self.diagonal is None else right_side / self.diagonal
        if not len(plan.pivots):
            return alone
        x = editable(_in_blocks(plan, right_side, 0.0))
        x = lower_sweep(upper_sweep(x)) if is_transposed else upper_sweep(lower_sweep(x))
        return _flat(plan, x, alone)


def _over(
    first: Array, last: Array, body: Callable[[Array, Any], Any], tables: Any, plan: Plan
) -> Any:
    return lax.fori_loop(first, last, body, tables) if len(plan.links) else tables


def _packed(factors: Factors) -> Array:
    return factors.lower.T + factors.upper + factors.inverse_pivots * np.eye(len(factors.lower))


def _unpacked(block: Array) -> Factors:
    """Enough of them to solve with."""
    above, order = np.triu(np.ones(block.shape), 1), np.arange(len(block))
    blank = Factors._make([None] * len(Factors._fields))
    return blank._replace(
        ordering=Ordering(order, order, None),
        lower=block.T * above,
        upper=block * above,
        inverse_pivots=dot(block, np.eye(len(block))),
    )


def factorise_blocks(
    plan: Plan, stacks: Sequence[Array], diagonal: Array | None, redundancy: Any, is_redundant: Any
) -> BlockFactors:
    """Of the patches' matrices plus a `diagonal`. With no `redundancy`, none is sought."""
    size, (count, width) = len(is_redundant), plan.unknowns.shape
    alone, is_padding = jnp.ones(size) if diagonal is None else diagonal, plan.unknowns == size
    if not count:
        return BlockFactors(jnp.zeros(0), diagonal, alone, jnp.zeros(size), plan)

    def subtract(number: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
        (blocks, sizes), (target, left, right, watched) = tables, read_row(plan.products, number)
        product = dot(read_row(blocks, left)[:, None], read_row(blocks, right).T)
        blocks = set_row(blocks, target, read_row(blocks, target) - product)
        if redundancy is not None:
            sizes = set_row(sizes, watched, read_row(sizes, watched) + dot(product, np.eye(width)))
        return blocks, sizes

    def eliminate(tables: tuple[Array, Array], step: Any) -> Any:
        blocks, sizes = tables
        number, (place, *ranges), extra, is_multiplier, *skipping = step
        ordering = Ordering(np.arange(width), np.arange(width), is_multiplier)
        block = read_row(blocks, place) + (0.0 if extra is None else extra * np.eye(width))
        own = factorise(
            block,
            ordering,
            skipping[0] if redundancy is not None else 0.0,
            skipping[1],
            read_row(sizes, number),
        )

        def divide(link: Array, blocks: Array) -> Array:
            upper = read_row(plan.links, link)[2]
            return set_row(blocks, upper, jax.vmap(own.solve, 1, 1)(read_row(blocks, upper)))

        blocks = _over(ranges[0], ranges[1], divide, set_row(blocks, place, _packed(own)), plan)
        blocks, sizes = _over(ranges[2], ranges[3], subtract, (blocks, sizes), plan)
        return (blocks, sizes), (own.pivots, own.weakness)

    is_pendant, shares = plan.is_pendant[:, None], None
    if redundancy is not None:
        shares = _in_blocks(plan, redundancy, 0.0)
        shares = jnp.where(is_pendant, jnp.minimum(shares, _PENDANT_REDUNDANCY), shares)
    steps = (
        np.arange(count),
        plan.pivots,
        None if diagonal is None else _in_blocks(plan, diagonal, 0.0),
        plan.is_multiplier[:, None] | is_padding,
        shares,
        _in_blocks(plan, is_redundant, True),
    )
    tables = _assembled(plan, stacks), editable(jnp.zeros((count + 1, width)))
    (blocks, _), (pivots, weakness) = lax.scan(eliminate, tables, steps)
    weakness = jnp.where(is_pendant, pivots != 0, as_rows(weakness))
    return BlockFactors(
        blocks, diagonal, _flat(plan, pivots, alone), _flat(plan, weakness, jnp.zeros(size)), plan
    )


def _assembled(plan: Plan, stacks: Sequence[Array]) -> Array:
    width = plan.unknowns.shape[1]
    blocks = editable(jnp.zeros((plan.stored, width, width)))
    axes = lax.ScatterDimensionNumbers((3, 4), (0,), (0,))
    for stack, insertion in zip(stacks, plan.insertions, strict=True):
        if insertion is None:
            continue

        def cut(matrix: Array, slots: np.ndarray = insertion.slots) -> Array:
            return jnp.pad(matrix, (0, 1))[slots][..., slots].swapaxes(1, 2)

        places = insertion.targets[..., None]
        blocks = lax.scatter_add(blocks, places, over_rows(cut, stack), axes, mode="clip")
    return blocks


def _in_blocks(plan: Plan, flat: Any, padding: Any) -> Any:
    if isinstance(flat, np.ndarray):
        return np.append(flat, padding)[plan.unknowns]
    is_padding = plan.unknowns == len(flat)
    return jnp.where(is_padding, padding, taken(flat, np.where(is_padding, 0, plan.unknowns)))


def _flat(plan: Plan, blocks: Array, elsewhere: Array) -> Array:
    places = np.full(len(elsewhere) + 1, -1)
    places[plan.unknowns.ravel()] = np.arange(plan.unknowns.size)
    found = taken(blocks.ravel(), np.maximum(places[:-1], 0))
    return jnp.where(places[:-1] < 0, elsewhere, found)
