"""Planar linkages."""

from typing import Any

import numpy as np

from jaxmbd.core.errors import blamed_on, unknown_name
from jaxmbd.core.protocols import Body, Connection, Marker, check_markers
from jaxmbd.core.vectors import Scalar
from jaxmbd.laws.friction import LuGre
from jaxmbd.laws.normal import HuntCrossley
from jaxmbd.parts.clearance import ClearanceRevolute
from jaxmbd.parts.drives import Motor
from jaxmbd.parts.joints import Prismatic, Revolute
from jaxmbd.parts.rigid import Bar, RigidBody
from jaxmbd.parts.stops import EndStops
from jaxmbd.system.model import Model

_NORMAL = HuntCrossley(stiffness=1e9, dissipation=5.0)
_PRESS_NORMAL = HuntCrossley(stiffness=1e11, dissipation=5.0)
_FRICTION = LuGre(mu_static=0.15, mu_kinetic=0.10, stribeck_speed=0.01, stiffness=1e5, damping=30)


def slider_crank(
    *,
    speed: Scalar = 62.8,
    crank_length: Scalar = 0.05,
    rod_length: Scalar = 0.12,
    bore_radius: Scalar = 0.01,
    radial_clearance: Scalar = 1e-4,
    normal: Any = _NORMAL,
    friction: Any = _FRICTION,
    gravity: Any = (0, -9.81),
    **parts: Any,
) -> Model:
    """A driven slider-crank with a loose wrist pin, starting at outer dead centre.

    Its parts are ``crank``, ``rod``, ``slider``, ``main``, ``motor``, ``crankpin``, ``wristpin``
    and ``guide``. Any further keyword replaces the part of that name, or adds one.
    """
    standard: dict[str, Any] = {
        "crank": Bar(length=crank_length, mass=0.30, inertia=1e-4),
        "rod": Bar(length=rod_length, mass=0.21, inertia=2.5e-4, at=(crank_length, 0)),
        "slider": RigidBody(mass=0.14, inertia=1e-4, at=(crank_length + rod_length, 0)),
        "main": Revolute("ground", "crank.start"),
        "motor": Motor("ground", "crank.start", speed=speed),
        "crankpin": Revolute("crank.end", "rod.start"),
        "wristpin": ClearanceRevolute(
            "slider", "rod.end", bore_radius, radial_clearance, normal, friction
        ),
        "guide": Prismatic("ground", "slider"),
    }
    return _with_parts(slider_crank, gravity, standard, parts)


def four_bar(
    *,
    speed: Scalar = 62.8,
    crank_length: Scalar = 0.04,
    coupler_length: Scalar = 0.15,
    rocker_length: Scalar = 0.13,
    base_length: Scalar = 0.18,
    bore_radius: Scalar = 0.01,
    radial_clearance: Scalar = 1e-4,
    normal: Any = _NORMAL,
    friction: Any = _FRICTION,
    gravity: Any = (0, -9.81),
    **parts: Any,
) -> Model:
    """A driven crank-rocker that is loose between coupler and rocker, its crank starting level.

    Its parts are ``crank``, ``coupler``, ``rocker``, ``main``, ``motor``, ``crankpin``,
    ``wristpin`` and ``bearing``. Any further keyword replaces or adds the part of that name.
    """
    standard: dict[str, Any] = {
        "ground": {"bearing": Marker(at=(base_length, 0))},
        "crank": Bar(length=crank_length, mass=0.2),
        "coupler": Bar(length=coupler_length, mass=0.25, angle=0.9),
        "rocker": Bar(length=rocker_length, mass=0.2, angle=2.0),
        "main": Revolute("ground", "crank.start"),
        "motor": Motor("ground", "crank.start", speed=speed),
        "crankpin": Revolute("crank.end", "coupler.start"),
        "wristpin": ClearanceRevolute(
            "rocker.end", "coupler.end", bore_radius, radial_clearance, normal, friction
        ),
        "bearing": Revolute("ground.bearing", "rocker.start"),
    }
    return _with_parts(four_bar, gravity, standard, parts)


def knuckle_press(
    *,
    speed: Scalar = 10.0,
    bore_radius: Scalar = 0.03,
    radial_clearance: Scalar = 1e-4,
    normal: Any = _PRESS_NORMAL,
    friction: Any = _FRICTION,
    gravity: Any = (0, -9.81),
    **parts: Any,
) -> Model:
    """A six-link coining press with three loose pins, starting with its ram near the top.

    The ``crank`` draws a ``rod`` that straightens the ``upper`` and ``lower`` links of a knee,
    which push the ``ram`` down on to an elastic ``die`` for the last 2 mm. The loose pins are
    ``crankpin``, ``knee`` and ``rampin``; its other parts are ``main``, ``motor``, ``crown``,
    ``rodpin`` and ``guide``. Any further keyword replaces or adds the part of that name.
    """

    def loose(bore: str, journal: str) -> ClearanceRevolute:
        return ClearanceRevolute(bore, journal, bore_radius, radial_clearance, normal, friction)

    down = -np.pi / 2
    standard: dict[str, Any] = {
        "ground": {"shaft": Marker(at=(0.56, -0.3)), "guide": Marker(angle=down)},
        "crank": Bar(length=0.06, mass=15.0),
        "rod": Bar(length=0.5, mass=12.0, angle=np.pi),
        "upper": Bar(length=0.3, mass=20.0, angle=down + 0.45),
        "lower": Bar(length=0.3, mass=20.0, angle=down - 0.45),
        "ram": RigidBody(mass=80.0, inertia=2.0, angle=down),
        "main": Revolute("ground.shaft", "crank.start"),
        "motor": Motor("ground.shaft", "crank.start", speed=speed),
        "crown": Revolute("ground", "upper.start"),
        "rodpin": Revolute("upper.end", "rod.end"),
        "guide": Prismatic("ground.guide", "ram"),
        "crankpin": loose("rod.start", "crank.end"),
        "knee": loose("lower.start", "upper.end"),
        "rampin": loose("ram", "lower.end"),
        "die": EndStops(
            "ground.guide", "ram", upper=0.598, normal=HuntCrossley(5e7, 1.0, exponent=1)
        ),
    }
    return _with_parts(knuckle_press, gravity, standard, parts)


def _with_parts(
    builder: Any, gravity: Any, standard: dict[str, Any], parts: dict[str, Any]
) -> Model:
    for name, part in parts.items():
        if name not in standard and name != "ground" and not isinstance(part, Body | Connection):
            raise unknown_name(f"{builder.__name__} has no option", name, builder.__kwdefaults__)
    with blamed_on("ground"):
        check_markers(parts.get("ground", {}))
    markers = standard.get("ground", {}) | parts.get("ground", {})
    return Model.planar(gravity=gravity, **standard | parts | {"ground": markers})
