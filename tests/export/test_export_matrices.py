"""Reduced bodies, read back by SciPy and pyyeti."""

import dataclasses

import numpy as np
import pytest
from adams_host import ids, numbers, read_dataset
from pyyeti.nastran import bulk, op4
from scipy.io import loadmat
from scipy.linalg import eigh

import jaxmbd as mb

LENGTH, WIDTH, HEIGHT, MODULUS, DENSITY = 0.5, 0.02, 0.01, 2.1e11, 7850.0
MASS = DENSITY * LENGTH * WIDTH * HEIGHT
# Euler and Bernoulli's first free-free mode.
FIRST_HERTZ = 4.730041**2 / (2 * np.pi * LENGTH**2) * (MODULUS * HEIGHT**2 / 12 / DENSITY) ** 0.5
ENDS = {'大头 "a"\n$*': [0], "small": [1]}


@pytest.fixture(scope="module")
def beam():
    return mb.fe.beam_frame(
        [(0.1, 0.2, 0.3), (0.1 + LENGTH, 0.2, 0.3)],
        [(0, 1)],
        mb.Rectangle(width=WIDTH, height=HEIGHT),
        youngs_modulus=MODULUS,
        poisson_ratio=0.3,
        density=DENSITY,
    )


@pytest.fixture(scope="module")
def reduced(beam):
    """With node numbers that fall along the beam, as a file's may."""
    plain = mb.fe.craig_bampton(beam, ENDS, modes=6)
    mesh = dataclasses.replace(plain.mesh, numbers=500 - np.arange(len(plain.mesh.nodes)))
    return dataclasses.replace(plain, mesh=mesh)


def assert_same_frequencies(hertz, reduced, rtol):
    np.testing.assert_allclose(hertz[6:], reduced.frequencies[6:], rtol=rtol)
    assert hertz[:6].max() < 1e-2 * FIRST_HERTZ
    assert hertz[6] == pytest.approx(FIRST_HERTZ, rel=3e-3)


def of_matrices(stiffness, mass):
    return np.sqrt(abs(eigh(stiffness, mass, eigvals_only=True))) / (2 * np.pi)


def assert_is_the_beam(a, b, c, reduced):
    assert_same_frequencies(np.sort(abs(np.linalg.eigvals(a)))[::2] / (2 * np.pi), reduced, 1e-9)
    # Pushed slowly along its axis at one end, it moves as a mass at the other.
    motion = c @ np.linalg.solve(1j * np.eye(len(a)) - a, b)
    assert motion[6, 0] == pytest.approx(-1 / MASS, rel=1e-6)


def test_mat_file_holds_the_system_and_the_interfaces(reduced, tmp_path):
    found = loadmat(mb.export.state_space(reduced, tmp_path / "beam.mat"), simplify_cells=True)
    assert_is_the_beam(found["A"], found["B"], found["C"], reduced)
    assert_same_frequencies(of_matrices(found["stiffness"], found["mass"]), reduced, 1e-7)
    assert [*found["interface_names"]] == [*ENDS]
    assert (found["ports"][9], [*found["interface_nodes"]]) == ("small.rx", [500, 499])
    np.testing.assert_allclose(found["interface_positions"], [(0.1, 0.2, 0.3), (0.6, 0.2, 0.3)])


@pytest.mark.parametrize("output", ["displacement", "acceleration"])
def test_lse_holds_the_system_with_every_digit(reduced, output, tmp_path):
    dataset = read_dataset(mb.export.lse(reduced, tmp_path / "b.adm", output=output, first_id=101))
    (element,), matrices = dataset["LSE"], []
    for name in [name for name in "ABCD" if name in element]:
        entry = dataset["MATRIX"][ids(element, name)[0] - 101]
        matrices.append(np.zeros(ids(entry, "ROWS", "COLUMNS")))
        matrices[-1][tuple(np.array([ids(entry, key) for key in "IJ"]) - 1)] = numbers(
            entry, "VALUES"
        )
    assert len(matrices) == 3 + (output == "acceleration")
    for found, expected in zip(matrices, reduced.state_space(output), strict=False):
        np.testing.assert_array_equal(found, expected)
    if output == "displacement":
        assert_is_the_beam(*matrices, reduced)
    assert ids(dataset["ARRAY"][ids(element, "U")[0] - 101], "VARIABLES") == [*range(101, 113)]
    np.testing.assert_allclose(numbers(dataset["MARKER"][1], "QP"), (0.6, 0.2, 0.3))


def test_dmig_keeps_frequencies_node_numbers_and_positions(reduced, tmp_path):
    (path,) = mb.export.nastran(reduced, tmp_path / "beam.pch")
    found = bulk.rddmig(str(path))
    assert_same_frequencies(of_matrices(found["kaax"], found["maax"]), reduced, 1e-6)
    assert [*found["kaax"].index.unique(0)] == [499, 500, *range(501, 507)]
    assert found["kaax"].loc[(500, 1), (499, 1)] == pytest.approx(
        -MODULUS * WIDTH * HEIGHT / LENGTH
    )
    np.testing.assert_allclose(bulk.rdgrids(str(path))[:, [0, 2]], [(499, 0.6), (500, 0.1)])


@pytest.mark.parametrize("suffix", [".pch", ".op4"])
def test_nastran_files_read_back_as_the_same_body_in_the_same_place(reduced, suffix, tmp_path):
    paths = mb.export.nastran(reduced, tmp_path / f"beam{suffix}", grids={"small": 502})
    if suffix == ".op4":
        found = op4.read(str(paths[0]))
        assert_same_frequencies(of_matrices(found["kxx"], found["mxx"]), reduced, 1e-7)
        assert found["bxx"].any()
    structure = mb.fe.read_nastran(paths[0], paths[-1])
    assert structure.mesh.numbers.tolist() == [500, 502]
    rigid = structure.rigid_motion
    inertia = rigid.T @ structure.mass @ rigid
    np.testing.assert_allclose([inertia[0, 0], inertia[1, 5]], [MASS, MASS * 0.35], rtol=1e-7)
    assert abs(structure.stiffness @ rigid).max() < 1e-8 * abs(structure.stiffness).max()


def test_refusals_name_the_cause_and_write_nothing(beam, reduced, tmp_path):
    free = mb.fe.normal_modes(beam, modes=2)
    cases = {
        "no public specification": lambda: mb.export.nastran(reduced, tmp_path / "a.mnf"),
        "must be a reduced model": lambda: mb.export.lse(beam, tmp_path / "a.adm"),
        "craig_bampton": lambda: mb.export.nastran(free, tmp_path / "a.pch"),
        "no interface": lambda: mb.export.state_space(free, tmp_path / "a.mat"),
        "mean 'small'": lambda: mb.export.nastran(reduced, tmp_path / "a.op4", grids={"smal": 1}),
        "a dictionary": lambda: mb.export.nastran(reduced, tmp_path / "a.op4", grids=[1, 2]),
        "must differ": lambda: mb.export.nastran(reduced, tmp_path / "a.op4", grids={"small": 500}),
        "^link cannot be exported to Adams: it is a FlexibleBody": lambda: mb.export.adams(
            mb.Model.spatial(link=mb.FlexibleBody(reduced)), tmp_path / "folder"
        ),
    }
    for complaint, export in cases.items():
        with pytest.raises(mb.ModelError, match=complaint):
            export()
    assert not [*tmp_path.iterdir()]
