"""The oil film of a plain journal bearing, from Reynolds' equation in its two classic limits."""

import abc

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.quantities import POSITIVE, Component, quantity
from jaxmbd.core.vectors import Array, Scalar, dot, length

_QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])


class Film(Component):
    """Squeeze and wedge action. The film never thins below `roughness`, where the metal takes over.

    Above twice the roughness its forces are exact. Vectors are in the bore's x and y axes.
    """

    viscosity: Scalar = quantity("Pa s", POSITIVE)
    length: Scalar = quantity("m", POSITIVE)
    roughness: Scalar = quantity("m", POSITIVE, default=1e-6)

    @abc.abstractmethod
    def _resistance(self, ratio: Array, squeeze: Array, radius: Scalar) -> Array:
        """The force against `squeeze`, per unit of viscosity and times the squared clearance."""

    def load(
        self, eccentricity: Array, velocity: Array, spin: Array, radius: Scalar, clearance: Scalar
    ) -> tuple[Array, Array]:
        """The force and torque on the journal, from its motion relative to the bore."""
        ratio = self._limited(eccentricity / clearance, self.roughness / clearance)
        # The oil goes round at half the spin, so a turning journal is a squeezing one.
        sideways = dot(_QUARTER_TURN, eccentricity)
        squeeze = (velocity - spin / 2 * sideways) / clearance
        force = -self.viscosity / clearance**2 * self._resistance(ratio, squeeze, radius)
        shear = 2 * np.pi * self.viscosity * self.length * radius**3 / clearance
        return force, -shear * spin / jnp.sqrt(1 - dot(ratio, ratio)) - dot(sideways, force) / 2

    @staticmethod
    def _limited(ratio: Array, least_gap: Scalar) -> Array:
        gap = 1 - length(ratio)
        is_thin = gap < 2 * least_gap
        kept_gap = least_gap + jnp.maximum(gap, 0) ** 2 / (4 * least_gap)
        return ratio * jnp.where(is_thin, (1 - kept_gap) / jnp.where(is_thin, 1 - gap, 1.0), 1.0)


class LongFilm(Film):
    """Sommerfeld's bearing: so long that no oil leaves its ends, and full all round."""

    def _resistance(self, ratio: Array, squeeze: Array, radius: Scalar) -> Array:
        square = dot(ratio, ratio)
        shape = 2 * squeeze + 3 * dot(ratio, squeeze) * ratio / (1 - square)
        return 12 * np.pi * self.length * radius**3 * shape / ((2 + square) * jnp.sqrt(1 - square))


class ShortFilm(Film):
    """Ocvirk's bearing, for lengths up to about the radius. The half that would pull cavitates."""

    def _resistance(self, ratio: Array, squeeze: Array, radius: Scalar) -> Array:
        rate, across = length(squeeze), dot(_QUARTER_TURN, squeeze)
        x, y = (dot(ratio, axis) / jnp.where(rate == 0, 1.0, rate) for axis in (squeeze, across))
        # Two derivatives of the integral of 1 / (1 - x cos - y sin) over the loaded half.
        gap = 1 - x**2 - y**2
        arc = (np.pi / 2 + jnp.arctan(x / jnp.sqrt(gap))) / jnp.sqrt(gap)
        along = arc / gap + 3 * x * (1 + arc * x) / gap**2
        sideways = y * (2 + x**2 / (1 - y**2) + 3 * arc * x) / gap**2
        return radius * self.length**3 * (along * squeeze + sideways * across)
