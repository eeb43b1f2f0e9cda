"""Models that several test files share. Equal structures share one compiled kernel."""

import numpy as np

import jaxmbd as mb

STEEL = 66101983978.96845  # N/m^1.5, for a 9.5 mm ball in a 10 mm socket
GRAVITY = 9.81


def reference_slider_crank(case):
    if case == "gentle":
        friction = mb.LuGre(0.15, 0.1, stribeck_speed=0.01, stiffness=1e5, damping=300)
        return mb.mechanisms.slider_crank(speed=20 * np.pi, friction=friction, gravity=(0, 0))
    friction = mb.LuGre(0.15, 0.1, stribeck_speed=0.001, stiffness=1e5, damping=300)
    return mb.mechanisms.slider_crank(
        speed=5000 * np.pi / 30,
        radial_clearance=5e-4,
        normal=mb.HuntCrossley(STEEL, 0.2),
        friction=friction if case == "flores_lugre" else None,
        gravity=(0, 0),
    )


def ideal_slider_crank(**options):
    return mb.mechanisms.slider_crank(wristpin=mb.Revolute("slider", "rod.end"), **options)


def ball_in_bore(normal, *, speed=1.0, gravity=(0, 0), parts=(), **joint):
    """A ball of 0.14 kg, thrown along x from the centre of a fixed bore 0.1 mm larger."""
    return mb.Model.planar(
        gravity=gravity,
        ball=mb.RigidBody(mass=0.14, inertia=5e-6, velocity=(speed, 0)),
        wall=mb.ClearanceRevolute("ground", "ball", 0.01, 1e-4, normal, **joint),
        **dict(parts),
    )


def pendulum(angle=0.0, **parts):
    """A slender bar of 2 kg and 0.5 m. It hangs straight down at an angle of -pi/2."""
    return mb.Model.planar(
        gravity=(0, -GRAVITY),
        bar=mb.Bar(length=0.5, mass=2.0, angle=angle),
        pivot=mb.Revolute("ground", "bar.start"),
        **parts,
    )


def four_bar(lengths=(0.1, 0.35, 0.25), base=0.3, **parts):
    """Placed only roughly, with the coupler above the base line."""
    crank, coupler, rocker = lengths
    return mb.Model.planar(
        gravity=(0, -GRAVITY),
        ground={"bearing": mb.Marker(at=(base, 0))},
        crank=mb.Bar(length=crank, mass=0.2, angle=1.0),
        coupler=mb.Bar(length=coupler, mass=0.5, angle=0.2),
        rocker=mb.Bar(length=rocker, mass=0.4, angle=1.5),
        a=mb.Revolute("ground", "crank.start"),
        b=mb.Revolute("crank.end", "coupler.start"),
        c=mb.Revolute("coupler.end", "rocker.end"),
        d=mb.Revolute("ground.bearing", "rocker.start"),
        **parts,
    )


def oscillator(stiffness=800.0, damping=3.0, lift=0.01, **parts):
    """A block of 2 kg on a spring along x, released from rest at `lift`."""
    return mb.Model.planar(
        ground={"wall": mb.Marker(at=(-1, 0))},
        block=mb.RigidBody(mass=2.0, inertia=1, at=(lift, 0)),
        guide=mb.Prismatic("ground", "block"),
        spring=mb.Spring("ground.wall", "block", stiffness, rest_length=1.0, damping=damping),
        **parts,
    )


def swing(times, stiffness=800.0, damping=3.0, lift=0.01, mass=2.0, rate=0):
    """Its position in closed form, or the derivative of the order `rate`."""
    root = (-damping + np.sqrt(damping**2 - 4 * mass * stiffness + 0j)) / (2 * mass)
    return np.real(lift * (1 + 1j * root.real / root.imag) * root**rate * np.exp(root * times))
