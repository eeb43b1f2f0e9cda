"""Runs as pandas and xarray tables, and the units of signals."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmbd as mb
from jaxmbd.core.units import signal_unit
from jaxmbd.files.measurements import read_measurements
from jaxmbd.system.building import system_of
from jaxmbd.system.signals import signal_names
from test_contract import model_of

TIMES, SPIN = np.linspace(0, 0.5, 6), 2.0
CUBE = mb.Model.spatial(
    gravity=(0, 0, -10),
    cube=mb.RigidBody(mass=1.0, inertia=(1, 1, 1), angular_velocity=(0, 0, SPIN)),
)


@functools.cache
def fall():
    return mb.simulate(CUBE, TIMES)


@jax.jit
@jax.vmap
def falls(mass, times):
    return mb.simulate(CUBE.replace({"cube.mass": mass}), times, throw=False)


def test_data_frame_holds_each_pose_with_arrays_flattened_row_by_row(tmp_path):
    table = fall().to_pandas()
    assert list(table)[:5] == [
        *("cube.x", "cube.y", "cube.z"),
        *("cube.rotation[0,0]", "cube.rotation[0,1]"),
    ]
    assert table.index.name == "time"
    np.testing.assert_array_equal(table.index, TIMES)
    np.testing.assert_allclose(table["cube.z"], -5 * TIMES**2, atol=1e-5)
    np.testing.assert_allclose(table["cube.rotation[0,1]"], -np.sin(SPIN * TIMES), atol=1e-5)
    table.to_csv(tmp_path / "run.csv")
    pd.testing.assert_frame_equal(read_measurements(tmp_path / "run.csv"), table)


def test_dataset_has_units_and_named_axes():
    data = fall().to_xarray()
    assert data["cube.rotation"].dims == ("time", "row", "column")
    assert (data["cube.z"].units, data["time"].units, bool(data["ok"])) == ("m", "s", True)
    assert data["cube.z"].sel(time=0.5) == pytest.approx(-1.25, rel=1e-5)


def test_batch_adds_a_dimension_and_a_failed_run_is_nan():
    runs = falls(np.array([1.0, -1.0]), np.stack([TIMES, TIMES]))
    data = runs.to_xarray("cube.vz")
    assert data["cube.vz"].dims == ("run", "time")
    assert data["ok"].values.tolist() == [True, False]
    np.testing.assert_allclose(data["cube.vz"][0], -10 * TIMES, atol=1e-5)
    assert data["cube.vz"][1, 1:].isnull().all()


def test_runs_of_a_batch_keep_their_own_times():
    runs = falls(np.ones(2), np.stack([TIMES, 2 * TIMES]))
    speed = runs.to_xarray("cube.vz")["cube.vz"]
    assert speed.dims == speed["time"].dims == ("run", "sample")
    np.testing.assert_allclose(speed, -10 * speed["time"], atol=1e-5)
    assert runs.to_pandas("cube.vz").loc[(1, 1.0), "cube.vz"] == pytest.approx(-10, rel=1e-5)


def test_wrong_requests_are_explained():
    with pytest.raises(mb.ModelError, match=r"Did you mean 'cube\.vz'"):
        fall().to_pandas("cube.vzz")
    with pytest.raises(mb.ModelError, match="argument of its own"):
        fall().to_pandas(["cube.z"])
    with pytest.raises(mb.ModelError, match="outside JAX transforms"):
        jax.jit(lambda run: run.to_xarray())(fall())


def test_every_built_in_signal_has_a_unit():
    more = mb.mechanisms.slider_crank(
        wristpin=mb.ClearanceRevolute(
            "slider", "rod.end", 0.01, 1e-4, mb.Hertz(1e9), film=mb.ShortFilm(0.1, 0.01)
        ),
        push=mb.Actuator("ground", "slider", force=1.0),
    )
    names = []
    for model in (model_of("joints"), more, CUBE):
        jax.eval_shape(lambda m: names.extend(signal_names(system_of(m, np.zeros(())))), model)
    assert not [name for name in names if signal_unit(name) is None]


def test_unit_follows_from_the_last_word_of_a_name():
    names = ["rod.end.ay", "pin.slips[0]", "motor.torque", "motor.speed", "x"]
    assert [*map(signal_unit, names)] == ["m/s^2", "m/s", "N m", None, None]
