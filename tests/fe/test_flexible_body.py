"""A reduced model in a mechanism. Each structure compiles, so the tests share few."""

import dataclasses
import runpy
import sys
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import equinox as eqx
import jax
import meshio
import numpy as np
import pytest
from fe_models import DENSITY, ENDS, MODULUS, STEEL, beam, block, box
from matplotlib import pyplot
from scipy.spatial.transform import Rotation

import jaxmbd as mb
from jaxmbd.core.frames import PLANAR, SPATIAL, Offset
from jaxmbd.fe.floating import floating
from jaxmbd.fe.interfaces import attach
from jaxmbd.system.building import system_of

CRANK, ROD, SLIDER, SPEED = 0.15, 0.3, 0.075552, 150.0
TIMES = np.linspace(0, 0.1, 101)
BEAM = beam(divisions=40)
UNDAMPED = {"rod.damping_ratio": 0, "rod.stiffness_damping": 0}


@cache
def simeons_rod():
    """The beam in his four shapes: two sine waves across it, and two parabolas along it."""
    s = BEAM.nodes[:, 0] / ROD
    shapes, waves = np.zeros((len(s), 6, 4)), np.pi * np.outer(s, [1, 2])
    shapes[:, 1, :2], shapes[:, 5, :2] = np.sin(waves), np.cos(waves) * [1, 2] * np.pi / ROD
    shapes[:, 0, 2:] = np.c_[4 * s * (1 - s), s * (2 * s - 1)]
    basis, pins = np.c_[BEAM.rigid_motion, shapes.reshape(-1, 4)], {"start": 0, "end": 1}
    return mb.fe.ReducedModel.projected(
        BEAM, attach(BEAM, pins), basis, "0123456789", np.eye(10, 6)
    )


@cache
def slider_crank():
    return mb.mechanisms.slider_crank(
        speed=SPEED,
        crank_length=CRANK,
        rod_length=ROD,
        gravity=(0, 0),
        rod=mb.FlexibleBody(simeons_rod(), at=(CRANK, 0)),
        slider=mb.RigidBody(mass=SLIDER, inertia=1e-4, at=(CRANK + ROD, 0)),
        wristpin=mb.Revolute("slider", "rod.end"),
    )


def simeons_start(model):
    """His rod starts stretched and bending, which no argument of a body can ask for."""
    rod, spin, stretch = simeons_rod(), -74.995767, 1.69327969e-5
    strain = np.r_[np.zeros(8), 1.03339863e-5, stretch]
    speeds = rod.basis @ [0, SPEED * CRANK, 0, 0, 0, spin, 0.444896105, 0.00463434311, 0, 0]
    speeds[1::6] += spin * (rod.basis @ strain)[::6]
    frame = np.c_[np.eye(10, 2), np.eye(10)[5] - ROD / 2 * np.eye(10)[1]]
    basis = rod.basis @ np.c_[frame, floating(rod, PLANAR).shapes]
    fields = np.c_[rod.basis @ strain, speeds]
    shift, rates = np.linalg.solve(basis.T @ BEAM.mass @ basis, basis.T @ BEAM.mass @ fields).T
    shift[0] += CRANK + ROD / 2
    position = np.r_[CRANK / 2, 0, 0, shift, CRANK + ROD + stretch, 0, 0]
    velocity = np.r_[0, SPEED * CRANK / 2, SPEED, rates, 0, 0, 0]
    return eqx.tree_at(
        lambda state: (state.time, state._motion.position, state._motion.velocity),
        mb.simulate(model, TIMES).final,
        (np.zeros(()), position, velocity),
    ).in_model(model)


def test_simeons_slider_crank():
    """From the Test Set for IVP Solvers, solved again by DOP853 with the consistent mass."""
    model = slider_crank().replace(UNDAMPED)
    run = mb.simulate(model, TIMES, start=simeons_start(model), tolerance=1e-9)
    places = mb.recover(run, "rod").positions() @ [1, 1j, 0]
    angle = np.angle(places[1] - places[0])
    assert angle == pytest.approx(-0.3311734261, abs=2e-8)
    assert run["slider.x"][-1] == pytest.approx(0.1697373964, abs=2e-8)

    along_chord = (places - places[0]) * np.exp(-1j * angle) - BEAM.nodes[:, 0]
    shapes = simeons_rod().basis[:, 6:].reshape(-1, 6, 4)[:, :2].reshape(-1, 4)
    found = np.linalg.lstsq(shapes, along_chord.view(float))[0]
    errors = abs(found / [1.893081e-4, 2.376201e-5, -5.281025e-6, -8.303554e-6] - 1)
    # His strain is linear in the chord's axes, and ours in the mean axes. The second wave turns
    # those apart, and the thrust on that angle is 1 % of its load.
    assert (errors < [3e-3, 1.5e-2, 2e-3, 1e-4]).all()


def rigid_torque():
    """By the balance of power, with the kinetic energy as a function of the crank's angle."""

    def energy(angle):
        def places(angle):
            pin = CRANK * np.array([np.cos(angle), np.sin(angle)])
            slider = np.array([pin[0] + np.sqrt(ROD**2 - pin[1] ** 2), 0 * angle])
            return np.array([pin, slider])

        pin, slider = places(angle + 1e-20j).imag / 1e-20 * SPEED
        rod = BEAM.total_mass / 3 * np.sum(pin**2 + pin * slider + slider**2, axis=0)
        return (rod + SLIDER * slider[0] ** 2) / 2

    return (energy(SPEED * TIMES + 1e-5) - energy(SPEED * TIMES - 1e-5)) / 2e-5


def test_very_stiff_body_needs_the_torque_of_a_rigid_one():
    run = mb.simulate(slider_crank().replace({"rod.stiffness_scale": 1e4}), TIMES)
    expected = rigid_torque()
    np.testing.assert_allclose(run["motor.torque"], expected, atol=5e-4 * expected.max())


def test_stiffness_and_damping_have_gradients():
    def bending(run):
        return (run["rod.strain_energy"] ** 2).sum()

    paths = (
        "rod.stiffness_scale",
        "rod.damping_ratio",
        "rod.mass_damping",
        "rod.stiffness_damping",
    )
    model = slider_crank().replace({"rod.mass_damping": 5.0})
    slopes = jax.jit(jax.grad(lambda m: bending(mb.simulate(m, TIMES, tolerance=1e-9))))(model)
    for path in paths:
        up, down = (
            bending(mb.simulate(model.replace({path: share * model[path]}), TIMES, tolerance=1e-9))
            for share in (1.001, 0.999)
        )
        np.testing.assert_allclose(slopes[path] * model[path], (up - down) / 0.002, rtol=2e-3)


def test_strain_energy_of_a_stiff_body_falls_with_its_stiffness_in_a_sweep():
    grid = mb.sweep(
        slider_crank(),
        {"rod.stiffness_scale": [1e3, 1e4]},
        times=TIMES[:21],
        measure=lambda run: {"energy": run["rod.strain_energy"][-1]},
    )
    softer, stiffer = grid["energy"].values
    assert softer == pytest.approx(10 * stiffer, rel=0.01)


@cache
def tumbler():
    """Soft and lopsided, so that every coupling term counts. Free modes alone take long steps."""
    free = mb.fe.normal_modes(block(0), ENDS, modes=4)
    return mb.fe.ReducedModel.projected(
        block(0), attach(block(0), ENDS), free.basis[:, :10], free.labels[:10], np.eye(10, 6)
    )


@cache
def tumbling():
    body = mb.FlexibleBody(
        tumbler(),
        stiffness_scale=1e-3,
        damping_ratio=0,
        stiffness_damping=0,
        rotation=Rotation.random(random_state=0).as_matrix(),
        velocity=(1, 2, 3),
        angular_velocity=(40, 25, -30),
    )
    with pytest.warns(UserWarning, match="body turns .* too fast for a linear body"):
        return mb.simulate(mb.Model.spatial(body=body), np.arange(2001) * 5e-5, tolerance=1e-10)


def test_free_spinning_body_keeps_the_momentum_and_energy_of_its_nodes():
    fields = mb.recover(tumbling(), "body")
    structure, totals, strains = block(0), [], []
    for index in range(2, 2000, 100):
        near = np.array([fields.positions(index + k) for k in range(-2, 3)])
        speeds = np.tensordot([1, -8, 0, 8, -1], near, 1).ravel() / (12 * 5e-5)
        momenta = (structure.mass @ speeds).reshape(-1, 3)
        strain = fields.displacement(index).ravel()
        strains.append(1e-3 * strain @ structure.stiffness @ strain / 2)
        energy = speeds @ momenta.ravel() / 2 + strains[-1]
        totals.append([*momenta.sum(axis=0), *np.cross(near[2], momenta).sum(axis=0), energy])
    drifts = np.ptp(totals, axis=0)
    assert drifts[:6].max() < 1e-6 * np.abs(totals)[:, :6].min()
    assert drifts[6] < 1e-3 * max(strains)
    np.testing.assert_allclose(tumbling()["body.strain_energy"][2::100], strains, rtol=1e-6)


@pytest.mark.parametrize("seed", [0, 1])
def test_inertial_force_is_that_of_the_nodes_accelerations(seed):
    """Far beyond small strain, where the terms of second order count too."""
    body, terms, structure = mb.FlexibleBody(tumbler()), floating(tumbler(), SPATIAL), block(0)
    random, shapes = np.random.default_rng(seed), tumbler().basis @ terms.shapes
    modal, (velocity, acceleration) = 0.05 * random.normal(size=4), random.normal(size=(2, 10))
    arms = structure.nodes - terms.centre + (shapes @ modal).reshape(-1, 3)
    spin, rates = velocity[3:6], (shapes @ velocity[6:]).reshape(-1, 3)
    nodal = (
        acceleration[:3]
        + np.cross(acceleration[3:6], arms)
        + (shapes @ acceleration[6:]).reshape(-1, 3)
    )
    nodal += np.cross(spin, np.cross(spin, arms) + 2 * rates)
    forces = (structure.mass @ nodal.ravel()).reshape(-1, 3)
    expected = np.r_[
        forces.sum(axis=0), np.cross(arms, forces).sum(axis=0), shapes.T @ forces.ravel()
    ]
    position = np.r_[0, 0, 0, 1, 0, 0, 0, modal]
    found = jax.jit(mb.FlexibleBody.inertial_force, static_argnums=4)(
        body, position, velocity, acceleration, SPATIAL
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_paraview_files_hold_the_moved_mesh_whatever_their_name(tmp_path):
    fields = mb.recover(tumbling(), "body")
    fields.write(tmp_path / "a&b <1>.pvd", every=1000)
    frames = ElementTree.parse(tmp_path / "a&b <1>.pvd").findall("Collection/DataSet")
    assert [float(frame.get("timestep")) for frame in frames] == [0, 0.05, 0.1]
    last = meshio.read(tmp_path / frames[-1].get("file"))
    np.testing.assert_array_equal(last.point_data["von_mises"], fields.von_mises())
    pin = [tumbling()[f"body.end.{axis}"][-1] for axis in "xyz"]
    np.testing.assert_allclose(last.points[block().mesh.sets["end"]].mean(axis=0), pin, atol=1e-9)


@cache
def cantilever_at_rest():
    """Upright, and 0.4 m long above the upper of two clamps that are one cell apart."""
    mesh = box("hexahedron20", (0.42, 0.02, 0.01), (21, 1, 1))
    mesh = dataclasses.replace(mesh, nodes=(mesh.nodes - (0.02, 0, 0)).round(12))
    structure = mb.fe.solid(mesh, **STEEL | {"poisson_ratio": 0})
    faces = {"foot": "start", "root": mesh.nodes[:, 0] == 0, "end": "end"}
    turns = dict.fromkeys(["foot", "root"], mb.Marker(angle=-np.pi / 2))
    reduced = mb.fe.craig_bampton(structure, faces, 0)
    model = mb.Model.planar(
        ground={"below": mb.Marker((0, -0.02))},
        arm=mb.FlexibleBody(reduced, stiffness_scale=2, angle=np.pi / 2, markers=turns),
        upper=mb.Weld("ground", "arm.root"),
        lower=mb.Weld("ground.below", "arm.foot"),
        load=mb.Force("arm.end", (10.0, 0)),
    )
    return mb.equilibrium(model)


def test_cantilever_at_rest_has_the_deflection_and_stress_of_beam_theory():
    rest, moment = cantilever_at_rest(), 0.01 * 0.02**3 / 12
    assert rest["arm.end.x"] == pytest.approx(10 * 0.4**3 / (3 * 2 * MODULUS * moment), rel=3e-3)
    fields = mb.recover(rest, "arm")
    x, y, _ = fields.mesh.nodes.T
    # The nodes of the upper clamp have the mean of a strained cell and an unstrained one.
    expected = 10 * (0.4 - x) * y / moment * np.heaviside(x, 0.5)
    np.testing.assert_allclose(fields.stress()[:, 0], expected, atol=0.01 * expected.max())
    peak = fields.peak_stress()
    assert peak.stress == pytest.approx(expected.max(), rel=0.02)
    assert x[peak.node] == x[expected.argmax()]


def test_nearer_of_two_close_clamps_takes_the_whole_load_and_neither_pulls_along_the_arm():
    rest = cantilever_at_rest()
    reactions = [rest[f"{clamp}.f{axis}"] for clamp in ("upper", "lower") for axis in "xy"]
    np.testing.assert_allclose(reactions, [-10, 0, 0, 0], atol=1e-3)


def test_unstrained_span_keeps_its_shape_however_far_the_rest_bends_and_twists():
    bar = beam(1.0, 0.02, 0.03, joints=[0.01, 0.02], divisions=2)
    reduced = mb.fe.craig_bampton(bar, {"a": 0, "b": 1, "c": 2, "end": 3}, 0)
    tip = np.r_[np.zeros(18), 0, 0.03, 0.02, 0.1, -0.03, 0.045]
    terms, body = floating(reduced, SPATIAL), mb.FlexibleBody(reduced)
    position = np.r_[0, 0, 0, 1, 0, 0, 0, terms.shapes.T @ reduced.mass @ tip / terms.mass]

    @jax.jit
    def seen_from_first(position):
        first, *others = (body.pose(position, name, SPATIAL) for name in "abc")
        return [Offset.between(first, other).translation for other in others]

    np.testing.assert_allclose(seen_from_first(position), [(0.01, 0, 0), (0.02, 0, 0)], atol=1e-10)


def test_body_can_be_one_of_many_in_a_large_model():
    crowd = {f"block{i}": mb.RigidBody(mass=1, inertia=1) for i in range(13)}
    model = mb.Model.planar(rod=mb.FlexibleBody(simeons_rod()), **crowd)
    assert jax.eval_shape(system_of, model, np.zeros(())).twin.patches


def test_slender_body_lags_behind_its_hub_as_a_rod_does():
    section, times = mb.Rectangle(width=0.008, height=0.008), np.linspace(0, 0.06, 61)
    speed = mb.Ramp(0.0, 40.0, duration=0.03, smooth=True)
    reduced = mb.fe.craig_bampton(beam(damping=mb.fe.Damping(stiffness=2e-5)), {"start": 0}, 6)
    rod = {"material": mb.Material(MODULUS, 0.3), "density": DENSITY, "damping": 2e-5}
    model = mb.Model.planar(
        body=mb.FlexibleBody(reduced),
        rod=mb.Rod.straight(length=ROD, nodes=40, section=section, **rod),
        **{f"{n}_pin": mb.Revolute("ground", f"{n}.start") for n in ("body", "rod")},
        **{f"{n}_motor": mb.Motor("ground", f"{n}.start", speed=speed) for n in ("body", "rod")},
    )
    run = mb.simulate(model, times, step=5e-5)
    hub = np.exp(-1j * run["rod.start.angle"])
    fields = mb.recover(run, "body")
    tips = (
        [fields.positions(i)[1] @ [1, 1j, 0] for i in range(61)],
        run["rod.end.x"] + 1j * run["rod.end.y"],
    )
    ours, theirs = (np.array(tips) * hub).imag
    assert abs(theirs).max() > 1e-3
    np.testing.assert_allclose(ours, theirs, atol=0.02 * abs(theirs).max())


def test_planar_model_keeps_only_the_modes_in_its_plane():
    """A square bar's bending modes come in pairs, in any two directions."""
    reduced = mb.fe.normal_modes(BEAM, {"start": 0, "end": 1}, modes=12)
    sound = np.sqrt(MODULUS / DENSITY)
    bending = np.array([4.730041, 7.853205, 10.995608, 14.137165, 17.27876]) ** 2 / ROD**2
    expected = bending * sound * 0.008 / np.sqrt(12)
    np.testing.assert_allclose(floating(reduced, PLANAR).rates[:5], expected, rtol=1e-4)
    clamped = 1.875104**2 / 4.730041**2 * expected[0]
    exact = mb.fe.craig_bampton(BEAM, {"start": 0, "end": 1}, modes=8)
    assert floating(exact, PLANAR).spin_limit == pytest.approx(0.3 * clamped, rel=1e-3)


def test_saved_mechanism_holds_its_reduced_model(tmp_path):
    model = mb.Model.spatial(body=mb.FlexibleBody(tumbler(), damping_ratio=0.03))
    mb.save(model, tmp_path / "model.json")
    loaded = mb.load(tmp_path / "model.json")
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    assert loaded["body.damping_ratio"] == 0.03


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("needs a reduced model, not a Structure", lambda: mb.FlexibleBody(block())),
        ("stiffness_scale is 0", lambda: mb.FlexibleBody(tumbler(), stiffness_scale=0)),
        (
            "linear body is unstable",
            lambda: mb.FlexibleBody(tumbler(), angular_velocity=(0, 0, 1e5)),
        ),
        ("none is 'tip'", lambda: mb.FlexibleBody(tumbler(), markers={"tip": mb.Marker()})),
        ("the limit is 60", lambda: mb.FlexibleBody(mb.fe.craig_bampton(block(), ENDS, 55))),
    ],
)
def test_bad_bodies_are_refused(message, make):
    with pytest.raises(mb.ModelError, match=message):
        mb.Model.spatial(body=make())


def test_residual_shapes_do_not_count_against_the_limit_on_modes():
    body = mb.FlexibleBody(mb.fe.normal_modes(BEAM, {"start": 0, "end": 1}, modes=60))
    assert len(body.is_angular(SPATIAL)) == 6 + 60 + 12


def test_example_validates_and_softens_the_impact(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["flexible_rod.py", str(tmp_path)])
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "flexible_rod.py"))
    pyplot.close("all")
    assert found["reduced"].truncation.ok
    assert found["validation"].ok
    assert found["validation"]["energy drift"].value < 1e-5
    rigid, flexible = found["forces"]
    assert 0.5 * rigid < flexible < rigid
    assert found["peak"].stress > found["nominal"] * flexible / rigid
    assert (tmp_path / "validation.png").read_bytes().startswith(b"\x89PNG")
