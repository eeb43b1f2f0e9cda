"""`modes`: the small vibrations of a mechanism about a position of rest."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.errors import ModelError, SimulationError, unknown_name
from jaxmbd.core.quantities import is_traced
from jaxmbd.core.vectors import Array, components, dot, join
from jaxmbd.kernel.native import native
from jaxmbd.solve import summaries
from jaxmbd.solve.dense import MAX_DENSE, all_modes
from jaxmbd.solve.equilibrium import state_at_rest
from jaxmbd.solve.matrices import inertial_solver
from jaxmbd.solve.outcome import over_batch
from jaxmbd.solve.rest import Rest
from jaxmbd.solve.state import State, check_model_and_start
from jaxmbd.solve.subspace import lowest_modes
from jaxmbd.system.close_ups import about_frame
from jaxmbd.system.model import Model

_USUAL_OF_MANY, _MOST_OF_MANY = 10, 80


class Modes(eqx.Module):
    """Undamped modes, lowest first.

    Attributes:
        frequencies: In hertz. Zero for a free motion, and negative for an unstable one.
        damping_ratios: Each mode's share of critical damping; zero where the frequency is.
        state: The position that they are about.
    """

    frequencies: Array
    damping_ratios: Array
    state: State = eqx.field(repr=False)
    _shapes: Array = eqx.field(repr=False)

    def __repr__(self) -> str:
        return summaries.of_modes(self)

    def shape(self, frame: str) -> Array:
        """How a body or marker moves in each mode, of unit modal mass, in world axes.

        A row is (x, y, angle) in the plane, and three shifts then three turns in space.
        """
        if frame not in (frames := self.state.model.frame_names()):
            raise unknown_name("The model has no body or marker", frame, frames)
        return _frame_shapes(self.state, self._shapes, frame)


def modes(model: Model, *, at: State | None = None, count: int | None = None) -> Modes:
    """The natural frequencies and shapes of `model`, with its drives held still.

    They have derivatives, and it works under `jax.vmap`.

    Args:
        at: The position to linearise about. By default, ``equilibrium(model)``.
        count: How many to return. By default one for each degree of freedom; but under `jax.jit`
            and `jax.vmap`, where that is not known, one for each coordinate. Any beyond the
            degrees of freedom have an infinite frequency. A model of more than 180 coordinates
            gives ten by default, and at most 80.
    """
    check_model_and_start(model, at)
    coordinates = model.coordinate_count
    is_dense = coordinates <= MAX_DENSE or model.is_small
    most = coordinates if is_dense else _MOST_OF_MANY
    if count is not None and not (isinstance(count, int | np.integer) and 0 < count <= most):
        raise ModelError(f"count must be a whole number from 1 to {most}, not {count!r}.")
    # A column past its buckling load is wanted straight, so that a frequency can say so.
    state = (
        state_at_rest(model, np.zeros(()), None, True, may_be_unstable=True)
        if at is None
        else at.in_model(model)
    )
    frequencies, damping_ratios, shapes = _modes(
        state, None if is_dense else int(count or _USUAL_OF_MANY), at is None
    )
    if not is_traced(stiff := lax.stop_gradient(frequencies)):
        if state.ok and np.isnan(stiff).any():
            raise SimulationError(
                "The modes did not converge, since many lie close together. Raise count."
            )
        count = count or int(np.sum(stiff != np.inf))
    return Modes(frequencies[:count], damping_ratios[:count], state, shapes[:count])


@jax.jit(static_argnames=("lowest", "is_balanced"))
def _modes(state: State, lowest: int | None, is_balanced: bool) -> tuple[Array, Array, Array]:
    system, motion = state.system_of(state.model, state.time), state._motion
    rest = Rest.of(system, motion)
    multipliers = motion.multipliers if is_balanced else _reactions(rest)
    find = all_modes if lowest is None else functools.partial(lowest_modes, count=lowest)
    squares, shapes = find(rest, multipliers)
    damping = _damping(rest, multipliers, shapes)
    is_bound = (squares != 0) & ~jnp.isinf(squares)
    rates = jnp.sqrt(jnp.abs(jnp.where(is_bound, squares, 1.0)))
    largest = jnp.abs(shapes / rest.units).argmax(1, keepdims=True)
    void = jnp.where(state.ok, 1.0, jnp.nan)
    return (
        void
        * jnp.where(is_bound, jnp.sign(squares) * rates / (2 * np.pi), lax.stop_gradient(squares)),
        void * jnp.where(is_bound, damping / (2 * rates), 0.0),
        void * shapes * jnp.sign(jnp.take_along_axis(shapes, largest, 1)),
    )


@native
def _reactions(rest: Rest) -> Array:
    """At the instant when the model is let go."""
    solve = inertial_solver(rest.system, rest.position, jnp.zeros(()))
    return solve(rest.applied() / rest.units, rest.motion().multipliers)[1]


@native
def _damping(rest: Rest, multipliers: Array, shapes: Array) -> Array:
    """The power that each shape, taken as a velocity, would lose."""
    motion = rest.motion(multipliers)

    def resistance(velocity: Array) -> Array:
        moving = motion._replace(velocity=velocity)
        return rest.system.residuals(moving, jnp.zeros(()), multipliers).force

    return lax.map(
        lambda shape: dot(shape, jax.jvp(resistance, (motion.velocity,), (shape,))[1]), shapes
    )


@jax.jit(static_argnames="frame")
def _frame_shapes(state: State, shapes: Array, frame: str) -> Any:
    def of_state(state: State, shapes: Array) -> Array:
        system, space = state.system_of(state.model, state.time), state.model.space
        motion = state._motion

        def of_mode(shape: Array) -> Array:
            near, (position, velocity, *_), alias = about_frame(
                system, frame, motion._replace(velocity=shape)
            )
            shift, turn = near.twists(position, velocity, [alias])[alias]
            return join([components(shift, space.translations), components(turn, space.rotations)])

        return jax.vmap(of_mode)(shapes)

    return over_batch(of_state, state.time.ndim)(state, shapes)
