"""Noticing a jump in a drive's acceleration, as at either end of a ramp of speed.

A step holds a drive's speed, and takes its acceleration from a polynomial through past speeds. At a
corner that overshoots and rings, so the loads are found afresh and the method restarts.
"""

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

_MISMATCH = 0.01  # of the drive's largest acceleration so far


def driven_rows(system: System) -> np.ndarray:
    """The numbers of the constraints that follow a function."""
    return system.constraint_rows("follows_function")


def has_turned_corner(
    system: System, motion: Motion, time: Array, largest: Array
) -> tuple[Array, Array]:
    """Also the `largest` acceleration of each driven constraint, brought up to date."""
    if not len(largest):
        return jnp.bool_(False), largest
    rows, coasting = driven_rows(system), motion._replace(acceleration=0 * motion.acceleration)
    wanted = system.acceleration_errors(coasting, time)[rows]
    largest = jnp.maximum(largest, jnp.abs(wanted))
    errors = system.acceleration_errors(motion, time)[rows]
    return jnp.any((jnp.abs(errors) > _MISMATCH * largest) & (largest > 0)), largest
