"""From the user's guess to positions, velocities and accelerations that satisfy every joint.

Each stage lists its conditions by priority, and elimination skips any that the earlier ones have
already decided. So what the user gave is kept exactly wherever the joints leave it free.
Flexible bodies are assembled as their rigid twins, so that they start unstrained.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, dot, join, split
from jaxmbd.solve.closing import closed_by_priority, closed_in_stages
from jaxmbd.solve.elimination import solve_constrained
from jaxmbd.solve.matrices import (
    Matrix,
    Solver,
    constrained,
    constraint_jacobian,
    inertial_solver,
    mass_matrix,
    matrix_from,
    times,
)
from jaxmbd.solve.scales import Scales
from jaxmbd.system.cutting import Role
from jaxmbd.system.equations import System
from jaxmbd.system.layout import (
    CONSTRAINTS,
    LAUNCHES,
    PARTS,
    POSITIONS,
    STARTS,
    VELOCITIES,
    Motion,
)
from jaxmbd.system.patches import by_patch, summed

_GAP = 1e-7
_CONDITIONS = (CONSTRAINTS, LAUNCHES, STARTS)  # on the velocities, by priority
_FRICTION_ITERATIONS = 40  # reactions and their friction settle by a factor of about mu in each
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


def assemble(
    system: System,
    scales: Scales,
    earlier: Motion | None = None,
    departure: Departure | None = None,
) -> tuple[Motion, Faults]:
    """From the model's own starting values, or else as near to `earlier` as the joints allow."""
    time, rigid = jnp.zeros(()), system.twin or system
    position, gaps, _ = assemble_position(rigid, earlier and earlier.position, departure)
    if earlier is None:
        velocity, mismatches = _fresh_velocity(rigid, position, departure)
    else:
        velocity, mismatches = earlier.velocity, jnp.zeros(0)
    if rigid is not system:
        position, rate = rigid.moving(system.unstrained, position, velocity)
        velocity = system.velocity_along(position, rate)
        gaps = jnp.maximum(gaps, _gaps_at(system, position))

    jacobian = constraint_jacobian(system, position, time)
    solve = constrained(mass_matrix(system, position), jacobian, scales.metric)
    if earlier is not None or rigid is not system or system.patches:
        # The change with the least kinetic energy that satisfies the joints.
        velocity += solve(
            jnp.zeros_like(velocity), -system.velocity_errors(position, velocity, time)
        )[0]
        if earlier is not None or not any(rigid.layout.launches):
            errors = _mismatches(jacobian, velocity, -system.imposed_speeds(position, time))
            mismatches = _worst_by_part(system, errors, None)

    unloaded = jnp.zeros(jacobian.shape[0])
    law_states, latches = (
        (earlier.law_states, earlier.latches)
        if earlier
        else system.initial_states(position, velocity)
    )
    motion = Motion(position, velocity, jnp.zeros_like(velocity), unloaded, law_states, latches)
    faults = Faults(gaps, mismatches, _undecided_friction(system, scales, jacobian))
    return _with_loads(system, motion, time, solve), faults


def _departing_velocity(
    system: System, scales: Scales, jacobian: Array, departure: Departure
) -> Array:
    """`jacobian` has the joints' rows first and the start errors' last."""
    joints, identity = sum(system.layout.constraints), np.eye(len(scales.metric))
    loose = jacobian[len(jacobian) - len(departure.play) :]
    rows = jnp.concatenate([jacobian[:joints], loose, identity[departure.free]])
    rates = join([np.zeros(joints), departure.play_rate, departure.speed])
    return solve_constrained(scales.metric * identity, rows, jnp.zeros(len(identity)), rates)[0]


def _undecided_friction(system: System, scales: Scales, jacobian: Matrix) -> Array:
    """A reaction is decided only if its constraint could be opened with all the others closed."""
    if not len(felt := system.constraint_rows("feels_reactions")):
        return jnp.zeros(0)
    opening, still = np.zeros(jacobian.shape[0]), jnp.zeros(len(scales.metric))
    opening[felt] = 2 + np.cos(felt**2)  # in no special proportion
    shift, _ = constrained(None, jacobian, scales.metric)(still, jnp.asarray(opening))
    is_undecided = jnp.any(jnp.abs(times(jacobian, shift) - opening) > 1e-4)
    parts = system.model.outlines.values()
    return is_undecided * np.array([float(getattr(part, "feels_reactions", 0)) for part in parts])


def with_consistent_loads(system: System, motion: Motion, time: Array) -> Motion:
    """With the accelerations and multipliers that its positions and velocities call for."""
    return _with_loads(system, motion, time, inertial_solver(system, motion.position, time))


def _with_loads(system: System, motion: Motion, time: Array, solve: Solver) -> Motion:
    def correct(motion: Motion, _: None = None) -> tuple[Motion, None]:
        force = system.residuals(motion, time, motion.multipliers).force
        changes = solve(-force, -system.acceleration_errors(motion, time))
        acceleration = motion.acceleration + changes[0]
        multipliers = motion.multipliers + changes[1]
        return motion._replace(acceleration=acceleration, multipliers=multipliers), None

    if len(system.constraint_rows("feels_reactions")):
        return lax.scan(correct, motion, length=_FRICTION_ITERATIONS)[0]
    return correct(motion)[0]


def assemble_position(
    system: System, earlier: Array | None, departure: Departure | None = None
) -> tuple[Array, Array, Array | None]:
    """The joints close; then loose joints are centred; then angles, then origins, stay as given.

    Also returns how far each part stays open, and in a small model which coordinates the joints
    leave free.
    """
    is_fresh, scales = earlier is None or departure is not None, Scales.of(system)
    guess = system.initial_position() if earlier is None else earlier
    play, is_held = departure and departure.play, None
    if departure is not None and len(departure.free):
        guess = system.displaced(guess, departure.spread(departure.shift, len(scales.metric)))
    if system.patches:
        position = closed_in_stages(system, scales, guess, is_fresh, play)
    else:
        position, is_held = closed_by_priority(system, scales, guess, is_fresh, play)

    gaps = _gaps_at(system, position)
    if is_fresh and departure is None:
        gaps = jnp.maximum(gaps, _outside_bores(system, lax.stop_gradient(position)))
    return position, lax.stop_gradient(gaps), is_held


def _gaps_at(system: System, position: Array) -> Array:
    """How far each part's constraints stay open."""
    errors = lax.stop_gradient(system.position_errors(position, jnp.zeros(())))
    return _worst_by_part(
        system, jnp.where(Scales.of(system).is_closed(errors, _GAP), 0.0, errors), None
    )


@summed(POSITIONS, to=PARTS, over=Role.JOINT)
def _outside_bores(system: System, position: Array) -> Array:
    """Other joints may hold a loose one off centre, but not outside its bore."""
    starts, misfits = system.by_connection(system.start_errors(position), system.layout.starts), {}
    for name, part in system.model.connections.items():
        fits = dot(starts[name], starts[name]) <= part.play() ** 2
        misfits[name] = jnp.where(fits, 0.0, jnp.max(jnp.abs(starts[name]), initial=0))
    return system.by_part(misfits)


def _fresh_velocity(
    system: System, position: Array, departure: Departure | None
) -> tuple[Array, Array]:
    """The joints hold; then given velocities; then loose joints move as ideal ones would.

    Whatever is still free takes the least kinetic energy. Also returns each part's mismatch.
    """

    def jacobian_of(patch: System, position: Array) -> Array:
        still = jnp.zeros(patch.layout.size(VELOCITIES))
        return jax.jacfwd(lambda velocity: join(_velocity_conditions(patch, position, velocity)))(
            still
        )

    scales = Scales.of(system)
    still = jnp.zeros(len(scales.metric))
    entries = by_patch(system, jacobian_of, (POSITIONS,), position)
    jacobian = matrix_from(system, entries, _CONDITIONS, (VELOCITIES,))
    at_rest = join(_velocity_conditions(system, position, still))
    velocity, _ = constrained(mass_matrix(system, position), jacobian, scales.metric)(
        still, -at_rest
    )
    errors = split(
        _mismatches(jacobian, velocity, at_rest), [*map(system.layout.size, _CONDITIONS)]
    )
    if departure is not None:
        velocity += _departing_velocity(system, scales, jacobian, departure)
    return velocity, _worst_by_part(system, *errors[:2])


@jax.jit
@summed(POSITIONS, VELOCITIES, to=_CONDITIONS)
def _velocity_conditions(system: System, position: Array, velocity: Array) -> tuple[Array, ...]:
    model = system.model
    launched = [*itertools.compress(model.bodies, system.layout.launches)]
    twists = system.twists(position, velocity, launched)
    return (
        system.velocity_errors(position, velocity, jnp.zeros(())),
        join([model[name].initial_velocity_errors(twists[name], model.space) for name in launched]),
        system.moving(system.start_errors, position, velocity)[1],
    )


def _mismatches(jacobian: Matrix, velocity: Array, at_rest: Array) -> Array:
    errors = times(jacobian, velocity) + at_rest
    typical = times(jax.tree.map(jnp.abs, jacobian), jnp.abs(velocity)) + jnp.abs(at_rest)
    allowed = _VELOCITY_MISMATCH * typical + 1e-9 * jnp.max(jnp.abs(velocity))
    return lax.stop_gradient(jnp.where(jnp.abs(errors) <= allowed, 0.0, errors))


@summed(CONSTRAINTS, LAUNCHES, to=PARTS)
def _worst_by_part(system: System, of_joints: Array, of_bodies: Array | None) -> Array:
    errors = system.by_connection(of_joints, system.layout.constraints)
    if of_bodies is not None:
        errors |= system.by_body(of_bodies, system.layout.launches)
    return system.by_part({name: jnp.max(jnp.abs(own), initial=0) for name, own in errors.items()})
