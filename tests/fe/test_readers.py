"""Exported matrices: real samples where they are at hand, and small files written here."""

import sys
from pathlib import Path

import numpy as np
import pytest
from fe_models import STEEL, beam, box
from scipy import sparse

import jaxmbd as mb
from jaxmbd import ModelError, fe

DATA = Path(__file__).parents[3] / "shared" / "data" / "fe"
samples = pytest.mark.skipif(not DATA.is_dir(), reason="the third-party sample files are absent")
SOURCE = fe.solid(box("hexahedron", divisions=(2, 1, 1)), **STEEL)
NUMBERS = 10 * np.arange(1, 13)


def assert_frequencies(found, rigid, expected):
    assert (found[:rigid] < 1e-3 * expected[0]).all()
    np.testing.assert_allclose(found[rigid : rigid + len(expected)], expected, rtol=5e-7)


@samples
def test_abaqus_block():
    names = ("blockC3D8_STIF1.mtx", "blockC3D8_MASS1.mtx", "blockC3D8.inp")
    structure = fe.read_abaqus(*(DATA / "abaqus" / name for name in names))
    assert structure.total_mass == pytest.approx(11600)
    free = [438.775166, 438.775166, 555.888157, 967.040273, 967.040273, 1028.046299]
    assert_frequencies(structure.frequencies(), 6, free)
    faces = {f"x{x}": fe.Interface(structure.nodes[:, 0] == x, "nodes") for x in (0, 4)}
    reduced = [439.633608, 439.633608, 557.827214, 983.754873, 983.754873, 1103.895021]
    assert_frequencies(fe.craig_bampton(structure, faces, 10).frequencies, 6, reduced)


@samples
def test_ansys_rotor():
    names = (
        "StiffnessMatrixSparse",
        "MassMatrixSparse",
        "MatrixDofMappingVector",
        "NodalCoordinates",
    )
    structure = fe.read_ansys(*(DATA / "ansys" / f"rotorAnsys{name}.txt" for name in names))
    assert structure.total_mass == pytest.approx(77.966047)
    expected = [104.637011, 104.637011, 187.824087, 212.329701, 224.552106, 238.687912]
    assert_frequencies(structure.frequencies(), 6, expected)
    with pytest.raises(ModelError, match="node mapping is wrong"):
        fe.Structure(structure.stiffness, structure.mass, structure.nodes)


@samples
def test_nastran_superelement_with_a_turned_grid_and_a_singular_mass():
    structure = fe.read_nastran(DATA / "nastran/inboard.op4", DATA / "nastran/inboard.asm")
    grids = {f"grid{number}": structure.mesh.indices(number) for number in (3, 11, 19, 27)}
    reduced = fe.superelement(structure, grids)
    free = [47.926681, 47.985939, 53.273647, 137.646420, 156.953727, 158.291832, 245.776945]
    assert_frequencies(reduced.frequencies, 6, free)
    fixed = [6.129346, 6.130134, 23.631877, 70.510647, 70.79153, 104.808515, 281.949046, 424.813806]
    held = np.diag(fe.craig_bampton(structure, grids, 8).stiffness)[24:]
    assert_frequencies(np.sqrt(held) / (2 * np.pi), 0, fixed)
    model = mb.Model.spatial(body=mb.FlexibleBody(reduced))
    assert model["body"].stiffened(model.space).mass == pytest.approx(1.755052)


@samples
def test_nastran_dmig_whose_mass_lacks_rows():
    structure = fe.read_nastran(DATA / "nastran/sol103_swept_plane.pch")
    expected = [1.339207, 3.406026, 5.610046, 10.882324, 11.057618, 16.004093, 23.216047]
    assert_frequencies(structure.frequencies(), 3, expected)


@samples
def test_calculix_cantilever_and_our_own_elements_on_its_mesh():
    expected = [21.184916, 42.149175, 133.217311, 262.021432, 375.619407, 646.073636]
    assert_frequencies(
        fe.read_calculix(DATA / "calculix/cantilever.sti").frequencies(), 0, expected
    )
    own = fe.solid(
        DATA / "calculix/cantilever.inp", youngs_modulus=2.1e11, poisson_ratio=0.3, density=7850
    )
    held = np.diag(fe.craig_bampton(own, ["ROOT"], 6).stiffness)[6:]
    assert_frequencies(np.sqrt(held) / (2 * np.pi), 0, expected)


def entries(matrix, line):
    lower = sparse.tril(matrix, format="coo")
    return "".join(line(*entry) + "\n" for entry in zip(*lower.coords, lower.data, strict=True))


def numbered(row, column, value):
    return f"{row + 1} {column + 1} {value:.15e}"


def labelled(row, column, value):
    return (
        f"{NUMBERS[row // 3]},{row % 3 + 1}, {NUMBERS[column // 3]},{column % 3 + 1}, {value:.15e}"
    )


def node_rows(separator):
    rows = zip(NUMBERS[::-1], SOURCE.nodes[::-1], strict=True)
    return "".join(separator.join(map(str, (number, *place))) + "\n" for number, place in rows)


CELLS = "".join(
    f"{i + 1}, {', '.join(map(str, NUMBERS[cell]))}\n"
    for i, cell in enumerate(SOURCE.mesh.cells["hexahedron"])
)
DECK = f"""** Prüfstab
*Node
{node_rows(", ")}*Element, type=C3D8R
{CELLS}*Nset, nset=Root, generate
10, 40, 10
*NSET,NSET=Both
root
*Nset, nset=BOTH
120
*Node Output
U
"""


def market(matrix):
    header = f"%%MatrixMarket matrix coordinate real symmetric\n36 36 {sparse.tril(matrix).nnz}\n"
    return header + entries(matrix, numbered)


def files(form):
    """The reader, and the text of each file by its name."""
    pair = SOURCE.stiffness, SOURCE.mass
    if form == "ansys":
        order = np.random.default_rng(0).permutation(12)
        rows = (3 * order[:, None] + np.arange(3)).ravel()
        mapping = "%%MatrixMarket matrix array integer general\n12 1\n"
        texts = [market(matrix[rows][:, rows]) for matrix in pair]
        texts += [mapping + "".join(f"{n}\n" for n in NUMBERS[order])]
        texts += ["Knoten\tX (m)\tY (m)\tZ (m)\n" + node_rows("\t").replace(".", ",")]
        return fe.read_ansys, dict(zip(("k", "m", "map", "nodes"), texts, strict=True))
    if form == "calculix":
        rows = "".join(f"{number}.{direction}\n" for number in NUMBERS for direction in (1, 2, 3))
        texts = [*(entries(matrix, numbered) for matrix in pair), rows, DECK]
        names = ("job.sti", "job.mas", "job.dof", "job.inp")
        return lambda job, *_: fe.read_calculix(job), dict(zip(names, texts, strict=True))
    line = labelled if form == "matrix input" else numbered
    return fe.read_abaqus, {"k": entries(pair[0], line), "m": entries(pair[1], line), "inp": DECK}


def read(folder, form, edit=lambda number, text: text, **options):
    reader, texts = files(form)
    for number, (name, text) in enumerate(texts.items()):
        (folder / name).write_text(edit(number, text), **{"encoding": "utf-8"} | options)
    return reader(*(folder / name for name in texts))


forms = pytest.mark.parametrize("form", ["coordinate", "matrix input", "ansys", "calculix"])


@forms
@pytest.mark.parametrize(
    "options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}, {"encoding": "cp1252"}]
)
def test_matrices_come_back_however_the_files_were_saved(form, options, tmp_path):
    structure = read(tmp_path, form, lambda _, text: text.rstrip() if options else text, **options)
    np.testing.assert_allclose(structure.frequencies()[6:], SOURCE.frequencies()[6:], rtol=1e-9)
    assert not structure.grounded
    if form != "ansys":
        assert structure.mesh.sets["Both"].tolist() == [0, 1, 2, 3, 11]
        np.testing.assert_array_equal(
            structure.mesh.cells["hexahedron"], SOURCE.mesh.cells["hexahedron"]
        )


@forms
@pytest.mark.parametrize("which", [0, 1])
def test_a_matrix_cut_anywhere_is_refused(form, which, tmp_path):
    text = [*files(form)[1].values()][which]
    last_line = text.rindex("\n", 0, -1) + 1
    ends = [
        0,
        len(text) - 2,
        len(text) - 8,
        last_line,
        *np.random.default_rng(0).integers(last_line, size=6),
    ]
    for end in ends:
        with pytest.raises(ModelError, match="cut short"):
            read(
                tmp_path,
                form,
                lambda number, text, end=end: text[:end] if number == which else text,
            )


@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (", ", "."), (";", ","), ("  ", ",")]
)
def test_ansys_node_tables_with_a_title_and_a_column_of_results(separator, decimal, tmp_path):
    table = node_rows("|").replace(".", decimal).replace("\n", "|7\n").replace("|", separator)
    structure = read(tmp_path, "ansys", lambda n, text: f"Rotor 2\n\n{table}" if n == 3 else text)
    np.testing.assert_array_equal(structure.nodes[::-1], SOURCE.nodes)


def test_abaqus_supports_make_a_grounded_structure(tmp_path):
    def clamp(number, text):
        springs = SOURCE.stiffness + sparse.diags_array(1e36 * (np.arange(36) < 12))
        return entries(springs, labelled) if number == 0 else text

    structure = read(tmp_path, "matrix input", clamp)
    held = np.diag(fe.craig_bampton(SOURCE, ["start"], 4).stiffness)[6:]
    assert_frequencies(structure.frequencies(), 0, np.sqrt(held) / (2 * np.pi))
    reduced = fe.craig_bampton(structure, {"tip": SOURCE.mesh.sets["end"]}, 6)
    assert mb.validate_reduction(structure, reduced).ok
    with pytest.raises(ModelError, match="grounded, and a body must be free"):
        mb.Model.spatial(body=mb.FlexibleBody(reduced))


@pytest.mark.parametrize(
    ("form", "which", "old", "new", "message"),
    [
        ("ansys", 3, "(m)", "(mm)", "lengths are in mm.*node_scale"),
        ("ansys", 2, "\n120\n", "\n121\n", "node 121 is not among"),
        ("ansys", 2, "\n120\n", "\n110\n", "twice"),
        ("ansys", 1, ".", ",", "Decimals need a point"),
        ("coordinate", 1, ".", ",", "Decimals need a point"),
        ("coordinate", 1, "\n2 2 ", "\n1 1 ", r"entry \(1, 1\) more than once"),
        ("coordinate", 2, "*Node Output", "*Transform", "local axes"),
        ("coordinate", 2, "\n120, ", "\n110, ", "node 110 is defined twice"),
        ("coordinate", 2, "*Node Output", "*Include, input=inp", "includes itself"),
    ],
)
def test_unclear_files_are_refused(form, which, old, new, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        read(tmp_path, form, lambda n, text: text.replace(old, new) if n == which else text)


@pytest.mark.parametrize("form", ["op4", "dmig"])
def test_nastran_rows_in_a_grids_own_axes_are_turned_back(form, tmp_path):
    import pandas as pd
    from pyyeti.nastran import bulk, op4

    source, path, grids = beam(width=0.02, divisions=1), tmp_path / form, tmp_path / "grids.bdf"
    grids.write_text(
        "CORD2R,5,0,0.,0.,0.,1.,0.,0.\n,0.,1.,0.\nGRID,7,0,0.,0.,0.,0\nGRID,9,0,0.3,0.,0.,5\n"
    )
    turn = sparse.block_diag([np.eye(6), *[np.eye(3)[[1, 2, 0]]] * 2]).toarray()
    matrices = {"kaa": turn @ source.stiffness @ turn.T, "maa": turn @ source.mass @ turn.T}
    if form == "op4":
        op4.write(str(path), matrices)
    else:
        rows = pd.MultiIndex.from_product([[7, 9], range(1, 7)], names=["id", "dof"])
        bulk.wtdmig(str(path), {n: pd.DataFrame(m, rows, rows) for n, m in matrices.items()})
    found = fe.read_nastran(path, grids).stiffness.toarray()
    np.testing.assert_allclose(found, source.stiffness.toarray(), rtol=1e-8, atol=1e-6)

    whole = path.read_bytes()
    for share in (0.3, 0.7, 0.99):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(ModelError, match="cut short"):
            fe.read_nastran(path, grids)


def test_nastran_without_pyyeti_gives_the_pip_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyyeti.nastran", None)
    with pytest.raises(ImportError, match="pip install pyyeti"):
        fe.read_nastran("any.op4")
