"""The lowest modes of a large model, by subspace iteration on its shifted inverse."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxmbd.core.vectors import Array
from jaxmbd.kernel.program import natively
from jaxmbd.solve.matrices import constrained, constraint_jacobian
from jaxmbd.solve.rest import Rest, eigenpairs
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.stiffness import NOISE, Stiffness
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

_MAX_ITERATIONS = 500
_TOLERANCE = 1e-8  # of a mode's residual
_DIFFERENTIATED_ITERATIONS = 12  # each gains a factor of four or more
_NEUTRAL = 1e-6  # a squared frequency below this share of the first shift is rounding
_LOCKED = 1e-15  # a flexibility below this share of the largest is that of a constraint


def lowest_modes(rest: Rest, multipliers: Array | None, count: int) -> tuple[Array, Array, Array]:
    """Their squared angular frequencies, which are NaN if not found; shapes; and multipliers."""
    system = rest.system
    if multipliers is None:
        unloaded, time = rest.motion(), jnp.zeros(())
        applied = -system.residuals(unloaded, time, unloaded.multipliers).force
        nearest = constrained(
            None, constraint_jacobian(system, rest.position, time), Scales.of(system).metric
        )
        _, multipliers = nearest(applied, unloaded.multipliers)
    motion = rest.motion(multipliers)
    least, firming = natively(lambda: _firm_enough(Stiffness(system, motion, True)))()
    flexibilities, shapes = _converged(count, system, motion, firming)
    flexibilities, shapes = flexibilities[:count], shapes[:count]
    is_free = ~(flexibilities <= 1e2 * _LOCKED * flexibilities[0])
    squares = 1 / jnp.where(is_free, flexibilities, 1.0) - firming
    squares = jnp.where(jnp.abs(squares) < _NEUTRAL * least, 0.0, squares)
    return (
        jnp.where(is_free, squares, np.inf),
        jnp.where(is_free[:, None], shapes, 0.0),
        multipliers,
    )


class _Subspace(NamedTuple):
    basis: Array  # rows of unit modal mass, which are orthogonal
    deflections: Array  # under the inertia of each
    flexibility: Array


def _iteration(
    system: System, motion: Motion, firming: Array, width: int
) -> Callable[[Array], _Subspace]:
    """From any rows that span a subspace."""
    solve = Stiffness(system, motion, True).solver(firming, 0.0, width)

    def iterate(shapes: Array) -> _Subspace:
        basis = jnp.linalg.qr(shapes.T)[0].T
        forces = jax.vmap(system.momentum, (None, 0))(motion.position, basis)
        factor = jnp.linalg.cholesky(basis @ forces.T)
        basis, forces = jnp.split(
            solve_triangular(factor, jnp.hstack([basis, forces]), lower=True), 2, axis=1
        )
        deflections = solve(jnp.pad(forces, [(0, 0), (0, len(motion.multipliers))]))[
            :, : basis.shape[1]
        ]
        flexibility = forces @ deflections.T
        # This keeps the rows independent in a model with fewer freedoms than there are rows.
        deflections += _LOCKED * lax.stop_gradient(jnp.trace(flexibility)) * basis
        return _Subspace(basis, deflections, flexibility)

    return iterate


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _converged(count: int, system: System, motion: Motion, firming: Array) -> tuple[Array, Array]:
    """Flexibilities, largest first, and their shapes. Those beyond `count` only speed it up."""
    width, levers = 2 * count + 8, Scales.of(system).levers
    iterate = _iteration(system, motion, firming, width)

    def search(carry: Any) -> Any:
        basis, deflections, flexibility = iterate(carry[0])
        values, axes = jnp.linalg.eigh(-flexibility)
        shapes, deflections = axes.T @ basis, axes.T @ deflections
        misses, sizes = (
            jnp.linalg.norm(x * levers, axis=1)
            for x in (deflections - axes.T @ flexibility.T @ basis, shapes)
        )
        allowed = -(_TOLERANCE * values + 1e3 * _LOCKED * values[0]) * sizes
        return deflections, (-values, shapes), jnp.any((misses > allowed)[:count]), carry[3] + 1

    guess = jnp.cos(jnp.arange(1.0, width * len(levers) + 1) ** 2).reshape(
        width, -1
    )  # in no special directions
    _, (values, shapes), is_rough, _ = lax.while_loop(
        lambda carry: carry[2] & (carry[3] < _MAX_ITERATIONS),
        search,
        (guess, (jnp.zeros(width), guess), True, 0),
    )
    return jnp.where(is_rough, jnp.nan, values), shapes


@_converged.defjvp
def _converged_tangent(count: int, primals: Any, tangents: Any) -> Any:
    """A derivative converges as the iteration does, so some more iterations give it."""
    values, shapes = _converged(count, *primals)

    def further(system: System, motion: Motion, firming: Array) -> tuple[Array, Array]:
        iterate = _iteration(system, motion, firming, len(shapes))
        start = _Subspace(shapes, shapes, jnp.diag(values))
        last = lax.fori_loop(
            0, _DIFFERENTIATED_ITERATIONS, lambda _, own: iterate(own.deflections), start
        )
        negated, axes = eigenpairs(-last.flexibility)
        return -negated + 0 * values, axes.T @ last.basis

    return jax.jvp(further, primals, tangents)


def _firm_enough(stiffness: Stiffness) -> tuple[Array, Array]:
    """The least shift that rounding allows, and one that is below every mode, unstable or not."""
    least = NOISE * stiffness.largest()[1]
    least = jnp.where(least > 0, least, 1.0)

    def is_too_soft(firming: Array) -> Array:
        return (stiffness.factors(firming, least).unstable_directions != 0) & (
            firming < least / NOISE**2
        )

    return least, 2 * lax.while_loop(is_too_soft, lambda firming: 4 * firming, least)
