import gc

import jax
import matplotlib
import pytest

import jaxmbd  # noqa: F401  (it turns on 64-bit mode)

matplotlib.use("agg")
# Nearly all of the suite's time is compilation, and what runs on XLA here is short.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True)
def spare_cached_kernels_from_collection():
    yield
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def release_kernels():
    """Kept to the end, they would take gigabytes."""
    yield
    jax.clear_caches()
    gc.unfreeze()
    gc.collect()
