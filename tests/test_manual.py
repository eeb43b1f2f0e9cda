"""The code that users are shown runs as written."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import jaxmbd as mb

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def code_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("notebooks/*.ipynb")]


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
def test_page_runs_without_a_failed_simulation(page, capsys, caplog):
    exec(code_of(page), {"__name__": __name__})
    assert "nan" not in capsys.readouterr().out
    assert not [record for record in caplog.records if record.name == "jaxmbd"]


def test_example_recovers_stiffness_and_friction(tmp_path, monkeypatch):
    picture = tmp_path / "fit.png"
    monkeypatch.setattr(sys, "argv", ["identify_joint.py", str(picture)])
    recovered = runpy.run_path(str(ROOT / "examples" / "identify_joint.py"))["recovered"]
    assert recovered["wristpin.normal.stiffness"] == pytest.approx(1e9, rel=0.01)
    assert recovered["wristpin.friction.mu_kinetic"] == pytest.approx(0.1, rel=0.01)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_plot_draws_each_signal_against_time():
    times = np.linspace(0, 0.01, 51)
    figure = mb.plot(mb.simulate(mb.mechanisms.slider_crank(), times), "crank.angle", "crank.wz")
    assert [panel.get_ylabel() for panel in figure.axes] == [
        "crank.angle (rad)",
        "crank.wz (rad/s)",
    ]
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata().T, [times, 62.8 * times])


def test_network_friction_law_predicts_a_speed_that_it_was_not_trained_on(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["learn_friction.py", str(tmp_path / "law.png")])
    assert runpy.run_path(str(ROOT / "examples" / "learn_friction.py"))["test_error"] < 0.01


def test_least_preload_is_the_force_that_turns_the_slider_round(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["least_preload.py", str(tmp_path / "preload.png")])
    preload = runpy.run_path(str(ROOT / "examples" / "least_preload.py"))["preload"]
    inertia_at_dead_centre = 0.14 * 0.05 * 62.8**2 * (1 + 0.05 / 0.12)
    assert preload == pytest.approx(inertia_at_dead_centre + 1.0, rel=0.03)
