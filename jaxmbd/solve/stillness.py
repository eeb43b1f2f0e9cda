"""The steps of a run in which nothing has happened yet.

A mechanism at rest, or in uniform motion, shows no error at any step size. Its derivatives still
vibrate, so until its accelerations change, the steps follow its highest natural frequency.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, length
from jaxmbd.solve.matrices import constrained, constraint_jacobian, mass_matrix
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

_POWER_ITERATIONS = 8


def highest_frequency(system: System, motion: Motion, scales: Scales) -> Array:
    """In rad/s, by power iteration. Law states follow a shift as they do a velocity."""
    time, (position, velocity, *_) = jnp.zeros(()), motion
    mass, jacobian = mass_matrix(system, position), constraint_jacobian(system, position, time)
    solve = constrained(mass, jacobian, scales.metric)

    def response(changes: tuple[Array, Array, Array]) -> Any:
        moved = motion._replace(position=changes[0], velocity=changes[1], law_states=changes[2])
        residuals = system.residuals(moved, time, motion.multipliers)
        return residuals.force, residuals.law_rates

    push = jax.linearize(response, (position, velocity, motion.law_states))[1]

    def iterate(carry: Any, _: None) -> Any:
        shift = carry[0]
        law_shift = push((0 * position, shift, 0 * motion.law_states))[1]
        force = push((system.position_rate(position, shift), 0 * shift, law_shift))[0]
        shift = solve(force, jnp.zeros(jacobian.shape[0]))[0]
        size = length(shift * scales.levers)
        return (shift / jnp.where(size == 0, 1.0, size), size), None

    start = np.cos(np.arange(1, len(velocity) + 1) ** 2) / scales.levers  # in no special direction
    return jnp.sqrt(lax.scan(iterate, (start, time), length=_POWER_ITERATIONS)[0][1])
