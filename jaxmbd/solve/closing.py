"""Closing the joints of a model, from a guess at its position."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot, join
from jaxmbd.kernel.derivatives import variation
from jaxmbd.solve.elimination import solve_constrained
from jaxmbd.solve.matrices import Matrix, constrained, matrix_from, times
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import CONSTRAINTS, POSITIONS, STARTS, VELOCITIES
from jaxmbd.system.patches import by_patch

_MAX_ITERATIONS = 60
_MAX_TURN = 0.5  # radians an iteration, so that a loop closes on the branch nearest to the guess
# A coordinate that moves under 1 % as far as the mechanism's free motion is no use for holding it.
_POOR_HOLD = 1e-4


def _limited(step: Array, system: System, scales: Scales) -> tuple[Array, Array]:
    """The share of a Newton step to take, and whether it is large enough to go on."""
    turn = jnp.max(jnp.abs(step) * system.is_angular)
    is_moving = jnp.max(jnp.abs(step) * scales.levers) > 1e-9 * scales.size
    return 1 / jnp.maximum(turn / _MAX_TURN, 1), is_moving


def _open_by(system: System, position: Array, is_fresh: bool, play: Any = None) -> Array:
    """The joints' errors; at a fresh start, then how far each loose joint is from its `play`."""
    errors = system.position_errors(position, jnp.zeros(()))
    if not is_fresh:
        return errors
    starts = system.start_errors(position)
    return join([errors, starts if play is None else starts - play])


def closed_in_stages(
    system: System, scales: Scales, guess: Array, is_fresh: bool, play: Any
) -> Array:
    """For a large model, at linear cost.

    The bodies first slide, with their angles as given, which closes any tree of hinges exactly.
    What is still open is closed by the least turning and sliding, along directions that are fixed
    at that point. The result is then an isolated root, and has an exact derivative.
    """
    still, rows = jnp.zeros(len(scales.metric)), (CONSTRAINTS, STARTS)[: 1 + is_fresh]
    # Heavy enough that a long loop bends as a whole, and not just beside the gap.
    metric = jnp.where(system.is_angular, (len(system.model.bodies) * scales.size) ** 2, 1.0)

    def jacobian(system: System, start: Array, shift: Array, may_turn: bool = True) -> Matrix:
        def of_patch(patch: System, start: Array, shift: Array) -> Array:
            whole = jax.jacfwd(lambda by: _open_by(patch, patch.displaced(start, by), is_fresh))(
                shift
            )
            return whole if may_turn else whole * ~patch.is_angular

        entries = by_patch(system, of_patch, (POSITIONS, VELOCITIES), start, shift)
        return matrix_from(system, entries, rows, (VELOCITIES,))

    if is_fresh:
        slide = constrained(None, jacobian(system, guess, still, may_turn=False), metric)
        guess = system.displaced(guess, slide(still, -_open_by(system, guess, is_fresh, play))[0])
    directions = jacobian(system, guess, still)

    def newton_step(given: Any, shift: Array, multipliers: Array) -> tuple[Array, Array]:
        system, guess, play, directions = given
        slopes = lax.stop_gradient((jacobian(system, guess, shift), directions))
        errors = _open_by(system, system.displaced(guess, shift), is_fresh, play)
        pull = metric * shift + times(directions.T, multipliers)
        return constrained(None, slopes[0], metric, slopes[1])(-pull, -errors)

    given = (system, guess, play, directions)
    frozen = lax.stop_gradient(given)

    def iterate(carry: Any) -> Any:
        shift, multipliers, _, count = carry
        step, change = newton_step(frozen, shift, multipliers)
        share, is_moving = _limited(step, system, scales)
        return shift + share * step, multipliers + share * change, is_moving, count + 1

    shift, multipliers, *_ = lax.while_loop(
        lambda carry: carry[2] & (carry[3] < _MAX_ITERATIONS),
        iterate,
        (still, jnp.zeros(directions.shape[0]), True, 0),
    )
    return system.displaced(guess, shift + variation(newton_step(given, shift, multipliers)[0]))


class _Search(NamedTuple):
    shift: Array  # from the guess
    is_held: Array  # which coordinates keep their guessed values
    is_moving: Any
    iterations: Any


def closed_by_priority(
    system: System, scales: Scales, guess: Array, is_fresh: bool, play: Any
) -> tuple[Array, Array]:
    """For a small model. Also which coordinates the joints leave free, and so keep their guess."""
    is_angular = system.is_angular
    metric = jnp.where(is_angular, scales.size**2, 1.0) * np.eye(len(is_angular))
    frozen = lax.stop_gradient((system, guess, play))

    def conditions(system: System, guess: Array, play: Any, shift: Array) -> Array:
        return _open_by(system, system.displaced(guess, shift), is_fresh, play)

    @jax.jit
    def linearised(shift: Array) -> tuple[Array, Array]:
        return jax.jacfwd(lambda by: (conditions(*frozen, by),) * 2, has_aux=True)(shift)

    def newton_step(jacobian: Array, errors: Array, shift: Array, is_held: Array) -> Array:
        back = jnp.where(is_held, -shift, 0.0)
        target = -errors - dot(jacobian, back)
        return back + solve_constrained(metric, jacobian * ~is_held, 0 * shift, target)[0]

    def iterate(search: _Search) -> _Search:
        jacobian, errors = linearised(search.shift)
        is_held = _free_coordinates(metric, jacobian, np.argsort(~is_angular, kind="stable"))
        step = newton_step(jacobian, errors, search.shift, is_held)
        share, is_moving = _limited(step, system, scales)
        return _Search(search.shift + share * step, is_held, is_moving, search.iterations + 1)

    shift, is_held, *_ = lax.while_loop(
        lambda search: search.is_moving & (search.iterations < _MAX_ITERATIONS),
        iterate,
        _Search(jnp.zeros(len(metric)), jnp.zeros(len(metric), bool), True, 0),
    )
    # The iterations carry no derivative. One more step gives it, by the implicit function theorem.
    errors = conditions(system, guess, play, shift)
    last_step = newton_step(linearised(shift)[0], errors, shift, is_held)
    return system.displaced(guess, shift + variation(last_step)), is_held


def _free_coordinates(metric: Array, jacobian: Array, preference: np.ndarray) -> Array:
    """One coordinate for each degree of freedom: hold each in turn if a push still moves it."""

    def hold_if_free(is_held: Array, index: Any) -> tuple[Array, None]:
        is_pushed = np.arange(len(metric)) == index
        push, closed = dot(metric, is_pushed), jnp.zeros(len(jacobian))
        motion, _ = solve_constrained(metric, jacobian * ~is_held, push, closed)
        return is_held | (is_pushed & (motion > _POOR_HOLD)), None

    return lax.scan(hold_if_free, jnp.zeros(len(metric), bool), preference)[0]
