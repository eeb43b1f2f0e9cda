"""Drives, which set a position, a speed or an effort along one coordinate of a joint."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jaxmbd.core.conversion import argument_count
from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import Offset, Space, Twist
from jaxmbd.core.paths import with_children
from jaxmbd.core.protocols import Clock, Instant, Response
from jaxmbd.core.quantities import TimeSignal, quantity
from jaxmbd.core.vectors import Array, join
from jaxmbd.parts.axes import Slide, Turn
from jaxmbd.parts.joints import Joint


def evaluated(value: Any, clock: Clock, *state: Array) -> Any:
    """A constant, or a function of time and of as much of `state` as it asks for."""
    if not callable(value):
        return value
    return value(*(clock.now, *state)[: argument_count(value)])


class _Drive(Joint):
    """A constant speed is held through the position that it leads to, so the phase is exact."""

    axis: ClassVar[type[Turn] | type[Slide]]
    position_name: ClassVar[str]
    effort_name: ClassVar[str]

    is_source = True

    @property
    def _settings(self) -> tuple[Any, Any, Any]:
        """The position, speed and effort that it was given."""
        return tuple(getattr(self, n) for n in (self.position_name, "speed", self.effort_name))

    @property
    def follows_function(self) -> bool:
        return any(map(callable, self._settings[:2]))

    def as_placed(self, offset: Offset) -> Self:
        position = self._settings[0]
        if isinstance(position, TimeSignal):
            position = position.as_path()
        elif position is None:
            position = self.axis.position(offset)
        return with_children(self, {self.position_name: position})

    def as_continued(self, offset: Offset) -> Self:
        if self._settings[1] is None:
            return self
        return with_children(self, {self.position_name: self.axis.position(offset)})

    def as_running(self, elapsed: Array) -> Self:
        position, speed, _ = self._settings
        if speed is None or callable(speed):
            return self
        return with_children(self, {self.position_name: position + speed * elapsed})

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        position, speed, effort = self._settings
        if effort is not None or callable(speed):
            return jnp.zeros(0)
        travel = 0.0 if speed is None else speed * clock.elapsed
        return join([self.axis.error(offset, evaluated(position, clock) + travel)])

    def speed_errors(self, offset: Offset, twist: Twist, clock: Clock) -> Array:
        speed = self._settings[1]
        if not callable(speed):
            return jnp.zeros(0)
        wanted = evaluated(speed, clock, self.axis.position(offset))
        return join([self.axis.speed(offset, twist) - wanted])

    def reaction_signals(self, reactions: Array) -> Mapping[str, Array]:
        return {self.effort_name: reactions[0]} if len(reactions) else {}

    def respond(self, at: Instant) -> Response:
        origin, _, effort = self._settings
        if effort is None:
            return Response()
        position = self.axis.counted_position(at.offset, origin, at.states)
        effort = evaluated(effort, at.clock, position, self.axis.speed(at.offset, at.twist))
        return self.axis.response(at.offset, at.twist, jnp.asarray(effort))

    def state_scales(self, space: Space) -> Array:
        return jnp.zeros(0) if self._settings[2] is None else self.axis.state_scales(space)

    def check_structure(self) -> None:
        effort = self._settings[2]
        given = sum(setting is not None for setting in self._settings)
        is_steady_from_a_point = effort is None and not self.follows_function
        if given == 0 or (given > 1 and not is_steady_from_a_point):
            raise ModelError(
                f"give one of speed, {self.position_name} and {self.effort_name}. Only a constant "
                f"speed goes with a second, the constant {self.position_name} to start from."
            )


class Motor(_Drive):
    """Drives the follower about the base's z axis. It needs a joint beside it to carry the shaft.

    Give one of the arguments below: a number, a `Ramp`, `Sine` or `Table`, or a function.

    Args:
        speed: In rad/s; ``f(time)`` or ``f(time, angle)``. It starts from the angle that the
            bodies were placed at, or from a constant `angle` if it is constant too.
        angle: In radians; ``f(time)``.
        torque: In N m; ``f(time)`` or ``f(time, angle, speed)``.

    Its signal ``torque`` acts on the follower, and is positive about z.
    """

    speed: Any = quantity("rad/s", signatures=[("time",), ("time", "angle")], default=None)
    angle: Any = quantity("rad", signatures=[("time",)], default=None)
    torque: Any = quantity("N m", signatures=[("time",), ("time", "angle", "speed")], default=None)

    axis, position_name, effort_name = Turn, "angle", "torque"
    peak_signals = ("torque",)


class Actuator(_Drive):
    """Drives the follower along the base's x axis, as a `Motor` does about z.

    Args:
        speed: In m/s; ``f(time)`` or ``f(time, position)``.
        position: In metres; ``f(time)``.
        force: In newtons; ``f(time)`` or ``f(time, position, speed)``.

    Its signal ``force`` acts on the follower, and is positive along x.
    """

    speed: Any = quantity("m/s", signatures=[("time",), ("time", "position")], default=None)
    position: Any = quantity("m", signatures=[("time",)], default=None)
    force: Any = quantity("N", signatures=[("time",), ("time", "position", "speed")], default=None)

    axis, position_name, effort_name = Slide, "position", "force"
    peak_signals = ("force",)
