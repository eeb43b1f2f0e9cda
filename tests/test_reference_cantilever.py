"""The continuum cantilevers, against solutions that were found in other ways."""

import numpy as np
import pytest
from scipy.integrate import quad

import jaxmbd as mb
from jaxmbd.reference import bending, theories

ROD = {"length": 1, "bending_stiffness": 0.5, "axial_stiffness": 1000, "shear_stiffness": 384.615}
# Source: cantilever.json, the table of a separate program, cantilever_reference.py, which shoots
# from the clamp for the root moment. Its own check by collocation agrees to 2e-13 m.
TIPS = {
    (0.01, "extensible"): (0.999973402022, 0.006666362997),
    (0.01, "inextensible"): (0.999973335365, 0.006666361931),
    (0.01, "cosserat"): (0.999973228713, 0.006692360250),
    (0.01, "linear"): (1.0, 0.006666666667),
    (0.5, "extensible"): (0.943689396755, 0.301819276378),
    (0.5, "inextensible"): (0.943566763717, 0.301720773800),
    (0.5, "cosserat"): (0.943370608717, 0.302863255376),
    (0.5, "linear"): (1.0, 0.333333333333),
    (2.0, "extensible"): (0.671474099846, 0.671290208123),
    (2.0, "inextensible"): (0.671058757753, 0.669964181278),
    (2.0, "cosserat"): (0.670393825898, 0.673045032161),
    (5.0, "extensible"): (0.445586247441, 0.814606703357),
    (5.0, "inextensible"): (0.445004402246, 0.810609024880),
    (5.0, "cosserat"): (0.444071465430, 0.817219885380),
}


def bent(force=0.5, **changes):
    return mb.reference.cantilever(force, **ROD | changes)


@pytest.mark.parametrize(("force", "theory"), TIPS)
def test_tip_is_the_tabulated_one(force, theory):
    shape = bent(force, theory=theory)
    assert shape.tip == pytest.approx(TIPS[force, theory], abs=1e-11)
    assert shape.disagreement < 1e-9
    assert shape.boundary_residual < 1e-10


@pytest.mark.parametrize("force", [0.1, 0.5, 5.0])
def test_elastica_keeps_its_first_integral(force):
    """EI a'^2 / 2 = F (sin a_tip - sin a) gives arc length and position by quadrature in a."""
    shape, scale = bent(force, theory="inextensible"), np.sqrt(2 * 0.5 / force)
    tip_sine = (shape.tip[0] / scale) ** 2  # the root moment is F x_tip

    def integral(power, end):  # of sin(a)^power ds, with sin a = tip_sine - u^2
        def integrand(u):
            sine = tip_sine - u**2
            return scale * sine**power / np.sqrt(1 - sine**2)

        return quad(integrand, end, np.sqrt(tip_sine), epsabs=1e-12, epsrel=1e-12)[0]

    assert integral(0, 0) == pytest.approx(1, abs=1e-9)
    for u in np.sqrt(tip_sine) * np.array([0.05, 0.4, 0.8]):
        expected = (shape.tip[0] - scale * u, integral(1, u))
        assert shape.centreline(integral(0, u)) == pytest.approx(expected, abs=1e-9)


def test_heavy_load_bends_only_a_layer_at_the_clamp():
    layer = np.sqrt(0.5 / 1000)
    endless_elastica = (np.sqrt(2) * layer, 1 - (2 - np.sqrt(2)) * layer)
    assert bent(1000, theory="inextensible").tip == pytest.approx(endless_elastica, abs=1e-11)


def test_slight_load_gives_timoshenkos_deflection():
    deflection = bent(1e-9, length=3, theory="cosserat").tip[1]
    assert deflection / 1e-9 == pytest.approx(3**3 / (3 * 0.5) + 3 / 384.615, rel=1e-9)


def test_cosserat_rod_tends_to_the_unshearable_one_as_its_shear_compliance():
    arc, stiffnesses = np.linspace(0, 1, 11), np.array([1e4, 1e6, 1e8])
    unshearable = bent().centreline(arc)
    gaps = [
        np.abs(bent(theory="cosserat", shear_stiffness=each).centreline(arc) - unshearable).max()
        for each in stiffnesses
    ]
    assert gaps * stiffnesses == pytest.approx(gaps[0] * stiffnesses[0], rel=1e-2)
    assert 0 < gaps[-1] < 0.5 / 1e8


def test_similar_rods_take_similar_shapes():
    large = bent(length=20, bending_stiffness=0.5 * 20**2)
    assert large.tip / 20 == pytest.approx(TIPS[0.5, "extensible"], abs=1e-11)


def test_rod_bends_in_the_plane_of_its_force():
    x, w = TIPS[0.5, "extensible"]
    assert bent((0, 0.3, -0.4)).tip == pytest.approx((x, 0.6 * w, -0.8 * w), abs=1e-11)
    assert bent(-0.5).tip == pytest.approx((x, -w), abs=1e-11)
    assert bent((0, 0, 0)).centreline([0, 0.5]).tolist() == [[0, 0, 0], [0.5, 0, 0]]


def test_errors_of_a_straight_rod_are_those_of_the_cubic():
    shape = bent((0, 0.3, -0.4), length=2, theory="linear")
    straight = np.linspace([0, 0, 0], [2, 0, 0], 7)
    assert shape.tip_error(straight) == pytest.approx(1)
    assert shape.centreline_rms(straight) == pytest.approx(8 / 3 * np.sqrt(33 / 140), rel=1e-6)


def test_tip_error_counts_the_shortening():
    x, w = TIPS[0.5, "extensible"]
    expected, shape = (1 - x) / np.hypot(1 - x, w), bent()
    assert shape.tip_error([[0, 0], [1, w]]) == pytest.approx(expected)
    assert shape.tip_error([[0, 0, 0], [1, w, 0]]) == pytest.approx(expected)


@pytest.mark.parametrize("nodes", [51, 2001])
def test_exact_nodes_leave_the_error_of_their_chords(nodes):
    shape = bent(theory="linear")  # its curvature falls from 1 to 0, so its mean square is 1/3
    corners = shape.centreline(np.linspace(0, 1, nodes))
    assert shape.centreline_rms(corners) * (nodes - 1) ** 2 == pytest.approx(360**-0.5, rel=5e-3)


def test_solutions_that_disagree_are_refused(monkeypatch):
    monkeypatch.setattr(theories, "COLLOCATION_TOLERANCES", (1e-3, 1e-11))
    with pytest.raises(mb.SimulationError, match="refused: its solutions differ"):
        bent(50)


def test_solution_that_misses_its_boundary_is_refused(monkeypatch):
    def missing(loading):
        return bending.by_shooting(loading)._replace(boundary_residual=2e-10)

    monkeypatch.setattr(theories, "by_shooting", missing)
    with pytest.raises(mb.SimulationError, match=r"boundary residual of 2\.0e-10"):
        bent()


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda: bent(theory="Coserat"), "Did you mean 'cosserat'"),
        (lambda: bent((0.1, 0.5, 0)), "along the rod's axis"),
        (lambda: bent([0, 1, 2, 3]), "force has shape"),
        (lambda: bent(np.nan), "force is not finite"),
        (lambda: bent("heavy"), "force must be made of plain numbers"),
        (lambda: bent(1e9), "too large for bending_stiffness"),
        (lambda: bent(1000, theory="cosserat"), "shear over"),
        (lambda: bent(length=0), "length is 0"),
        (lambda: bent(bending_stiffness=(0.5, 1)), "one positive number"),
        (lambda: bent(axial_stiffness=None), "extensible theory needs axial_stiffness"),
        (lambda: bent(theory="cosserat", shear_stiffness=-1), "shear_stiffness is -1"),
        (lambda: bent().centreline(1.01), "between 0 and the length"),
        (lambda: bent().tip_error(np.zeros((3, 20))), "nodes has shape"),
        (lambda: bent().centreline_rms([[0, 0], [np.nan, 0]]), "nodes is not finite"),
        (lambda: bent((0, 0, 1)).tip_error(np.zeros((5, 2))), "no z column"),
        (lambda: bent(0).tip_error(np.zeros((5, 2))), "which is zero"),
    ],
)
def test_bad_input_is_named(ask, cause):
    with pytest.raises(mb.ModelError, match=cause):
        ask()
