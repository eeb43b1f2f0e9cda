"""The two kinds of part. The solver knows nothing else, so a user's part is equal to ours.

Neither writes a derivative: velocities are JVPs of poses, generalised forces are VJPs, and the
Newton matrix is a Jacobian.
"""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR, Offset, Pose, Space, Twist
from jaxmbd.core.quantities import Component, Requirement, matrix, planar_scalar, quantity, vector
from jaxmbd.core.vectors import ORIGIN, Array, Scalar

# Loose enough for a matrix that was typed with four decimals. It is made exact when used.
_ROTATION_TOLERANCE = 1e-3


class Placement(Component):
    """A frame whose origin is `at`, turned by `angle` (planar) or by a 3x3 `rotation`."""

    at: Any = quantity("m", shapes=vector, default=None, kw_only=True)
    angle: Scalar | None = quantity("rad", shapes=planar_scalar, default=None, kw_only=True)
    rotation: Any = quantity(shapes=matrix, default=None, kw_only=True)

    def placed_pose(self, space: Space) -> Pose:
        return Pose(space.vector(self.at), space.rotation(self.angle, self.rotation))

    def check_structure(self) -> None:
        if self.angle is not None and self.rotation is not None:
            raise ModelError("give angle or rotation, not both.")

    def requirements(self, space: Space) -> Iterable[Requirement]:
        if self.rotation is None:
            return
        turn = self.rotation
        is_orthonormal = (abs(turn.T @ turn - np.eye(3)) < _ROTATION_TOLERANCE).all()
        is_proper = is_orthonormal & (determinant(turn) > 0)
        yield Requirement("rotation", is_proper, "orthonormal and right-handed")
        if space == PLANAR:
            keeps_z = turn[2, 2] > 1 - _ROTATION_TOLERANCE**2
            yield Requirement("rotation", keeps_z, "a turn about z in a planar model")


class Marker(Placement):
    """A frame fixed in a body or in the ground, for joints, loads and signals to refer to."""

    at: Any = quantity("m", shapes=vector, default=None)


def check_markers(markers: object) -> None:
    if not isinstance(markers, dict):
        raise ModelError("markers are given as a dictionary from names to Marker(...).")
    for name, marker in markers.items():
        if not (isinstance(name, str) and name and "." not in name):
            raise ModelError(f"{name!r} cannot name a marker: use text without a dot.")
        if not isinstance(marker, Marker):
            raise ModelError(f"marker {name!r} must be given as Marker(at=...).")


class Solid(Component):
    """A part with coordinates of its own: a `Body`, or a `Mesh` of them."""

    # Signals that pass 1 where its equations stop holding, each with words for the warning.
    cautions: ClassVar[Mapping[str, str]] = {}

    @abc.abstractmethod
    def marker_names(self) -> Iterable[str]: ...

    @abc.abstractmethod
    def is_angular(self, space: Space) -> list[bool]:
        """For each velocity coordinate, whether it is in radians. The others are in metres."""

    @property
    def dissipates(self) -> bool:
        return False

    def stiffened(self, space: Space) -> "Solid":
        """A rigid body with the same markers, inertia and starting values, for assembly."""
        return self

    def around(self, marker: str | None, space: Space) -> "Solid":
        """The least `Body` that has the marker. Its coordinates are those of `nodes_around`."""
        return self

    def nodes_around(self, marker: str | None) -> Sequence[int]:
        return [0]

    def signals(self, position: Array, velocity: Array, space: Space) -> Mapping[str, Array]:
        """Outputs beside those that every frame has."""
        return {}


class Mesh(Solid):
    """Like nodes, with like elements between them. The solver loops over both."""

    @abc.abstractmethod
    def node_count(self) -> int: ...

    @abc.abstractmethod
    def node_bodies(self, space: Space) -> "Body":
        """Stacked. The mesh's coordinates are theirs, end to end."""

    @abc.abstractmethod
    def element_nodes(self) -> np.ndarray:
        """A row of node numbers for each element."""

    @abc.abstractmethod
    def element_bodies(self, space: Space) -> "Body":
        """Stacked. The coordinates of each are those of its nodes."""


class Body(Solid):
    """Its `position` is any flat array.

    Increments, velocities, accelerations and generalised forces share one flat layout, which may be
    shorter.
    """

    @abc.abstractmethod
    def initial_position(self, space: Space) -> Array:
        """The starting guess for assembly."""

    @abc.abstractmethod
    def displaced(self, position: Array, increment: Array, space: Space) -> Array: ...

    def aligned(self, position: Array, other: Array, space: Space) -> Array:
        """The same place, by the numbers that are nearest to `other`."""
        return position

    @abc.abstractmethod
    def pose(self, position: Array, marker: str | None, space: Space) -> Pose:
        """The pose of a marker, or of the body's own frame."""

    @abc.abstractmethod
    def inertial_force(
        self, position: Array, velocity: Array, acceleration: Array, space: Space
    ) -> Array:
        """Mass times acceleration, with the gyroscopic terms."""

    @abc.abstractmethod
    def potential_energy(self, position: Array, gravity: Array, space: Space) -> Array:
        """Of gravity, and of the body's own strain."""

    def damping_power(self, position: Array, velocity: Array, space: Space) -> Scalar:
        """The rate at which its material dissipates energy. It is quadratic in `velocity`."""
        return 0.0

    def relieved(self, position: Array, increment: Array, space: Space) -> Self:
        """A copy that, once displaced, has only the strain that is linear in `increment`.

        Newton's method takes its stiffness from this. The rest of the strain is an artefact of a
        long straight step, and its stress would swamp that of the true loads.
        """
        return self

    def unstrained(self, rigid_position: Array, space: Space) -> Array:
        """Its position at rest in the place where its `stiffened` twin is."""
        return rigid_position

    @abc.abstractmethod
    def radius(self, space: Space) -> Array:
        """How far the body, or the mesh that it is in, reaches from its centre."""

    def resistance(self, space: Space) -> np.ndarray:
        """For each velocity coordinate, how much it resists a shift back on to the constraints."""
        return np.ones(len(self.is_angular(space)))

    def lever(self, space: Space) -> Array:
        """The length that turns its angles into distances."""
        return self.radius(space)

    @abc.abstractmethod
    def has_initial_velocity(self) -> bool: ...

    @abc.abstractmethod
    def initial_velocity_errors(self, twist: Twist, space: Space) -> Array:
        """How far the twist of the body's frame is from what the user gave."""


class Clock(NamedTuple):
    """The time, in two parts so that a late start costs no precision."""

    start: Array
    elapsed: Array

    @property
    def now(self) -> Array:
        return self.start + self.elapsed


class Instant(NamedTuple):
    """All that a connection's load may depend on."""

    offset: Offset
    twist: Twist
    clock: Clock
    states: Array  # its own, which are integrated with the motion
    latches: Array  # its own, which change only between steps
    reactions: Array  # on the follower, one for each of its constraints


class Response(NamedTuple):
    """The load on a connection's follower, at its origin in world axes. The base reacts."""

    force: Any = ORIGIN
    torque: Any = ORIGIN
    state_rate: Any = np.zeros(0)
    signals: Mapping[str, Array] = {}


class Connection(Component):
    """A part that acts between two markers, and sees only their relative motion."""

    peak_signals: ClassVar[tuple[str, ...]] = ()  # tracked at every step without being asked for
    is_source: ClassVar[bool] = False  # whether its work comes from outside, as a drive's does

    @abc.abstractmethod
    def ends(self) -> tuple[str, str]:
        """The names of the base and of the follower."""

    @property
    def follows_function(self) -> bool:
        """Whether its constraints move by a function of time, which may have corners."""
        return False

    @property
    def feels_reactions(self) -> bool:
        """Whether its load depends on its own reactions, as a bearing's friction does."""
        return False

    @property
    def dissipates(self) -> bool:
        return not self.is_source

    def has_potential(self, space: Space) -> bool:
        """Whether its load at rest derives from an energy, so that its stiffness is symmetric."""
        return True

    def as_placed(self, offset: Offset) -> Self:
        """Take any defaults that depend on where the user put the bodies."""
        return self

    def as_continued(self, offset: Offset) -> Self:
        """Take up from where an earlier run left the bodies."""
        return self

    def as_running(self, elapsed: Array) -> Self:
        """Once placed, start where it would be after running for so long."""
        return self

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        """Lengths and angles that are held at zero."""
        return jnp.zeros(0)

    def speed_errors(self, offset: Offset, twist: Twist, clock: Clock) -> Array:
        """Speeds that are held at zero, with no position to go with them. Linear in `twist`."""
        return jnp.zeros(0)

    def reaction_signals(self, reactions: Array) -> Mapping[str, Array]:
        """Signals made from the loads on the follower that hold both kinds of error at zero."""
        return {}

    def respond(self, at: Instant) -> Response:
        return Response()

    def stored_energy(self, offset: Offset, state: Array) -> Scalar:
        """The elastic energy in it. All other work that it absorbs counts as dissipated."""
        return 0.0

    def state_scales(self, space: Space) -> Array:
        """A typical size for each variable of its own state."""
        return jnp.zeros(0)

    def initial_states(self, offset: Offset, twist: Twist) -> Array:
        return jnp.zeros_like(self.state_scales(offset.space))

    def latched(self, offset: Offset, twist: Twist, latches: Array | None) -> Array:
        """Its latches after a step, from those before it; at the start, from None."""
        return jnp.zeros(0)

    def start_errors(self, offset: Offset) -> Array:
        """Lengths that start at zero and at rest, wherever the constraints leave that free."""
        return jnp.zeros(0)

    def depths(self, offset: Offset) -> Array:
        """The penetration at each place where it can strike; negative in flight."""
        return jnp.zeros(0)

    @property
    def may_jump(self) -> bool:
        """Whether its force may be more than zero at the first touch."""
        return False

    def struck(self, shares: Array) -> Self:
        """A copy in which each place that can strike also bears a share of that first force."""
        return self

    def depth_limit(self) -> Scalar:
        """The penetration beyond which its geometry means nothing."""
        return np.inf

    def play(self) -> Scalar:
        """The length over which its load changes: a run must resolve it."""
        return np.inf


def with_shape(value: Any, shape: tuple[int, ...], what: str) -> Array:
    """What a user's law returned, as an array."""
    if jnp.shape(value) != shape:
        raise ModelError(f"{what} has shape {jnp.shape(value)}, but must have shape {shape}.")
    return jnp.asarray(value, float)


def determinant(m: Any) -> Any:
    return sum(m[0, i] * (m[1, i - 2] * m[2, i - 1] - m[1, i - 1] * m[2, i - 2]) for i in range(3))
