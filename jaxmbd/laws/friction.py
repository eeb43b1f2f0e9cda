"""Friction laws. Slip is in m/s and forces are in newtons."""

import abc
from collections.abc import Iterable

import jax.numpy as jnp

from jaxmbd.core.frames import Space
from jaxmbd.core.quantities import NOT_NEGATIVE, POSITIVE, Component, Requirement, quantity
from jaxmbd.core.vectors import Array, Scalar


class FrictionLaw(Component):
    """The force that resists slip, with a state of its own if it needs one."""

    @abc.abstractmethod
    def __call__(self, slip: Scalar, normal_force: Scalar, state: Array) -> tuple[Array, Array]:
        """The force, which is positive when it resists positive slip, and the rate of `state`."""

    def state_scales(self) -> Array:
        """A typical size for each state variable. They start at zero."""
        return jnp.zeros(0)


class LuGre(FrictionLaw):
    """Bristles that bend, then slide, with every coefficient per unit of normal force.

    ``F = Fn (sigma0 z + sigma1 z_dot + sigma2 v)``, where ``z_dot = v - sigma0 |v| z / g`` and
    ``g = mu_k + (mu_s - mu_k) exp(-(v / vs)^2)``. The deflection ``z`` also evolves in flight.
    """

    mu_static: Scalar = quantity("", POSITIVE)
    mu_kinetic: Scalar = quantity("", POSITIVE)
    stribeck_speed: Scalar = quantity("m/s", POSITIVE, default=0.01)  # vs
    stiffness: Scalar = quantity("1/m", POSITIVE, default=1e5)  # sigma0
    damping: Scalar = quantity("s/m", NOT_NEGATIVE, default=30.0)  # sigma1
    viscous: Scalar = quantity("s/m", NOT_NEGATIVE, default=0.0)  # sigma2

    def __call__(self, slip: Scalar, normal_force: Scalar, state: Array) -> tuple[Array, Array]:
        deflection = state[0]
        stribeck = jnp.exp(-((slip / self.stribeck_speed) ** 2))
        sliding_level = self.mu_kinetic + (self.mu_static - self.mu_kinetic) * stribeck
        rate = slip - self.stiffness * jnp.abs(slip) * deflection / sliding_level
        coefficient = self.stiffness * deflection + self.damping * rate + self.viscous * slip
        return coefficient * normal_force, rate[None]

    def state_scales(self) -> Array:
        return jnp.stack([self.mu_static / self.stiffness])

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield Requirement("mu_kinetic", self.mu_kinetic <= self.mu_static, "at most", "mu_static")
