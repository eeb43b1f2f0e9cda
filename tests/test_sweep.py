"""Sweeps of a damped oscillator, whose motion has a closed form."""

import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
import xarray

import jaxmbd as mb
from models import oscillator, swing

K, C = "spring.stiffness", "spring.damping"
GRID = {K: np.linspace(200, 900, 8), C: np.linspace(0, 10, 5)}
TIMES = np.linspace(0, 0.5, 6)
CLOSE = {"atol": 3e-7, "rtol": 0}


def ends(run):
    return {"last": run["block.x"][-1], "block.x": run["block.x"]}


def sweep(values=GRID, times=TIMES, measure=ends, model=None, **options):
    model = oscillator() if model is None else model
    return mb.sweep(model, values, times, measure, **{"progress": False} | options)


def in_new_process(code, **environment):
    folder = Path(__file__).parent
    paths = os.pathsep.join(map(str, [folder, Path(mb.__file__).parents[1]]))
    command = [sys.executable, "-c", f"from test_sweep import *\n{code}"]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": paths} | environment).returncode


def test_grid_is_labelled_and_matches_the_closed_form(capsys):
    grid = sweep(progress=True, chunk_size=16)
    assert "sweep" in capsys.readouterr().err
    assert grid["block.x"].dims == (K, C, "time")
    assert (grid[K].units, grid["block.x"].units) == ("N/m", "m")
    assert grid["ok"].all()
    np.testing.assert_array_equal(grid["time"], TIMES)
    expected = swing(TIMES, GRID[K][:, None, None], GRID[C][:, None])
    np.testing.assert_allclose(grid["block.x"], expected, **CLOSE)


def test_paired_and_random_values_are_one_dimension_each():
    stats = scipy.stats  # loaded only now, since another process imports this file
    drawn = mb.samples({K: stats.norm(800, 40), C: (1, 2)}, 400, seed=3)
    assert stats.kstest(drawn[K], stats.norm(800, 40).cdf).pvalue > 0.01
    assert stats.kstest(drawn[C], stats.uniform(1, 1).cdf).pvalue > 0.01
    grid = sweep({"block.at": [(0.01, 0), (-0.03, 0)], "sample": drawn})
    assert grid["last"].dims == ("block.at", "sample")
    expected = swing(0.5, grid[K].values, grid[C].values, np.array([[0.01], [-0.03]]))
    np.testing.assert_allclose(grid["last"], expected, atol=1e-6)


def test_times_may_depend_on_the_cell_and_carry_their_gradient():
    """After three undamped periods the block is back, however stiff its spring is."""
    periods = mb.Turns(3.0, period=lambda model: 2 * np.pi * jnp.sqrt(2 / model[K]))
    grid = sweep(
        {K: GRID[K]},
        periods,
        lambda run: {"x": run["block.x"][-1], "end": run.times[-1]},
        oscillator(damping=0),
        gradients=[K, "block.at"],
    )
    assert list(grid["parameter"]) == [K, "block.at[0]", "block.at[1]"]
    np.testing.assert_allclose(grid["x"], 0.01, **CLOSE)
    np.testing.assert_allclose(grid["x_gradient"], [[0, 1, 0]] * 8, atol=1e-4)
    np.testing.assert_allclose(grid["end_gradient"][:, 0], -grid["end"] / (2 * grid[K]))


def test_times_from_a_function_go_on_from_a_start():
    start = mb.simulate(oscillator(), [0, 0.3]).final
    grid = sweep({K: [800.0]}, mb.Turns(1, 5, period=0.5), start=start)
    assert grid["block.x"].dims == (K, "instant")
    np.testing.assert_allclose(grid["block.x"][0], swing(0.3 + TIMES), **CLOSE)


def test_failed_cell_is_flagged_and_left_out_of_means(caplog):
    with caplog.at_level(logging.WARNING, "jaxmbd"):
        grid = sweep({K: [800.0, -1, 800], C: [3.0]})
    assert grid["ok"].values.ravel().tolist() == [True, False, True]
    assert grid["status"][1, 0] == mb.Status.INVALID_NUMBER
    assert grid["block.x"][1].isnull().all()
    assert grid["last"].mean() == pytest.approx(swing(0.5), abs=3e-7)
    assert f"1 of 3 cells failed, and are NaN. With {K} = -1.0" in caplog.text


def test_memory_bound_shrinks_the_chunks_and_nothing_compiles_twice(tmp_path):
    traces = []

    def counted(run):
        traces.append(1)
        return run["block.x"][-1]

    times = np.linspace(0, 0.5, 5001)  # 120 kB a run for the positions alone
    grid = sweep(times=times, measure=counted, memory=1.5e6, store=tmp_path)
    assert len([*tmp_path.glob("chunk-*")]) >= 4
    assert len(traces) == 1
    np.testing.assert_allclose(grid["measure"], swing(0.5, GRID[K][:, None], GRID[C]), **CLOSE)


def test_sweep_on_two_devices_that_is_killed_resumes_to_the_same_dataset(tmp_path):
    killed_after_two_chunks = f"""
from jaxmbd.study.sweeping.store import Store
assert jax.local_device_count() == 2
add = Store.add
def add_or_die(store, chunk):
    if chunk.cells[0] >= 14:
        os.kill(os.getpid(), signal.SIGKILL)
    add(store, chunk)
Store.add = add_or_die
sweep(store={str(tmp_path)!r}, chunk_size=7)
"""
    code = in_new_process(killed_after_two_chunks, JAX_NUM_CPU_DEVICES="2")
    assert code == -signal.SIGKILL
    partial = mb.load_sweep(tmp_path)
    assert partial["ok"].sum() == partial["last"].count() == 14
    assert (partial["status"] == -1).sum() == 26
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    xarray.testing.assert_identical(sweep(store=tmp_path, chunk_size=16), sweep(chunk_size=16))
    assert before == {path: path.stat().st_mtime_ns for path in before}
    xarray.testing.assert_identical(mb.load_sweep(tmp_path), sweep(chunk_size=16))


def pushed(force):
    """With a function and a class that a worker cannot import."""

    class Drag(eqx.Module):
        gain: float
        power: int = eqx.field(static=True, default=3)

        def __call__(self, time, position, speed):
            return -self.gain * speed**self.power

    push = mb.Force("block", lambda time: jnp.array([force * time, 0]))
    return oscillator(push=push, drag=mb.Actuator("ground", "block", force=Drag(40.0)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": GRID | {C: GRID[C] + 1}}, "swept paths or values differ"),
        ({"measure": lambda run: {"other": run["block.x"]}}, "measures differ"),
        ({"measure": lambda run: ends(run) | {"last": run["block.x"][-2]}}, "measure differ"),
        ({"times": 2 * TIMES}, "times"),
        ({"tolerance": 1e-6}, "options"),
        ({"model": oscillator(lift=0.02)}, "model"),
    ],
    ids=["values", "names", "measure", "times", "option", "number"],
)
def test_store_of_a_different_sweep_is_refused_and_kept(tmp_path, change, message):
    stored = sweep(store=tmp_path, chunk_size=16)
    with pytest.raises(mb.ModelError, match=f"holds a different sweep: .*{message}"):
        sweep(store=tmp_path, **change)
    xarray.testing.assert_identical(mb.load_sweep(tmp_path), stored)


def test_store_of_version_one_opens_and_a_damaged_chunk_is_named(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored_sweep", tmp_path / "store")
    grid = mb.load_sweep(folder)
    np.testing.assert_allclose(grid["block.x"], swing(TIMES, grid[K].values[:, None]), **CLOSE)
    chunk = next(folder.glob("chunk-*"))
    chunk.write_bytes(chunk.read_bytes()[:100])
    with pytest.raises(mb.ModelError, match=f"{chunk.name}.*Delete it"):
        mb.load_sweep(folder)
    with pytest.raises(mb.ModelError, match="not empty and holds no sweep"):
        sweep(store=tmp_path)


def test_store_keeps_a_users_file_of_cases_but_resumes_from_its_own(tmp_path):
    np.savez(path := tmp_path / "cases.npz", stiffness=GRID[K])
    with pytest.raises(mb.ModelError, match="not empty and holds no sweep"):
        sweep(store=tmp_path, chunk_size=16)
    with np.load(path) as kept:
        assert kept.files == ["stiffness"]
    np.savez(path, *GRID.values())  # all that a sweep leaves if it is killed at once
    assert sweep(store=tmp_path, chunk_size=16)["ok"].all()


def test_cluster_gives_the_same_dataset_although_a_worker_is_killed(tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    from jaxmbd.study.sweeping.store import Store

    cluster = LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None, silence_logs=60)
    with cluster, Client(cluster) as client:
        victims, add = [min(client.run(os.getpid).values())], Store.add

        def add_and_kill(store, chunk):
            add(store, chunk)
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(Store, "add", add_and_kill)
        arguments = {"model": pushed(3.0), "measure": lambda run: run["block.x"], "chunk_size": 2}
        remote = sweep(client=client, store=tmp_path, **arguments)
    assert not victims
    xarray.testing.assert_identical(remote, sweep(**arguments))
    with pytest.raises(mb.ModelError, match="a different sweep"):
        sweep(store=tmp_path, **arguments | {"model": pushed(4.0)})


def test_lowering_for_cuda_has_no_call_out_and_does_not_grow_with_the_batch():
    model = mb.mechanisms.slider_crank()

    def peak(clearance):
        run = mb.simulate(model.replace({"wristpin.radial_clearance": clearance}), TIMES)
        return run.peak("wristpin.normal_force")

    lengths = []
    for size in (64, 65536):
        exporter = jax.export.export(jax.jit(jax.vmap(peak)), platforms=["cuda"])
        text = exporter(jax.ShapeDtypeStruct((size,), float)).mlir_module()
        operations = [line for line in text.splitlines() if "stablehlo." in line]
        outside = ("custom_call", "send", "recv", "infeed", "outfeed", "triangular", "dot_general")
        calls = [line for line in operations if any(f"stablehlo.{x}" in line for x in outside)]
        assert [line for line in calls if "@AllocateBuffer" not in line] == []
        lengths.append(len(operations))
    assert lengths[0] == lengths[1] > 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": {"spring.stifness": [1]}}, "Did you mean 'spring.stiffness'"),
        ({"values": {}}, "Give the values to sweep"),
        ({"values": {K: 3}}, "needs a list of numbers"),
        ({"values": {K: ["soft"]}}, "must be a real number"),
        ({"values": {"spring": [1]}}, "Sweep a number inside it"),
        ({"values": {"pair": {K: [1, 2], C: [1]}}}, "must be of one length"),
        ({"values": {K: [1], "pair": {K: [1]}}}, "swept twice"),
        ({"values": dict.fromkeys([K, C], np.ones(20_000))}, "400,000,000 cells"),
        ({"times": [1, 0]}, "increasing"),
        ({"times": lambda model: np.linspace(0, model[K], 3)}, "jax.numpy"),
        ({"measure": lambda run: {"ok": run.ok}}, "cannot be named 'ok'"),
        ({"measure": lambda run: {"note": "fine"}}, "'note' must be a real number"),
        ({"gradients": ["guide"]}, "guide is not a number"),
        ({"tolerence": 1}, "Did you mean 'tolerance'"),
        ({"client": "localhost"}, "must be a dask.distributed.Client"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_request_is_refused_by_name(arguments, message):
    with pytest.raises(mb.ModelError, match=message):
        sweep(**arguments)
