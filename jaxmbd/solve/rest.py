"""A mechanism that is held at rest."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxmbd.core.vectors import Array, join
from jaxmbd.solve.assembly import assemble_position
from jaxmbd.solve.matrices import constrained, constraint_jacobian
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import CONSTRAINTS, VELOCITIES, Motion


class Rest(NamedTuple):
    """Every drive holds the position that it has at the start.

    Its shifts and forces have angles scaled by the model's size, so every coordinate is a length.
    """

    system: System
    position: Array
    law_states: Array
    latches: Array

    @classmethod
    def of(cls, system: System, motion: Motion) -> "Rest":
        return cls(system, motion.position, motion.law_states, motion.latches)

    @property
    def units(self) -> Array:
        """The metres or radians in a unit of each scaled coordinate."""
        return jnp.where(self.system.is_angular, 1 / Scales.of(self.system).size, 1.0)

    def moved(self, shift: Array) -> "Rest":
        return self._replace(position=self.system.displaced(self.position, self.units * shift))

    def errors(self) -> Array:
        return self.system.position_errors(self.position, jnp.zeros(()))

    def motion(self, multipliers: Array | None = None) -> Motion:
        still = jnp.zeros(self.system.layout.size(VELOCITIES))
        if multipliers is None:
            multipliers = jnp.zeros(self.system.layout.size(CONSTRAINTS))
        return Motion(self.position, still, still, multipliers, self.law_states, self.latches)

    def applied(self) -> Array:
        """Every force but the reactions."""
        motion = self.motion()
        return -self.system.residuals(motion, jnp.zeros(()), motion.multipliers).force * self.units

    def nearest(self, wanted: Array, errors: Array | None = None) -> tuple[Array, Array]:
        """The shift nearest to `wanted` that cancels constraint `errors`, and its multipliers.

        Given a force, these are the share that the constraints cannot take, and their reactions.
        """
        jacobian, units = constraint_jacobian(self.system, self.position, jnp.zeros(())), self.units
        target = jnp.zeros(jacobian.shape[0]) if errors is None else -errors
        shift, multipliers = constrained(None, jacobian, 1 / units**2)(wanted / units, target)
        return shift / units, multipliers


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


def imbalance(system: System, motion: Motion) -> Array:
    """The unscaled forces on the coordinates, then the errors of the constraints."""
    residuals = system.residuals(motion, jnp.zeros(()), motion.multipliers)
    return join([residuals.force, residuals.position_errors])
