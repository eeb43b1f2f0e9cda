"""Public benchmarks, with redundant constraints, singular positions and stiff springs."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxmbd as mb
from benchmark_models import (
    G,
    andrews_squeezer,
    bricard,
    double_four_bar,
    flyball_governor,
    frame_with,
)

TOLERANCES = (1e-5, None, 1e-9)
DOUBLE_FOUR_BAR_X = 0.32845811153374377  # at 10 s, from 3 theta'' = -3.5 g cos(theta) by DOP853


def assert_converges(errors, by_default):
    assert errors[1] < by_default
    assert errors[0] > 3 * errors[1] > 9 * errors[2]


def test_andrews_squeezer_converges_to_the_test_set_solution():
    runs = [mb.simulate(andrews_squeezer(), [0, 0.03], tolerance=t) for t in TOLERANCES]
    assert_converges([abs(run["b1.angle"][-1] - 15.81077119629904) for run in runs], 2e-5)
    reactions = [runs[1][f"{joint}.f{axis}"][-1] for joint in ("e3", "e4", "e6") for axis in "xy"]
    published = [199.175333, -29.755312, 23.066541, 31.452714, 22.642492, 11.617407]
    np.testing.assert_allclose(reactions, published, rtol=1e-4)


def test_double_four_bar_converges_through_its_singular_positions():
    runs = [mb.simulate(double_four_bar(), [0, 10], tolerance=t) for t in TOLERANCES]
    assert_converges([abs(run["post0.end.x"][-1] - DOUBLE_FOUR_BAR_X) for run in runs], 1e-4)


@pytest.mark.parametrize("option", ["max_step", "step"])
def test_double_four_bar_keeps_its_branch_wherever_the_steps_fall(option):
    def simulate(step):
        return mb.simulate(double_four_bar(), [0, 10], peaks="post1.alpha_z", **{option: step})

    runs = jax.vmap(simulate)(np.geomspace(1e-4, 1e-3, 32))
    np.testing.assert_allclose(runs["post0.end.x"][:, -1], DOUBLE_FOUR_BAR_X, atol=1e-3)
    np.testing.assert_allclose(runs.peak("post1.alpha_z"), 3.5 * G / 3, rtol=2e-3)


def test_output_times_may_land_exactly_on_singular_positions():
    times = np.linspace(0, 2, 401)

    def torque(gravity):
        motor = mb.Motor("ground", "post0.start", speed=2 * np.pi)
        model = double_four_bar(spin=2 * np.pi, motor=motor).replace({"gravity": (0, -gravity)})
        return mb.simulate(model, times)["motor.torque"]

    arm = -3.5 * np.sin(2 * np.pi * times)
    np.testing.assert_allclose(torque(G), G * arm, atol=0.05)
    assert jax.grad(lambda g: torque(g) @ arm)(G) == pytest.approx(arm @ arm, rel=1e-3)


def test_pendulum_on_a_tilted_hinge_converges_to_the_adams_solution():
    """The Adams output is that in Project Chrono's joint tests, to six digits."""
    hinge = frame_with(2, (0, 1, 1))
    model = mb.Model.spatial(
        gravity=(0, 0, -9.80665),
        ground={"hinge": mb.Marker(at=(1, 2, 3), rotation=hinge)},
        bob=mb.RigidBody(
            mass=1, inertia=(0.04, 0.1, 0.1), at=(3, 2, 3), rotation=hinge,
            markers={"hinge": mb.Marker(at=(-2, 0, 0))},
        ),
        pivot=mb.Revolute("ground.hinge", "bob.hinge"),
    )  # fmt: skip
    adams = [
        [2.82591, 1.0421, -0.802951, -1, -0.846888],
        [2.57708, 3.4139, 2.61211, 2.00063, 2.54268],
        [2.42292, 1.5861, 2.38789, 2.99937, 2.45732],
    ]
    runs = [
        mb.simulate(model, np.linspace(0, 2.5, 6), tolerance=t, max_step=1) for t in (1e-4, 1e-7)
    ]
    loose, default = (
        abs(np.array([run[f"bob.{x}"][1:] for x in "xyz"]) - adams).max() for run in runs
    )
    assert default < 1e-5 < loose


def test_bricard_linkage_moves_and_keeps_its_energy():
    times = np.linspace(0, 10, 101)
    runs = [mb.simulate(bricard(), times, tolerance=t) for t in TOLERANCES]

    def energy(run):
        def of(bar):
            turn, inertia = np.asarray(run[f"{bar}.rotation"]), run.model[f"{bar}.inertia"]
            velocity, spin = (np.stack([run[f"{bar}.{p}{x}"] for x in "xyz"], 1) for p in "vw")
            own_spin = np.einsum("tij,ti->tj", turn, spin)
            return ((velocity**2).sum(1) + own_spin**2 @ inertia) / 2 + G * run[f"{bar}.y"]

        return sum(map(of, run.model.bodies))

    assert_converges([np.ptp(energy(run)) for run in runs], 2e-5)
    assert np.ptp(runs[1]["bar2.x"]) > 0.5


def test_stiff_flyball_governor_matches_exudyn():
    # The cube's height each second, printed by benchmarks/flyball_reference.py.
    exudyn = [0.5, 0.5014209, 0.5059093, 0.5132461, 0.5232234, 0.5355631, 0.5499287, 0.5659382]
    exudyn += [0.5831784, 0.6012185, 0.619623]
    run = mb.simulate(flyball_governor(), np.linspace(0, 10, 11))
    np.testing.assert_allclose(run["cube.z"], exudyn, atol=2e-5)
    assert run.stats.steps < 1500  # the dampers' own time is under a microsecond


def test_torque_free_asymmetric_top_keeps_its_angular_momentum():
    inertia = np.array([2.0, 3.0, 4.0])
    spin = np.array([0.5, 5.0, 0.5])
    times = np.linspace(0, 20, 41)
    model = mb.Model.spatial(top=mb.RigidBody(mass=1.0, inertia=inertia, angular_velocity=spin))
    run = mb.simulate(model, times)
    turn = np.asarray(run["top.rotation"])
    own_spin = np.einsum("tij,it->tj", turn, [run[f"top.w{axis}"] for axis in "xyz"])
    momentum = np.einsum("tij,tj->ti", turn, inertia * own_spin)
    assert abs(momentum - inertia * spin).max() < 2e-5 * np.linalg.norm(inertia * spin)
    euler = solve_ivp(
        lambda t, w: np.cross(inertia * w, w) / inertia, (0, 20), spin, "DOP853", times, rtol=1e-12
    )
    np.testing.assert_allclose(own_spin, euler.y.T, atol=5e-3)
