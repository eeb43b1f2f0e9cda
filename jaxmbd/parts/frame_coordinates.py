"""A free frame as coordinates: its origin, then its attitude. It spins about its own axes."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxmbd.core.frames import PLANAR, Pose, Space
from jaxmbd.core.rotations import within_half_turn
from jaxmbd.core.vectors import Array, components, dot, join


def halves(coordinates: Array, space: Space) -> Any:
    """The translational coordinates, and the rotational ones."""
    count = len(space.translations)
    return lax.split(coordinates, (count, len(coordinates) - count))


def frame_at(position: Array, space: Space) -> Pose:
    origin, attitude = halves(position, space)
    return Pose(space.vector(origin), space.rotation_from(attitude))


def coordinates_of(frame: Pose, space: Space) -> Array:
    return join([components(frame.position, space.translations), frame.rotation.parameters])


def displaced_frame(position: Array, increment: Array, space: Space) -> Array:
    (origin, attitude), (shift, turn) = halves(position, space), halves(increment, space)
    return join([origin + shift, space.rotation_from(attitude).turned(turn).parameters])


def aligned_frame(position: Array, other: Array, space: Space) -> Array:
    (origin, attitude), near = halves(position, space), halves(other, space)[1]
    if space == PLANAR:
        return join([origin, near + within_half_turn(attitude - near)])
    return join([origin, jnp.where(dot(attitude, near) < 0, -attitude, attitude)])


def frame_is_angular(space: Space) -> list[bool]:
    return [False] * len(space.translations) + [True] * len(space.rotations)
