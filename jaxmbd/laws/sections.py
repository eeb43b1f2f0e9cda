"""Cross-sections of a rod. Their y and z axes are principal, and cross at the centroid."""

import abc
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import Space
from jaxmbd.core.quantities import POSITIVE, Component, Requirement, quantity
from jaxmbd.core.vectors import Scalar

_ODD = np.arange(1, 40, 2)


class Section(Component):
    @abc.abstractmethod
    def area(self) -> Scalar: ...

    @abc.abstractmethod
    def second_moments(self) -> tuple[Scalar, Scalar]:
        """Of area, about y and about z."""

    @abc.abstractmethod
    def torsion_constant(self) -> Scalar: ...


class Circle(Section):
    """A round bar, or with a `bore` a tube. Both are diameters."""

    diameter: Scalar = quantity("m", POSITIVE)
    bore: Scalar | None = quantity("m", POSITIVE, default=None)

    def area(self) -> Scalar:
        return np.pi / 4 * self._difference(2)

    def second_moments(self) -> tuple[Scalar, Scalar]:
        return (self.torsion_constant() / 2,) * 2

    def torsion_constant(self) -> Scalar:
        return np.pi / 32 * self._difference(4)

    def requirements(self, space: Space) -> Iterable[Requirement]:
        if self.bore is not None:
            yield Requirement("bore", self.bore < self.diameter, "less than", "diameter")

    def _difference(self, power: int) -> Scalar:
        return self.diameter**power - (0.0 if self.bore is None else self.bore**power)


class Rectangle(Section):
    """`height` lies along y, which is in the plane of a planar model, and `width` along z."""

    width: Scalar = quantity("m", POSITIVE, kw_only=True)
    height: Scalar = quantity("m", POSITIVE, kw_only=True)

    def area(self) -> Scalar:
        return self.width * self.height

    def second_moments(self) -> tuple[Scalar, Scalar]:
        return self.area() * self.width**2 / 12, self.area() * self.height**2 / 12

    def torsion_constant(self) -> Scalar:
        """Saint-Venant's series."""
        long, short = jnp.maximum(self.width, self.height), jnp.minimum(self.width, self.height)
        series = jnp.sum(jnp.tanh(_ODD * np.pi / 2 * long / short) / _ODD**5)
        return short**3 * (long / 3 - 64 / np.pi**5 * short * series)
