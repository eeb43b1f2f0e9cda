"""A JAX primitive that runs a jaxpr on the native kernel, or on XLA where that is not possible.

`vmap` does not rewrite the jaxpr. It adds a batch axis to the primitive, and the runs along it go
to SIMD lanes and threads. Every operand has one leading axis for each batch axis, of length 1
where the runs share it.
"""

import abc
import functools
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir, partial_eval

from jaxmbd.kernel.flow import Procedure
from jaxmbd.kernel.fold import fold
from jaxmbd.kernel.graph import UnsupportedError
from jaxmbd.kernel.machine import Kernel, simd_lanes
from jaxmbd.kernel.tracing import collection_paused, without_dead_code

Backend = Literal["native", "xla"]
Batch = tuple[int, ...]
Wanted = tuple[int, ...]  # the numbers of some outputs
Arrays = list[Any]  # among derivatives, None stands for zero


class Program(abc.ABC):
    """A function from arrays to a list of arrays, which is traced and compiled when first needed.

    With `backend=None` it runs natively on a CPU if it can.
    """

    reported: Sequence[int] = ()  # the outputs that `report` receives
    drops_outputs = True  # if not, one kernel serves every caller

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], backend: Backend | None):
        self.inputs, self.outputs, self._requested_backend = inputs, outputs, backend
        self._kernels: dict[tuple[Wanted, int], Kernel] = {}

    @abc.abstractmethod
    def compute(self, *operands: jax.Array) -> Arrays:
        """The outputs of one run, in plain JAX."""

    def __call__(self, *operands: Any, batch: Batch = (), wanted: Wanted | None = None) -> Arrays:
        wanted = tuple(range(len(self.outputs))) if wanted is None else wanted
        return list(_program_p.bind(*operands, program=self, batch=batch, wanted=wanted))

    def __repr__(self) -> str:
        return type(self).__name__

    def jvp(
        self, operands: Arrays, tangents: Arrays, batch: Batch, wanted: Wanted
    ) -> tuple[Arrays, Arrays]:
        """The `wanted` outputs and their tangents."""
        raise NotImplementedError(
            "jaxmbd gives first derivatives only. For curvature, use a Gauss-Newton "
            "matrix from jax.jacfwd, or differences of jax.grad."
        )

    def transpose(self, operands: Arrays, cotangents: Arrays, batch: Batch) -> Arrays:
        """Cotangents of the operands that the program is linear in, which are given as None."""
        raise NotImplementedError(f"{self} is not linear.")

    def report(self, *outputs: np.ndarray) -> None:  # noqa: B027
        """Called on the host after each native call. It must not call JAX."""

    @property
    def backend(self) -> Backend:
        return "xla" if self._procedure is None else "native"

    @property
    def has_rows(self) -> bool:
        return self._procedure is not None and self._procedure.has_rows

    @functools.cached_property
    @collection_paused()
    def jaxpr(self) -> ClosedJaxpr:
        closed = jax.make_jaxpr(self.compute)(*self.inputs)
        return ClosedJaxpr(without_dead_code(closed.jaxpr), closed.consts)

    @functools.cached_property
    @collection_paused()
    def _procedure(self) -> Procedure | None:
        requested = self._requested_backend
        if requested == "xla" or (requested is None and jax.default_backend() != "cpu"):
            return None
        try:
            return fold(self.jaxpr)
        except UnsupportedError as error:
            message = f"The native kernel does not support {error}."
            if requested == "native":
                raise UnsupportedError(message) from None
            warnings.warn(f"{message} Running on XLA, which is slower.", stacklevel=1)
            return None

    @collection_paused()
    def kernel(self, wanted: Wanted, lanes: int) -> Kernel:
        assert self._procedure is not None
        if (wanted, lanes) not in self._kernels:
            self._kernels[wanted, lanes] = Kernel(self._procedure, wanted, lanes)
        return self._kernels[wanted, lanes]


def present(arrays: Arrays) -> Wanted:
    """The numbers of the derivatives that are not zero."""
    return tuple(i for i, array in enumerate(arrays) if array is not None)


_program_p = Primitive("jaxmbd_program")
_program_p.multiple_results = True


def _result_kinds(*_: Any, program: Program, batch: Batch, wanted: Wanted) -> list[Any]:
    kinds = program.outputs
    return [jax.core.ShapedArray(batch + kinds[i].shape, kinds[i].dtype) for i in wanted]


_bind_compiled = jax.jit(_program_p.bind, static_argnames=("program", "batch", "wanted"))


def _run_eagerly(*operands: Any, **parameters: Any) -> Arrays:
    with jax.disable_jit(False):
        return list(_bind_compiled(*operands, **parameters))


def _run_on_xla(*operands: Any, program: Program, batch: Batch, wanted: Wanted) -> Arrays:
    if not batch:
        results = jaxpr_as_fun(program.jaxpr)(*operands)
        return [results[i] for i in wanted]
    inner = functools.partial(_run_on_xla, program=program, batch=batch[1:], wanted=wanted)
    axes = [0 if len(x) == batch[0] else None for x in operands]
    arguments = [x[0] if axis is None else x for x, axis in zip(operands, axes, strict=True)]
    return jax.vmap(inner, tuple(axes), axis_size=batch[0])(*arguments)


def _run_on_cpu(*operands: Any, program: Program, batch: Batch, wanted: Wanted) -> Arrays:
    if program.backend == "xla":
        return _run_on_xla(*operands, program=program, batch=batch, wanted=wanted)
    # Compiled here, while lowering: a callback that reaches back into JAX can deadlock.
    # Lanes would turn every access to a long array into a gather, so such runs only share threads.
    kernel = program.kernel(
        wanted, 1 if math.prod(batch) == 1 or program.has_rows else simd_lanes()
    )

    def callback(context: Any, output_buffers: Any, *input_buffers: Any) -> None:
        outputs = [*map(np.asarray, output_buffers)]
        kernel([*map(np.asarray, input_buffers), *outputs], batch)
        program.report(*(outputs[wanted.index(i)] for i in program.reported))

    kinds = _result_kinds(program=program, batch=batch, wanted=wanted)
    return list(buffer_callback(callback, kinds)(*operands))


def _add_batch_axis(operands: Arrays, axes: Any, *, batch: Batch, **parameters: Any) -> Any:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    moved = [
        jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs
    ]
    results = _program_p.bind(*moved, batch=(size, *batch), **parameters)
    return results, [0] * len(results)


def _none_if_zero(derivative: Any) -> Any:
    return None if isinstance(derivative, ad.Zero) else derivative


def _jvp(
    operands: Arrays, tangents: Arrays, *, program: Program, batch: Batch, wanted: Wanted
) -> Any:
    results, derivatives = program.jvp(
        list(operands), [*map(_none_if_zero, tangents)], batch, wanted
    )
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if derivative is None else derivative
        for result, derivative in zip(results, derivatives, strict=True)
    ]


def _transpose(
    cotangents: Any, *operands: Any, program: Program, batch: Batch, wanted: Wanted
) -> Any:
    by_output = dict(zip(wanted, map(_none_if_zero, cotangents), strict=True))
    results = program.transpose(
        [None if ad.is_undefined_primal(x) else x for x in operands],
        [by_output.get(i) for i in range(len(program.outputs))],
        batch,
    )

    def summed_where_shared(result: Any, operand: Any) -> Any:
        if result is None or not ad.is_undefined_primal(operand):
            return None
        shared = [axis for axis, size in enumerate(batch) if operand.aval.shape[axis] != size]
        return jnp.sum(result, shared, keepdims=True)

    return [*map(summed_where_shared, results, operands)]


def _drop_unused_outputs(used: list[bool], *context: Any) -> Any:
    """An output that nothing reads is neither computed nor given memory."""
    equation = context[-1]  # JAX 0.12 passes the live inputs before it
    if not any(used):
        return [False] * len(equation.invars), None
    program, wanted = equation.params["program"], equation.params["wanted"]
    if not program.drops_outputs:
        return [True] * len(equation.invars), equation
    kept = [is_used or i in program.reported for i, is_used in zip(wanted, used, strict=True)]
    return [True] * len(equation.invars), equation.replace(
        outvars=[*itertools.compress(equation.outvars, kept)],
        params=equation.params | {"wanted": tuple(itertools.compress(wanted, kept))},
    )


_program_p.def_abstract_eval(_result_kinds)
_program_p.def_impl(_run_eagerly)
mlir.register_lowering(_program_p, mlir.lower_fun(_run_on_xla, multiple_results=True))
mlir.register_lowering(_program_p, mlir.lower_fun(_run_on_cpu, multiple_results=True), "cpu")
batching.primitive_batchers[_program_p] = _add_batch_axis
ad.primitive_jvps[_program_p] = _jvp
ad.primitive_transposes[_program_p] = _transpose
partial_eval.dce_rules[_program_p] = _drop_unused_outputs
