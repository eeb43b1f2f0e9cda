"""Building, reading and changing models, and what is said about bad input."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pint
import pytest

import jaxmbd as mb
from models import ball_in_bore, pendulum

MODEL = mb.mechanisms.slider_crank()
TIMES = np.linspace(0, 1, 11)


def test_every_number_is_a_float64_leaf_with_a_path():
    parameters = MODEL.parameters()
    assert len(parameters) == len(jax.tree.leaves(MODEL))
    assert {value.dtype for value in parameters.values()} == {np.dtype(np.float64)}
    assert all(MODEL[path] is value for path, value in parameters.items())
    assert parameters["wristpin.friction.damping"] == 30
    np.testing.assert_array_equal(parameters["gravity"], [0, -9.81])


def test_replace_gives_a_new_model_and_leaves_the_old_one():
    changed = MODEL.replace({"rod.mass": 1, "wristpin.friction": None, "gravity": None})
    assert (changed["rod.mass"], MODEL["rod.mass"]) == (1, 0.21)
    assert "wristpin.friction.damping" not in changed.parameters()
    assert isinstance(MODEL.replace({"guide": mb.Weld("ground", "slider")})["guide"], mb.Weld)


def test_model_is_not_changed_through_an_array():
    place = np.array([0.05, 0.0])
    model = MODEL.replace({"rod.at": place})
    place[0] = 9
    assert model["rod.at"][0] == 0.05
    with pytest.raises(ValueError, match="read-only"):
        model["rod.at"][0] = 9


def test_slider_crank_takes_numbers_and_parts():
    model = mb.mechanisms.slider_crank(rod_length=0.2, load=mb.Force("slider", (1, 0)))
    assert model["rod.length"] == 0.2
    assert model["load.force"][0] == 1
    with pytest.raises(mb.ModelError, match="Did you mean 'radial_clearance'"):
        mb.mechanisms.slider_crank(clearance=1e-3)


BAD_CHANGES = [
    ("rod.mass", -1, "rod.mass is -1 kg, but it must be positive"),
    ("rod.mass", np.nan, "rod.mass is nan kg, but it must be finite"),
    ("rod.mass", "0.2", "rod.mass must be a real number"),
    ("rod.mass", None, "rod.mass must be a real number"),
    ("rod.mass", 1j, "rod.mass must be a real number"),
    ("rod.mass", [1, 2], "rod.mass must be one number in a planar model, not 2 values"),
    ("rod.inertia", 0, "rod.inertia is 0 kg m^2, but it must be positive"),
    ("rod.at", (1, 2, 3), "rod.at must be 2 values in a planar model, not 3 values"),
    ("rod.rotation", np.ones((3, 3)), "must be orthonormal"),
    ("rod.rotation", np.eye(3)[[1, 2, 0]], "must be a turn about z"),
    ("rod.markers", {"end": mb.Marker()}, "rod: a Bar already has the markers"),
    ("rod.markers", {"pin": (0, 1)}, "rod: marker 'pin' must be given as Marker"),
    ("rod.mas", 1, "no 'rod.mas'. Did you mean 'rod.mass'?"),
    ("Wristpin.stiffness", 1, "Did you mean 'wristpin.normal.stiffness'?"),
    ("rod.tip", 1, "rod has: at, angle, rotation, mass,"),
    ("motor.speed", pint.Quantity(150, "rpm"), "must be a plain number in SI units"),
    ("gravity", -9.81, "gravity must be 2 values"),
    ("rod", 3, "rod must be a body, a joint or a load"),
    (
        "wristpin.radial_clearance",
        0.02,
        "wristpin.radial_clearance is 0.02 m, but it must be smaller than bore_radius (0.01 m)",
    ),
    ("wristpin.friction.mu_kinetic", 0.2, "must be at most mu_static (0.15)"),
    ("wristpin.friction", 0.1, "wristpin: friction must be a law"),
    ("wristpin.normal", 1e9, "wristpin: normal must be a law"),
    ("wristpin.normal", lambda d, v: jnp.stack([d, v]), "result of wristpin.normal must be one"),
    ("crankpin", mb.Revolute("crank.tip", "rod"), "crankpin: the model has no body or marker"),
    ("crankpin", mb.Revolute("crank.end", "rod.strat"), "Did you mean 'rod.start'?"),
    ("crankpin", mb.Revolute("rod.end", "rod.start"), "crankpin has both of its ends on rod"),
    ("motor", mb.Motor("ground", "crank"), "motor: give one of speed, angle and torque"),
    ("motor", mb.Motor("ground", "crank", angle=math.sin), "motor.angle must be a function"),
    ("motor.angle", jnp.sin, "Only a constant speed goes with a second"),
]


@pytest.mark.parametrize(("path", "value", "message"), BAD_CHANGES)
def test_bad_value_is_refused_by_name(path, value, message):
    with pytest.raises(mb.ModelError, match=re.escape(message)):
        MODEL.replace({path: value})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (mb.RigidBody(mass=1, inertia=1), "b.inertia must be 3 values or 3 x 3 values"),
        (mb.RigidBody(mass=1, inertia=np.diag([1, -1, -1])), "symmetric and positive definite"),
        (mb.Bar(mass=1, length=1, angle=0.3), "b.angle has no meaning in a spatial model"),
        (mb.Bar(mass=1, length=1, rotation=-np.eye(3)), "right-handed"),
        (mb.Force("ground", (0, 0, 1)), "no body"),
    ],
)
def test_bad_spatial_body_is_refused_by_name(body, message):
    with pytest.raises(mb.ModelError, match=re.escape(message)):
        mb.Model.spatial(b=body)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [0, 2, 1]}, "increasing, but times[2] is 1, after 2"),
        ({"times": [0, 1, 1]}, "increasing, but times[2] is 1, after 1"),
        ({"times": [0, np.inf]}, "times[1] is inf"),
        ({"times": 1.0}, "times must be a sequence"),
        ({"times": []}, "times must be a sequence"),
        ({"step": 0}, "step is 0 s, but it must be positive"),
        ({"step": 1e-3, "tolerance": 1e-6}, "not both"),
        ({"method": "newmark"}, "method must be"),
        ({"method": mb.Newmark(beta=0.1)}, "method.beta is 0.1, but it must be at least half of"),
        ({"backend": "gpu"}, "backend must be"),
        ({"peaks": ["bar.end.vyy"]}, "Did you mean 'bar.end.vy'?"),
    ],
)
def test_bad_request_is_refused(options, message):
    with pytest.raises(mb.ModelError, match=re.escape(message)):
        mb.simulate(pendulum(), **{"times": TIMES} | options)


def test_law_with_the_wrong_shape_is_refused_by_name():
    class Wide(mb.NormalLaw):
        def __call__(self, depth, approach_speed):
            return jnp.stack([depth, depth])

    with pytest.raises(mb.ModelError, match=r"wall: the normal law's force has shape \(2,\)"):
        mb.simulate(ball_in_bore(Wide()), TIMES)


def test_unknown_signal_and_untracked_peak_say_what_to_do():
    run = mb.simulate(pendulum(), TIMES)
    assert {"bar.end.ay", "bar.angle", "ground.x"} <= set(run.signals())
    with pytest.raises(mb.ModelError, match=r"Did you mean 'bar\.angle'"):
        run["bar.angel"]
    with pytest.raises(mb.ModelError, match=r"Did you mean 'bar\.angle'"):
        run.peak("bar.angel")
    with pytest.raises(mb.ModelError, match=r"peaks=\['bar\.angle'\]"):
        run.peak("bar.angle")


def test_32_bit_mode_is_refused():
    with jax.enable_x64(False):
        with pytest.raises(mb.ModelError, match="64-bit mode is off"):
            mb.simulate(MODEL, TIMES)
        with pytest.raises(mb.ModelError, match="64-bit mode is off"):
            pendulum()
