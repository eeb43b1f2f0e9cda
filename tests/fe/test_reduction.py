"""Reduced models against dense and direct solutions of the full ones."""

import dataclasses
import io
import json
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from fe_models import DENSITY, ENDS, MODULUS, STEEL, beam, block, box, ends
from scipy import sparse
from scipy.linalg import eigvalsh, null_space

import jaxmbd as mb
from jaxmbd import ModelError, fe
from jaxmbd.fe import cholesky

KINDS = ["rigid", "averaged", "nodes"]
STORED = Path(__file__).parent / "reduced_version_1.npz"  # as a release wrote it: never change it


@cache
def full_model(structure, kind):
    """Dense stiffness and mass, the markers' motions, and rigid motions, by textbook steps."""
    size, ports, ties = structure.stiffness.shape[0], [], []
    for name in ENDS:
        nodes = structure.mesh.sets[name]
        arms = structure.nodes[nodes] - structure.nodes[nodes].mean(axis=0)
        following = np.vstack([np.c_[np.eye(3), np.cross(arm, np.eye(3))] for arm in arms])
        picks = np.eye(size)[(3 * nodes[:, None] + np.arange(3)).ravel()]
        ports.append(np.linalg.pinv(following) @ picks)
        ties.append(null_space(following.T).T @ picks)
    free = null_space(np.vstack(ties)) if kind == "rigid" else np.eye(size)
    stiffness, mass = (free.T @ m @ free for m in (structure.stiffness, structure.mass))
    return stiffness, mass, np.vstack(ports) @ free, free.T @ structure.rigid_motion


def hertz(stiffness, mass):
    return np.sqrt(abs(eigvalsh(stiffness, mass))) / (2 * np.pi)


def clamped_compliance(stiffness, ports):
    free = null_space(ports[:6])
    return ports[6:] @ free @ np.linalg.solve(free.T @ stiffness @ free, free.T @ ports[6:].T)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("reduction", "modes"), [(fe.craig_bampton, 0), (fe.normal_modes, 2)])
def test_interface_statics_are_exact_with_few_modes_or_none(kind, seed, reduction, modes):
    stiffness, _, ports, _ = full_model(block(seed), kind)
    reduced = reduction(block(seed), ends(kind), modes=modes)
    found = clamped_compliance(reduced.stiffness, reduced.interface_motion)
    expected = clamped_compliance(stiffness, ports)
    scale = np.sqrt(np.outer(*[np.diag(expected)] * 2))
    np.testing.assert_allclose(found / scale, expected / scale, atol=1e-7)
    rigid = reduced.basis @ reduced.rigid_motion
    np.testing.assert_allclose(rigid, block(seed).rigid_motion, atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_frequencies_converge_to_the_full_models_from_above(kind):
    exact = hertz(*full_model(block(0), kind)[:2])[6:12]
    found = [fe.craig_bampton(block(0), ends(kind), n).frequencies for n in (0, 5, 20, 80)]
    assert all(f[5] < 1e-4 * f[6] for f in found)
    errors = np.array([f[6:12] for f in found]) / exact - 1
    assert (errors > 0).all()
    assert (np.diff(errors, axis=0) < 0).all()
    assert errors[-1].max() < 2e-4


@pytest.mark.parametrize("kind", ["rigid", "averaged"])
def test_normal_modes_have_the_full_models_frequencies(kind):
    reduced = fe.normal_modes(block(0), ends(kind), modes=8)
    expected = hertz(*full_model(block(0), kind)[:2])[6:14]
    np.testing.assert_allclose(reduced.frequencies[6:14], expected, rtol=1e-7)
    assert reduced.labels[4:8] == ("ry", "rz", "mode1", "mode2")
    assert reduced.labels[13:] == ("mode8", *(f"residual{n}" for n in range(1, 13)))


@pytest.mark.parametrize("gap", [0.01, 0.3])
def test_free_modes_share_a_bars_weight_between_two_clamps_as_beam_theory_does(gap):
    bar = beam(1.0, 0.02, 0.02, joints=[gap], divisions=4)
    reduced = fe.normal_modes(bar, {"outer": 0, "inner": 1}, modes=6)
    held, size = reduced.interface_motion, len(reduced.labels)
    bordered = np.block([[reduced.stiffness, held.T], [held, np.zeros((12, 12))]])
    weight = np.r_[reduced.mass @ reduced.rigid_motion[:, 1] / bar.total_mass, np.zeros(12)]
    reactions = np.linalg.solve(bordered, weight)[size:]
    expected = np.zeros(12)
    expected[[1, 5, 7, 11]] = gap / 2, gap**2 / 12, 1 - gap / 2, (1 - gap) ** 2 / 2 - gap**2 / 12
    np.testing.assert_allclose(reactions, expected, atol=1e-6)


def test_free_modes_of_a_held_structure_keep_its_statics_and_all_of_them_need_no_more():
    bar = beam(divisions=2)
    rows = slice(6, None)
    matrices = bar.stiffness[rows, rows], bar.mass[rows, rows]
    clamped = fe.Structure(*matrices, bar.nodes, dofs=bar.dofs[rows], grounded=True)
    reduced = fe.normal_modes(clamped, {"tip": 1}, modes=1)
    across = reduced.interface_motion[1]
    expected = 0.3**3 / (3 * MODULUS * 0.008**4 / 12)
    assert across @ np.linalg.solve(reduced.stiffness, across) == pytest.approx(expected)
    assert fe.normal_modes(clamped, {"tip": 1}, modes=12).labels[-1] == "mode12"


def test_no_repeated_frequency_of_a_cube_is_missed():
    cube = fe.solid(fe.Mesh.box((1, 1, 1), (5, 5, 5)), **STEEL)
    exact = hertz(cube.stiffness.toarray(), cube.mass.toarray())
    for count in (8, 30, 42, 43):
        np.testing.assert_allclose(cube.frequencies(count)[6:], exact[6:count])


def test_every_coordinate_is_labelled():
    reduced = fe.craig_bampton(block(), {"a": "start", "b": fe.Interface([72, 74], "nodes")}, 1)
    assert " ".join(reduced.labels) == (
        "a.x a.y a.z a.rx a.ry a.rz b.72.x b.72.y b.72.z b.74.x b.74.y b.74.z mode1"
    )


def test_marker_away_from_its_nodes_is_on_a_rigid_arm():
    tip = fe.Interface([1], at=(0.4, 0, 0))
    stiffness = fe.craig_bampton(beam(), {"root": 0, "tip": tip}, 0).stiffness[6:, 6:]
    expected = (0.4**3 - 0.1**3) / (3 * MODULUS * 0.008**4 / 12)
    assert np.linalg.inv(stiffness)[1, 1] == pytest.approx(expected)


def test_area_weights_make_an_averaged_face_pull_evenly():
    areas = np.outer([1, 2, 1], [1, 2, 1]).ravel()
    faces = {name: fe.Interface(name, "averaged", weights=areas) for name in ENDS}
    stiffness = fe.craig_bampton(block(), faces, 0).stiffness
    assert stiffness[6, 6] == pytest.approx(MODULUS * 0.06 * 0.04 / 0.4)


def test_massless_rotations_keep_the_statics_and_add_no_frequencies():
    source = beam(divisions=8)
    shares = np.r_[0.5, 0.5, np.ones(7)] * source.total_mass / 8
    diagonal = np.outer(shares, [1, 1, 1, 1e-5, 0, 0]).ravel()
    lumped = fe.Structure(source.stiffness, sparse.diags_array(diagonal), source.nodes)
    whole = fe.superelement(lumped, {"root": 0, "tip": 1})
    assert len(whole.frequencies) == 4 * 9
    reduced = fe.craig_bampton(lumped, {"root": 0, "tip": 1}, 4 * 7)
    np.testing.assert_allclose(reduced.frequencies[6:20], whole.frequencies[6:20], rtol=1e-6)
    ports = whole.interface_motion @ whole.elastic_modes.shapes
    moment = np.eye(12)[11] - np.eye(12)[5]
    bend = (moment @ ports) ** 2 @ (1 / whole.elastic_modes.eigenvalues)
    assert bend == pytest.approx(0.3 / (MODULUS * 0.008**4 / 12))


def test_six_rows_to_a_node_may_include_rotations_that_nothing_uses():
    spread = sparse.kron(sparse.eye_array(len(block().nodes)), np.eye(6, 3))
    matrices = (spread @ matrix @ spread.T for matrix in (block().stiffness, block().mass))
    padded = fe.craig_bampton(fe.Structure(*matrices, block().mesh), ENDS, 4)
    np.testing.assert_allclose(
        padded.frequencies[6:], fe.craig_bampton(block(), ENDS, 4).frequencies[6:]
    )


def test_cholmod_agrees_with_the_band_and_its_absence_is_explained(monkeypatch):
    banded = fe.craig_bampton(block(0), ends("averaged"), 6)
    monkeypatch.setattr(cholesky, "QUICK_BAND", 0)
    supernodal = fe.craig_bampton(block(0), ends("averaged"), 6)
    np.testing.assert_allclose(supernodal.frequencies[6:], banded.frequencies[6:], rtol=1e-8)
    with pytest.raises(ModelError, match="indefinite"):
        cholesky.factorise(sparse.csr_array([[1.0, 2], [2, 1]]), np.eye(3)[:2])
    monkeypatch.setitem(sys.modules, "pymetis", None)
    assert fe.craig_bampton(block(0), ends("averaged"), 6) == banded
    monkeypatch.setattr(cholesky, "MAX_BAND_BYTES", 0)
    with pytest.raises(ImportError, match="pip install cvxopt pymetis"):
        fe.craig_bampton(block(0), ENDS, 6)


@pytest.mark.parametrize("output", ["displacement", "velocity", "acceleration"])
def test_state_space_has_the_full_models_frequency_response(output):
    structure, s = block(0).with_damping(fe.Damping(stiffness=2e-6)), 2j * np.pi * 900
    stiffness, mass, ports, _ = full_model(structure, "rigid")
    expected = ports @ np.linalg.solve((1 + 2e-6 * s) * stiffness + s**2 * mass, ports.T)
    reduced = fe.craig_bampton(structure, ENDS, 40)
    a, b, c, d = reduced.state_space(output)
    found = c @ np.linalg.solve(s * np.eye(len(a)) - a, b) + d
    power = ["displacement", "velocity", "acceleration"].index(output)
    np.testing.assert_allclose(found / s**power, expected, atol=1e-4 * abs(expected).max())
    scale = 2e-6 * abs(reduced.stiffness).max()
    np.testing.assert_allclose(reduced.damping_matrix, 2e-6 * reduced.stiffness, atol=1e-7 * scale)


def test_effective_masses_are_a_cantilevers():
    one = fe.Criteria(directions="z")
    reduced = fe.craig_bampton(
        beam(height=0.02, divisions=100), {"root": 0}, 1, excitation=10, criteria=one
    )
    assert reduced.truncation["effective mass"].value == pytest.approx(0.6131, rel=0.01)
    lowest = 1.875104**2 * 0.008 * np.sqrt(MODULUS / DENSITY / 12) / 0.3**2 / (2 * np.pi)
    assert reduced.truncation["frequency coverage"].value == pytest.approx(lowest / 10)
    assert not reduced.truncation.ok
    assert "FAIL  effective mass" in str(reduced.truncation)


def test_reported_response_error_is_that_against_a_direct_solution():
    structure = block(0).with_damping(fe.Damping(stiffness=1e-5))
    reduced = fe.craig_bampton(structure, ENDS, 1, excitation=800)

    def elastic(stiffness, mass, ports, rigid, s):
        free = null_space(rigid.T @ mass)
        dynamic = free.T @ ((1 + 1e-5 * s) * stiffness + s**2 * mass) @ free
        return ports @ free @ np.linalg.solve(dynamic, free.T @ ports.T)

    full = full_model(structure, "rigid")
    own = reduced.stiffness, reduced.mass, reduced.interface_motion, reduced.rigid_motion
    _, mass, ports, rigid = full
    as_a_mass = ports @ rigid @ np.linalg.solve(rigid.T @ mass @ rigid, rigid.T @ ports.T)
    scale = np.diag(elastic(*full, 0) + as_a_mass / (2 * np.pi * 800) ** 2) ** -0.5
    error = 0
    for s in 2j * np.pi * np.linspace(0, 800, 12):
        exact, found = (elastic(*model, s) * np.outer(scale, scale) for model in (full, own))
        difference, size = np.linalg.norm([found - exact, exact], axis=1).max(axis=1)
        error = max(error, difference / size)
    assert reduced.truncation["frequency response"].value == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("limit", ["coverage", "effective_mass", "response_error", "energy_error"])
def test_auto_keeps_the_fewest_modes_that_meet_each_criterion(limit):
    loose = fe.Criteria(0, 0, "xyz", 1e9, 1e9)
    criteria = dataclasses.replace(loose, **{limit: getattr(fe.Criteria(), limit)})
    options = {"contact_time": 1 / 4000, "criteria": criteria}
    reduced = fe.craig_bampton(block(0), ENDS, "auto", **options)
    assert reduced.truncation.ok
    assert reduced.excitation == 4000
    assert not fe.craig_bampton(block(0), ENDS, len(reduced.labels) - 13, **options).truncation.ok


def test_auto_warns_if_the_effective_mass_is_out_of_reach():
    with pytest.warns(UserWarning, match="too little effective mass"):
        reduced = fe.craig_bampton(
            block(0), ends("averaged"), excitation=500, criteria=fe.Criteria(effective_mass=1)
        )
    assert [check.name for check in reduced.truncation.checks if not check.ok] == ["effective mass"]


def test_validation_passes_a_good_reduction_and_fails_a_poor_one():
    good, poor = (fe.craig_bampton(block(0), ENDS, n, excitation=6000) for n in (30, 0))
    assert mb.validate_reduction(block(0), good).ok
    without_axial_modes = fe.craig_bampton(beam(length=3), {"start": 0, "end": 1}, 10)
    assert mb.validate_reduction(beam(length=3), without_axial_modes).ok
    failed = [c.name for c in mb.validate_reduction(block(0), poor).checks if not c.ok]
    assert "interface acceleration" in failed
    assert not {"full model", "six rigid modes", "force balance"} & set(failed)

    stiffness = good.stiffness * (1 + 0.01 * np.diag(np.arange(42) == 0))  # a spring to the ground
    leaky = mb.validate_reduction(block(0), dataclasses.replace(good, stiffness=stiffness))
    assert not leaky["six rigid modes"].ok
    assert not leaky["force balance"].ok


def test_slow_benchmark_pulse_gives_the_static_deflection():
    reduced = fe.craig_bampton(block(0), ENDS, 0)
    case = mb.validate_reduction(block(0), reduced, excitation=10).benchmark
    stiffness, mass, ports, rigid = full_model(block(0), "rigid")
    free, top = null_space(rigid.T @ mass), case.loads[:, 0].argmax()
    static = (
        ports
        @ free
        @ np.linalg.solve(free.T @ stiffness @ free, free.T @ ports.T @ case.loads[top])
    )
    expected = static * case.weights
    np.testing.assert_allclose(
        case.full[0, top] * case.weights, expected, atol=1e-3 * abs(expected).max()
    )


def hinged():
    """Two cubes that share only an edge."""
    mesh = fe.Mesh.box((2, 2, 1), (2, 2, 1))
    return fe.solid(
        dataclasses.replace(mesh, cells={"hexahedron": mesh.cells["hexahedron"][[0, 3]]}), **STEEL
    )


BAD_REDUCTIONS = {
    "'a' and 'b' overlap in 9 nodes": ({"a": "start", "b": range(20)}, 2),
    "'a': it is empty": ({"a": block().nodes[:, 0] > 9}, 2),
    "no set 'strat'. Did you mean 'start'": (["strat"], 2),
    "has node 81, but the nodes are 0 to 80": ({"a": [81]}, 2),
    "'a': it must be one list": ({"a": [[0, 1], [2]]}, 2),
    "lie on one line": ({"a": [0, 1, 2]}, 2),
    "does not hold the body": ({"a": fe.Interface([0], "nodes")}, 2),
    "no kind 'rbe3'": ({"a": fe.Interface("start", "rbe3")}, 2),
    "cannot name an interface": ({"a.b": "start"}, 2),
    "needs an interface": ({}, 2),
    "only 189 such modes": (ENDS, 190),
    "the limit is 500": (ENDS, 501),
    "whole number from 0 up": (ENDS, -1),
    "needs excitation=": (ENDS, "auto"),
}


@pytest.mark.parametrize("message", BAD_REDUCTIONS)
def test_bad_reductions_are_refused_with_their_cause(message):
    with pytest.raises(ModelError, match=message):
        fe.craig_bampton(block(), *BAD_REDUCTIONS[message])


def test_hinges_and_hidden_indefiniteness_are_refused():
    with pytest.raises(ModelError, match="move without strain"):
        fe.craig_bampton(hinged(), {"a": [0, 1, 2, 3]}, 2)
    reduced = fe.craig_bampton(hinged(), {"a": [0, 1, 2, 3], "b": [14, 15, 16, 17]}, 2)
    with pytest.raises(ModelError, match="seventh rigid mode"):
        mb.Model.spatial(body=mb.FlexibleBody(reduced))
    structure = block()
    forces = structure.mass @ fe.normal_modes(structure, modes=1).basis[:, 6]
    buckled = structure.stiffness - 1e10 * np.outer(forces, forces)
    with pytest.raises(ModelError, match="stiffness is indefinite"):
        fe.craig_bampton(fe.Structure(buckled, structure.mass, structure.mesh), ENDS, 2)


def test_saved_model_comes_back_whole(tmp_path):
    structure = fe.solid(box("tetra"), **STEEL)
    interfaces = {"Öse/1": "start", "end": fe.Interface("end", "averaged")}
    reduced = fe.craig_bampton(structure, interfaces, 3, excitation=100)
    fe.save(reduced, tmp_path / "rod")
    assert fe.load(tmp_path / "rod") == reduced
    assert reduced != dataclasses.replace(reduced, damping=fe.Damping())


def test_stored_file_holds_its_beam():
    reduced = fe.load(STORED)
    assert reduced.stiffness[0, 0] == pytest.approx(MODULUS * 0.008**2 / 0.3)
    assert reduced.labels[5:7] == ("start.rz", "end.x")
    assert reduced.truncation["frequency coverage"].ok


def rewritten(**changes):
    with np.load(STORED) as arrays:
        np.savez(file := io.BytesIO(), **dict(arrays) | changes)
    return file.getvalue()


LATER = json.dumps({"format": "jaxmbd reduced model", "version": 2}).encode()
BAD_FILES = {
    "cut short": lambda: STORED.read_bytes()[:-100],
    "version 2.*Upgrade": lambda: rewritten(header=np.frombuffer(LATER, np.uint8)),
    "allow_pickle=False": lambda: rewritten(mass=np.array([{}])),
    "mass does not have the shape": lambda: rewritten(mass=np.eye(2)),
    "basis holds a NaN": lambda: rewritten(basis=np.array([np.nan])),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_are_refused(message, tmp_path):
    (tmp_path / "rod.npz").write_bytes(BAD_FILES[message]())
    with pytest.raises(ModelError, match=message):
        fe.load(tmp_path / "rod.npz")
