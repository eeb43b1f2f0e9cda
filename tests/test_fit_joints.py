"""Fits of a loose joint to data from SciPy, and of a pendulum to real measurements."""

import functools
from pathlib import Path

import numpy as np
import pandas
import pytest

import jaxmbd as mb
from models import STEEL
from scipy_slider_crank import Rig

KINETIC, STATIC = "wristpin.friction.mu_kinetic", "wristpin.friction.mu_static"
TRUTH = {
    "wristpin.normal.stiffness": 1e9,
    "wristpin.normal.dissipation": 5.0,
    KINETIC: 0.1,
    "wristpin.radial_clearance": 1e-4,
}
TIMES = np.linspace(0, 0.15, 1501)
PENDULUM = Path(__file__).parents[2] / "shared" / "data" / "measured" / "pendulum_free_swing.csv"


@functools.cache
def accelerations(rig, duration=TIMES[-1]):
    times = TIMES * duration / TIMES[-1]
    clean = rig.slider_acceleration(times)
    noise = 0.02 * clean.std() * np.random.default_rng(0).normal(size=len(times))
    return pandas.DataFrame({"slider.ax": clean + noise}, times)


def guess(*factors, static=0.15):
    values = {path: x * factor for (path, x), factor in zip(TRUTH.items(), factors, strict=True)}
    return mb.mechanisms.slider_crank().replace(values | {STATIC: static})


def fit(model, data, **options):
    return mb.fit(model, data, list(TRUTH), progress=False, **options)


@pytest.mark.parametrize(
    "factors", [(9, 0.15, 0.2, 1.3), (0.12, 8, 1.4, 0.7), (0.3, 0.1, 0.1, 0.7)]
)
def test_contact_and_friction_are_found_from_a_poor_guess(factors):
    result = fit(guess(*factors), accelerations(Rig())[:0.1])
    assert result.ok, result.reason
    assert result.values == pytest.approx(TRUTH, rel=0.01)
    assert result.values["wristpin.radial_clearance"] == pytest.approx(1e-4, rel=0.001)


def test_kinetic_friction_stays_below_static():
    result = fit(guess(1, 1, 0.5, 1, static=0.09), accelerations(Rig())[:0.03])
    assert result.values[KINETIC] == pytest.approx(0.09)
    assert result.values[KINETIC] <= 0.09
    assert f"{KINETIC} sits on a bound" in result.reason


def test_chaotic_record_is_fitted_as_far_as_it_can_be_followed():
    fast = {"speed": 5000 * np.pi / 30, "clearance": 5e-4, "stiffness": STEEL, "dissipation": 0.2}
    rig = Rig(**fast, stribeck_speed=1e-3, bristle_damping=300)
    friction = mb.LuGre(0.15, 0.03, stribeck_speed=1e-3, damping=300)
    model = mb.mechanisms.slider_crank(
        speed=rig.speed, radial_clearance=6e-4, normal=mb.HuntCrossley(2e10, 1.0), friction=friction
    )
    result = fit(model, accelerations(rig, 0.036))
    assert result.ok, result.reason
    assert "chaotic" in result.notes[0]
    assert list(result.values.values()) == pytest.approx([STEEL, 0.2, 0.1, 5e-4], rel=0.01)


def test_running_machine_is_driven_by_its_encoder():
    """4096 counts a turn, wrapping round, on a record that begins in mid-turn."""
    data, count = accelerations(Rig())[0.043:], 2 * np.pi / 4096
    angle = np.round(Rig.speed * data.index.to_numpy() / count) % 4096 * count
    model = guess(3, 0.4, 0.5, 1.2).replace({"motor.speed": 1.0})
    result = fit(model, data.assign(**{"motor.angle": angle}), drives=["motor.angle"], running=True)
    assert result.ok, result.reason
    assert result.values == pytest.approx(TRUTH, rel=0.03)


@pytest.mark.skipif(not PENDULUM.exists(), reason="the measurements are not in the repository")
def test_real_pendulum_gives_its_frequency_but_not_its_mass():
    """Kaheman et al., arXiv:2205.06231. A separate RK4 fit gave 64.048, 0.05641 and 3.96 mrad."""
    data = mb.read_measurements(PENDULUM, time="t_s", signals={"arm.angle": "theta_rad"})
    model = mb.Model.planar(
        gravity=(-9.81, 0),  # the angle is measured from upright
        arm=mb.Bar(length=0.2, mass=0.3, inertia=5e-4, angle=1.5),
        pivot=mb.Revolute("ground", "arm.start"),
        drag=mb.TorsionSpring("ground", "arm", stiffness=0, damping=1e-3),
    )
    paths = ["arm.mass", "arm.length", "arm.inertia", "drag.damping"]
    result = mb.fit(model, data[:36.666], paths, window=9.167, progress=False)
    mass, length, inertia, damping = result.values.values()
    inertia += mass * length**2 / 4
    assert mass * 9.81 * length / 2 / inertia == pytest.approx(64.048, rel=1e-4)
    assert damping / inertia == pytest.approx(0.05641, rel=1e-3)
    assert result.rms["arm.angle"] == pytest.approx(3.96e-3, rel=0.01)
    assert "arm.mass, arm.length, arm.inertia and drag.damping cannot be separated" in result.reason
