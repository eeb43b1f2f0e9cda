"""Programs printed as C and compiled, against XLA."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_operations import OPERATIONS
from test_random_programs import random_batches, random_function

from c_tools import call, load_library, needs_compiler
from jaxmbd.export.c_function import NumberTable, c_function
from jaxmbd.kernel.c_source import INCLUDES

pytestmark = needs_compiler


def assert_c_equals_xla(function, cases, folder, is_readable=False):
    def flat(arguments):
        return {
            "results": jnp.hstack([jnp.ravel(x) for x in jax.tree.leaves(function(*arguments))])
        }

    if is_readable:
        options = {"table": NumberTable("none", ())}
        printed = c_function("f", lambda _, x: flat(x), {"x": cases[0]}, storage="", **options)
    else:
        printed = c_function("f", flat, {"x": cases[0]}, storage="")
    (folder / "f.c").write_text(INCLUDES + printed.text)
    compiled, plain = load_library(folder / "f.c").f, jax.jit(flat)
    shapes = [printed.sizes["results"]] + [10_000] * (not is_readable)  # and the scratch memory
    for arguments in cases:
        results, *_ = call(compiled, np.hstack([*map(np.ravel, arguments)]), shapes=shapes)
        np.testing.assert_allclose(results, plain(arguments)["results"], rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(("seed", "is_readable"), [(1, True), (2, False), (3, False), (5, True)])
def test_random_program_with_loops_and_branches_matches_xla(seed, is_readable, tmp_path):
    function = random_function(random.Random(seed), depth=2, reversible=False)
    assert_c_equals_xla(function, [*zip(*random_batches(seed), strict=True)], tmp_path, is_readable)


def test_integers_rounding_and_memory_match_xla(tmp_path):
    names = ["integers", "bits", "conversions", "rounding", "windows", "in place", "switch"]

    def function(x, i):
        single = (x.astype(np.float32) * 2).astype(float), jnp.asarray(np.arange(20.0) ** 2)[i]
        return [OPERATIONS[name](x, i) for name in names], single

    numbers = np.random.default_rng(0).normal(size=(11, 3, 4))
    assert_c_equals_xla(function, [*zip(numbers, np.arange(-5, 6), strict=True)], tmp_path)


def test_nan_and_infinity_pass_through_as_in_xla(tmp_path):
    def function(x):
        unary = (jnp.exp, jnp.log, jnp.sin, jnp.sqrt, jnp.sign, jnp.isfinite, jnp.isnan)
        return *(f(x) for f in unary), jnp.maximum(x, x[::-1]), x.astype(int), x.astype(np.uint8)

    special = np.array([np.nan, np.inf, -np.inf, 0.0, -1.0, 709.7, 710.0, -800.0])
    assert_c_equals_xla(function, [(special,)], tmp_path)
