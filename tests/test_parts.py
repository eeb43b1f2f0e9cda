"""Spatial joints, springs, drives and time signals, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

import jaxmbd as mb
from models import GRAVITY, pendulum

TIMES = np.linspace(0, 2, 41)


def block(**parts):
    """2 kg on a level rail."""
    body = mb.RigidBody(mass=2.0, inertia=1.0)
    return mb.Model.planar(block=body, rail=mb.Prismatic("ground", "block"), **parts)


def wheel(space=mb.Model.planar, **parts):
    body = mb.RigidBody(mass=1.0, inertia=0.5 if space == mb.Model.planar else (0.3, 0.3, 0.5))
    return space(wheel=body, axle=mb.Revolute("ground", "wheel"), **parts)


def damped_release(rate, ratio, times=TIMES):
    damped = rate * np.sqrt(1 - ratio**2)
    wave = np.cos(damped * times) + ratio * rate / damped * np.sin(damped * times)
    return np.exp(-ratio * rate * times) * wave


def test_conical_pendulum_on_a_ball_joint_circles_steadily():
    lean = 0.6
    rate = np.sqrt(1.5 * GRAVITY / (0.5 * np.cos(lean)))
    model = mb.Model.spatial(
        gravity=(0, 0, -GRAVITY),
        bar=mb.Bar(
            length=0.5,
            mass=2.0,
            inertia=(1e-9, 2 * 0.5**2 / 12, 2 * 0.5**2 / 12),
            rotation=Rotation.from_euler("y", np.pi / 2 - lean).as_matrix(),
            angular_velocity=(0, 0, rate),
        ),
        ball=mb.Spherical("ground", "bar.start"),
    )
    run = mb.simulate(model, TIMES)
    radius = 0.5 * np.sin(lean)
    np.testing.assert_allclose(run["bar.end.y"], radius * np.sin(rate * TIMES), atol=1e-5)
    np.testing.assert_allclose(
        run["ball.force"], np.hypot(rate**2 * radius, 2 * GRAVITY), rtol=1e-5
    )
    np.testing.assert_allclose(run["ball.torque"], 0, atol=1e-12)


def test_universal_joint_gives_the_cardan_speed_ratio():
    bend = 0.5
    bent = Rotation.from_euler("y", bend).as_matrix()
    model = mb.Model.spatial(
        ground={"bent": mb.Marker(rotation=bent)},
        driver=mb.RigidBody(mass=1, inertia=(1, 1, 1)),
        driven=mb.RigidBody(mass=1, inertia=(1, 1, 1), rotation=bent),
        first=mb.Revolute("ground", "driver"),
        motor=mb.Motor("ground", "driver", speed=3.0),
        cross=mb.Universal("driver", "driven"),
        second=mb.Cylindrical("ground.bent", "driven"),
    )
    ratio = np.cos(bend) / (1 - np.sin(bend) ** 2 * np.cos(3 * TIMES) ** 2)
    run = mb.simulate(model, TIMES)
    np.testing.assert_allclose(run["driven.wz"] / np.cos(bend), 3 * ratio, rtol=1e-8)
    assert [finding.kind for finding in run.diagnose().findings] == ["redundancy"]


def test_cylindrical_joint_slides_and_turns_and_carries_the_rest():
    model = mb.Model.spatial(
        gravity=(0, -3, -4),
        sleeve=mb.RigidBody(mass=2, inertia=(1, 1, 0.5)),
        shaft=mb.Cylindrical("ground", "sleeve"),
        twist=mb.Torque("sleeve", (0.7, 0, 1.5)),
    )
    run = mb.simulate(model, TIMES)
    np.testing.assert_allclose(
        [run["sleeve.z"], run["sleeve.wz"]], [-2 * TIMES**2, 3 * TIMES], atol=1e-6
    )
    reactions = [run[f"shaft.{name}"][-1] for name in ("fx", "fy", "fz", "tx", "ty", "tz")]
    np.testing.assert_allclose(reactions, [0, 6, 0, -0.7, 0, 0], atol=1e-7)


def test_bob_on_a_distance_joint_pulls_three_times_its_weight_at_the_bottom():
    model = mb.Model.planar(
        gravity=(0, -GRAVITY),
        bob=mb.RigidBody(mass=2, inertia=1e-3, at=(0.9, 0)),
        cord=mb.Distance("ground", "bob", length=1.0),
    )
    run = mb.simulate(model, TIMES, peaks="cord.tension")
    np.testing.assert_allclose(run["cord.tension"], -6 * GRAVITY * run["bob.y"], atol=1e-3)
    assert run.peak("cord.tension") == pytest.approx(6 * GRAVITY, rel=1e-4)


def test_weld_carries_a_cantilevers_weight_and_moment():
    run = mb.simulate(pendulum().replace({"pivot": mb.Weld("ground", "bar.start")}), TIMES)
    np.testing.assert_allclose(run["pivot.fy"], 2 * GRAVITY)
    np.testing.assert_allclose(run["pivot.tz"], 2 * GRAVITY * 0.25)


def test_spring_and_damper_give_a_damped_vibration():
    model = block(
        ground={"wall": mb.Marker(at=(-1, 0))},
        spring=mb.Spring("ground.wall", "block", stiffness=200, rest_length=0.9, damping=1),
        damper=mb.Damper("ground.wall", "block", damping=3),
    )
    run = mb.simulate(model, TIMES)
    np.testing.assert_allclose(run["spring.length"], 0.9 + 0.1 * damped_release(10, 0.1), atol=1e-6)
    np.testing.assert_allclose(run["damper.tension"], 3 * run["block.vx"], atol=1e-12)


@pytest.mark.parametrize("space", [mb.Model.planar, mb.Model.spatial])
def test_torsion_spring_winds_through_several_turns(space):
    coil = mb.TorsionSpring("ground", "wheel", stiffness=8, rest_angle=15, damping=0.4)
    run = mb.simulate(wheel(space, coil=coil), TIMES)
    expected = 8 * 15 * damped_release(4, 0.1)
    np.testing.assert_allclose(run["coil.torque"] + 0.4 * run["wheel.wz"], expected, atol=2e-3)


def test_bushing_vibrates_along_and_about_the_axes_of_its_base():
    turn = Rotation.from_rotvec([0.3, -1.0, 0.6])
    model = mb.Model.spatial(
        ground={"mount": mb.Marker(rotation=turn.as_matrix())},
        body=mb.RigidBody(
            mass=2,
            inertia=(0.5, 0.6, 0.7),
            at=turn.apply([0, 0.1, 0]),
            rotation=(turn * Rotation.from_rotvec([1.2, 0, 0])).as_matrix(),
        ),
        mount=mb.Bushing("ground.mount", "body", (1, 200, 3), 4, (8, 50, 60), (0.4, 0, 0)),
    )
    run = mb.simulate(model, TIMES)
    shift = turn.inv().apply(np.stack([run[f"body.{axis}"] for axis in "xyz"], 1))
    twist = (turn.inv() * Rotation.from_matrix(np.array(run["body.rotation"]))).as_rotvec()
    np.testing.assert_allclose(shift, np.outer(0.1 * damped_release(10, 0.1), [0, 1, 0]), atol=1e-5)
    np.testing.assert_allclose(twist, np.outer(1.2 * damped_release(4, 0.1), [1, 0, 0]), atol=1e-5)


def test_motor_with_a_falling_torque_curve_runs_up_exponentially():
    motor = mb.Motor("ground", "wheel", torque=lambda t, angle, speed: 2 * (10 - speed))
    run = mb.simulate(wheel(motor=motor), TIMES)
    np.testing.assert_allclose(run["motor.torque"], 20 * np.exp(-4 * TIMES), atol=1e-4)


def test_motor_follows_a_ramp_of_speed_and_has_its_gradient():
    def simulate(duration):
        return mb.simulate(
            wheel(motor=mb.Motor("ground", "wheel", speed=mb.Ramp(0, 30, duration))), TIMES
        )

    run = simulate(0.77)
    np.testing.assert_allclose(run["motor.torque"], np.where(TIMES < 0.77, 15 / 0.77, 0), atol=1e-4)
    np.testing.assert_allclose(run["motor.tz"], run["motor.torque"])
    assert run.peak("motor.torque") == pytest.approx(15 / 0.77, rel=0.01)
    assert run["wheel.angle"][-1] == pytest.approx(30 * (2 - 0.77 / 2), rel=1e-6)
    assert jax.grad(lambda d: simulate(d)["wheel.angle"][-1])(0.77) == pytest.approx(-15, rel=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"step": 7e-4, "method": mb.Newmark()}], ids=["default", "fixed step"]
)
def test_torque_does_not_overshoot_at_the_corners_of_a_speed_profile(options):
    motor = mb.Motor("ground", "wheel", speed=lambda t: jnp.clip(40 * (t - 0.31), 5, 30))
    run = mb.simulate(wheel(motor=motor), TIMES, **options)
    assert run.peak("motor.torque") == pytest.approx(20, rel=0.01)
    np.testing.assert_allclose(
        run["motor.torque"], 20.0 * ((TIMES > 0.435) & (TIMES < 1.06)), atol=0.2
    )


def test_actuator_speed_may_depend_on_its_position():
    run = mb.simulate(block(ram=mb.Actuator("ground", "block", speed=lambda t, x: 1 - x)), TIMES)
    np.testing.assert_allclose(run["ram.force"], -2 * np.exp(-TIMES), atol=1e-5)


def test_actuator_follows_a_sine():
    wave = mb.Sine(amplitude=0.1, frequency=3, phase=0.5, mean=1)
    run = mb.simulate(block(ram=mb.Actuator("ground", "block", position=wave)), TIMES)
    expected = -2 * 0.1 * (6 * np.pi) ** 2 * np.sin(6 * np.pi * TIMES + 0.5)
    np.testing.assert_allclose(run["ram.force"], expected, atol=1e-3)


def test_ramp_that_gives_a_position_eases_in_and_out():
    run = mb.simulate(
        block(ram=mb.Actuator("ground", "block", position=mb.Ramp(0, 3, 1, 0.5))), TIMES
    )
    assert run["block.x"][-1] == pytest.approx(3)
    assert run.peak("ram.force") == pytest.approx(2 * 3 * 10 / np.sqrt(3), rel=1e-4)


def test_measured_angle_is_followed_as_a_spline_and_not_beyond_its_end():
    knots = np.sort([0, *np.random.default_rng(0).uniform(0, 2, 3000), 2])
    model = wheel(motor=mb.Motor("ground", "wheel", angle=mb.Table(knots, 9 + np.sin(3 * knots))))
    run = mb.simulate(model.replace({"wheel.angle": 9}), TIMES)
    spline = CubicSpline(knots, 9 + np.sin(3 * knots))
    np.testing.assert_allclose(run["wheel.angle"], spline(TIMES), atol=1e-8)
    np.testing.assert_allclose(run["motor.torque"], 0.5 * spline(TIMES, 2), atol=0.02)
    assert run.peak("motor.torque") == pytest.approx(4.5, rel=0.01)
    with pytest.raises(mb.SimulationError, match=r"At t = 2 s, motor gave a value that is NaN"):
        mb.simulate(model.replace({"wheel.angle": 9}), 1.5 * TIMES)


def test_brief_tabulated_pulse_is_not_stepped_over_and_its_values_have_gradients():
    def speed(peak):
        pulse = mb.Table([3.0, 3.0001, 3.0003], [(0, 0), (peak, 0), (0, 0)])
        return mb.simulate(block(hammer=mb.Force("block", pulse)), [0, 100])["block.vx"][-1]

    value, slope = jax.value_and_grad(speed)(1e4)
    np.testing.assert_allclose([value, slope], [0.75, 0.75e-4], rtol=1e-4)


def test_drag_gives_the_terminal_speed():
    drag = mb.Force("ball", lambda t, at, velocity: -0.5 * velocity * jnp.abs(velocity))
    model = mb.Model.planar(gravity=(0, -GRAVITY), ball=mb.RigidBody(mass=2, inertia=1), drag=drag)
    terminal = np.sqrt(4 * GRAVITY)
    expected = -terminal * np.tanh(GRAVITY * TIMES / terminal)
    np.testing.assert_allclose(mb.simulate(model, TIMES)["ball.vy"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (mb.Force("block", mb.Sine(1.0, 2.0)), "x.force must be 2 values in a planar model"),
        (mb.Force("block", mb.Sine((1, 2), 2, mean=(1, 2, 3))), "different shapes"),
        (mb.Force("block", lambda t, x: x), r"function of \(time\) or \(time, position, velocity"),
        (mb.Torque("block", (0, 0, 1)), "x.torque must be one number"),
        (
            mb.Torque("block", mb.Table([0, 1, 1], [0, 1, 2])),
            "x.torque.times .* must be increasing",
        ),
        (mb.Torque("block", mb.Table([0, 1], [0, np.nan])), "x.torque.values .* must be finite"),
        (mb.Torque("block", mb.Table([0, 1], [0, 1, 2])), "one value for each of its 2 times"),
        (mb.Actuator("ground", "block", speed=1, force=2), "give one of speed, position and force"),
        (mb.Spring("ground", "block", -1, 0), "x.stiffness is -1 N/m"),
        (mb.Bushing("ground", "block", (1, 2, 3)), "x.stiffness must be one number or 2 values"),
        (mb.Distance("ground", "block", 0), "x.length is 0 m"),
    ],
)
def test_bad_part_is_refused_by_name(part, message):
    with pytest.raises(mb.ModelError, match=message):
        block(x=part)
