"""Planar linkages."""

from typing import Any

from jaxmbd.core.errors import unknown_name
from jaxmbd.core.protocols import Body, Connection
from jaxmbd.core.vectors import Scalar
from jaxmbd.laws.friction import FrictionLaw, LuGre
from jaxmbd.laws.normal import HuntCrossley
from jaxmbd.parts.clearance import ClearanceRevolute
from jaxmbd.parts.drives import Motor
from jaxmbd.parts.joints import Prismatic, Revolute
from jaxmbd.parts.rigid import Bar, RigidBody
from jaxmbd.system.model import Model

_NORMAL = HuntCrossley(stiffness=1e9, dissipation=5.0)
_FRICTION = LuGre(mu_static=0.15, mu_kinetic=0.10, stribeck_speed=0.01, stiffness=1e5, damping=30)


def slider_crank(
    *,
    speed: Scalar = 62.8,
    crank_length: Scalar = 0.05,
    rod_length: Scalar = 0.12,
    bore_radius: Scalar = 0.01,
    radial_clearance: Scalar = 1e-4,
    normal: Any = _NORMAL,
    friction: FrictionLaw | None = _FRICTION,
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
    for name, part in parts.items():
        if name not in standard and name != "ground" and not isinstance(part, Body | Connection):
            raise unknown_name(
                "slider_crank has no option", name, slider_crank.__kwdefaults__ or ()
            )
    return Model.planar(gravity=gravity, **standard | parts)
