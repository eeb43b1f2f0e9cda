"""JAX primitives that read or write at an index, which may be known only at run time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.typing import NDArray

from jaxmbd.kernel import graph
from jaxmbd.kernel.array_rules import Rule, elementwise
from jaxmbd.kernel.builder import ALWAYS, START, Long, Nodes, Stored, Value, as_nodes, constants
from jaxmbd.kernel.graph import INDEX, ROW, Node
from jaxmbd.kernel.row_loops import LoopingBuilder as Builder
from jaxmbd.kernel.row_loops import offsets_of, one_row, strides_of


@dataclass(frozen=True)
class Windows:
    """Equal blocks of a flat array: where each starts, and its elements relative to that."""

    bases: Nodes  # moved inside the array where they would overhang it
    fitted: Nodes  # whether each window was inside as asked for
    offsets: NDArray[np.integer]

    @property
    def are_fixed(self) -> bool:
        return all(node.value is not None for node in (*self.bases.flat, *self.fitted.flat))


def _windows_at(
    shape: Sequence[int],
    starts: dict[int, Nodes],
    sizes: Sequence[int],
    count: tuple[int, ...] = (),
    long_axis: int | None = None,
    range_of: Callable[[Node], Any] = lambda index: None,
) -> Windows:
    """Windows of `sizes` in an array of `shape`. An axis that `starts` leaves out starts at 0.

    If they have a `long_axis`, each is cut down to its row at `ROW`.
    """
    bases, fitted, strides = np.full(count, START), np.full(count, ALWAYS), strides_of(shape)
    for axis, asked in starts.items():

        def inside(index: Node, last: int = shape[axis] - sizes[axis]) -> Node:
            if (known := range_of(index)) and known[0] >= 0 and known[1] <= last:
                return index
            return graph.maximum(graph.minimum(index, index.like(last)), START)

        asked = elementwise(lambda index: graph.convert(index, INDEX), asked)
        start = elementwise(inside, asked)
        bases = as_nodes(bases + start * strides[axis])
        fitted = as_nodes(
            fitted
            & np.where(start == asked, as_nodes(ALWAYS), elementwise(graph.equal, start, asked))
        )
    if long_axis is not None:
        bases, sizes = as_nodes(bases + ROW * strides[long_axis]), one_row(sizes, long_axis)
    return Windows(bases, fitted, offsets_of(sizes, strides))


def _read_windows(builder: Builder, array: Value, windows: Windows) -> Nodes:
    shape = (*windows.bases.shape, *windows.offsets.shape)
    if not isinstance(array, Stored):
        nodes = array.nodes if isinstance(array, Long) else array
        if nodes.size and not (first := nodes.flat[0]).varies and (nodes == first).all():
            return np.full(shape, first)
        if isinstance(array, Long) or not windows.are_fixed:
            array = builder.in_memory(array)
    blocks = [builder.read(array, base, windows.offsets).ravel() for base in windows.bases.flat]
    return as_nodes(blocks, shape)


def _write_windows(
    builder: Builder,
    array: Value,
    windows: Windows,
    updates: Nodes,
    dtype: np.dtype,
    *,
    rows: int | None = None,
    drop: bool = False,
    combine: Callable[[Node, Node], Node] | None = None,
) -> Value:
    """If the windows and updates depend on `ROW`, `rows` is how many there are."""
    offsets, in_place = windows.offsets.ravel(), builder.is_updatable(array)
    if not in_place:
        fixed = windows.are_fixed and rows is None and builder.long_axis(array) is None
        array = builder.registers(array).copy() if fixed else builder.spill(array, dtype)

    def write(bases: Nodes, are_fitted: Nodes, blocks: Nodes) -> None:
        for base, fitted, block in zip(bases.flat, are_fitted.flat, blocks, strict=True):
            when = fitted if drop else ALWAYS
            if combine:
                changed = block != graph.constant(0, dtype)
                places, block = offsets[changed], block[changed]
                block = elementwise(combine, builder.read(array, base, places), block)
            if isinstance(array, Stored):
                builder.store(array, base, places if combine else offsets, block, when)
            elif when.value:
                as_nodes(array).flat[base.value + (places if combine else offsets)] = block

    lazy = (windows.bases, windows.fitted, updates.reshape(windows.bases.size, offsets.size))
    if rows is None:
        write(*lazy)
    else:
        with builder.each_row(rows) as loop:
            write(*map(loop.values, lazy))
    return builder.claim(array) if isinstance(array, Stored) and in_place else array


def _slice(
    builder: Builder, result: Any, array: Value, start_indices: Any, strides: Any, **_: Any
) -> Nodes:
    own = np.array(strides_of(array.shape), int)
    offsets = offsets_of(result.shape, own * (strides or 1)) + own @ np.array(start_indices, int)
    if isinstance(array, Stored):
        return builder.read(array, START, offsets)
    return as_nodes(builder.registers(array).flat[offsets.ravel()], result.shape)


def _dynamic_slice(builder: Builder, result: Any, array: Value, *starts: Value, **_: Any) -> Value:
    corner = dict(enumerate(map(builder.registers, starts)))
    axis = builder.long_axis(result) if builder.long_axis(array) is not None else None
    known = [start.item().value for start in corner.values()]
    if None not in known and axis is None and not isinstance(array, Long):
        # The usual case in an unrolled loop, and much quicker to fold.
        first = np.clip(known, 0, np.subtract(array.shape, result.shape))
        return _slice(builder, result, array, first, None)
    nodes = _read_windows(builder, array, _windows_at(array.shape, corner, result.shape, (), axis))
    return nodes if axis is None else Long(nodes, axis, result.shape[axis])


def _dynamic_update_slice(
    builder: Builder, result: Any, array: Value, update: Value, *starts: Value
) -> Value:
    corner, axis = dict(enumerate(map(builder.registers, starts))), builder.long_axis(update)
    windows = _windows_at(array.shape, corner, update.shape, (), axis)
    if axis is None:
        return _write_windows(builder, array, windows, builder.registers(update), result.dtype)
    row = builder.row(update, axis)
    return _write_windows(builder, array, windows, row, result.dtype, rows=update.shape[axis])


@dataclass(frozen=True)
class _Access:
    """The windows of an array that a gather reads, or a scatter writes, as one array of blocks."""

    array: Value
    indices: Value
    axes: lax.GatherDimensionNumbers
    sizes: Sequence[int]
    shape: tuple[int, ...]  # of the blocks

    @property
    def window_axes(self) -> dict[int, int]:
        """For each axis of the blocks that lies along a window, the array's own."""
        single = (*self.axes.collapsed_slice_dims, *self.axes.operand_batching_dims)
        own = [axis for axis in range(len(self.sizes)) if axis not in single]
        return dict(zip(self.axes.offset_dims, own, strict=True))

    @property
    def index_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.axes.offset_dims]

    def long_axis(self, builder: Builder) -> int | None:
        """Of the blocks."""
        if (axis := builder.long_axis(self.indices)) is not None and axis < len(self.index_axes):
            return self.index_axes[axis]
        if (axis := builder.long_axis(self.array)) is None:
            return None
        if axis in self.axes.operand_batching_dims:
            number = self.axes.operand_batching_dims.index(axis)
            return self.index_axes[self.axes.start_indices_batching_dims[number]]
        for along, own in self.window_axes.items():
            if own == axis and self.sizes[axis] == self.array.shape[axis]:
                return along
        return builder.long_axis(jax.core.ShapedArray(self.shape, bool))

    def within_row(self, builder: Builder, axis: int | None) -> "_Access | None":
        """The same access to the typical row, if it is at fixed places in every row."""
        own = self.window_axes.get(-1 if axis is None else axis)
        if own is None or axis is None or own in self.axes.start_index_map:
            return None
        if self.sizes[own] != self.array.shape[own] or builder.is_mutable(self.array):
            return None
        if any(index.value is None for index in builder.registers(self.indices).flat):
            return None
        sizes, shape = one_row(self.sizes, own), one_row(self.shape, axis)
        return replace(self, array=builder.row(self.array, own), sizes=sizes, shape=shape)

    def windows(self, builder: Builder, axis: int | None) -> Windows:
        """If the blocks have a long `axis`, those of their row at `ROW`."""
        looped = self.index_axes.index(axis) if axis in self.index_axes else None
        indices = (
            builder.registers(self.indices) if looped is None else builder.row(self.indices, looped)
        )
        count, axes = indices.shape[:-1], self.axes
        starts = {own: indices[..., i] for i, own in enumerate(axes.start_index_map)}
        for own, along in zip(
            axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True
        ):
            starts[own] = constants(np.indices(count)[along], INDEX) + (
                ROW if along == looped else 0
            )
        own_axis = None if axis is None else self.window_axes.get(axis)
        rows = 0 if axis is None else self.shape[axis]
        return _windows_at(
            self.array.shape,
            starts,
            self.sizes,
            count,
            own_axis,
            lambda i: builder.ranges.get((i, rows)),
        )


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
) -> Value:
    def read(access: _Access, axis: int | None) -> Nodes:
        windows, offset_axes = access.windows(builder, axis), access.axes.offset_dims
        window_shape = [1 if along == axis else access.shape[along] for along in offset_axes]
        blocks = _read_windows(builder, access.array, windows)
        blocks = blocks.reshape([*windows.bases.shape, *window_shape])
        if mode == lax.GatherScatterMode.FILL_OR_DROP:
            fitted = windows.fitted.reshape([*windows.bases.shape, *[1] * len(window_shape)])
            filler = graph.constant(fill_value, result.dtype)
            blocks = elementwise(graph.select, fitted, blocks, filler)
        return np.moveaxis(blocks, range(-len(window_shape), 0), offset_axes)

    access = _Access(array, indices, dimension_numbers, slice_sizes, result.shape)
    if (axis := access.long_axis(builder)) is None:
        return read(access, None)
    within = access.within_row(builder, axis)
    return Long(read(within, None) if within else read(access, axis), axis, result.shape[axis])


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

        def write(access: _Access, blocks: Nodes, axis: int | None) -> Value:
            return _write_windows(
                builder,
                access.array,
                access.windows(builder, axis),
                np.moveaxis(blocks, axes.offset_dims, range(-len(axes.offset_dims), 0)),
                result.dtype,
                rows=None if axis is None else access.shape[axis],
                drop=mode != lax.GatherScatterMode.CLIP,
                combine=combine,
            )

        access = _Access(array, indices, axes, sizes, updates.shape)
        axis = updates.axis if isinstance(updates, Long) else access.long_axis(builder)
        if axis is None:
            return write(access, builder.registers(updates), None)
        row = builder.row(updates, axis)
        if within := access.within_row(builder, axis):
            return Long(
                as_nodes(write(within, row, None)), access.window_axes[axis], updates.shape[axis]
            )
        return write(access, row, axis)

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
