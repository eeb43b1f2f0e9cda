"""The lowest modes of a large model, by subspace iteration on its shifted inverse."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxmbd.core.vectors import Array
from jaxmbd.kernel.derivatives import change_in, varying_as
from jaxmbd.kernel.native import native
from jaxmbd.solve.dense import inverse_gaps
from jaxmbd.solve.rest import Rest
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.stiffness import NOISE, Stiffness

_MAX_ITERATIONS = 500
_TOLERANCE = 1e-8  # of a mode's residual
_DIFFERENTIATED_ITERATIONS = 12  # each gains a factor of four or more
_NEUTRAL = 1e-6  # a squared frequency below this share of the first shift is rounding
_LOCKED = 1e-15  # a flexibility below this share of the largest is that of a constraint


def lowest_modes(rest: Rest, multipliers: Array, count: int) -> tuple[Array, Array]:
    """Their squared angular frequencies, which are NaN if not found, and their shapes."""
    stiffness = Stiffness(rest.system, rest.motion(multipliers), is_vibrating=True)
    frozen = lax.stop_gradient(stiffness)
    least, firming, levers = _firm_enough(frozen)
    found = _converged(frozen, firming, levers, count)
    varied = varying_as(functools.partial(_perturbed, count), found, stiffness, firming)
    flexibilities, shapes = (each[:count] for each in varied)
    is_free = _is_free(flexibilities)
    squares = 1 / jnp.where(is_free, flexibilities, 1.0) - firming
    squares = jnp.where(jnp.abs(squares) < _NEUTRAL * least, 0.0, squares)
    squares = jnp.where(is_free, squares, np.inf)
    return squares, jnp.where(is_free[:, None], shapes, 0.0)


def _is_free(flexibilities: Array) -> Array:
    return ~(flexibilities <= 1e2 * _LOCKED * flexibilities[0])


def _converged(
    stiffness: Stiffness, firming: Array, levers: Array, count: int
) -> tuple[Array, Array]:
    """Flexibilities, largest first, and their shapes. Those beyond `count` only speed it up."""
    width, size = 2 * count + 8, len(levers)

    def iterate(carry: Any) -> Any:
        basis = jnp.linalg.qr(carry[0].T)[0].T
        forces = _momenta(stiffness, basis)
        factor = jnp.linalg.cholesky(basis @ forces[:, :size].T)
        unit_masses = solve_triangular(factor, jnp.hstack([basis, forces]), lower=True)
        basis, forces = jnp.split(unit_masses, [size], axis=1)
        deflections = _responses(stiffness, firming, forces)[:, :size]
        flexibility = forces[:, :size] @ deflections.T
        # This keeps the rows independent in a model with fewer freedoms than there are rows.
        deflections += _LOCKED * jnp.trace(flexibility) * basis

        values, axes = jnp.linalg.eigh(-flexibility)
        shapes, deflections = axes.T @ basis, axes.T @ deflections
        misses = jnp.linalg.norm((deflections - axes.T @ flexibility.T @ basis) * levers, axis=1)
        allowed = -(_TOLERANCE * values + 1e3 * _LOCKED * values[0])
        is_rough = misses > allowed * jnp.linalg.norm(shapes * levers, axis=1)
        return deflections, (-values, shapes), jnp.any(is_rough[:count]), carry[3] + 1

    guess = jnp.cos(jnp.arange(1.0, width * size + 1) ** 2).reshape(width, -1)  # of no special kind
    _, (values, shapes), is_rough, _ = lax.while_loop(
        lambda carry: carry[2] & (carry[3] < _MAX_ITERATIONS),
        iterate,
        (guess, (jnp.zeros(width), guess), True, 0),
    )
    return jnp.where(is_rough, jnp.nan, values), shapes


def _perturbed(
    count: int, found: tuple[Array, Array], stiffness: Stiffness, firming: Array
) -> tuple[Array, Array]:
    """The first-order change of the modes that were `found`, as the `stiffness` changes.

    That of a shape is a sum over the other modes, and an iteration for what lies beyond them.
    """
    (values, shapes), frozen = found, lax.stop_gradient(stiffness)
    size, is_wanted = shapes.shape[1], _is_free(values) & (np.arange(len(values)) < count)
    forces = _momenta(frozen, shapes)
    responses = _responses(frozen, firming, forces)
    inertias = is_wanted[:, None] * change_in(_momenta(stiffness, shapes))
    loads = inertias - is_wanted[:, None] * change_in(_products(stiffness, firming, responses))
    changes, mixing = jnp.sum(responses * loads, axis=1), inverse_gaps(values)
    own = jnp.where(is_wanted, values, 1.0)[:, None]

    def correct(_: Any, shifts: Array) -> Array:
        misses = _responses(frozen, firming, loads + _momenta(frozen, shifts))[:, :size]
        misses -= own * shifts
        shares = misses @ forces[:, :size].T
        return shifts + (shares * mixing) @ shapes + (misses - shares @ shapes) / own

    shifts = lax.fori_loop(0, _DIFFERENTIATED_ITERATIONS, correct, jnp.zeros_like(shapes))
    # Among equal frequencies, all that is decided is that the modal masses stay at one.
    masses = jnp.where(mixing == 0, inertias[:, :size] @ shapes.T, 0.0)
    return changes, shifts - masses @ shapes / 2


@native
def _momenta(stiffness: Stiffness, shapes: Array) -> Array:
    """Each is padded to a right side, with a zero for each constraint."""
    system, motion = stiffness.system, stiffness.motion
    padding = (0, len(motion.multipliers))
    return lax.map(lambda shape: jnp.pad(system.momentum(motion.position, shape), padding), shapes)


@native
def _responses(stiffness: Stiffness, firming: Array, right_sides: Array) -> Array:
    return lax.map(stiffness.solver(firming, 0.0), right_sides)


@native
def _products(stiffness: Stiffness, firming: Array, responses: Array) -> Array:
    return lax.map(stiffness.product(firming), responses)


@native
def _firm_enough(stiffness: Stiffness) -> tuple[Array, Array, Array]:
    """The least shift that rounding allows; one below every mode, unstable or not; and levers."""
    least = NOISE * stiffness.largest()[1]
    least = jnp.where(least > 0, least, 1.0)

    def is_too_soft(firming: Array) -> Array:
        is_unstable = stiffness.factors(firming, least).unstable_directions != 0
        return is_unstable & (firming < least / NOISE**2)

    firming = 2 * lax.while_loop(is_too_soft, lambda firming: 4 * firming, least)
    return least, firming, Scales.of(stiffness.system).levers
