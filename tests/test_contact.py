"""The clearance joint and its laws, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import jaxmbd as mb
from models import GRAVITY, STEEL, ball_in_bore

MASS, CLEARANCE = 0.14, 1e-4
ONE_BOUNCE = np.linspace(0, 2.2e-4, 2201)


def bounce(normal, **options):
    return mb.simulate(ball_in_bore(normal, **options), ONE_BOUNCE, step=1e-7)


def test_undamped_impact_has_the_hertz_depth_force_and_duration():
    run = bounce(mb.HuntCrossley(STEEL))
    depth = (5 * MASS / (4 * STEEL)) ** 0.4
    assert run.peak("wall.penetration") == pytest.approx(depth, rel=1e-5)
    assert run.peak("wall.normal_force") == pytest.approx(STEEL * depth**1.5, rel=2e-5)
    duration = np.count_nonzero(run["wall.normal_force"]) * 1e-7
    assert duration == pytest.approx(2.943275 * depth, abs=1.1e-7)
    assert run["ball.vx"][-1] == pytest.approx(-1, rel=1e-5)


def test_peak_between_two_output_times_is_found_with_its_gradient():
    def depth(speed):
        model = ball_in_bore(mb.HuntCrossley(STEEL), speed=speed)
        return mb.simulate(model, [0, 2.2e-4]).peak("wall.penetration")

    expected = (5 * MASS / (4 * STEEL)) ** 0.4
    value, slope = jax.value_and_grad(depth)(1.0)
    assert value == pytest.approx(expected, rel=1e-4)
    assert slope == pytest.approx(0.8 * expected, rel=0.01)


@pytest.mark.parametrize("dissipation", [0.16648, 0.63483, 1.43275])
def test_hunt_crossley_restitution(dissipation):
    def balance(e):
        return dissipation * (1 + e) - np.log((1 + dissipation) / (1 - dissipation * e))

    restitution = brentq(balance, 0.01, min(1, 0.999 / dissipation))
    run = bounce(mb.HuntCrossley(STEEL, dissipation))
    assert -run["ball.vx"][-1] == pytest.approx(restitution, rel=1e-4)


def test_linear_spring_and_damper_lets_go_rather_than_pull():
    stiffness, damping = 5e8, 5e3
    run = bounce(mb.PowerLaw(stiffness, damping, exponent=1, damping_exponent=0))
    ratio = damping / (2 * np.sqrt(stiffness * MASS))
    root = np.sqrt(1 - ratio**2)
    clipped_restitution = np.exp(-2 * ratio / root * np.arccos(ratio))
    assert -run["ball.vx"][-1] == pytest.approx(clipped_restitution, rel=3e-3)
    assert run["wall.normal_force"].min() == 0


def test_power_law_with_two_exponents_matches_scipy():
    def rates(time, state):
        depth = max(state[0] - CLEARANCE, 0)
        return state[1], -max(STEEL * depth**1.5 + 2e8 * state[1] * depth, 0) / MASS

    exact = solve_ivp(rates, (0, 2.2e-4), [0, 1], t_eval=ONE_BOUNCE, max_step=1e-7, rtol=1e-10)
    run = bounce(mb.PowerLaw(STEEL, 2e8, exponent=1.5, damping_exponent=1))
    np.testing.assert_allclose(run["ball.vx"], exact.y[1], atol=1e-4)


def test_smoothing_gives_a_gradient_before_touch_down_and_little_bias():
    def run_until(end, stiffness=STEEL, width=None):
        model = ball_in_bore(mb.HuntCrossley(stiffness), smoothing_width=width)
        return mb.simulate(model, [0, end], step=1e-7)

    def slope_in_flight(width):
        return jax.grad(lambda k: run_until(0.95e-4, k, width)["ball.vx"][-1])(STEEL)

    assert slope_in_flight(None) == 0
    assert slope_in_flight(1e-6) < 0
    smooth = run_until(2.2e-4, width=1e-6)
    assert smooth["ball.vx"][-1] == pytest.approx(-1, rel=1e-5)
    assert smooth.peak("wall.normal_force") == pytest.approx(7480.1, rel=2e-3)


def test_spinning_journal_climbs_the_wall_to_the_friction_angle():
    """A rotor on frictionless slides turns in a fixed bore, which carries its weight."""
    bore_radius, stiffness, speed, viscous = 0.01, 1e7, 6.0, 3.0
    model = ball_in_bore(
        mb.HuntCrossley(stiffness, 200.0),
        speed=0,
        gravity=(0, -GRAVITY),
        friction=mb.LuGre(0.15, 0.1, viscous=viscous),
        eccentricity=(0, -CLEARANCE),
        parts={"motor": mb.Motor("ground", "ball", speed=speed)},
    )
    run = mb.simulate(model, [0, 1], step=2e-5)
    mu = 0.1 + viscous * speed * (bore_radius - np.hypot(run["wall.ex"], run["wall.ey"])[-1])
    normal = MASS * GRAVITY / np.hypot(1, mu)
    distance = CLEARANCE + (normal / stiffness) ** (2 / 3)
    assert run["wall.ey"][0] == pytest.approx(-CLEARANCE)
    assert run["wall.normal_force"][-1] == pytest.approx(normal, rel=1e-3)
    assert run["wall.friction_force"][-1] == pytest.approx(-mu * normal, rel=1e-3)
    assert run["wall.ex"][-1] == pytest.approx(-distance * np.sin(np.arctan(mu)), rel=1e-3)
    assert run["motor.torque"][-1] == pytest.approx(
        mu * normal * (bore_radius - distance), rel=1e-3
    )


def test_contact_between_two_free_bodies_keeps_their_momentum():
    """They would not if loaded at different points, or if one lacked its friction moment."""
    model = mb.Model.planar(
        ring=mb.RigidBody(mass=0.3, inertia=4e-5, velocity=(0.1, 0), angular_velocity=-20),
        pin=mb.RigidBody(mass=0.1, inertia=5e-6, velocity=(0.4, 0.3), angular_velocity=90),
        joint=mb.ClearanceRevolute(
            "ring", "pin", 0.01, 5e-4, mb.HuntCrossley(1e8, 1.0), mb.LuGre(0.3, 0.2)
        ),
    )
    run = mb.simulate(model, np.linspace(0, 0.02, 21), step=1e-6)
    linear = angular = 0
    for name in ("ring", "pin"):
        x, y, vx, vy, spin = (run[f"{name}.{signal}"] for signal in ("x", "y", "vx", "vy", "wz"))
        linear += model[f"{name}.mass"] * (vx + 1j * vy)
        angular += model[f"{name}.mass"] * (x * vy - y * vx) + model[f"{name}.inertia"] * spin
    assert abs(run["pin.wz"][-1] - 90) > 10
    np.testing.assert_allclose(linear, 0.07 + 0.03j, rtol=1e-9)
    np.testing.assert_allclose(angular, 5e-6 * 90 - 4e-5 * 20, rtol=1e-5)


def test_lugre_slides_at_the_stribeck_level_and_sticks_like_a_spring():
    law = mb.LuGre(0.15, 0.1, stribeck_speed=0.01, stiffness=1e5, damping=30, viscous=0.5)
    level = 0.1 + 0.05 / np.e
    force, rate = law(-0.01, 200.0, jnp.array([-level / 1e5]))
    assert force == pytest.approx(-200 * (level + 0.005))
    assert rate[0] == pytest.approx(0, abs=1e-15)
    assert law(0.0, 200.0, jnp.array([1e-7]))[0] == pytest.approx(2.0)
