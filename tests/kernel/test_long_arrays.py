import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_tools import Function, assert_native_equals_xla

from jaxmbd.kernel.flow import live_items
from jaxmbd.kernel.fold import fold
from jaxmbd.kernel.stacking import over_rows


def rearranged(x):
    flat = x.ravel()
    joined = jnp.concatenate([flat[3::2], jnp.ones(2), jnp.pad(jnp.sin(flat), (2, 1))[::-1]])
    return joined[5:], joined[7], jnp.stack([x.T, x.T**2]), lax.split(flat * 2, (4, len(flat) - 4))


def reduced(x):
    y = jnp.tanh(x) * jnp.arange(len(x))[:, None]
    return (
        y.sum(),
        y.max(0),
        y.min(1),
        jnp.argmax(y[:, 0]),
        jnp.argmin(y, 1),
        jnp.cumsum(y, 0),
        y[:, :0].sum(1),
    )


def multiplied(x):
    return x.T @ x, x @ x[:3], jnp.einsum("ni,ni->n", x, x), x[0] @ x.T


def indexed(x):
    order = np.random.default_rng(0).integers(len(x), size=len(x))
    summed = jnp.zeros_like(x).at[order].add(x**2)
    looked_up = over_rows(lambda row: row[(row[0] > 0).astype(int)] + row[np.array([2, 0])], x)
    edited = over_rows(lambda row: row.at[1].set(row[0]).at[np.array([0, 2])].add(1.0), x)
    return x[order] * x, summed, looked_up, edited


def differentiated(x):
    def energy(x):
        return over_rows(lambda a, b: jnp.sum(jnp.cos(a - b) * a[0]), x[1:], x[:-1]).sum()

    return jax.grad(energy)(x), over_rows(jax.jacfwd(lambda row: row * jnp.exp(row[0])), x)


def looped(x):
    def swap(carry):
        a, b, count = carry
        return lax.cond(count == 1, lambda: b[::-1], lambda: b * a.mean()), a + b, count + 1

    x = over_rows(jnp.sin, x)
    scanned = lax.scan(lambda a, k: (a * k + x, a[:, 0]), x, jnp.arange(3.0))
    return lax.while_loop(lambda carry: carry[2] < 3, swap, (x, x**2, 0)), scanned


CASES = [rearranged, reduced, multiplied, indexed, differentiated, looped]


@pytest.mark.parametrize("rows", [7, 300])
def test_long_arrays_give_what_xla_gives(rows):
    def everything(x):
        return [case(over_rows(jnp.sin, x)) for case in CASES], [case(x) for case in CASES]

    assert_native_equals_xla(everything, np.random.default_rng(1).normal(size=(2, rows, 3)))


@pytest.mark.parametrize("case", CASES)
def test_code_does_not_grow_with_the_rows(case):
    def size(rows):
        procedure = fold(Function(case, [np.zeros((rows, 3))], "native").jaxpr)
        return len(live_items(procedure.body, procedure.outputs))

    assert size(3000) <= size(300) + 10
