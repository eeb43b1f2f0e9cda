"""FMUs, validated and run by FMPy."""

import ctypes
import zipfile
from pathlib import Path

import fmpy
import jax.numpy as jnp
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import FMU2Slave
from fmpy.validation import validate_fmu

import jaxmbd as mb
from c_tools import load_library, needs_compiler
from models import pendulum, reference_slider_crank

SIGNALS = ["slider.x", "motor.torque", "wristpin.normal_force", "crank.angle"]
BLOCK = '块 "a" <b> & */ ??/ %s #r1# \\'
MASS, STIFFNESS = 2.0, 800.0


@pytest.fixture(scope="module")
def slider_crank(tmp_path_factory):
    path = tmp_path_factory.mktemp("fmu") / "mechanism.fmu"
    return mb.export.fmu(reference_slider_crank("gentle"), path, outputs=SIGNALS)


@pytest.fixture(scope="module")
def pushed_block(tmp_path_factory):
    """On a spring whose far end follows a table. It stands still until one second has passed."""
    model = mb.Model.planar(
        **{BLOCK: mb.RigidBody(mass=MASS, inertia=1, at=(0, 0))},
        wall=mb.RigidBody(mass=1, inertia=1, at=(-1, 0)),
        rail=mb.Prismatic("ground", "wall"),
        drive=mb.Actuator("ground", "wall", position=mb.Table([0, 0.5, 0.8, 1], [-1] * 4)),
        spring=mb.Spring("wall", BLOCK, STIFFNESS, rest_length=1.0),
        push=mb.Force(BLOCK, (0, 0)),
    )
    path = tmp_path_factory.mktemp("fmu") / "2 块.fmu"
    outputs = [f"{BLOCK}.x", f"{BLOCK}.ax"]
    return mb.export.fmu(model, path, outputs=outputs, inputs="push.force", tolerance=1e-9)


class Instance:
    def __init__(self, path, folder, start=0.0, stop=None, **values):
        description = fmpy.read_model_description(path)
        if not folder.exists():
            fmpy.extract(path, folder)
        identifier = description.coSimulation.modelIdentifier
        self._slave = FMU2Slave(
            guid=description.guid, modelIdentifier=identifier, unzipDirectory=folder
        )
        self.references = {v.name: v.valueReference for v in description.modelVariables}
        self.instantiate()
        self.set(values)
        self.setupExperiment(startTime=start, stopTime=stop)
        self.enterInitializationMode()
        self.exitInitializationMode()

    def __getattr__(self, name):
        return getattr(self._slave, name)

    def set(self, values):
        self.setReal([self.references[name] for name in values], [*values.values()])

    def __getitem__(self, name):
        return self.getReal([self.references[name]])[0]


@needs_compiler
@pytest.mark.parametrize("stiffness", [1e9, 3e9])
def test_fmpy_validates_it_and_gets_the_answer_of_simulate(slider_crank, stiffness):
    assert validate_fmu(slider_crank) == []
    changes = {"wristpin.normal.stiffness": stiffness}
    result = fmpy.simulate_fmu(
        slider_crank, stop_time=0.1, output_interval=0.002, start_values=changes
    )
    run = mb.simulate(reference_slider_crank("gentle").replace(changes), np.linspace(0, 0.1, 51))
    np.testing.assert_allclose(result["time"], run.times, atol=1e-15)
    for name, expected in run.to_pandas(*SIGNALS).items():
        share = 1e-8 if name in ("slider.x", "crank.angle") else 1e-4
        np.testing.assert_allclose(result[name], expected, atol=share * abs(expected).max(), rtol=0)


@needs_compiler
def test_two_instances_side_by_side_and_a_restored_state_repeat_a_lone_run(slider_crank, tmp_path):
    def start(speed):
        return Instance(slider_crank, tmp_path / "unpacked", **{"motor.speed": speed})

    def march(*instances, steps=range(20)):
        rows = []
        for step in steps:
            for instance in instances:
                instance.doStep(step * 1e-3, 1e-3)
            rows.append([instance["motor.torque"] for instance in instances])
        return np.array(rows)

    slow, fast = start(30.0), start(90.0)
    assert slow.dll._handle == fast.dll._handle
    saved = slow.getFMUstate()
    together = march(slow, fast)
    assert (slow["crank.angle"], fast["crank.angle"]) == pytest.approx((0.6, 1.8))
    slow.setFMUstate(saved)
    np.testing.assert_array_equal(together, np.hstack([march(slow), march(start(90.0))]))


@needs_compiler
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"wristpin.normal.stiffness": 10.0}, "wristpin penetrated by"),
        ({"max_steps": 5.0}, "more than max_steps"),
    ],
)
def test_failed_step_returns_an_error_and_keeps_the_last_good_state(
    slider_crank, values, message, tmp_path, capfd
):
    instance = Instance(slider_crank, tmp_path / "unpacked", **values)
    for _ in range(2):
        assert instance.dll.fmi2DoStep(instance.component, 0.0, 0.1, 1) == 3  # fmi2Error
    assert message in capfd.readouterr().out
    assert instance["slider.x"] == pytest.approx(0.17)


@needs_compiler
@pytest.mark.parametrize("value", [-1.0, np.nan])
def test_invalid_parameter_fails_the_start_by_name(pushed_block, value, tmp_path, capfd):
    with pytest.raises(FMICallException, match="fmi2ExitInitializationMode"):
        Instance(pushed_block, tmp_path / "unpacked", **{f"{BLOCK}.mass": value})
    assert f"{BLOCK.replace('#', '##')}.mass must be" in capfd.readouterr().out


@needs_compiler
def test_inputs_are_held_through_each_step_as_the_closed_form_says(pushed_block, tmp_path, capfd):
    assert validate_fmu(pushed_block) == []
    instance = Instance(pushed_block, tmp_path / "unpacked", start=0.25, stop=1e30)
    rate = (STIFFNESS / MASS) ** 0.5
    times, forces = np.linspace(0.25, 0.75, 21), np.random.default_rng(0).normal(0, 50, 20)
    phasor = 0j
    for time, size, force in zip(times, np.diff(times), forces, strict=False):
        instance.set({"push.force[0]": force})
        acceleration = (force - STIFFNESS * phasor.real) / MASS
        assert instance[f"{BLOCK}.ax"] == pytest.approx(acceleration, abs=1e-3)
        instance.doStep(time, size)
        phasor = force / STIFFNESS + (phasor - force / STIFFNESS) * np.exp(1j * rate * size)
        assert instance[f"{BLOCK}.x"] == pytest.approx(phasor.real, abs=1e-6)

    saved = instance.getFMUstate()
    misuses = {
        "is a parameter": lambda: instance.set({"spring.stiffness": 1.0}),
        "where the last one ended": lambda: instance.doStep(0.5, 0.01),
        "drive gave a value that is NaN": lambda: instance.doStep(0.75, 0.5),
    }
    for message, misuse in misuses.items():
        instance.setFMUstate(saved)
        with pytest.raises(FMICallException):
            misuse()
        assert message in capfd.readouterr().out


@needs_compiler
def test_sources_agree_with_the_headers_of_the_standard(slider_crank, tmp_path):
    fmpy.extract(slider_crank, tmp_path)
    headers = Path(fmpy.__file__).with_name("c-code")
    library = load_library(tmp_path / "sources" / "mechanism.c", f"-I{headers}")
    library.fmi2GetVersion.restype = ctypes.c_char_p
    assert library.fmi2GetVersion() == b"2.0"


def test_without_a_compiler_it_holds_sources_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    model = pendulum()
    with pytest.warns(UserWarning, match="only sources"):
        path = mb.export.fmu(model, tmp_path / "a.fmu", outputs="bar.angle", parameters="bar.angle")
    assert {name.split("/")[0] for name in zipfile.ZipFile(path).namelist()} == {
        "sources",
        "modelDescription.xml",
    }
    names = [variable.name for variable in fmpy.read_model_description(path).modelVariables]
    assert names == ["bar.angle_setting", "tolerance", "max_steps", "bar.angle"]


def sorted_torque(time):
    return jnp.sort(jnp.stack([time, -time]))[0]


@pytest.mark.parametrize(
    ("parts", "options", "complaint"),
    [
        ({}, {"outputs": ["bar.anlge"]}, "Did you mean 'bar.angle'"),
        ({}, {"outputs": []}, "at least one signal"),
        ({}, {"inputs": ["bar.mass"]}, "bar.mass cannot be an input"),
        ({}, {"parameters": ["bar.mas"]}, "Did you mean 'bar.mass'"),
        ({}, {"tolerence": 1e-6}, "Did you mean 'tolerance'"),
        ({}, {"duration": -1}, "duration must be"),
        ({"a\nb": mb.Torque("bar", 1.0)}, {}, "control character"),
        ({"odd": mb.Torque("bar", sorted_torque)}, {"outputs": "odd.tz"}, "^odd cannot .* 'sort'"),
    ],
)
def test_refusal_names_the_cause_and_leaves_the_old_file(parts, options, complaint, tmp_path):
    (path := tmp_path / "old.fmu").write_text("old")
    with pytest.raises(mb.ModelError, match=complaint):
        mb.export.fmu(pendulum(**parts), path, **{"outputs": ["bar.x"], **options})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
