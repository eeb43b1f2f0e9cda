import gc
import itertools
import os
import time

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
# These run last, so that a slow machine can skip some of them and still finish CI in time.
HEAVY = """
    andrews bricard contract.py::test_both_derivative contract.py::test_energy flores_is_chaotic
    flyball its_encoder least_preload million_steps network_friction overhung quick_return
    real_pendulum root_of_the_stiffness singular_positions six_modes slender_links tilted_plane
    universal_joint_gives worker_is_killed worn_volume xla_gives_the_native
"""
_files_done = itertools.count(1)
LONG_RUNS = """
    README example_recovers fitting.md flores_is_chaotic million network_friction preload sweeps.md
"""


def is_heavy(item):
    return any(word in item.nodeid for word in HEAVY.split())


def pytest_collection_modifyitems(items):
    items.sort(key=is_heavy)


def pytest_runtest_setup(item):
    if is_heavy(item) and time.time() > float(os.environ.get("JAXMBD_TEST_DEADLINE", "inf")):
        pytest.skip("past the deadline that .ci/run set for heavy tests")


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
    if next(_files_done) % 8 == 0:
        jax.clear_caches()
        gc.unfreeze()
        gc.collect()
