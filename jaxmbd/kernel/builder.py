"""Arrays while a program is being folded: either a NumPy array of nodes, or a place in memory.

Inputs, constants and the stacked outputs of a scan are read-only memory. An array made by
``lax.empty`` is memory that is updated in place, so each version of it may be used only until its
next update. Everything else is a node per element, which the compiler keeps in registers.
"""

import math
from collections.abc import Iterator, Sequence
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


Value = Nodes | Stored


def as_nodes(nodes: Any, shape: Sequence[int] | None = None) -> Nodes:
    array = np.asarray(nodes, dtype=object)
    return array if shape is None else array.reshape(shape)


def constants(data: Any, dtype: DTypeLike) -> Nodes:
    distinct, places = np.unique(data, return_inverse=True)
    return as_nodes(as_nodes([constant(x, dtype) for x in distinct])[places], np.shape(data))


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_UNROLLED_SIZE:
        raise UnsupportedError(f"arithmetic on an array as large as {tuple(shape)}")


class Builder:
    """Collects the statements of a program, and moves arrays between memory and registers."""

    def __init__(self) -> None:
        self.entry = Block()  # fixed elements of the inputs are loaded once, ahead of every loop
        self.block = Block()
        self._input_elements: dict[Buffer, dict[int, Node]] = {}
        self._versions: dict[Buffer, int] = {}
        self._owners: dict[Buffer, Block] = {}  # the one block that may update a buffer in place

    def append(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    @contextmanager
    def nested(self) -> Iterator[Block]:
        outer, self.block = self.block, Block()
        yield self.block
        self.block = outer

    def input(self, shape: tuple[int, ...], dtype: np.dtype) -> Stored:
        stored = self.scratch(shape, dtype)
        self._input_elements[stored.buffer] = {}
        return stored

    def literal(self, data: Any, dtype: np.dtype) -> Value:
        if np.ndim(data) == 0:
            return as_nodes(constant(data, dtype))
        array = np.array(data, dtype, order="C")
        return Stored(Buffer(array.dtype, array.size, array.ravel()), array.shape)

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype) -> Stored:
        if not isinstance(dtype, np.dtype):
            raise UnsupportedError(f"numbers of type {dtype}")
        return Stored(Buffer(dtype, math.prod(shape)), shape)

    def is_updatable(self, value: Value) -> bool:
        return isinstance(value, Stored) and self._owners.get(value.buffer) is self.block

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
            return value
        check_size(value.shape)
        return self.read(value, START, np.arange(value.buffer.size).reshape(value.shape))

    def spill(self, value: Value, dtype: np.dtype) -> Stored:
        """A copy of `value` in memory of its own."""
        stored = self.scratch(value.shape, dtype)
        self.store(stored, START, np.arange(stored.buffer.size), self.registers(value))
        return stored

    def read(self, value: Value, base: Node, offsets: NDArray[np.integer]) -> Nodes:
        """The flat elements ``base + offsets``. `value` is in memory unless `base` is constant."""
        if not isinstance(value, Stored):
            return as_nodes(value.ravel()[base.value + offsets])
        self.check_current(value)
        buffer = value.buffer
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
            self.append(Store(stored.buffer, base, offsets.ravel().tolist(), [*values.flat], when))

    def _input_element(self, buffer: Buffer, place: int) -> Node:
        loaded = self._input_elements[buffer]
        if place not in loaded:
            loaded[place] = variable(buffer.dtype)
            self.entry.statements.append(Load(buffer, START, [place], [loaded[place]]))
        return loaded[place]
