"""Scalar expressions that simplify as they are built.

Equal expressions are one node and constants are folded, so a dense Jacobian shrinks to its
non-zeros and 3-D code to planar. Three rules are looser than IEEE 754: ``0 * x`` and ``x - x`` are
zero even for NaN, the sign of zero is not kept, and ``a / b`` is ``a * (1 / b)``.

No rule asks how often a node is used. An expression therefore rounds in the same way in every
program that holds it, which is what lets a replay repeat a chaotic run bit for bit.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

BOOL, INDEX, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)


class UnsupportedError(Exception):
    """A program holds something that the native kernel cannot compile."""


class Node:
    """One scalar value: a constant, a variable, or an operation on other nodes."""

    __slots__ = ("__weakref__", "args", "dtype", "op", "serial", "value", "varies")
    _serials = itertools.count()

    def __init__(self, op: str, args: tuple[Node, ...], dtype: np.dtype, value: Any = None):
        self.op, self.args, self.dtype, self.value = op, args, dtype, value
        self.serial = next(self._serials)  # arguments are always older than their users
        # Whether it depends on `ROW`. No operation has more than three arguments.
        self.varies: bool = bool(args) and (
            args[0].varies or args[-1].varies or args[len(args) // 2].varies
        )

    def like(self, other: Node | float) -> Node:
        return other if isinstance(other, Node) else constant(other, self.dtype)

    def __add__(self, other: Node | float) -> Node:
        return add(self, self.like(other))

    def __sub__(self, other: Node | float) -> Node:
        return add(self, negate(self.like(other)))

    def __mul__(self, other: Node | float) -> Node:
        return multiply(self, self.like(other))

    def __truediv__(self, other: Node | float) -> Node:
        return divide(self, self.like(other))

    def __neg__(self) -> Node:
        return negate(self)

    def __lt__(self, other: Node | float) -> Node:
        return apply("lt", self, self.like(other), dtype=BOOL)

    def __le__(self, other: Node | float) -> Node:
        return apply("le", self, self.like(other), dtype=BOOL)

    def __gt__(self, other: Node | float) -> Node:
        return self.like(other) < self

    def __ge__(self, other: Node | float) -> Node:
        return self.like(other) <= self

    def __and__(self, other: Node | int) -> Node:
        return _logical("and", self, self.like(other))

    def __or__(self, other: Node | int) -> Node:
        return _logical("or", self, self.like(other))

    def __invert__(self) -> Node:
        return apply("xor", self, self.like(~self.dtype.type(0)))


ROW = Node("variable", (), INDEX)  # stands for the index along a long array
ROW.varies = True

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()

# What each operation gives for constant arguments. One that is missing here is left for LLVM.
_EVALUATE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "neg": np.negative,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "fabs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "atan2": np.arctan2,
}


def constant(value: Any, dtype: DTypeLike) -> Node:
    number = np.asarray(value).astype(dtype)[()]
    if number.dtype.kind not in "biu" and number.dtype not in (np.float32, np.float64):
        raise UnsupportedError(f"numbers of type {number.dtype}")
    key = (number.dtype, number.tobytes() if number else None)
    node = _interned.get(key)
    if node is None:
        node = _interned[key] = Node("constant", (), number.dtype, number.item())
    return node


def variable(dtype: DTypeLike) -> Node:
    """A value that a statement defines."""
    return Node("variable", (), constant(0, dtype).dtype)


def apply(op: str, *args: Node, dtype: np.dtype | None = None) -> Node:
    """The node for ``op(*args)``, which has the type of its last argument unless told otherwise."""
    dtype = args[-1].dtype if dtype is None else dtype
    if args[0].value is not None and op in _EVALUATE and all(a.value is not None for a in args):
        return constant(_EVALUATE[op](*(a.dtype.type(a.value) for a in args)), dtype)
    key = (op, dtype, *args)
    node = _interned.get(key)
    if node is None:
        node = _interned[key] = Node(op, args, dtype)
    return node


def negate(a: Node) -> Node:
    if a.value == 0:
        return a
    return a.args[0] if a.op == "neg" else apply("neg", a)


def add(a: Node, b: Node) -> Node:
    if b.value == 0:
        return a
    if a.value == 0:
        return b
    if a.op == "neg":  # signs move outwards, so that x and -x share their work
        return negate(add(a.args[0], negate(b)))
    term = b.args[0] if b.op == "neg" else b
    if term is a and b is not a:
        return a.like(0)
    if a.dtype.kind == "f":
        if term.op == "mul":
            left, right = term.args
            return apply("fmuladd", left if term is b else negate(left), right, a)
        if a.op == "mul":
            return apply("fmuladd", *a.args, b)
    return apply("add", a, b)


def multiply(a: Node, b: Node) -> Node:
    if a.value == 0 or b.value == 1:
        return a
    if b.value == 0 or a.value == 1:
        return b
    for signed, other in ((a, b), (b, a)):
        negative = signed.dtype.kind == "f" and signed.value is not None and signed.value < 0
        if negative or signed.op == "neg":
            return negate(multiply(negate(signed), other))
    return apply("mul", a, b) if a.serial < b.serial else apply("mul", b, a)


def divide(a: Node, b: Node) -> Node:
    if a.dtype.kind != "f":
        return apply("div", a, b)
    if a.value == 0:
        return a
    if b.op == "neg":
        return negate(divide(a, b.args[0]))
    return multiply(a, apply("div", b.like(1), b))


def equal(a: Node, b: Node | float) -> Node:
    return apply("eq", a, a.like(b), dtype=BOOL)


def select(condition: Node, if_true: Node, if_false: Node) -> Node:
    if condition.value is not None:
        return if_true if condition.value else if_false
    return if_true if if_true is if_false else apply("select", condition, if_true, if_false)


def maximum(a: Node, b: Node) -> Node:
    return _keeping_nan(a, b, lambda a, b: select(a < b, b, a))


def minimum(a: Node, b: Node) -> Node:
    return _keeping_nan(a, b, lambda a, b: select(b < a, b, a))


def convert(a: Node, dtype: DTypeLike) -> Node:
    dtype = np.dtype(dtype)
    if a.dtype == dtype:
        return a
    if dtype == BOOL:
        return ~equal(a, 0)
    if a.value is not None and (dtype.kind == "f" or math.isfinite(a.value)):
        return constant(a.dtype.type(a.value), dtype)
    return apply("convert", a, dtype=constant(0, dtype).dtype)


def _keeping_nan(a: Node, b: Node, choose: Callable[[Node, Node], Node]) -> Node:
    """`choose` passes on a NaN in its first argument only; JAX passes on either."""
    if a.value is not None:
        a, b = b, a
    return select(equal(b, b), choose(a, b), b) if a.dtype.kind == "f" else choose(a, b)


def _logical(op: str, a: Node, b: Node) -> Node:
    if a.dtype == BOOL:
        for known, other in ((a, b), (b, a)):
            if known.value is not None:
                return other if known.value == (op == "and") else known
    return apply(op, a, b)
