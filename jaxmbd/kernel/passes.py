"""The passes over a run, in plain JAX: forward, tangent and adjoint, and one that logs each step.

The adjoint pass replays the run from checkpoints, one tape's length at a time, and walks each tape
backwards. A gap between checkpoints that is longer than the tape is halved until it fits, so
memory does not depend on the number of steps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import partial_eval

from jaxmbd.kernel.recurrence import Cursor, Steps
from jaxmbd.kernel.tables import (
    choose,
    empty_tables,
    fill_with_nan,
    read_row,
    while_with_tables,
    write_row,
)

TAPE_LENGTH = 2048
_TAPE_ENTRIES = 2**25  # numbers of state, which shortens the tape of a large model
# The first checkpoints are one tape apart, so 786,432 steps need a single replay. Each later gap
# is a sixteenth of the run so far, which makes the rest last for 10^9 steps.
EVEN_CHECKPOINTS, CHECKPOINTS, LATE_GAP_DIVISOR = 384, 512, 16
_MAX_HALVINGS = 48

# Steps as a function of the operands that are differentiated.
StepsOf = Callable[[list[jax.Array]], Steps]


def _tape_length(steps: Steps) -> int:
    entries = sum(leaf.size for leaf in jax.tree.leaves(steps.start.result[0]))
    return max(min(TAPE_LENGTH, _TAPE_ENTRIES // max(entries, 1)), 16)


class Checkpoints(NamedTuple):
    cursors: Cursor  # stacked
    used: jax.Array
    attempts: jax.Array  # of the whole run
    finished: jax.Array

    @classmethod
    def empty(cls, steps: Steps) -> "Checkpoints":
        cursor = steps.begin(*steps.start.result)
        return cls(empty_tables(CHECKPOINTS, cursor), jnp.int64(0), jnp.int64(0), jnp.bool_(False))


def forward_pass(steps: Steps, bookmark: Any, attempts: Any) -> tuple[Any, ...]:
    """The samples at the targets, the last memory, the summary, a bookmark and the checkpoints.

    It goes on from `bookmark` and pauses after `attempts`, filling only the rows in between.
    Checkpoints that nobody wants cost nothing, since both compilers drop dead code.
    """
    cursor = steps.resume(bookmark)
    pause = cursor.attempts + attempts
    samples = _first_row(steps, cursor.state[0])

    def body(carry: Any, tables: Any, active: jax.Array) -> Any:
        (cursor, used, due), (samples, cursors) = carry, tables
        is_due = (cursor.attempts == due) & (used < CHECKPOINTS)
        cursors = write_row(cursors, used, cursor, active & is_due)
        gap = jnp.where(
            used < EVEN_CHECKPOINTS, _tape_length(steps), lax.div(due, LATE_GAP_DIVISOR)
        )
        used, due = used + is_due, jnp.where(is_due, due + gap, due)
        after, attempt = steps.take(cursor)
        samples = write_row(samples, cursor.row, after.state[0], active & attempt.arrives)
        return (after, used, due), (samples, cursors)

    (cursor, used, _), (samples, cursors) = while_with_tables(
        lambda carry: steps.is_running(carry[0]) & (carry[0].attempts < pause),
        body,
        (cursor, jnp.int64(0), jnp.int64(0)),
        (samples, Checkpoints.empty(steps).cursors),
    )
    summary = steps.conclude(cursor.state, cursor.control, steps.target(cursor.row))
    checkpoints = Checkpoints(cursors, used, cursor.attempts, cursor.alive)
    samples, memory = _void_after_failure(samples, cursor.state[1], cursor)
    return samples, memory, summary, steps.bookmark(cursor), checkpoints


def logging_pass(steps: Steps, bookmark: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
    """The next tape's length of states, the first included; their count; and a bookmark."""

    def body(carry: Any, states: Any, active: jax.Array) -> Any:
        (cursor, attempt), count = steps.take(carry[0]), carry[1]
        states = write_row(states, count, cursor.state, active & attempt.moves)
        return (cursor, count + attempt.moves), states

    cursor = steps.resume(bookmark)
    (cursor, count), states = while_with_tables(
        lambda carry: steps.is_running(carry[0]) & (carry[1] < _tape_length(steps)),
        body,
        (cursor, jnp.where(cursor.attempts == 0, 1, 0).astype(jnp.int64)),
        write_row(empty_tables(_tape_length(steps), cursor.state), 0, cursor.state, when=True),
    )
    return states, count, steps.bookmark(cursor)


def tangent_pass(steps_of: StepsOf, moving: list[Any], tangents: list[Any]) -> tuple[Any, Any]:
    """The tangents of the samples and of the last memory."""
    steps = steps_of(moving)

    def start(moving: list[Any]) -> Any:
        state, *rest = steps_of(moving).start()
        return state, rest

    state, tangent, rest = jax.jvp(start, (moving,), (tangents,), has_aux=True)

    def body(carry: Any, samples: Any, active: jax.Array) -> Any:
        cursor, tangent = carry
        after, attempt = steps.take(cursor)

        def advance(moving: list[Any], state: Any) -> Any:
            steps = steps_of(moving)
            return steps.advance(state, attempt.choice, steps.target(cursor.row))

        tangent = lax.cond(
            attempt.moves,
            lambda: jax.jvp(advance, (moving, cursor.state), (tangents, tangent))[1],
            lambda: tangent,
        )
        samples = write_row(samples, cursor.row, tangent[0], active & attempt.arrives)
        return (after, tangent), samples

    (cursor, tangent), samples = while_with_tables(
        lambda carry: steps.is_running(carry[0]),
        body,
        (steps.begin(state, *rest), tangent),
        _first_row(steps, tangent[0]),
    )
    return _void_after_failure(samples, tangent[1], cursor)


class _Entry(NamedTuple):
    """One attempt on the tape."""

    state: Any
    choice: Any
    row: jax.Array
    moves: jax.Array
    arrives: jax.Array


class _Adjoint(NamedTuple):
    """Cotangents. A leaf of the state that cannot affect the result has None."""

    state: list[Any]
    moving: list[jax.Array]
    target: jax.Array


def adjoint_pass(
    steps_of: StepsOf, moving: list[Any], checkpoints: Checkpoints, seeds: list[Any]
) -> tuple[list[jax.Array], jax.Array]:
    """The cotangents of `moving` and of the targets; NaN if the run failed.

    `seeds` holds those of the leaves of the samples, then of the last memory, with None for zero.
    """
    steps = steps_of(moving)
    example = steps.start.result[0]
    sample_leaves = len(jax.tree.leaves(example[0]))
    sample_seeds, memory_seeds = seeds[:sample_leaves], seeds[sample_leaves:]
    matters = _leaves_that_matter(steps, [seed is not None for seed in seeds])

    def kept(state: Any) -> list[Any]:
        pairs = zip(jax.tree.leaves(state), matters, strict=True)
        return [leaf if keep else None for leaf, keep in pairs]

    def seeded(cotangents: list[Any], seeds: list[Any]) -> list[Any]:
        added = [
            c if seed is None else c + seed for c, seed in zip(cotangents, seeds, strict=False)
        ]
        return added + cotangents[len(seeds) :]

    def step_back(entry: _Entry, adjoint: _Adjoint) -> _Adjoint:
        adjoint = lax.cond(
            entry.arrives,
            lambda: adjoint._replace(
                state=seeded(adjoint.state, read_row(sample_seeds, entry.row)),
                target=jnp.zeros(()),
            ),
            lambda: adjoint,
        )

        def advance(state: Any, moving: list[Any], target: jax.Array) -> Any:
            return kept(steps_of(moving).advance(state, entry.choice, target))

        def pull_back() -> _Adjoint:
            pull = jax.vjp(advance, entry.state, moving, steps.target(entry.row))[1]
            state, shares, target = pull(adjoint.state)
            return _Adjoint(kept(state), _sum(adjoint.moving, shares), adjoint.target + target)

        return lax.cond(entry.moves, pull_back, lambda: adjoint)

    blank = jnp.where(checkpoints.finished, 0.0, jnp.nan)
    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), example)
    adjoint = _Adjoint(
        seeded(kept(zeros), [None] * sample_leaves + memory_seeds),
        [jnp.full_like(operand, blank) for operand in moving],
        blank,
    )
    targets = fill_with_nan(_first_row(steps, blank), jnp.where(blank == 0, len(steps.targets), 0))
    adjoint, targets = _walk_backwards(steps, checkpoints, step_back, adjoint, targets)
    pull = jax.vjp(lambda moving: kept(steps_of(moving).start()[0]), moving)[1]
    (shares,) = pull(seeded(adjoint.state, read_row(sample_seeds, 0)))
    return _sum(adjoint.moving, shares), targets


def _walk_backwards(
    steps: Steps,
    checkpoints: Checkpoints,
    step_back: Callable[[_Entry, _Adjoint], _Adjoint],
    adjoint: _Adjoint,
    targets: jax.Array,
) -> tuple[_Adjoint, jax.Array]:
    """Apply `step_back` to every attempt of the run, last first."""

    def replay(cursor: Cursor, stop: jax.Array, tape: _Entry) -> tuple[Cursor, _Entry]:
        def body(current: Cursor, tape: _Entry, active: jax.Array) -> Any:
            after, attempt = steps.take(current)
            entry = _Entry(
                current.state, attempt.choice, current.row, attempt.moves, attempt.arrives
            )
            return after, write_row(tape, current.attempts - cursor.attempts, entry, active)

        return while_with_tables(lambda current: current.attempts < stop, body, cursor, tape)

    def unwind(length: jax.Array, tape: _Entry, adjoint: _Adjoint, targets: jax.Array) -> Any:
        def body(carry: Any, targets: jax.Array, active: jax.Array) -> Any:
            entry = read_row(tape, carry[0] - 1)
            adjoint = step_back(entry, carry[1])
            return (carry[0] - 1, adjoint), write_row(targets, entry.row, adjoint.target, active)

        (_, adjoint), targets = while_with_tables(
            lambda carry: carry[0] > 0, body, (length, adjoint), targets
        )
        return adjoint, targets

    def reverse_or_halve(carry: Any, tables: Any, active: jax.Array) -> Any:
        (end, used, halvings, adjoint), (halfway, tape, targets) = carry, tables
        cursor = choose(
            halvings > 0, read_row(halfway, halvings - 1), read_row(checkpoints.cursors, used - 1)
        )
        length = jnp.where(active, end - cursor.attempts, 0)
        fits = length <= _tape_length(steps)
        stop = cursor.attempts + jnp.where(fits, length, lax.div(length, 2))
        reached, tape = replay(cursor, stop, tape)
        halfway = write_row(halfway, halvings, reached, ~fits)
        adjoint, targets = unwind(jnp.where(fits, length, 0), tape, adjoint, targets)
        end, used = jnp.where(fits, cursor.attempts, end), used - (fits & (halvings == 0))
        halvings = jnp.where(fits, jnp.maximum(halvings - 1, 0), halvings + 1)
        return (end, used, halvings, adjoint), (halfway, tape, targets)

    cursor, attempt = jax.eval_shape(read_row, checkpoints.cursors, 0), steps.attempt.result
    entry = _Entry(cursor.state, attempt.choice, cursor.row, attempt.moves, attempt.arrives)
    end = jnp.where(checkpoints.finished, checkpoints.attempts, 0)
    (_, _, _, adjoint), (_, _, targets) = while_with_tables(
        lambda carry: carry[0] > 0,
        reverse_or_halve,
        (end, checkpoints.used, jnp.int64(0), adjoint),
        (empty_tables(_MAX_HALVINGS, cursor), empty_tables(_tape_length(steps), entry), targets),
    )
    return adjoint, targets


def _leaves_that_matter(steps: Steps, seeded: list[bool]) -> list[bool]:
    """Which leaves of the state can affect the `seeded` ones, after any number of steps."""
    matters = seeded
    while True:
        code = steps.advance.code
        used = partial_eval.dce_jaxpr(code.jaxpr, matters)[1][len(code.constants) :]
        grown = [a or b for a, b in zip(matters, used, strict=False)]  # the state comes first
        if grown == matters:
            return matters
        matters = grown


def _sum(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


def _first_row(steps: Steps, sample: Any) -> Any:
    return write_row(empty_tables(len(steps.targets), sample), 0, sample, when=True)


def _void_after_failure(samples: Any, memory: Any, last: Cursor) -> tuple[Any, Any]:
    first_void = jnp.where(last.attempts > 0, last.row, 0)
    rows = len(jax.tree.leaves(samples)[0])
    memory = jax.tree.map(lambda leaf: jnp.where(last.alive, leaf, jnp.nan), memory)
    return fill_with_nan(samples, jnp.where(last.alive, rows, first_void)), memory
