"""The benchmark mechanisms."""

import numpy as np

import jaxmbd as mb

STEP, STEPS = 1e-6, 24_000
SPEED = 5000 * np.pi / 30
STEEL = mb.HuntCrossley(stiffness=6.6101984e10, dissipation=0.2)
FRICTION = mb.LuGre(0.15, 0.1, stribeck_speed=1e-3, stiffness=1e5, damping=300)


def loose(bore: str, journal: str, clearance: float) -> mb.ClearanceRevolute:
    return mb.ClearanceRevolute(bore, journal, 0.01, clearance, STEEL, FRICTION)


def slider_crank() -> mb.Model:
    """The classic case of Flores, with LuGre friction."""
    return mb.mechanisms.slider_crank(
        speed=SPEED, gravity=None, wristpin=loose("slider", "rod.end", 5e-4)
    )


def four_bar(**joints: mb.ClearanceRevolute) -> mb.Model:
    """A crank-rocker that is loose between its coupler and its rocker."""
    parts = {
        "crank": mb.Bar(length=0.04, mass=0.2),
        "coupler": mb.Bar(length=0.15, mass=0.25, at=(0.04, 0), angle=np.arctan2(4, 3)),
        "rocker": mb.Bar(length=0.13, mass=0.2, at=(0.18, 0), angle=np.arctan2(12, -5)),
        "main": mb.Revolute("ground", "crank.start"),
        "motor": mb.Motor("ground", "crank.start", speed=SPEED),
        "crankpin": mb.Revolute("crank.end", "coupler.start"),
        "wristpin": loose("rocker.end", "coupler.end", 1e-4),
        "bearing": mb.Revolute("ground.bearing", "rocker.start"),
    }
    return mb.Model.planar(ground={"bearing": mb.Marker(at=(0.18, 0))}, **parts | joints)


def three_loose_joints() -> mb.Model:
    return four_bar(
        crankpin=loose("coupler.start", "crank.end", 1e-4),
        bearing=loose("ground.bearing", "rocker.start", 1e-4),
    )


# Each turns twice at 5000 rpm, in steps of a microsecond. With it goes the marker to record.
CASES = {
    "slider-crank": (slider_crank, "slider"),
    "four-bar": (four_bar, "rocker.end"),
    "three loose joints": (three_loose_joints, "rocker.end"),
}
# Each with the turns that it runs for. Beyond half a turn, the second is too chaotic to compare.
PRECISION_CASES = {
    "flores": (slider_crank().replace({"wristpin.friction": None}), 2),
    "flores_lugre": (slider_crank(), 0.5),
    "gentle": (
        mb.mechanisms.slider_crank(speed=20 * np.pi, gravity=None).replace(
            {"wristpin.friction.damping": 300}
        ),
        2,
    ),
}


def spatial_chain(links: int) -> mb.Model:
    """Blocks of 0.1 x 0.02 x 0.02 m and 0.1 kg, hinged about z and y in turn, released level."""
    along, across = 0.1 * 0.02**2 / 6, 0.1 * (0.1**2 + 0.02**2) / 12
    about_y = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    parts, base = {}, "ground"
    for i in range(links):
        turns = [None, about_y][:: 1 - 2 * (i % 2)]
        ends = {"a": mb.Marker((-0.05, 0, 0), rotation=turns[0])}
        ends["b"] = mb.Marker((0.05, 0, 0), rotation=turns[1])
        parts[f"link{i}"] = mb.RigidBody(
            mass=0.1, inertia=(along, across, across), at=(0.1 * i + 0.05, 0, 0), markers=ends
        )
        parts[f"hinge{i}"], base = mb.Revolute(base, f"link{i}.a"), f"link{i}.b"
    return mb.Model.spatial(gravity=(0, -9.81 * 0.75**0.5, -9.81 / 2), **parts)
