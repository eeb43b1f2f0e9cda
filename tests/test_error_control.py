"""Default options, on problems of very different scales."""

import jax
import numpy as np
import pytest

import jaxmbd as mb
from models import GRAVITY, STEEL, pendulum

MASS = 0.14


def dropped_ball(height, normal, clearance=0.01):
    return mb.Model.planar(
        gravity=(0, -GRAVITY),
        ball=mb.RigidBody(mass=MASS, inertia=1e-5),
        wall=mb.ClearanceRevolute(
            "ground", "ball", 0.02, clearance, normal, eccentricity=(0, height - clearance)
        ),
    )


def rebound_slopes(normal, outputs, mode):
    def rebound(height):
        run = mb.simulate(dropped_ball(height, normal), np.linspace(0, 0.05, outputs))
        return 0.01 + run["ball.y"][-1] + run["ball.vy"][-1] ** 2 / (2 * GRAVITY)

    return jax.vmap(mode(rebound))(np.linspace(0.005, 0.007, 64))


@pytest.mark.parametrize(("outputs", "mode"), [(2, jax.jacfwd), (1001, jax.grad)])
def test_elastic_ball_rebounds_with_a_slope_of_one_wherever_the_impact_falls(outputs, mode):
    slopes = rebound_slopes(mb.HuntCrossley(STEEL), outputs, mode)
    np.testing.assert_allclose(slopes, 1, rtol=1e-3)


def test_rebound_slope_is_the_squared_restitution_when_the_force_jumps_at_touch_down():
    stiffness, ratio = 1e10, 0.1
    damping = 2 * ratio * np.sqrt(stiffness * MASS)
    restitution = np.exp(-2 * ratio * np.arccos(ratio) / np.sqrt(1 - ratio**2))
    slopes = rebound_slopes(mb.PowerLaw(stiffness, damping, 1, 0), 101, jax.grad)
    np.testing.assert_allclose(slopes, restitution**2, rtol=3e-3)  # gravity adds 0.1 %


def test_force_in_the_middle_of_an_impact_has_the_gradient_of_a_delay():
    """A linear spring's force is a half sine that starts at clearance / speed."""
    rate, times = np.sqrt(1e8 / MASS), np.linspace(0, 3e-4, 31)

    def force(clearance):
        model = mb.Model.planar(
            ball=mb.RigidBody(mass=MASS, inertia=1e-5, velocity=(1, 0)),
            wall=mb.ClearanceRevolute("ground", "ball", 0.01, clearance, mb.PowerLaw(1e8, 0, 1)),
        )
        return -MASS * mb.simulate(model, times)["ball.ax"]

    phase = rate * (times - 1.03e-4)
    expected = np.where((phase > 0) & (phase < np.pi), -1e8 * np.cos(phase), 0)
    np.testing.assert_allclose(jax.jacrev(force)(1.03e-4), expected, atol=1e6)


@pytest.mark.parametrize("overshoot", [1e-4, 1e-2])
def test_brief_graze_at_the_top_of_a_long_flight_is_not_stepped_over(overshoot):
    speed = np.sqrt(2 * GRAVITY * 0.01 * (1 + overshoot))
    model = dropped_ball(0.01, mb.PowerLaw(1e9, 0, 1)).replace({"ball.velocity": (0, speed)})
    run = mb.simulate(model, [0, 0.09], max_step=1)
    arrival = np.sqrt(2 * GRAVITY * 0.01 * overshoot)
    expected = np.hypot(arrival * np.sqrt(1e9 * MASS), MASS * GRAVITY) - MASS * GRAVITY
    assert run.peak("wall.normal_force") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("clearance", [1e-6, 1e-3])
def test_metre_long_bar_strikes_a_micrometre_clearance_with_the_hertz_force(clearance):
    model = mb.Model.planar(
        bar=mb.Bar(length=2.0, mass=30.0, at=(5, 3), velocity=(0.05, 0)),
        ground={"bore": mb.Marker(at=(5, 3))},
        pin=mb.ClearanceRevolute(
            "ground.bore", "bar.start", 0.02, clearance, mb.HuntCrossley(STEEL)
        ),
    )
    run = mb.simulate(model, [0, 0.1])
    depth = (5 * 30 * 0.05**2 / (4 * STEEL)) ** 0.4
    assert run.peak("pin.normal_force") == pytest.approx(STEEL * depth**1.5, rel=1e-3)


@pytest.mark.parametrize("amplitude", [1.0, 1e-7])
def test_small_vibration_is_followed_as_closely_as_a_large_one(amplitude):
    model = mb.Model.planar(
        bob=mb.RigidBody(mass=1, inertia=1, at=(amplitude, 0)),
        spring=mb.Spring("ground", "bob", stiffness=1e4, rest_length=0),
    )
    times = np.linspace(0, 1, 6)
    np.testing.assert_allclose(
        mb.simulate(model, times)["bob.x"], amplitude * np.cos(100 * times), atol=1e-3 * amplitude
    )


def test_max_step_bounds_every_step():
    assert 2000 <= mb.simulate(pendulum(), [0, 1], max_step=5e-4).stats.steps < 2050


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 1e-3, "max_step": 1e-3}, "not both"),
        ({"step": 1e-3, "method": mb.BDF()}, "BDF chooses its own steps"),
        ({"method": mb.BDF(max_order=6)}, "max_order must be 2, 3, 4 or 5"),
        ({"max_iterations": 0}, "max_iterations is 0, but it must be between 1 and 100"),
        ({"tolerance": 5}, "tolerance is 5, but it must be between"),
        ({"constraints": "baumgarte"}, "constraints must be Baumgarte"),
        ({"constraints": mb.Baumgarte(alpha=-1)}, "constraints.alpha is -1"),
    ],
)
def test_bad_option_is_refused(options, message):
    with pytest.raises(mb.ModelError, match=message):
        mb.simulate(pendulum(), [0, 1], **options)


def test_gradient_at_rest_vibrates_although_the_run_does_not():
    def angle(start):
        return mb.simulate(pendulum(start), [0, 30])["bar.angle"][-1]

    expected = np.cos(30 * np.sqrt(1.5 * GRAVITY / 0.5))
    assert jax.grad(angle)(-np.pi / 2) == pytest.approx(expected, abs=1e-3)


def test_fast_rotor_does_not_hide_a_small_vibration_beside_it():
    model = mb.Model.planar(
        wheel=mb.RigidBody(mass=10, inertia=0.1, angular_velocity=1000),
        bob=mb.RigidBody(mass=1, inertia=1e-3, at=(1e-6, 0)),
        spring=mb.Spring("ground", "bob", stiffness=(200 * np.pi) ** 2, rest_length=0),
    )
    assert mb.simulate(model, [0, 0.2])["bob.x"][-1] == pytest.approx(1e-6, rel=0.01)
