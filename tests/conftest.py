import gc
import itertools
import os
from importlib.metadata import version

# Before NumPy loads. Its threads would spin against the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if version("jaxlib").startswith("0.10."):  # its older emitters compile in half the time
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

import jax
import matplotlib
import pytest

from c_tools import STRICT
from jaxmbd.kernel import compiler

matplotlib.use("agg")
os.environ["CFLAGS"] = STRICT  # for FMUs: every warning, and no time spent on optimising
# Nearly all of the suite's time is compilation, and what runs on XLA here is short.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_traceback_in_locations_limit", 0)
# These compile much and run little. The kernel rounds alike at any level; the rest use its own.
COMPILE_BOUND = """
    benchmarks contact continuation contract derivatives dynamics export_adams export_fmu
    export_matching failures film_and_wear flexible_body friction_laws ideal_joints large_models
    loose_joints manual normal_laws parts pictures reports rods spatial statics
"""
_files_done = itertools.count(1)
LONG_RUNS = """
    README example_recovers fitting.md flores_is_chaotic million network_friction preload sweeps.md
"""


@pytest.fixture(autouse=True)
def quick_code_generation(request, monkeypatch):
    is_long = any(word in request.node.name for word in LONG_RUNS.split())
    if request.path.stem.removeprefix("test_") in COMPILE_BOUND.split() and not is_long:
        monkeypatch.setattr(compiler, "OPTIMISATION", 0)


@pytest.fixture(autouse=True)
def spare_cached_kernels_from_collection():
    yield
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def release_kernels():
    """Kept to the end, they would take many gigabytes. Neighbouring files share much of a trace."""
    yield
    if next(_files_done) % 12 == 0:
        jax.clear_caches()
        gc.unfreeze()
        gc.collect()
