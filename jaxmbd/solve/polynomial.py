"""The polynomial through the last few steps, in Newton's form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array


class Polynomial(NamedTuple):
    """Its newest value is not held here, since whoever uses it has that already."""

    differences: Array  # divided, from the first upwards; one column for each quantity
    ages: Array  # how long before the newest node each earlier one lies

    @classmethod
    def tangent(cls, slope: Array, degree: int) -> "Polynomial":
        """A straight line: all of its nodes coincide."""
        return cls(slope * np.eye(degree, 1), jnp.zeros(degree))

    @jax.jit
    def extended(self, change: Array, step: Array) -> "Polynomial":
        """One degree higher, through a new node that lies `step` later and `change` higher."""
        ages = self.distances(step)
        rows = [change / step]
        for older, age in zip(self.differences, ages[1:], strict=True):
            rows.append((rows[-1] - older) / age)
        return Polynomial(jnp.stack(rows), ages)

    def without_oldest(self) -> "Polynomial":
        return Polynomial(self.differences[:-1], self.ages[:-1])

    def distances(self, ahead: Array) -> Array:
        """To each node, newest first, from a time `ahead` of the newest."""
        return ahead + jnp.concatenate([np.zeros(1), self.ages])

    def weights(self, ahead: Array) -> Array:
        """The factor on each difference in the change from the newest node to a time `ahead`."""
        products = [ahead]
        for distance in self.distances(ahead)[1:-1]:
            products.append(products[-1] * distance)
        return jnp.stack(products)
