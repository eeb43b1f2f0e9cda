"""Sliders, balls, pins and stops, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import jaxmbd as mb
from models import GRAVITY, STEEL

SPRING = mb.KelvinVoigt(1e7, 500)


def test_slider_strikes_its_guide_on_one_corner_as_a_rigid_impact_would():
    model = mb.Model.planar(
        slider=mb.RigidBody(mass=0.5, inertia=1e-3, velocity=(3, -0.2), angular_velocity=2.0),
        guide=mb.ClearancePrismatic("ground", "slider", 0.1, 0.05, 2e-5, mb.Restitution(1e13, 0.6)),
    )
    run = mb.simulate(model, [0, 1e-4])
    impulse = 1.6 * (0.2 + 2 * 0.05) / (1 / 0.5 + 0.05**2 / 1e-3)
    assert run["slider.vy"][-1] == pytest.approx(-0.2 + impulse / 0.5, abs=1e-4)
    assert run["slider.wz"][-1] == pytest.approx(2 - 0.05 * impulse / 1e-3, abs=5e-3)
    (impact,) = run.impacts("guide")
    assert (impact.site, impact.restitution) == (0, pytest.approx(0.6, rel=1e-3))


def test_cocked_slider_drags_on_two_opposite_corners():
    model = mb.Model.planar(
        slider=mb.RigidBody(mass=0.5, inertia=1e-3),
        guide=mb.ClearancePrismatic(
            "ground", "slider", 0.1, 0.05, 1e-5, SPRING, mb.LuGre(0.3, 0.2)
        ),
        ram=mb.Actuator("ground", "slider", speed=0.5),
        couple=mb.Torque("slider", 4.0),
    )
    final = mb.simulate(model, [0, 0.1]).final
    np.testing.assert_allclose(final["guide.normal_forces"], [40, 0, 0, 40], rtol=1e-3)
    assert final["ram.force"] == pytest.approx(0.2 * 80, rel=1e-3)
    assert final["guide.tilt"] == pytest.approx((1e-5 + 40 / 1e7) / 0.05, rel=1e-3)


def test_ball_strikes_its_socket_from_any_direction_with_the_hertz_force():
    def bounce(direction):
        ball = mb.RigidBody(mass=0.14, inertia=[5e-6] * 3, velocity=direction)
        socket = mb.ClearanceSpherical(
            "ground", "ball", 0.01, 1e-4, mb.Hertz(STEEL), mb.LuGre(0.2, 0.1)
        )
        return mb.simulate(mb.Model.spatial(ball=ball, socket=socket), [0, 2.5e-4])

    directions = np.random.default_rng(0).normal(size=(8, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    runs = jax.vmap(bounce)(directions)
    np.testing.assert_allclose(runs.peak("socket.normal_force"), 7480.1, rtol=1e-4)
    np.testing.assert_allclose(
        np.stack([runs[f"ball.v{x}"][:, -1] for x in "xyz"], 1), -directions, atol=1e-4
    )


def test_pin_under_an_overhung_load_tilts_on_to_both_ends_and_rests_on_its_shoulder():
    model = mb.Model.spatial(
        pin=mb.RigidBody(
            mass=1, inertia=(1e-3, 1e-3, 1e-4), markers={"tip": mb.Marker(at=(0, 0, 0.1))}
        ),
        bearing=mb.ClearanceCylindrical(
            "ground", "pin", 0.01, 5e-5, SPRING, mb.Coulomb(0.1), length=0.04, axial_clearance=2e-4
        ),
        load=mb.Force("pin.tip", (0, -100, 30)),
    )
    rest = mb.equilibrium(model)
    np.testing.assert_allclose(rest["bearing.normal_forces"], [200, 300, 0, 30], rtol=0.07)
    assert rest["bearing.ez"] == pytest.approx(2e-4 + 30 / 1e7, rel=1e-3)
    assert rest["pin.rotation"][1, 2] == pytest.approx(-(1e-4 + 500 / 1e7) / 0.04, rel=0.01)
    with pytest.raises(mb.ModelError, match="bearing: a pin that tilts needs a spatial model"):
        mb.simulate(
            mb.Model.planar(pin=mb.RigidBody(mass=1, inertia=1), bearing=model["bearing"]), [0, 1]
        )


def test_thrust_shoulder_brakes_a_spinning_pin():
    model = mb.Model.spatial(
        gravity=(0, 0, -GRAVITY),
        pin=mb.RigidBody(mass=1, inertia=(1e-3, 1e-3, 1e-4), angular_velocity=(0, 0, 100)),
        bearing=mb.ClearanceCylindrical(
            "ground", "pin", 0.01, 5e-5, SPRING, mb.Coulomb(0.1), length=0.04, axial_clearance=1e-6
        ),
    )
    assert mb.simulate(model, [0, 0.2])["pin.alpha_z"][-1] == pytest.approx(
        -0.1 * GRAVITY * 0.01 / 1e-4, rel=1e-3
    )


def test_two_equal_bodies_swap_speeds_at_a_stop_with_the_gradients_of_a_rigid_impact():
    def positions(start):
        model = mb.Model.planar(
            first=mb.RigidBody(mass=1, inertia=1, at=(start[0], 0), velocity=(start[1], 0)),
            second=mb.RigidBody(mass=1, inertia=1, at=(start[2], 0), velocity=(start[3], 0)),
            stop=mb.EndStops("first", "second", lower=0.2, normal=mb.Hertz(1e13)),
        )
        return mb.simulate(model, np.linspace(0, 1, 11))["second.x"][-1]

    value, gradient = jax.value_and_grad(positions)(jnp.array([0.0, 1.0, 0.53, -0.2]))
    assert value == pytest.approx(1.2, abs=1e-4)
    np.testing.assert_allclose(gradient, [1, 1, 0, 0], atol=1e-3)


def test_lever_bounces_between_its_angular_stops():
    law = mb.Restitution(1e12, 0.5)
    model = mb.Model.planar(
        lever=mb.Bar(length=0.3, mass=1.0, angular_velocity=4.0),
        pivot=mb.Revolute("ground", "lever.start"),
        stops=mb.AngularStops(
            "ground", "lever.start", lower=-0.2, upper=1.0, radius=0.1, normal=law
        ),
    )
    impacts = mb.simulate(model, [0, 1]).impacts("stops")
    np.testing.assert_allclose(impacts.time, [0.25, 0.85], atol=1e-3)
    np.testing.assert_allclose(impacts.speed, [0.4, 0.2], rtol=1e-3)
    np.testing.assert_array_equal(impacts.site, [1, 0])


def test_driven_shaft_lags_by_half_the_backlash_and_the_wind_up():
    model = mb.Model.planar(
        driver=mb.RigidBody(mass=1, inertia=1e-3),
        driven=mb.RigidBody(mass=1, inertia=1e-3),
        first=mb.Revolute("ground", "driver"),
        second=mb.Revolute("ground", "driven"),
        motor=mb.Motor("ground", "driver", speed=50.0),
        teeth=mb.Backlash(
            "driver", "driven", angle=0.02, radius=0.05, normal=mb.KelvinVoigt(1e7, 3000)
        ),
        load=mb.Torque("driven", -2.0),
    )
    run = mb.simulate(model, [0, 0.5])
    assert run["driven.wz"][0] == pytest.approx(50)
    assert run["driven.angle"][-1] == pytest.approx(25 - 0.01 - 2 / (1e7 * 0.05**2), abs=1e-8)
    assert run["motor.torque"][-1] == pytest.approx(2, rel=1e-5)


def test_block_on_two_corners_slides_down_a_slope():
    slope = 0.5
    up, law = (np.sin(slope), np.cos(slope)), mb.LuGre(0.3, 0.2)
    feet = {"front": mb.Marker(at=(0.1, -0.02)), "back": mb.Marker(at=(-0.1, -0.02))}
    model = mb.Model.planar(
        gravity=(0, -GRAVITY),
        block=mb.RigidBody(
            mass=2, inertia=0.01, at=0.0201 * np.array(up), angle=-slope, markers=feet
        ),
        **{name: mb.PlaneContact("ground", f"block.{name}", SPRING, law, up=up) for name in feet},
    )
    final = mb.simulate(model, [0, 0.5]).final
    downhill = GRAVITY * (np.sin(slope) - 0.2 * np.cos(slope))
    assert np.hypot(final["block.ax"], final["block.ay"]) == pytest.approx(downhill, rel=1e-4)
    assert final["front.normal_force"] / final["back.normal_force"] == pytest.approx(
        1.04 / 0.96, rel=1e-4
    )


def test_four_bar_follows_the_ideal_linkage_to_within_its_play():
    times = np.linspace(0, 0.2, 41)
    tip = mb.simulate(mb.mechanisms.four_bar(normal=mb.HuntCrossley(STEEL, 5)), times)
    pin = 0.04 * np.exp(62.8j * times)

    def rocker_angle(pin):
        return brentq(lambda angle: abs(0.18 + 0.13 * np.exp(1j * angle) - pin) - 0.15, 1, 3)

    np.testing.assert_allclose(tip["rocker.angle"], [*map(rocker_angle, pin)], atol=2 * 1e-4 / 0.13)


def test_press_loses_force_to_its_play():
    def force(clearance):
        press = mb.mechanisms.knuckle_press(radial_clearance=clearance)
        return mb.simulate(press, [0, 0.2 * np.pi]).peak("die.normal_force")

    tight, loose = jax.vmap(force)(np.array([1e-5, 2e-4]))
    # The two pins in line with the ram give up their clearances, out of the die's 2 mm.
    assert 0.85 * 5e7 * 2e-3 < tight < 5e7 * 2e-3
    assert tight - loose == pytest.approx(5e7 * 2 * 1.9e-4, rel=0.1)


def test_linkage_that_locks_fails_rather_than_drive_its_pin_through_the_bore():
    with pytest.raises(mb.SimulationError, match=r"wristpin penetrated by 0\.005"):
        mb.simulate(mb.mechanisms.four_bar(crank_length=0.12), np.linspace(0, 0.2, 41))
