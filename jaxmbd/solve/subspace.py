"""The lowest modes of a large model, by subspace iteration on its shifted inverse."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxmbd.core.vectors import Array
from jaxmbd.kernel.program import natively
from jaxmbd.solve.matrices import constrained, constraint_jacobian, diagonal_of, mass_matrix
from jaxmbd.solve.rest import Rest, eigenpairs
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.stiffness import NOISE, Stiffness

_MAX_ITERATIONS = 500
_TOLERANCE = 1e-8  # of a mode's residual
_DIFFERENTIATED_ITERATIONS = 12  # each gains a factor of four or more
_NEUTRAL = 1e-6  # a squared frequency below this share of the first shift is rounding
_LOCKED = 1e-15  # a flexibility below this share of the largest is that of a constraint


def lowest_modes(rest: Rest, count: int) -> tuple[Array, Array, Array]:
    """Their squared angular frequencies, which are NaN if not found; shapes; and multipliers."""
    system, time, width = rest.system, jnp.zeros(()), 2 * count + 8
    unloaded = rest.motion()
    jacobian = constraint_jacobian(system, rest.position, time)
    applied = -system.residuals(unloaded, time, unloaded.multipliers).force
    _, multipliers = constrained(None, jacobian, Scales.of(system).metric)(
        applied, unloaded.multipliers
    )
    stiffness = Stiffness(system, rest.motion(multipliers), is_vibrating=True)
    least, firming = natively(lambda: _firm_enough(stiffness))()
    solve = stiffness.solver(firming, 0.0, width)
    momenta = jax.vmap(lambda shape: system.momentum(rest.position, shape))
    roots = lax.stop_gradient(jnp.sqrt(diagonal_of(mass_matrix(system, rest.position))))

    def iterate(shapes: Array) -> tuple[Array, Array, Array]:
        """Rows of unit modal mass that span the same; their deflections; and the flexibility."""
        basis = jnp.linalg.qr((shapes * roots).T)[0].T / roots
        factor = jnp.linalg.cholesky(basis @ momenta(basis).T)
        basis = solve_triangular(factor, basis, lower=True)
        forces = momenta(basis)
        deflections = solve(jnp.pad(forces, [(0, 0), (0, len(multipliers))]))[:, : len(roots)]
        flexibility = forces @ deflections.T
        # Which keeps the rows independent in a model with fewer freedoms than there are rows.
        return (
            basis,
            deflections + _LOCKED * lax.stop_gradient(jnp.trace(flexibility)) * basis,
            flexibility,
        )

    def search(carry: Any) -> Any:
        basis, deflections, flexibility = lax.stop_gradient(iterate(carry[0]))
        values, axes = jnp.linalg.eigh(-flexibility)
        shapes, deflections = axes.T @ basis, axes.T @ deflections
        misses = jnp.linalg.norm((deflections + values[:, None] * shapes) * roots, axis=1)
        allowed = -_TOLERANCE * values - 1e3 * _LOCKED * values[0]
        return deflections, jnp.any((misses > allowed)[:count]), carry[2] + 1

    guess = jax.random.normal(jax.random.key(0), (width, len(roots))) / roots
    guess, is_rough, _ = lax.while_loop(
        lambda carry: carry[1] & (carry[2] < _MAX_ITERATIONS), search, (guess, True, 0)
    )
    shapes = lax.fori_loop(
        0, _DIFFERENTIATED_ITERATIONS, lambda _, own: iterate(own)[1], lax.stop_gradient(guess)
    )
    basis, _, flexibility = iterate(shapes)
    values, axes = eigenpairs(-flexibility)
    values, shapes = -values[:count], (axes.T @ basis)[:count]
    is_free = values > 1e2 * _LOCKED * values[0]
    squares = 1 / jnp.where(is_free, values, 1.0) - firming
    squares = jnp.where(jnp.abs(squares) < _NEUTRAL * least, 0.0, squares)
    squares = jnp.where(is_rough, jnp.nan, jnp.where(is_free, squares, np.inf))
    return squares, jnp.where(is_free[:, None], shapes, 0.0), multipliers


def _firm_enough(stiffness: Stiffness) -> tuple[Array, Array]:
    """The least shift that rounding allows, and one that is below every mode, unstable or not."""
    least = NOISE * stiffness.largest()[1]
    least = jnp.where(least > 0, least, 1.0)

    def is_too_soft(firming: Array) -> Array:
        return (stiffness.factors(firming, least).unstable_directions != 0) & (
            firming < least / NOISE**2
        )

    return least, 2 * lax.while_loop(is_too_soft, lambda firming: 4 * firming, least)
