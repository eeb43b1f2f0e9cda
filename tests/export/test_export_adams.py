"""Exported datasets and subroutines, run by a test host that plays Adams' side."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from adams_host import Host, numbers, read_dataset
from scipy.spatial.transform import Rotation

import jaxmbd as mb
from c_tools import needs_compiler
from jaxmbd.parts.joints import Joint
from models import pendulum, reference_slider_crank

GENTLE = json.loads((Path(__file__).parents[1] / "slider_crank_references.json").read_text())[
    "gentle"
]
AWKWARD = '销 "a" */ ??/ ;END\\\n%s&'


@pytest.fixture(scope="module")
def slider_crank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adams")
    mb.export.adams(reference_slider_crank("gentle"), folder, duration=0.2)
    return Host(folder)


@needs_compiler
def test_host_reproduces_the_gentle_reference(slider_crank):
    times = np.linspace(0, GENTLE["window"], 51)
    states = slider_crank.run(times, 1e-9)
    np.testing.assert_allclose(
        slider_crank.positions(states, 2)[:, 0], GENTLE["slider_x"], atol=2e-7, rtol=0
    )
    torques = []
    for state, time in zip(states, times, strict=True):
        slider_crank.rates(state, time)
        torques.append(-slider_crank.solution[-1])
    assert np.linalg.norm(np.subtract(torques, GENTLE["torque"])) < 0.01 * np.linalg.norm(torques)


@needs_compiler
def test_set_up_calls_read_every_measure_and_give_zeros(slider_crank):
    for iflag in (1, 3, 0):  # the last evaluates the laws with every measure zero
        assert slider_crank.set_up(iflag) == [(8, [0.0] * 6)] * 2
    for iflag in (5, 7, 9):
        assert [count for count, _ in slider_crank.set_up(iflag)] == [0, 0]
    assert not slider_crank.complaint


def assert_host_follows_simulate(model, duration, folder, atol):
    mb.export.adams(model, folder)
    host, times = Host(folder), np.linspace(0, duration, 11)
    states, run = host.run(times, 1e-9), mb.simulate(model, times, step=5e-6)
    table = run.to_pandas(*(f"{body}.{axis}" for body in model.bodies for axis in "xyz"))
    found = np.hstack([host.positions(states, number) for number in range(len(model.bodies))])
    assert np.ptp(found[:, -3:], axis=0).max() > 1000 * atol
    np.testing.assert_allclose(found, table, atol=atol, rtol=0)
    return host


@needs_compiler
def test_planar_loops_drives_springs_and_latches_move_as_in_simulate(tmp_path):
    model = mb.Model.planar(
        gravity=(1, -9.81),
        ground={"rail": mb.Marker(at=(0, -0.02), angle=0.1), "far": mb.Marker(at=(1, 0))},
        crank=mb.Bar(length=0.05, mass=0.3, angle=1.0),
        rod=mb.Bar(length=0.12, mass=0.2, at=(0.03, 0.04), angle=-0.4),
        main=mb.Revolute("ground", "crank.start"),
        motor=mb.Motor("ground", "crank.start", speed=mb.Ramp(10, 30, 0.1, smooth=True)),
        pin=mb.Revolute("crank.end", "rod.start"),
        slider=mb.RigidBody(mass=0.1, inertia=1e-4, at=(0.14, 0), angle=0.1),
        wrist=mb.Revolute("slider", "rod.end"),
        guide=mb.Prismatic("ground.rail", "slider"),
        ball=mb.RigidBody(
            mass=0.14,
            inertia=1e-3,
            centre_of_mass=(0, 0.01),
            at=(1, 0),
            angle=7.0,
            velocity=(0.3, 0),
        ),
        coil=mb.TorsionSpring("ground.far", "ball", stiffness=0.1),
        spring=mb.Spring("slider", "ball", 5.0, 0.8, damping=0.1),
        **{AWKWARD: mb.ClearanceRevolute("ground.far", "ball", 0.02, 5e-3, mb.Flores(1e7, 0.7))},
    )
    host = assert_host_follows_simulate(model, 0.05, tmp_path, atol=2e-6)
    assert [len(host.dataset[kind]) for kind in ("GFORCE", "SFORCE", "DIFF")] == [1, 2, 4]
    for file in ("mechanism.adm", "mechanism.c"):
        assert '销 "a" %2A/' in (tmp_path / file).read_text(encoding="utf-8")

    host.start[13 * 3] = np.nan
    host.rates(host.start, 0.0)
    assert f"{AWKWARD} gave a value that is NaN" in host.complaint


@needs_compiler
def test_spatial_joints_inertia_and_friction_move_as_in_simulate(tmp_path):
    turns = Rotation.random(3, rng=0).as_matrix()
    inertia = turns[0] @ np.diag([0.01, 0.015, 0.02]) @ turns[0].T
    ends = {"a": mb.Marker((0.1, 0.02, 0), rotation=turns[1]), "b": mb.Marker((0, 0.1, 0.05))}
    friction = mb.LuGre(0.3, 0.2, stiffness=1e4)
    model = mb.Model.spatial(
        gravity=(1, 2, -9.81),
        ground={"axis": mb.Marker(rotation=turns[2]), "hook": mb.Marker((0.2, 0.1, 0.4))},
        hub=mb.RigidBody(
            mass=1, inertia=inertia, rotation=turns[2], centre_of_mass=(0.01, 0, 0.02), markers=ends
        ),
        cross=mb.Universal("ground.axis", "hub"),
        ball=mb.RigidBody(mass=0.3, inertia=inertia / 10, markers=ends),
        socket=mb.ClearanceSpherical(
            "hub.a", "ball.b", 0.02, 1e-3, mb.HuntCrossley(1e6, 5), friction
        ),
        cord=mb.Distance("ground.hook", "ball.a", 0.45),
        ram=mb.Actuator(
            "ground.hook", "ball", position=lambda time: 0.02 * jnp.sin(20 * time) - 0.15
        ),
    )
    assert_host_follows_simulate(model, 0.1, tmp_path, atol=2e-6)


@pytest.mark.parametrize(
    ("options", "flags", "expected"),
    [
        (
            {"max_iterations": 25, "tolerance": 1e-6, "max_step": 1e-3},
            ["GSTIFF", "SI2"],
            {"MAXIT": 25, "ERROR": 1e-6, "HMAX": 1e-3},
        ),
        (
            {"method": mb.Newmark(0.3025, 0.6), "step": 1e-5},
            ["NEWMARK"],
            {"BETA": 0.3025, "GAMMA": 0.6, "HMAX": 1e-5},
        ),
        ({"method": mb.HHT(-0.2), "duration": 3}, ["HHT"], {"ALPHA": -0.2, "HMAX": 0.03}),
        ({"method": mb.GeneralisedAlpha(0.6)}, ["HHT"], {"ALPHA": -0.25}),
    ],
)
def test_integrator_settings_and_every_digit_reach_the_dataset(options, flags, expected, tmp_path):
    mass = np.random.default_rng(0).uniform(0.1, 0.2)
    mb.export.adams(
        reference_slider_crank("gentle").replace({"rod.mass": mass}), tmp_path, **options
    )
    dataset = read_dataset(tmp_path / "mechanism.adm")
    (integrator,) = dataset["INTEGRATOR"]
    assert integrator["flags"] == flags
    assert numbers(integrator, *expected) == pytest.approx([*expected.values()], rel=1e-15)
    assert numbers(dataset["PART"][2], "MASS") == mass


class Slot(Joint):
    def constraint_errors(self, offset, clock):
        return offset.separation[:1] ** 3


@pytest.mark.parametrize(
    ("part", "complaint"),
    [
        (Slot("ground", "bar"), "no joint like a Slot"),
        (mb.Revolute("ground", "bar", radius=0.1, friction=mb.Coulomb(0.1)), "on its reaction"),
        (mb.Motor("ground", "bar", speed=lambda time, angle: angle), "only on time"),
        (mb.Torque("bar", lambda time: jnp.sort(jnp.stack([time, -time]))[0]), "operation 'sort'"),
    ],
)
def test_part_without_a_counterpart_is_refused_by_name(part, complaint, tmp_path):
    with pytest.raises(mb.ModelError, match=f"^odd cannot be exported.*{complaint}"):
        mb.export.adams(pendulum(odd=part), tmp_path / "new")
    assert not [*tmp_path.iterdir()]


def test_rod_is_refused_by_name(tmp_path):
    stiffnesses = {f"{kind}_stiffness": 1.0 for kind in ("axial", "torsional", "bending")}
    cable = mb.Rod.straight(length=1, nodes=5, mass_per_length=0.1, **stiffnesses)
    with pytest.raises(mb.ModelError, match=r"^cable cannot be exported to Adams: it is a Rod"):
        mb.export.adams(mb.Model.spatial(cable=cable), tmp_path)


def test_failure_to_write_one_file_changes_none(tmp_path):
    (tmp_path / "mechanism.adm").write_text("old")
    (tmp_path / "mechanism.txt").mkdir()
    with pytest.raises(OSError, match=r"mechanism\.txt"):
        mb.export.adams(reference_slider_crank("gentle"), tmp_path)
    assert (tmp_path / "mechanism.adm").read_text() == "old"
    assert len([*tmp_path.iterdir()]) == 2
