"""Friction laws. Slip is in m/s and force in newtons; coefficients are per unit normal force."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import Space
from jaxmbd.core.quantities import NOT_NEGATIVE, POSITIVE, Component, Limit, Requirement, quantity
from jaxmbd.core.vectors import Array, Scalar, length

_AT_REST = 1e-6  # m/s: a slower start is rounding, and leaves the bristles straight


class FrictionLaw(Component):
    """The force that resists slip, positive for positive slip.

    Without a state, define ``__call__(slip, normal_force)`` for a number `slip`. Where a surface
    slides in two directions, the force follows the direction of slip.

    With one, define ``__call__(slip, normal_force, state)`` to return the force and the state's
    rate, and `state_scales`. There `slip` may be a vector, and each row of `state` has its shape.
    """

    def state_scales(self) -> Array:
        """A typical size for each row of the state."""
        return jnp.zeros(0)

    def initial_state(self, slip: Array) -> Array:
        return jnp.zeros((len(self.state_scales()), *slip.shape))


class Coulomb(FrictionLaw):
    """Regularised: ``F = mu Fn tanh(v / slip_speed)``. It creeps under any load."""

    mu: Scalar = quantity("", NOT_NEGATIVE)
    slip_speed: Scalar = quantity("m/s", POSITIVE, default=1e-3)

    def __call__(self, slip: Scalar, normal_force: Scalar) -> Array:
        return self.mu * normal_force * jnp.tanh(slip / self.slip_speed)


class _StribeckCurve(FrictionLaw):
    mu_static: Scalar = quantity("", POSITIVE)
    mu_kinetic: Scalar = quantity("", POSITIVE)
    stribeck_speed: Scalar = quantity("m/s", POSITIVE, default=0.01)  # vs

    def level(self, slip: Scalar) -> Array:
        """``g = mu_k + (mu_s - mu_k) exp(-(v / vs)^2)``."""
        nearness = jnp.exp(-jnp.sum((slip / self.stribeck_speed) ** 2))
        return self.mu_kinetic + (self.mu_static - self.mu_kinetic) * nearness

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield Requirement("mu_kinetic", self.mu_kinetic <= self.mu_static, "at most", "mu_static")


class Stribeck(_StribeckCurve):
    """``F = Fn (g tanh(v / slip_speed) + viscous v)``, where g falls from static to kinetic."""

    viscous: Scalar = quantity("s/m", NOT_NEGATIVE, default=0.0)
    slip_speed: Scalar = quantity("m/s", POSITIVE, default=1e-4)

    def __call__(self, slip: Scalar, normal_force: Scalar) -> Array:
        return normal_force * (
            self.level(slip) * jnp.tanh(slip / self.slip_speed) + self.viscous * slip
        )


class Dahl(FrictionLaw):
    """Undamped bristles: ``F = Fn sigma0 z``, where ``z_dot = v - sigma0 |v| z / mu``."""

    mu: Scalar = quantity("", POSITIVE)
    stiffness: Scalar = quantity("1/m", POSITIVE, default=1e5)  # sigma0

    def __call__(self, slip: Scalar, normal_force: Scalar, state: Array) -> tuple[Array, Array]:
        rate = slip - self.stiffness * length(slip) * state / self.mu
        return normal_force * self.stiffness * state[0], rate

    def state_scales(self) -> Array:
        return jnp.stack([self.mu / self.stiffness])

    def initial_state(self, slip: Array) -> Array:
        return _sliding_deflection(slip, self.mu / self.stiffness)


class LuGre(_StribeckCurve):
    """Bristles that bend, then slide: ``F = Fn (sigma0 z + sigma1 z_dot + sigma2 v)``.

    ``z_dot = v - sigma0 |v| z / g``, where g falls from static to kinetic as in `Stribeck`.
    """

    stiffness: Scalar = quantity("1/m", POSITIVE, default=1e5)  # sigma0
    damping: Scalar = quantity("s/m", NOT_NEGATIVE, default=30.0)  # sigma1
    viscous: Scalar = quantity("s/m", NOT_NEGATIVE, default=0.0)  # sigma2

    def __call__(self, slip: Scalar, normal_force: Scalar, state: Array) -> tuple[Array, Array]:
        deflection = state[0]
        strain = self.stiffness * deflection / self.level(slip)  # of size one in steady sliding
        rate = slip - self._yield_speed(slip, strain) * strain
        coefficient = self.stiffness * deflection + self.damping * rate + self.viscous * slip
        return coefficient * normal_force, rate[None]

    def _yield_speed(self, slip: Scalar, strain: Array) -> Array:
        return length(slip)

    def state_scales(self) -> Array:
        return jnp.stack([self.mu_static / self.stiffness])

    def initial_state(self, slip: Array) -> Array:
        return _sliding_deflection(slip, self.level(slip) / self.stiffness)


class ElastoPlastic(LuGre):
    """LuGre with true sticking, after Dupont, Hayward, Armstrong and Altpeter.

    The bristles are purely elastic up to the share `elastic_limit` of the sliding force, and
    whenever they unload. Beyond it, sliding sets in along a half sine.
    """

    elastic_limit: Scalar = quantity(
        "", Limit("above 0 and below 1", lambda value: (value > 0) & (value < 1)), default=0.8
    )

    def _yield_speed(self, slip: Scalar, strain: Array) -> Array:
        size = jnp.maximum(length(strain), self.elastic_limit)
        onset = jnp.minimum((size - self.elastic_limit) / (1 - self.elastic_limit), 1)
        return jnp.sin(np.pi / 2 * onset) ** 2 * jnp.maximum(jnp.sum(slip * strain), 0) / size


def _sliding_deflection(slip: Array, size: Scalar) -> Array:
    """Straight bristles on a sliding surface would give a spike of damping force at the start."""
    speed = length(slip)
    return jnp.where(speed > _AT_REST, size * slip / jnp.maximum(speed, _AT_REST), 0.0)[None]
