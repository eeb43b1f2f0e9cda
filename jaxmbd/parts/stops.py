"""Contacts that limit a motion: end stops, backlash and the ground."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR, STILL, Offset, Space
from jaxmbd.core.quantities import NOT_NEGATIVE, POSITIVE, Requirement, between, quantity, vector
from jaxmbd.core.vectors import X_AXIS, Y_AXIS, Z_AXIS, Array, Scalar, dot, join, length
from jaxmbd.laws import use
from jaxmbd.parts.axes import Slide, Turn
from jaxmbd.parts.contact import Contact, Site, site_at, tangents_to
from jaxmbd.parts.joints import Joint


class _Limits(Joint, Contact):
    peak_signals = ("normal_force", "penetration")


class EndStops(_Limits):
    """Keeps the follower between `lower` and `upper` along the base's x axis. Give one or both."""

    normal: Any = use.normal_field(kw_only=True)
    lower: Scalar | None = quantity("m", default=None, kw_only=True)
    upper: Scalar | None = quantity("m", default=None, kw_only=True)

    def _sites(self, offset: Offset) -> Sequence[Site]:
        position, axis = Slide.position(offset), offset.base.apply(X_AXIS)
        return [
            Site(side * (position - limit), STILL._replace(linear=side * axis), None, self.normal)
            for side, limit in ((-1, self.lower), (1, self.upper))
            if limit is not None
        ]

    def play(self) -> Scalar:
        return np.inf if self.lower is None or self.upper is None else (self.upper - self.lower) / 2

    def check_structure(self) -> None:
        super().check_structure()
        if self.lower is None and self.upper is None:
            raise ModelError("give lower, upper or both.")

    def requirements(self, space: Space) -> Iterable[Requirement]:
        if self.lower is not None and self.upper is not None:
            yield Requirement("lower", self.lower < self.upper, "below", "upper")


class _AngularLimits(_Limits):
    normal: Any = use.normal_field(kw_only=True)
    radius: Scalar = quantity("m", POSITIVE, kw_only=True)

    def _either_side(self, offset: Offset, middle: Scalar, half_range: Scalar) -> Sequence[Site]:
        angle, lever = Turn.error(offset, middle), self.radius * offset.base.apply(Z_AXIS)
        return [
            Site(
                self.radius * (side * angle - half_range),
                STILL._replace(angular=side * lever),
                None,
                self.normal,
            )
            for side in (-1, 1)
        ]


class AngularStops(_AngularLimits):
    """Keeps the angle about the base's z axis between `lower` and `upper`, at `radius`."""

    lower: Scalar = quantity("rad", kw_only=True)
    upper: Scalar = quantity("rad", kw_only=True)

    def _sites(self, offset: Offset) -> Sequence[Site]:
        return self._either_side(
            offset, (self.upper + self.lower) / 2, (self.upper - self.lower) / 2
        )

    def play(self) -> Scalar:
        return self.radius * (self.upper - self.lower) / 2

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield Requirement("lower", self.lower < self.upper, "below", "upper")
        yield Requirement("upper", self.upper < self.lower + 6, "less than 6 rad above", "lower")


class Backlash(_AngularLimits):
    """Couples two shafts about the base's z axis, with a free `angle`. They strike at `radius`.

    It starts in the middle of its play, with both shafts at one speed, unless told otherwise.
    """

    angle: Scalar = quantity("rad", between(1e-12, 6, "positive and at most 6"), kw_only=True)

    def _sites(self, offset: Offset) -> Sequence[Site]:
        return self._either_side(offset, 0.0, self.angle / 2)

    def start_errors(self, offset: Offset) -> Array:
        return join([self.radius * Turn.error(offset, 0.0)])

    def play(self) -> Scalar:
        return self.radius * self.angle / 2


class PlaneContact(Joint, Contact):
    """A sphere centred on the follower, or a corner there, against a plane through the base.

    Args:
        normal, friction: The laws. There is no friction by default.
        radius: Of the sphere. The default of zero makes a corner.
        up: The plane's outward normal in the base's axes: by default y in the plane and z in space.
    """

    normal: Any = use.normal_field()
    friction: Any = use.friction_field()
    radius: Scalar = quantity("m", NOT_NEGATIVE, default=0.0, kw_only=True)
    up: Any = quantity(shapes=vector, default=None, kw_only=True)

    def _sites(self, offset: Offset) -> Sequence[Site]:
        own = Y_AXIS if offset.space == PLANAR else Z_AXIS
        if self.up is not None:
            own = offset.space.vector(self.up) / length(self.up)
        down = -offset.base.apply(own)
        height = -dot(offset.separation, down)
        site = site_at(
            self.normal, self.radius - height, down, height * down, tangents_to(down, offset)
        )
        return [site._replace(pressing=STILL._replace(linear=down))]

    def requirements(self, space: Space) -> Iterable[Requirement]:
        if self.up is not None:
            yield Requirement("up", (self.up**2).sum() > 0, "a direction, not zero")
