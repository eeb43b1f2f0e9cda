"""A pin that is loose in its bore."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import Offset, Space, Twist
from jaxmbd.core.protocols import Clock, Connection, Response, with_shape
from jaxmbd.core.quantities import POSITIVE, Requirement, pair, quantity
from jaxmbd.core.vectors import Z_AXIS, Array, Scalar, components, cross, dot, join
from jaxmbd.laws.friction import FrictionLaw
from jaxmbd.laws.normal import never_tensile, work_along
from jaxmbd.parts.joints import X, Y, Z, locking_errors

# A centred journal has no contact normal. Within this share of the clearance the normal shrinks
# smoothly to zero, which moves the wall by 5e-13 clearances.
_CENTRE_BLUR = 1e-6
_SMOOTHING_REACH = 20  # widths, beyond which a smoothed force is negligible


class ClearanceRevolute(Connection):
    """A hinge whose journal flies free in the bore, strikes it, or rolls and slides along it.

    Both bodies are loaded at one point on the bore's wall, so friction gives each its moment. In
    space, the joint is rigid along its z axis and against tilt.

    Args:
        bore, journal: The markers at the two centres.
        bore_radius: In metres.
        radial_clearance: The bore's radius less the journal's.
        normal: A `NormalLaw`, or any function of depth and approach speed.
        friction: A `FrictionLaw`, or None.
        smoothing_width: If given, contact fades in over about this depth, so that a gradient
            exists before touch-down. By default the onset is exact.
        eccentricity: Where the journal starts, in the bore's x and y axes. By default, centred.

    Signals: ``normal_force``; ``friction_force`` on the journal, positive anticlockwise about the
    bore's z axis; ``penetration``, zero in flight; ``ex`` and ``ey``, in the bore's axes.
    """

    bore: str = eqx.field(static=True)
    journal: str = eqx.field(static=True)
    bore_radius: Scalar = quantity("m", POSITIVE)
    radial_clearance: Scalar = quantity("m", POSITIVE)
    normal: Any = quantity("N", signatures=[("depth", "approach_speed")])
    friction: FrictionLaw | None = None
    smoothing_width: Scalar | None = quantity("m", POSITIVE, default=None)
    eccentricity: Any = quantity("m", shapes=pair, default=None)

    peak_signals = ("normal_force", "friction_force", "penetration")

    def ends(self) -> tuple[str, str]:
        return self.bore, self.journal

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        return locking_errors(offset, translations=[Z], rotations=[X, Y])

    def respond(self, offset: Offset, twist: Twist, state: Array, clock: Clock) -> Response:
        axis, normal, distance = self._geometry(offset)
        tangent = cross(axis, normal)
        depth = distance - self.radial_clearance
        arm = self.bore_radius - distance  # from the journal's centre to the contact point

        normal_force = self._normal_force(depth, dot(twist.linear, normal))
        friction_force, state_rate = jnp.zeros(()), state
        if self.friction is not None:
            slip = dot(twist.linear, tangent) + arm * dot(twist.angular, axis)
            resistance, state_rate = self.friction(slip, normal_force, state)
            friction_force = -with_shape(resistance, (), "the friction law's force")
            state_rate = with_shape(state_rate, state.shape, "the friction law's state rate")

        ex, ey = components(offset.translation, [X, Y])
        return Response(
            force=friction_force * tangent - normal_force * normal,
            torque=arm * friction_force * axis,
            state_rate=state_rate,
            signals={
                "normal_force": normal_force,
                "friction_force": friction_force,
                "penetration": jnp.where(depth < 0, 0.0, depth),
                "ex": ex,
                "ey": ey,
            },
        )

    def depths(self, offset: Offset) -> Array:
        return join([self._geometry(offset)[2] - self.radial_clearance])

    def stored_energy(self, offset: Offset, state: Array) -> Scalar:
        (depth,) = self.depths(offset)

        def elastic_force(depth: Array) -> Array:
            return self._normal_force(depth, jnp.zeros(()))

        energy = work_along(elastic_force, jnp.maximum(depth, 0))
        if self.smoothing_width is not None:  # the force reaches into the gap
            reach = jnp.minimum(_SMOOTHING_REACH * self.smoothing_width, self.radial_clearance)
            energy += work_along(elastic_force, jnp.clip(depth, -reach, 0))
            energy -= work_along(elastic_force, -reach)
        return energy

    def _geometry(self, offset: Offset) -> tuple[Array, Array, Array]:
        """The bore's axis, the contact normal and the distance between the centres."""
        axis = offset.base.apply(Z_AXIS)
        eccentricity = offset.separation - dot(offset.separation, axis) * axis
        blur = _CENTRE_BLUR * self.radial_clearance
        distance = jnp.sqrt(dot(eccentricity, eccentricity) + blur**2)
        return axis, eccentricity / distance, distance

    def _normal_force(self, depth: Array, approach_speed: Array) -> Array:
        if (width := self.smoothing_width) is not None:
            approach_speed = approach_speed * jax.nn.sigmoid(depth / width)
            at_centre = jax.nn.softplus(-self.radial_clearance / width)
            depth = width * (jax.nn.softplus(depth / width) - at_centre)
        is_apart = depth <= 0
        # A law such as depth**1.5 must not see a negative depth, or its NaN spoils the gradient.
        force = self.normal(jnp.where(is_apart, self.radial_clearance, depth), approach_speed)
        force = with_shape(force, (), "the normal law's force")
        return jnp.where(is_apart, 0.0, never_tensile(force))

    def state_scales(self) -> Array:
        return jnp.zeros(0) if self.friction is None else self.friction.state_scales()

    def start_errors(self, offset: Offset) -> Array:
        wanted = 0.0 if self.eccentricity is None else self.eccentricity
        return components(offset.translation, [X, Y]) - wanted

    def play(self) -> Scalar:
        return self.radial_clearance

    def check_structure(self) -> None:
        if not callable(self.normal):
            raise ModelError("normal must be a law, such as HuntCrossley(stiffness=...).")
        if not (self.friction is None or isinstance(self.friction, FrictionLaw)):
            raise ModelError("friction must be a FrictionLaw, such as LuGre(...), or None.")

    def requirements(self, space: Space) -> Iterable[Requirement]:
        fits = self.radial_clearance < self.bore_radius
        yield Requirement("radial_clearance", fits, "smaller than", "bore_radius")
        if self.eccentricity is not None:
            inside = (self.eccentricity**2).sum() < self.bore_radius**2
            yield Requirement("eccentricity", inside, "shorter than", "bore_radius")
