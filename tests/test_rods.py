import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

import jaxmbd as mb
from cantilever_convergence import main as write_convergence

EA, EI, DENSITY = 1000.0, 0.5, 0.1
BEAM = {"axial_stiffness": EA, "bending_stiffness": EI, "mass_per_length": DENSITY}
EULER_LOAD = np.pi**2 * EI / 4


def cantilever(force=(0, 0), moment=0.0, middle=(0, 0), follower=(0, 0), nodes=200):
    """One structure for most planar tests. Its marker lies between two nodes."""
    markers = {"middle": mb.RodMarker(0.5)}
    return mb.Model.planar(
        rod=mb.Rod.straight(length=1, nodes=nodes, markers=markers, **BEAM),
        clamp=mb.Weld("ground", "rod.start"),
        load=mb.Force("rod.end", force),
        couple=mb.Torque("rod.end", moment),
        middle=mb.Force("rod.middle", middle),
        follower=mb.Force("rod.end", follower, follows=True),
    )


def reference(force, theory="extensible"):
    stiffnesses = {"bending_stiffness": EI, "axial_stiffness": EA, "shear_stiffness": EA / 2.6}
    return mb.reference.cantilever(force, length=1, theory=theory, **stiffnesses)


@pytest.mark.parametrize("force", [0.01, 0.5, 2, 5])
def test_cantilever_follows_the_extensible_elastica(force):
    shape = mb.equilibrium(cantilever((0, force)))["rod.shape"]
    assert reference(force).tip_error(shape) < 5e-6
    assert reference(force).centreline_rms(shape) < 1e-5


def test_cantilever_converges_at_second_order_in_space(tmp_path):
    table = write_convergence(tmp_path, nodes=(50, 200)).set_index(["theory", "nodes"])
    assert table.loc[("extensible", 200), "tip_error_percent"] < 2e-4
    assert table.loc[("extensible", 200), "tip_order"] == pytest.approx(2, abs=0.02)
    # The other theories differ from it by what their tips do.
    exact = reference(0.5).tip
    for theory in set(mb.reference.THEORIES) - {"extensible"}:
        gap = 100 * reference(0.5, theory).tip_error(np.linspace(0 * exact, exact, 3))
        assert table.loc[(theory, 200), "tip_error_percent"] == pytest.approx(gap, abs=2e-4)
    assert len(pd.read_csv(tmp_path / "convergence.csv")) == 8


def test_section_loads_balance_the_tip_force():
    state = mb.equilibrium(cantilever((0, 2.0)))
    middles = (state["rod.shape"][1:] + state["rod.shape"][:-1]) / 2
    angles = (state["rod.angles"][1:] + state["rod.angles"][:-1]) / 2
    moments = 2 * (state["rod.end.x"] - middles[:, 0])
    np.testing.assert_allclose(state["rod.section_moment"], moments, atol=1e-7)
    np.testing.assert_allclose(state["rod.curvature"], moments / EI, atol=1e-6)
    forces = 2 * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    np.testing.assert_allclose(state["rod.section_force"], forces, atol=1e-4)
    np.testing.assert_allclose(state["rod.stretch"], forces[:, 0] / EA, atol=1e-7)
    assert state["clamp.fy"] == pytest.approx(-2, rel=1e-8)


def test_load_between_nodes_bends_as_beam_theory_says():
    state = mb.equilibrium(cantilever(middle=(0, 1e-4)))
    assert state["rod.middle.y"] == pytest.approx(1e-4 / (24 * EI), rel=1e-5)
    assert state["rod.end.y"] == pytest.approx(5e-4 / (48 * EI), rel=1e-5)


def test_follower_force_curls_the_rod_as_integration_from_the_tip_does():
    def slopes(s, state):  # in the tip's axes, where the force is (0, 3)
        _, _, angle, moment = state
        stretch = 1 + 3 * np.sin(angle) / EA
        return np.array([np.cos(angle), np.sin(angle), 0, -3 * np.cos(angle)]) * stretch + [
            0,
            0,
            moment / EI,
            0,
        ]

    x, y, angle, _ = solve_ivp(slopes, (1, 0), np.zeros(4), rtol=1e-11, atol=1e-12).y[:, -1]
    tip = -(x + 1j * y) * np.exp(-1j * angle)
    state = mb.equilibrium(cantilever(follower=(0, 3)))
    assert (state["rod.end.x"], state["rod.end.y"]) == pytest.approx((tip.real, tip.imag), abs=3e-5)


def test_end_moment_rolls_a_full_circle():
    state = mb.equilibrium(cantilever(moment=2 * np.pi * EI))
    radii = np.linalg.norm(state["rod.shape"] - np.array([0, 1 / (2 * np.pi)]), axis=1)
    np.testing.assert_allclose(radii, 1 / (2 * np.pi), rtol=2e-4)
    assert np.hypot(state["rod.end.x"], state["rod.end.y"]) < 1e-9
    assert state["rod.end.angle"] == pytest.approx(2 * np.pi)


def test_straight_column_is_refused_past_the_euler_load():
    assert mb.equilibrium(cantilever((-0.99 * EULER_LOAD, 0)))["rod.end.y"] == 0
    with pytest.raises(mb.SimulationError, match=r"buckles at 50\.0\d %"):
        mb.equilibrium(cantilever((-2 * EULER_LOAD, 0)))
    with pytest.raises(mb.SimulationError, match=r"buckles at 8\.3"):  # past two modes at once
        mb.equilibrium(cantilever((-12 * EULER_LOAD, 0)))


def test_limp_cable_hangs_from_its_clamp():
    model = falling().replace({"rod.bending_stiffness": 1e-5, "rod.axial_stiffness": 1e5})
    assert mb.equilibrium(model)["rod.end.y"] == pytest.approx(-1, abs=0.05)


def test_side_load_picks_the_buckled_elastica():
    """Timoshenko and Gere, table 2-4: the tip turns by 60 degrees at 1.152 times Euler's load."""
    model = cantilever((-1.152 * EULER_LOAD, 1e-5)).replace({"rod.axial_stiffness": 1e7})
    state = mb.equilibrium(model)
    assert (state["rod.end.x"], state["rod.end.y"]) == pytest.approx((0.741, 0.593), abs=1e-3)


def test_cantilever_has_the_frequencies_of_beam_theory():
    roots = np.array([1.875104069, 4.694091133, 7.854757438])
    modes = mb.modes(cantilever(), count=3)
    np.testing.assert_allclose(
        modes.frequencies, roots**2 * np.sqrt(EI / DENSITY) / (2 * np.pi), rtol=1e-6
    )
    np.testing.assert_allclose(
        np.abs(modes.shape("rod.end")[:, 1]), 2 / np.sqrt(DENSITY), rtol=1e-5
    )


def test_first_frequency_vanishes_at_the_euler_load():
    def squared(load):
        frequency = mb.modes(cantilever((-load, 0)), count=3).frequencies[0]
        return frequency * abs(frequency)

    load = brentq(squared, 1, 1.5, xtol=1e-6)
    assert load * (1 - load / EA) == pytest.approx(EULER_LOAD, rel=2e-5)  # it has shortened


def test_rest_position_has_gradients_in_a_batch():
    def tip(numbers):
        changes = {"rod.bending_stiffness": numbers[0], "rod.length": numbers[1]}
        return mb.equilibrium(falling().replace(changes | {"gravity": (0, -1e-3)}))["rod.end.y"]

    numbers = np.array([[0.5, 1.0], [2.0, 1.5]])
    sags = -1e-3 * DENSITY * numbers[:, 1] ** 4 / (8 * numbers[:, 0])
    np.testing.assert_allclose(
        jax.vmap(jax.grad(tip))(numbers), sags[:, None] * [-1, 4] / numbers, rtol=1e-5
    )


def test_modes_of_a_column_have_derivatives_by_its_stiffness_and_its_load():
    def measures(numbers):
        model = cantilever((-numbers[1], 0)).replace({"rod.bending_stiffness": numbers[0]})
        modes = mb.modes(model, count=3)
        return jnp.stack([modes.frequencies, modes.shape("rod.middle")[:, 1]])

    free, loaded = np.array([EI, 0.0]), np.array([EI, 0.8])
    values, slopes = jax.jvp(measures, (free,), (np.array([1.0, 0]),))
    np.testing.assert_allclose(slopes[0], values[0] / (2 * EI), rtol=1e-6)
    np.testing.assert_allclose(slopes[1], 0, atol=1e-6)
    nudge = np.array([0, 1e-3])
    differences = (measures(loaded + nudge) - measures(loaded - nudge)) / 2
    np.testing.assert_allclose(jax.jvp(measures, (loaded,), (nudge,))[1], differences, rtol=1e-4)


def bend():
    angles = np.linspace(0, np.pi / 4, 41)
    points = 100 * np.stack([np.sin(angles), np.cos(angles) - 1, 0 * angles], axis=1)
    stiffnesses = {"bending_stiffness": 833300, "torsional_stiffness": 833300}
    return mb.Model.spatial(
        ground={"wall": mb.Marker((0, 0, 0), rotation=np.eye(3))},
        rod=mb.Rod.curved(points, axial_stiffness=1e7, mass_per_length=1, **stiffnesses),
        clamp=mb.Weld("ground.wall", "rod.start"),
        load=mb.Force("rod.end", (0, 0, 600)),
    )


def test_45_degree_bend_matches_the_published_tip():
    moved = mb.equilibrium(bend())["rod.shape"][-1] - bend()["rod.points"][-1]
    np.testing.assert_allclose(moved, [-23.5, 13.4, 53.4], atol=0.3)  # Bathe and Bolourchi (1979)
    # A shear-deformable rod on the exact arc, by shooting.
    np.testing.assert_allclose(moved, [-23.5613, 13.6050, 53.4761], atol=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_rigid_rotation_stores_no_energy(seed):
    turn = Rotation.random(rng=seed).as_matrix()
    model = bend().replace({"ground.wall.rotation": turn, "ground.wall.at": (1, 2, 3)})
    state = mb.equilibrium(model.replace({"load.force": (0, 0, 0)}))
    np.testing.assert_allclose(
        state["rod.shape"], model["rod.points"] @ turn.T + (1, 2, 3), atol=1e-9
    )
    assert np.abs(state["rod.curvature"]).max() < 1e-12
    assert np.abs(state["rod.stretch"]).max() < 1e-12


def test_truss_of_two_rods_is_refused_past_its_limit_point():
    rise, span = 0.1, 1.0
    rest = np.hypot(rise, span)
    heights = np.linspace(0, rise, 100_001)
    loads = 2 * EA * heights * (1 / np.hypot(heights, span) - 1 / rest)
    stiff = BEAM | {"bending_stiffness": 50.0}

    def truss(load):
        return mb.Model.planar(
            ground={"foot": mb.Marker((2 * span, 0))},
            left=mb.Rod.straight(length=rest, nodes=5, angle=0.1, **stiff),
            right=mb.Rod.straight(length=rest, nodes=5, angle=3.0, **stiff),
            a=mb.Revolute("ground", "left.start"),
            b=mb.Revolute("ground.foot", "right.start"),
            apex=mb.Revolute("left.end", "right.end"),
            load=mb.Force("left.end", (0, -load)),
        )

    state = mb.equilibrium(truss(loads[70_000]))
    assert state["left.end.y"] == pytest.approx(heights[70_000], rel=1e-7)
    for overload in (1.01, 2, 15.6, 100):
        state = mb.equilibrium(truss(overload * loads.max()), throw=False)
        assert state.status == mb.Status.LOSES_STABILITY
        assert float(re.search(r"at ([\d.]+) %", state.message)[1]) == pytest.approx(
            100 / overload, rel=1e-3
        )
        assert np.isnan(state["left.end.y"])


def test_hinged_rod_from_a_section_sinks_and_swings_as_a_pendulum():
    steel, section = mb.Material(2e11, 0.3), mb.Rectangle(width=0.02, height=0.01)
    model = mb.Model.planar(
        gravity=(0, -9.81),
        rod=mb.Rod.straight(
            length=1, nodes=12, section=section, material=steel, density=7800, damping=1e-4
        ),
        pivot=mb.Revolute("ground", "rod.start"),
    )
    modes = mb.modes(model)
    assert modes.state["rod.end.y"] + 1 == pytest.approx(-7800 * 9.81 / (2 * 2e11), rel=1e-6)
    assert modes.frequencies[0] == pytest.approx(np.sqrt(1.5 * 9.81) / (2 * np.pi), rel=1e-4)
    rate = 3.926602**2 * 0.01 * np.sqrt(2e11 / (12 * 7800))
    assert 2 * np.pi * modes.frequencies[1] == pytest.approx(rate, rel=2e-3)
    assert modes.damping_ratios[1] == pytest.approx(1e-4 * rate / 2, rel=5e-3)


def test_spin_up_beam_stiffens_and_agrees_with_exudyn():
    """The values are from benchmarks/spin_up_reference.py."""

    def hub_angle(t):
        ramp = 0.4 * (t**2 / 2 + (7.5 / np.pi) ** 2 * (jnp.cos(np.pi * t / 7.5) - 1))
        return jnp.where(t < 15, ramp, 6 * t - 45)

    stiffnesses = {"axial_stiffness": 2.8e7, "bending_stiffness": 1.4e4}
    model = mb.Model.planar(
        beam=mb.Rod.straight(length=10, nodes=81, mass_per_length=1.2, **stiffnesses),
        hub=mb.Revolute("ground", "beam.start"),
        motor=mb.Motor("ground", "beam.start", angle=hub_angle),
    )
    times = np.arange(0, 21, 2.0)
    run = mb.simulate(model, times, step=1e-3)
    tip = (run["beam.end.x"] + 1j * run["beam.end.y"]) * np.exp(-1j * hub_angle(times)) - 10
    across = [
        0,
        -102.372,
        -342.254,
        -543.559,
        -542.796,
        -362.766,
        -150.887,
        -20.284,
        3.080,
        -2.077,
        0.743,
    ]
    np.testing.assert_allclose(1e3 * tip.imag, across, atol=0.1)
    assert tip.real[-1] == pytest.approx(1.2 * 36 * 1e3 / (3 * 2.8e7), rel=2e-3)


def falling(damping=0.0):
    rod = mb.Rod.straight(length=1, nodes=33, damping=damping, **BEAM)
    return mb.Model.planar(gravity=(0, -9.81), rod=rod, clamp=mb.Weld("ground", "rod.start"))


def test_falling_cantilever_agrees_with_exudyn_by_default():
    run = mb.simulate(falling(), [0, 1])
    assert (run["rod.end.x"][-1], run["rod.end.y"][-1]) == pytest.approx(
        (0.950328, -0.290568), abs=6e-5
    )
    assert run.stats.steps < 10_000  # following its fastest vibration would take ten times that


def test_damping_accounts_for_the_lost_energy():
    energy = mb.simulate(falling(damping=0.02), np.linspace(0, 1, 11), step=5e-4).energy
    assert energy.dissipation["rod"][-1] > 0.02
    assert np.abs(energy.numerical_loss).max() < 1e-6


def test_bending_stiffness_is_fitted_from_the_tip():
    """The record is the series of a linear cantilever that is released under a light weight."""
    times, weight = np.linspace(0, 1, 101), -0.01
    roots = [
        brentq(lambda x: np.cos(x) * np.cosh(x) + 1, n * np.pi, (n + 1) * np.pi) for n in range(6)
    ]
    tip = np.zeros_like(times)
    for n, root in enumerate(roots):
        rate = root**2 * np.sqrt(EI / DENSITY)
        share = (
            4 * (-1) ** n * (np.cosh(root) + np.cos(root)) / (np.sinh(root) + np.sin(root)) / root
        )
        tip += weight * share / rate**2 * (1 - np.cos(rate * times))
    tip += np.random.default_rng(0).normal(0, 1e-6, len(times))
    guess = falling().replace({"gravity": (0, weight), "rod.bending_stiffness": 0.3})
    data = pd.DataFrame({"rod.end.y": tip}, index=times)
    result = mb.fit(guess, data, ["rod.bending_stiffness"], step=1e-3, progress=False)
    assert result.ok
    assert result.values["rod.bending_stiffness"] == pytest.approx(EI, rel=1e-3)


def test_stiff_connecting_rod_with_a_loose_pin_acts_as_a_rigid_one():
    rigid = mb.mechanisms.slider_crank(gravity=(0, 0)).replace({"rod.inertia": 0.21 * 0.12**2 / 12})
    properties = {"length": 0.12, "nodes": 7, "mass_per_length": 0.21 / 0.12, "damping": 1e-6}
    times = np.linspace(0, 0.02, 21)

    def results(model):
        run = mb.simulate(model, times, tolerance=1e-6)
        return run["slider.x"], run.peak("wristpin.normal_force")

    def with_rod(axial):
        return rigid.replace(
            {
                "rod": mb.Rod.straight(
                    axial_stiffness=axial, bending_stiffness=axial * 1e-4, **properties
                )
            }
        )

    (path, peak), (stiff_path, stiff_peak) = results(rigid), results(with_rod(1e11))
    np.testing.assert_allclose(stiff_path, path, atol=2e-7)
    assert stiff_peak == pytest.approx(float(peak), rel=5e-3)
    assert results(with_rod(1e5))[1] < 0.7 * peak


@pytest.mark.parametrize(
    ("rod", "complaint"),
    [
        (lambda: mb.Rod.straight(length=1, nodes=2, **BEAM), "nodes from 3 to"),
        (lambda: mb.Rod.straight(length=1, nodes=10**6, **BEAM), "nodes from 3 to"),
        (lambda: mb.Rod.straight(length=0, nodes=5, **BEAM), "rod.length is 0 m"),
        (lambda: mb.Rod.curved([(0, 0), (1, 0), (1, 0), (2, 0)], **BEAM), "edge of zero length"),
        (lambda: mb.Rod.curved([(0, 0), (1, 0), (1, 1)], **BEAM), "for a corner"),
        (lambda: mb.Rod.curved(np.eye(3), **BEAM), "3 x 2 values"),
        (lambda: mb.Rod.straight(length=1, nodes=5, axial_stiffness=1), "give either"),
        (lambda: mb.Rod.straight(length=1, nodes=5, section=mb.Circle(1), **BEAM), "give either"),
        (
            lambda: mb.Rod.straight(length=1, nodes=5, markers={"a": mb.Marker()}, **BEAM),
            "RodMarker",
        ),
        (
            lambda: mb.Rod.straight(length=1, nodes=5, markers={"a": mb.RodMarker(2)}, **BEAM),
            "from 0 to 1",
        ),
    ],
)
def test_bad_rod_is_refused(rod, complaint):
    with pytest.raises(mb.ModelError, match=complaint):
        mb.Model.planar(rod=rod())


def test_spatial_rod_needs_a_torsional_stiffness():
    with pytest.raises(mb.ModelError, match=r"torsional_stiffness .* must be given"):
        mb.Model.spatial(rod=mb.Rod.straight(length=1, nodes=5, **BEAM))


def test_sections_have_the_handbook_constants():
    assert mb.Rectangle(width=1, height=1).torsion_constant() == pytest.approx(0.1406, abs=1e-4)
    assert mb.Rectangle(width=1, height=3).torsion_constant() == pytest.approx(0.263 * 3, abs=2e-3)
    assert mb.Circle(2, bore=1).second_moments()[0] == pytest.approx(15 * np.pi / 64)
