"""From the user's guess to positions, velocities and accelerations that satisfy every joint.

Each stage lists its conditions by priority, and elimination skips any that the earlier ones have
already decided. So what the user gave is kept exactly wherever the joints leave it free.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot, join
from jaxmbd.solve.elimination import solve_constrained
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import Motion, System

_MAX_ITERATIONS = 60
_MAX_TURN = 0.5  # radians an iteration, so that a loop closes on the branch nearest to the guess
# A coordinate that moves under 1 % as far as the mechanism's free motion is no use for holding it.
_POOR_HOLD = 1e-4
_GAP = 1e-7
_FRICTION_ITERATIONS = (
    40  # reactions and the friction that they cause settle by a factor of about mu
)
_VELOCITY_MISMATCH = 1e-4  # relative; redundant velocities may have been rounded when typed


class Faults(NamedTuple):
    """How badly each part is violated, bodies first; zero where it is satisfied."""

    position: Array
    velocity: Array
    friction: Array


class Departure(NamedTuple):
    """How a machine that is already running differs from the start that its model describes."""

    free: np.ndarray  # the numbers of the coordinates that the joints leave free
    shift: Array  # of those
    speed: Array
    play: Array  # the value of each start error, such as a journal's eccentricity
    play_rate: Array

    def spread(self, values: Array, size: int) -> Array:
        """`values` at the free coordinates, and zero at the others."""
        return dot(np.eye(size)[:, self.free], values)


class _Search(NamedTuple):
    shift: Array  # from the guess
    is_held: Array  # which coordinates keep their guessed values
    is_moving: Any
    iterations: Any


def assemble(
    system: System,
    scales: Scales,
    earlier: Motion | None = None,
    departure: Departure | None = None,
) -> tuple[Motion, Faults]:
    """From the model's own starting values, or else as near to `earlier` as the joints allow."""
    time, layout = jnp.zeros(()), system.layout
    position, gaps, _ = assemble_position(system, scales, earlier and earlier.position, departure)
    mass = system.mass_matrix(position)
    velocity, jacobian, mismatches = _assemble_velocity(system, position, mass, earlier)
    unloaded = jnp.zeros(sum(layout.constraints))
    if departure is not None:
        velocity += _departing_velocity(system, scales, jacobian, departure)
    law_states, latches = (
        (earlier.law_states, earlier.latches)
        if earlier
        else system.initial_states(position, velocity)
    )
    motion = Motion(position, velocity, jnp.zeros_like(velocity), unloaded, law_states, latches)
    faults = Faults(
        gaps, mismatches, _undecided_friction(system, scales, jacobian[: len(unloaded)])
    )
    return _with_loads(system, motion, time, mass, jacobian), faults


def _departing_velocity(
    system: System, scales: Scales, jacobian: Array, departure: Departure
) -> Array:
    """`jacobian` has the joints' rows first and the start errors' last."""
    joints, identity = sum(system.layout.constraints), np.eye(len(scales.metric))
    loose = jacobian[len(jacobian) - len(departure.play) :]
    rows = jnp.concatenate([jacobian[:joints], loose, identity[departure.free]])
    rates = join([np.zeros(joints), departure.play_rate, departure.speed])
    return solve_constrained(scales.metric * identity, rows, jnp.zeros(len(identity)), rates)[0]


def _undecided_friction(system: System, scales: Scales, jacobian: Array) -> Array:
    """A reaction is decided only if its constraint could be opened with all the others closed."""
    if not len(felt := system.constraint_rows("feels_reactions")):
        return jnp.zeros(0)
    opening, still = np.zeros(len(jacobian)), jnp.zeros(len(scales.metric))
    opening[felt] = 2 + np.cos(felt**2)  # in no special proportion
    shift, _ = solve_constrained(
        scales.metric * np.eye(len(still)), jacobian, still, jnp.asarray(opening)
    )
    is_undecided = jnp.any(jnp.abs(dot(jacobian, shift) - opening) > 1e-4)
    parts = (system.model[name] for name in system.model.names)
    return is_undecided * np.array([float(getattr(part, "feels_reactions", 0)) for part in parts])


def with_consistent_loads(system: System, motion: Motion, time: Array) -> Motion:
    """With the accelerations and multipliers that its positions and velocities call for."""
    mass, jacobian = (
        system.mass_matrix(motion.position),
        system.constraint_jacobian(motion.position, time),
    )
    return _with_loads(system, motion, time, mass, jacobian)


def _with_loads(
    system: System, motion: Motion, time: Array, mass: Array, jacobian: Array
) -> Motion:
    def correct(motion: Motion, _: None = None) -> tuple[Motion, None]:
        force = system.residuals(motion, time, motion.multipliers).force
        errors = system.acceleration_errors(motion, time)
        changes = solve_constrained(
            mass, jacobian[: len(errors)], -force, -errors, Scales.of(system).metric
        )
        acceleration, multipliers = (
            motion.acceleration + changes[0],
            motion.multipliers + changes[1],
        )
        return motion._replace(acceleration=acceleration, multipliers=multipliers), None

    if len(system.constraint_rows("feels_reactions")):
        return lax.scan(correct, motion, length=_FRICTION_ITERATIONS)[0]
    return correct(motion)[0]


@jax.jit(static_argnames="is_fresh")
def _position_errors(system: System, position: Array, is_fresh: bool) -> tuple[Array, Any]:
    offsets, connections = system.offsets(position), system.model.connections.items()
    starts = {n: c.start_errors(offsets[n]) if is_fresh else jnp.zeros(0) for n, c in connections}
    return system.constraint_errors(offsets, jnp.zeros(())), starts


def assemble_position(
    system: System, scales: Scales, earlier: Array | None, departure: Departure | None = None
) -> tuple[Array, Array, Array]:
    """The joints close; then loose joints are centred; then angles, then origins, stay as given.

    Also returns how far each part stays open, and which coordinates the joints leave free.
    """
    is_fresh, is_angular = earlier is None or departure is not None, system.is_angular
    guess = system.initial_position() if earlier is None else earlier
    metric = jnp.where(is_angular, scales.size**2, 1.0) * np.eye(len(is_angular))
    play: Any = None
    if departure is not None:
        guess = system.displaced(guess, departure.spread(departure.shift, len(is_angular)))
        play = departure.play
    frozen = lax.stop_gradient((system, guess, play))

    def conditions(system: System, guess: Array, play: Any, shift: Array) -> Array:
        errors, starts = _position_errors(system, system.displaced(guess, shift), is_fresh)
        loose = join([starts[name] for name in system.model.connections])
        return join([errors, loose if play is None else loose - play])

    @jax.jit
    def linearised(shift: Array) -> tuple[Array, Array]:
        return jax.jacfwd(lambda by: (conditions(*frozen, by),) * 2, has_aux=True)(shift)

    def newton_step(jacobian: Array, errors: Array, shift: Array, is_held: Array) -> Array:
        back = jnp.where(is_held, -shift, 0.0)
        target = -errors - dot(jacobian, back)
        return back + solve_constrained(metric, jacobian * ~is_held, 0 * shift, target)[0]

    def iterate(search: _Search) -> _Search:
        jacobian, errors = linearised(search.shift)
        is_held = _free_coordinates(metric, jacobian, np.argsort(~is_angular, kind="stable"))
        step = newton_step(jacobian, errors, search.shift, is_held)
        shift = search.shift + step / jnp.maximum(
            jnp.max(jnp.abs(step) * is_angular) / _MAX_TURN, 1
        )
        is_moving = jnp.max(jnp.abs(step) * scales.levers) > 1e-9 * scales.size
        return _Search(shift, is_held, is_moving, search.iterations + 1)

    shift, is_held, *_ = lax.while_loop(
        lambda search: search.is_moving & (search.iterations < _MAX_ITERATIONS),
        iterate,
        _Search(jnp.zeros(len(metric)), jnp.zeros(len(metric), bool), True, 0),
    )
    # The iterations carry no derivative. One more step gives it, by the implicit function theorem.
    errors = conditions(system, guess, play, shift)
    last_step = newton_step(linearised(shift)[0], errors, shift, is_held)
    position = system.displaced(guess, shift + (last_step - lax.stop_gradient(last_step)))

    errors, starts = lax.stop_gradient(_position_errors(system, position, is_fresh))
    gaps = system.by_connection(
        jnp.where(scales.is_closed(errors, _GAP), 0.0, errors), system.layout.constraints
    )
    for name, part in system.model.connections.items():
        # Other joints may hold a loose one off centre, but not outside its bore.
        fits = dot(starts[name], starts[name]) <= part.play() ** 2
        if departure is None:
            gaps[name] = join([gaps[name], jnp.where(fits, 0.0, starts[name])])
    return position, _worst_by_part(system, gaps), is_held


def _free_coordinates(metric: Array, jacobian: Array, preference: np.ndarray) -> Array:
    """One coordinate for each degree of freedom: hold each in turn if a push still moves it."""

    def hold_if_free(is_held: Array, index: Any) -> tuple[Array, None]:
        is_pushed = np.arange(len(metric)) == index
        push, closed = dot(metric, is_pushed), jnp.zeros(len(jacobian))
        motion, _ = solve_constrained(metric, jacobian * ~is_held, push, closed)
        return is_held | (is_pushed & (motion > _POOR_HOLD)), None

    return lax.scan(hold_if_free, jnp.zeros(len(metric), bool), preference)[0]


def _assemble_velocity(
    system: System, position: Array, mass: Array, earlier: Motion | None
) -> tuple[Array, Array, Array]:
    """The joints hold; then given velocities; then loose joints move as ideal ones would.

    Whatever is still free takes the least kinetic energy. After an `earlier` motion only the joints
    count, and the change takes the least. Also returns the conditions' Jacobian.
    """
    model, is_fresh = system.model, earlier is None
    launched = [n for n, body in model.bodies.items() if is_fresh and body.has_initial_velocity()]

    def conditions(velocity: Array) -> tuple[Array, Any]:
        errors = system.velocity_errors(position, velocity, jnp.zeros(()))
        twists = system.twists(position, velocity, launched)
        given = {
            n: model.bodies[n].initial_velocity_errors(twists[n], model.space) for n in launched
        }
        _, (_, starts) = system.moving(
            lambda at: _position_errors(system, at, is_fresh), position, velocity
        )
        rows = join([errors, *given.values(), *(starts[name] for name in model.connections)])
        return rows, (rows, given)

    still = jnp.zeros(len(mass))
    jacobian, (at_rest, given) = jax.jacfwd(conditions, has_aux=True)(still)
    momentum = dot(mass, earlier.velocity) if earlier else still
    velocity, _ = solve_constrained(mass, jacobian, momentum, -at_rest, Scales.of(system).metric)

    errors = dot(jacobian, velocity) + at_rest
    typical = dot(jnp.abs(jacobian), jnp.abs(velocity)) + jnp.abs(at_rest)
    allowed = _VELOCITY_MISMATCH * typical + 1e-9 * jnp.max(jnp.abs(velocity))
    errors = lax.stop_gradient(jnp.where(jnp.abs(errors) <= allowed, 0.0, errors))
    sizes = (*system.layout.constraints, *(len(given[name]) for name in launched))
    pieces = jnp.split(errors, np.cumsum(sizes, dtype=int))
    return (
        velocity,
        jacobian,
        _worst_by_part(system, dict(zip([*model.connections, *launched], pieces, strict=False))),
    )


def _worst_by_part(system: System, errors: dict[str, Array]) -> Array:
    return jnp.stack(
        [jnp.max(jnp.abs(errors.get(name, np.zeros(0))), initial=0) for name in system.model.names]
    )
