"""Normal contact laws. Depth is in metres, speeds are in m/s and the force is in newtons."""

import abc
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.paths import with_children
from jaxmbd.core.quantities import NOT_NEGATIVE, POSITIVE, Component, Limit, quantity
from jaxmbd.core.vectors import Array, Scalar

_UP_TO_ONE = Limit("above 0 and at most 1", lambda value: (value > 0) & (value <= 1))


class NormalLaw(Component):
    """The force that pushes two surfaces apart.

    Define ``__call__(depth, approach_speed)``, or add ``impact_speed`` to receive the speed at the
    last touch-down. A joint uses the result only at positive depth, and never lets it pull.
    """

    def prepared(self, radial_clearance: Scalar | None) -> Self:
        """With whatever stays the same through a run worked out. Only a bore has a clearance."""
        return self


class Hertz(NormalLaw):
    """Purely elastic: ``F = K d^n``."""

    stiffness: Scalar = quantity("N/m^n", POSITIVE)  # K
    exponent: Scalar = quantity("", POSITIVE, default=1.5)  # n

    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array:
        return self.stiffness * positive_power(depth, self.exponent)


class HuntCrossley(NormalLaw):
    """Hertz contact with damping that grows with depth: ``F = K d^n (1 + chi d_dot)``."""

    stiffness: Scalar = quantity("N/m^n", POSITIVE)  # K
    dissipation: Scalar = quantity("s/m", NOT_NEGATIVE, default=0.0)  # chi
    exponent: Scalar = quantity("", POSITIVE, default=1.5)  # n

    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array:
        elastic = self.stiffness * positive_power(depth, self.exponent)
        return never_tensile(elastic * (1 + self.dissipation * approach_speed))


class KelvinVoigt(NormalLaw):
    """A linear spring and damper, ``F = k d + c d_dot``, whose force jumps at touch-down."""

    stiffness: Scalar = quantity("N/m", POSITIVE)  # k
    damping: Scalar = quantity("N s/m", NOT_NEGATIVE, default=0.0)  # c

    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array:
        return never_tensile(self.stiffness * depth + self.damping * approach_speed)


class PowerLaw(NormalLaw):
    """A spring and a damper with exponents of their own: ``F = K d^n + D d_dot d^m``."""

    stiffness: Scalar = quantity("N/m^n", POSITIVE)  # K
    damping: Scalar = quantity("N s/m^(m+1)", NOT_NEGATIVE, default=0.0)  # D
    exponent: Scalar = quantity("", POSITIVE, default=1.5)  # n
    damping_exponent: Scalar = quantity("", NOT_NEGATIVE, default=1.5)  # m

    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array:
        elastic = self.stiffness * positive_power(depth, self.exponent)
        viscous = self.damping * approach_speed * positive_power(depth, self.damping_exponent)
        return never_tensile(elastic + viscous)


class AdamsImpact(NormalLaw):
    """The IMPACT function of Adams: ``F = K d^n + c STEP(d) d_dot``.

    The cubic STEP rises from 0 at touch-down to 1 at `damping_depth`.
    """

    stiffness: Scalar = quantity("N/m^n", POSITIVE)  # K
    exponent: Scalar = quantity("", POSITIVE)  # n
    damping: Scalar = quantity("N s/m", NOT_NEGATIVE)  # c
    damping_depth: Scalar = quantity("m", POSITIVE)

    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array:
        share = jnp.clip(depth / self.damping_depth, 0, 1)
        viscous = self.damping * share**2 * (3 - 2 * share) * approach_speed
        return never_tensile(self.stiffness * positive_power(depth, self.exponent) + viscous)


class CylinderInBore(NormalLaw):
    """Line contact in a close fit, after Liu, Zhang and Yang, with Hunt and Crossley's damping.

    ``F = (pi / 2) L E d sqrt(d / (2 (c + d))) (1 + chi d_dot)``, where c is the joint's own radial
    clearance. `modulus` is E, as `contact_modulus` gives it.
    """

    length: Scalar = quantity("m", POSITIVE)  # L
    modulus: Scalar = quantity("Pa", POSITIVE)
    dissipation: Scalar = quantity("s/m", NOT_NEGATIVE, default=0.0)  # chi
    _clearance: Any = quantity(default=None, init=False, repr=False)

    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array:
        if self._clearance is None:
            raise ModelError(
                "outside a joint, call CylinderInBore(...).prepared(radial_clearance)."
            )
        conformity = jnp.sqrt(depth / (2 * (self._clearance + depth)))
        elastic = np.pi / 2 * self.length * self.modulus * depth * conformity
        return never_tensile(elastic * (1 + self.dissipation * approach_speed))

    def prepared(self, radial_clearance: Scalar | None) -> Self:
        if radial_clearance is None:
            raise ModelError("CylinderInBore is a law for the wall of a bore, and this is not one.")
        return with_children(self, {"_clearance": radial_clearance})


class _Hysteresis(NormalLaw):
    """``F = K d^n (1 + chi d_dot / v0)``, where v0 is the approach speed at touch-down.

    A graze or a start at rest would make the damping infinite, so v0 has a floor.
    """

    stiffness: Scalar = quantity("N/m^n", POSITIVE)  # K
    restitution: Scalar = quantity("", _UP_TO_ONE)  # e
    exponent: Scalar = quantity("", POSITIVE, default=1.5)  # n
    min_impact_speed: Scalar = quantity("m/s", POSITIVE, default=1e-3)
    _chi: Any = quantity(default=None, init=False, repr=False)

    @abc.abstractmethod
    def damping_factor(self) -> Scalar:
        """chi."""

    def __call__(self, depth: Scalar, approach_speed: Scalar, impact_speed: Scalar) -> Array:
        chi = self.damping_factor() if self._chi is None else self._chi
        damping = chi * approach_speed / jnp.maximum(impact_speed, self.min_impact_speed)
        return never_tensile(self.stiffness * positive_power(depth, self.exponent) * (1 + damping))

    def prepared(self, radial_clearance: Scalar | None) -> Self:
        return with_children(self, {"_chi": self.damping_factor()})


class LankaraniNikravesh(_Hysteresis):
    """``chi = 3 (1 - e^2) / 4``. It is for e near 1: asked for 0.5, it gives 0.73."""

    def damping_factor(self) -> Scalar:
        return 3 * (1 - self.restitution**2) / 4


class Flores(_Hysteresis):
    """``chi = 8 (1 - e) / (5 e)``. It gives a little less than the restitution asked for."""

    def damping_factor(self) -> Scalar:
        return 8 * (1 - self.restitution) / (5 * self.restitution)


class Restitution(_Hysteresis):
    """Gives exactly `restitution` in a free impact, whatever the speed, mass and stiffness.

    chi is the root of ``chi (1 + e) = ln((1 + chi) / (1 - chi e))``.
    """

    def damping_factor(self) -> Scalar:
        # With s = chi (1 + e) / 2, that is Langevin's coth(s) - 1 / s = (1 - e) / (1 + e).
        wanted = (1 - self.restitution) / (1 + self.restitution)
        s = jnp.asarray(wanted * (3 - wanted**2) / (1 - wanted**2))  # Cohen's approximation
        for _ in range(4):
            is_small, safe = s < 0.01, jnp.maximum(s, 0.01)
            coth = 1 / jnp.tanh(safe)
            value = jnp.where(is_small, s / 3 - s**3 / 45, coth - 1 / safe)
            s -= (value - wanted) / jnp.where(is_small, 1 / 3, 1 - coth**2 + 1 / safe**2)
        return 2 * s / (1 + self.restitution)


GRADUAL_LAWS = (
    *(Hertz, HuntCrossley, AdamsImpact, CylinderInBore),
    *(LankaraniNikravesh, Flores, Restitution),
)


def positive_power(base: Scalar, exponent: Scalar) -> Array:
    """``base ** exponent`` for a positive base and otherwise zero, with finite derivatives."""
    is_apart = base <= 0
    # Unlike a power, an exponential is its own derivative, so the Jacobian needs no second one.
    return jnp.where(is_apart, 0.0, jnp.exp(exponent * jnp.log(jnp.where(is_apart, 1.0, base))))


def never_tensile(force: Scalar) -> Array:
    return jnp.where(force < 0, 0.0, force)
