"""Arrays while a program is being folded: nodes, a place in memory, or one row of a long array.

Inputs, constants and the stacked outputs of a scan are read-only memory. An array made by
``lax.empty`` is memory that is updated in place, so each version of it may be used only until its
next update. Everything else is a node per element, which the compiler keeps in registers.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jaxmbd.kernel.flow import Block, Buffer, Load, Statement, Store
from jaxmbd.kernel.graph import BOOL, INDEX, Node, UnsupportedError, constant, variable

Nodes = NDArray[Any]  # of `Node` objects

# An array larger than this would take minutes to compile element by element.
MAX_UNROLLED_SIZE = 500_000
START, ALWAYS = constant(0, INDEX), constant(True, BOOL)


@dataclass(frozen=True)
class Stored:
    """An array in memory, as it was after `version` updates."""

    buffer: Buffer
    shape: tuple[int, ...]
    version: int = 0
    base: Node = START


@dataclass(frozen=True, eq=False)
class Long:
    """`count` rows along `axis`, of which `nodes` holds the one at `graph.ROW`."""

    nodes: Nodes
    axis: int
    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.nodes.shape[: self.axis], self.count, *self.nodes.shape[self.axis + 1 :])

    @property
    def varies(self) -> bool:
        return any(node.varies for node in self.nodes.flat)


Value = Nodes | Stored | Long


def as_nodes(nodes: Any, shape: Sequence[int] | None = None) -> Nodes:
    array = np.asarray(nodes, dtype=object)
    return array if shape is None else array.reshape(shape)


def constants(data: Any, dtype: DTypeLike) -> Nodes:
    distinct, places = np.unique(data, return_inverse=True)
    return as_nodes(as_nodes([constant(x, dtype) for x in distinct])[places], np.shape(data))


def identity(value: Value) -> Hashable:
    """Equal for arrays that are known to hold the same."""
    if isinstance(value, Stored):
        return value
    nodes = value.nodes if isinstance(value, Long) else value
    return (value.shape, nodes.shape, *nodes.flat)


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_UNROLLED_SIZE:
        raise UnsupportedError(f"arithmetic on an array as large as {tuple(shape)}")


class Builder:
    """Collects the statements of a program, and moves arrays between memory and registers."""

    def __init__(self) -> None:
        self.entry = Block()  # fixed elements of the inputs are loaded once, ahead of every loop
        self.block = Block()
        self.open_blocks = {self.block}  # it and those round it
        self._literals: dict[tuple[np.dtype, bytes], Buffer] = {}
        self._input_elements: dict[Buffer, dict[int, Node]] = {}
        self._versions: dict[Buffer, int] = {}
        self._owners: dict[Buffer, Block] = {}  # the one block that may update a buffer in place

    def append(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    @contextmanager
    def nested(self, block: Block | None = None) -> Iterator[Block]:
        outer, self.block = self.block, block or Block()
        self.open_blocks.add(self.block)
        yield self.block
        self.open_blocks.remove(self.block)
        self.block = outer

    def input(self, shape: tuple[int, ...], dtype: np.dtype) -> Stored:
        stored = self.scratch(shape, dtype)
        self._input_elements[stored.buffer] = {}
        return stored

    def literal(self, data: Any, dtype: np.dtype) -> Value:
        if np.ndim(data) == 0:
            return as_nodes(constant(data, dtype))
        array = np.array(data, dtype, order="C")
        fresh = Buffer(array.dtype, array.size, array.ravel())
        return Stored(self._literals.setdefault((array.dtype, array.tobytes()), fresh), array.shape)

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype) -> Stored:
        if not isinstance(dtype, np.dtype):
            raise UnsupportedError(f"numbers of type {dtype}")
        return Stored(Buffer(dtype, math.prod(shape)), shape)

    def is_updatable(self, value: Value) -> bool:
        return isinstance(value, Stored) and self._owners.get(value.buffer) is self.block

    def is_mutable(self, value: Value) -> bool:
        return isinstance(value, Stored) and value.buffer in self._owners

    def claim(self, stored: Stored) -> Stored:
        """Let the current block update `stored` in place, and retire its earlier versions."""
        self._owners[stored.buffer] = self.block
        version = self._versions[stored.buffer] = self._versions.get(stored.buffer, 0) + 1
        return replace(stored, version=version)

    def check_current(self, stored: Stored) -> None:
        if stored.version != self._versions.get(stored.buffer, 0):
            raise UnsupportedError("an array from lax.empty that is read again after an update")

    def registers(self, value: Value) -> Nodes:
        if not isinstance(value, Stored):
            return as_nodes(value)
        check_size(value.shape)
        return self.read(value, START, np.arange(math.prod(value.shape)).reshape(value.shape))

    def read(self, value: Value, base: Node, offsets: NDArray[np.integer]) -> Nodes:
        """The flat elements ``base + offsets``. `value` is in memory unless `base` is constant."""
        if not isinstance(value, Stored):
            return as_nodes(as_nodes(value).ravel()[base.value + offsets])
        self.check_current(value)
        buffer, base = value.buffer, value.base + base
        if base.value is not None and buffer.data is not None:
            return constants(buffer.data[base.value + offsets], buffer.dtype)
        if base.value is not None and buffer in self._input_elements:
            places = (base.value + offsets).ravel().tolist()
            return as_nodes([self._input_element(buffer, i) for i in places], offsets.shape)
        results = [variable(buffer.dtype) for _ in range(offsets.size)]
        self.append(Load(buffer, base, offsets.ravel().tolist(), results))
        return as_nodes(results, offsets.shape)

    def store(
        self,
        stored: Stored,
        base: Node,
        offsets: NDArray[np.integer],
        values: Nodes,
        when: Node = ALWAYS,
    ) -> None:
        self.check_current(stored)
        if offsets.size:
            places = offsets.ravel().tolist()
            self.append(Store(stored.buffer, stored.base + base, places, [*values.flat], when))

    def _input_element(self, buffer: Buffer, place: int) -> Node:
        loaded = self._input_elements[buffer]
        if place not in loaded:
            loaded[place] = variable(buffer.dtype)
            self.entry.statements.append(Load(buffer, START, [place], [loaded[place]]))
        return loaded[place]
