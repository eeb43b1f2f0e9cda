"""Pictures and printed tables show the numbers of the model and the run."""

import sys

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

import jaxmbd as mb
from jaxmbd.solve.modes import Modes
from jaxmbd.view import closeups, dynamics, movie, poses, shapes

TIMES = np.linspace(0, 0.2, 201)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def run():
    return mb.simulate(mb.mechanisms.slider_crank(), TIMES)


def panel_of(figure):
    return next(panel for panel in figure.axes if panel.get_xlabel() == "x (m)")


def names_in(figure):
    return {name: t for t in panel_of(figure).texts for name in t.get_text().splitlines()}


def test_plot_draws_signals_against_time_or_folded_crank_angle(run):
    (panel,) = mb.plot(run, "crank.angle").axes
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("time (s)", "crank.angle (rad)")
    np.testing.assert_allclose(panel.lines[0].get_xydata().T, [TIMES, 62.8 * TIMES], atol=1e-9)

    (panel,) = mb.plot(run, "crank.end.y", against="crank.angle", fold=True).axes
    degrees, heights = panel.lines[0].get_xydata().T
    assert panel.get_xlabel() == "crank.angle (°)"
    assert np.isnan(degrees[1:]).any()
    assert np.nanmax(degrees) <= 360
    np.testing.assert_allclose(heights, 0.05 * np.sin(np.radians(degrees)), atol=1e-9)


def test_drawing_names_each_part_where_it_is_and_magnifies_the_play(run):
    figure = mb.draw(run, time=0.115)
    names, angle = names_in(figure), 62.8 * 0.115
    assert names.keys() == set(run.model.names)
    pin = 0.05 * np.array([np.cos(angle), np.sin(angle)])
    np.testing.assert_allclose(names["crankpin"].get_position(), pin)

    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in panel_of(figure).texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)

    eccentricity = np.array([run["wristpin.ex"][115], run["wristpin.ey"][115]]) / 1e-4
    journal = figure.axes[0].patches[1]
    np.testing.assert_allclose(journal.get_xy().max(axis=0) - 0.7, 0.3 * eccentricity, atol=1e-3)
    assert journal.get_facecolor()[0] > 0.9  # red
    assert mb.draw(run, time=0).axes[0].patches[1].get_facecolor()[0] < 0.6


def test_dollar_signs_in_names_are_not_a_formula():
    name = r"pin $\worn$.ex"
    dynamics.growth(name, TIMES, {name: TIMES}, {name: 0.1}).draw_without_rendering()


def test_closeup_of_a_tilted_slider_touches_with_its_corner():
    guide = mb.ClearancePrismatic("ground", "slider", 0.1, 0.05, 1e-4, mb.Hertz(1e9))
    tilts = np.array([[[1, -a, 0], [a, 1, 0], [0, 0, 1]] for a in (1.9e-3, 2.1e-3)])
    assert closeups._slider(guide, np.zeros((2, 3)), tilts)[2].tolist() == [[False], [True]]


def test_model_is_drawn_assembled_or_else_as_placed():
    model = mb.Model.planar(
        ground={"hook": mb.Marker(at=(1, 2))},
        arm=mb.Bar(length=0.5, mass=1, angle=np.pi / 2),
        pivot=mb.Revolute("ground.hook", "arm.start"),
        tie=mb.Distance("ground", "arm.start", 5**0.5),
    )
    np.testing.assert_allclose(names_in(mb.draw(model))["arm"].get_position(), (1, 2.25))
    broken = model.replace({"tie.length": 1.0})
    with pytest.raises(mb.ModelError, match=r"stays open.*assembled=False"):
        mb.draw(broken)
    placed = names_in(mb.draw(broken, assembled=False))["arm"].get_position()
    np.testing.assert_allclose(placed, (0, 0.25), atol=1e-12)


def test_spatial_rod_and_stacked_links_are_drawn_where_they_lie():
    stiff = {"axial_stiffness": 1, "bending_stiffness": 1, "torsional_stiffness": 1}
    links = {f"link{i}": mb.Bar(length=1, mass=1, at=(0, i, 2)) for i in range(25)}
    rod = mb.Rod.straight(length=4, nodes=5, mass_per_length=1, at=(0, 0, -1), **stiff)
    figure = mb.draw(mb.Model.spatial(rod=rod, **links), assembled=False)
    figure.draw_without_rendering()
    names = names_in(figure)
    np.testing.assert_allclose(names["rod"].get_position_3d(), (2, 0, -1), atol=1e-12)
    np.testing.assert_allclose(names["link24"].get_position_3d(), (0.5, 24, 2), atol=1e-12)


def test_deformed_mesh_follows_its_interface_marker():
    mesh = mb.fe.Mesh.box((1, 0.1, 0.1), (4, 1, 1))
    structure = mb.fe.solid(mesh, youngs_modulus=2e11, poisson_ratio=0.3, density=7850)
    body = mb.FlexibleBody(mb.fe.craig_bampton(structure, ["start", "end"], modes=0), angle=0.5)
    model = mb.Model.planar(rod=body)
    position = np.array(poses.starting_position(model, False))
    position[3:] = 1e-3
    bent = poses.poses_of(model, position[None])
    straight, true, doubled = (shapes.shapes_of(model, bent, k)[0][0] for k in (0, 1, 2))
    assert len(true.cells) == 4 * 4 + 2
    end = true.points[0, mesh.sets["end"]].mean(axis=0)
    np.testing.assert_allclose(end, bent.origins["rod.end"][0], atol=1e-9)
    assert abs(true.points - straight.points).max() > 1e-3
    np.testing.assert_allclose(doubled.points, 2 * true.points - straight.points, atol=1e-12)


def test_film_is_written_as_gif_mp4_and_html(run, tmp_path):
    film = mb.animate(run, tmp_path / "run.gif", frames=2)
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames == 2  # Pillow would merge frames that are the same
    film.save(tmp_path / "run.mp4")
    assert (tmp_path / "run.mp4").read_bytes()[4:8] == b"ftyp"
    assert film._repr_html_().count("data:image/png") == 2


def test_film_gets_a_window_only_while_it_is_shown(run, monkeypatch):
    film, windows = mb.animate(run, frames=2), []

    def show():
        windows.extend(pyplot.get_fignums())
        pyplot.gcf().canvas.draw()

    monkeypatch.setattr(pyplot, "show", show)
    assert not pyplot.get_fignums()
    film.show()
    assert len(windows) == 1
    assert not pyplot.get_fignums()


def test_film_that_fails_leaves_the_old_file(run, tmp_path, monkeypatch):
    (path := tmp_path / "run.gif").write_text("old")
    film = mb.animate(run, frames=2)
    monkeypatch.setattr(movie.Drawing, "show", lambda self, index: 1 / (1 - index))
    with pytest.raises(ZeroDivisionError):
        film.save(path)
    with pytest.raises(mb.ModelError, match=r"\.gif or \.mp4"):
        film.save(tmp_path / "run.avi")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ImportError, match="pip install imageio-ffmpeg"):
        film.save(tmp_path / "run.mp4")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_failed_run_is_shown_up_to_its_failure():
    run = mb.simulate(mb.mechanisms.slider_crank(), TIMES, max_steps=500, throw=False)
    last = TIMES[np.isfinite(run["crank.angle"])][-1]
    assert 0 < last < 0.2
    assert panel_of(mb.draw(run)).get_title("left") == f"t = {last:.4g} s"
    assert "failed" in repr(run)
    assert "max_steps" in repr(run)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda run: mb.plot(run.model, "crank.angle"), "needs a run"),
        (lambda run: mb.plot(run, "crank.angle", fold=True), "needs an angle"),
        (lambda run: mb.draw(run, time=1), "covers 0 to 0.2 s"),
        (lambda run: mb.draw(run.model, time=0), "Only a run"),
        (lambda run: mb.draw("crank"), "not a str"),
        (lambda run: mb.draw(jax.tree.map(lambda x: np.array([x, x]), run)), "batch"),
        (lambda run: mb.animate(run, frames=0), "frames"),
        (lambda run: mb.animate(run, fps=-1), "fps"),
    ],
)
def test_bad_request_names_its_cause(run, call, complaint):
    with pytest.raises(mb.ModelError, match=complaint):
        call(run)


def test_models_and_results_print_as_short_tables(run):
    def row(thing, name):
        return next(line.split() for line in repr(thing).splitlines() if line.split()[0] == name)

    assert row(run.model, "motor") == ["motor", "Motor", "ground,", "crank.start", "speed=62.8"]
    assert row(run, "motor.torque")[1:] == [f"{run.peak('motor.torque'):.4g}", "N", "m"]
    assert row(run.final, "crank")[1:] == ["0", "0", "12.56"]
    assert row(run.stats, "steps") == ["steps", str(run.stats.steps)]
    assert repr(jax.tree.map(lambda x: np.array([x, x]), run)).startswith("Batch of 2 runs: ok")

    seen = []
    jax.eval_shape(lambda run: seen.extend(map(repr, (run, run.model))), run)
    assert seen[0] == "Run, without values"
    assert "speed=traced" in seen[1]
    modes = Modes(np.array([1.5, 20]), np.array([0.01, 0.25]), run.final, np.zeros((2, 9)))
    assert row(modes, "1") == ["1", "20", "0.25"]
    chain = mb.Model.planar(**{f"link{i}": mb.Bar(length=1, mass=1) for i in range(50)})
    assert repr(chain).endswith("and 30 more")
