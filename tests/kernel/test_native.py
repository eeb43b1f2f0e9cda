"""Whole functions in the kernel, their derivatives, and their machine code on disk."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxmbd.kernel import compiler
from jaxmbd.kernel.derivatives import varying_as
from jaxmbd.kernel.native import native

POINTS = np.random.default_rng(0).normal(size=(5, 3))


def swirl(point, gain):
    rows = lax.map(lambda unit: jnp.sin(gain * unit + point) * point[::-1], np.eye(3))
    return {"rows": rows, "count": jnp.sum(point > 0), "gain": gain}


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_derivatives_of_a_batch_with_a_shared_argument_match_xla(mode):
    def slopes(function):
        def batch(points, gain):
            results = jax.vmap(function, (0, None))(points, gain)
            return results["rows"].sum(axis=1) * (results["count"] + results["gain"])[:, None]

        return jax.jit(mode(batch, (0, 1)))(POINTS, 0.7)

    for own, expected in zip(slopes(native(swirl)), slopes(swirl), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-13)


def test_second_derivative_is_refused():
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.hessian(native(jnp.sin))(0.3)


def test_cached_kernel_is_loaded_unless_it_is_damaged(tmp_path, monkeypatch, request):
    writes, write = [], compiler._write
    monkeypatch.setattr(compiler, "_write", lambda *given: writes.append(write(*given)))
    request.addfinalizer(lambda: jax.config.update("jax_compilation_cache_dir", None))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))

    def assert_compiled(times):
        np.testing.assert_allclose(native(jnp.arctan)(POINTS), np.arctan(POINTS))
        assert len(writes) == times

    assert_compiled(1)
    assert_compiled(1)
    (file,) = (tmp_path / "jaxmbd").iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert_compiled(2)
    assert_compiled(2)


def test_constant_that_varies_as_a_batch_has_the_derivative_of_each_member():
    varied = jax.jit(lambda x: varying_as(lambda found, x: found * x**2, jnp.ones(()), x))
    slopes = jax.grad(lambda batch: jax.vmap(jax.vmap(varied))(batch).sum())(POINTS)
    np.testing.assert_allclose(slopes, 2 * POINTS)
