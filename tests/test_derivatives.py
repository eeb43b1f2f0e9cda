"""Derivatives of runs, against differences and closed forms."""

import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxmbd as mb
from models import GRAVITY, STEEL, ball_in_bore, four_bar, ideal_slider_crank, pendulum

both_modes = pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])


def assert_every_derivative_matches_differences(measure, model):
    """Reverse mode gives all of them; forward mode is checked along one random direction."""
    flat, rebuild = ravel_pytree(model)
    paths = [p for p, x in jax.tree.leaves_with_path(model) for _ in range(x.size)]
    sizes = np.where(flat == 0, 1e-3, np.abs(flat))
    function = jax.jit(lambda shift: measure(rebuild(flat + sizes * shift)))
    still, nudges = np.zeros(len(flat)), 1e-5 * np.eye(len(flat))
    differences = np.array([(function(x) - function(-x)) / 2e-5 for x in nudges])
    gradient = jax.grad(function)(still)
    for path, exact, approximate in zip(paths, gradient, differences, strict=True):
        assert exact == pytest.approx(approximate, rel=1e-4, abs=1e-6), jax.tree_util.keystr(path)
    direction = np.random.default_rng(0).normal(size=len(flat))
    assert jax.jvp(function, (still,), (direction,))[1] == pytest.approx(gradient @ direction)


def test_every_number_of_a_clearance_mechanism_has_its_derivative():
    model = mb.mechanisms.slider_crank(load=mb.Force("slider", (5.0, 1.0))).replace(
        {
            "crank.angle": 0.4,
            "rod.centre_of_mass": (0.05, 0.01),
            "wristpin.eccentricity": (2e-5, -3e-5),
            "wristpin.smoothing_width": 1e-6,
            "wristpin.friction.viscous": 0.1,
            "wristpin.friction.stribeck_speed": 0.2,
            "slider.velocity": (-1.6, 0),
        }
    )

    def measure(model):
        run = mb.simulate(model, np.linspace(0, 0.01, 6), step=1e-5)
        forces = run.peak("wristpin.normal_force") + run["wristpin.friction_force"].sum()
        return (forces + run["slider.ax"].sum()) / 1e3 + run["motor.torque"].sum() / 10

    # The guide allows the slider no sideways velocity, so that number cannot be varied.
    assert_every_derivative_matches_differences(
        lambda varied: measure(
            varied.replace({"slider.velocity": varied["slider.velocity"] * np.array([1, 0])})
        ),
        model,
    )


def test_every_number_of_a_free_linkage_has_its_derivative_at_a_coarse_step():
    def measure(model):
        return mb.simulate(model, [0, 0.2, 0.4], step=0.01)["coupler.end.vx"].sum()

    model = four_bar().replace({"crank.angular_velocity": 5.0})
    assert_every_derivative_matches_differences(measure, model)


@both_modes
def test_geometry_speed_and_time_have_the_closed_form_derivatives(mode):
    def simulated(crank, rod, speed, end):
        model = ideal_slider_crank().replace(
            {"crank.length": crank, "rod.length": rod, "motor.speed": speed}
        )
        return mb.simulate(model, jnp.linspace(0, end, 3))["slider.x"][-1]

    def exact(crank, rod, speed, end):
        return crank * jnp.cos(speed * end) + jnp.sqrt(rod**2 - (crank * jnp.sin(speed * end)) ** 2)

    result, expected = (mode(f, range(4))(0.06, 0.15, 50.0, 0.04) for f in (simulated, exact))
    np.testing.assert_allclose(result, expected, rtol=1e-8)


@both_modes
@pytest.mark.parametrize("speed", [0.0, 0.01], ids=["centred at rest", "in flight"])
def test_gradients_are_finite_without_contact(mode, speed):
    def measure(model):
        run = mb.simulate(model, [0, 1e-3], step=1e-5)
        return run["ball.x"][-1] + run["wall.friction_force"].sum() + run.peak("wall.normal_force")

    model = ball_in_bore(mb.HuntCrossley(STEEL, 0.2), speed=speed, friction=mb.LuGre(0.15, 0.1))
    gradient = mode(measure)(model)
    assert all(np.isfinite(value).all() for value in gradient.parameters().values())
    assert gradient["ball.velocity"][0] == pytest.approx(1e-3)
    assert gradient["wall.normal.stiffness"] == 0


@both_modes
def test_resting_contact_without_slip_has_the_closed_form_gradient(mode):
    def sag(model):
        return mb.simulate(model, [0, 0.1], step=1e-5)["wall.penetration"][-1]

    law, friction = mb.HuntCrossley(1e9, 500.0), mb.LuGre(0.15, 0.1)
    model = ball_in_bore(law, speed=0, gravity=(0, -GRAVITY), friction=friction)
    gradient = mode(sag)(model)
    depth = (0.14 * GRAVITY / 1e9) ** (2 / 3)
    assert all(np.isfinite(value).all() for value in gradient.parameters().values())
    assert gradient["wall.normal.stiffness"] == pytest.approx(-2 / 3 * depth / 1e9, rel=1e-6)


class Spring(mb.NormalLaw):
    stiffness: float

    def __call__(self, depth, approach_speed):
        return self.stiffness * depth**1.5


class Wrapper(mb.NormalLaw):
    function: object

    def __call__(self, depth, approach_speed):
        return self.function(depth)


def class_that_closes_over(stiffness):
    class Local(mb.NormalLaw):
        def __call__(self, depth, approach_speed):
            return stiffness * depth**1.5

    return Local()


LAWS = {
    "field": Spring,
    "function": lambda k: lambda depth, speed: k * depth**1.5,
    "function in a module": lambda k: Wrapper(lambda depth: k * depth**1.5),
    "class": class_that_closes_over,
}


@pytest.mark.parametrize(
    ("law", "transform"),
    [
        ("field", jax.grad),
        ("function", lambda f: jax.jit(jax.grad(f))),
        ("function", jax.jacfwd),
        ("function in a module", jax.grad),
        ("class", lambda f: jax.jit(jax.grad(f))),
    ],
)
def test_law_that_closes_over_a_traced_value_gets_its_gradient(law, transform):
    def rebound_position(stiffness):
        return mb.simulate(ball_in_bore(LAWS[law](stiffness)), [0, 2.2e-4], step=1e-7)["ball.x"][-1]

    contact_time = 2.943275 * (5 * 0.14 / (4 * STEEL)) ** 0.4
    assert transform(rebound_position)(STEEL) == pytest.approx(
        -0.4 * contact_time / STEEL, rel=1e-3
    )


@both_modes
def test_drive_and_load_that_close_over_traced_values_get_their_gradients(mode):
    def torque(ramp, pull):
        model = pendulum(
            motor=mb.Motor("ground", "bar.start", angle=lambda t: ramp * t**2 / 2),
            load=mb.Force("bar.end", lambda t: jnp.array([0, pull * t])),
        )
        return mb.simulate(model, [0, 0.5], step=1e-4)["motor.torque"][-1]

    def exact(ramp, pull):
        return 2 * 0.5**2 / 3 * ramp + (2 * GRAVITY * 0.25 - pull * 0.25) * jnp.cos(ramp / 8)

    result, expected = (jax.jit(mode(f, (0, 1)))(3.0, 7.0) for f in (torque, exact))
    np.testing.assert_allclose(result, expected, rtol=1e-5)


def test_float32_network_inside_a_law_gets_float32_gradients():
    class Network(mb.NormalLaw):
        layers: eqx.nn.MLP

        def __call__(self, depth, approach_speed):
            return STEEL * depth**1.5 * jnp.exp(self.layers(jnp.stack([approach_speed])))

    def speed(model):
        return mb.simulate(model, [0, 2.2e-4], step=1e-7)["ball.vx"][-1]

    layers = eqx.nn.MLP(1, "scalar", 3, 1, jnp.tanh, dtype=np.float32, key=jax.random.key(0))
    model, path = ball_in_bore(Network(layers)), "wall.normal.layers.layers.0.bias"
    gradient, nudge = jax.grad(speed)(model)[path], np.float32([2**-8, 0, 0])
    above, below = (speed(model.replace({path: model[path] + x})) for x in (nudge, -nudge))
    assert gradient.dtype == np.float32
    assert gradient[0] == pytest.approx(float(above - below) * 2**7, rel=1e-2)


MILLION_STEPS = """
import resource, jax, numpy as np, jaxmbd as mb

def measure(model):
    run = mb.simulate(model, np.linspace(0, 1, 101), step=1e-6)
    return run["wristpin.ex"][-1] * 1e4, run.stats.steps

model, path = mb.mechanisms.slider_crank(), "wristpin.normal.stiffness"
gradient, steps = jax.grad(measure, has_aux=True)(model)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
above, below = (measure(model.replace({path: 1e9 + x}))[0] for x in (1e3, -1e3))
print(steps, peak * 1024, gradient[path], (above - below) / 2e3)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux only")
def test_reverse_mode_over_a_million_steps_stays_under_a_gigabyte():
    # Through a shell, because a direct child would inherit this process's peak memory.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, MILLION_STEPS]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    steps, peak_bytes, gradient, difference = map(float, output.split())
    assert steps >= 1e6
    assert peak_bytes < 1e9
    assert gradient == pytest.approx(difference, rel=1e-3, abs=0)


@both_modes
def test_contacts_that_close_at_one_instant_each_get_the_derivative_of_their_own_time(mode):
    def speeds(heights):
        parts = {}
        for name, height in zip("ab", heights, strict=True):
            parts[name] = mb.RigidBody(mass=1, inertia=1, at=(0, height), velocity=(0, -1))
            parts[f"under_{name}"] = mb.PlaneContact("ground", name, mb.KelvinVoigt(1e6, 400))
        run = mb.simulate(mb.Model.planar(**parts), [0, 2e-3])
        return jnp.stack([run["a.vy"][-1], run["b.vy"][-1]])

    # A higher ball is as much later. The depth is the imaginary part of exp(root t) / frequency.
    root = -200 + 1j * np.sqrt(1e6 - 200**2)
    deceleration = (root**2 * np.exp(root * 1e-3)).imag / root.imag
    slopes = mode(speeds)(np.full(2, 1e-3))
    np.testing.assert_allclose(slopes, deceleration * np.eye(2), atol=1e-4 * abs(deceleration))
