import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_tools import Function, assert_native_equals_xla

from jaxmbd.kernel.graph import UnsupportedError

TABLE = np.linspace(-3, 3, 300_000)  # too large to unroll, so it has to stay in memory
KNOTS = np.linspace(-2, 2, 40)


def scanned(x, i):
    return lax.scan(lambda c, row: (jnp.sin(c) + row, c * row), x[0], x, reverse=True)


def filled_in_place(x, i):
    def body(k, table):
        return table.at[k].set(x[0] * k).at[k, i % 4].add(1.0)

    return lax.fori_loop(0, 5, body, lax.empty((5, 4), float))


OPERATIONS = {
    "trigonometry": lambda x, i: (jnp.tan(x), jnp.arctan2(x, x[0]), jnp.arcsin(x / 9), jnp.sinc(x)),
    "hyperbolic": lambda x, i: (jnp.tanh(x), jnp.cosh(x), jnp.arcsinh(x), jnp.arctanh(x / 9)),
    "powers": lambda x, i: (x**3, x**-2, abs(x) ** 1.5, abs(x) ** x, x**i, jnp.cbrt(x), 2.0**x),
    "logarithms": lambda x, i: (jnp.log2(abs(x)), jnp.log10(abs(x)), jnp.log1p(x), jnp.expm1(x)),
    "rounding": lambda x, i: (jnp.round(x), lax.round(x), jnp.ceil(x), x % 0.7, x // 0.7),
    "activations": lambda x, i: [
        f(x) for f in (jax.nn.relu, jax.nn.gelu, jax.nn.softplus, jax.nn.silu, jax.nn.softmax)
    ],
    "their derivatives": lambda x, i: jax.grad(
        lambda x: (jax.nn.elu(x) * jnp.tanh(x) + jax.scipy.special.erf(x) + jnp.hypot(x, 1)).sum()
    )(x),
    "integers": lambda x, i: (i // 3, i % 3, 7 // i, lax.div(7, i), lax.rem(7, i), -i, i & 5, ~i),
    "bits": lambda x, i: (i << 2, i >> 1, 9 << i, -9 >> i, jnp.signbit(x), jnp.copysign(2.0, x)),
    "conversions": lambda x, i: (x.astype(np.int32), x > 0, i.astype(bool), (x > 0) * i, i * 0.5),
    "extremes of nothing": lambda x, i: (
        x[:0].min(initial=3),
        (x[:0] * i).astype(int).max(initial=-3),
    ),
    "reductions": lambda x, i: (x.sum(0), x.prod(1), x.max(), x.min(1), (x > 0).any(0), x.std()),
    "empty reductions": lambda x, i: (x[:0].sum(0), x[:, :0].sum(0), (x[:0] > 0).all()),
    "positions": lambda x, i: (x.argmax(1), x.argmin(), x.cumsum(1), lax.cumsum(x, 0, True)),
    "products": lambda x, i: (x @ x.T, jnp.einsum("ij,ik->ijk", x, x), jnp.cross(*x.T[:2])),
    "rearranging": lambda x, i: (x.T[::-1], x[::2, 1:], jnp.tile(x, 2), jnp.roll(x, 1), *x),
    "padding": lambda x, i: (lax.pad(x, 2.0, [(1, -1, 1), (-1, 2, 0)]), jnp.triu(x)),
    "reading": lambda x, i: (x[i], x[:, i], x[jnp.array([2, 0, i]), 1], jnp.take(x, i, axis=1)),
    "batched reading": lambda x, i: jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
    "windows": lambda x, i: (
        lax.dynamic_slice(x, (i, 1), (2, 2)),
        lax.dynamic_update_slice(x, -x[:2, :2], (1, i)),
    ),
    "writing": lambda x, i: (x.at[i].set(1.0), x.at[np.array([0, 0, 2]), i].add(x[0, :3]), x),
    "fixed writing": lambda x, i: (x.at[1, 2].set(5.0), x.at[np.array([0, 0, 7])].add(x), x),
    "tables": lambda x, i: (jnp.interp(x, KNOTS, KNOTS**2), jnp.asarray(TABLE)[1000 * i]),
    "scan": scanned,
    "reverse of scan": jax.grad(lambda x, i: scanned(x, i)[1].sum()),
    "in place": filled_in_place,
    "switch": lambda x, i: lax.switch(i, [jnp.sin, jnp.negative, jnp.zeros_like], x),
    "checkpoint": jax.grad(lambda x, i: jax.checkpoint(jnp.sin)(x * x).sum()),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_matches_xla(name):
    numbers = np.random.default_rng(0).normal(size=(11, 3, 4))
    assert_native_equals_xla(OPERATIONS[name], numbers, np.arange(-5, 6))


def test_float32_stays_float32():
    numbers = np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)
    assert_native_equals_xla(lambda x: jnp.exp(x) * jnp.tanh(x) / 3, numbers, tolerance=1e-6)


def test_nan_and_infinity_pass_through_as_in_xla():
    def function(x, y):
        unary = (jnp.exp, jnp.log, jnp.sin, jnp.sqrt, jnp.sign, jnp.isfinite, jnp.isnan)
        return *(f(x) for f in unary), jnp.maximum(x, y), jnp.minimum(x, y), x != y, x.astype(int)

    special = [np.nan, np.inf, -np.inf, 0.0, -1.0, 709.7, 710.0, -800.0]
    assert_native_equals_xla(function, *map(np.ravel, np.meshgrid(special, special)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("sin", np.linspace(-1e5, 1e5, 20_001)),
        ("cos", np.linspace(-7, 7, 20_001)),
        ("sin", np.logspace(-300, 5, 20_001)),
        ("exp", np.linspace(-700, 709, 20_001)),
        ("log", np.logspace(-300, 300, 20_001)),
        ("log", 1 + np.linspace(-0.5, 0.5, 20_001) ** 5),
    ],
)
def test_elementary_function_is_good_to_a_few_units_of_rounding(name, arguments):
    (values,) = jax.vmap(Function(getattr(jnp, name), [1.0], "native"))(arguments)
    np.testing.assert_allclose(values, getattr(np, name)(arguments), rtol=1e-15)


def test_unknown_operation_falls_back_to_xla_with_one_warning():
    program = Function(jnp.sort, [np.zeros(3)], None)
    with pytest.warns(UserWarning, match="'sort'") as warned:
        results = [program(np.array([3.0, 1.0, last]))[0] for last in (2.0, 0.0)]
    assert len(warned) == 1
    assert program.backend == "xla"
    np.testing.assert_array_equal(results, [[1, 2, 3], [0, 1, 3]])


def test_array_updated_in_place_cannot_be_read_in_its_old_state():
    def reads_the_past(x):
        first = lax.empty((3,), float).at[0].set(x)
        return first.at[0].set(2 * x)[0] + first[0]

    with pytest.raises(UnsupportedError, match="after an update"):
        Function(reads_the_past, [1.0], "native")(1.0)


def test_nested_batches_share_unbatched_operands():
    program = Function(lambda a, b: a - 2 * b, [1.0, 1.0], "native")
    a, b = np.arange(300.0), np.arange(7.0)
    (table,) = jax.vmap(jax.vmap(program, (None, 0)), (0, None))(a, b)
    np.testing.assert_array_equal(table, a[:, None] - 2 * b)
    assert jax.vmap(program)(a[:0], b[:0])[0].shape == (0,)
