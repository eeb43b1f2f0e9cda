"""A mechanism held at rest and linearised, as dense matrices.

Angles are scaled by the model's size, so that every coordinate is a length.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array, dot
from jaxmbd.solve.elimination import solve_constrained
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion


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
        return self.system.constraint_errors(self.system.offsets(self.position), jnp.zeros(()))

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

    @jax.jit
    def stiffness(self, multipliers: Array, law_gearing: Array | None = None) -> Array:
        """With the stiffening by the reactions. Law states follow by `law_gearing`, if given."""

        def resistance(shift: Array) -> Array:
            moved = self.moved(shift)
            if law_gearing is not None:
                moved = moved._replace(law_states=self.law_states + dot(law_gearing, shift))
            return self.resistance(moved.motion(multipliers))[0]

        return jax.jacfwd(resistance)(jnp.zeros(len(self.units)))
