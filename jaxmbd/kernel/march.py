"""The time loop, as one operation that `jit`, `vmap`, `grad` and `jacfwd` all understand.

JAX cannot transpose a while loop, and `custom_vjp` would forbid forward mode. So the JVP of the
loop is a second program, linear in the tangents, and the transpose of that is a third.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxmbd.kernel import passes
from jaxmbd.kernel.passes import Checkpoints, StepsOf
from jaxmbd.kernel.program import Arrays, Backend, Batch, Program, Wanted, present
from jaxmbd.kernel.recurrence import Rebuild, Steps
from jaxmbd.kernel.row_loops import LONG_AXIS
from jaxmbd.kernel.tables import empty_tables

# The kernel keeps each running sum in a variable of its own, and more take minutes to compile.
MAX_NATIVE_SUMS = 2500


class Forward(Program):
    """Takes the operands, a bookmark and a count of attempts. Gives results, then checkpoints.

    It holds no tracers, so JAX's caches may keep it.
    """

    attempts_per_chunk = np.float64(1024)  # until its pace has been measured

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
        entries = sum(table.size for table in jax.tree.leaves(checkpoints.cursors))
        self.opening_bookmark = np.zeros(2 + entries // passes.CHECKPOINTS)
        bookmark, attempts = (
            jax.ShapeDtypeStruct(s, float) for s in (self.opening_bookmark.shape, ())
        )
        results, self.result_structure = jax.tree.flatten((samples, memory, summary, bookmark))
        self.checkpoints, self.checkpoint_structure = jax.tree.flatten(checkpoints)
        self.results = tuple(range(len(results)))
        self.states = jax.tree.leaves((samples, memory))  # the results that have derivatives
        self.reported = self.results[len(self.states) : -1]
        self.rebuild, self._report, self._summary = rebuild, report, jax.tree.structure(summary)
        self._tangents: dict[tuple[int, ...], _Tangent] = {}
        self.operands = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
        inputs = [*self.operands, bookmark, attempts]
        super().__init__(inputs, [*results, *self.checkpoints], backend)

    def compute(self, *inputs: jax.Array) -> Arrays:
        return jax.tree.leaves(passes.forward_pass(self.rebuild(inputs[:-2]), *inputs[-2:]))

    @functools.cached_property
    def log(self) -> "Log":
        return Log(self)

    def report(self, *outputs: np.ndarray) -> None:
        self._report(jax.tree.unflatten(self._summary, outputs))

    def jvp(
        self, operands: Arrays, tangents: Arrays, batch: Batch, wanted: Wanted
    ) -> tuple[Arrays, Arrays]:
        if max(wanted) >= len(self.results):  # checkpoints are wanted only by a first derivative
            return super().jvp(operands, tangents, batch, wanted)
        moving = present(tangents)
        if moving not in self._tangents:
            self._tangents[moving] = _Tangent(self, moving)
        outputs = self(*operands, batch=batch)
        known = (*operands[:-2], *outputs[len(self.results) :])
        derivatives = self._tangents[moving](*known, *(tangents[i] for i in moving), batch=batch)
        derivatives += [None] * (len(self.results) - len(self.states))
        return [outputs[i] for i in wanted], [derivatives[i] for i in wanted]

    @property
    def derivative_backend(self) -> Backend | None:
        return "xla" if self.backend == "xla" else self._requested_backend

    def steps_of(self, operands: Sequence[Any], moving: Sequence[int]) -> tuple[StepsOf, Arrays]:
        """The steps as a function of the `moving` operands, and the values of those."""

        def steps(values: list[jax.Array]) -> Steps:
            replaced = dict(zip(moving, values, strict=True))
            return self.rebuild([replaced.get(i, x) for i, x in enumerate(operands)])

        return steps, [operands[i] for i in moving]


class Log(Program):
    """Takes the operands and a bookmark. Gives a table of states, their count and a bookmark."""

    def __init__(self, forward: Forward):
        self._forward, inputs = forward, forward.inputs[:-1]
        self.state_structure = jax.tree.structure(forward.rebuild(forward.operands).start.result[0])
        super().__init__(inputs, jax.eval_shape(self.compute, *inputs), forward.derivative_backend)

    def compute(self, *inputs: jax.Array) -> Arrays:
        return jax.tree.leaves(passes.logging_pass(self._forward.rebuild(inputs[:-1]), inputs[-1]))


class _Tangent(Program):
    """Takes the operands, the checkpoints (for its transpose) and the `moving` tangents."""

    def __init__(self, forward: Forward, moving: tuple[int, ...]):
        self.forward, self.moving = forward, moving
        self.known = [*forward.operands, *forward.checkpoints]
        self._adjoints: dict[tuple[int, ...], _Adjoint] = {}
        inputs = [*self.known, *(forward.inputs[i] for i in moving)]
        super().__init__(inputs, forward.states, forward.derivative_backend)

    def compute(self, *arguments: jax.Array) -> Arrays:
        operands, tangents = arguments[: len(self.forward.operands)], arguments[len(self.known) :]
        steps_of, moving = self.forward.steps_of(operands, self.moving)
        return jax.tree.leaves(passes.tangent_pass(steps_of, moving, list(tangents)))

    def transpose(self, operands: Arrays, cotangents: Arrays, batch: Batch) -> Arrays:
        known, seeded = operands[: len(self.known)], present(cotangents)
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
        # The targets are the last operand. Their cotangent is a table, not a running sum.
        operands, backend = tangent.forward.operands, tangent.forward.derivative_backend
        self._summed = [i for i in tangent.moving if i != len(operands) - 1]
        count = sum(
            operands[i].size for i in self._summed if max(operands[i].shape, default=0) <= LONG_AXIS
        )
        self._leaves_kernel = (
            backend is None and count > MAX_NATIVE_SUMS and not tangent.forward.has_rows
        )
        if self._leaves_kernel:
            warnings.warn(
                f"A gradient for {count} numbers runs on XLA, which is slower.", stacklevel=1
            )
        super().__init__(inputs, outputs, "xla" if self._leaves_kernel else backend)

    def compute(self, *arguments: jax.Array) -> Arrays:
        forward, known = self._tangent.forward, len(self._tangent.known)
        operands = arguments[: len(forward.operands)]
        stored = arguments[len(operands) : known]
        seeds = dict(zip(self._seeded, arguments[known:], strict=True))
        checkpoints = jax.tree.unflatten(forward.checkpoint_structure, stored)
        if self._leaves_kernel:  # XLA rounds differently, so it cannot replay the kernel's steps
            steps = forward.rebuild(operands)
            checkpoints = passes.forward_pass(steps, forward.opening_bookmark, np.inf)[-1]
        sums, targets = passes.adjoint_pass(
            *forward.steps_of(operands, self._summed),
            checkpoints,
            [seeds.get(i) for i in range(len(forward.states))],
        )
        return [*sums, targets][: len(self.outputs)]
