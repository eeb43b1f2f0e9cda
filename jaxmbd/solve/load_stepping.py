"""The rest position of a large model, by Newton's method with the loads applied in steps.

The loads, and any imbalance or open joint at the start, are let in by shares. A step counts only if
the model is stable throughout and the tangents at both of its ends predict it, so it cannot leap
over a limit point. A mechanism that nothing holds at first cannot be loaded gradually. It takes the
whole load, tied to its last position by springs that soften from step to step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmbd.core.vectors import Array, join, split
from jaxmbd.kernel.native import native
from jaxmbd.kernel.tables import choose
from jaxmbd.solve.rest import Found, Rest, assembled, imbalance
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.stiffness import NOISE, Stiffness
from jaxmbd.system.cutting import Role
from jaxmbd.system.equations import System
from jaxmbd.system.layout import MOTION, SHARED, Motion
from jaxmbd.system.patches import summed

_MAX_ITERATIONS, _MAX_CORRECTIONS = 20_000, 30
_MAX_TURN = 1.0  # radians in one step
_MAX_MISS = 0.5  # the share of a step by which a tangent may miss it
_MAX_CONTRACTION = 0.7
_ROUGH, _EXACT = 1e-3, 1e-10  # the last correction: as a share of a step, and of the model's size
_SHORT = 1e-4  # of the model's size. A step as short may pass a kink, such as a contact closing.
_LEAST_SHARE = 1e-6  # of that which is applied already
_FIRST_SHARE, _SLACK = 1e-11, 1e-4  # a model that gives way under the second is a mechanism too
_NEARLY_CONSERVATIVE = 0.2  # the share of the loads that may lack a potential
_SOFTEST = 1e-7  # times the loads over the size: the stiffness that a free direction is given
_LOST = 1e3  # times the extent of the model


class _Pace(NamedTuple):
    share: Array  # of the load, that has been applied
    stride: Array  # the further share that is being tried
    tie: Array  # the stiffness of the springs, for each kilogram
    is_tied: Array
    stable_share: Array  # beyond which the path is unstable; infinite until then


class _Search(NamedTuple):
    pace: _Pace
    accepted: Motion
    trial: Motion
    last_step: tuple[Array, Array]  # the position before the trial, and the increment from it
    offset: Array  # the sum of the increments since the accepted position
    predicted: Array  # the first of them
    last_size: Array
    corrections: Array
    iterations: Array
    is_running: Array
    is_balanced: Array


def _firming(system: System, motion: Motion, unbalanced: Array) -> tuple[Array, Array]:
    """For each kilogram: the stiffness that the loads would stretch by the size, and the least."""
    scales, stiffness = Scales.of(system), Stiffness(system, motion)
    spans, mass = jnp.where(system.is_angular, scales.size, 1.0), stiffness.mass()
    loads = jnp.abs(unbalanced[: len(spans)]) / spans
    firm = loads.sum() / scales.size / mass
    least = _SOFTEST * firm + NOISE * stiffness.largest()[0] / mass
    return firm, jnp.where(least > 0, least, 1.0)


@summed(MOTION, SHARED, to=SHARED, over=Role.JOINT)
def _without_potential(system: System, motion: Motion, size: Array) -> Array:
    """The size of such loads, as a force."""
    responses, model = system.respond(motion, jnp.zeros(())), system.model
    names = [
        name for name, part in model.connections.items() if not part.has_potential(model.space)
    ]
    return jnp.abs(
        join([x for n in names for x in (responses[n].force, responses[n].torque / size)])
    ).sum()


def _follow_loads(rest: Rest, may_be_unstable: Array) -> _Search:
    system, scales, start = rest.system, Scales.of(rest.system), rest.motion()
    initial, still = imbalance(system.partly_loaded(0.0), start), start.velocity
    whole = imbalance(system, start)
    firm, least = _firming(system, start, whole)
    spans = jnp.where(system.is_angular, scales.size, 1.0)
    loads = jnp.sum(jnp.abs(whole[: len(spans)]) / spans)
    is_conservative = (
        system.has_potential
        or _without_potential(system, start, scales.size) <= _NEARLY_CONSERVATIVE * loads
    )
    extent = scales.size * len(system.model.bodies)

    def reach(increment: Array) -> Array:
        return jnp.max(jnp.abs(increment) * spans)

    def iterate(search: _Search) -> _Search:
        pace, trial, is_first = search.pace, search.trial, search.corrections == 0
        share = pace.share + pace.stride
        stiffness = Stiffness(system.partly_loaded(share), trial)
        factors = stiffness.factors(least + pace.tie, least, search.last_step)
        pull = jnp.pad(
            pace.tie * system.momentum(trial.position, search.offset), (0, len(trial.multipliers))
        )

        def shortfall(share: Array) -> Array:
            return (1 - share) * initial - imbalance(system.partly_loaded(share), trial)

        newton = factors.solve(shortfall(share) - pull)
        step, change = split(newton, [len(still), len(trial.multipliers)])
        offset, predicted = search.offset + step, jnp.where(is_first, step, search.predicted)

        size, moved = jnp.max(jnp.abs(step) * scales.levers), reach(offset)
        is_last = (share >= 1) & (pace.tie == 0)
        is_exact = size <= _EXACT * scales.resolution + scales.rounding(trial.position)
        # Reactions stiffen or soften the model, so stability shows only once they are in.
        has_converged = ~is_first & (is_exact | (~is_last & (reach(step) <= _ROUGH * moved)))
        unstable = factors.unstable_directions
        # Without a potential, pivots change sign in pairs for no physical reason.
        is_stable = jnp.where(is_conservative, unstable, unstable % 2) == 0
        is_at_rest = pace.is_tied & is_exact & (search.corrections <= 1)

        def is_foreseen() -> Array:
            tangent = factors.solve(jax.jvp(shortfall, (share,), (pace.stride,))[1])[: len(still)]
            return reach(offset - tangent) <= _MAX_MISS * moved

        is_long = moved > _SHORT * scales.size
        is_loading = is_long & ~pace.is_tied
        turn = jnp.max(jnp.abs(predicted) * system.is_angular)
        is_sound = (
            (turn <= _MAX_TURN)
            & jnp.isfinite(moved)
            & (search.corrections < _MAX_CORRECTIONS)
            & (is_stable | is_at_rest | (pace.stable_share < 1))
            & (
                is_first
                | is_exact
                | ~is_long
                | (reach(step) <= _MAX_CONTRACTION * search.last_size)
            )
            & (~is_loading | (reach(offset - predicted) <= _MAX_MISS * moved))
        )
        is_sound &= lax.cond(
            is_sound & has_converged & is_loading, is_foreseen, lambda: jnp.bool_(True)
        )
        is_done, is_over = is_sound & has_converged, ~is_sound | has_converged

        advanced = pace._replace(
            share=share,
            stride=jnp.minimum(2 * pace.stride, 1 - share),
            tie=jnp.where(pace.tie > least, pace.tie / 3, 0.0),
            stable_share=jnp.where(
                is_stable | ~is_last, pace.stable_share, jnp.minimum(pace.stable_share, 0.999999)
            ),
        )
        retreated, is_stuck = _retreat(pace, turn, firm + least, least, may_be_unstable)
        position = system.displaced(trial.position, step)
        reached = trial._replace(position=position, multipliers=trial.multipliers + change)
        accepted = choose(is_done, reached, search.accepted)
        is_lost = jnp.max(jnp.abs(accepted.position - start.position)) > _LOST * (extent + 1)
        is_balanced = is_done & is_last
        return _Search(
            choose(is_over, choose(is_sound, advanced, retreated), pace),
            accepted,
            choose(is_over, accepted, reached),
            choose(is_over, (accepted.position, still), (trial.position, step)),
            jnp.where(is_over, 0.0, offset),
            predicted,
            reach(step),
            jnp.where(is_over, 0, search.corrections + 1),
            search.iterations + 1,
            ~(is_balanced | is_lost | (~is_sound & is_stuck))
            & (search.iterations < _MAX_ITERATIONS),
            is_balanced,
        )

    zero, none, yes = jnp.zeros(()), jnp.int64(0), jnp.bool_(True)
    pace = _Pace(zero, zero + 1, zero, ~yes, zero + jnp.inf)
    search = _Search(
        pace,
        start,
        start,
        (start.position, still),
        still,
        still,
        zero,
        none,
        none,
        jnp.all(jnp.isfinite(whole)),
        ~yes,
    )
    return lax.while_loop(lambda search: search.is_running, iterate, search)


def _retreat(
    pace: _Pace, turn: Array, firm: Array, least: Array, may_be_unstable: Array
) -> tuple[_Pace, Array]:
    """What to try after a step has failed, and whether nothing is left to try."""
    stride = pace.stride * jnp.where(
        turn > _MAX_TURN, jnp.clip(0.8 * _MAX_TURN / turn, 0.01, 0.5), 0.25
    )
    is_spent = stride < jnp.maximum(_LEAST_SHARE * pace.share, _FIRST_SHARE)
    tied = pace._replace(share=jnp.ones(()), stride=jnp.zeros(()), is_tied=jnp.bool_(True))
    tied = tied._replace(tie=jnp.where(pace.is_tied, 4 * jnp.maximum(pace.tie, least), firm))
    unstable = pace._replace(
        stride=1 - pace.share, stable_share=jnp.minimum(pace.stable_share, pace.share)
    )
    loading = choose(is_spent, unstable, pace._replace(stride=stride))
    is_tied = pace.is_tied | (is_spent & (pace.share < _SLACK))
    is_stuck = jnp.where(
        is_tied, ~(tied.tie < 1e20 * firm), is_spent & (~may_be_unstable | (pace.stable_share < 1))
    )
    return choose(is_tied, tied, loading), is_stuck


@native
def stepped_to_rest(system: System, earlier: Motion | None, may_be_unstable: Array) -> Found:
    """With `may_be_unstable`, it goes straight on where a perfect structure would buckle."""
    rest, gaps = assembled(system, earlier)
    found = _follow_loads(rest, may_be_unstable)
    motion = found.accepted
    sizes = [len(motion.velocity), len(motion.multipliers)]
    force, errors = split(imbalance(system, motion), sizes)
    is_closed = found.is_balanced & jnp.all(Scales.of(system).is_closed(errors, 1e-7))
    stable_share = jnp.where(found.is_balanced & may_be_unstable, jnp.inf, found.pace.stable_share)
    # Flexible bodies may close a gap that their rigid twins could not.
    gaps = jnp.where(is_closed | (stable_share < 1), 0.0, gaps)
    leftover = jnp.where(is_closed, 0.0, jnp.abs(force) + 1e-300)
    return Found(motion, gaps, leftover, stable_share, found.iterations)


@native
def sparse_response(system: System, motion: Motion, change: Array) -> Array:
    """The shift, then the multipliers, that cancel a small `change` of the imbalance."""
    loads = imbalance(system, motion._replace(multipliers=0 * motion.multipliers))
    return Stiffness(system, motion).solver(0.0, _firming(system, motion, loads)[1])(-change)
