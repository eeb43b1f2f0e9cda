"""Meshes, solids and beams against closed forms and scikit-fem's own assembly."""

import dataclasses
import subprocess
import sys

import meshio
import numpy as np
import pytest
import skfem
from fe_models import DENSITY, ENDS, MODULUS, POISSON, SIZE, STEEL, beam, block, box, warped
from scipy import sparse
from scipy.spatial.transform import Rotation
from skfem.io import from_meshio
from skfem.models.elasticity import lame_parameters, linear_elasticity

from jaxmbd import Circle, ModelError, Rectangle, fe
from jaxmbd.fe.elements import SOLIDS
from jaxmbd.fe.solids import nodal_stress, von_mises

FREE_BEAM_ROOTS = np.array([4.730040745, 7.853204624])


@pytest.mark.parametrize("kind", SOLIDS)
def test_uniform_strain_has_the_energy_and_stress_of_hookes_law(kind):
    structure = fe.solid(box(kind), **STEEL)
    gradient = np.random.default_rng(1).normal(size=(3, 3))
    strain, (first, shear) = (gradient + gradient.T) / 2, lame_parameters(MODULUS, POISSON)
    stress = first * np.trace(strain) * np.eye(3) + 2 * shear * strain
    field = structure.nodes @ gradient.T
    energy = field.ravel() @ structure.stiffness @ field.ravel()
    assert energy == pytest.approx(np.sum(stress * strain) * np.prod(SIZE), rel=1e-10)

    found = nodal_stress(structure.mesh, structure.elasticity, field[..., None])[..., 0]
    entries = stress[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]]
    np.testing.assert_allclose(found, np.broadcast_to(entries, found.shape), rtol=1e-8)
    deviator = stress - np.trace(stress) / 3 * np.eye(3)
    np.testing.assert_allclose(von_mises(found), np.sqrt(1.5 * np.sum(deviator**2)))

    mass, turn = DENSITY * np.prod(SIZE), structure.rigid_motion[:, 5]
    assert structure.total_mass == pytest.approx(mass)
    inertia = mass * (SIZE[0] ** 2 / 3 + SIZE[1] ** 2 / 12)
    assert turn @ structure.mass @ turn == pytest.approx(inertia)


def test_distorted_cells_match_scikit_fem():
    mesh = warped(box("hexahedron"), seed=2)
    theirs = from_meshio(meshio.Mesh(mesh.nodes, mesh.cells))
    basis = skfem.Basis(theirs, skfem.ElementVector(skfem.ElementHex1()), intorder=3)
    expected = linear_elasticity(*lame_parameters(MODULUS, POISSON)).assemble(basis)
    assert abs(fe.solid(mesh, **STEEL).stiffness - expected).max() < 1e-11 * expected.max()


@pytest.mark.parametrize("kind", ["tetra10", "hexahedron20", "hexahedron27"])
def test_slender_quadratic_solid_bends_at_the_frequency_of_a_beam(kind):
    structure = fe.solid(box(kind, (1.0, 0.015, 0.01), (24, 1, 1)), **STEEL)
    expected = FREE_BEAM_ROOTS[0] ** 2 * 0.01 * np.sqrt(MODULUS / DENSITY / 12) / (2 * np.pi)
    assert structure.frequencies(7)[6] == pytest.approx(expected, rel=3e-3)


def test_beam_has_the_bending_torsion_and_axial_frequencies_of_theory():
    section = Circle(0.1, bore=0.06)
    tube = fe.beam_frame([(0, 0, 0), (0.6, 0, 0.8)], [(0, 1)], section, **STEEL, divisions=60)
    sound = np.sqrt(MODULUS / DENSITY)
    bending = FREE_BEAM_ROOTS**2 * sound * np.hypot(0.1, 0.06) / 4 / (2 * np.pi)
    expected = [*bending, *bending, sound / np.sqrt(2 + 2 * POISSON) / 2, sound / 2]
    np.testing.assert_allclose(tube.frequencies(12)[6:], np.sort(expected), rtol=2e-4)


def test_bent_frame_in_any_attitude_deflects_as_castigliano_says():
    a, b, turn = 0.5, 0.3, Rotation.random(random_state=3)
    up = turn.apply([0, 0, 1])
    section = fe.Profile(area=2e-4, about_y=2e-9, about_z=7e-9, torsion=5e-9)
    joints = turn.apply([(0, 0, 0), (a, 0, 0), (a, b, 0)])
    frame = fe.beam_frame(joints, [(0, 1), (1, 2)], section, **STEEL, z_axis=up)
    stiffness = fe.craig_bampton(frame, {"root": 0, "tip": 2}, 0).stiffness[6:, 6:]
    twisting = a * b**2 * (2 + 2 * POISSON) / section.torsion
    expected = ((a**3 + b**3) / (3 * section.about_y) + twisting) / MODULUS
    assert up @ np.linalg.inv(stiffness)[:3, :3] @ up == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("form", ["gmsh22", "abaqus"])
def test_named_sets_in_a_file_become_interfaces(form, tmp_path):
    mesh = box("tetra")
    nodes = np.r_[1000 * mesh.nodes, [[5e3, 0, 0]]]  # in millimetres, with a stray point
    if form == "abaqus":
        path, written = tmp_path / "bar.inp", meshio.Mesh(nodes, mesh.cells, point_sets=mesh.sets)
    else:
        faces = [mesh.sets[name].reshape(2, 3) for name in ENDS]
        tags = [np.array([1, 1, 2, 2]), np.ones(len(mesh.cells["tetra"]), int)]
        path = tmp_path / "bar.msh"
        written = meshio.Mesh(
            nodes,
            {"triangle": np.concatenate(faces), **mesh.cells},
            cell_data={"gmsh:physical": tags, "gmsh:geometrical": tags},
            field_data={"start": [1, 2], "end": [2, 2], "steel": [1, 3]},
        )
    meshio.write(path, written, form)
    read, direct = (fe.solid(m, **STEEL) for m in (fe.read_mesh(path, scale=1e-3), mesh))
    found, expected = (fe.craig_bampton(s, ENDS, 2).frequencies[6:] for s in (read, direct))
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "form"), [("a.inp", "abaqus"), ("a.vtu", "vtu"), ("a.msh", "ansys")]
)
def test_a_mesh_that_is_cut_short_is_refused(name, form, tmp_path):
    mesh, path = box("hexahedron"), tmp_path / name
    meshio.write(
        path,
        meshio.Mesh(mesh.nodes, mesh.cells),
        form,
        **({} if form == "abaqus" else {"binary": False}),
    )
    lines = path.read_text().splitlines(keepends=True)
    for count in (0, len(lines) // 2, -2):
        path.write_text("".join(lines[:count]))
        with pytest.raises(ModelError, match="cut short"):
            fe.read_mesh(path)


def test_deck_with_a_second_node_card_keeps_its_first(tmp_path):
    mesh, path = box("hexahedron"), tmp_path / "a.inp"
    meshio.write(path, meshio.Mesh(mesh.nodes, mesh.cells))
    path.write_text(path.read_text() + "*Node, nset=pilot\n999, 1., 2., 3.\n")
    assert fe.solid(path, **STEEL).total_mass == pytest.approx(DENSITY * np.prod(SIZE))


def test_millimetres_and_tonnes_convert_to_si():
    section = Rectangle(width=8, height=8)
    material = {
        "youngs_modulus": MODULUS / 1e6,
        "poisson_ratio": POISSON,
        "density": DENSITY / 1e12,
    }
    own = fe.beam_frame([(0, 0, 0), (300, 0, 0)], [(0, 1)], section, **material)
    converted, expected = own.in_si(length=1e-3, mass=1e3), beam()
    for name in ("stiffness", "mass"):
        found, wanted = (getattr(s, name).diagonal() for s in (converted, expected))
        np.testing.assert_allclose(found, wanted)
    np.testing.assert_allclose(converted.nodes, expected.nodes)


def test_rayleigh_damping_has_its_ratios_at_its_two_frequencies():
    rates = 2 * np.pi * np.array([50, 900])
    coefficients = fe.Damping.rayleigh((0.01, 0.03), (50, 900)).coefficients(rates)
    np.testing.assert_allclose(coefficients / (2 * rates), (0.01, 0.03))


def spoiled(matrix, changes):
    matrix = matrix.tolil()
    for place, factor in changes.items():
        matrix[place] *= factor
    return matrix


K, M, NODES = block().stiffness, block().mass, block().nodes
TWICE = [sparse.block_diag([m, m]) for m in (K, M)]
BAD_STRUCTURES = {
    "stiffness has 243 rows and mass has 240": (K, M[3:, 3:], NODES),
    "243 rows, but 80 nodes have 240 or 480": (K, M, NODES[1:]),
    r"stiffness is unsymmetric: entry \(0, 1\)": (spoiled(K, {(0, 1): 1.01}), M, NODES),
    "Only one triangle": (sparse.triu(K), M, NODES),
    r"stiffness is indefinite: entry \(5, 5\)": (spoiled(K, {(5, 5): -1}), M, NODES),
    r"mass is indefinite: entry \(0, 3\)": (K, spoiled(M, {(0, 3): 9, (3, 0): 9}), NODES),
    "mass is indefinite: some motion": (K, M - 0.2 * sparse.diags_array(M.diagonal()), NODES),
    "mass holds a NaN": (K, spoiled(M, {(0, 0): np.nan}), NODES),
    "mass is zero": (K, 0 * M, NODES),
    "must hold real numbers": (K * 1j, M, NODES),
    "turn stores energy.*node mapping is wrong": (K, M, NODES[[1, 0, *range(2, len(NODES))]]),
    "shift stores energy.*grounded=True": (spoiled(K, {(0, 0): 2}), M, NODES),
    "disconnected: it has 2 pieces": (*TWICE, np.r_[NODES, NODES + 1]),
    "a row of x, y, z": (K, M, NODES[:, :2]),
}


@pytest.mark.parametrize("message", BAD_STRUCTURES)
def test_bad_matrices_are_refused_with_their_cause(message):
    with pytest.raises(ModelError, match=message):
        fe.Structure(*BAD_STRUCTURES[message])


BAD_SHAPES = {
    "three numbers": lambda: fe.Mesh.box(SIZE, 2),
    "must be dictionaries": lambda: fe.Mesh(NODES, block().mesh.cells["hexahedron"]),
    "two different frequencies": lambda: fe.Damping.rayleigh(0.02, 100),
    "elasticity must be two": lambda: fe.Structure(K, M, NODES, elasticity=MODULUS),
    "must be a Criteria": lambda: fe.craig_bampton(block(), ENDS, 2, criteria={"coverage": 3}),
}


@pytest.mark.parametrize("message", BAD_SHAPES)
def test_arguments_of_the_wrong_shape_are_named(message):
    with pytest.raises(ModelError, match=message):
        BAD_SHAPES[message]()


@pytest.mark.parametrize(
    ("message", "kind", "order"),
    [
        ("flat or folded", "hexahedron", [0, 1, 3, 2, 4, 5, 6, 7]),
        ("wedge cells", "wedge", range(6)),
    ],
)
def test_unusable_cells_are_refused(message, kind, order):
    mesh = box("hexahedron")
    with pytest.raises(ModelError, match=message):
        fe.solid(
            dataclasses.replace(mesh, cells={kind: mesh.cells["hexahedron"][:, order]}), **STEEL
        )


def test_importing_the_package_loads_no_finite_element_library():
    code = "import sys, jaxmbd; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cvxopt", "meshio", "pymetis", "pyyeti", "skfem"} & set(loaded)
