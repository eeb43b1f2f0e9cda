"""One node of the graph as a C99 expression, with the meaning that `llvm_ir` gives it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmbd.kernel.graph import BOOL, Node

# How tightly an expression binds. Anything looser than a sum is bracketed wherever it is used.
LOOSE, SUM, PRODUCT, PREFIX, ATOM = range(5)
_SYMBOLS = {"lt": "<", "le": "<=", "eq": "==", "and": "&", "or": "|", "xor": "^"}
_FUNCTIONS = {"roundeven": "nearbyint", "rem": "fmod"}


class Expression(NamedTuple):
    text: str
    binding: int = ATOM

    def at(self, binding: int) -> str:
        """As an operand that must bind at least so tightly."""
        return self.text if self.binding >= binding else f"({self.text})"


def c_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "bool" if dtype == BOOL else f"{dtype.name}_t"


def literal(value: float, dtype: np.dtype) -> Expression:
    if dtype == BOOL:
        return Expression("true" if value else "false")
    if dtype.kind == "i" and value == np.iinfo(dtype).min:
        return Expression(f"{dtype.name.upper()}_MIN")  # its digits alone would overflow
    if dtype.kind != "f":
        text = f"{value}{'u' * (dtype.kind == 'u')}"
    elif math.isfinite(value):
        text = repr(float(value)) + "f" * (dtype.itemsize == 4)
    else:
        text = "NAN" if math.isnan(value) else "-" * int(value < 0) + "INFINITY"
    return Expression(text, PREFIX if text[0] == "-" else ATOM)


def repeats_arguments(node: Node) -> bool:
    """Whether its expression names an argument more than once."""
    return node.op in ("div", "rem", "convert") and node.dtype.kind in "iu"


def expression(node: Node, args: Sequence[Expression]) -> Expression:
    if node.op == "constant":
        return literal(node.value, node.dtype)
    source, first = node.args[-1].dtype, args[0]
    match node.op:
        case "select":
            return Expression("{} ? {} : {}".format(*(arg.at(SUM) for arg in args)), LOOSE)
        case "convert":
            return _conversion(first, source, node.dtype)
        case "bitcast":
            union = f"union {{ {c_type(source)} from; {c_type(node.dtype)} to; }}"
            return Expression(f"(({union}){{{first.text}}}).to")
        case "lt" | "le" | "eq" if node.args[0] is node.args[1] and source.kind != "f":
            # A compiler would warn that the answer is known.
            return Expression(f"((void){first.at(ATOM)}, {str(node.op != 'lt').lower()})")
        case "xor" if source == BOOL and node.args[1].value:
            return Expression(f"!{first.at(ATOM)}", LOOSE)
        case op if op in _SYMBOLS:
            binding = SUM if op in ("lt", "le", "eq") else PREFIX
            return Expression(f" {_SYMBOLS[op]} ".join(arg.at(binding) for arg in args), LOOSE)
    if source.kind == "f":
        return _float_operation(node.op, args, source)
    return _cast(_integer_operation(node.op, args, source), source)


def _float_operation(op: str, args: Sequence[Expression], dtype: np.dtype) -> Expression:
    match op:
        case "neg":
            return Expression(f"-{args[0].at(ATOM)}", PREFIX)
        case "add":
            return _sum(args[0].at(SUM), args[1].at(PRODUCT))
        case "mul" | "div":
            symbol = "*" if op == "mul" else "/"
            return Expression(f"{args[0].at(PRODUCT)} {symbol} {args[1].at(PREFIX)}", PRODUCT)
        case "fmuladd":  # the compiler fuses it where the processor can
            return _sum(args[2].at(SUM), _float_operation("mul", args[:2], dtype).text)
    name = _FUNCTIONS.get(op, op) + "f" * (dtype.itemsize == 4)
    return Expression(f"{name}({', '.join(arg.text for arg in args)})")


def _sum(left: str, product: str) -> Expression:
    return Expression(
        f"{left} - {product[1:]}" if product[0] == "-" else f"{left} + {product}", SUM
    )


def _integer_operation(op: str, args: Sequence[Expression], dtype: np.dtype) -> Expression:
    """Signed overflow is undefined in C, so whatever may wrap round is done without a sign."""
    a, b = args[0].at(ATOM), args[-1].at(ATOM)
    bits = 8 * dtype.itemsize
    by_minus_one = {"div": f"({c_type(dtype)})-(uint64_t){a}", "rem": "0"}.get(op)
    signed_case = f"{b} == -1 ? {by_minus_one} : " * (dtype.kind == "i")
    forms = {
        "neg": f"-(uint64_t){a}",
        "add": f"(uint64_t){a} + (uint64_t){b}",
        "mul": f"(uint64_t){a} * (uint64_t){b}",
        "shl": f"(uint64_t){a} << ({b} & {bits - 1})",
        "lshr": f"(uint{bits}_t){a} >> ({b} & {bits - 1})",
        "ashr": f"(int{bits}_t){a} >> ({b} & {bits - 1})",
        "div": f"{b} == 0 ? ({c_type(dtype)})-1 : {signed_case}{a} / {b}",
        "rem": f"{b} == 0 ? {a} : {signed_case}{a} % {b}",
    }
    return Expression(forms[op], LOOSE)


def _conversion(value: Expression, source: np.dtype, target: np.dtype) -> Expression:
    plain = _cast(value, target)
    if source.kind != "f" or target.kind == "f":
        return plain
    x, limits = value.at(ATOM), np.iinfo(target)
    low, high = (literal(limit, target).text for limit in (limits.min, limits.max))
    saturated = f"{x} <= {float(limits.min)} ? {low} : {x} >= {float(limits.max)} ? {high}"
    return Expression(f"{x} != {x} ? 0 : {saturated} : {plain.text}", LOOSE)


def _cast(value: Expression, dtype: np.dtype) -> Expression:
    return Expression(f"({c_type(dtype)}){value.at(ATOM)}", PREFIX)
