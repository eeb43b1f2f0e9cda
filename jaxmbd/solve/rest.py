"""A mechanism held at rest and linearised, as dense matrices.

Angles are scaled by the model's size, so that every coordinate is a length.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array
from jaxmbd.solve.assembly import assemble_position
from jaxmbd.solve.elimination import solve_constrained
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.stillness import restoring_force
from jaxmbd.system.equations import System
from jaxmbd.system.layout import VELOCITIES, Motion

MAX_DENSE = 180  # coordinates
_REPEATED = 1e-11  # eigenvalues that differ by less than this share of the largest are equal


class Rest(NamedTuple):
    """Every drive holds the position that it has at the start."""

    system: System
    position: Array
    law_states: Array
    latches: Array

    @property
    def units(self) -> Array:
        """The metres or radians in a unit of each scaled coordinate."""
        return jnp.where(self.system.is_angular, 1 / Scales.of(self.system).size, 1.0)

    def moved(self, shift: Array) -> "Rest":
        return self._replace(position=self.system.displaced(self.position, self.units * shift))

    def errors(self) -> Array:
        return self.system.position_errors(self.position, jnp.zeros(()))

    @jax.jit
    def jacobian(self) -> Array:
        return self.system.constraint_jacobian(self.position, jnp.zeros(())) * self.units

    def mass(self) -> Array:
        return self.system.mass_matrix(self.position) * self.units * self.units[:, None]

    def motion(self, multipliers: Array | None = None) -> Motion:
        still = jnp.zeros(len(self.units))
        if multipliers is None:
            multipliers = jnp.zeros(sum(self.system.layout.constraints))
        return Motion(self.position, still, still, multipliers, self.law_states, self.latches)

    def resistance(self, motion: Motion) -> tuple[Array, Array]:
        """The opposite of all the forces on the coordinates, and the rates of the law states."""
        residuals = self.system.residuals(motion, jnp.zeros(()), motion.multipliers)
        return residuals.force * self.units, residuals.law_rates

    @jax.jit
    def nearest(self, wanted: Array, errors: Array) -> tuple[Array, Array]:
        """The shift nearest to `wanted` that cancels constraint `errors`, and its multipliers."""
        return solve_constrained(np.eye(len(wanted)), self.jacobian(), wanted, -errors)

    def freedom(self) -> Array:
        """The projector on to the shifts that the constraints allow."""
        closed = np.zeros(sum(self.system.layout.constraints))
        return jax.vmap(lambda push: self.nearest(push, closed)[0])(np.eye(len(self.units)))

    @jax.jit
    def balance(self) -> tuple[Array, Array, Array]:
        """The force that the constraints cannot take, their multipliers, and the largest force."""
        applied = -self.resistance(self.motion())[0]
        closed = np.zeros(sum(self.system.layout.constraints))
        leftover, multipliers = self.nearest(applied, closed)
        return leftover, multipliers, jnp.max(jnp.abs(applied))

    @jax.jit(static_argnames="is_geared")
    def stiffness(self, multipliers: Array, is_geared: bool = False) -> Array:
        """With the stiffening by the reactions."""
        restoring = restoring_force(self.system, self.motion(multipliers), is_geared)
        return self.units[:, None] * jax.vmap(restoring, out_axes=1)(
            self.units * np.eye(len(self.units))
        )


class Found(NamedTuple):
    """Of a search for rest."""

    motion: Motion
    gaps: Array  # how far each part stays open
    leftover: Array  # the force on each coordinate, if they are not in balance
    stable_share: Array  # of the load, beyond which there is no stable position; or infinity
    iterations: Array


def assembled(system: System, earlier: Motion | None) -> tuple[Rest, Array]:
    """Also how far each part stays open. An `earlier` motion gives the position and law states."""
    position, gaps, _ = assemble_position(system.twin or system, earlier and earlier.position)
    position = system.unstrained(position) if system.twin else position
    if system.twin and not system.patches:  # a large model closes what is left as it is loaded
        position, gaps, _ = assemble_position(system, position)
    if earlier is not None:
        return Rest(system, position, earlier.law_states, earlier.latches), gaps
    still = jnp.zeros(system.layout.size(VELOCITIES))
    return Rest(system, position, *system.initial_states(position, still)), gaps


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Of the symmetric part. Unlike JAX's, their derivatives stay finite for repeated values."""
    matrix = (matrix + matrix.T) / 2
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(matrix))
    change = vectors.T @ (matrix - lax.stop_gradient(matrix)) @ vectors
    gaps = values - values[:, None]
    is_distinct = jnp.abs(gaps) > _REPEATED * jnp.abs(values).max()
    mixing = jnp.where(is_distinct, change / jnp.where(is_distinct, gaps, 1.0), 0.0)
    return values + jnp.diag(change), vectors + vectors @ mixing
