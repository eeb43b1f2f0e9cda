"""A connection's load and the rates of its states, as a function of what Adams measures.

Adams lets a subroutine keep nothing between calls, so everything that a part remembers is a DIFF.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import PLANAR, Offset, Space, Twist
from jaxmbd.core.protocols import Clock, Connection, Instant, Response
from jaxmbd.core.rotations import Rotation, within_half_turn
from jaxmbd.core.vectors import Z_AXIS, Array, components, cross, dot, join, length, split
from jaxmbd.export.adams_solver.placed import Placed
from jaxmbd.parts.contact import Contact
from jaxmbd.parts.drives import Actuator, Motor
from jaxmbd.parts.joints import Prismatic, Revolute
from jaxmbd.parts.loads import Force, Torque
from jaxmbd.parts.springs import Bushing, Damper, Spring, TorsionSpring
from jaxmbd.parts.stops import AngularStops, Backlash

# The separation, the velocity and the spin; then the x and y axes of the follower and of the base.
MEASURES = np.zeros((7, 3))
# A latch, such as the speed at touch-down, has no steps to change between. It follows this closely.
_LATCH_SECONDS = 1e-7
_IGNORES_WHOLE_TURNS = (
    Contact,
    Spring,
    Damper,
    Bushing,
    Force,
    Torque,
    Actuator,
    Revolute,
    Prismatic,
)
_ABOUT_Z = (TorsionSpring, Motor, AngularStops, Backlash)


class Load(NamedTuple):
    """How a connection acts in Adams."""

    space: Space
    sforce_type: str | None  # None for a GFORCE
    placed: Placed
    counts_turns: bool  # whether one more state integrates the angle, as in space

    @classmethod
    def of(cls, placed: Placed, space: Space) -> "Load | None":
        """It is None for a part that has no load."""
        part = placed.part
        counts_turns = space == PLANAR and not isinstance(part, _IGNORES_WHOLE_TURNS)
        load = cls(space, _sforce_type(part), placed, counts_turns)
        is_idle = []

        def probe(states: Array) -> None:
            response = part.respond(load.instant(jnp.zeros(()), jnp.asarray(MEASURES), states))
            is_idle.append(all(x is y for x, y in zip(response[:2], Response(), strict=False)))

        jax.eval_shape(probe, np.zeros(sum(load.sizes)))
        return None if is_idle[0] else load

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Of its DIFFs: the law states, the latches and the angle."""
        return len(self.placed.law_states), len(self.placed.latches), int(self.counts_turns)

    def instant(self, time: Array, measures: Array, states: Array) -> Instant:
        space, (law_states, latches, rough_angle) = self.space, split(states, self.sizes)
        separation, velocity = (
            space.vector(components(x, space.translations)) for x in measures[:2]
        )
        spin = measures[2] * np.isin(range(3), space.rotations)
        follower, base = self._attitude(*measures[3:5]), self._attitude(*measures[5:])
        if self.counts_turns:  # axes do not show whole turns
            near = base.parameters + rough_angle
            follower = space.rotation_from(near + within_half_turn(follower.parameters - near))
        offset, clock = Offset(separation, base, follower), Clock(jnp.zeros(()), time)
        reactions = jnp.zeros(len(self.placed.constraints))
        return Instant(offset, Twist(velocity, spin), clock, law_states, latches, reactions)

    def evaluate(
        self, part: Connection, time: Array, measures: Array, states: Array
    ) -> dict[str, Array]:
        at = self.instant(time, measures, states)
        response, offset = part.respond(at), at.offset
        result = join([response.force, response.torque])
        if self.sforce_type == "ROTATIONAL":
            result = dot(response.torque, offset.base.apply(Z_AXIS))
        elif self.sforce_type == "TRANSLATIONAL":  # positive where it pushes the markers apart
            span = length(offset.separation)
            result = dot(response.force, offset.separation) / jnp.where(span == 0, 1.0, span)
        latch_rates = (part.latched(offset, at.twist, at.latches) - at.latches) / _LATCH_SECONDS
        turning = [at.twist.angular[2]] * self.counts_turns
        return {"result": result, "rates": join([response.state_rate, latch_rates, *turning])}

    def _attitude(self, x_axis: Array, y_axis: Array) -> Rotation:
        return self.space.rotation(matrix=jnp.stack([x_axis, y_axis, cross(x_axis, y_axis)], 1))


def _sforce_type(part: Any) -> str | None:
    if type(part) in _ABOUT_Z:
        return "ROTATIONAL"
    # Adams needs a line of sight, which a spring of no length lacks at rest.
    is_long = type(part) is Damper or (type(part) is Spring and part.rest_length > 0)
    return "TRANSLATIONAL" if is_long else None
