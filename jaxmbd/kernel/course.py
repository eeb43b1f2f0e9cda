"""A traced time loop, and the ways to run it: at once, in chunks, or showing every step."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.kernel.march import Forward, Log
from jaxmbd.kernel.program import Backend
from jaxmbd.kernel.recurrence import Recurrence, read_bookmark, trace_steps
from jaxmbd.kernel.tracing import is_plain_call

_CHUNK_SECONDS = 0.25
# A run may turn slower as it goes, so a quick chunk is only so much evidence.
_MAX_CHUNK_GROWTH = 16


class March(NamedTuple):
    """The result of a run. After a failure, the later samples and the memory are NaN."""

    samples: Any  # stacked, one row for each target
    memory: Any  # at the last target
    summary: Any


class Course(eqx.Module):
    """The program of a recurrence, with the values that it closed over."""

    operands: list[jax.Array]
    program: Forward = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        recurrence: Recurrence,
        targets: jax.Array,
        *,
        backend: Backend | None = None,
        report: Callable[[Any], None] = lambda summary: None,
    ) -> "Course":
        """`report` is called on the host after each native call, with the batch's summaries."""
        operands, rebuild = trace_steps(recurrence, targets)
        return cls(operands, Forward(rebuild, operands, backend, report))

    @property
    def backend(self) -> Backend:
        return self.program.backend

    def run(self) -> March:
        """Step through all the targets."""
        if is_plain_call():
            return self._run_in_chunks()
        return _leg(self, self.program.opening_bookmark, np.float64(np.inf))[0]

    def _run_in_chunks(self) -> March:
        """Return to Python every so often, so that Ctrl-C is heard."""
        program, bookmark = self.program, self.program.opening_bookmark
        pieces: list[Any] = []
        first_row = 0
        while True:
            begun, attempts = time.perf_counter(), program.attempts_per_chunk
            with _hearing_ctrl_c():
                result, bookmark = _leg(self, bookmark, attempts)
                is_paused, row = read_bookmark(bookmark)
            if not (is_paused or pieces):
                return result
            rows = slice(first_row, row if is_paused else None)
            pieces.append(_copy_rows(result.samples, rows))
            if not is_paused:
                samples = jax.tree.map(lambda *parts: jnp.asarray(np.concatenate(parts)), *pieces)
                return result._replace(samples=samples)
            growth = min(_CHUNK_SECONDS / (time.perf_counter() - begun), _MAX_CHUNK_GROWTH)
            program.attempts_per_chunk, first_row = np.ceil(attempts * growth), row

    def states(self) -> Iterator[tuple[Any, int]]:
        """The state at the start and after every step, in equal tables, each with its row count."""
        log, bookmark, is_paused = self.program.log, self.program.opening_bookmark, True
        while is_paused:
            with _hearing_ctrl_c():
                *leaves, count, bookmark = _log_leg(log, bookmark, self.operands)
                is_paused, _ = read_bookmark(bookmark)
            yield jax.tree.unflatten(log.state_structure, leaves), int(count)


@contextlib.contextmanager
def _hearing_ctrl_c() -> Iterator[None]:
    """JAX turns whatever interrupts a callback into an error of its own."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        if "KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise


@jax.jit
def _leg(course: Course, bookmark: Any, attempts: Any) -> tuple[March, jax.Array]:
    program = course.program
    outputs = program(*course.operands, bookmark, attempts, wanted=program.results)
    *result, bookmark = jax.tree.unflatten(program.result_structure, outputs)
    return March(*result), bookmark


@jax.jit(static_argnums=0)
def _log_leg(log: Log, bookmark: Any, operands: list[jax.Array]) -> list[jax.Array]:
    return log(*operands, bookmark)


def _copy_rows(tables: Any, rows: slice) -> Any:
    return jax.tree.map(lambda table: np.asarray(table)[rows].copy(), tables)
