"""`over_rows`: a `vmap` that the native kernel runs as a loop, however few the rows."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# Fewer rows than this are quicker written out.
_LEAST_LOOPED = 4

# The identity. It tells the kernel which axis to loop along.
_rows_p = Primitive("jaxmbd_rows")
_rows_p.def_impl(lambda x, axis: x)
_rows_p.def_abstract_eval(lambda x, axis: x)
mlir.register_lowering(_rows_p, lambda context, x, axis: [x])
ad.deflinear2(_rows_p, lambda cotangent, x, axis: [_rows_p.bind(cotangent, axis=axis)])
batching.primitive_batchers[_rows_p] = lambda operands, axes, axis: (
    _rows_p.bind(*operands, axis=axis + (axes[0] <= axis)),
    axes[0],
)


def _marked(stack: Any) -> Any:
    is_looped = len(stack) >= _LEAST_LOOPED and stack.size
    return _rows_p.bind(stack, axis=0) if is_looped else stack


def over_rows(function: Callable[..., Any], *stacks: Any) -> Any:
    """`function` of each row of the `stacks`, which are pytrees. Its results are stacked."""
    return jax.tree.map(_marked, jax.vmap(function)(*jax.tree.map(_marked, stacks)))
