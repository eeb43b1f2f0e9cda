"""Sine, cosine, exp, log and tanh as scalar expressions, good to a few units of rounding.

A call to the C library would serve one SIMD lane at a time and spill every register round it.
These run in all lanes at once and give the same bits with one lane as with eight. Angles must be
below 2^50, beyond which a float64 cannot hold their phase in any case.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxmbd.kernel.graph import (
    FLOAT,
    INDEX,
    Node,
    apply,
    constant,
    convert,
    equal,
    minimum,
    select,
)

# Adding this leaves the nearest integer in the low bits of a float64.
_ROUNDER = 1.5 * 2.0**52
_MANTISSA_BITS = 52
# Each constant is split into parts with short mantissas, so that its multiples subtract exactly.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075)


def _elementary(reference: np.ufunc) -> Callable[[Callable[[Node], Node]], Callable[[Node], Node]]:
    """Make a float64 formula serve float32 too, and leave constant arguments to NumPy."""

    def decorate(formula: Callable[[Node], Node]) -> Callable[[Node], Node]:
        @functools.lru_cache(maxsize=64)  # a trace asks for the same sine many times over
        def function(x: Node) -> Node:
            if x.value is None:
                return convert(formula(convert(x, FLOAT)), x.dtype)
            return x.like(reference(x.value))

        return function

    return decorate


@_elementary(np.sin)
def sin(x: Node) -> Node:
    return _sine(x, quarter_turns=0)


@_elementary(np.cos)
def cos(x: Node) -> Node:
    return _sine(x, quarter_turns=1)


@_elementary(np.exp)
def exp(x: Node) -> Node:
    remainder, doublings = _reduce(minimum(x, x.like(710)), _LOG_2)
    series = _polynomial(remainder, [2 / math.factorial(n) for n in range(14)])
    half_scale = _from_bits(_shift("shl", doublings + 1022))  # 2^1024 itself would overflow
    return select(x < -707, x.like(0), series * half_scale)


@_elementary(np.log)
def log(x: Node) -> Node:
    doublings = _shift("ashr", _bits(x) - int(np.sqrt(0.5).view(np.int64)))
    mantissa = _from_bits(_bits(x) - _shift("shl", doublings))
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 23, 2)])
    result = series + convert(doublings, FLOAT) * math.log(2)
    result = select(x < np.finfo(float).tiny, x.like(-math.inf), result)
    return select(x < 0, x.like(math.nan), select(x < math.inf, result, x))


@_elementary(np.tanh)
def tanh(x: Node) -> Node:
    square = x * x
    series = x * _polynomial(square, _TANH_SERIES)
    decay = exp(apply("fabs", x) * -2)
    magnitude = (x.like(1) - decay) / (decay + 1)
    return select(square < 0.01, series, select(x < 0, -magnitude, magnitude))


def _sine(x: Node, quarter_turns: int) -> Node:
    angle, quadrant = _reduce(x, _HALF_PI)
    square = angle * angle
    sine = angle * _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)])
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(9)])
    quadrant = quadrant + quarter_turns
    magnitude = select(equal(quadrant & 1, 0), sine, cosine)
    return select(equal(quadrant & 2, 0), magnitude, -magnitude)


def _reduce(x: Node, period: Sequence[float]) -> tuple[Node, Node]:
    """`x` less the nearest multiple of the period, and an integer whose low bits count it."""
    shifted = x * (1 / sum(period)) + _ROUNDER
    count = shifted - _ROUNDER
    for part in period:
        x = x - count * part
    return x, _bits(shifted)


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Estrin's scheme, whose chain of dependent operations is far shorter than Horner's."""
    terms = [x.like(c) for c in coefficients]
    while len(terms) > 1:
        pairs = [terms[i : i + 2] for i in range(0, len(terms), 2)]
        terms = [pair[0] + pair[1] * x if pair[1:] else pair[0] for pair in pairs]
        x = x * x
    return terms[0]


def _bits(x: Node) -> Node:
    return apply("bitcast", x, dtype=INDEX)


def _from_bits(bits: Node) -> Node:
    return apply("bitcast", bits, dtype=FLOAT)


def _shift(op: str, bits: Node) -> Node:
    return apply(op, bits, constant(_MANTISSA_BITS, INDEX))
