"""`native`: like `jax.jit`, but the function and its first derivatives run in the native kernel.

XLA takes several times as long to compile the many small operations of a mechanism.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from jaxmbd.kernel.program import Arrays, Batch, Program, Wanted, present
from jaxmbd.kernel.tracing import Traced, trace

Function = TypeVar("Function", bound=Callable[..., Any])


def native(function: Function) -> Function:
    """It must not call another native function."""

    @jax.jit
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        traced = trace(lambda: function(*arguments))
        return traced.code.result.unflatten(_Function(traced)(*traced.captured))

    return cast(Function, call)


class _Function(Program):
    drops_outputs = False

    def __init__(self, traced: Traced):
        self._code = traced.code
        self._tangents: dict[tuple[Wanted, Wanted], _Tangent] = {}
        inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in traced.captured]
        super().__init__(inputs, jax.tree.leaves(traced.result), None)

    def compute(self, *operands: jax.Array) -> Arrays:
        return jax.tree.leaves(Traced([*operands], self._code)())

    def restricted(self, operands: Sequence[Any], moving: Wanted, results: Wanted) -> Any:
        """Some `results` as a function of the `moving` operands."""

        def of(*values: jax.Array) -> Arrays:
            replaced = dict(zip(moving, values, strict=True))
            outputs = self.compute(*(replaced.get(i, x) for i, x in enumerate(operands)))
            return [outputs[i] for i in results]

        return of

    def jvp(
        self, operands: Arrays, tangents: Arrays, batch: Batch, wanted: Wanted
    ) -> tuple[Arrays, Arrays]:
        moving = present(tangents)
        smooth = tuple(i for i in wanted if jnp.issubdtype(self.outputs[i].dtype, jnp.inexact))
        tangent = self._tangents.setdefault((moving, smooth), _Tangent(self, moving, smooth))
        changes = tangent(*operands, *(tangents[i] for i in moving), batch=batch)
        by_output = dict(zip(smooth, changes, strict=True))
        return self(*operands, batch=batch, wanted=wanted), [*map(by_output.get, wanted)]


class _Tangent(Program):
    """Takes the operands and the `moving` tangents. Gives the tangents of the `results`."""

    def __init__(self, function: _Function, moving: Wanted, results: Wanted):
        self._function, self._moving, self._results = function, moving, results
        self._adjoints: dict[Wanted, _Adjoint] = {}
        inputs = [*function.inputs, *(function.inputs[i] for i in moving)]
        super().__init__(inputs, [function.outputs[i] for i in results], None)

    def compute(self, *arguments: jax.Array) -> Arrays:
        known = len(self._function.inputs)
        function = self._function.restricted(arguments[:known], self._moving, self._results)
        return jax.jvp(function, [arguments[i] for i in self._moving], [*arguments[known:]])[1]

    def transpose(self, operands: Arrays, cotangents: Arrays, batch: Batch) -> Arrays:
        known, seeded = len(self._function.inputs), present(cotangents)
        if not seeded:
            return [None] * len(operands)
        results = tuple(self._results[i] for i in seeded)
        adjoint = self._adjoints.setdefault(seeded, _Adjoint(self._function, self._moving, results))
        seeds = (cotangents[i] for i in seeded)
        return [None] * known + adjoint(*operands[:known], *seeds, batch=batch)


class _Adjoint(Program):
    """Takes the operands and the cotangents of the `results`. Gives those of the `moving`."""

    def __init__(self, function: _Function, moving: Wanted, results: Wanted):
        self._function, self._moving, self._results = function, moving, results
        inputs = [*function.inputs, *(function.outputs[i] for i in results)]
        super().__init__(inputs, [function.inputs[i] for i in moving], None)

    def compute(self, *arguments: jax.Array) -> Arrays:
        known = len(self._function.inputs)
        function = self._function.restricted(arguments[:known], self._moving, self._results)
        pull = jax.vjp(function, *(arguments[i] for i in self._moving))[1]
        return [*pull([*arguments[known:]])]
