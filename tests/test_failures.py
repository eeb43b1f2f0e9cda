"""Runs that cannot start or cannot finish."""

import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmbd as mb
from models import STEEL, ball_in_bore, four_bar, pendulum, reference_slider_crank

TIMES = np.linspace(0, 1, 11)


def spoilt_after(limit):
    return pendulum(wind=mb.Force("bar.end", lambda t: (jnp.sqrt(jnp.array([limit]) - t)[0], 0)))


def test_loop_that_cannot_close_names_a_joint_of_it():
    with pytest.raises(mb.ModelError, match=r"loop does not close, and [abcd] stays open"):
        mb.simulate(four_bar(base=0.9), TIMES, step=1e-4)


def test_loop_through_a_loose_joint_that_cannot_close():
    model = mb.mechanisms.slider_crank(rod_length=0.03).replace({"crank.angle": np.pi / 2})
    with pytest.raises(mb.ModelError, match=r"loop does not close, and (wrist|crank)pin"):
        mb.simulate(model, TIMES)


def test_velocity_that_contradicts_the_motor_names_the_body():
    model = pendulum(motor=mb.Motor("ground", "bar.start", speed=3.0))
    with pytest.raises(mb.ModelError, match="velocity given to bar is 2 "):
        mb.simulate(model.replace({"bar.angular_velocity": 1.0}), TIMES)


@pytest.mark.parametrize("step", [1e-3, None])
def test_motor_that_drives_a_rocker_past_its_limit_stops_at_that_time(step):
    model = four_bar((0.2, 0.2, 0.2), motor=mb.Motor("ground", "crank.start", speed=1.0))
    limit = np.arccos((0.2**2 + 0.3**2 - 0.4**2) / (2 * 0.2 * 0.3)) - 1
    with pytest.raises(mb.SimulationError, match=rf"At t = {str(limit)[:5]}.* locks"):
        mb.simulate(model, TIMES, step=step)


def test_nan_from_a_load_is_reported_with_its_time_and_name():
    with pytest.raises(mb.SimulationError, match=r"At t = 0\.45 s, wind gave a value that is NaN"):
        mb.simulate(spoilt_after(0.45), TIMES)
    with pytest.raises(mb.SimulationError, match=r"At t = 0 s, wind gave a value that is NaN"):
        mb.simulate(spoilt_after(-1.0), TIMES)


def test_nan_from_a_contact_law_is_not_taken_for_free_flight():
    model = ball_in_bore(lambda depth, speed: 1e8 * depth * jnp.sqrt(1 - depth / 1e-5))
    with pytest.raises(mb.SimulationError, match="wall gave a value that is NaN"):
        mb.simulate(model, [0, 1e-3], step=1e-7)


def test_without_throwing_later_values_are_nan_and_nothing_is_logged(caplog):
    run = mb.simulate(spoilt_after(0.45), TIMES, throw=False)
    assert not run.ok
    assert run.status == mb.Status.NOT_FINITE
    assert "wind" in run.message
    for name in ("bar.angle", "bar.z", "ground.x"):
        np.testing.assert_array_equal(np.isnan(run[name]), TIMES > 0.45)
    assert not caplog.records


def test_max_steps_bounds_a_run():
    with pytest.raises(mb.SimulationError, match="max_steps = 50"):
        mb.simulate(pendulum(), TIMES, max_steps=50)
    with pytest.raises(mb.SimulationError, match=r"At t = 0 s.*max_steps"):
        mb.simulate(pendulum(), TIMES, step=1e-12)
    assert mb.simulate(pendulum(), TIMES, step=0.01, max_steps=100).stats.steps == 100


def test_step_that_fails_in_newton_is_subdivided():
    run = mb.simulate(reference_slider_crank("gentle"), [0, 0.2], step=2e-5, max_iterations=1)
    assert run.stats.rejected_steps > 0
    assert 10_000 < run.stats.steps < 11_000


@pytest.mark.parametrize("step", [1e-3, 1e-4, 1e-5])
def test_fixed_step_too_coarse_for_an_impact_is_reported_with_one_that_serves(step):
    model, times = reference_slider_crank("flores"), [0, 1e-3]
    with pytest.raises(mb.SimulationError, match="impact in wristpin passed in too few") as error:
        mb.simulate(model, times, step=step)
    assert np.isnan(mb.simulate(model, times, step=step, throw=False).peak("motor.torque"))
    advised = float(str(error.value).rpartition("step=")[2].rstrip("."))
    peak = mb.simulate(model, times, step=advised).peak("wristpin.normal_force")
    assert peak == pytest.approx(43111.086, rel=0.02)


def test_drive_whose_speed_jumps_is_refused_rather_than_given_a_peak():
    motor = mb.Motor("ground", "bar.start", angle=lambda t: jnp.minimum(t, 0.55))
    with pytest.raises(mb.SimulationError, match=r"At t = 0\.55 s.*drive that jumps"):
        mb.simulate(pendulum(motor=motor), TIMES)


def test_diverging_run_in_a_batch_is_flagged_and_spares_the_others():
    def simulate(gain):
        thrust = mb.Force("bob", lambda t, at, velocity: gain * velocity * abs(velocity))
        bob = mb.RigidBody(mass=1, inertia=1, velocity=(1, 0))
        return mb.simulate(mb.Model.planar(bob=bob, thrust=thrust), TIMES, peaks="bob.vx")

    runs = jax.vmap(simulate)(np.array([0.5, 4.0, -1.0]))  # the speed is 1 / (1 - gain t)
    np.testing.assert_array_equal(runs.ok, [True, False, True])
    np.testing.assert_allclose(runs.peak("bob.vx"), [2, np.nan, 1], rtol=1e-5)
    np.testing.assert_array_equal(runs["bob.x"][2], simulate(jnp.array(-1.0))["bob.x"])


def test_ctrl_c_stops_a_long_run(request):
    # A process that was started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    mb.simulate(pendulum(), TIMES, step=1e-3)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        mb.simulate(pendulum(), TIMES * 1e3, step=1e-6, max_steps=10**9)
    assert mb.simulate(pendulum(), TIMES, step=1e-3).ok


def test_newton_does_not_accept_a_far_off_root():
    """With several loose joints and much friction, such roots exist, and they wreck the run."""

    def largest_depth(speed):
        law, friction = mb.HuntCrossley(STEEL, 0.2), mb.LuGre(0.15, 0.1, 1e-3, damping=300)
        model = four_bar(motor=mb.Motor("ground", "crank.start", speed=speed))
        loose = {
            n: mb.ClearanceRevolute(*model[n].ends(), 0.01, 1e-4, law, friction) for n in "bcd"
        }
        run = mb.simulate(model.replace(loose), [0, 0.02], step=3e-6, throw=False)
        return run.peak("c.penetration")

    assert np.all(jax.vmap(largest_depth)(np.linspace(200, 500, 16)) < 1e-3)


def test_invalid_number_in_a_batch_voids_only_its_own_run(caplog):
    def peak(mass):
        run = mb.simulate(mb.mechanisms.slider_crank().replace({"rod.mass": mass}), TIMES / 50)
        return run.peak("wristpin.normal_force"), run

    masses = np.array([0.21, -0.21, np.nan, 0.3])
    (peaks, runs), gradients = jax.vmap(jax.value_and_grad(peak, has_aux=True))(masses)
    np.testing.assert_array_equal(runs.status, np.array([0, 1, 1, 0]) * mb.Status.INVALID_NUMBER)
    for values in (peaks, gradients, runs["wristpin.normal_force"][:, 0]):
        np.testing.assert_array_equal(np.isfinite(values), runs.ok)
    assert peaks[3] == peak(0.3)[0]
    (record,) = caplog.records
    assert "2 of 4 runs failed. Run 1: rod.mass must be positive." in record.getMessage()


def test_traced_times_and_step_are_checked_too():
    simulate = jax.jit(lambda times, step: mb.simulate(pendulum(), times, step=step, throw=False))
    assert "times must be finite and increasing" in simulate(TIMES[::-1], 1e-3).message
    assert "step must be positive" in simulate(TIMES, -1e-3).message


def test_model_spoilt_by_an_optimiser_is_refused_with_its_number():
    spoilt = jax.tree.map(lambda leaf: leaf - 1, pendulum())
    with pytest.raises(mb.ModelError, match=r"bar\.length is -0\.5 m, but it must be positive"):
        mb.simulate(spoilt, TIMES)
