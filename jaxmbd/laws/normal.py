"""Normal contact laws. Depth is in metres, approach speed in m/s and the force in newtons."""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.quantities import NOT_NEGATIVE, POSITIVE, Component, quantity
from jaxmbd.core.vectors import Array, Scalar, dot


class NormalLaw(Component):
    """The force that pushes two surfaces apart.

    A joint uses the result only at positive depth, and never lets it pull.
    """

    @abc.abstractmethod
    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array: ...


class HuntCrossley(NormalLaw):
    """Hertz contact with damping that grows with depth: ``F = K d^n (1 + chi d_dot)``."""

    stiffness: Scalar = quantity("N/m^n", POSITIVE)  # K
    dissipation: Scalar = quantity("s/m", NOT_NEGATIVE, default=0.0)  # chi
    exponent: Scalar = quantity("", POSITIVE, default=1.5)  # n

    def __call__(self, depth: Scalar, approach_speed: Scalar) -> Array:
        elastic = self.stiffness * positive_power(depth, self.exponent)
        return never_tensile(elastic * (1 + self.dissipation * approach_speed))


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


def positive_power(base: Scalar, exponent: Scalar) -> Array:
    """``base ** exponent`` for a positive base and otherwise zero, with finite derivatives."""
    is_apart = base <= 0
    # Unlike a power, an exponential is its own derivative, so the Jacobian needs no second one.
    return jnp.where(is_apart, 0.0, jnp.exp(exponent * jnp.log(jnp.where(is_apart, 1.0, base))))


def work_along(force: Callable[[Array], Array], depth: Array) -> Array:
    """The integral of any law from zero to `depth`.

    It is Gauss's rule in the square root of depth, which is exact for Hertz's power.
    """
    points, weights = np.polynomial.legendre.leggauss(12)
    roots = (points + 1) / 2
    return depth * dot(jax.vmap(force)(depth * roots**2), weights * roots)


def never_tensile(force: Array) -> Array:
    return jnp.where(force < 0, 0.0, force)
