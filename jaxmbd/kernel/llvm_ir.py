"""Print a scalar program as LLVM IR, for one run or for several in SIMD lanes.

Lanes share the instruction stream and nothing else. A loop goes on while any lane needs it and the
others keep their values, so no run depends on its neighbours.

The printed function is ``void kernel(ptr addresses, i64 groups)``, where ``addresses`` is indexed
``[group][buffer][lane]``. The last buffer holds all the scratch memory.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from jaxmbd.kernel.flow import Block, Branch, Buffer, Item, Load, Loop, Store
from jaxmbd.kernel.graph import BOOL, Node

_INTRINSICS = ("fmuladd", "sqrt", "fabs", "floor", "ceil", "round", "roundeven")
_BITWISE = ("and", "or", "xor", "shl", "lshr", "ashr")


def print_module(
    body: Block,
    buffers: Sequence[Buffer],
    scratch: Mapping[Buffer, int],
    live: Collection[Item],
    lanes: int,
) -> str:
    """The IR of the `live` part of `body`. `scratch` has the byte at which each of those starts."""
    printer = _Printer(live, scratch, lanes)
    printer.function(body, buffers)
    return "\n".join([*sorted(printer.declarations), *printer.lines])


def _scalar_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def _memory_type(dtype: np.dtype) -> str:
    return "i8" if dtype == BOOL else _scalar_type(dtype)


class _Printer:
    def __init__(self, live: Collection[Item], scratch: Mapping[Buffer, int], lanes: int):
        self.live, self.scratch, self.lanes = live, scratch, lanes
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.names: dict[Node, str] = {}  # the nodes whose values reach the current block
        self.pointers: dict[Buffer | None, str] = {}
        self.counter = itertools.count()
        self.label = "entry"
        self.mask = self.splat("i1", "true")  # the lanes that the current block runs for

    def function(self, body: Block, buffers: Sequence[Buffer]) -> None:
        self.lines += [
            "define void @kernel(ptr %addresses, i64 %groups) nounwind"
            f' "min-legal-vector-width"="{64 * self.lanes}" {{',
            "entry:",
        ]
        start = self.enter()
        self.lines.append("%group = phi i64 [0, %entry], [%next, %finish]")
        for number, buffer in enumerate([*buffers, None]):
            table = f"[{len(buffers) + 1} x [{self.lanes} x ptr]]"
            slot = self.emit(f"getelementptr {table}, ptr %addresses, i64 %group, i64 {number}")
            self.pointers[buffer] = self.emit(f"load {self.wide('ptr')}, ptr {slot}, align 8")
        self.run(body)
        self.enter("finish")
        self.lines += [
            "%next = add i64 %group, 1",
            "%more = icmp slt i64 %next, %groups",
            f"br i1 %more, label %{start}, label %exit",
            "exit:",
            "ret void",
            "}",
        ]

    # Statements

    def run(self, block: Block) -> None:
        for statement in block.statements:
            if statement not in self.live:
                continue
            match statement:
                case Load():
                    self.load(statement)
                case Store():
                    self.store(statement)
                case Loop():
                    self.loop(statement)
                case Branch():
                    self.branch(statement)

    def loop(self, loop: Loop) -> None:
        kept = [i for i, result in enumerate(loop.results) if result in self.live]
        results = [loop.results[i] for i in kept]
        initial = self.values(loop.initial[i] for i in kept)
        self.values(node for node in loop.invariants if node in self.live)
        before, header = self.label, self.enter()
        first_phi = len(self.lines)
        self.lines += [""] * len(kept)  # filled in once the body has named the new values
        self.names.update((result, self.fresh("%v")) for result in results)
        self.run(loop.test)
        outside = self.names, self.mask
        after = self.enter_if(*self.values(loop.test.values))
        self.run(loop.body)
        updated = self.values(loop.body.values[i] for i in kept)
        for place, (result, old, new) in enumerate(zip(results, initial, updated, strict=True)):
            name = self.names[result]
            if self.lanes > 1:
                new = self.select(self.mask, result, new, name)
            self.lines[first_phi + place] = (
                f"{name} = phi {self.type(result)} [{old}, %{before}], [{new}, %{self.label}]"
            )
        self.lines += [f"br label %{header}", f"{after}:"]
        self.label, (self.names, self.mask) = after, outside

    def branch(self, branch: Branch) -> None:
        kept = [i for i, result in enumerate(branch.results) if result in self.live]
        (condition,) = self.values([branch.condition])
        opposite = self.emit(f"xor {self.wide('i1')} {condition}, {self.splat('i1', 'true')}")
        sides = []
        for taken, block in ((condition, branch.if_true), (opposite, branch.if_false)):
            before, outside = self.label, (self.names, self.mask)
            after = self.enter_if(taken)
            self.run(block)
            values, last = self.values(block.values[i] for i in kept), self.label
            self.enter(after)
            self.names, self.mask = outside
            kinds = [self.type(branch.results[i]) for i in kept]
            sides.append(
                [
                    self.emit(f"phi {kind} [poison, %{before}], [{value}, %{last}]")
                    for kind, value in zip(kinds, values, strict=True)
                ]
            )
        for i, *pair in zip(kept, *sides, strict=True):
            self.names[branch.results[i]] = self.select(condition, branch.results[i], *pair)

    def load(self, load: Load) -> None:
        kind = self.wide(_memory_type(load.buffer.dtype))
        base = self.address(load.buffer, load.base)
        for offset, result in zip(load.offsets, load.results, strict=True):
            if result not in self.live:
                continue
            pointer = self.offset(load.buffer, base, f"i64 {offset}")
            if self.lanes == 1:
                value = self.emit(f"load {kind}, {pointer}")
            else:
                arguments = [pointer, "i32 1", self.typed_mask(), f"{kind} zeroinitializer"]
                value = self.call(kind, self.masked("gather", load.buffer), arguments)
            if result.dtype == BOOL:
                value = self.emit(f"trunc {kind} {value} to {self.type(result)}")
            self.names[result] = value

    def store(self, store: Store) -> None:
        kind = self.wide(_memory_type(store.buffer.dtype))
        (when,) = self.values([store.when])
        outside = self.names, self.mask
        after = None if store.when.value else self.enter_if(when)
        base = self.address(store.buffer, store.base)
        for offset, value in zip(store.offsets, self.values(store.values), strict=True):
            if store.buffer.dtype == BOOL:
                value = self.emit(f"zext {self.wide('i1')} {value} to {kind}")
            arguments = [f"{kind} {value}", self.offset(store.buffer, base, f"i64 {offset}")]
            if self.lanes == 1:
                self.lines.append(f"store {', '.join(arguments)}")
            else:
                arguments += ["i32 1", self.typed_mask()]
                self.call("void", self.masked("scatter", store.buffer), arguments)
        if after:
            self.enter(after)
            self.names, self.mask = outside

    def address(self, buffer: Buffer, index: Node) -> str:
        start = f"{self.wide('ptr')} {self.pointers[None if buffer in self.scratch else buffer]}"
        if buffer in self.scratch:
            moved = self.emit(f"getelementptr i8, {start}, i64 {self.scratch[buffer]}")
            start = f"{self.wide('ptr')} {moved}"
        return self.offset(buffer, start, f"{self.type(index)} {self.values([index])[0]}")

    def offset(self, buffer: Buffer, pointer: str, index: str) -> str:
        moved = self.emit(f"getelementptr {_memory_type(buffer.dtype)}, {pointer}, {index}")
        return f"{self.wide('ptr')} {moved}"

    def masked(self, access: str, buffer: Buffer) -> str:
        element = self.suffix(np.dtype(np.int8) if buffer.dtype == BOOL else buffer.dtype)
        return f"llvm.masked.{access}.{element}.v{self.lanes}p0"

    # Blocks

    def enter(self, label: str | None = None) -> str:
        self.label = label or self.fresh("b")
        self.lines += [f"br label %{self.label}", f"{self.label}:"]
        return self.label

    def enter_if(self, condition: str) -> str:
        """Open a block for the lanes where `condition` holds. Returns the label that skips it."""
        if self.lanes > 1:
            self.mask = self.emit(f"and {self.typed_mask()}, {condition}")
            reduction = f"llvm.vector.reduce.or.{self.suffix(BOOL)}"
            condition = self.call("i1", reduction, [self.typed_mask()])
        self.label, skip = self.fresh("b"), self.fresh("b")
        self.lines += [f"br i1 {condition}, label %{self.label}, label %{skip}", f"{self.label}:"]
        self.names = dict(self.names)
        return skip

    # Expressions

    def values(self, nodes: Iterable[Node]) -> list[str]:
        """The names of `nodes`, after computing whatever has not reached this block."""
        wanted = list(nodes)
        pending = wanted[::-1]
        while pending:  # depth first, which keeps fewer values waiting in registers
            node = pending[-1]
            if missing := [arg for arg in node.args if arg not in self.names]:
                pending += sorted(missing, key=lambda node: -node.serial)
            elif pending.pop() not in self.names:
                self.names[node] = self.expression(node, [self.names[arg] for arg in node.args])
        return [self.names[node] for node in wanted]

    def expression(self, node: Node, args: list[str]) -> str:
        op = node.op
        if op == "constant":
            return self.constant(node.value, node.dtype)
        source = node.args[-1].dtype
        kind, is_float = self.type(node.args[-1]), source.kind == "f"
        sign = "s" if source.kind == "i" else "u"
        if op in _INTRINSICS:
            return self.call(
                kind, f"llvm.{op}.{self.suffix(source)}", [f"{kind} {a}" for a in args]
            )
        match op:
            case "select":
                return self.select(args[0], node, *args[1:])
            case "convert":
                return self.convert(node, args[0])
            case "bitcast":
                return self.emit(f"bitcast {kind} {args[0]} to {self.type(node)}")
            case "neg" if not is_float:
                instruction, args = "sub", [self.constant(0, source), *args]
            case "div" | "rem" if not is_float:
                return self.integer_division(node, sign + op, *args)
            case "add" | "mul" | "neg" | "div" | "rem":
                instruction = f"f{op}" if is_float else op
            case "lt" | "le" | "eq":
                relation = op if op == "eq" else sign + op
                instruction = f"fcmp o{op}" if is_float else f"icmp {relation}"
            case _ if op in _BITWISE:
                instruction = op
            case _:
                return self.library_call(op, args)
        return self.emit(f"{instruction} {kind} {', '.join(args)}")

    def convert(self, node: Node, value: str) -> str:
        source, target = node.args[0].dtype, node.dtype
        typed, kind = f"{self.type(node.args[0])} {value}", self.type(node)
        if source.kind == "f" and target.kind != "f":  # saturating, as in XLA; else NaN is poison
            name = f"llvm.fpto{'s' if target.kind == 'i' else 'u'}i.sat"
            return self.call(kind, f"{name}.{self.suffix(target)}.{self.suffix(source)}", [typed])
        if source.kind == "f":
            instruction = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif target.kind == "f":
            instruction = "sitofp" if source.kind == "i" else "uitofp"
        elif source == BOOL or target.itemsize > source.itemsize:
            instruction = "sext" if source.kind == "i" else "zext"
        else:
            instruction = "trunc" if target.itemsize < source.itemsize else "bitcast"
        return self.emit(f"{instruction} {typed} to {kind}")

    def integer_division(self, node: Node, instruction: str, dividend: str, divisor: str) -> str:
        """Division that cannot trap: by 0 and by -1 it gives what XLA gives."""
        kind, dtype = self.type(node), node.dtype
        zero, one, minus_one = (self.constant(n, dtype) for n in (0, 1, -1))
        if node.op == "div":
            special = {zero: minus_one, minus_one: self.emit(f"sub {kind} {zero}, {dividend}")}
        else:
            special = {zero: dividend, minus_one: zero}
        cases = [
            (self.emit(f"icmp eq {kind} {divisor}, {trap}"), answer)
            for trap, answer in special.items()
            if trap == zero or dtype.kind == "i"
        ]
        for applies, _ in cases:
            divisor = self.select(applies, node, one, divisor)
        result = self.emit(f"{instruction} {kind} {dividend}, {divisor}")
        for applies, answer in cases:
            result = self.select(applies, node, answer, result)
        return result

    def library_call(self, name: str, args: list[str]) -> str:
        def call(scalars: Iterable[str]) -> str:
            return self.call("double", name, [f"double {x}" for x in scalars], "memory(none)")

        if self.lanes == 1:
            return call(args)
        kind, result = self.wide("double"), "poison"
        for lane in range(self.lanes):
            value = call([self.emit(f"extractelement {kind} {x}, i32 {lane}") for x in args])
            result = self.emit(f"insertelement {kind} {result}, double {value}, i32 {lane}")
        return result

    def select(self, condition: str, like: Node, if_true: str, if_false: str) -> str:
        kind = self.type(like)
        return self.emit(
            f"select {self.wide('i1')} {condition}, {kind} {if_true}, {kind} {if_false}"
        )

    # Syntax

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self.counter)}"

    def emit(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {instruction}")
        return name

    def call(self, kind: str, function: str, arguments: list[str], attributes: str = "") -> str:
        kinds = ", ".join(self.type_of(argument) for argument in arguments)
        self.declarations.add(f"declare {kind} @{function}({kinds}) nounwind {attributes}")
        instruction = f"call {kind} @{function}({', '.join(arguments)})"
        if kind != "void":
            return self.emit(instruction)
        self.lines.append(instruction)
        return ""

    @staticmethod
    def type_of(typed_value: str) -> str:
        end = typed_value.index(">") + 1 if typed_value[0] == "<" else typed_value.index(" ")
        return typed_value[:end]

    def wide(self, scalar_type: str) -> str:
        return scalar_type if self.lanes == 1 else f"<{self.lanes} x {scalar_type}>"

    def type(self, node: Node) -> str:
        return self.wide(_scalar_type(node.dtype))

    def typed_mask(self) -> str:
        return f"{self.wide('i1')} {self.mask}"

    def suffix(self, dtype: np.dtype) -> str:
        element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else _scalar_type(dtype)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def splat(self, scalar_type: str, text: str) -> str:
        return text if self.lanes == 1 else f"splat ({scalar_type} {text})"

    def constant(self, value: float, dtype: np.dtype) -> str:
        if dtype.kind == "f":
            text = f"0x{np.float64(value).view(np.uint64):016X}"
        else:
            text = str(bool(value)).lower() if dtype == BOOL else str(value)
        return self.splat(_scalar_type(dtype), text)
