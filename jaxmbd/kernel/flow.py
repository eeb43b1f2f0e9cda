"""The ordered part of a scalar program: memory, loops and branches round the expression graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxmbd.kernel.graph import Node


@dataclass(eq=False)
class Buffer:
    """A flat array in memory. Each run has its own, unless it holds constant `data`."""

    dtype: np.dtype
    size: int
    data: np.ndarray | None = None


@dataclass(eq=False)
class Load:
    """``results[i] = buffer[base + offsets[i]]``."""

    buffer: Buffer
    base: Node
    offsets: Sequence[int]
    results: Sequence[Node]


@dataclass(eq=False)
class Store:
    """``buffer[base + offsets[i]] = values[i]``, provided that `when` holds."""

    buffer: Buffer
    base: Node
    offsets: Sequence[int]
    values: Sequence[Node]
    when: Node


@dataclass(eq=False)
class Block:
    """Statements to run in order, and the values that they yield."""

    statements: list[Statement] = field(default_factory=list)
    values: Sequence[Node] = ()


@dataclass(eq=False)
class Loop:
    """``results = initial; while test: results = body``. Both blocks read `results`."""

    results: Sequence[Node]
    initial: Sequence[Node]
    test: Block
    body: Block
    invariants: list[Node] = field(default_factory=list)  # some that are best computed before it


@dataclass(eq=False)
class Branch:
    """``results = if_true if condition else if_false``."""

    results: Sequence[Node]
    condition: Node
    if_true: Block
    if_false: Block


Statement = Load | Store | Loop | Branch
Item = Node | Buffer | Statement


@dataclass(eq=False)
class Procedure:
    """A whole scalar program, which fills `outputs` from `inputs`."""

    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    body: Block
    has_rows: bool = False  # whether it is mostly loops over long arrays


def live_items(body: Block, outputs: Iterable[Buffer]) -> Collection[Item]:
    """Every node, buffer and statement that the contents of `outputs` depend on.

    Their order is the same in every process, and so is the code that is printed from them.
    """
    needs: defaultdict[Item, list[Item]] = defaultdict(list)
    for item, needed in _dependencies(body, []):
        needs[item] += needed
    live: dict[Item, None] = {}
    pending: list[Item] = list(outputs)
    while pending:
        item = pending.pop()
        if item not in live:
            live[item] = None
            pending += item.args if isinstance(item, Node) and item.args else needs.get(item, ())
    return live


def _dependencies(block: Block, enclosing: list[Item]) -> Iterator[tuple[Item, Sequence[Item]]]:
    for statement in block.statements:
        yield statement, enclosing
        match statement:
            case Load(buffer, base, _, results):
                yield statement, [buffer, base]
                yield from ((result, [statement]) for result in results)
            case Store(buffer, base, _, values, when):
                yield statement, [base, when, *values]
                yield buffer, [statement]
            case Loop(results, initial, test, body):
                yield statement, [*test.values]
                for result, *sources in zip(results, initial, body.values, strict=True):
                    yield result, [statement, *sources]
                yield from _dependencies(test, [statement])
                yield from _dependencies(body, [statement])
            case Branch(results, condition, if_true, if_false):
                yield statement, [condition]
                for result, *sources in zip(results, if_true.values, if_false.values, strict=True):
                    yield result, [statement, *sources]
                yield from _dependencies(if_true, [statement])
                yield from _dependencies(if_false, [statement])
