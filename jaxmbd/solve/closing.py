"""Closing the joints of a large model, at linear cost.

The bodies first slide, with their angles as given, which closes any tree of hinges exactly. What
is still open is closed by the least turning and sliding, along directions that are fixed at that
point. The result is then an isolated root, and has an exact derivative.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array, join
from jaxmbd.solve.matrices import Matrix, constrained, matrix_from, times
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import CONSTRAINTS, POSITIONS, STARTS, VELOCITIES
from jaxmbd.system.patches import by_patch

MAX_ITERATIONS = 60
_MAX_TURN = 0.5  # radians an iteration, so that a loop closes on the branch nearest to the guess


def limited(step: Array, system: System, scales: Scales) -> tuple[Array, Array]:
    """The share of a Newton step to take, and whether it is large enough to go on."""
    turn = jnp.max(jnp.abs(step) * system.is_angular)
    return 1 / jnp.maximum(turn / _MAX_TURN, 1), jnp.max(
        jnp.abs(step) * scales.levers
    ) > 1e-9 * scales.size


def open_by(system: System, position: Array, is_fresh: bool, play: Any = None) -> Array:
    """The joints' errors; at a fresh start, then how far each loose joint is from its `play`."""
    errors = system.position_errors(position, jnp.zeros(()))
    if not is_fresh:
        return errors
    starts = system.start_errors(position)
    return join([errors, starts if play is None else starts - play])


def closed_position(
    system: System, scales: Scales, guess: Array, is_fresh: bool, play: Any
) -> Array:
    still, rows = jnp.zeros(len(scales.metric)), (CONSTRAINTS, STARTS)[: 1 + is_fresh]
    # Heavy enough that a long loop bends as a whole, and not just beside the gap.
    metric = jnp.where(system.is_angular, (len(system.model.bodies) * scales.size) ** 2, 1.0)

    def jacobian(system: System, start: Array, shift: Array, may_turn: bool = True) -> Matrix:
        def of_patch(patch: System, start: Array, shift: Array) -> Array:
            whole = jax.jacfwd(lambda by: open_by(patch, patch.displaced(start, by), is_fresh))(
                shift
            )
            return whole if may_turn else whole * ~patch.is_angular

        entries = by_patch(system, of_patch, (POSITIONS, VELOCITIES), start, shift)
        return matrix_from(system, entries, rows, (VELOCITIES,))

    if is_fresh:
        slide = constrained(None, jacobian(system, guess, still, may_turn=False), metric)
        guess = system.displaced(guess, slide(still, -open_by(system, guess, is_fresh, play))[0])
    directions = jacobian(system, guess, still)

    def newton_step(given: Any, shift: Array, multipliers: Array) -> tuple[Array, Array]:
        system, guess, play, directions = given
        slopes = lax.stop_gradient((jacobian(system, guess, shift), directions))
        errors = open_by(system, system.displaced(guess, shift), is_fresh, play)
        pull = metric * shift + times(directions.T, multipliers)
        return constrained(None, slopes[0], metric, slopes[1])(-pull, -errors)

    given = (system, guess, play, directions)
    frozen = lax.stop_gradient(given)

    def iterate(carry: Any) -> Any:
        shift, multipliers, _, count = carry
        step, change = newton_step(frozen, shift, multipliers)
        share, is_moving = limited(step, system, scales)
        return shift + share * step, multipliers + share * change, is_moving, count + 1

    shift, multipliers, *_ = lax.while_loop(
        lambda carry: carry[2] & (carry[3] < MAX_ITERATIONS),
        iterate,
        (still, jnp.zeros(directions.shape[0]), True, 0),
    )
    last_step = newton_step(given, shift, multipliers)[0]
    return system.displaced(guess, shift + (last_step - lax.stop_gradient(last_step)))
