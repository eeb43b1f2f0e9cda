"""Fold a jaxpr into a scalar program by evaluating it on arrays of nodes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxmbd.kernel import graph
from jaxmbd.kernel.array_rules import ARRAY_RULES
from jaxmbd.kernel.builder import START, Builder, Stored, Value, as_nodes, check_size
from jaxmbd.kernel.flow import Block, Branch, Buffer, Loop, Procedure
from jaxmbd.kernel.graph import Node, UnsupportedError
from jaxmbd.kernel.index_rules import INDEX_RULES

# Primitives that only wrap another jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "remat2": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_IDENTITIES = ("copy", "stop_gradient", "name", "optimization_barrier", "device_put")


@np.errstate(all="ignore")  # constants may well fold to NaN on a side that is never selected
def fold(jaxpr: ClosedJaxpr) -> Procedure:
    """The scalar program that computes `jaxpr`. Raises `UnsupportedError` where there is none."""
    builder = Builder()
    inputs = [builder.input(kind.shape, kind.dtype) for kind in jaxpr.in_avals]
    outputs: list[Buffer] = []
    for value, kind in zip(_evaluate(builder, jaxpr, inputs), jaxpr.out_avals, strict=True):
        if isinstance(value, Stored) and builder.is_updatable(value):
            builder.check_current(value)
            if value.buffer not in outputs:  # filled where it lies, however large
                outputs.append(value.buffer)
                continue
        outputs.append(builder.spill(value, kind.dtype).buffer)
    body = Block(builder.entry.statements + builder.block.statements)
    return Procedure([stored.buffer for stored in inputs], outputs, body)


def _evaluate(builder: Builder, closed: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr, consts = (closed.jaxpr, closed.consts) if hasattr(closed, "consts") else (closed, ())
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for name, data in zip(jaxpr.constvars, consts, strict=True):
        values[name] = builder.literal(data, name.aval.dtype)

    def look_up(atom: Any) -> Value:
        is_literal = isinstance(atom, Literal)
        return builder.literal(atom.val, atom.aval.dtype) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(builder, equation, [*map(look_up, equation.invars)])
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(look_up, jaxpr.outvars)]


def _apply(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    name, parameters = equation.primitive.name, equation.params
    if name in _CALLS:
        return _evaluate(builder, parameters[_CALLS[name]], operands)
    if name in _CONTROL_RULES:
        return _CONTROL_RULES[name](builder, equation, operands)
    if name in _IDENTITIES:
        return operands
    if name not in INDEX_RULES and name not in ARRAY_RULES:
        raise UnsupportedError(f"the operation '{name}'")
    result: Any = equation.outvars[0].aval
    if name == "convert_element_type" and result.dtype == _kinds(equation.invars)[0].dtype:
        return operands  # only a weak type changes, so a large table can stay in memory
    if name in INDEX_RULES:
        return [INDEX_RULES[name](builder, result, *operands, **parameters)]
    check_size(result.shape)
    results = ARRAY_RULES[name](result, *map(builder.registers, operands), **parameters)
    return results if equation.primitive.multiple_results else [results]


def _kinds(atoms: Sequence[Any]) -> list[Any]:
    return [atom.aval for atom in atoms]


def _variables(kind: Any) -> Value:
    return as_nodes([graph.variable(kind.dtype) for _ in range(kind.size)], kind.shape)


def _flatten(builder: Builder, values: Sequence[Value]) -> list[Node]:
    return [node for value in values for node in builder.registers(value).flat]


def _loop(
    builder: Builder,
    initial: Sequence[Value],
    kinds: Sequence[Any],
    test: Callable[[list[Value]], Value],
    body: Callable[[list[Value]], list[Value]],
) -> list[Value]:
    """Emit a loop. Arrays that are updated in place stay in memory; the rest become variables."""
    in_place = [builder.is_updatable(value) for value in initial]
    carried = [
        value if stays else _variables(kind)
        for value, kind, stays in zip(initial, kinds, in_place, strict=True)
    ]

    def in_registers(values: Sequence[Value]) -> list[Node]:
        return _flatten(
            builder, [v for v, stays in zip(values, in_place, strict=True) if not stays]
        )

    def claimed(values: Sequence[Value]) -> list[Value]:
        handed_over = []
        for value, carry in zip(values, carried, strict=True):
            if isinstance(carry, Stored):
                if not (isinstance(value, Stored) and value.buffer is carry.buffer):
                    raise UnsupportedError("a loop that replaces an array from lax.empty")
                builder.check_current(value)
                carry = builder.claim(value)
            handed_over.append(carry)
        return handed_over

    initial_nodes = in_registers(initial)
    with builder.nested() as body_block:
        current = claimed(initial)
        with builder.nested() as test_block:
            test_block.values = _flatten(builder, [test(current)])
        updated = body(current)
        body_block.values = in_registers(updated)
    builder.append(Loop(in_registers(carried), initial_nodes, test_block, body_block))
    return claimed(updated)


def _while(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    parameters = equation.params
    split = parameters["cond_nconsts"]
    start = split + parameters["body_nconsts"]
    if parameters["cond_jaxpr"].out_avals[0].shape:
        raise UnsupportedError("a while loop under an inner vmap")
    return _loop(
        builder,
        operands[start:],
        _kinds(equation.outvars),
        lambda carry: _evaluate(builder, parameters["cond_jaxpr"], operands[:split] + carry)[0],
        lambda carry: _evaluate(builder, parameters["body_jaxpr"], operands[split:start] + carry),
    )


def _scan(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    """A real loop, unless the scan asks for unrolling: then it is written out in full and folds."""
    step, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))
    in_kinds, out_kinds = _kinds(equation.invars), _kinds(equation.outvars)
    # Stacked arrays have one more axis outside the step than inside it.
    stacked_from = sum(a.ndim == b.ndim for a, b in zip(in_kinds, step.in_avals, strict=True))
    carries = sum(a.ndim == b.ndim for a, b in zip(out_kinds, step.out_avals, strict=True))
    fixed = operands[: stacked_from - carries]
    carry, stacked = operands[stacked_from - carries : stacked_from], operands[stacked_from:]

    def row_of(array: Value, index: Node) -> tuple[Node, Any]:
        size = math.prod(array.shape[1:])
        return index * size, np.arange(size).reshape(array.shape[1:])

    def take_step(count: Node, carry: list[Value]) -> tuple[Node, list[Value], list[Value]]:
        index = count.like(length - 1) - count if reverse else count
        rows = [builder.read(array, *row_of(array, index)) for array in stacked]
        results = _evaluate(builder, step, [*fixed, *carry, *rows])
        return index, results[:carries], results[carries:]

    if equation.params["unroll"] != 1 or length <= 1:
        stacks = [np.empty(kind.shape, object) for kind in out_kinds[carries:]]
        for count in range(length):
            index, carry, rows = take_step(START + count, carry)
            for stack, row in zip(stacks, rows, strict=True):
                stack[index.value, ...] = builder.registers(row)
        return [*carry, *stacks]

    stacked = [
        array if isinstance(array, Stored) else builder.spill(array, kind.dtype)
        for array, kind in zip(stacked, in_kinds[stacked_from:], strict=True)
    ]
    tables = [builder.scratch(kind.shape, kind.dtype) for kind in out_kinds[carries:]]

    def body(state: list[Any]) -> list[Value]:
        index, carry, rows = take_step(state[0].item(), state[1:])
        for table, row in zip(tables, rows, strict=True):
            builder.store(table, *row_of(table, index), builder.registers(row))
        return [as_nodes(state[0] + 1), *carry]

    def test(state: list[Any]) -> Value:
        return as_nodes(state[0].item() < length)

    kinds = [np.int64(0), *out_kinds[:carries]]
    return [*_loop(builder, [as_nodes(START), *carry], kinds, test, body)[1:], *tables]


def _cond(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    which: Node = builder.registers(operands[0]).item()
    branches = equation.params["branches"]

    def from_case(number: int) -> list[Value]:
        if number == len(branches) - 1:
            return _evaluate(builder, branches[number], operands[1:])
        with builder.nested() as taken:
            taken.values = _flatten(builder, _evaluate(builder, branches[number], operands[1:]))
        with builder.nested() as later:
            later.values = _flatten(builder, from_case(number + 1))
        # A constant that both sides agree on, such as a zero of a Jacobian, stays a constant.
        results = [
            a if a is b and a.value is not None else graph.variable(a.dtype)
            for a, b in zip(taken.values, later.values, strict=True)
        ]
        varying = [result.value is None for result in results]
        for block in (taken, later):
            block.values = [*itertools.compress(block.values, varying)]
        variables = [*itertools.compress(results, varying)]
        builder.append(Branch(variables, graph.equal(which, number), taken, later))
        nodes = iter(results)
        kinds = _kinds(equation.outvars)
        return [as_nodes([*itertools.islice(nodes, kind.size)], kind.shape) for kind in kinds]

    return from_case(0)


def _linear_solve(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    counts = equation.params["const_lengths"]
    own = operands[counts.matvec + counts.vecmat :][: counts.solve]
    return _evaluate(builder, equation.params["jaxprs"].solve, own + operands[sum(counts) :])


def _composite(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    """An operation, such as `searchsorted` in JAX 0.12, that is defined by simpler ones."""
    expand = functools.partial(equation.primitive.to_lojax, **equation.params)
    return _evaluate(builder, jax.make_jaxpr(expand)(*_kinds(equation.invars)), operands)


_CONTROL_RULES = {
    "call_hi_primitive": _composite,
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    "custom_linear_solve": _linear_solve,
}
