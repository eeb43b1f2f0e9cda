"""Time `sweep` beside Exudyn in a loop and Diffrax under `vmap`, and at large sizes.

Usage, on Linux with two free cores: python benchmarks/sweeps.py
On a machine with a GPU:             python benchmarks/sweeps.py --device

With `--device` it times one sweep on JAX's default device at growing sizes, and needs no peer.
"""

import os
import resource
import sys
from functools import partial

import jax
import numpy as np

import jaxmbd as mb
from cases import PRECISION_CASES, STEP, STEPS, slider_crank
from timing import in_new_process, interleaved, seconds

CLEARANCE, STIFFNESS, RUNS = "wristpin.radial_clearance", "wristpin.normal.stiffness", 256


def timed(*arguments, **options):
    return partial(seconds, lambda: mb.sweep(*arguments, progress=False, **options)["ok"].values)


def beside_exudyn():
    from exudyn_peer import Peer

    model, times = slider_crank(), [0, STEP * STEPS]
    peer = Peer(model, mb.simulate(model, times, step=STEP))
    tuning = peer.fastest_tuning(STEP, STEPS, "default")
    values = {CLEARANCE: model[CLEARANCE] * np.linspace(0.8, 1.2, RUNS)}
    calls = {"ours": timed(model, values, times, step=STEP)}
    best = interleaved(calls | {"theirs": partial(peer.solve, STEP, STEPS, tuning)}, 8)
    ours = best["ours"] / RUNS
    print(f"Fixed step, one core: {1e3 * ours:.2g} ms a run, {best['theirs'] / ours:.0f}x Exudyn")


def beside_diffrax():
    """Each at the loosest tolerance whose median error over the sweep is 0.013 clearances."""
    import diffrax

    import by_hand

    model, times = PRECISION_CASES["flores"][0], np.linspace(0, 0.024, 2001)
    stiffnesses = model[STIFFNESS] * np.linspace(0.8, 1.2, RUNS)
    theirs = jax.jit(jax.vmap(by_hand.in_diffrax(model, times, diffrax.Tsit5()), (None, 0)))
    exact = theirs(1e-12, stiffnesses)

    def ours(tolerance, stiffnesses):
        values, options = {STIFFNESS: stiffnesses}, {"tolerance": tolerance, "progress": False}
        return mb.sweep(model, values, times, lambda run: run["slider.x"], **options)[
            "measure"
        ].values

    calls = {}
    for name, positions in {"ours": ours, "theirs": theirs}.items():
        for tolerance in np.logspace(-4, -9, 21):
            errors = np.abs(positions(tolerance, stiffnesses) - exact).max(axis=1)
            if np.median(errors) < 0.013 * model[CLEARANCE]:
                break
        calls[name] = partial(seconds, positions, tolerance, stiffnesses)
    ours, theirs = (x / RUNS for x in interleaved(calls, 8).values())
    print(f"Equal error, one core: {1e3 * ours:.2g} ms a run, {theirs / ours:.2g}x Diffrax")


def operating_map():
    values = {CLEARANCE: np.geomspace(2e-5, 5e-4, 64), "motor.speed": np.linspace(30, 520, 64)}
    for name, model in {"default": mb.mechanisms.slider_crank(), "steel": slider_crank()}.items():
        duration = timed(model, values, mb.Turns(10))()
        print(f"64 x 64 map of the {name} slider-crank, two cores, first call: {duration:.0f} s")


def million():
    values = {CLEARANCE: np.linspace(2e-5, 5e-4, 1000), "motor.speed": np.linspace(30, 120, 1000)}
    duration = timed(mb.mechanisms.slider_crank(), values, np.linspace(0, 1e-3, 11))()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"A million runs of 1 ms, two cores: {duration:.0f} s, {peak:.2f} GB")


def on_device():
    print(jax.devices())
    for runs in (256, 4096, 65536):
        values = {CLEARANCE: np.geomspace(2e-5, 5e-4, runs)}
        call = timed(mb.mechanisms.slider_crank(), values, mb.Turns(1))
        first, warm = call(), call()
        print(f"{runs} turns: first call {first:.1f} s, then {1e3 * warm / runs:.3g} ms a run")


if __name__ == "__main__":
    if "--device" in sys.argv:
        on_device()
    else:
        cores = sorted(os.sched_getaffinity(0))
        for count, job in [
            (1, beside_exudyn),
            (1, beside_diffrax),
            (2, operating_map),
            (2, million),
        ]:
            in_new_process(cores[:count], job)
