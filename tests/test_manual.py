"""The code that users are shown runs as written."""

import json
import re
import runpy
import sys
from itertools import chain
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot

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


# Each of these runs straight after the page whose compiled code it shares.
FOLLOWERS = {
    "README.md": ["first_mechanism.ipynb", "pictures.md"],
    "fitting.md": ["identify_a_joint.ipynb"],
    "flexible.md": ["flexible_links.ipynb"],
    "sweeps.md": ["speed_and_clearance.ipynb"],
}
PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("notebooks/*.ipynb")]
CODE = {path.name: code for path in PATHS if (code := code_of(path))}


@pytest.mark.parametrize("page", [name for name in CODE if name not in chain(*FOLLOWERS.values())])
def test_page_runs_without_a_failed_simulation(page, capsys, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (page, *FOLLOWERS.get(page, ())):
        exec(compile(CODE[name], name, "exec"), {"__name__": __name__})
    assert "nan" not in capsys.readouterr().out
    assert not [record for record in caplog.records if record.name == "jaxmbd"]


def test_example_recovers_stiffness_and_friction(tmp_path, monkeypatch):
    picture = tmp_path / "fit.png"
    monkeypatch.setattr(sys, "argv", ["identify_joint.py", str(picture)])
    recovered = runpy.run_path(str(ROOT / "examples" / "identify_joint.py"))["recovered"]
    assert recovered["wristpin.normal.stiffness"] == pytest.approx(1e9, rel=0.01)
    assert recovered["wristpin.friction.mu_kinetic"] == pytest.approx(0.1, rel=0.01)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_api_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["reference"]()
    stored = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert written == stored, "Run: python docs/make_api.py"


def test_quick_return_is_built_fitted_and_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["quick_return.py", str(tmp_path)])
    found = runpy.run_path(str(ROOT / "examples" / "quick_return.py"))
    # The lever reverses where it is tangent to the crank's circle.
    assert found["returning"] == pytest.approx(np.arccos(0.08 / 0.2) / np.pi, abs=0.01)
    assert found["result"].ok
    assert found["result"].values[found["friction"]] == pytest.approx(0.12, rel=0.01)
    assert (found["peaks"].diff().dropna() > 0).all(axis=None)


def test_equinox_layer_trains_and_its_weights_stay_float32():
    found = runpy.run_path(str(ROOT / "examples" / "equinox_layer.py"))
    weights = [x for x in jax.tree.leaves(found["aimer"].network) if hasattr(x, "dtype")]
    assert {weight.dtype for weight in weights} == {np.dtype("float32")}
    # A unit mass on a spring and damper, launched from rest position: x = v exp(-t) sin(3 t) / 3.
    speeds = jax.vmap(found["aimer"].launch_speed)(found["unseen"])
    reached = speeds * np.exp(-0.5) * np.sin(1.5) / 3
    np.testing.assert_allclose(reached, found["unseen"], atol=0.005)


def test_network_friction_law_predicts_a_speed_that_it_was_not_trained_on(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["learn_friction.py", str(tmp_path / "law.png")])
    assert runpy.run_path(str(ROOT / "examples" / "learn_friction.py"))["test_error"] < 0.01


def test_least_preload_is_the_force_that_turns_the_slider_round(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["least_preload.py", str(tmp_path / "preload.png")])
    preload = runpy.run_path(str(ROOT / "examples" / "least_preload.py"))["preload"]
    inertia_at_dead_centre = 0.14 * 0.05 * 62.8**2 * (1 + 0.05 / 0.12)
    assert preload == pytest.approx(inertia_at_dead_centre + 1.0, rel=0.03)
