"""Integrals over the steps of a run, to fourth order."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array, dot
from jaxmbd.solve.polynomial import Polynomial

_DEGREE = 3
_GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
# A polynomial through much shorter steps than this one is mostly noise.
_MAX_STRETCH = 4.0


class Quadrature(NamedTuple):
    last: Array
    history: Polynomial

    @classmethod
    def starting_at(cls, integrands: Array) -> "Quadrature":
        return cls(integrands, Polynomial.tangent(jnp.zeros_like(integrands), _DEGREE - 1))

    def after(self, integrands: Array, step: Array) -> tuple["Quadrature", Array]:
        """The state after a step, and the integrals over it."""
        later, values = self.sampled(integrands, step, _GAUSS_POINTS)
        return later, step * values.mean(axis=0)

    def sampled(
        self, integrands: Array, step: Array, points: np.ndarray
    ) -> tuple["Quadrature", Array]:
        """The state after a step, and the integrands at `points`: shares of it, from its end."""
        through = self.history.extended(integrands - self.last, step)
        weights = jnp.stack([through.weights(-point * step) for point in points])
        is_trusted = (np.arange(_DEGREE) == 0) | (step <= _MAX_STRETCH * self.history.ages[0])
        changes = dot(through.differences.T, jnp.where(is_trusted, weights, 0.0)[:, None])
        return Quadrature(integrands, through.without_oldest()), integrands + changes
