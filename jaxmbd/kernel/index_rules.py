"""JAX primitives that read or write at an index, which may be known only at run time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax
from numpy.typing import NDArray

from jaxmbd.kernel import graph
from jaxmbd.kernel.array_rules import Rule, elementwise
from jaxmbd.kernel.builder import ALWAYS, START, Builder, Nodes, Stored, Value, as_nodes, constants
from jaxmbd.kernel.graph import INDEX, Node


@dataclass(frozen=True)
class Windows:
    """Equal blocks of a flat array: where each starts, and its elements relative to that."""

    bases: Nodes  # moved inside the array where they would overhang it
    fitted: Nodes  # whether each window was inside as asked for
    offsets: NDArray[np.integer]

    @property
    def are_fixed(self) -> bool:
        return all(node.value is not None for node in (*self.bases.flat, *self.fitted.flat))


def windows_at(
    shape: Sequence[int],
    starts: dict[int, Nodes],
    sizes: Sequence[int],
    count: tuple[int, ...] = (),
) -> Windows:
    """Windows of `sizes` in an array of `shape`. An axis that `starts` leaves out starts at 0."""
    bases, fitted = np.full(count, START), np.full(count, ALWAYS)
    for axis, asked in starts.items():
        asked = elementwise(lambda index: graph.convert(index, INDEX), asked)
        last = as_nodes(graph.constant(shape[axis] - sizes[axis], INDEX))
        start = elementwise(graph.maximum, elementwise(graph.minimum, asked, last), START)
        bases = as_nodes(bases + start * math.prod(shape[axis + 1 :]))
        fitted = as_nodes(fitted & elementwise(graph.equal, start, asked))
    return Windows(bases, fitted, _flat_offsets(shape, [np.arange(size) for size in sizes]))


def read_windows(builder: Builder, array: Value, windows: Windows, dtype: np.dtype) -> Nodes:
    if not (isinstance(array, Stored) or windows.are_fixed):
        array = builder.spill(array, dtype)
    blocks = [builder.read(array, base, windows.offsets).ravel() for base in windows.bases.flat]
    return as_nodes(blocks, (*windows.bases.shape, *windows.offsets.shape))


def _flat_offsets(shape: Sequence[int], indices: Sequence[NDArray[np.integer]]) -> Any:
    scaled = [index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices)]
    return np.asarray(sum(np.ix_(*scaled)))


def _write_windows(
    builder: Builder,
    array: Value,
    windows: Windows,
    updates: Nodes,
    dtype: np.dtype,
    *,
    drop: bool = False,
    combine: Callable[[Node, Node], Node] | None = None,
) -> Value:
    offsets = windows.offsets.ravel()
    in_place = builder.is_updatable(array)
    if not in_place:
        fixed = windows.are_fixed
        array = builder.registers(array).copy() if fixed else builder.spill(array, dtype)
    blocks = updates.reshape(windows.bases.size, offsets.size)
    for base, fitted, block in zip(windows.bases.flat, windows.fitted.flat, blocks, strict=True):
        when = fitted if drop else ALWAYS
        if combine:
            block = elementwise(combine, builder.read(array, base, offsets), block)
        if isinstance(array, Stored):
            builder.store(array, base, offsets, block, when)
        elif when.value:
            array.flat[base.value + offsets] = block
    return builder.claim(array) if isinstance(array, Stored) and in_place else array


def _slice(
    builder: Builder,
    result: Any,
    array: Value,
    start_indices: Any,
    limit_indices: Any,
    strides: Any,
) -> Nodes:
    bounds = (start_indices, limit_indices, strides or [1] * len(array.shape))
    if isinstance(array, Stored):
        return builder.read(array, START, _flat_offsets(array.shape, [*map(np.arange, *bounds)]))
    return as_nodes(array[tuple(map(slice, *bounds))])


def _dynamic_slice(builder: Builder, result: Any, array: Value, *starts: Value, **_: Any) -> Nodes:
    corner = [builder.registers(start).item().value for start in starts]
    if None not in corner:  # the usual case in an unrolled loop, and much quicker to fold
        first = np.clip(corner, 0, np.subtract(array.shape, result.shape))
        return _slice(builder, result, array, first, first + result.shape, None)
    windows = windows_at(array.shape, dict(enumerate(map(builder.registers, starts))), result.shape)
    return read_windows(builder, array, windows, result.dtype)


def _dynamic_update_slice(
    builder: Builder, result: Any, array: Value, update: Value, *starts: Value
) -> Value:
    windows = windows_at(array.shape, dict(enumerate(map(builder.registers, starts))), update.shape)
    return _write_windows(builder, array, windows, builder.registers(update), result.dtype)


def _indexed_windows(
    shape: Sequence[int], indices: Nodes, axes: lax.GatherDimensionNumbers, sizes: Sequence[int]
) -> Windows:
    count = indices.shape[:-1]
    starts = {axis: indices[..., i] for i, axis in enumerate(axes.start_index_map)}
    for axis, along in zip(
        axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True
    ):
        starts[axis] = constants(np.indices(count)[along], INDEX)
    return windows_at(shape, starts, sizes, count)


def _gather(
    builder: Builder,
    result: Any,
    array: Value,
    indices: Value,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Nodes:
    axes = dimension_numbers
    windows = _indexed_windows(array.shape, builder.registers(indices), axes, slice_sizes)
    window_shape = [result.shape[axis] for axis in axes.offset_dims]
    blocks = read_windows(builder, array, windows, result.dtype)
    blocks = blocks.reshape([*windows.bases.shape, *window_shape])
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        fitted = windows.fitted.reshape([*windows.bases.shape, *[1] * len(window_shape)])
        blocks = elementwise(graph.select, fitted, blocks, graph.constant(fill_value, result.dtype))
    return np.moveaxis(blocks, range(-len(window_shape), 0), axes.offset_dims)


def _scatter_rule(combine: Callable[[Node, Node], Node] | None) -> Rule:
    def rule(
        builder: Builder,
        result: Any,
        array: Value,
        indices: Value,
        updates: Value,
        dimension_numbers: Any,
        mode: lax.GatherScatterMode,
        update_jaxpr: Any,
        **_: Any,
    ) -> Value:
        if combine is None and update_jaxpr is not None and update_jaxpr.eqns:
            raise graph.UnsupportedError("the operation 'scatter_apply'")
        axes = lax.GatherDimensionNumbers(*dimension_numbers)  # a scatter mirrors a gather
        window_sizes = (updates.shape[axis] for axis in axes.offset_dims)
        single = (*axes.collapsed_slice_dims, *axes.operand_batching_dims)
        sizes = [1 if axis in single else next(window_sizes) for axis in range(result.ndim)]
        windows = _indexed_windows(array.shape, builder.registers(indices), axes, sizes)
        last_axes = range(-len(axes.offset_dims), 0)
        blocks = np.moveaxis(builder.registers(updates), axes.offset_dims, last_axes)
        drop = mode != lax.GatherScatterMode.CLIP
        return _write_windows(
            builder, array, windows, blocks, result.dtype, drop=drop, combine=combine
        )

    return rule


# These take the builder first, and their operands may be in memory.
INDEX_RULES: dict[str, Rule] = {
    "empty": lambda builder, result, **_: builder.claim(
        builder.scratch(result.shape, result.dtype)
    ),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter_rule(None),
    "scatter-add": _scatter_rule(graph.add),
}
