"""Two changes to a trace that prepare it for printing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive
from jax.interpreters import partial_eval

from jaxmbd.kernel import graph
from jaxmbd.kernel.array_rules import ARRAY_RULES, elementwise
from jaxmbd.kernel.graph import FLOAT, Node
from jaxmbd.kernel.tracing import trace


def _library_rule(name: str, result: Any, operand: Any, **_: Any) -> Any:
    def call(x: Node) -> Node:
        if x.value is not None:
            return x.like(getattr(np, name)(x.value))
        return graph.convert(graph.apply(name, graph.convert(x, FLOAT)), x.dtype)

    return elementwise(call, operand)


_LIBRARY_CALLS = {name: Primitive(f"c_{name}") for name in ("sin", "cos", "exp", "log", "tanh")}
ARRAY_RULES.update(
    (call.name, functools.partial(_library_rule, name)) for name, call in _LIBRARY_CALLS.items()
)


def with_library_calls(item: Any) -> Any:
    """A jaxpr that folds to ``exp(x)`` and its like, where the kernel would expand polynomials."""
    if isinstance(item, Jaxpr):
        equations = [
            equation.replace(
                primitive=_LIBRARY_CALLS.get(equation.primitive.name, equation.primitive),
                params={key: with_library_calls(x) for key, x in equation.params.items()},
            )
            for equation in item.eqns
        ]
        return item.replace(eqns=equations)
    if isinstance(item, ClosedJaxpr):
        return ClosedJaxpr(with_library_calls(item.jaxpr), item.consts)
    return tuple(map(with_library_calls, item)) if type(item) is tuple else item


def specialised(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """`function`, with each result that no argument affects worked out now.

    Whatever led only to those, such as a spline's linear solve, need not have a form in C.
    """
    code = trace(function, *examples).code
    count = len(code.jaxpr.outvars)

    def pruned(kept: Sequence[bool]) -> Jaxpr:
        return partial_eval.dce_jaxpr(code.jaxpr, kept, instantiate=True)[0]

    def evaluate(jaxpr: Jaxpr, *arguments: Any) -> list[Any]:
        return jax.core.eval_jaxpr(jaxpr, [], *code.constants, *jax.tree.leaves(arguments))

    def varies(output: int) -> bool:
        is_used = partial_eval.dce_jaxpr(code.jaxpr, [i == output for i in range(count)])[1]
        return any(is_used[len(code.constants) :])

    is_varying = [*map(varies, range(count))]
    varying, fixed = pruned(is_varying), pruned([not flag for flag in is_varying])
    constants = jax.device_get(jax.jit(functools.partial(evaluate, fixed))(*examples))

    def call(*arguments: Any) -> Any:
        sources = {True: iter(evaluate(varying, *arguments)), False: iter(constants)}
        return code.result.unflatten(next(sources[flag]) for flag in is_varying)

    return call
