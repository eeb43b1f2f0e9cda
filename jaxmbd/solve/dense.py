"""A small model at rest, linearised: dense matrices on its scaled coordinates, and its modes.

The kernel fills the matrices, and LAPACK works on them through XLA.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxmbd.core.vectors import Array, join, split
from jaxmbd.kernel.derivatives import variation
from jaxmbd.kernel.native import native
from jaxmbd.solve.rest import Rest
from jaxmbd.solve.stillness import restoring_force
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

MAX_DENSE = 180  # coordinates
NEUTRAL = 1e-14  # a force or stiffness below this share of the largest is rounding
_REPEATED = 1e-11  # eigenvalues that differ by less than this share of the largest are equal


class Dense(NamedTuple):
    units: Array
    applied: Array
    leftover: Array  # the share of it that the constraints cannot take
    multipliers: Array
    freedom: Array  # the projector on to the shifts that the constraints allow
    reactions: Array  # the multipliers that take a unit force on each coordinate
    stiffness: Array  # with the stiffening by the reactions
    mass: Array


def linearised(rest: Rest, vibrating_under: Array | None = None) -> Dense:
    """For vibrations, give the multipliers. The law states then follow a shift."""
    is_vibrating = np.bool_(vibrating_under is not None)  # a number, so that one kernel serves
    return _linearised(rest, rest.motion(vibrating_under).multipliers, is_vibrating)


@native
def _linearised(rest: Rest, given: Array, is_vibrating: Any) -> Dense:
    system, units, applied = rest.system, rest.units, rest.applied()
    leftover, multipliers = rest.nearest(applied)
    multipliers = jnp.where(is_vibrating, given, multipliers)
    restoring = restoring_force(system, rest.motion(multipliers), is_vibrating)

    def columns(unit: Array) -> tuple[Array, ...]:
        shift = units * unit
        momentum = system.momentum(rest.position, shift)
        return *rest.nearest(unit), units * restoring(shift), units * momentum

    return Dense(units, applied, leftover, multipliers, *lax.map(columns, np.eye(len(units))))


def dense_response(system: System, motion: Motion, imbalance: Array) -> Array:
    """The shift, then the multipliers, that cancel a small `imbalance`. A free direction stays."""
    dense = linearised(Rest.of(system, motion))
    freedom, stiffness = dense.freedom, dense.stiffness.T
    force, errors = split(imbalance, dense.reactions.shape)
    closing, force = -dense.reactions @ errors, force * dense.units
    compliance = jnp.linalg.pinv(freedom @ stiffness @ freedom, rtol=NEUTRAL)
    shift = closing - freedom @ compliance @ freedom @ (force + stiffness @ closing)
    return join([shift * dense.units, -(force + stiffness @ shift) @ dense.reactions])


def all_modes(rest: Rest, multipliers: Array) -> tuple[Array, Array]:
    """Their squared angular frequencies and their shapes."""
    dense = linearised(rest, multipliers)
    freedom, size = dense.freedom, len(dense.units)

    # Locked directions get a mass and the highest frequency, so that every shape stays fixed.
    locked = (np.eye(size) - freedom) * lax.stop_gradient(jnp.trace(dense.mass) / size)
    factor = jnp.linalg.cholesky(freedom @ dense.mass @ freedom + locked)
    whitening = solve_triangular(factor, np.eye(size), lower=True)
    basis = freedom @ whitening.T
    stiffness = basis.T @ dense.stiffness @ basis
    ceiling = lax.stop_gradient(2 * jnp.abs(stiffness).sum(axis=1).max() + 1e-6)
    squares, axes = _eigenpairs(stiffness + ceiling * whitening @ locked @ whitening.T)

    freedoms = jnp.nan_to_num(lax.stop_gradient(jnp.trace(freedom)), nan=size)
    is_free = np.arange(size) < jnp.round(freedoms)
    shapes = jnp.where(is_free[:, None], (basis @ axes).T, 0.0)
    noise = ceiling + jnp.abs(dense.stiffness).sum(axis=1).max() * (shapes**2).sum(axis=1)
    squares = jnp.where(jnp.abs(squares) < NEUTRAL * noise, 0.0, squares)
    return jnp.where(is_free, squares, np.inf), shapes * dense.units


def inverse_gaps(values: Array) -> Array:
    """One over each eigenvalue, by row, less each other one; zero where they are equal."""
    gaps = values[:, None] - values
    is_distinct = jnp.abs(gaps) > _REPEATED * jnp.abs(values).max()
    return is_distinct / jnp.where(is_distinct, gaps, 1.0)


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Of the symmetric part. Unlike JAX's, their derivatives stay finite for repeated values."""
    matrix = (matrix + matrix.T) / 2
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(matrix))
    change = vectors.T @ variation(matrix) @ vectors
    return values + jnp.diag(change), vectors - vectors @ (change * inverse_gaps(values))
