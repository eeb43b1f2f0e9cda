"""`modes`: the small vibrations of a mechanism about a position of rest."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.quantities import is_traced
from jaxmbd.core.vectors import Array, components, join
from jaxmbd.solve.equilibrium import equilibrium
from jaxmbd.solve.outcome import over_batch
from jaxmbd.solve.rest import Rest
from jaxmbd.solve.state import State, check_model_and_start
from jaxmbd.system.model import Model

_NEUTRAL = 1e-14  # a squared frequency below this share of the largest is rounding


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
            degrees of freedom have an infinite frequency.
    """
    check_model_and_start(model, at)
    coordinates = sum(len(body.is_angular(model.space)) for body in model.bodies.values())
    if count is not None and not (isinstance(count, int | np.integer) and 0 < count <= coordinates):
        raise ModelError(f"count must be a whole number from 1 to {coordinates}, not {count!r}.")
    state = equilibrium(model) if at is None else at.in_model(model)
    frequencies, damping_ratios, shapes, freedoms = _modes(state)
    if count is None and not is_traced(freedoms):
        count = int(freedoms)
    return Modes(frequencies[:count], damping_ratios[:count], state, shapes[:count])


@jax.jit
def _modes(state: State) -> tuple[Array, Array, Array, Array]:
    system = state.system_of(state.model, state.time)
    motion = state.motion_in(system)
    rest = Rest(system, motion.position, motion.law_states, motion.latches)
    multipliers, freedom = rest.balance()[1], rest.freedom()
    size = len(freedom)
    damping, law_gearing = jax.jacfwd(
        lambda speed: rest.resistance(
            rest.motion(multipliers)._replace(velocity=rest.units * speed)
        )
    )(jnp.zeros(size))

    # Locked directions get a mass and the highest frequency, so that every shape stays fixed.
    mass = rest.mass()
    locked = (np.eye(size) - freedom) * lax.stop_gradient(jnp.trace(mass) / size)
    factor = jnp.linalg.cholesky(freedom @ mass @ freedom + locked)
    whitening = solve_triangular(factor, np.eye(size), lower=True)
    basis = freedom @ whitening.T
    unscaled = rest.stiffness(multipliers, law_gearing)
    stiffness = basis.T @ unscaled @ basis
    ceiling = lax.stop_gradient(2 * jnp.abs(stiffness).sum(axis=1).max() + 1e-6)
    squares, axes = _eigenpairs(stiffness + ceiling * whitening @ locked @ whitening.T)

    freedoms = jnp.round(jnp.nan_to_num(lax.stop_gradient(jnp.trace(freedom)), nan=size)).astype(
        int
    )
    is_free = np.arange(size) < freedoms
    shapes = jnp.where(is_free[:, None], (basis @ axes).T, 0.0)
    noise = ceiling + jnp.abs(unscaled).sum(axis=1).max() * (shapes**2).sum(axis=1)
    is_neutral = jnp.abs(squares) < _NEUTRAL * noise
    rates = jnp.sqrt(jnp.abs(jnp.where(is_neutral, 1.0, squares)))
    shapes *= jnp.sign(jnp.take_along_axis(shapes, jnp.abs(shapes).argmax(1, keepdims=True), 1))
    frequencies = jnp.where(is_neutral, 0.0, jnp.sign(squares) * rates / (2 * np.pi))
    ratios = jnp.where(is_neutral, 0.0, jnp.sum(shapes @ damping * shapes, axis=1) / (2 * rates))
    void = jnp.where(state.ok, 1.0, jnp.nan)
    return (
        void * jnp.where(is_free, frequencies, np.inf),
        void * ratios,
        void * shapes * rest.units,
        freedoms,
    )


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Of the symmetric part. Unlike JAX's, their derivatives stay finite for repeated values."""
    matrix = (matrix + matrix.T) / 2
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(matrix))
    change = vectors.T @ (matrix - lax.stop_gradient(matrix)) @ vectors
    gaps = values - values[:, None]
    is_distinct = jnp.abs(gaps) > 1e3 * _NEUTRAL * jnp.abs(values).max()
    mixing = jnp.where(is_distinct, change / jnp.where(is_distinct, gaps, 1.0), 0.0)
    return values + jnp.diag(change), vectors + vectors @ mixing


@jax.jit(static_argnames="frame")
def _frame_shapes(state: State, shapes: Array, frame: str) -> Any:
    def of_state(state: State, shapes: Array) -> Array:
        system, space = state.system_of(state.model, state.time), state.model.space
        position = state.motion_in(system).position

        def of_mode(shape: Array) -> Array:
            shift, turn = system.twists(position, shape, [frame])[frame]
            return join([components(shift, space.translations), components(turn, space.rotations)])

        return jax.vmap(of_mode)(shapes)

    return over_batch(of_state, state.time.ndim)(state, shapes)
