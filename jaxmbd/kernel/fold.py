"""Fold a jaxpr into a scalar program by evaluating it on arrays of nodes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxmbd.kernel import graph
from jaxmbd.kernel.array_rules import ARRAY_RULES
from jaxmbd.kernel.builder import START, Long, Stored, Value, as_nodes, check_size, identity
from jaxmbd.kernel.flow import Block, Branch, Buffer, Loop, Procedure
from jaxmbd.kernel.graph import Node, UnsupportedError
from jaxmbd.kernel.index_rules import INDEX_RULES
from jaxmbd.kernel.long_rules import apply_to_long
from jaxmbd.kernel.row_loops import LoopingBuilder as Builder
from jaxmbd.kernel.row_loops import strides_of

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
_LEAST_REMEMBERED = 8  # equations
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
    return Procedure([stored.buffer for stored in inputs], outputs, body, builder.has_rows)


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
        return _call(builder, parameters[_CALLS[name]], operands)
    if name in _CONTROL_RULES:
        return _CONTROL_RULES[name](builder, equation, operands)
    if name in _IDENTITIES:
        return operands
    if name not in INDEX_RULES and name not in ARRAY_RULES:
        raise UnsupportedError(f"the operation '{name}'")
    result: Any = equation.outvars[0].aval
    if name == "convert_element_type" and result.dtype == _kinds(equation.invars)[0].dtype:
        return operands  # only a weak type changes, so a large table can stay in memory
    if not (result.size or equation.primitive.multiple_results):
        return [as_nodes([], result.shape)]
    if all(builder.long_axis(x) is None for x in (*operands, result)):
        return _apply_rule(builder, equation, operands)
    if any(map(builder.is_mutable, operands)):
        # What is read lazily would see later updates.
        results = _apply_rule(builder, equation, operands)
        return [builder.spill(x, result.dtype) if isinstance(x, Long) else x for x in results]
    if name == "empty":
        return _apply_rule(builder, equation, operands)
    # Equal loops merge, as equal nodes do.
    settings = [item for item in parameters.items() if not item[0].startswith("update_")]
    key = (name, result, *settings, *map(identity, operands))
    return builder.recalled(key) or builder.remember(key, _apply_rule(builder, equation, operands))


def _call(builder: Builder, jaxpr: Any, operands: list[Value]) -> list[Value]:
    """A step calls the same equations on the same values many times over."""
    if len(jaxpr.eqns) < _LEAST_REMEMBERED or any(map(builder.is_mutable, operands)):
        return _evaluate(builder, jaxpr, operands)
    key = (jaxpr, *map(identity, operands))
    if (results := builder.recalled(key)) is None:
        results = _evaluate(builder, jaxpr, operands)
        if not any(map(builder.is_mutable, results)):
            builder.remember(key, results)
    return results


def _apply_rule(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    name, parameters, result = equation.primitive.name, equation.params, _kinds(equation.outvars)[0]
    if name in ("reshape", "squeeze", "concatenate"):  # these may pass an operand on as it is
        operands = [
            builder.spill(x, result.dtype) if builder.is_mutable(x) else x for x in operands
        ]
    results = apply_to_long(builder, name, result, operands, parameters)
    if results is None and name in INDEX_RULES:
        results = INDEX_RULES[name](builder, result, *operands, **parameters)
    elif results is None:
        check_size(result.shape)
        results = ARRAY_RULES[name](result, *map(builder.registers, operands), **parameters)
    return results if equation.primitive.multiple_results else [results]


def _rows(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    (stack,), axis = operands, equation.params["axis"]
    builder.has_rows = True
    if builder.is_mutable(stack):
        stack = builder.spill(stack, _kinds(equation.outvars)[0].dtype)
    return [Long(builder.row(stack, axis), axis, stack.shape[axis])]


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
    """Emit a loop. Arrays that are updated in place stay in memory; short ones become variables.

    A long one has two halves of a buffer, and each iteration reads one and writes the other.
    """
    side = graph.variable(graph.INDEX)
    carried: list[Value] = []
    short, halved = [], []
    for number, (value, kind) in enumerate(zip(initial, kinds, strict=True)):
        if builder.is_updatable(value):
            carried.append(value)
        elif isinstance(value, Long) or builder.long_axis(kind) is not None:
            halves = replace(builder.scratch((2, kind.size), kind.dtype), shape=kind.shape)
            builder.place(value, halves, START, strides_of(kind.shape))
            carried.append(replace(halves, base=side * kind.size))
            halved.append((number, halves))
        else:
            carried.append(_variables(kind))
            short.append(number)

    def in_registers(values: Sequence[Value]) -> list[Node]:
        return _flatten(builder, [values[number] for number in short])

    def claimed(values: Sequence[Value]) -> list[Value]:
        handed_over = []
        for value, carry in zip(values, carried, strict=True):
            if isinstance(carry, Stored) and builder.is_mutable(carry):
                if not (isinstance(value, Stored) and value.buffer is carry.buffer):
                    raise UnsupportedError("a loop that replaces an array from lax.empty")
                builder.check_current(value)
                carry = builder.claim(value)
            handed_over.append(carry)
        return handed_over

    initial_nodes, other_side = in_registers(initial), side.like(1) - side
    with builder.nested() as body_block:
        current = claimed(initial)
        with builder.nested() as test_block:
            test_block.values = _flatten(builder, [test(current)])
        updated = body(current)
        for number, halves in halved:
            start = other_side * math.prod(halves.shape)
            builder.place(updated[number], halves, start, strides_of(halves.shape))
        body_block.values = [other_side, *in_registers(updated)]
    variables = [side, *in_registers(carried)]
    builder.append(Loop(variables, [START, *initial_nodes], test_block, body_block))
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

    def row_of(array: Value, index: Node) -> Value:
        shape = array.shape[1:]
        start = index * math.prod(shape)
        if (
            isinstance(array, Stored)
            and builder.long_axis(row := replace(array, shape=shape)) is not None
        ):
            return replace(row, base=array.base + start)
        return builder.read(array, start, np.arange(math.prod(shape)).reshape(shape))

    def take_step(count: Node, carry: list[Value]) -> tuple[Node, list[Value], list[Value]]:
        index = count.like(length - 1) - count if reverse else count
        results = _evaluate(builder, step, [*fixed, *carry, *(row_of(x, index) for x in stacked)])
        return index, results[:carries], results[carries:]

    is_long = any(builder.long_axis(kind) is not None for kind in out_kinds[carries:])
    if equation.params["unroll"] != 1 or length == 0 or (length == 1 and not is_long):
        stacked = [builder.registers(x) if isinstance(x, Long) else x for x in stacked]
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
            builder.place(row, table, index * math.prod(row.shape), strides_of(row.shape))
        return [as_nodes(state[0] + 1), *carry]

    def test(state: list[Any]) -> Value:
        return as_nodes(state[0].item() < length)

    kinds = [jax.core.ShapedArray((), np.int64), *out_kinds[:carries]]
    return [*_loop(builder, [as_nodes(START), *carry], kinds, test, body)[1:], *tables]


def _cond(builder: Builder, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    which: Node = builder.registers(operands[0]).item()
    branches, kinds = equation.params["branches"], _kinds(equation.outvars)
    long = {
        number: builder.scratch(kind.shape, kind.dtype)
        for number, kind in enumerate(kinds)
        if builder.long_axis(kind) is not None
    }

    def evaluate(case: int) -> list[Node]:
        """Its short results. The long ones go to memory."""
        values = _evaluate(builder, branches[case], operands[1:])
        for number, stored in long.items():
            builder.place(values[number], stored, START, strides_of(stored.shape))
        return _flatten(builder, [x for number, x in enumerate(values) if number not in long])

    def from_case(case: int) -> list[Node]:
        if case == len(branches) - 1:
            return evaluate(case)
        with builder.nested() as taken:
            taken.values = evaluate(case)
        with builder.nested() as later:
            later.values = from_case(case + 1)
        # A constant that both sides agree on, such as a zero of a Jacobian, stays a constant.
        results = [
            a if a is b and a.value is not None else graph.variable(a.dtype)
            for a, b in zip(taken.values, later.values, strict=True)
        ]
        varying = [result.value is None for result in results]
        for block in (taken, later):
            block.values = [*itertools.compress(block.values, varying)]
        variables = [*itertools.compress(results, varying)]
        builder.append(Branch(variables, graph.equal(which, case), taken, later))
        return results

    nodes = iter(from_case(0))
    return [
        long.get(number) or as_nodes([*itertools.islice(nodes, kind.size)], kind.shape)
        for number, kind in enumerate(kinds)
    ]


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
    "jaxmbd_rows": _rows,
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    "custom_linear_solve": _linear_solve,
}
