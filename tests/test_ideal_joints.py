"""Planar mechanisms with ideal joints, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ellipj, ellipk

import jaxmbd as mb
from models import GRAVITY, four_bar, ideal_slider_crank, pendulum

SECOND = np.linspace(0, 1, 11)


def swing(times, amplitude=np.pi / 2, frequency=(3 * GRAVITY / (2 * 0.5)) ** 0.5):
    """The exact angle of a pendulum released from rest."""
    k = np.sin(amplitude / 2)
    return 2 * np.arcsin(k * ellipj(ellipk(k**2) - frequency * times, k**2)[0]) - np.pi / 2


def point(run, frame, prefix=""):
    return run[f"{frame}.{prefix}x"] + 1j * run[f"{frame}.{prefix}y"]


@pytest.mark.parametrize("method", [mb.GeneralisedAlpha(), mb.HHT(), mb.Newmark()], ids=repr)
def test_pendulum_converges_at_second_order(method):
    runs = [mb.simulate(pendulum(), SECOND, step=h, method=method) for h in (4e-3, 2e-3, 1e-3)]
    errors = np.array([np.abs(run["bar.angle"] - swing(SECOND)).max() for run in runs])
    np.testing.assert_allclose(errors[:-1] / errors[1:], 4, rtol=0.02)


def test_second_order_survives_steps_of_changing_length():
    def error(count):
        times = np.cumsum([0, *np.resize([1.0, 2.0, 2.0, 1.0, 0.7], count)]) / count
        run = mb.simulate(pendulum(), times, step=1.0, method=mb.GeneralisedAlpha(0.3))
        return np.abs(run["bar.angle"] - swing(times)).max()

    assert error(500) / error(1000) == pytest.approx(4, rel=0.03)


def test_tighter_tolerance_gives_a_smaller_error():
    default, tight = (mb.simulate(pendulum(), SECOND, tolerance=x) for x in (None, 1e-10))
    np.testing.assert_allclose(default["bar.angle"], swing(SECOND), atol=2e-4)
    np.testing.assert_allclose(tight["bar.angle"], swing(SECOND), atol=2e-6)


def test_constraints_hold_for_positions_and_velocities_at_a_coarse_step():
    run = mb.simulate(pendulum(), SECOND, step=0.02)
    assert np.abs(point(run, "bar.start")).max() < 1e-12
    assert np.abs(point(run, "bar.start", "v")).max() < 1e-10


def test_output_times_a_rounding_error_apart_do_no_harm():
    times = np.union1d(np.linspace(0, 1, 31), np.arange(0, 1, 0.1) + 1e-15)
    run = mb.simulate(pendulum(), times, step=1e-4)
    np.testing.assert_allclose(run["bar.alpha_z"], -3 * GRAVITY * np.cos(swing(times)), atol=1e-4)


def test_single_output_time_gives_the_assembled_start():
    run = mb.simulate(pendulum(), [0.0])
    np.testing.assert_allclose(run["bar.end.ay"], [-1.5 * GRAVITY])


def test_point_mass_on_a_massless_arm():
    model = pendulum().replace({"bar.inertia": 1e-15, "bar.centre_of_mass": (0.5, 0)})
    run = mb.simulate(model, SECOND, step=1e-4)
    expected = swing(SECOND, frequency=np.sqrt(GRAVITY / 0.5))
    np.testing.assert_allclose(run["bar.angle"], expected, atol=1e-6)


def test_two_welded_halves_swing_like_one_bar():
    model = mb.Model.planar(
        gravity=(0, -GRAVITY),
        inner=mb.Bar(length=0.25, mass=1.0),
        outer=mb.Bar(length=0.25, mass=1.0, angle=2.5),
        pivot=mb.Revolute("ground", "inner.start"),
        weld=mb.Weld("inner.end", "outer.start"),
        repeated=mb.Revolute("inner.end", "outer.start"),
    )
    run = mb.simulate(model.replace({"outer.angle": 0.0}), SECOND, step=1e-4)
    np.testing.assert_allclose(run["outer.angle"], swing(SECOND), atol=1e-6)
    run = mb.simulate(model, SECOND, step=1e-4)
    np.testing.assert_allclose(run["outer.angle"], swing(SECOND), atol=1e-6)


def test_ideal_slider_crank_kinematics_and_torque():
    speed, crank, rod = 5000 * np.pi / 30, 0.05, 0.12
    times = np.linspace(0, 0.024, 2001)
    model = ideal_slider_crank(speed=speed, gravity=None)
    run = mb.simulate(model, times, step=1e-6, peaks=["slider.ax"])
    turn = speed * times
    expected = crank * np.cos(turn) + np.sqrt(rod**2 - (crank * np.sin(turn)) ** 2)
    np.testing.assert_allclose(run["slider.x"], expected, atol=1e-13)
    np.testing.assert_allclose(run["crank.angle"], turn, atol=1e-11)
    assert run.peak("slider.ax") == pytest.approx(crank * speed**2 * (1 + crank / rod), rel=1e-5)
    assert run.peak("motor.torque") == pytest.approx(138.56, rel=1e-3)


def test_motor_starts_from_the_placed_angle_at_the_first_time():
    model = pendulum(0.3, motor=mb.Motor("ground", "bar.start", speed=-2.0))
    run = mb.simulate(model, 1.7e9 + np.arange(5.0), step=1e-3)
    angle = 0.3 - 2 * np.arange(5)
    np.testing.assert_allclose(run["bar.angle"], angle, atol=1e-12)
    np.testing.assert_allclose(run["motor.torque"], 2 * GRAVITY * 0.25 * np.cos(angle), atol=1e-5)


def test_motor_follows_a_function_of_time():
    model = pendulum(motor=mb.Motor("ground", "bar.start", angle=lambda t: 2 + jnp.sin(3 * t)))
    run = mb.simulate(model, 1 + SECOND)
    angle = 2 + np.sin(3 * (1 + SECOND))
    torque = 2 * 0.5**2 / 3 * -9 * (angle - 2) + 2 * GRAVITY * 0.25 * np.cos(angle)
    np.testing.assert_allclose(run["bar.angle"], angle, atol=1e-12)
    np.testing.assert_allclose(run["motor.torque"], torque, atol=5e-3)


def test_peak_does_not_overshoot_at_a_jump():
    model = pendulum(
        motor=mb.Motor("ground", "bar.start", speed=0.0),
        load=mb.Force("bar.end", lambda t: (0, jnp.where(t > 0.33, -100, -98))),
    )
    run = mb.simulate(model, SECOND, step=0.01)
    assert run.peak("motor.torque") == pytest.approx(50 + 2 * GRAVITY * 0.25)


def test_block_on_an_incline_with_a_growing_force():
    slope = 0.4
    model = mb.Model.planar(
        gravity=(0, -GRAVITY),
        ground={"ramp": mb.Marker(at=(1, 2), angle=slope)},
        block=mb.RigidBody(
            mass=3.0, inertia=0.1, at=(1, 2), centre_of_mass=(0.1, 0.2), angle=slope
        ),
        slide=mb.Prismatic("ground.ramp", "block"),
        push=mb.Force("block", lambda t: (6 * t, 0)),
    )
    run = mb.simulate(model, SECOND, step=1e-4)
    travel = np.cos(slope) * SECOND**3 / 3 - GRAVITY * np.sin(slope) * SECOND**2 / 2
    np.testing.assert_allclose(point(run, "block"), 1 + 2j + travel * np.exp(1j * slope), atol=1e-7)


def test_bead_slides_outwards_along_a_turning_arm():
    model = mb.Model.planar(
        arm=mb.Bar(length=1.0, mass=1.0),
        bead=mb.RigidBody(mass=0.1, inertia=1e-4, at=(0.2, 0)),
        hub=mb.Revolute("ground", "arm.start"),
        motor=mb.Motor("ground", "arm.start", speed=2.0),
        slide=mb.Prismatic("arm.start", "bead"),
    )
    run = mb.simulate(model, SECOND, step=1e-4)
    radius, outwards = 0.2 * np.cosh(2 * SECOND), 0.4 * np.sinh(2 * SECOND)
    np.testing.assert_allclose(point(run, "bead"), radius * np.exp(2j * SECOND), atol=1e-7)
    np.testing.assert_allclose(run["motor.torque"], 0.1 * 4 * radius * outwards, atol=1e-4)


def test_thrown_body_turns_about_its_centre_of_mass():
    body = mb.RigidBody(
        mass=2.0, inertia=0.3, centre_of_mass=(0.5, 0), velocity=(1, 2), angular_velocity=3.0
    )
    run = mb.simulate(mb.Model.planar(gravity=(0, -GRAVITY), body=body), SECOND)
    centre = 0.5 + (1 + 3.5j) * SECOND - 0.5j * GRAVITY * SECOND**2
    np.testing.assert_allclose(point(run, "body"), centre - 0.5 * np.exp(3j * SECOND), atol=1e-11)
    np.testing.assert_allclose(point(run, "body", "a"), 4.5 * np.exp(3j * SECOND) - 1j * GRAVITY)


@pytest.mark.parametrize("seed", range(5))
def test_four_bar_closes_keeps_its_crank_angle_and_conserves_energy(seed):
    lengths = np.array([0.1, 0.35, 0.25]) * np.random.default_rng(seed).uniform(0.93, 1.07, 3)
    model = four_bar(lengths)
    run = mb.simulate(model, SECOND, step=1e-4)
    assert run["crank.angle"][0] == pytest.approx(1.0, abs=1e-12)
    diagonal = lengths[0] * np.exp(1j) - 0.3
    cosine = (abs(diagonal) ** 2 + lengths[2] ** 2 - lengths[1] ** 2) / (
        2 * abs(diagonal) * lengths[2]
    )
    assert run["rocker.angle"][0] == pytest.approx(np.angle(diagonal) - np.arccos(cosine))

    energy = 0
    for name, length in zip(("crank", "coupler", "rocker"), lengths, strict=True):
        height = (run[f"{name}.start.y"] + run[f"{name}.end.y"]) / 2
        speed = abs(point(run, f"{name}.start", "v") + point(run, f"{name}.end", "v")) / 2
        spin = length * run[f"{name}.wz"]
        energy += model[f"{name}.mass"] * (GRAVITY * height + speed**2 / 2 + spin**2 / 24)
    np.testing.assert_allclose(energy, energy[0], rtol=1e-5)


def test_given_velocity_is_kept_and_the_rest_are_solved_for():
    run = mb.simulate(four_bar().replace({"rocker.angular_velocity": 2.0}), SECOND, step=1e-3)
    assert run["rocker.wz"][0] == pytest.approx(2.0)
    crank, coupler, rocker = (run[f"{name}.angle"][0] for name in ("crank", "coupler", "rocker"))
    ratio = 0.25 * np.sin(rocker - coupler) / (0.1 * np.sin(crank - coupler))
    assert run["crank.wz"][0] == pytest.approx(2 * ratio)


@pytest.mark.parametrize(
    "method", [mb.BDF(), mb.BDF(2), mb.GeneralisedAlpha(), mb.HHT(), mb.Newmark()], ids=repr
)
def test_every_method_follows_the_pendulum_under_error_control(method):
    times = np.linspace(0, 2, 21)
    np.testing.assert_allclose(
        mb.simulate(pendulum(), times, method=method)["bar.angle"], swing(times), atol=1e-3
    )


def test_baumgarte_holds_the_joint_more_tightly_as_its_gains_rise():
    times = np.linspace(0, 2, 21)
    runs = [
        mb.simulate(pendulum(), times, step=1e-3, constraints=mb.Baumgarte(gain, gain))
        for gain in (0, 50, 500)
    ]
    gaps = [np.abs(point(run, "bar.start")).max() for run in runs]
    assert gaps[0] > 5 * gaps[1] > 25 * gaps[2] > 0
    np.testing.assert_allclose(runs[2]["bar.angle"], swing(times), atol=1e-3)
