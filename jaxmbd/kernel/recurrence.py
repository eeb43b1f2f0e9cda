"""What a time loop repeats, in the form that its forward and reverse passes share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxmbd.kernel.tables import choose
from jaxmbd.kernel.tracing import Traced, trace


class Attempt(NamedTuple):
    """What one try at a step decided."""

    choice: Any  # what `advance` needs, such as a step size and a converged root
    control: Any
    moves: jax.Array  # whether to advance the state
    arrives: jax.Array  # whether the state then stands at the target
    alive: jax.Array  # false ends the run early


class Recurrence(Protocol):
    """A state that steps towards each of a list of targets in turn.

    The state is a pair of float pytrees ``(sample, memory)``; `sample` is recorded at each target.
    Only `start` and `advance` are differentiated, so the control and the choices carry no
    derivative, and `attempt` may iterate as it likes.
    """

    def start(self) -> tuple[Any, Any, jax.Array]:
        """The state at the first target, the control, and whether the run can go on."""

    def attempt(self, state: Any, control: Any, target: jax.Array) -> Attempt: ...

    def advance(self, state: Any, choice: Any, target: jax.Array) -> Any: ...

    def conclude(self, state: Any, control: Any, target: jax.Array) -> Any:
        """A small summary of the finished run, without derivatives."""


class Cursor(NamedTuple):
    """Everything needed to carry on from one point of a run."""

    state: Any
    control: Any
    row: jax.Array  # the target that is being approached
    attempts: jax.Array
    alive: jax.Array


class Steps(NamedTuple):
    """A traced `Recurrence`, and its targets."""

    start: Traced
    attempt: Traced
    advance: Traced
    conclude: Traced
    targets: jax.Array

    def begin(self, state: Any, control: Any, alive: jax.Array) -> Cursor:
        return Cursor(state, control, jnp.int64(1), jnp.int64(0), alive)

    def bookmark(self, cursor: Cursor) -> jax.Array:
        """A cursor as one flat array, which is cheaper to pass in and out than its leaves."""
        return ravel_pytree((self.is_running(cursor), cursor.row, cursor))[0]

    def resume(self, bookmark: jax.Array) -> Cursor:
        """Where a paused run stands. A bookmark of zeros gives the start."""
        first = self.begin(*self.start())
        is_paused, _, cursor = ravel_pytree((first.alive, first.row, first))[1](bookmark)
        return choose(is_paused, cursor, first)

    def is_running(self, cursor: Cursor) -> jax.Array:
        return cursor.alive & (cursor.row < len(self.targets))

    def target(self, row: jax.Array) -> jax.Array:
        return lax.dynamic_index_in_dim(self.targets, row, 0, False, allow_negative_indices=False)

    def take(self, cursor: Cursor) -> tuple[Cursor, Attempt]:
        target = self.target(cursor.row)
        attempt = self.attempt(cursor.state, cursor.control, target)
        state = lax.cond(
            attempt.moves,
            lambda: self.advance(cursor.state, attempt.choice, target),
            lambda: cursor.state,
        )
        row = cursor.row + attempt.arrives
        return Cursor(state, attempt.control, row, cursor.attempts + 1, attempt.alive), attempt


def read_bookmark(bookmark: jax.Array) -> tuple[bool, int]:
    """Whether the run is only paused, and the first row that it has not filled."""
    is_paused, row = np.asarray(bookmark)[:2]
    return bool(is_paused), int(row)


Rebuild = Callable[[Sequence[Any]], Steps]


def trace_steps(recurrence: Recurrence, targets: jax.Array) -> tuple[list[jax.Array], Rebuild]:
    """All that `recurrence` closes over, then `targets`; and the way back from these to `Steps`."""
    start = trace(recurrence.start)
    state, control, _ = start.result
    target = jax.ShapeDtypeStruct((), targets.dtype)
    attempt = trace(recurrence.attempt, state, control, target)
    advance = trace(recurrence.advance, state, attempt.result.choice, target)
    conclude = trace(recurrence.conclude, state, control, target)
    captured, structure = jax.tree.flatten((start, attempt, advance, conclude))
    distinct = {id(value): value for value in captured}
    numbers = {key: number for number, key in enumerate(distinct)}
    places = [numbers[id(value)] for value in captured]

    def rebuild(operands: Sequence[Any]) -> Steps:
        start, attempt, advance, conclude = jax.tree.unflatten(
            structure, [operands[i] for i in places]
        )
        return Steps(start, attempt, advance, conclude, operands[-1])

    return [*distinct.values(), targets], rebuild
