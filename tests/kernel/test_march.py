"""The time loop on exponential decay, where the number of steps depends on the rate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmbd.kernel import march, passes
from jaxmbd.kernel.course import Course
from jaxmbd.kernel.recurrence import Attempt

RATES = np.array([0.1, 0.7, 1.3, 2.9, 0.4])
TIMES = np.array([0.0, 0.25, 0.3, 1.0])
backends = pytest.mark.parametrize("backend", ["native", "xla"])


class Decay:
    """Exact steps of y' = -rate y. Every third attempt is rejected; a rate above 5 gives up."""

    def __init__(self, rate):
        self.rate = rate

    def start(self):
        return (2 * self.rate, jnp.zeros(())), jnp.int64(0), jnp.bool_(True)

    def attempt(self, state, attempts, target):
        steps = jnp.ceil((target - state[1]) * self.rate / 0.0037)
        moves = attempts % 3 != 2
        alive = (self.rate < 5) | (state[1] < 0.5)
        return Attempt(steps, attempts + 1, moves, moves & (steps <= 1), alive)

    def advance(self, state, steps, target):
        size = (target - state[1]) / steps
        return state[0] * jnp.exp(-self.rate * size), state[1] + size

    def conclude(self, state, attempts, target):
        return attempts


@jax.jit(static_argnames="backend")
def course(rate, times, backend):
    return Course.of(Decay(rate), times, backend=backend)


def decay(backend):
    def samples(rate, times=TIMES):
        return Course.of(Decay(rate), times, backend=backend).run().samples

    return jax.jit(samples)


def exact(rate, times=TIMES):
    return 2 * rate * jnp.exp(-rate * times)


def total(function):
    return lambda *args: jnp.sum(function(*args) ** 2)


TRANSFORMS = {
    "vmap": jax.vmap,
    "vmap of grad": lambda f: jax.vmap(jax.grad(total(f))),
    "grad of vmap": lambda f: jax.grad(total(jax.vmap(f))),
    "jacfwd of vmap": lambda f: jax.jit(jax.jacfwd(jax.vmap(f))),
    "vmap of jacrev": lambda f: jax.jit(jax.vmap(jax.jacrev(f))),
    "grad of map": lambda f: jax.grad(total(lambda rates: jax.lax.map(f, rates))),
    "grad of checkpoint": lambda f: jax.grad(total(jax.checkpoint(jax.vmap(f)))),
    "grad of a shared rate": lambda f: jax.grad(
        total(lambda rates: jax.vmap(lambda end: f(rates[0], end * TIMES))(rates))
    ),
}


@backends
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_matches_the_closed_form(name, backend):
    result, expected = (TRANSFORMS[name](f)(RATES) for f in (decay(backend), exact))
    np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-12)


@backends
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_targets_have_derivatives(mode, backend):
    result, expected = (mode(f, 1)(1.3, TIMES)[:, 1:] for f in (decay(backend), exact))
    np.testing.assert_allclose(result, expected, atol=1e-12)


@backends
def test_gaps_longer_than_the_tape_are_halved(backend, monkeypatch):
    for name, value in {"TAPE_LENGTH": 16, "EVEN_CHECKPOINTS": 3, "CHECKPOINTS": 6}.items():
        monkeypatch.setattr(passes, name, value)
    result, expected = (jax.vmap(jax.grad(total(f)))(RATES) for f in (decay(backend), exact))
    np.testing.assert_allclose(result, expected, rtol=1e-11)


@backends
def test_failed_run_is_nan_from_there_on_and_spares_its_neighbours(backend):
    rates, function = np.array([1.0, 6.0, 2.0]), decay(backend)
    expected = np.array(jax.vmap(exact)(rates))
    expected[1, 3] = np.nan
    np.testing.assert_allclose(jax.vmap(function)(rates), expected, rtol=1e-11)
    tangents = jax.vmap(jax.jacfwd(function))(rates)
    np.testing.assert_array_equal(np.isnan(tangents), np.isnan(expected))
    gradients = jax.vmap(jax.grad(lambda rate: function(rate)[3]))(rates)
    np.testing.assert_array_equal(np.isnan(gradients), [False, True, False])


@backends
@pytest.mark.parametrize("rate", [4.0, 6.0], ids=["finishes", "fails"])
def test_chunks_give_the_same_bits_as_one_run(rate, backend):
    planned = course(rate, np.linspace(0, 1, 50), backend)
    planned.program.attempts_per_chunk = np.float64(1)
    jax.tree.map(np.testing.assert_array_equal, planned.run(), jax.jit(Course.run)(planned))


def test_gradient_for_too_many_numbers_runs_on_xla_with_a_warning(monkeypatch):
    monkeypatch.setattr(march, "MAX_NATIVE_SUMS", 0)
    with pytest.warns(UserWarning, match="gradient for 1 numbers runs on XLA"):
        assert jax.grad(total(decay(None)))(1.3) == pytest.approx(
            float(jax.grad(total(exact))(1.3))
        )


@backends
def test_log_shows_every_step(backend):
    tables = course(4.0, np.array([0.0, 5.0]), backend).states()
    values, times = np.hstack([np.array(states)[:, :count] for states, count in tables])
    np.testing.assert_allclose(times, np.linspace(0, 5, 5407), rtol=1e-11)
    np.testing.assert_allclose(values, exact(4.0, times), rtol=1e-10)


@backends
def test_plain_run_sets_no_memory_aside_for_checkpoints(backend):
    usage = jax.jit(jax.vmap(decay(backend))).lower(RATES).compile().memory_analysis()
    assert usage.temp_size_in_bytes < 8 * passes.CHECKPOINTS * len(RATES)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_second_derivative_is_refused_rather_than_wrong(outer, inner):
    with pytest.raises(NotImplementedError, match="first derivatives"):
        outer(inner(decay("native")))(1.0)


def test_native_program_lowers_for_a_gpu_without_a_host_callback():
    gradient = jax.jit(jax.vmap(jax.grad(total(decay("native")))))
    module = jax.export.export(gradient, platforms=["cuda"])(RATES).mlir_module()
    assert "stablehlo.while" in module
    assert "xla_buffer_python" not in module
