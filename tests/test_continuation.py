"""Runs that start where another ended."""

import jax
import numpy as np
import pytest

import jaxmbd as mb
from models import pendulum

TIMES = np.linspace(0, 0.1, 201)
FIRST, SECOND = TIMES[:101], TIMES[100:]


@pytest.mark.parametrize("step", [None, 1e-5])
def test_two_halves_equal_the_whole_run(step):
    model = mb.mechanisms.slider_crank()
    whole, first = (mb.simulate(model, times, step=step) for times in (TIMES, FIRST))
    second = mb.simulate(model, SECOND, step=step, start=first.final)
    assert first.stats.steps + second.stats.steps == whole.stats.steps
    assert first.final["wristpin.friction_force"] == pytest.approx(
        whole["wristpin.friction_force"][100]
    )
    for signal in ("slider.ax", "wristpin.friction_force", "motor.torque"):
        size = np.abs(whole[signal]).max()
        np.testing.assert_allclose(second[signal], whole[signal][100:], atol=1e-9 * size)


def test_gradient_flows_through_the_join():
    def angle(length, is_split):
        model = pendulum().replace({"bar.length": length})
        start = mb.simulate(model, 10 * FIRST).final if is_split else None
        return mb.simulate(model, 10 * (SECOND if is_split else TIMES), start=start)["bar.angle"][
            -1
        ]

    assert jax.grad(angle)(0.5, True) == pytest.approx(float(jax.grad(angle)(0.5, False)), rel=1e-4)


def test_changed_model_takes_up_the_angle_and_the_law_state():
    model = mb.mechanisms.slider_crank()
    first = mb.simulate(model, FIRST)
    loaded = mb.mechanisms.slider_crank(load=mb.Force("slider", (5, 0)))
    second = mb.simulate(loaded, SECOND, start=first.final)
    friction = "wristpin.friction_force"
    assert second[friction][0] == pytest.approx(float(first[friction][-1]), rel=1e-6)
    faster = mb.simulate(model.replace({"motor.speed": 70}), SECOND, start=first.final)
    np.testing.assert_allclose(faster["crank.angle"], 62.8 * 0.05 + 70 * (SECOND - 0.05))


def test_start_that_does_not_fit_is_refused():
    run = mb.simulate(pendulum(), FIRST)
    with pytest.raises(mb.ModelError, match=r"time of `start`, 0\.05 s, but times\[0\] is 0\.0505"):
        mb.simulate(pendulum(), SECOND[1:], start=run.final)
    with pytest.raises(
        mb.ModelError, match="with the bodies bar, but this is a planar model with crank"
    ):
        mb.simulate(mb.mechanisms.slider_crank(), SECOND, start=run.final)
    with pytest.raises(mb.ModelError, match=r"run\.final or an equilibrium, not Run"):
        mb.simulate(pendulum(), SECOND, start=run)
    failed = mb.simulate(pendulum(), FIRST, max_steps=5, throw=False)
    with pytest.raises(mb.ModelError, match="state of a failed run"):
        mb.simulate(pendulum(), SECOND, start=failed.final)


def test_parameter_of_the_second_leg_has_its_gradient_at_its_old_value():
    def pushed(force):
        return mb.Model.planar(
            puck=mb.RigidBody(mass=1, inertia=1), push=mb.Force("puck", (force, 0))
        )

    start = mb.simulate(pushed(1.0), [0, 100]).final
    slope = jax.grad(
        lambda force: mb.simulate(pushed(force), [100, 101], start=start)["puck.x"][-1]
    )
    assert slope(1.0) == pytest.approx(0.5, rel=1e-6)


def test_legs_chain_in_a_scan_from_a_run_of_no_length():
    def leg(state, times):
        return mb.simulate(pendulum(), times, start=state).final, None

    final, _ = jax.lax.scan(
        leg, mb.simulate(pendulum(), [0.0]).final, np.array([[0, 0.5], [0.5, 1]])
    )
    assert final["bar.angle"] == pytest.approx(
        float(mb.simulate(pendulum(), [0, 1])["bar.angle"][-1]), abs=1e-5
    )
