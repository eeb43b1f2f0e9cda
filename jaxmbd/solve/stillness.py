"""The steps of a run in which nothing has happened yet.

A mechanism at rest, or in uniform motion, shows no error at any step size. Its derivatives still
vibrate, so until its accelerations change, the steps follow its highest natural frequency.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, length
from jaxmbd.solve.matrices import inertial_solver
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

_POWER_ITERATIONS = 8


def restoring_force(system: System, motion: Motion, is_geared: Any) -> Callable[[Any], Array]:
    """The stiffness times a shift. If `is_geared`, law states follow it as they do a velocity."""

    def response(position: Array, velocity: Array, law_states: Array) -> tuple[Array, Array]:
        moved = motion._replace(position=position, velocity=velocity, law_states=law_states)
        residuals = system.residuals(moved, jnp.zeros(()), motion.multipliers)
        return residuals.force, residuals.law_rates

    def of(shift: Array) -> Array:
        position, velocity, law_states = motion.position, motion.velocity, motion.law_states
        law_shift = jnp.zeros_like(law_states)
        if is_geared is not False and len(law_states):
            law_rates = jax.jvp(
                lambda own: response(position, own, law_states)[1], (velocity,), (shift,)
            )[1]
            law_shift = jnp.where(is_geared, law_rates, 0.0)
        changes = (system.position_rate(position, shift), law_shift)
        return jax.jvp(
            lambda at, states: response(at, velocity, states)[0], (position, law_states), changes
        )[1]

    return of


def highest_frequency(system: System, motion: Motion, scales: Scales) -> Array:
    """In rad/s, by power iteration."""
    time, (position, velocity, *_) = jnp.zeros(()), motion
    solve = inertial_solver(system, position, time)
    restoring = restoring_force(system, motion, True)

    def iterate(carry: Any, _: None) -> Any:
        shift = solve(restoring(carry[0]), jnp.zeros_like(motion.multipliers))[0]
        size = length(shift * scales.levers)
        return (shift / jnp.where(size == 0, 1.0, size), size), None

    start = np.cos(np.arange(1, len(velocity) + 1) ** 2) / scales.levers  # in no special direction
    return jnp.sqrt(lax.scan(iterate, (start, time), length=_POWER_ITERATIONS)[0][1])
