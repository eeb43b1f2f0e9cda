"""The time loop, as one operation that `jit`, `vmap`, `grad` and `jacfwd` all understand.

JAX cannot transpose a while loop, and `custom_vjp` would forbid forward mode. So the JVP of the
loop is a second program, linear in the tangents, and the transpose of that is a third.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmbd.kernel.passes import Checkpoints, StepsOf, adjoint_pass, forward_pass, tangent_pass
from jaxmbd.kernel.program import Arrays, Backend, Batch, Program, Wanted
from jaxmbd.kernel.recurrence import Rebuild, Recurrence, Steps, trace_steps
from jaxmbd.kernel.tables import empty_tables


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
    program = _Forward(rebuild, operands, backend, report)
    outputs = program(*operands, wanted=program.results)
    samples, memory, summary = jax.tree.unflatten(program.result_structure, outputs)
    return March(samples, memory, summary, program.backend)


def _present(arrays: Arrays) -> tuple[int, ...]:
    return tuple(i for i, array in enumerate(arrays) if array is not None)


class _Forward(Program):
    """Gives the results, then the checkpoints. It holds no tracers, so JAX's caches may keep it."""

    def __init__(
        self,
        rebuild: Rebuild,
        operands: Arrays,
        backend: Backend | None,
        report: Callable[[Any], None],
    ):
        steps = rebuild(operands)
        (sample, memory), summary = steps.start.result[0], steps.conclude.result
        samples, checkpoints = jax.eval_shape(
            lambda: (empty_tables(len(steps.targets), sample), Checkpoints.empty(steps))
        )
        results, self.result_structure = jax.tree.flatten((samples, memory, summary))
        self.checkpoints, self.checkpoint_structure = jax.tree.flatten(checkpoints)
        self.results = tuple(range(len(results)))
        self.states = jax.tree.leaves((samples, memory))  # the results that have derivatives
        self.reported = self.results[len(self.states) :]
        self._rebuild, self._report, self._summary = rebuild, report, jax.tree.structure(summary)
        self._tangents: dict[tuple[int, ...], _Tangent] = {}
        inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
        super().__init__(inputs, [*results, *self.checkpoints], backend)

    def compute(self, *operands: jax.Array) -> Arrays:
        return jax.tree.leaves(forward_pass(self._rebuild(operands)))

    def report(self, *outputs: np.ndarray) -> None:
        self._report(jax.tree.unflatten(self._summary, outputs))

    def jvp(
        self, operands: Arrays, tangents: Arrays, batch: Batch, wanted: Wanted
    ) -> tuple[Arrays, Arrays]:
        if max(wanted) >= len(self.results):  # checkpoints are wanted only by a first derivative
            return super().jvp(operands, tangents, batch, wanted)
        moving = _present(tangents)
        if moving not in self._tangents:
            self._tangents[moving] = _Tangent(self, moving)
        outputs = self(*operands, batch=batch)
        known = (*operands, *outputs[len(self.results) :])
        derivatives = self._tangents[moving](*known, *(tangents[i] for i in moving), batch=batch)
        derivatives += [None] * len(self.reported)
        return [outputs[i] for i in wanted], [derivatives[i] for i in wanted]

    @property
    def derivative_backend(self) -> Backend | None:
        return "xla" if self.backend == "xla" else self._requested_backend

    def steps_of(self, operands: Sequence[Any], moving: Sequence[int]) -> tuple[StepsOf, Arrays]:
        """The steps as a function of the `moving` operands, and the values of those."""

        def steps(values: list[jax.Array]) -> Steps:
            replaced = dict(zip(moving, values, strict=True))
            return self._rebuild([replaced.get(i, x) for i, x in enumerate(operands)])

        return steps, [operands[i] for i in moving]


class _Tangent(Program):
    """Takes the operands, the checkpoints (for its transpose) and the `moving` tangents."""

    def __init__(self, forward: _Forward, moving: tuple[int, ...]):
        self.forward, self.moving = forward, moving
        self.known = [*forward.inputs, *forward.checkpoints]
        self._adjoints: dict[tuple[int, ...], _Adjoint] = {}
        inputs = [*self.known, *(forward.inputs[i] for i in moving)]
        super().__init__(inputs, forward.states, forward.derivative_backend)

    def compute(self, *arguments: jax.Array) -> Arrays:
        operands, tangents = arguments[: len(self.forward.inputs)], arguments[len(self.known) :]
        steps_of, moving = self.forward.steps_of(operands, self.moving)
        return jax.tree.leaves(tangent_pass(steps_of, moving, list(tangents)))

    def transpose(self, operands: Arrays, cotangents: Arrays, batch: Batch) -> Arrays:
        known, seeded = operands[: len(self.known)], _present(cotangents)
        if not seeded:
            return [None] * len(operands)
        if seeded not in self._adjoints:
            self._adjoints[seeded] = _Adjoint(self, seeded)
        results = self._adjoints[seeded](*known, *(cotangents[i] for i in seeded), batch=batch)
        return [None] * len(known) + results


class _Adjoint(Program):
    """Takes the operands, the checkpoints and the cotangents of the `seeded` results."""

    def __init__(self, tangent: _Tangent, seeded: tuple[int, ...]):
        self._tangent, self._seeded = tangent, seeded
        inputs = [*tangent.known, *(tangent.outputs[i] for i in seeded)]
        outputs = tangent.inputs[len(tangent.known) :]
        super().__init__(inputs, outputs, tangent.forward.derivative_backend)

    def compute(self, *arguments: jax.Array) -> Arrays:
        forward, known = self._tangent.forward, len(self._tangent.known)
        operands, stored = arguments[: len(forward.inputs)], arguments[len(forward.inputs) : known]
        seeds = dict(zip(self._seeded, arguments[known:], strict=True))
        # The targets are the last operand. Their cotangent is a table, not a running sum.
        summed = [i for i in self._tangent.moving if i != len(operands) - 1]
        sums, targets = adjoint_pass(
            *forward.steps_of(operands, summed),
            jax.tree.unflatten(forward.checkpoint_structure, stored),
            [seeds.get(i) for i in range(len(forward.states))],
        )
        return [*sums, targets][: len(self.outputs)]
