"""Random programs with nested control flow, run natively and checked against XLA."""

import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_tools import assert_native_equals_xla

HALF = sys.version_info.minor % 2  # two Pythons, with different JAX versions, share the seeds
SIZE = 4
# Each keeps its values near 1, however often it is applied.
ARITHMETIC = [
    lambda a, b: (a + b) / 2,
    lambda a, b: -a - b * 0.3,
    lambda a, b: jnp.sin(a * b),
    lambda a, b: a / (2 + jnp.cos(b)),
    lambda a, b: jnp.exp(-a * a) * b,
    lambda a, b: jnp.log(1 + b * b) - a,
    lambda a, b: jnp.sqrt(1 + a * a) * jnp.tanh(b),
    lambda a, b: jnp.maximum(a, -b),
    lambda a, b: jnp.where(a > 0.123, b, a * b),
    lambda a, b: a * np.array([0.0, 1.0, -1.0, 0.5]) + b[::-1],
    lambda a, b: jnp.sin(jnp.outer(a, b) @ np.arange(SIZE) / 6),
    lambda a, b: jnp.concatenate([a[2:], b[:2]]),
    lambda a, b: a.at[small_integer(b)].set(b[1]),
    lambda a, b: a * jnp.cos(b[small_integer(a)]),
]


def small_integer(vector):
    return jnp.floor(jnp.abs(vector[0]) * 7.31 + 0.377).astype(int) % SIZE


def random_function(choices, depth, reversible):
    """A function of two vectors: a few random operations, each on any two earlier values."""
    steps = []
    for count in range(2, choices.randint(5, 8)):
        if depth and choices.random() < 0.4:
            first, second = (random_function(choices, depth - 1, reversible) for _ in range(2))
            operation = choices.choice(control_flow(first, second, reversible))
        else:
            operation = choices.choice(ARITHMETIC)
        steps.append((operation, choices.randrange(count), count - 1))

    def function(a, b):
        values = [a, b]
        for operation, left, right in steps:
            values.append(operation(values[left], values[right]))
        return jnp.sin(values[-1])

    return function


def control_flow(first, second, reversible):
    def branch(a, b):
        return lax.cond(a[1] > 0.0567, first, second, a, b)

    def scan(a, b, **options):
        def step(carry, x):
            return first(carry, b + x), second(carry, a)[0]

        return sum(lax.scan(step, a, b, **options))

    def swapping_loop(a, b):
        def body(carry):
            count, x, y = carry
            return count + 1, y, first(x, y)

        return lax.while_loop(lambda carry: carry[0] < small_integer(b), body, (0, a, b))[1]

    kinds = [branch, scan, lambda a, b: scan(a, b, reverse=True, unroll=2)]
    return kinds if reversible else [*kinds, swapping_loop, swapping_loop]


def random_batches(seed):
    return np.random.default_rng(seed).normal(size=(2, 13, SIZE))


@pytest.mark.parametrize("seed", range(24)[HALF::2])
def test_random_program_matches_xla(seed):
    function = random_function(random.Random(seed), depth=2, reversible=False)
    assert_native_equals_xla(function, *random_batches(seed), nudge=1e-14)


@pytest.mark.parametrize("seed", range(100, 112)[HALF::2])
@pytest.mark.parametrize("transform", [jax.jacfwd, jax.jacrev])
def test_derivative_of_random_program_matches_xla(seed, transform):
    function = random_function(random.Random(seed), depth=1, reversible=True)
    assert_native_equals_xla(transform(function, (0, 1)), *random_batches(seed), nudge=1e-14)
