"""Long arrays, which fold to one row of expressions and are computed by loops.

A `Long` holds the nodes of a typical row, in terms of the variable `ROW`, so zeros fold away as in
any other array. It is lazy: a loop is emitted only to store it, to reduce it or to reach another
row, and that loop fuses all the arithmetic so far. What an earlier loop has computed is stored by
that one and loaded by the later, so no row is computed twice.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmbd.kernel import graph
from jaxmbd.kernel.builder import (
    ALWAYS,
    START,
    Builder,
    Long,
    Nodes,
    Stored,
    Value,
    as_nodes,
    identity,
)
from jaxmbd.kernel.flow import Block, Buffer, Load, Loop, Store
from jaxmbd.kernel.graph import INDEX, ROW, Node

LONG_AXIS = 256  # arithmetic along a longer axis is always a loop
_LONG_BESIDE_ROWS = 40  # likewise for an array in memory, once a program has any loop over rows


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def offsets_of(shape: Sequence[int], strides: Sequence[int]) -> NDArray[np.integer]:
    steps = (np.arange(size) * stride for size, stride in zip(shape, strides, strict=True))
    return np.asarray(sum(np.ix_(*steps)))


def one_row(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], 1, *shape[axis + 1 :])


class RowLoop:
    """One loop over `count` rows, while its body is being filled."""

    def __init__(self, builder: "LoopingBuilder", count: int):
        self.builder, self.count, self.outer = builder, count, builder.block
        self.index = graph.variable(INDEX)
        self.loop = Loop([self.index], [START], Block(values=[self.index < count]), Block())
        self.loop.body.values = [self.index + 1]
        self._known: dict[Node, Node] = {ROW: self.index}
        self._loads: dict[tuple[Buffer, Node], Any] = {}
        self._columns: dict[Node, Buffer] = {}

    def values(self, nodes: Nodes) -> Nodes:
        """What lazy `nodes` are in the current row."""
        known, pending = self._known, [node for node in nodes.flat if node.varies]
        while pending:
            node = pending[-1]
            if node in known:
                pending.pop()
            elif earlier := self.builder.recalled((node, self.count)):
                known[node] = self._load(earlier.column(node), self.index, 0)
            elif missing := [arg for arg in node.args if arg.varies and arg not in known]:
                pending += missing
            else:
                known[node] = self._computed(node, [known.get(arg, arg) for arg in node.args])
        return as_nodes([known.get(node, node) for node in nodes.flat], nodes.shape)

    def carry(self, initial: Nodes, update: Callable[[Nodes], Nodes]) -> Nodes:
        """Variables that pass from row to row. After the loop they hold their last values."""
        carried = as_nodes([graph.variable(node.dtype) for node in initial.flat], initial.shape)
        loop, updated = self.loop, update(carried)
        loop.results, loop.initial = [*loop.results, *carried.flat], [*loop.initial, *initial.flat]
        loop.body.values = [*loop.body.values, *updated.flat]
        return carried

    def column(self, node: Node) -> Buffer:
        """Memory that this loop fills with a node that it has computed."""
        if node not in self._columns:
            buffer = self._columns[node] = Buffer(node.dtype, self.count)
            self.loop.body.statements.append(
                Store(buffer, self.index, [0], [self._known[node]], ALWAYS)
            )
        return self._columns[node]

    def _computed(self, node: Node, args: list[Node]) -> Node:
        if node.op == "load":
            return self._load(self.builder.buffers[args[0]], args[1], args[2].value)
        if not _is_cheap(node):
            self.builder.remember((node, self.count), self, self.outer)
            self.loop.invariants += [arg for arg in node.args if arg.args and not arg.varies]
        return graph.apply(node.op, *args, dtype=node.dtype)

    def _load(self, buffer: Buffer, base: Node, offset: int) -> Node:
        if (buffer, base) not in self._loads:
            self._loads[buffer, base] = Load(buffer, base, [], [])
            self.loop.body.statements.append(self._loads[buffer, base])
        load = self._loads[buffer, base]
        load.offsets.append(offset)
        load.results.append(graph.variable(buffer.dtype))
        return load.results[-1]


def _is_cheap(node: Node) -> bool:
    """Whether to compute it again in each loop, like an address, rather than to store it."""
    return node.op in ("load", "neg") or node.dtype == INDEX


class LoopingBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.buffers: dict[Node, Buffer] = {}  # those that lazy loads refer to
        self._handles: dict[Buffer, Node] = {}
        self._memory: dict[Hashable, tuple[Any, Block]] = {}
        self.ranges: dict[tuple[Node, int], Any] = {}  # of the columns of constant tables
        self.has_rows = False

    def remember(self, key: Hashable, value: Any, block: Block | None = None) -> Any:
        self._memory[key] = value, block or self.block
        return value

    def recalled(self, key: Hashable) -> Any:
        """What was remembered in this block or in one round it, or else None."""
        value, block = self._memory.get(key, (None, None))
        return value if block in self.open_blocks else None

    def long_axis(self, value: Any) -> int | None:
        """The axis to loop along, for an array or the type of one that goes to memory."""
        if isinstance(value, Long):
            return value.axis
        is_constant = isinstance(value, Stored) and value.buffer.data is not None
        limit = _LONG_BESIDE_ROWS if self.has_rows and not is_constant else LONG_AXIS
        if isinstance(value, np.ndarray) or max(value.shape, default=0) <= limit:
            return None
        return int(np.argmax(value.shape)) if math.prod(value.shape) else None

    @contextmanager
    def each_row(self, count: int) -> Iterator[RowLoop]:
        rows = RowLoop(self, count)
        with self.nested(rows.loop.body):
            yield rows
        self.append(rows.loop)

    # Between the three kinds of array

    def row(self, value: Value, axis: int) -> Nodes:
        """The typical row of `value` along `axis`, which keeps a length of one."""
        if not value.shape or value.shape[axis] == 1:
            return self.registers(value)
        if isinstance(value, Long) and (value.axis == axis or not value.varies):
            return value.nodes if value.axis == axis else self.row(self.registers(value), axis)
        if isinstance(value, np.ndarray):
            return np.apply_along_axis(self._row_of_line, axis, value)
        stored = self.in_memory(value)
        strides = strides_of(stored.shape)
        offsets = offsets_of(one_row(stored.shape, axis), strides)
        row = self.read(stored, ROW * strides[axis], offsets)
        if (data := stored.buffer.data) is not None and stored.base is START:
            lines = np.moveaxis(data.reshape(stored.shape), axis, -1).reshape(row.size, -1)
            row = as_nodes([*map(_simplest, lines, row.flat)], row.shape)
            for node, line in zip(row.flat, lines, strict=True):
                self.ranges[node, len(line)] = line.min(), line.max()
        return row

    def at(self, long: Long, index: Node) -> Nodes:
        """The row of `long` at another `index`, which may itself depend on `ROW`."""
        if index is ROW:
            return long.nodes
        costly, pending = [], [node for node in long.nodes.flat if node.varies]
        while pending:
            if _is_cheap(node := pending.pop()):
                pending += [arg for arg in node.args if arg.varies]
            elif not self.recalled((node, long.count)):
                costly.append(node)
        with self.each_row(long.count) as rows:
            rows.values(as_nodes(costly))

        def moved(node: Node) -> Node:
            if node is ROW or not node.varies:
                return index if node is ROW else node
            if not _is_cheap(node):
                return self._element(self.recalled((node, long.count)).column(node), index, 0)
            args = [*map(moved, node.args)]
            if node.op == "load":
                return self._element(self.buffers[args[0]], args[1], args[2].value)
            return graph.apply(node.op, *args, dtype=node.dtype)

        return as_nodes([*map(moved, long.nodes.flat)], long.nodes.shape)

    def in_memory(self, value: Value) -> Stored:
        if isinstance(value, Stored):
            return value
        nodes = value.nodes if isinstance(value, Long) else value
        key = identity(value)
        return self.recalled(key) or self.remember(key, self.spill(value, nodes.flat[0].dtype))

    def registers(self, value: Value) -> Nodes:
        if isinstance(value, Long) and not value.varies:
            return np.broadcast_to(value.nodes, value.shape)
        return super().registers(self.in_memory(value) if isinstance(value, Long) else value)

    def spill(self, value: Value, dtype: np.dtype) -> Stored:
        """A copy of `value` in memory of its own."""
        stored = self.scratch(value.shape, dtype)
        self.place(value, stored, START, strides_of(value.shape))
        return stored

    def place(self, value: Value, stored: Stored, base: Node, strides: Sequence[int]) -> None:
        """Write `value` from `base` onwards, with the given stride for each of its axes."""
        if (axis := self.long_axis(value)) is None:
            self.store(stored, base, offsets_of(value.shape, strides), self.registers(value))
            return
        row = self.row(value, axis)
        with self.each_row(value.shape[axis]) as rows:
            start = base + rows.index * strides[axis]
            self.store(stored, start, offsets_of(row.shape, strides), rows.values(row))

    def read(self, value: Value, base: Node, offsets: NDArray[np.integer]) -> Nodes:
        if not base.varies:
            return super().read(value, base, offsets)
        stored = self.in_memory(value)
        self.check_current(stored)
        loads = [
            self._element(stored.buffer, stored.base + base, i) for i in offsets.ravel().tolist()
        ]
        return as_nodes(loads, offsets.shape)

    def _element(self, buffer: Buffer, base: Node, offset: int) -> Node:
        if not base.varies:
            return self.read(Stored(buffer, (buffer.size,)), base, np.array([offset]))[0]
        if buffer not in self._handles:
            self._handles[buffer] = graph.variable(buffer.dtype)
            self.buffers[self._handles[buffer]] = buffer
        place = (self._handles[buffer], base, graph.constant(offset, INDEX))
        return graph.apply("load", *place, dtype=buffer.dtype)

    def _row_of_line(self, line: Nodes) -> Nodes:
        if (line == line[0]).all():
            return line[:1]
        if all(node.value is not None for node in line):
            return self.row(self.literal([node.value for node in line], line[0].dtype), 0)
        return self.row(self.in_memory(line), 0)


def _simplest(line: np.ndarray, loaded: Node) -> Node:
    """A column of a constant table, without the load if it is uniform or evenly spaced."""
    first = graph.constant(line[0], line.dtype)
    if (line == line[0]).all():
        return first
    if line.dtype.kind == "i" and (np.diff(line) == line[1] - line[0]).all():
        return graph.convert(ROW, line.dtype) * (line[1] - line[0]) + first
    return loaded
