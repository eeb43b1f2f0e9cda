"""Print a scalar program as the body of a C99 function."""

import contextlib
import itertools
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxmbd.kernel.c_expressions import (
    ATOM,
    SUM,
    Expression,
    c_type,
    expression,
    literal,
    repeats_arguments,
)
from jaxmbd.kernel.flow import Block, Branch, Buffer, Load, Loop, Procedure, Store, live_items
from jaxmbd.kernel.graph import Node

INCLUDES = "#include <math.h>\n#include <stdbool.h>\n#include <stdint.h>\n"
_LONGEST_INLINED = 60  # characters


class Place(NamedTuple):
    """Where a buffer starts in a C array. An input's elements may have names of their own."""

    array: str
    start: int = 0
    labels: Sequence[str] = ()


class Printed(NamedTuple):
    tables: list[str]  # definitions of constant arrays, for file scope
    scratch: list[str]  # members of the struct that the statements know as `scratch->`
    statements: list[str]
    arrays: set[str]  # those that the statements use


def print_body(procedure: Procedure, places: Mapping[Buffer, Place], prefix: str) -> Printed:
    """`places` holds every input and output. The names of constant tables start with `prefix`."""
    printer = _Printer(procedure, places, prefix)
    with printer.scope():
        printer.run(procedure.body)
    return printer.printed


def initialiser(texts: Iterable[str]) -> str:
    """The braces and contents of an array's definition."""
    rows = textwrap.wrap(", ".join(texts) or "0", 96, break_on_hyphens=False)
    return "{\n" + "".join(f"    {row}\n" for row in rows) + "}"


class _Printer:
    def __init__(self, procedure: Procedure, places: Mapping[Buffer, Place], prefix: str):
        self.live = live_items(procedure.body, procedure.outputs)
        self.places, self.prefix, self.inputs = dict(places), prefix, set(procedure.inputs)
        self.printed = Printed([], [], [], set())
        self.known: dict[Node, Expression] = {}  # the nodes whose values are in scope
        self.counter = itertools.count()
        self.depth = 0
        self.uses = Counter(self.operands(procedure.body))
        for node in self.live:
            if isinstance(node, Node):
                self.uses.update(node.args * (1 + repeats_arguments(node)))

    def operands(self, block: Block) -> Iterator[Node]:
        """The nodes that statements use, as often as they do."""
        yield from block.values
        for statement in block.statements:
            match statement if statement in self.live else None:
                case Load(_, base):
                    yield from (base, base)
                case Store(_, base, _, values, when):
                    yield from (base, base, when, *values)
                case Loop(_, initial, test, body):
                    yield from (*initial, *self.operands(test), *self.operands(body))
                case Branch(_, condition, if_true, if_false):
                    yield from (condition, *self.operands(if_true), *self.operands(if_false))

    # Statements

    def run(self, block: Block) -> None:
        for statement in block.statements:
            match statement if statement in self.live else None:
                case Load() as load:
                    self.load(load)
                case Store() as store:
                    self.store(store)
                case Loop() as loop:
                    self.loop(loop)
                case Branch() as branch:
                    self.branch(branch)

    def load(self, load: Load) -> None:
        is_fixed = load.buffer in self.inputs and load.base.value is not None
        for offset, result in zip(load.offsets, load.results, strict=True):
            if result not in self.live:
                continue
            element = self.element(load.buffer, load.base, offset)
            if not is_fixed:
                self.known[result] = self.declare(result, element)
            elif labels := self.places[load.buffer].labels:
                self.known[result] = self.declare(result, element, labels[load.base.value + offset])
            else:
                self.known[result] = Expression(element)

    def store(self, store: Store) -> None:
        with contextlib.ExitStack() as stack:
            if not store.when.value:
                stack.enter_context(self.braces(f"if ({self.value(store.when).text})"))
            for offset, node in zip(store.offsets, store.values, strict=True):
                value = self.value(node).text
                self.write(f"{self.element(store.buffer, store.base, offset)} = {value};")

    def loop(self, loop: Loop) -> None:
        kept = [i for i, result in enumerate(loop.results) if result in self.live]
        initial = [self.value(loop.initial[i]).text for i in kept]
        for i, value in zip(kept, initial, strict=True):
            self.known[loop.results[i]] = self.declare(loop.results[i], value, qualifier="")
        with self.braces("for (;;)"):
            self.run(loop.test)
            self.write(f"if (!{self.value(loop.test.values[0]).at(ATOM)}) break;")
            self.run(loop.body)
            # All the new values come before any assignment, since each may read an old one.
            changes = [(loop.results[i], loop.body.values[i]) for i in kept]
            updated = {
                result: self.declare(new, self.value(new).text)
                for result, new in changes
                if new is not result
            }
            for result, new_value in updated.items():
                self.write(f"{self.known[result].text} = {new_value.text};")

    def branch(self, branch: Branch) -> None:
        kept = [i for i, result in enumerate(branch.results) if result in self.live]
        condition = self.value(branch.condition).text
        for i in kept:
            self.known[branch.results[i]] = self.declare(branch.results[i], "0", qualifier="")
        for head, block in ((f"if ({condition})", branch.if_true), ("else", branch.if_false)):
            with self.braces(head):
                self.run(block)
                for i in kept:
                    value = self.value(block.values[i]).text
                    self.write(f"{self.known[branch.results[i]].text} = {value};")

    def element(self, buffer: Buffer, base: Node, offset: int) -> str:
        if buffer not in self.places:
            self.places[buffer] = Place(self.allocate(buffer))
        array, start, _ = self.places[buffer]
        self.printed.arrays.add(array)
        if base.value is not None:
            return f"{array}[{start + base.value + offset}]"
        return f"{array}[{self.value(base).at(SUM)} + {start + offset}]"

    def allocate(self, buffer: Buffer) -> str:
        kind, size = c_type(buffer.dtype), max(buffer.size, 1)
        if buffer.data is None:
            name = f"array{len(self.printed.scratch)}"
            self.printed.scratch.append(f"{kind} {name}[{size}];")
            return f"scratch->{name}"
        name = f"{self.prefix}_table{len(self.printed.tables)}"
        values = initialiser(literal(x, buffer.dtype).text for x in buffer.data.tolist())
        self.printed.tables.append(f"static const {kind} {name}[{size}] = {values};")
        return name

    # Expressions

    def value(self, wanted: Node) -> Expression:
        """The expression of a node, after declaring whatever it needs that is not in scope."""
        pending = [wanted]
        while pending:  # depth first, which keeps fewer values waiting in registers
            node = pending[-1]
            if node in self.known:
                pending.pop()
            elif missing := [arg for arg in node.args if arg not in self.known]:
                pending += sorted(missing, key=lambda node: -node.serial)
            else:
                found = expression(node, [self.known[arg] for arg in node.args])
                is_brief = self.uses[node] == 1 and len(found.text) <= _LONGEST_INLINED
                is_inlined = is_brief or node.op == "constant"
                self.known[node] = found if is_inlined else self.declare(node, found.text)
        return self.known[wanted]

    def declare(
        self, like: Node, value: str, name: str = "", qualifier: str = "const "
    ) -> Expression:
        name = name or f"v{next(self.counter)}"
        self.write(f"{qualifier}{c_type(like.dtype)} {name} = {value};")
        return Expression(name)

    # Syntax

    def write(self, line: str) -> None:
        self.printed.statements.append("    " * self.depth + line)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self.known)
        self.depth += 1
        yield
        self.depth -= 1
        while len(self.known) > count:
            self.known.popitem()

    @contextlib.contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.write(f"{head} {{")
        with self.scope():
            yield
        self.write("}")
