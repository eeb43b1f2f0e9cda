"""The material frames of an unstrained rod that passes through given points."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.frames import PLANAR, Pose, Space
from jaxmbd.core.rotations import PlanarRotation, Rotation, SpatialRotation
from jaxmbd.core.vectors import X_AXIS, Z_AXIS, Array, cross, dot, join
from jaxmbd.parts.frame_coordinates import coordinates_of


def frames_along(points: Array, space: Space) -> Array:
    """Their coordinates. Each frame turns from the last by the least that follows the tangent.

    The first turns likewise from the rod's own axes.
    """
    points = jax.vmap(space.vector)(points)

    def follow(frame: Rotation, node: Any) -> tuple[Rotation, Array]:
        point, tangent = node
        frame = frame @ _least_turn(frame.inverse().apply(tangent), space)
        return frame, coordinates_of(Pose(point, frame), space)

    return lax.scan(follow, space.rotation(), (points, _tangents(points)))[1]


def _tangents(points: Array) -> Array:
    """Those of the circle through each point and its neighbours, so that an arc's are exact."""
    chords = jnp.diff(points, axis=0)
    squares = dot(chords, chords)[:, None]
    inner = _unit(chords[:-1] / squares[:-1] + chords[1:] / squares[1:])
    edges, beside = _unit(chords[np.array([0, -1])]), inner[np.array([0, -1])]
    first, last = 2 * dot(edges, beside)[:, None] * edges - beside
    return jnp.vstack([first, inner, last])


def _least_turn(direction: Array, space: Space) -> Rotation:
    """From the x axis to a unit `direction`."""
    if space == PLANAR:
        return PlanarRotation(jnp.arctan2(direction[1], direction[0])[None])
    is_reversed = direction[0] < -1 + 1e-12
    halfway = jnp.where(
        is_reversed, join([0.0, Z_AXIS]), join([1 + direction[0], cross(X_AXIS, direction)])
    )
    return SpatialRotation(_unit(halfway))


def _unit(vectors: Array) -> Array:
    return vectors / jnp.sqrt(dot(vectors, vectors))[..., None]
