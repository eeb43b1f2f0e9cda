"""The equations of motion of a model, on flat arrays of coordinates."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core import paths
from jaxmbd.core.errors import blamed_on
from jaxmbd.core.frames import Offset, Pose, Twist
from jaxmbd.core.protocols import Clock, Instant, Marker, Response
from jaxmbd.core.quantities import TimeSignal
from jaxmbd.core.vectors import Array, dot, join, split
from jaxmbd.system.cutting import Role
from jaxmbd.system.layout import (
    CONSTRAINTS,
    CONTACTS,
    LATCHES,
    LAW_STATES,
    MOTION,
    POSITIONS,
    RIGID_POSITIONS,
    SHARED,
    STARTS,
    VELOCITIES,
    Layout,
    Motion,
)
from jaxmbd.system.model import GROUND, Model
from jaxmbd.system.patches import Patch, by_patch, summed


class Residuals(NamedTuple):
    force: Array  # inertia, less every load and reaction
    position_errors: Array
    velocity_errors: Array
    law_rates: Array
    trial_reaction: Array  # the transposed constraint Jacobian times the trial multipliers


_RESIDUALS = Residuals(VELOCITIES, CONSTRAINTS, CONSTRAINTS, LAW_STATES, VELOCITIES)


class System(eqx.Module):
    """A model with its coordinates numbered. Time is counted from `start_time`.

    A large one is the sum of its `patches`, and has only the methods that are `summed`, or built on
    those. The methods that the solver reuses are jitted, so that each is traced once.
    """

    model: Model
    start_time: Array
    layout: Layout = eqx.field(static=True)
    patches: tuple[Patch, ...] = ()
    twin: "System | None" = None  # with rigid bodies for the flexible ones, if there are any
    source_share: Array | None = None  # of the loads from outside, if not all
    is_weightless: bool = eqx.field(static=True, default=False)  # its bodies have no forces

    @property
    def has_potential(self) -> bool:
        outlines, space = self.model.outlines, self.model.space
        return all(outlines[name].has_potential(space) for name in self.model.connections)

    def as_running(self) -> "System":
        """With each drive where it would be if it had run since time zero."""
        system = paths.with_children(self, {"twin": self.twin and self.twin.as_running()})
        if not self.patches:
            parts = self.model.connections.items()
            return system._with_parts({name: c.as_running(self.start_time) for name, c in parts})
        patches = (Patch(jax.vmap(System.as_running)(p.systems), p.places) for p in self.patches)
        return paths.with_children(system, {"patches": tuple(patches)})

    def partly_loaded(self, share: Any) -> "System":
        """Of a large system: with a `share` of the loads that come from outside."""

        def of(patch: Patch) -> Patch:
            shares = jnp.full(len(patch.systems.start_time), share)
            return Patch(paths.with_children(patch.systems, {"source_share": shares}), patch.places)

        patches = [of(p) if p.places.role == Role.JOINT else p for p in self.patches]
        return paths.with_children(self, {"patches": tuple(patches)})

    def _with_parts(self, parts: Mapping[str, Any]) -> "System":
        model = paths.with_children(self.model, {"contents": self.model.contents | parts})
        return paths.with_children(self, {"model": model})

    # Flat arrays and their pieces

    def by_body(self, flat: Array, sizes: tuple[int, ...]) -> dict[str, Array]:
        return dict(zip(self.model.bodies, split(flat, sizes), strict=True))

    def by_connection(self, flat: Array, sizes: tuple[int, ...]) -> dict[str, Array]:
        return dict(zip(self.model.connections, split(flat, sizes), strict=True))

    def span(self, body: str, kind: str) -> slice:
        """Where a body's entries lie in a flat array."""
        number, sizes = [*self.model.bodies].index(body), getattr(self.layout, kind)
        return slice(sum(sizes[:number]), sum(sizes[: number + 1]))

    def by_part(self, values: Mapping[str, Any]) -> Array:
        """One value for each part, which is zero where none is given."""
        return join([values.get(name, 0.0) for name in self.model.names])

    def _over_bodies(self, method: str, position: Array, *rates: Array) -> Array:
        """Call a method of every body on its own coordinates, and join the results."""
        pieces = [self.by_body(position, self.layout.positions)]
        pieces += [self.by_body(rate, self.layout.velocities) for rate in rates]
        return join(
            [
                getattr(body, method)(*(piece[name] for piece in pieces), self.model.space)
                for name, body in self.model.bodies.items()
            ]
        )

    @property
    def is_angular(self) -> np.ndarray:
        """For each velocity coordinate, whether it is in radians."""
        outlines, space = self.model.outlines, self.model.space
        return np.concatenate([outlines[name].is_angular(space) for name in self.model.bodies])

    # Kinematics

    @summed(to=POSITIONS, over=Role.NODE)
    def initial_position(self) -> Array:
        return join(
            [body.initial_position(self.model.space) for body in self.model.bodies.values()]
        )

    @jax.jit
    @summed(POSITIONS, VELOCITIES, to=POSITIONS, over=Role.NODE)
    def displaced(self, position: Array, increment: Array) -> Array:
        return self._over_bodies("displaced", position, increment)

    @summed(RIGID_POSITIONS, to=POSITIONS, over=Role.NODE)
    def unstrained(self, rigid_position: Array) -> Array:
        """The position at rest that goes with one of the `twin`."""
        own, bodies = self.by_body(rigid_position, self.layout.rigid_positions), self.model.bodies
        return join([body.unstrained(own[name], self.model.space) for name, body in bodies.items()])

    def relieved(self, position: Array, increment: Array) -> "System":
        """Of a small system: see `Body.relieved`."""
        own = self.by_body(position, self.layout.positions)
        moves = self.by_body(increment, self.layout.velocities)
        model = self.model
        bodies = {
            n: body.relieved(own[n], moves[n], model.space) for n, body in model.bodies.items()
        }
        return self._with_parts(bodies)

    @summed(POSITIONS, POSITIONS, to=POSITIONS, over=Role.NODE)
    def aligned(self, position: Array, other: Array) -> Array:
        """The same place without any whole turns that lie between it and `other`."""
        own, near = (self.by_body(flat, self.layout.positions) for flat in (position, other))
        bodies = self.model.bodies.items()
        return join([body.aligned(own[n], near[n], self.model.space) for n, body in bodies])

    @jax.jit
    def position_rate(self, position: Array, velocity: Array) -> Array:
        still = jnp.zeros_like(velocity)
        return jax.jvp(lambda by: self.displaced(position, by), (still,), (velocity,))[1]

    @jax.jit
    def velocity_along(self, position: Array, position_rate: Array) -> Array:
        """The inverse of `position_rate`, whose columns are orthogonal."""
        ones = np.ones(sum(self.layout.velocities))
        pull = jax.linear_transpose(lambda velocity: self.position_rate(position, velocity), ones)
        return pull(position_rate)[0] / pull(self.position_rate(position, ones))[0]

    def moving(self, function: Callable[[Array], Any], position: Array, velocity: Array) -> Any:
        """A function of the position, and its rate of change."""
        return jax.jvp(function, (position,), (self.position_rate(position, velocity),))

    def poses(self, position: Array, frames: Collection[str]) -> dict[str, Pose]:
        contents, space = self.model.contents, self.model.space
        own = {} if self.patches else self.by_body(position, self.layout.positions)

        def pose(frame: str) -> Any:
            owner, _, marker = frame.partition(".")
            if owner == GROUND:
                return (contents[GROUND][marker] if marker else Marker()).placed_pose(space)
            return contents[owner].pose(own[owner], marker or None, space)

        return {frame: pose(frame) for frame in frames}

    def twists(self, position: Array, velocity: Array, frames: Collection[str]) -> dict[str, Twist]:
        poses, rates = self.moving(lambda at: self.poses(at, frames), position, velocity)
        return {frame: pose.twist(rates[frame]) for frame, pose in poses.items()}

    @jax.jit
    def offsets(self, position: Array) -> dict[str, Offset]:
        connections = self.model.connections
        frames = dict.fromkeys(end for part in connections.values() for end in part.ends())
        poses = self.poses(position, frames)
        return {
            name: Offset.between(*(poses[end] for end in part.ends()))
            for name, part in connections.items()
        }

    def constraint_errors(self, offsets: Mapping[str, Offset], time: Array) -> Array:
        """With a zero for each constraint that holds only a speed."""
        clock, errors = Clock(self.start_time, time), []
        for (name, part), speeds in zip(
            self.model.connections.items(), self.layout.speed_constraints, strict=True
        ):
            errors += [part.constraint_errors(offsets[name], clock), np.zeros(speeds)]
        return join(errors)

    @jax.jit
    @summed(POSITIONS, SHARED, to=CONSTRAINTS, over=Role.JOINT)
    def position_errors(self, position: Array, time: Array) -> Array:
        return self.constraint_errors(self.offsets(position), time)

    @jax.jit
    @summed(POSITIONS, to=STARTS, over=Role.JOINT)
    def start_errors(self, position: Array) -> Array:
        offsets, connections = self.offsets(position), self.model.connections
        return join([part.start_errors(offsets[name]) for name, part in connections.items()])

    @jax.jit
    def kinematics(self, position: Array, velocity: Array, time: Array) -> tuple[Any, Any]:
        """The connections' twists with the velocity errors, and offsets with position errors."""
        offsets, rates = self.moving(self.offsets, position, velocity)
        errors, error_rates = jax.jvp(self.constraint_errors, (offsets, time), (rates, 1.0))
        twists = {name: offset.twist(rates[name]) for name, offset in offsets.items()}
        if any(self.layout.speed_constraints):
            clock, rows = Clock(self.start_time, time), []
            for name, own in self.by_connection(error_rates, self.layout.constraints).items():
                speeds = self.model[name].speed_errors(offsets[name], twists[name], clock)
                rows += [own[: len(own) - len(speeds)], speeds]
            error_rates = join(rows)
        return (twists, error_rates), (offsets, errors)

    @summed(POSITIONS, VELOCITIES, SHARED, to=CONSTRAINTS, over=Role.JOINT)
    def velocity_errors(self, position: Array, velocity: Array, time: Array) -> Array:
        return self.kinematics(position, velocity, time)[0][1]

    def imposed_speeds(self, position: Array, time: Array) -> Array:
        """How fast each constraint moves. Only a drive's does."""
        return -self.velocity_errors(position, jnp.zeros(sum(self.layout.velocities)), time)

    @jax.jit
    def constraint_jacobian(self, position: Array, time: Array) -> Array:
        still = jnp.zeros(sum(self.layout.velocities))
        return jax.jacfwd(self.velocity_errors, 1)(position, still, time)

    @summed(MOTION, SHARED, to=CONSTRAINTS, over=Role.JOINT)
    def acceleration_errors(self, motion: Motion, time: Array) -> Array:
        position, velocity, acceleration, *_ = motion
        rates = (self.position_rate(position, velocity), acceleration, jnp.ones(()))
        return jax.jvp(self.velocity_errors, (position, velocity, time), rates)[1]

    @jax.jit
    @summed(POSITIONS, to=CONTACTS, over=Role.JOINT)
    def depths(self, position: Array) -> Array:
        """The penetration at every place that can strike; negative in flight."""
        offsets = self.offsets(position)
        return join([part.depths(offsets[name]) for name, part in self.model.connections.items()])

    def longest_step(self, time: Array) -> Array:
        """The longest step from `time` that misses no feature of any time signal."""
        if self.patches:
            return jnp.min(
                join([*map(jnp.min, by_patch(self, System.longest_step, (SHARED,), time))])
            )
        nodes = (node for _, node in paths.walk(self.model.connections))
        limits = [
            n.longest_step(self.start_time + time) for n in nodes if isinstance(n, TimeSignal)
        ]
        return jnp.min(join([np.inf, *limits]))

    # Dynamics

    @jax.jit
    @summed(POSITIONS, VELOCITIES, VELOCITIES, to=VELOCITIES)
    def inertial_force(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        if self.is_weightless:
            return jnp.zeros_like(velocity)
        return self._over_bodies("inertial_force", position, velocity, acceleration)

    def momentum(self, position: Array, velocity: Array) -> Array:
        """The mass matrix times `velocity`."""
        return self.inertial_force(position, jnp.zeros_like(velocity), velocity)

    @jax.jit
    def mass_matrix(self, position: Array) -> Array:
        still = jnp.zeros(sum(self.layout.velocities))
        return jax.jacfwd(lambda velocity: self.momentum(position, velocity))(still)

    def kinetic_energy(self, motion: Motion) -> Array:
        return dot(motion.velocity, self.momentum(motion.position, motion.velocity)) / 2

    @summed(POSITIONS, to=SHARED)
    def potential_energy(self, position: Array) -> Array:
        if self.is_weightless:
            return jnp.zeros(())
        model, pieces = self.model, self.by_body(position, self.layout.positions)
        gravity = model.space.vector(model.contents["gravity"])
        bodies = model.bodies.items()
        return join([b.potential_energy(pieces[n], gravity, model.space) for n, b in bodies]).sum()

    def damping_powers(self, position: Array, velocity: Array) -> Array:
        """One for each body of a small system."""
        if self.is_weightless:
            return jnp.zeros(len(self.model.bodies))
        return self._over_bodies("damping_power", position, velocity)

    def _responses(
        self, offsets: Any, twists: Any, motion: Motion, time: Array
    ) -> dict[str, Response]:
        clock = Clock(self.start_time, time)
        states = self.by_connection(motion.law_states, self.layout.law_states)
        latches = self.by_connection(motion.latches, self.layout.latches)
        reactions = self.by_connection(-motion.multipliers, self.layout.constraints)
        responses = {}
        for name, part in self.model.connections.items():
            with blamed_on(name):
                response = part.respond(
                    Instant(
                        offsets[name],
                        twists[name],
                        clock,
                        states[name],
                        latches[name],
                        reactions[name],
                    )
                )
            if part.is_source and (share := self.source_share) is not None:
                response = response._replace(
                    force=share * response.force, torque=share * response.torque
                )
            signals = {**response.signals, **part.reaction_signals(reactions[name])}
            responses[name] = response._replace(signals=signals)
        return responses

    @summed(MOTION, SHARED, CONSTRAINTS, to=_RESIDUALS)
    def residuals(self, motion: Motion, time: Array, trial_multipliers: Array) -> Residuals:
        return self._balance(motion, time, trial_multipliers)[0]

    @summed(MOTION, SHARED, CONTACTS, to=VELOCITIES, over=Role.JOINT)
    def struck_force(self, motion: Motion, time: Array, shares: Array) -> Array:
        """The connections' share of `Residuals.force`, if they are `Connection.struck`."""
        own, connections = self.by_connection(shares, self.layout.contacts), self.model.connections
        struck = self._with_parts(
            {name: part.struck(own[name]) for name, part in connections.items()}
        )
        return struck.residuals(motion, time, motion.multipliers).force

    @jax.jit
    def _balance(
        self, motion: Motion, time: Array, trial_multipliers: Array
    ) -> tuple[Residuals, dict[str, Response]]:
        """By virtual power, generalised forces are the transpose of the map to velocities."""
        position, velocity, acceleration, multipliers, *_ = motion

        def rates(velocity: Array) -> Any:
            connection_rates, geometry = self.kinematics(position, velocity, time)
            power = self.moving(self.potential_energy, position, velocity)[1]
            power += self.damping_powers(position, velocity).sum() / 2  # Rayleigh's function
            return (*connection_rates, power), geometry

        (twists, velocity_errors, _), pull, (offsets, errors) = jax.vjp(
            rates, velocity, has_aux=True
        )
        responses = self._responses(offsets, twists, motion, time)
        loads = {name: Twist(-r.force, -r.torque) for name, r in responses.items()}
        force = self.inertial_force(position, velocity, acceleration)
        force += pull((loads, multipliers, 1.0))[0]
        unloaded = jax.tree.map(lambda load: np.zeros(load.shape), loads)
        (trial_reaction,) = pull((unloaded, trial_multipliers, 0.0))
        law_rates = join([response.state_rate for response in responses.values()])
        return Residuals(force, errors, velocity_errors, law_rates, trial_reaction), responses

    @summed(POSITIONS, VELOCITIES, to=(LAW_STATES, LATCHES), over=Role.JOINT)
    def initial_states(self, position: Array, velocity: Array) -> tuple[Array, Array]:
        """The law states and the latches."""
        (twists, _), (offsets, _) = self.kinematics(position, velocity, jnp.zeros(()))
        parts = [(c, offsets[name], twists[name]) for name, c in self.model.connections.items()]
        return (
            join([part.initial_states(offset, twist) for part, offset, twist in parts]),
            join([part.latched(offset, twist, None) for part, offset, twist in parts]),
        )

    def latched(self, motion: Motion, time: Array) -> Motion:
        if not any(self.layout.latches):
            return motion
        return motion._replace(latches=self._latches(motion, time))

    @summed(MOTION, SHARED, to=LATCHES, over=Role.JOINT)
    def _latches(self, motion: Motion, time: Array) -> Array:
        (twists, _), (offsets, _) = self.kinematics(motion.position, motion.velocity, time)
        own, parts = self.by_connection(motion.latches, self.layout.latches), self.model.connections
        return join([part.latched(offsets[n], twists[n], own[n]) for n, part in parts.items()])

    def constraint_rows(self, flag: str) -> np.ndarray:
        """The numbers of the constraints of those connections for which the property is true."""
        outlines = self.model.outlines
        flags = np.array([getattr(outlines[name], flag) for name in self.model.connections], bool)
        return np.flatnonzero(np.repeat(flags, np.array(self.layout.constraints, int)))

    def respond(self, motion: Motion, time: Array) -> dict[str, Response]:
        # Through a trace that is cached; whatever is not needed is dropped later.
        return dict(self._balance(motion, time, motion.multipliers)[1])
