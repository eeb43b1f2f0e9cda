"""What every loose joint shares: sites where two surfaces may touch, and the laws between them."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxmbd.core.frames import PLANAR, STILL, Offset, Space, Twist, power
from jaxmbd.core.paths import with_children
from jaxmbd.core.protocols import Connection, Instant, Response
from jaxmbd.core.quantities import POSITIVE, quantity
from jaxmbd.core.vectors import AXES, Z_AXIS, Array, Scalar, cross, dot, join, length
from jaxmbd.laws import use

_SMOOTHING_REACH = 20  # widths, beyond which a smoothed force is negligible
_FIRST_TOUCH: Any = 1e-100  # m
_LATCHES = 3  # the impact speed, and the last step's depth and approach speed


class Site(NamedTuple):
    """A place where the follower may touch the base.

    Each twist is the load of a unit force, so its power on the follower's twist is a speed.
    """

    depth: Array  # negative in flight
    pressing: Twist  # towards greater depth
    sliding: Twist | None  # along the slip: one direction, or one row for each of three
    law: Any


def site_at(law: Any, depth: Array, normal: Array, arm: Any, tangents: Array | None) -> Site:
    """A point at `arm` from the follower's origin, with `normal` pointing into the base."""

    def unit_load(direction: Array) -> Twist:
        return Twist(direction, jnp.cross(arm, direction))

    return Site(depth, unit_load(normal), None if tangents is None else unit_load(tangents), law)


def tangents_to(normal: Array, offset: Offset) -> Array:
    """In the plane, `normal` turned anticlockwise. In space, the base's axes laid flat."""
    if offset.space == PLANAR:
        return cross(Z_AXIS, normal)
    axes = jax.vmap(offset.base.apply)(AXES)
    return axes - dot(axes, normal)[:, None] * normal


class Contact(Connection):
    """A subclass gives the sites, and has the fields `normal` and `friction`."""

    _: dataclasses.KW_ONLY
    smoothing_width: Scalar | None = quantity("m", POSITIVE, default=None)
    _onset_shares: Any = quantity(shapes=None, default=None, init=False, repr=False)

    peak_signals: ClassVar[tuple[str, ...]] = ("normal_force", "friction_force", "penetration")

    @abc.abstractmethod
    def _sites(self, offset: Offset) -> Sequence[Site]: ...

    @property
    def _friction(self) -> Any:
        return getattr(self, "friction", None)

    @property
    def _normal(self) -> Any:
        return getattr(self, "normal")  # noqa: B009

    def as_placed(self, offset: Offset) -> Self:
        clearance = getattr(self, "radial_clearance", None)
        return with_children(self, {"normal": use.prepared(self._normal, clearance)})

    def depths(self, offset: Offset) -> Array:
        return join([site.depth for site in self._sites(offset)])

    @property
    def may_jump(self) -> bool:
        laws = (self._normal, getattr(self, "axial_normal", None) or self._normal)
        return self.smoothing_width is None and any(map(use.may_jump, laws))

    def struck(self, shares: Array) -> Self:
        return with_children(self, {"_onset_shares": shares}) if self.may_jump else self

    def respond(self, at: Instant) -> Response:
        sites = self._sites(at.offset)
        states = at.states.reshape(len(sites), len(at.states) // len(sites))
        impact_speeds = at.latches[::_LATCHES] if len(at.latches) else jnp.zeros(len(sites))
        loads, normal_forces, frictions, slips, rates = [], [], [], [], []
        for i, (site, state) in enumerate(zip(sites, states, strict=True)):
            speeds = power(site.pressing, at.twist), impact_speeds[i]
            pressure = self._normal_force(site, site.depth, *speeds)
            if self._onset_shares is not None:
                pressure += self._onset_shares[i] * use.normal_force(
                    site.law, _FIRST_TOUCH, *speeds
                )
            normal_forces.append(pressure)
            loads.append(jax.tree.map(lambda unit, size=pressure: -size * unit, site.pressing))
            slips.append(jnp.zeros(()) if site.sliding is None else power(site.sliding, at.twist))
            if self._friction is not None and site.sliding is not None:
                resistance, rate = use.friction_force(self._friction, slips[-1], pressure, state)
                loads.append(
                    jax.tree.map(lambda unit, size=resistance: -_along(unit, size), site.sliding)
                )
                frictions.append(-resistance)
                rates.append(rate)

        force, torque = jax.tree.map(lambda *terms: sum(terms), *loads)
        signals = {
            "normal_force": join(normal_forces).sum(),
            "friction_force": join([*map(_signed_or_size, frictions)]).sum(),
            "penetration": jnp.maximum(join([site.depth for site in sites]).max(), 0),
            "normal_forces": join(normal_forces),
            "slips": join([*map(_signed_or_size, slips)]),
        }
        return Response(force, torque, join(rates), signals)

    def state_scales(self, space: Space) -> Array:
        anywhere = Offset(STILL.linear, space.rotation(), space.rotation())
        return join(
            [
                use.friction_scales(self._friction, slip.shape)
                for slip in self._slips(anywhere, STILL)
            ]
        )

    def initial_states(self, offset: Offset, twist: Twist) -> Array:
        return join(
            [
                use.initial_friction_states(self._friction, slip)
                for slip in self._slips(offset, twist)
            ]
        )

    def latched(self, offset: Offset, twist: Twist, latches: Array | None) -> Array:
        sites = self._sites(offset)
        if not any(use.needs_impact_speed(site.law) for site in sites):
            return jnp.zeros(0)
        depths, speeds = self.depths(offset), join([power(site.pressing, twist) for site in sites])
        impact_speeds = speeds
        if latches is not None:
            held, last_depths, last_speeds = latches.reshape(len(sites), _LATCHES).T
            # A squared speed grows in proportion to distance, which carries it on to the wall.
            is_near = (
                (speeds > 0) & (last_speeds > 0) & (depths <= 0) & (last_depths < 1.5 * depths)
            )
            onwards = depths / jnp.where(is_near, last_depths - depths, 1.0)
            squares = speeds**2 + onwards * (speeds**2 - last_speeds**2)
            is_near &= squares > 0
            arriving = jnp.where(is_near, jnp.sqrt(jnp.where(is_near, squares, 1.0)), speeds)
            impact_speeds = jnp.where(depths > 0, held, arriving)
        return jnp.stack([impact_speeds, depths, speeds], axis=1).ravel()

    def stored_energy(self, offset: Offset, state: Array) -> Scalar:
        def of(site: Site) -> Array:
            def elastic_force(depth: Array) -> Array:
                return self._normal_force(site, depth, jnp.zeros(()), jnp.ones(()))

            energy = use.work_along(elastic_force, jnp.maximum(site.depth, 0))
            if self.smoothing_width is not None:  # the force reaches into the gap
                energy += use.work_along(elastic_force, jnp.clip(site.depth, -self._reach(), 0))
                energy -= use.work_along(elastic_force, -self._reach())
            return energy

        return join([*map(of, self._sites(offset))]).sum()

    def check_structure(self) -> None:
        use.check_normal(self._normal)
        use.check_friction(self._friction)

    def _slips(self, offset: Offset, twist: Twist) -> list[Array]:
        if self._friction is None:
            return []
        return [power(site.sliding, twist) for site in self._sites(offset) if site.sliding]

    def _reach(self) -> Array:
        """How far into the gap a smoothed force reaches: at most to the centre of the play."""
        return jnp.minimum(_SMOOTHING_REACH * jnp.asarray(self.smoothing_width), self.play())

    def _normal_force(self, site: Site, depth: Array, speed: Array, impact_speed: Array) -> Array:
        if (width := self.smoothing_width) is not None:
            speed = speed * jax.nn.sigmoid(depth / width)
            depth = width * (
                jax.nn.softplus(depth / width) - jax.nn.softplus(-self._reach() / width)
            )
        return use.normal_force(site.law, depth, speed, impact_speed)


def _along(units: Array, sizes: Array) -> Array:
    return dot(jnp.transpose(units), sizes) if sizes.ndim else sizes * units


def _signed_or_size(value: Array) -> Array:
    return length(value) if value.ndim else value
