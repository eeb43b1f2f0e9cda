"""Equilibria and modes."""

import jax
import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.optimize import fixed_point

import jaxmbd as mb
from benchmark_models import double_four_bar
from models import GRAVITY, STEEL, ball_in_bore, pendulum


def test_pendulum_leans_to_its_load_with_the_closed_form_derivatives():
    def rest(push):
        state = mb.equilibrium(pendulum(angle=1.2, wind=mb.Force("bar.end", (push, 0))))
        return jax.numpy.stack([state["bar.angle"], state["pivot.force"]])

    pushes = np.array([0.0, 3.0, 40.0])
    values, slopes = jax.vmap(lambda push: jax.jvp(rest, (push,), (1.0,)))(pushes)
    reactions = np.hypot(pushes, 2 * GRAVITY)
    np.testing.assert_allclose(values.T, [-np.arctan2(GRAVITY, pushes), reactions], rtol=1e-10)
    expected = [GRAVITY / (GRAVITY**2 + pushes**2), pushes / reactions]
    np.testing.assert_allclose(slopes.T, expected, atol=1e-10)


def test_ball_falls_and_slides_to_the_bottom_of_its_bore_and_stays_there():
    model = ball_in_bore(
        mb.HuntCrossley(STEEL, 1), speed=0, gravity=(0, -GRAVITY), eccentricity=(9e-5, 0)
    )
    state, depth = mb.equilibrium(model), (0.14 * GRAVITY / STEEL) ** (2 / 3)
    assert state["wall.penetration"] == pytest.approx(depth, rel=1e-6)
    assert abs(state["wall.ex"]) < 1e-12
    run = mb.simulate(model, [0, 0.01], start=state)
    assert run.peak("wall.normal_force") == pytest.approx(0.14 * GRAVITY, rel=1e-6)
    rates = [
        0,
        np.sqrt(GRAVITY / (1e-4 + depth)),
        np.sqrt(1.5 * GRAVITY / depth),
    ]  # spin, roll, bounce
    np.testing.assert_allclose(2 * np.pi * mb.modes(model).frequencies, rates, rtol=1e-6)


def test_body_that_nothing_holds_has_no_equilibrium():
    model = mb.Model.planar(gravity=(0, -GRAVITY), stone=mb.RigidBody(mass=2, inertia=1))
    with pytest.raises(mb.SimulationError, match=r"about 19\.6 N on stone is left over"):
        mb.equilibrium(model)
    state = mb.equilibrium(model, throw=False)
    assert state.status == mb.Status.NO_EQUILIBRIUM
    assert np.isnan(state["stone.y"])


def test_drives_hold_still_at_the_given_time():
    motor = mb.Motor("ground", "bar.start", angle=mb.Ramp(0, 1, 1))
    state = mb.equilibrium(pendulum(motor=motor), time=2.0)
    assert state["motor.torque"] == pytest.approx(2 * GRAVITY * 0.25 * np.cos(1))


def double_pendulum(lower_length):
    lower = mb.Bar(length=lower_length, mass=1.0, angle=-1.0)
    return pendulum(
        angle=-1.0,
        lower=lower,
        elbow=mb.Revolute("bar.end", "lower.start"),
        brake=mb.TorsionSpring("ground", "bar.start", 0, damping=0.01),
    )


def double_pendulum_modes(b, a=0.5):
    mass = [[(2 / 3 + 1) * a**2, a * b / 2], [a * b / 2, b**2 / 3]]
    squares, shapes = eigh(np.diag([2 * GRAVITY * a, GRAVITY * b / 2]), mass)
    return np.sqrt(squares), shapes


def test_double_pendulum_has_its_frequencies_shapes_and_damping():
    modes, (rates, shapes) = mb.modes(double_pendulum(0.3)), double_pendulum_modes(0.3)
    np.testing.assert_allclose(2 * np.pi * modes.frequencies, rates)
    np.testing.assert_allclose(modes.damping_ratios, 0.01 * shapes[0] ** 2 / (2 * rates))
    tip = modes.shape("lower.end")
    np.testing.assert_allclose(
        abs(tip), abs(np.c_[shapes.T @ [0.5, 0.3], [0, 0], shapes[1]]), atol=1e-10
    )


def test_modes_have_gradients_under_jit():
    def measures(length):
        modes = mb.modes(double_pendulum(length), count=2)
        return jax.numpy.r_[2 * np.pi * modes.frequencies, abs(modes.shape("lower")[:, 2])]

    shorter, longer = (
        np.r_[r, abs(s[1])] for r, s in map(double_pendulum_modes, (0.299999, 0.300001))
    )
    np.testing.assert_allclose(
        jax.jit(jax.jacrev(measures))(0.3), (longer - shorter) / 2e-6, rtol=1e-6
    )


def test_unstable_position_has_a_negative_frequency():
    model = double_four_bar()
    rates = 2 * np.pi * mb.modes(model, at=mb.simulate(model, [0.0]).final).frequencies
    np.testing.assert_allclose(rates, [-np.sqrt(3.5 * GRAVITY / 3)])


def test_body_on_a_bushing_has_six_modes_and_finite_gradients_where_they_repeat():
    def rates(stiffness):
        model = mb.Model.spatial(
            body=mb.RigidBody(mass=2, inertia=(0.1, 0.2, 0.4)),
            mount=mb.Bushing("ground", "body", stiffness, angular_stiffness=90),
        )
        return 2 * np.pi * mb.modes(model).frequencies

    values, slopes = jax.jvp(rates, (200.0,), (1.0,))
    np.testing.assert_allclose(values, [10, 10, 10, 15, 450**0.5, 30])
    np.testing.assert_allclose(slopes, [0.025] * 3 + [0] * 3, atol=1e-12)


def stiffly_mounted(**parts):
    return pendulum(
        coil=mb.TorsionSpring("ground", "bar.start", stiffness=1e-2, rest_angle=0.5), **parts
    ).replace({"gravity": None, "pivot": mb.Bushing("ground", "bar.start", 1e10)})


def test_soft_spring_settles_beside_a_very_stiff_one():
    assert mb.equilibrium(stiffly_mounted())["bar.angle"] == pytest.approx(0.5, abs=1e-6)


def test_stiff_part_does_not_hide_a_body_that_nothing_holds():
    model = stiffly_mounted(stone=mb.RigidBody(mass=1, inertia=1), push=mb.Force("stone", (1, 0)))
    with pytest.raises(mb.SimulationError, match="on stone is left over"):
        mb.equilibrium(model)


def test_sum_over_a_batch_has_the_gradient_of_each_member():
    def measure(stiffness):
        modes = mb.modes(pendulum(coil=mb.TorsionSpring("ground", "bar.start", stiffness)), count=1)
        return jax.numpy.stack([modes.state["bar.angle"], (2 * np.pi * modes.frequencies[0]) ** 2])

    stiffnesses, moment, inertia = np.array([20.0, 25.0, 30.0]), 2 * GRAVITY * 0.25, 2 * 0.5**2 / 3
    angles = fixed_point(lambda angle: -moment * np.cos(angle) / stiffnesses, np.zeros(3))
    turns = -angles / (stiffnesses - moment * np.sin(angles))
    slopes = jax.jacrev(lambda batch: jax.vmap(measure)(batch).sum(axis=0))(stiffnesses)
    np.testing.assert_allclose(slopes, [turns, (1 - moment * np.cos(angles) * turns) / inertia])


def test_arm_on_a_cart_that_is_let_go_feels_the_reactions_of_that_instant():
    def square(cart):
        model = mb.Model.planar(
            gravity=(0, -GRAVITY),
            cart=mb.RigidBody(mass=cart, inertia=1),
            bar=mb.Bar(length=0.5, mass=2.0, angle=-1.0),
            rail=mb.Prismatic("ground", "cart"),
            pivot=mb.Revolute("cart", "bar.start"),
        )
        state = mb.simulate(jax.lax.stop_gradient(model), [0.0]).final
        return (2 * np.pi * mb.modes(model, at=state, count=2).frequencies[1]) ** 2

    def expected(cart):
        along = 0.25 * np.array([np.cos(-1.0), np.sin(-1.0)])
        mass = [[cart + 2, -2 * along[1]], [-2 * along[1], 2 * 0.5**2 / 3]]
        slide, spin = np.linalg.solve(mass, [0, -2 * GRAVITY * along[0]])
        reaction = 2 * np.array([slide - spin * along[1], spin * along[0] + GRAVITY])
        return eigh(np.diag([0, -reaction @ along]), mass, eigvals_only=True)[1]

    value, slope = jax.jvp(square, (1.0,), (1.0,))
    assert value == pytest.approx(expected(1.0))
    assert slope == pytest.approx((expected(1.0001) - expected(0.9999)) / 2e-4, rel=1e-6)
