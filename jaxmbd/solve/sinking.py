"""The rest position of a mechanism, by going downhill with dense matrices."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array, dot, length
from jaxmbd.kernel.native import native
from jaxmbd.solve.dense import NEUTRAL, linearised
from jaxmbd.solve.rest import Found, Rest, assembled
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import VELOCITIES, Motion

_MAX_ITERATIONS = 2000
_MAX_TURN = 0.2  # radians an iteration, so that a loop stays on its branch
_CLOSING_ITERATIONS = 8
_STIFF = 100  # times the stiffness that the trusted radius stands for
_BALANCE = 1e-8  # the share of the largest force that may be left over


class _Search(NamedTuple):
    position: Array
    multipliers: Array
    radius: Array  # the furthest that the next step may go
    rounding: Array  # the distance below which that position is noise
    is_moving: Any = True
    iterations: Any = 0


def sunk_to_rest(system: System, earlier: Motion | None) -> Found:
    """Newton's method within a trusted radius, with every stiffness taken as positive.

    So it goes downhill, and through free flight, where there is no stiffness at all.
    """
    law_states, latches, gaps, search = _begun(system, earlier)

    def iterate(carry: Any) -> Any:
        search = carry[0]
        here = Rest(system, search.position, law_states, latches)
        dense = linearised(here)
        force, largest = dense.leftover, jnp.max(jnp.abs(dense.applied))
        stiffnesses, axes = jnp.linalg.eigh(dense.freedom @ dense.stiffness @ dense.freedom)
        shares, stiffnesses = force @ axes, jnp.abs(stiffnesses)
        noise = stiffnesses * search.rounding
        is_balanced = jnp.all(jnp.abs(shares) <= _BALANCE * largest + 100 * noise)
        shares = jnp.where(jnp.abs(shares) > NEUTRAL * largest + noise / 8, shares, 0.0)
        trust = length(shares) / search.radius
        step = axes @ jnp.where(shares == 0, 0.0, shares / (stiffnesses + trust))
        is_stiff = (stiffnesses > _STIFF * trust) & (noise > NEUTRAL * noise.max())
        compliance = (axes * jnp.where(is_stiff, 1 / stiffnesses, 0.0)) @ axes.T
        search = _tried(
            here, search._replace(multipliers=dense.multipliers), force, step, compliance
        )
        return search, jnp.where(is_balanced & ~search.is_moving, 0.0, jnp.abs(force))

    search, leftover = lax.while_loop(
        lambda carry: carry[0].is_moving & (carry[0].iterations < _MAX_ITERATIONS),
        iterate,
        (search, jnp.zeros(system.layout.size(VELOCITIES))),
    )
    motion = Rest(system, search.position, law_states, latches).motion(search.multipliers)
    return Found(motion, gaps, leftover, jnp.array(jnp.inf), search.iterations)


@native
def _begun(system: System, earlier: Motion | None) -> tuple[Array, Array, Array, _Search]:
    (rest, gaps), scales = assembled(system, earlier), Scales.of(system)
    radius, rounding = scales.resolution / 10, scales.rounding(rest.position)
    search = _Search(rest.position, rest.motion().multipliers, radius, rounding)
    return rest.law_states, rest.latches, gaps, search


@native
def _tried(here: Rest, search: _Search, force: Array, step: Array, compliance: Array) -> _Search:
    """A straight step stretches whatever is stiff, such as a curved wall, so that settles too."""
    scales = Scales.of(here.system)
    step /= jnp.maximum(jnp.max(jnp.abs(step) * here.units * here.system.is_angular) / _MAX_TURN, 1)

    def settle(position: Array, _: None) -> tuple[Array, Any]:
        there = here._replace(position=position)
        (force, multipliers), errors = there.nearest(there.applied()), there.errors()
        shift = there.nearest(lax.map(lambda row: dot(row, force), compliance), errors)[0]
        is_closed = jnp.all(scales.is_closed(errors, 1e-10))
        return there.moved(shift).position, (position, multipliers, force, is_closed, length(shift))

    *tried, distances = lax.scan(settle, here.moved(step).position, length=_CLOSING_ITERATIONS)[1]
    position, multipliers, later_force, is_closed = (stack[-1] for stack in tried)
    is_good = is_closed & (dot(force + later_force, step) > 0)
    is_good &= distances.sum() <= length(step)  # or else the settling has run away
    position = jnp.where(is_good, position, search.position)
    return _Search(
        position,
        jnp.where(is_good, multipliers, search.multipliers),
        jnp.where(is_good, jnp.minimum(2 * search.radius, 1e3 * scales.size), length(step) / 4),
        scales.rounding(position),
        length(step) > search.rounding,
        search.iterations + 1,
    )
