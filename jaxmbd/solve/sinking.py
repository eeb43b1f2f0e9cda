"""The rest position of a mechanism, by going downhill with dense matrices."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array, dot, length
from jaxmbd.kernel.tables import choose
from jaxmbd.solve.rest import Found, Rest, assembled
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

_MAX_ITERATIONS = 2000
_MAX_TURN = 0.2  # radians an iteration, so that a loop stays on its branch
_CLOSING_ITERATIONS = 8
_STIFF = 100  # times the stiffness that the trusted radius stands for
_BALANCE = 1e-8  # the share of the largest force that may be left over
_NEUTRAL = 1e-14  # a force or stiffness below this share of the largest is rounding


class _Search(NamedTuple):
    position: Array
    radius: Array  # the furthest that the next step may go
    is_balanced: Any
    is_moving: Any
    iterations: Any


def sunk_to_rest(system: System, earlier: Motion | None) -> Found:
    placed, gaps = assembled(system, earlier)
    search = _sink(lax.stop_gradient(placed), Scales.of(system))
    rest = _with_derivative(placed, search.position)
    leftover, multipliers, _ = rest.balance()
    leftover = jnp.where(search.is_balanced & ~search.is_moving, 0.0, jnp.abs(leftover))
    return Found(rest.motion(multipliers), gaps, leftover, jnp.array(jnp.inf), search.iterations)


def _sink(rest: Rest, scales: Scales) -> _Search:
    """Newton's method within a trusted radius, with every stiffness taken as positive.

    So it goes downhill, and through free flight, where there is no stiffness at all.
    """

    def iterate(search: _Search) -> _Search:
        here = rest._replace(position=search.position)
        force, multipliers, largest = here.balance()
        freedom, rounding = here.freedom(), scales.rounding(search.position)
        stiffnesses, axes = jnp.linalg.eigh(freedom @ here.stiffness(multipliers) @ freedom)
        shares, noise = force @ axes, jnp.abs(stiffnesses) * rounding
        is_balanced = jnp.all(jnp.abs(shares) <= _BALANCE * largest + 100 * noise)
        shares = jnp.where(jnp.abs(shares) > _NEUTRAL * largest + noise / 8, shares, 0.0)
        firmness = jnp.abs(stiffnesses) + length(shares) / search.radius
        step = axes @ jnp.where(shares == 0, 0.0, shares / firmness)
        step /= jnp.maximum(
            jnp.max(jnp.abs(step) * rest.units * rest.system.is_angular) / _MAX_TURN, 1
        )

        # A straight step stretches whatever is stiff, such as a curved wall. Let that settle too.
        is_stiff = jnp.abs(stiffnesses) > _STIFF * length(shares) / search.radius
        compliances = jnp.where(
            is_stiff & (noise > _NEUTRAL * noise.max()), 1 / jnp.abs(stiffnesses), 0.0
        )

        def close(position: Array, _: None) -> tuple[Array, Any]:
            there = here._replace(position=position)
            force = there.balance()[0]
            shift = there.nearest(axes @ (compliances * (force @ axes)), there.errors())[0]
            return there.moved(shift).position, (position, force, length(shift))

        tried = lax.scan(close, here.moved(step).position, length=_CLOSING_ITERATIONS)[1]
        there, later_force = here._replace(position=tried[0][-1]), tried[1][-1]
        is_downhill = dot(force + later_force, step) > 0
        is_downhill &= tried[2].sum() <= length(step)  # or else the settling has run away
        is_good = is_downhill & jnp.all(scales.is_closed(there.errors(), 1e-10))
        radius = jnp.where(
            is_good, jnp.minimum(2 * search.radius, 1e3 * scales.size), length(step) / 4
        )
        is_moving = length(step) > rounding
        position = choose(is_good, there.position, search.position)
        return _Search(position, radius, is_balanced, is_moving, search.iterations + 1)

    return lax.while_loop(
        lambda search: search.is_moving & (search.iterations < _MAX_ITERATIONS),
        iterate,
        _Search(rest.position, scales.resolution / 10, False, True, 0),
    )


def _with_derivative(placed: Rest, position: Array) -> Rest:
    """By the implicit function theorem: the derivative of one more Newton step.

    Along a direction without stiffness, the rest position moves as the assembled one does.
    """
    frozen = lax.stop_gradient(placed._replace(position=position))
    multipliers, freedom = frozen.balance()[1], frozen.freedom()
    stiffness = frozen.stiffness(multipliers)
    drift = placed.position - lax.stop_gradient(placed.position)
    carried = frozen.system.velocity_along(lax.stop_gradient(placed.position), drift) / frozen.units
    rest = placed._replace(position=position).moved(carried)

    closing = frozen.nearest(jnp.zeros(len(freedom)), rest.errors())[0]
    resistance = rest.resistance(rest.motion(multipliers))[0] + stiffness @ closing
    compliance = jnp.linalg.pinv(freedom @ stiffness @ freedom, rtol=_NEUTRAL)
    step = closing - freedom @ compliance @ freedom @ resistance
    return rest.moved(step - lax.stop_gradient(step))
