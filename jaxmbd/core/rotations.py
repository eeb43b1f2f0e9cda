"""Attitudes, in the plane and in space, behind one set of operations.

A joint is written against these operations alone. In the plane they are sums of angles, so its
rotational constraints come out linear.
"""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import AXES, Z_AXIS, Array, cross, dot, join

_IN_PLANE = np.diag([1.0, 1.0, 0.0])
_QUARTER_TURN = np.cross(AXES, Z_AXIS)
_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])


class Rotation(eqx.Module):
    """The attitude of a frame in its parent."""

    parameters: Any

    def apply(self, vector: Any) -> Array:
        """From the frame's axes to the parent's."""
        raise NotImplementedError

    def inverse(self) -> Self:
        raise NotImplementedError

    def __matmul__(self, inner: Self) -> Self:
        raise NotImplementedError

    def turned(self, increment: Array) -> Self:
        """Turned further by a rotation vector in the frame's own axes."""
        raise NotImplementedError

    def towards(self, other: Self, share: float) -> Self:
        """Part of the way to a nearby attitude. Half-way is exact."""
        raise NotImplementedError

    def angular_velocity(self, rate: Self) -> Array:
        """In the parent's axes, given the time derivative of the parameters."""
        raise NotImplementedError

    def misalignment(self) -> Array:
        """The rotation vector to first order. It lies exactly along the axis at any angle."""
        raise NotImplementedError

    def vector(self) -> Array:
        """The axis times the angle, the short way round."""
        raise NotImplementedError

    def angle_about_z(self) -> Array:
        raise NotImplementedError


class PlanarRotation(Rotation):
    """A turn about z. Its one parameter is the angle, which counts whole turns."""

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        return cls(jnp.arctan2(matrix[1, 0], matrix[0, 0])[None])

    def apply(self, vector: Any) -> Array:
        cosine, sine = jnp.cos(self.parameters), jnp.sin(self.parameters)
        return dot(cosine * _IN_PLANE + sine * _QUARTER_TURN + (AXES - _IN_PLANE), vector)

    def inverse(self) -> Self:
        return type(self)(-self.parameters)

    def __matmul__(self, inner: Self) -> Self:
        return type(self)(self.parameters + inner.parameters)

    def turned(self, increment: Array) -> Self:
        return type(self)(self.parameters + increment)

    def towards(self, other: Self, share: float) -> Self:
        return type(self)((1 - share) * self.parameters + share * other.parameters)

    def angular_velocity(self, rate: Self) -> Array:
        return jnp.multiply(rate.parameters, Z_AXIS)

    def misalignment(self) -> Array:
        return self.vector()

    def vector(self) -> Array:
        return within_half_turn(self.parameters) * Z_AXIS

    def angle_about_z(self) -> Array:
        return jnp.squeeze(self.parameters)


class SpatialRotation(Rotation):
    """Any rotation. Its parameters are a unit quaternion, scalar part first."""

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        # Each row of this matrix is the quaternion times one of its own components.
        trace, skew = jnp.trace(matrix), matrix - matrix.T
        first = jnp.stack([1 + trace, skew[2, 1], skew[0, 2], skew[1, 0]])
        rest = jnp.hstack([first[1:, None], matrix + matrix.T + (1 - trace) * AXES])
        products = jnp.vstack([first, rest])
        largest = jnp.argmax(dot(products, np.eye(4))) == np.arange(4)
        return cls(_normalised(dot(products, largest)))

    def apply(self, vector: Any) -> Array:
        scalar, axis = self.parameters[0], self.parameters[1:]
        swept = 2 * cross(axis, vector)
        return jnp.asarray(vector + scalar * swept + cross(axis, swept))

    def inverse(self) -> Self:
        return type(self)(self.parameters * _CONJUGATE)

    def __matmul__(self, inner: Self) -> Self:
        a, u = self.parameters[0], self.parameters[1:]
        b, v = inner.parameters[0], inner.parameters[1:]
        return type(self)(join([a * b - dot(u, v), a * v + b * u + cross(u, v)]))

    def turned(self, increment: Array) -> Self:
        # A Pade form of the exponential: smooth at zero, and right to the sixth order.
        square = dot(increment, increment)
        turn = type(self)(join([1 - square / 10, (0.5 - square / 120) * increment]))
        return type(self)(_normalised((self @ turn).parameters))

    def towards(self, other: Self, share: float) -> Self:
        return type(self)(_normalised(self.parameters + share / (1 - share) * other.parameters))

    def angular_velocity(self, rate: Self) -> Array:
        return (rate @ self.inverse()).misalignment()

    def misalignment(self) -> Array:
        return jnp.asarray(2 * self.parameters[1:])

    def vector(self) -> Array:
        cosine, axis = self.parameters[0], self.parameters[1:]
        square = dot(axis, axis)
        is_small = square < 1e-8  # the series is exact to rounding here, and smooth at zero
        sine = jnp.sqrt(jnp.where(is_small, 1.0, square))
        ratio = jnp.where(is_small, 1 + square / 6, jnp.arctan2(sine, jnp.abs(cosine)) / sine)
        return jnp.where(cosine < 0, -2.0, 2.0) * ratio * axis

    def angle_about_z(self) -> Array:
        return 2 * jnp.arctan2(self.parameters[3], self.parameters[0])


def within_half_turn(angle: Array) -> Array:
    return angle - 2 * np.pi * jnp.round(angle / (2 * np.pi))


def _normalised(vector: Array) -> Array:
    return vector / jnp.sqrt(dot(vector, vector))
