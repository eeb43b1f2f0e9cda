"""Batches, compilation and the two back ends."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmbd as mb
from jaxmbd.kernel import machine
from jaxmbd.solve.request import plan
from models import ball_in_bore, pendulum, reference_slider_crank

STIFFNESS = "wristpin.normal.stiffness"
TIMES = np.linspace(0, 0.024, 51)


@contextlib.contextmanager
def no_compilation():
    events = []

    def listen(event, duration, **_):
        if "compile" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert events == []


@pytest.mark.parametrize("step", [1e-6, None])
def test_chaotic_run_in_a_batch_equals_the_same_run_alone_bit_for_bit(step, monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 3)
    model = reference_slider_crank("flores_lugre")

    def simulate(stiffness, speed):
        return mb.simulate(
            model.replace({STIFFNESS: stiffness, "motor.speed": speed}), TIMES, step=step
        )

    stiffnesses, speeds = np.geomspace(1e9, 1e11, 19), np.linspace(600, 200, 19)
    batch = jax.vmap(simulate)(stiffnesses, speeds)
    for i in range(19):
        alone = simulate(stiffnesses[i], speeds[i])
        np.testing.assert_array_equal(batch["slider.x"][i], alone["slider.x"])
        assert batch.peak("motor.torque")[i] == alone.peak("motor.torque")
        assert batch.stats.newton_iterations[i] == alone.stats.newton_iterations


def test_gradient_in_a_batch_equals_the_same_gradient_alone():
    def peak(stiffness):
        model = mb.mechanisms.slider_crank().replace({STIFFNESS: stiffness})
        return mb.simulate(model, TIMES).peak("wristpin.normal_force")

    stiffnesses = np.geomspace(1e8, 1e11, 5)
    alone = [jax.grad(peak)(stiffness) for stiffness in stiffnesses]
    np.testing.assert_allclose(
        jax.grad(lambda k: jax.vmap(peak)(k).sum())(stiffnesses), alone, rtol=1e-12
    )


def test_new_numbers_do_not_recompile():
    def peak(scale):
        model = mb.mechanisms.slider_crank(speed=60 * scale, rod_length=0.12 * scale)
        model = model.replace({STIFFNESS: int(1e9) * scale, "gravity": (0, -scale)})
        options = {"method": mb.GeneralisedAlpha(0.9 / scale), "max_steps": 10**6 * scale}
        return mb.simulate(model, TIMES * scale, step=1e-5 * scale, **options)["slider.ax"]

    first = peak(1)
    with no_compilation():
        second = peak(1.1)
    assert not np.array_equal(first, second)


AMPLITUDE = np.array([1.0])


def test_equal_function_does_not_recompile_and_a_changed_global_is_seen(monkeypatch):
    def angle():
        motor = mb.Motor("ground", "bar.start", angle=lambda t: jnp.sum(AMPLITUDE * jnp.sin(t)))
        return np.asarray(mb.simulate(pendulum(motor=motor), TIMES, step=1e-4)["bar.angle"])

    np.testing.assert_allclose(angle(), np.sin(TIMES), atol=1e-12)
    monkeypatch.setitem(globals(), "AMPLITUDE", np.array([3.0]))
    jaxprs = plan._cache_size()
    np.testing.assert_allclose(angle(), 3 * np.sin(TIMES), atol=1e-12)
    assert plan._cache_size() == jaxprs


def test_xla_gives_the_native_values_and_gradients():
    def measure(stiffness, backend):
        model = mb.mechanisms.slider_crank().replace({STIFFNESS: stiffness})
        run = mb.simulate(model, TIMES / 8, backend=backend)
        assert run.stats.backend == backend
        return run["slider.ax"].sum() + run.peak("wristpin.friction_force")

    native, xla = (
        jax.vmap(jax.value_and_grad(measure), (0, None))(np.array([1e9, 3e9]), backend)
        for backend in ("native", "xla")
    )
    np.testing.assert_allclose(xla, native, rtol=1e-7)


def test_law_that_the_kernel_lacks_runs_on_xla_with_a_warning():
    model = ball_in_bore(lambda depth, speed: 1.4e8 * jnp.sort(jnp.stack([depth, 1.0]))[0])
    with pytest.raises(mb.ModelError, match="'sort'"):
        mb.simulate(model, [0, 2e-4], backend="native")
    with pytest.warns(UserWarning, match="'sort'"):
        run = mb.simulate(model, [0, 2e-4])
    assert run.stats.backend == "xla"
    assert run.peak("wall.penetration") == pytest.approx(np.sqrt(0.14 / 1.4e8), rel=1e-4)
