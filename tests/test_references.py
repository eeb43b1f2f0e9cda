"""The clearance slider-crank against independent solutions."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmbd as mb
from models import reference_slider_crank
from scipy_slider_crank import Rig

REFERENCES = json.loads(Path(__file__).with_name("slider_crank_references.json").read_text())
FINE_STEPS = {"flores": 2.5e-7, "flores_lugre": 2.5e-7, "gentle": 5e-6}
cases = pytest.mark.parametrize("case", FINE_STEPS)
both_controls = pytest.mark.parametrize("fixed", [True, False], ids=["fixed step", "default"])


def relative_rms(values, expected):
    return np.linalg.norm(values - np.asarray(expected)) / np.linalg.norm(expected)


@cases
@both_controls
def test_slider_position_torque_and_first_peak(case, fixed):
    reference, model = REFERENCES[case], reference_slider_crank(case)
    options = {"step": FINE_STEPS[case]} if fixed else {}
    run = mb.simulate(model, np.linspace(0, reference["window"], 51), **options)
    assert run.stats.backend == "native"
    clearance = model["wristpin.radial_clearance"]
    np.testing.assert_allclose(
        run["slider.x"], reference["slider_x"], atol=0.02 * clearance, rtol=0
    )
    assert relative_rms(run["motor.torque"], reference["torque"]) < 0.02

    impact = mb.simulate(model, np.linspace(0, reference["first_contact_ends"], 51), **options)
    assert impact.peak("wristpin.normal_force") == pytest.approx(reference["first_peak"], rel=3e-3)


@cases
@both_controls
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_gradients_of_slider_position(case, fixed, mode):
    reference, model = REFERENCES[case], reference_slider_crank(case)

    def positions(logarithms):
        changed = model.replace({p: model[p] * jnp.exp(x) for p, x in logarithms.items()})
        times = [0, *reference["gradient_times"]]
        return mb.simulate(changed, times, step=FINE_STEPS[case] if fixed else None)["slider.x"][1:]

    gradients = mode(positions)(dict.fromkeys(reference["gradients"], 0.0))
    for path, expected in reference["gradients"].items():
        np.testing.assert_allclose(gradients[path], expected, rtol=0.02, err_msg=path)


@cases
def test_no_spurious_torque_grows_over_twenty_turns(case):
    """The motor's torque follows from the state alone, by virtual power on the crank and rod."""
    model = reference_slider_crank(case)
    speed = model["motor.speed"]
    run = mb.simulate(model, np.linspace(0, 40 * np.pi / speed, 4001))

    def point(frame, prefix=""):
        return np.asarray(run[f"{frame}.{prefix}x"] + 1j * run[f"{frame}.{prefix}y"])

    rod_acceleration = (point("rod.start", "a") + point("rod.end", "a")) / 2
    on_crank = point("wristpin", "f") - 0.21 * rod_acceleration
    expected = -(point("crank.end").conj() * on_crank).imag
    np.testing.assert_allclose(run["motor.torque"], expected, atol=1e-5 * abs(expected).max())
    centripetal = -(speed**2) * point("crank.end")
    np.testing.assert_allclose(point("rod.start", "a"), centripetal, rtol=2e-3)


@cases
def test_answer_does_not_depend_on_the_output_times(case):
    model, end = reference_slider_crank(case), REFERENCES[case]["window"] / 4
    random = np.sort(np.random.default_rng(0).uniform(0, end, 49))
    grids = np.linspace(0, end, 51), [0, *random, end], [0, *np.geomspace(1e-9 * end, end, 50)]
    runs = [mb.simulate(model, times) for times in grids]
    clearance = model["wristpin.radial_clearance"]
    assert np.ptp([run["slider.x"][-1] for run in runs]) < 1e-4 * clearance
    peaks = [run.peak("wristpin.normal_force") for run in runs]
    assert np.ptp(peaks) < 1e-3 * peaks[0]


def test_error_with_friction_falls_at_second_order():
    reference, model = REFERENCES["flores_lugre"], reference_slider_crank("flores_lugre")
    times = np.linspace(0, reference["window"], 51)
    runs = [mb.simulate(model, times, step=step) for step in (1e-6, 2.5e-7)]
    coarse, fine = (np.abs(run["slider.x"] - np.array(reference["slider_x"])).max() for run in runs)
    assert coarse / fine > 4**1.8


@both_controls
def test_default_model_with_gravity_and_viscous_friction(fixed):
    times = np.linspace(0, 0.1, 51)
    model = mb.mechanisms.slider_crank(gravity=(2, -9.81)).replace(
        {"wristpin.friction.viscous": 0.2}
    )
    run = mb.simulate(model, times, step=2e-6 if fixed else None)
    expected = Rig(gravity=2 - 9.81j, viscous=0.2).slider_acceleration(times)
    assert relative_rms(run["slider.ax"], expected) < 1e-3
