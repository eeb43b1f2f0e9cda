"""JAX primitives that compute or rearrange, as NumPy operations on arrays of nodes."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jaxmbd.kernel import elementary, graph
from jaxmbd.kernel.builder import Nodes, as_nodes, constants
from jaxmbd.kernel.graph import FLOAT, Node, apply, convert, equal, select

# A rule takes the equation's first result type, then its operands and parameters.
Rule = Callable[..., Any]

# Rare in a time step, so they are left to the C library, one lane at a time.
LIBRARY_FUNCTIONS = (
    *("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("log1p", "expm1", "exp2", "cbrt", "erf", "erfc", "pow"),
)


def _library(name: str, *args: Node) -> Node:
    return convert(apply(name, *(convert(x, FLOAT) for x in args)), args[0].dtype)


def _absolute(x: Node) -> Node:
    return apply("fabs", x) if x.dtype.kind == "f" else select(x < 0, -x, x)


def _sign(x: Node) -> Node:
    return select(x > 0, x.like(1), select(x < 0, x.like(-1), x))


def _integer_power(x: Node, exponent: int) -> Node:
    if exponent < 0:
        return _integer_power(x.like(1) / x, -exponent)
    if exponent == 0:
        return x.like(1)
    root = _integer_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _power(x: Node, exponent: Node) -> Node:
    if exponent.value is None or not (0 <= exponent.value <= 8 and exponent.value % 0.5 == 0):
        return _library("pow", x, exponent)
    whole = _integer_power(x, int(exponent.value))
    return whole * apply("sqrt", x) if exponent.value % 1 else whole


def _choose(which: Node, *cases: Node) -> Node:
    if which.dtype == graph.BOOL:
        return select(which, cases[1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], start=1):
        chosen = select(equal(which, number), case, chosen)
    return chosen


def _shift(op: str, x: Node, places: Node) -> Node:
    width = 8 * x.dtype.itemsize
    emptied = apply(op, x, x.like(width - 1)) if op == "ashr" else x.like(0)
    return select((places >= 0) & (places < width), apply(op, x, places), emptied)


def _polynomial(x: Node, *coefficients: Node) -> Node:
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


_SCALAR_RULES: dict[str, Callable[..., Node]] = {
    **{name: functools.partial(_library, name) for name in LIBRARY_FUNCTIONS},
    **{name: functools.partial(apply, name) for name in ("sqrt", "floor", "ceil", "rem", "xor")},
    "div": graph.divide,
    "neg": graph.negate,
    "max": graph.maximum,
    "min": graph.minimum,
    "clamp": lambda low, x, high: graph.minimum(graph.maximum(x, low), high),
    "abs": _absolute,
    "sign": _sign,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (x.like(1) - x) * (x + 1),
    "rsqrt": lambda x: x.like(1) / apply("sqrt", x),
    "pow": _power,
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": _polynomial,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "exp": elementary.exp,
    "log": elementary.log,
    "tanh": elementary.tanh,
    "log2": lambda x: elementary.log(x) / math.log(2),
    "logistic": lambda x: x.like(1) / (elementary.exp(-x) + 1),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": equal,
    "ne": lambda a, b: ~equal(a, b),
    "lt_to": lambda a, b: (a < b) | (equal(a, a) & ~equal(b, b)),  # sorting order: NaN is last
    "le_to": lambda a, b: (a <= b) | ~equal(b, b),
    "is_finite": lambda x: _absolute(x) < math.inf,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shift_left": functools.partial(_shift, "shl"),
    "shift_right_logical": functools.partial(_shift, "lshr"),
    "shift_right_arithmetic": functools.partial(_shift, "ashr"),
    "select_n": _choose,
}


def elementwise(function: Callable[..., Node], *arrays: Any) -> Nodes:
    return as_nodes(np.frompyfunc(function, len(arrays), 1)(*arrays))


def _elementwise_rule(function: Callable[..., Node]) -> Rule:
    return lambda result, *arrays, **_: elementwise(function, *arrays)


def _add(result: Any, a: Nodes, b: Nodes, **_: Any) -> Nodes:
    return _where_needed(graph.add, a, b, b != graph.constant(0, result.dtype), otherwise=a)


def _subtract(result: Any, a: Nodes, b: Nodes) -> Nodes:
    return _where_needed(operator.sub, a, b, b != graph.constant(0, result.dtype), otherwise=a)


def _multiply(result: Any, a: Nodes, b: Nodes, **_: Any) -> Nodes:
    zero = graph.constant(0, result.dtype)
    return _where_needed(graph.multiply, a, b, (a != zero) & (b != zero), otherwise=zero)


def _where_needed(function: Any, a: Nodes, b: Nodes, needed: Any, otherwise: Any) -> Nodes:
    """Most of a Jacobian is zero. NumPy passes over those entries far faster than Python."""
    results = np.empty(np.broadcast(a, b).shape, object)
    results[...] = otherwise
    return as_nodes(np.frompyfunc(function, 2, 1)(a, b, out=results, where=needed))


def _reduce(combine: Callable[[Node, Node], Node], x: Nodes, axes: Any, empty: Node) -> Nodes:
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    terms = np.moveaxis(x, axes, range(len(axes))).reshape(-1 if x.size else 0, *kept)
    if len(terms) == 0:
        return np.full(kept, empty)
    return as_nodes(np.frompyfunc(combine, 2, 1).reduce(terms, axis=0))


def _reduction_rule(combine: Callable[[Node, Node], Node], empty: float) -> Rule:
    def rule(result: Any, x: Nodes, axes: tuple[int, ...], **_: Any) -> Nodes:
        identity = empty
        if math.isinf(empty) and result.dtype.kind in "iu":
            identity = np.iinfo(result.dtype).max if empty > 0 else np.iinfo(result.dtype).min
        elif result.dtype.kind == "b":
            identity = empty > 0
        return _reduce(combine, x, axes, graph.constant(identity, result.dtype))

    return rule


def is_better(beats: Callable[[Node, Node], Node], x: Node, best: Node) -> Node:
    """For `argmax` and `argmin`, the first best element wins, and a NaN beats every number."""
    return beats(x, best) | (equal(best, best) & ~equal(x, x))


def _position_rule(beats: Callable[[Node, Node], Node]) -> Rule:
    def position(line: Nodes, dtype: np.dtype) -> Nodes:
        best, place = line[0], graph.constant(0, dtype)
        for number, x in enumerate(line[1:], start=1):
            better = is_better(beats, x, best)
            best, place = select(better, x, best), select(better, place.like(number), place)
        return as_nodes(place)

    return lambda result, x, axes, **_: np.apply_along_axis(position, axes[0], x, result.dtype)


def _cumulative_sum(result: Any, x: Nodes, axis: int, reverse: bool) -> Nodes:
    return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)


def _dot_general(result: Any, left: Nodes, right: Nodes, dimension_numbers: Any, **_: Any) -> Nodes:
    def arranged(x: Nodes, summed: Any, batched: Any) -> Nodes:
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batched)]
        groups = (batched, free, summed)
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return _convert(result, x.transpose([*batched, *free, *summed]).reshape(sizes))

    left, right = map(arranged, (left, right), *dimension_numbers)
    products = _multiply(result, left[:, :, None], right[:, None])
    return _reduce(graph.add, products, [3], graph.constant(0, result.dtype)).reshape(result.shape)


def _convert(result: Any, x: Nodes, **_: Any) -> Nodes:
    return elementwise(lambda element: convert(element, result.dtype), x)


def _bitcast(result: Any, x: Nodes, **_: Any) -> Nodes:
    if x.shape != result.shape:
        raise graph.UnsupportedError("a bitcast between types of different widths")
    return elementwise(functools.partial(apply, "bitcast", dtype=result.dtype), x)


def _round(result: Any, x: Nodes, rounding_method: lax.RoundingMethod) -> Nodes:
    op = "roundeven" if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN else "round"
    return elementwise(functools.partial(apply, op), x)


def _broadcast(result: Any, x: Nodes, broadcast_dimensions: Any, **_: Any) -> Nodes:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(x.reshape([sizes.get(i, 1) for i in range(result.ndim)]), result.shape)


def _pad(result: Any, x: Nodes, filler: Nodes, padding_config: Any) -> Nodes:
    for axis, (before, _, between) in enumerate(padding_config):
        source, gap = np.divmod(np.arange(result.shape[axis]) - before, between + 1)
        inside = (gap == 0) & (source >= 0) & (source < x.shape[axis])
        margin = np.broadcast_to(filler, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        x = np.concatenate([x, margin], axis).take(np.where(inside, source, -1), axis)
    return x


REDUCTIONS: dict[str, tuple[Callable[[Node, Node], Node], float]] = {
    "reduce_sum": (graph.add, 0),
    "reduce_prod": (graph.multiply, 1),
    "reduce_max": (graph.maximum, -math.inf),
    "reduce_min": (graph.minimum, math.inf),
    "reduce_and": (operator.and_, True),
    "reduce_or": (operator.or_, False),
}
ELEMENTWISE: dict[str, Rule] = {
    **{name: _elementwise_rule(function) for name, function in _SCALAR_RULES.items()},
    "integer_pow": lambda result, x, y: elementwise(lambda base: _integer_power(base, y), x),
    "add": _add,
    "add_any": _add,
    "sub": _subtract,
    "mul": _multiply,
    "round": _round,
    "convert_element_type": _convert,
    "bitcast_convert_type": _bitcast,
}
ARRAY_RULES: dict[str, Rule] = {
    **ELEMENTWISE,
    **{name: _reduction_rule(*reduction) for name, reduction in REDUCTIONS.items()},
    "empty2": lambda result, **_: constants(0, result.dtype),  # a value that is never used
    "argmax": _position_rule(operator.gt),
    "argmin": _position_rule(operator.lt),
    "cumsum": _cumulative_sum,
    "dot_general": _dot_general,
    "iota": lambda result, dimension, **_: constants(
        np.indices(result.shape)[dimension], result.dtype
    ),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda result, x, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(result.shape),
    "squeeze": lambda result, x, **_: x.reshape(result.shape),
    "transpose": lambda result, x, permutation: x.transpose(permutation),
    "rev": lambda result, x, dimensions: np.flip(x, dimensions),
    "tile": lambda result, x, reps: np.tile(x, reps),
    "pad": _pad,
    "concatenate": lambda result, *arrays, dimension: np.concatenate(arrays, dimension),
    "stack": lambda result, *arrays, axis: np.stack(arrays, axis),
    "unstack": lambda result, x, axis: [*map(as_nodes, np.moveaxis(x, axis, 0))],
    "split": lambda result, x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
}
