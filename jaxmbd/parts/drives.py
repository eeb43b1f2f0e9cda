"""Prescribed motions and loads. Each takes a constant or a function of time."""

from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import Offset, Twist
from jaxmbd.core.paths import with_children
from jaxmbd.core.protocols import Clock, Connection, Response
from jaxmbd.core.quantities import quantity, vector
from jaxmbd.core.rotations import within_half_turn
from jaxmbd.core.vectors import Array, Scalar, join
from jaxmbd.parts.joints import Joint


class Motor(Joint):
    """Turns the follower about the base's z axis. It needs a joint beside it to carry the shaft.

    Args:
        speed: Constant, in rad/s.
        angle: The angle at the start, which by default is the one that the bodies were placed
            at. Or a function of time, in place of `speed`.

    Its signal ``torque`` acts on the follower, and is positive about z.
    """

    speed: Scalar | None = quantity("rad/s", default=None)
    angle: Any = quantity("rad", function_arguments=1, default=None)

    peak_signals = ("torque",)

    def as_placed(self, offset: Offset) -> Self:
        if self.angle is not None:
            return self
        return with_children(self, {"angle": offset.rotation.angle_about_z()})

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        target = _at_time(self.angle, clock)
        if self.speed is not None:
            target = target + self.speed * clock.elapsed
        return join([within_half_turn(offset.rotation.angle_about_z() - target)])

    def reaction_signals(self, reactions: Array) -> Mapping[str, Array]:
        return {"torque": reactions[0]}

    def check_structure(self) -> None:
        if self.speed is None and self.angle is None:
            raise ModelError("give a speed, or the angle as a function of time.")
        if self.speed is not None and callable(self.angle):
            raise ModelError("an angle that is a function of time leaves no room for a speed.")


class Force(Connection):
    """A force on a marker, in world axes: a vector, or a function of time that returns one."""

    marker: str = eqx.field(static=True)
    force: Any = quantity("N", shapes=vector, function_arguments=1)

    def ends(self) -> tuple[str, str]:
        return "ground", self.marker

    def respond(self, offset: Offset, twist: Twist, state: Array, clock: Clock) -> Response:
        return Response(force=offset.space.vector(_at_time(self.force, clock)))


def _at_time(value: Any, clock: Clock) -> Any:
    return value(clock.now) if callable(value) else value
