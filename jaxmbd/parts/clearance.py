"""Joints with play. Each takes its markers in the order of the ideal joint that it replaces."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.core.frames import PLANAR, STILL, Offset, Space, Twist
from jaxmbd.core.paths import with_children
from jaxmbd.core.protocols import Clock, Instant, Response
from jaxmbd.core.quantities import POSITIVE, Requirement, pair, quantity, vector
from jaxmbd.core.vectors import (
    AXES,
    X_AXIS,
    Y_AXIS,
    Z_AXIS,
    Array,
    Scalar,
    components,
    cross,
    dot,
    from_components,
    join,
)
from jaxmbd.laws import use
from jaxmbd.laws.films import Film
from jaxmbd.parts.contact import Contact, Site, site_at, tangents_to
from jaxmbd.parts.joints import Joint, X, Y, Z, locking_errors

# A centred journal has no contact normal. Within this share of the clearance the normal shrinks
# smoothly to zero, which moves the wall by 5e-13 clearances.
_CENTRE_BLUR = 1e-6


class _Bore(Contact):
    """A round journal in a slightly larger hollow."""

    bore: str = eqx.field(static=True)
    journal: str = eqx.field(static=True)
    bore_radius: Scalar = quantity("m", POSITIVE)
    radial_clearance: Scalar = quantity("m", POSITIVE)
    normal: Any = use.normal_field()
    friction: Any = use.friction_field()
    eccentricity: Any = quantity("m", shapes=pair, default=None, kw_only=True)

    centred_axes: ClassVar[tuple[int, ...]] = (X, Y)

    def ends(self) -> tuple[str, str]:
        return self.bore, self.journal

    def respond(self, at: Instant) -> Response:
        response = super().respond(at)
        shift = dict(zip(("ex", "ey", "ez"), at.offset.translation, strict=True))
        return response._replace(signals={**response.signals, **shift})

    def start_errors(self, offset: Offset) -> Array:
        axes = [axis for axis in self.centred_axes if axis in offset.space.translations]
        return components(offset.translation, axes) - (
            0.0 if self.eccentricity is None else self.eccentricity
        )

    def depth_limit(self) -> Scalar:
        return self.bore_radius / 2

    def play(self) -> Scalar:
        return self.radial_clearance

    def requirements(self, space: Space) -> Iterable[Requirement]:
        fits = self.radial_clearance < self.bore_radius
        yield Requirement("radial_clearance", fits, "smaller than", "bore_radius")
        if self.eccentricity is not None:
            inside = (self.eccentricity**2).sum() < self.bore_radius**2
            yield Requirement("eccentricity", inside, "shorter than", "bore_radius")

    def _wall(self, eccentricity: Array) -> tuple[Array, Array, Array]:
        """The depth, the outward normal, and how far the wall is from the journal's centre."""
        blur = _CENTRE_BLUR * self.radial_clearance
        distance = jnp.sqrt(dot(eccentricity, eccentricity) + blur**2)
        return (
            distance - self.radial_clearance,
            eccentricity / distance,
            self.bore_radius - distance,
        )


class ClearanceRevolute(_Bore):
    """A hinge whose journal flies free in the bore, strikes it, or rolls and slides along it.

    Both bodies are loaded at one point on the bore's wall, so friction gives each its moment. In
    space, the joint is rigid along its z axis and against tilt; `ClearanceCylindrical` is not.

    Args:
        bore, journal: The markers at the two centres.
        bore_radius: In metres.
        radial_clearance: The bore's radius less the journal's.
        normal, friction: The laws. There is no friction by default.
        film: A `ShortFilm` or `LongFilm` of oil.
        eccentricity: Where the journal starts, in the bore's x and y axes. By default, centred.
        smoothing_width: If given, contact fades in over about this depth, so that a gradient
            exists before touch-down. By default the onset is exact.
    """

    film: Film | None = eqx.field(default=None, kw_only=True)

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        return locking_errors(offset, translations=[Z], rotations=[X, Y])

    def _sites(self, offset: Offset) -> Sequence[Site]:
        axis = offset.base.apply(Z_AXIS)
        depth, normal, arm = self._wall(_across(offset.separation, axis))
        sliding = Twist(cross(axis, normal), arm * axis)
        return [Site(depth, STILL._replace(linear=normal), sliding, self.normal)]

    def respond(self, at: Instant) -> Response:
        dry, base = super().respond(at), at.offset.base
        signals = {**dry.signals, "angle": at.offset.rotation.angle_about_z()}
        if self.film is None:
            return dry._replace(signals=signals)
        velocity, spin = (base.inverse().apply(rate) for rate in at.twist)
        force, torque = self.film.load(
            at.offset.translation[:2],
            velocity[:2],
            spin[2],
            self.bore_radius,
            self.radial_clearance,
        )
        signals |= {"film_fx": force[0], "film_fy": force[1], "film_torque": torque}
        force, torque = base.apply(from_components(force, [X, Y])), base.apply(torque * Z_AXIS)
        return Response(dry.force + force, dry.torque + torque, dry.state_rate, signals)

    def check_structure(self) -> None:
        super().check_structure()
        if not isinstance(self.film, Film | None):
            raise ModelError("film must be a ShortFilm(...), a LongFilm(...) or None.")

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield from super().requirements(space)
        if self.film is not None:
            is_wide = self.radial_clearance > 2 * self.film.roughness
            yield Requirement("radial_clearance", is_wide, "over twice the film's roughness")


class ClearanceSpherical(_Bore):
    """A ball in a slightly larger socket.

    It takes the arguments of `ClearanceRevolute`, without `film`: `bore` is the socket and
    `journal` the ball. In space, `eccentricity` has three values.
    """

    eccentricity: Any = quantity("m", shapes=vector, default=None, kw_only=True)

    centred_axes = (X, Y, Z)

    def _sites(self, offset: Offset) -> Sequence[Site]:
        depth, normal, arm = self._wall(offset.separation)
        site = site_at(self.normal, depth, normal, arm * normal, tangents_to(normal, offset))
        return [site._replace(pressing=STILL._replace(linear=normal))]


class ClearanceCylindrical(_Bore):
    """A pin in space that can tilt in its bore. It touches at the two ends of the bore.

    It takes the arguments of `ClearanceRevolute`, without `film`. `normal` is the law of each end.

    Args:
        length: Of the bore, which is centred on its marker.
        axial_clearance: How far the pin may move either way before a shoulder stops it. By default
            it slides freely.
        axial_normal: The shoulders' law, by default `normal`. They rub at `bore_radius`.
    """

    length: Scalar = quantity("m", POSITIVE, kw_only=True)
    axial_clearance: Scalar | None = quantity("m", POSITIVE, default=None, kw_only=True)
    axial_normal: Any = use.normal_field(default=None, kw_only=True)

    def as_placed(self, offset: Offset) -> Self:
        if offset.space == PLANAR:
            raise ModelError("a pin that tilts needs a spatial model. Use ClearanceRevolute.")
        law = self.normal if self.axial_normal is None else self.axial_normal
        with blamed_on("give axial_normal for the shoulders"):
            shoulders = None if self.axial_clearance is None else use.prepared(law, None)
        return with_children(super().as_placed(offset), {"axial_normal": shoulders})

    def _sites(self, offset: Offset) -> Sequence[Site]:
        axes, pin = jax.vmap(offset.base.apply)(AXES), offset.follower.apply(Z_AXIS)
        along, sites = dot(offset.separation, axes[Z]), []
        for side in (-1, 1):
            to_end = (side * self.length / 2 - along) / dot(pin, axes[Z]) * pin
            depth, normal, arm = self._wall(_across(offset.separation + to_end, axes[Z]))
            site = site_at(
                self.normal, depth, normal, to_end + arm * normal, tangents_to(normal, offset)
            )
            # The end of the bore slides along a tilted pin, so the force leans with it.
            leaning = normal - dot(normal, pin) / dot(pin, axes[Z]) * axes[Z]
            sites.append(site._replace(pressing=Twist(leaning, cross(to_end, leaning))))
        if self.axial_clearance is None:
            return sites
        is_spin = (np.arange(3) == Z)[:, None]
        rubbing = Twist(axes * ~is_spin, self.bore_radius * axes * is_spin)
        return sites + [
            Site(
                side * along - self.axial_clearance,
                STILL._replace(linear=side * axes[Z]),
                rubbing,
                self.axial_normal,
            )
            for side in (-1, 1)
        ]

    def start_errors(self, offset: Offset) -> Array:
        tilt = self.length / 2 * offset.rotation.apply(Z_AXIS)[:2]
        axial = [] if self.axial_clearance is None else [offset.translation[Z]]
        return join([super().start_errors(offset), tilt, *axial])

    def check_structure(self) -> None:
        super().check_structure()
        if self.axial_normal is not None:
            use.check_normal(self.axial_normal, "axial_normal")


class ClearancePrismatic(Joint, Contact):
    """A rectangular slider that rattles on its four corners in a guide along the base's x axis.

    In space, the joint is rigid along z and against turning out of the x-y plane.

    Args:
        length, height: Of the slider, which is centred on the follower.
        clearance: The gap on each side when it is centred.
        normal, friction: The laws of each corner. There is no friction by default.
    """

    length: Scalar = quantity("m", POSITIVE)
    height: Scalar = quantity("m", POSITIVE)
    clearance: Scalar = quantity("m", POSITIVE)
    normal: Any = use.normal_field()
    friction: Any = use.friction_field()

    def constraint_errors(self, offset: Offset, clock: Clock) -> Array:
        return locking_errors(offset, translations=[Z], rotations=[X, Y])

    def _sites(self, offset: Offset) -> Sequence[Site]:
        along, up = offset.base.apply(X_AXIS), offset.base.apply(Y_AXIS)

        def corner(end: int, side: int) -> Site:
            arm = offset.follower.apply(
                end * self.length / 2 * X_AXIS + side * self.height / 2 * Y_AXIS
            )
            depth = side * dot(offset.separation + arm, up) - self.height / 2 - self.clearance
            return site_at(self.normal, depth, side * up, arm, along)

        return [corner(end, side) for side in (-1, 1) for end in (-1, 1)]

    def respond(self, at: Instant) -> Response:
        response = super().respond(at)
        own = {"ey": at.offset.translation[Y], "tilt": at.offset.rotation.vector()[Z]}
        return response._replace(signals={**response.signals, **own})

    def start_errors(self, offset: Offset) -> Array:
        return join([offset.translation[Y], self.length / 2 * offset.rotation.vector()[Z]])

    def depth_limit(self) -> Scalar:
        return self.height / 4

    def play(self) -> Scalar:
        return self.clearance


def _across(vector: Array, axis: Array) -> Array:
    return vector - dot(vector, axis) * axis
