"""The time of a step in an exported FMU, against the native kernel's on the same run.

FMPy loads the FMU. Both land on the same output times, and the FMU's output is read at each.

Usage: python benchmarks/fmu.py
"""

import ctypes
import tempfile
import time
from pathlib import Path

import fmpy
import numpy as np
from fmpy.fmi2 import FMU2Slave

import jaxmbd as mb
from cases import CASES, PRECISION_CASES, STEP, STEPS, spatial_chain
from timing import interleaved

INTERVALS = 240
RUNS = {
    "slider-crank, fixed step": (CASES["slider-crank"][0](), STEP * STEPS, {"step": STEP}),
    "slider-crank, error control": (PRECISION_CASES["gentle"][0], 0.2, {}),
    "three loose joints, fixed step": (
        CASES["three loose joints"][0](),
        STEP * STEPS,
        {"step": STEP},
    ),
    "spatial chain of 30 links, fixed step": (spatial_chain(30), 0.24, {"step": 1e-4}),
}


def processor_seconds(function):
    begun = time.process_time()
    function()
    return time.process_time() - begun


def compare(model, duration, options, folder):
    times, output = np.linspace(0, duration, INTERVALS + 1), f"{[*model.bodies][-1]}.ax"
    begun = time.perf_counter()
    path = mb.export.fmu(model, folder / "case.fmu", outputs=[output], binary=True, **options)
    export_seconds = time.perf_counter() - begun
    description = fmpy.read_model_description(path)
    unit = FMU2Slave(
        guid=description.guid,
        modelIdentifier="case",
        unzipDirectory=fmpy.extract(path, folder / "unpacked"),
    )
    unit.instantiate()
    reference = (ctypes.c_uint * 1)(description.modelVariables[-1].valueReference)
    value, steps = (ctypes.c_double * 1)(), list(zip(times[:-1], np.diff(times), strict=True))

    def exported():
        unit.reset()
        unit.setupExperiment(startTime=0, stopTime=duration)
        unit.enterInitializationMode()
        unit.exitInitializationMode()
        for start, size in steps:
            unit.dll.fmi2DoStep(unit.component, start, size, 1)
            assert unit.dll.fmi2GetReal(unit.component, reference, 1, value) == 0

    def native():
        return mb.simulate(model, times, backend="native", **options)

    count = int(native().stats.steps)
    best = interleaved(
        {run: lambda run=run: processor_seconds(run) for run in (native, exported)}, rounds=15
    )
    unit.freeInstance()
    return count, best[native], best[exported], export_seconds


if __name__ == "__main__":
    print("| Case | Steps | Kernel, µs a step | FMU, µs a step | Ratio | Export, s |")
    print("|---|---|---|---|---|---|")
    for name, case in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            count, kernel, exported, export = compare(*case, Path(folder))
        each = (f"{1e6 * seconds / count:.2f}" for seconds in (kernel, exported))
        print(f"| {name} | {count} | {' | '.join(each)} | {exported / kernel:.2f} | {export:.0f} |")
