"""JAX primitives on long arrays. Most apply their usual rule to the typical row."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxmbd.kernel import graph
from jaxmbd.kernel.array_rules import ARRAY_RULES, ELEMENTWISE, REDUCTIONS, elementwise, is_better
from jaxmbd.kernel.builder import START, Long, Nodes, Stored, Value, as_nodes
from jaxmbd.kernel.graph import ROW
from jaxmbd.kernel.row_loops import LONG_AXIS, LoopingBuilder, one_row, strides_of


class Operation:
    """An equation of which at least one operand, or else the result, is long."""

    def __init__(self, builder: LoopingBuilder, name: str, result: Any, parameters: Any):
        self.builder, self.name, self.result, self.parameters = builder, name, result, parameters

    def axis_of(self, *operands: Value) -> int:
        """The longest axis of any that is `Long` already, or else of any in memory."""
        found = [(isinstance(x, Long), self.builder.long_axis(x), x.shape) for x in operands]
        return max((is_long, shape[a], a) for is_long, a, shape in found if a is not None)[2]

    def on_rows(self, axis: int, *rows: Nodes) -> Long:
        """By the usual rule, for a result that is long along `axis`."""
        nodes = self.usual(one_row(self.result.shape, axis), *rows)
        return Long(nodes, axis, self.result.shape[axis])

    def usual(self, shape: tuple[int, ...], *rows: Nodes, **changed: Any) -> Any:
        result = jax.core.ShapedArray(shape, self.result.dtype)
        return ARRAY_RULES[self.name](result, *rows, **self.parameters | changed)

    def rows(self, axis: int, *operands: Value) -> list[Nodes]:
        return [self.builder.row(x, axis) for x in operands]


def _elementwise(op: Operation, *operands: Value, **_: Any) -> Value:
    axis = op.axis_of(*operands)
    return op.on_rows(axis, *op.rows(axis, *operands))


def _broadcast(op: Operation, x: Value, broadcast_dimensions: Any, **_: Any) -> Value:
    if (axis := op.builder.long_axis(x)) is not None:
        return op.on_rows(broadcast_dimensions[axis], *op.rows(axis, x))
    axis = int(np.argmax(op.result.shape))
    if axis in broadcast_dimensions:
        return op.on_rows(axis, *op.rows(broadcast_dimensions.index(axis), x))
    return op.on_rows(axis, op.builder.registers(x))


def _iota(op: Operation, dimension: int, **_: Any) -> Value:
    long = op.on_rows(int(np.argmax(op.result.shape)))
    first = graph.convert(ROW if dimension == long.axis else START, op.result.dtype)
    return replace(long, nodes=long.nodes + first)


def _reshape(op: Operation, x: Value, dimensions: Any = None, **_: Any) -> Value | None:
    shape = op.result.shape
    if op.name == "reshape" and dimensions is not None:
        return None
    if isinstance(x, Long):
        for axis, size in enumerate(shape):
            if size == x.count and math.prod(shape[:axis]) == math.prod(x.shape[: x.axis]):
                return Long(x.nodes.reshape(one_row(shape, axis)), axis, size)
    return replace(op.builder.in_memory(x), shape=shape)


def _transpose(op: Operation, x: Value, permutation: tuple[int, ...]) -> Value:
    axis = op.axis_of(x)
    return op.on_rows(permutation.index(axis), *op.rows(axis, x))


def _sliced(op: Operation, x: Value, slices: list[slice]) -> Value:
    axis, builder = op.axis_of(x), op.builder
    rows = range(x.shape[axis])[slices[axis]]
    across = (*slices[:axis], slice(None), *slices[axis + 1 :])
    long = Long(builder.row(x, axis)[across], axis, x.shape[axis])
    if len(rows) == long.count and rows.step == 1:
        return long
    if builder.long_axis(jax.core.ShapedArray((len(rows),), bool)) is not None:
        return Long(builder.at(long, ROW * rows.step + rows.start), axis, len(rows))
    return np.concatenate(
        [long.nodes.take([], axis), *(builder.at(long, START + i) for i in rows)], axis
    )


def _slice(op: Operation, x: Value, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    steps = strides or [1] * len(x.shape)
    return _sliced(op, x, [*map(slice, start_indices, limit_indices, steps)])


def _split(op: Operation, x: Value, sizes: Any, axis: int) -> list[Value]:
    def piece(end: int, size: int) -> Value:
        cut = slice(end - size, end)
        return _sliced(op, x, [cut if i == axis else slice(None) for i in range(len(x.shape))])

    return [*map(piece, np.cumsum(sizes).tolist(), sizes)]


def _unstack(op: Operation, x: Value, axis: int) -> list[Value]:
    pieces = _split(op, x, [1] * x.shape[axis], axis)
    shape = op.result.shape
    return [p.reshape(shape) if isinstance(p, np.ndarray) else _reshape(op, p) for p in pieces]  # type: ignore[misc]


def _reverse(op: Operation, x: Value, dimensions: Any) -> Value:
    steps = [-1 if axis in dimensions else 1 for axis in range(len(x.shape))]
    return _sliced(op, x, [slice(None, None, step) for step in steps])


def _concatenate(op: Operation, *pieces: Value, dimension: int) -> Value:
    filled = [piece for piece in pieces if piece.shape[dimension]]
    if len(filled) == 1:
        return filled[0]
    if (axis := op.axis_of(*filled)) != dimension:
        return op.on_rows(axis, *op.rows(axis, *filled))
    whole = op.builder.scratch(op.result.shape, op.result.dtype)
    strides = strides_of(op.result.shape)
    start = 0
    for piece in filled:
        op.builder.place(piece, whole, START + start * strides[axis], strides)
        start += piece.shape[axis]
    return whole


def _stack(op: Operation, *pieces: Value, axis: int) -> Value:
    along = op.axis_of(*pieces)
    return op.on_rows(along + (axis <= along), *op.rows(along, *pieces))


def _pad(op: Operation, x: Value, filler: Value, padding_config: Any) -> Value | None:
    builder, shape = op.builder, op.result.shape
    axis = int(np.argmax(shape)) if builder.long_axis(x) is None else op.axis_of(x)
    if not any(padding_config[axis]):
        return op.on_rows(axis, *op.rows(axis, x, filler))
    if np.min(padding_config) < 0:
        return None
    blank = Long(
        np.broadcast_to(builder.registers(filler), one_row(shape, axis)), axis, shape[axis]
    )
    whole = builder.spill(blank, op.result.dtype)
    before, _, between = np.transpose(padding_config)
    strides = np.array(strides_of(shape))
    builder.place(x, whole, START + before @ strides, (strides * (between + 1)).tolist())
    return whole


def _over_all_rows(op: Operation, long: Long, combine: Any, initial: graph.Node) -> Nodes:
    with op.builder.each_row(long.count) as rows:
        row = rows.values(long.nodes)
        total = rows.carry(
            np.full(row.shape, initial), lambda so_far: elementwise(combine, so_far, row)
        )
    # A sum of zeros stays a zero.
    return np.where(long.nodes == initial, as_nodes(initial), total).reshape(op.result.shape)


def _reduce(op: Operation, x: Value, axes: tuple[int, ...], **_: Any) -> Value:
    def nothing() -> graph.Node:
        return op.usual((), as_nodes([]), axes=(0,)).item()

    if 0 in x.shape:
        axis, shape = int(np.argmax(op.result.shape)), op.result.shape
        return Long(np.full(one_row(shape, axis), nothing()), axis, shape[axis])
    axis = op.axis_of(x)
    if axis not in axes:
        return op.on_rows(axis - sum(a < axis for a in axes), *op.rows(axis, x))
    row = op.usual(op.result.shape, *op.rows(axis, x))
    terms = Long(row[None], 0, x.shape[axis])
    return _over_all_rows(op, terms, REDUCTIONS[op.name][0], nothing())


def _position(op: Operation, x: Value, axes: tuple[int], **_: Any) -> Value:
    axis, beats = op.axis_of(x), operator.gt if op.name == "argmax" else operator.lt
    if axis not in axes:
        return _reduce(op, x, axes)
    long = Long(op.builder.row(x, axis), axis, x.shape[axis])
    first = op.builder.at(long, START)
    with op.builder.each_row(long.count) as rows:
        row, index = rows.values(long.nodes), graph.convert(rows.index, op.result.dtype)

        def update(both: Nodes) -> Nodes:
            wins = elementwise(lambda new, best: is_better(beats, new, best), row, both[0])
            return elementwise(graph.select, wins, np.stack([row, np.full(row.shape, index)]), both)

        found = rows.carry(np.stack([first, np.full(row.shape, index.like(0))]), update)
    return found[1].reshape(op.result.shape)


def _cumulative_sum(op: Operation, x: Value, axis: int, reverse: bool) -> Value | None:
    if op.axis_of(x) != axis:
        return _elementwise(op, x)
    if reverse:
        return None
    builder, lazy = op.builder, op.builder.row(x, axis)
    sums, strides = builder.scratch(x.shape, op.result.dtype), strides_of(x.shape)
    with builder.each_row(x.shape[axis]) as rows:
        row = rows.values(lazy)
        before = rows.carry(row * 0, lambda so_far: so_far + row)
        builder.place(before + row, sums, rows.index * strides[axis], strides)
    return sums


def _dot_general(op: Operation, *pair: Value, dimension_numbers: Any, **_: Any) -> Value:
    summed, batched = dimension_numbers
    side = max(
        (0, 1), key=lambda i: (isinstance(pair[i], Long), op.builder.long_axis(pair[i]) is not None)
    )
    axis, shape = op.axis_of(pair[side]), op.result.shape
    for shared in (summed, batched):
        if axis in shared[side]:
            number = shared[side].index(axis)
            rows = [op.builder.row(x, axes[number]) for x, axes in zip(pair, shared, strict=True)]
            if shared is batched:
                return op.on_rows(number, *rows)
            terms = Long(op.usual(shape, *rows)[None], 0, pair[side].shape[axis])
            return _over_all_rows(op, terms, graph.add, graph.constant(0, op.result.dtype))
    free = [
        (i, a)
        for i in (0, 1)
        for a in range(len(pair[i].shape))
        if a not in (*summed[i], *batched[i])
    ]
    rows = [
        op.builder.row(x, axis) if i == side else op.builder.registers(x)
        for i, x in enumerate(pair)
    ]
    return op.on_rows(len(batched[0]) + free.index((side, axis)), *rows)


# A rule may give None, to have its operands written out after all.
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(REDUCTIONS, _reduce),
    "argmax": _position,
    "argmin": _position,
    "cumsum": _cumulative_sum,
    "dot_general": _dot_general,
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "concatenate": _concatenate,
    "stack": _stack,
    "pad": _pad,
}


def apply_to_long(
    builder: LoopingBuilder, name: str, result: Any, operands: list[Value], parameters: Any
) -> Any:
    """The result of an equation, or None if nothing about it is long."""
    has_long = any(builder.long_axis(x) is not None for x in operands)
    is_empty_sum = name in REDUCTIONS and 0 in operands[0].shape
    may_grow = is_empty_sum or name in ("broadcast_in_dim", "iota", "pad")
    grows = may_grow and max(result.shape, default=0) > LONG_AXIS
    if name not in _RULES or not (has_long or grows) or not (result.size or name == "split"):
        return None
    if name == "slice" and isinstance(operands[0], Stored) and result.size <= LONG_AXIS // 8:
        return None
    return _RULES[name](Operation(builder, name, result, parameters), *operands, **parameters)
