"""The time loop, as one operation that `jit`, `vmap`, `grad` and `jacfwd` all understand.

JAX cannot transpose a while loop, and `custom_vjp` would forbid forward mode. So the JVP of the
loop is a second program, linear in the tangents, and the transpose of that is a third.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmbd.kernel.passes import StepsOf, adjoint_pass, forward_pass, tangent_pass
from jaxmbd.kernel.program import Arrays, Backend, Batch, Program
from jaxmbd.kernel.recurrence import Rebuild, Recurrence, trace_steps


class March(NamedTuple):
    """The result of `march`. After a failure, the later samples and the memory are NaN."""

    samples: Any  # stacked, one row for each target
    memory: Any  # at the last target
    summary: Any
    backend: Backend


def march(
    recurrence: Recurrence,
    targets: jax.Array,
    *,
    backend: Backend | None = None,
    report: Callable[[Any], None] = lambda summary: None,
) -> March:
    """Step `recurrence` through `targets`.

    `report` is called on the host after each native call, with the summaries of the whole batch.
    """
    operands, rebuild = trace_steps(recurrence, targets)
    steps = rebuild(operands)
    kinds = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
    loop = _Loop(rebuild, kinds, steps.start.result[0], steps.conclude.result, backend, report)
    program = _Forward(loop, keep_checkpoints=False)
    structure = jax.tree.structure((*loop.state, loop.summary))
    samples, memory, summary = structure.unflatten(program(*operands))
    return March(samples, memory, summary, program.backend)


class _Loop(NamedTuple):
    """What the three programs of one loop share. It holds no tracers, so caches may keep it."""

    rebuild: Rebuild
    operands: list[jax.ShapeDtypeStruct]
    state: Any
    summary: Any
    backend: Backend | None
    report: Callable[[Any], None]

    def steps_of(self, operands: Sequence[Any], moving: Sequence[int]) -> StepsOf:
        def steps(values: list[jax.Array]) -> Any:
            replaced = dict(zip(moving, values, strict=True))
            return self.rebuild([replaced.get(i, x) for i, x in enumerate(operands)])

        return steps


def _present(arrays: Arrays) -> tuple[int, ...]:
    return tuple(i for i, array in enumerate(arrays) if array is not None)


class _Forward(Program):
    def __init__(self, loop: _Loop, keep_checkpoints: bool):
        def run(*operands: jax.Array) -> Arrays:
            *results, checkpoints = forward_pass(loop.rebuild(operands), keep_checkpoints)
            self.checkpoints = jax.eval_shape(lambda: checkpoints)
            return jax.tree.leaves((results, checkpoints))

        super().__init__(run, loop.operands, loop.backend)
        self._loop = loop._replace(backend="xla") if self.backend == "xla" else loop
        self._recording = self if keep_checkpoints else None
        self._tangents: dict[tuple[int, ...], _Tangent] = {}
        self._states = len(jax.tree.leaves(loop.state))
        self.reported = range(self._states, self._states + len(jax.tree.leaves(loop.summary)))

    def report(self, *outputs: np.ndarray) -> None:
        self._loop.report(jax.tree.structure(self._loop.summary).unflatten(outputs))

    def jvp(self, operands: Arrays, tangents: Arrays, batch: Batch) -> tuple[Arrays, Arrays]:
        if self._recording is self:  # the checkpoints have no derivative to give
            return super().jvp(operands, tangents, batch)
        self._recording = self._recording or _Forward(self._loop, keep_checkpoints=True)
        moving = _present(tangents)
        if moving not in self._tangents:
            self._tangents[moving] = _Tangent(self._loop, self._recording.checkpoints, moving)
        outputs = self._recording(*operands, batch=batch)
        count = len(self.jaxpr.out_avals)
        linear = [tangents[i] for i in moving]
        derivatives = self._tangents[moving](*operands, *outputs[count:], *linear, batch=batch)
        return outputs[:count], derivatives + [None] * len(self.reported)


class _Tangent(Program):
    """Takes the operands, the checkpoints (for its transpose) and the `moving` tangents."""

    def __init__(self, loop: _Loop, checkpoints: Any, moving: tuple[int, ...]):
        def run(*arguments: jax.Array) -> Arrays:
            operands, tangents = arguments[: len(loop.operands)], arguments[len(self._known) :]
            steps_of = loop.steps_of(operands, moving)
            return jax.tree.leaves(tangent_pass(steps_of, [operands[i] for i in moving], [*tangents]))

        self._loop, self._checkpoints, self._moving = loop, checkpoints, moving
        self._known = [*loop.operands, *jax.tree.leaves(checkpoints)]
        self._adjoints: dict[tuple[int, ...], Program] = {}
        super().__init__(run, [*self._known, *(loop.operands[i] for i in moving)], loop.backend)

    def transpose(self, operands: Arrays, cotangents: Arrays, batch: Batch) -> Arrays:
        known, seeded = operands[: len(self._known)], _present(cotangents)
        if not seeded:
            return [None] * len(operands)
        if seeded not in self._adjoints:
            self._adjoints[seeded] = self._adjoint(seeded)
        results = self._adjoints[seeded](*known, *(cotangents[i] for i in seeded), batch=batch)
        return [None] * len(known) + results

    def _adjoint(self, seeded: tuple[int, ...]) -> Program:
        loop, outputs = self._loop, self.jaxpr.out_avals
        # The targets are the last operand. Their cotangent is a table, not a running sum.
        summed = [i for i in self._moving if i != len(loop.operands) - 1]

        def run(*arguments: jax.Array) -> Arrays:
            operands = arguments[: len(loop.operands)]
            stored = arguments[len(operands) : len(self._known)]
            seeds = dict(zip(seeded, arguments[len(self._known) :], strict=True))
            sums, targets = adjoint_pass(
                loop.steps_of(operands, summed),
                [operands[i] for i in summed],
                jax.tree.structure(self._checkpoints).unflatten(stored),
                [seeds.get(i) for i in range(len(outputs))],
            )
            return [*sums, targets][: len(self._moving)]

        return Program(run, [*self._known, *(outputs[i] for i in seeded)], loop.backend)
