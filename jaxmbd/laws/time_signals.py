"""Functions of time for drives and loads. Their values are numbers or vectors, in any unit."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import Space
from jaxmbd.core.quantities import POSITIVE, Requirement, TimeSignal, quantity
from jaxmbd.core.vectors import Array, Scalar

_STEPS_PER_CYCLE = 8


class Sine(TimeSignal):
    """``mean + amplitude sin(2 pi frequency t + phase)``, with `frequency` in hertz."""

    amplitude: Any = quantity(shapes=None)
    frequency: Scalar = quantity("Hz", POSITIVE)
    phase: Scalar = quantity("rad", default=0.0)
    mean: Any = quantity(shapes=None, default=0.0)

    def __call__(self, time: Scalar) -> Array:
        return self.mean + self.amplitude * jnp.sin(2 * np.pi * self.frequency * time + self.phase)

    def longest_step(self, time: Array) -> Array:
        return jnp.asarray(1 / (_STEPS_PER_CYCLE * self.frequency))

    def result_shape(self) -> tuple[int, ...]:
        return _common_shape(self.amplitude, self.mean)

    def check_structure(self) -> None:
        self.result_shape()


class Ramp(TimeSignal):
    """Stays at `initial` until the time `start`, then goes to `final` in `duration` and stays.

    If `smooth`, it eases in and out with a continuous second derivative.
    """

    initial: Any = quantity(shapes=None)
    final: Any = quantity(shapes=None)
    duration: Scalar = quantity("s", POSITIVE)
    start: Scalar = quantity("s", default=0.0)
    smooth: bool = eqx.field(static=True, default=False)

    def __call__(self, time: Scalar) -> Array:
        share = (time - self.start) / self.duration
        # Not `clip`, which gives a ramp half of its slope at the instant when it starts.
        share = jnp.where(share < 0, 0.0, jnp.where(share > 1, 1.0, share))
        if self.smooth:
            share = share**3 * (10 + share * (6 * share - 15))
        return jnp.asarray(self.initial + share * (self.final - self.initial))

    def longest_step(self, time: Array) -> Array:
        """Steps close in on each corner, since a derivative by its time jumps there."""
        ahead = self.start + np.array([0, 1]) * self.duration - time
        return jnp.min(jnp.where(ahead > 0, 0.99 * ahead + 1e-6 * self.duration, jnp.inf))

    def result_shape(self) -> tuple[int, ...]:
        return _common_shape(self.initial, self.final)

    def as_path(self) -> "Ramp":
        return dataclasses.replace(self, smooth=True)

    def check_structure(self) -> None:
        self.result_shape()


class Table(TimeSignal):
    """Straight lines through `values` at `times`, held level beyond both ends.

    Where it gives a drive's angle or position, it is a cubic spline, defined only between them.
    """

    times: Any = quantity("s", shapes=None)
    values: Any = quantity(shapes=None)

    def __call__(self, time: Scalar) -> Array:
        index, share, _ = self._locate(time)
        before, after = _pair(self.values, index)
        return before + jnp.where(share < 0, 0.0, jnp.where(share > 1, 1.0, share)) * (
            after - before
        )

    def longest_step(self, time: Array) -> Array:
        """To the middle of the next interval, so that every interval holds a step."""
        index, share, _ = self._locate(time)
        middle = _pair(self.times, jnp.where(share < 0, 0, index + 1)).mean()
        is_past = (share >= 0) & (index == len(self.times) - 2)
        return jnp.where(is_past, jnp.inf, middle - time)

    def result_shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[1:])

    def as_path(self) -> "Table":
        return _Spline(self.times, self.values, _spline_curvatures(self.times, self.values))

    def _locate(self, time: Scalar) -> tuple[Array, Array, Array]:
        """The nearest interval, how far along it `time` lies, and its length."""

        def halve(bounds: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            low, high = bounds
            middle = lax.div(low + high, 2)
            is_later = lax.dynamic_index_in_dim(times, middle, keepdims=False) <= now
            return (jnp.where(is_later, middle, low), jnp.where(is_later, high, middle)), None

        (times, now), count = lax.stop_gradient((jnp.asarray(self.times), time)), len(self.times)
        bounds = (jnp.int64(0), jnp.int64(count - 1))
        (index, _), _ = lax.scan(halve, bounds, length=count.bit_length(), unroll=True)
        begin, end = _pair(self.times, index)
        return index, (time - begin) / (end - begin), end - begin

    def check_structure(self) -> None:
        if self.times.ndim != 1 or len(self.times) < 2:
            raise ModelError("a Table needs a sequence of at least two times.")
        if self.values.shape[:1] != self.times.shape:
            raise ModelError(
                f"a Table needs one value for each of its {len(self.times)} times, "
                f"but the values have shape {self.values.shape}."
            )

    def requirements(self, space: Space) -> Iterable[Requirement]:
        yield Requirement("times", (self.times[1:] > self.times[:-1]).all(), "increasing")


class _Spline(Table):
    curvatures: Any = quantity(shapes=None)

    def __call__(self, time: Scalar) -> Array:
        index, share, width = self._locate(time)
        weights = jnp.stack([1 - share, share])
        bends = (weights**3 - weights) * width**2 / 6
        value = jnp.sum(weights * _pair(self.values, index) + bends * _pair(self.curvatures, index))
        # Held level, it would stop the body dead. NaN ends the run and names the drive.
        return value * jnp.where(jnp.min(weights) < -1e-6, jnp.nan, 1.0)


def _spline_curvatures(times: Array, values: Array) -> Array:
    """Second derivatives at the knots, constant over each end interval so that it is not flat."""
    if len(times) == 2:
        return jnp.zeros(2)
    widths = jnp.diff(times)
    below, above = widths[:-1], widths[1:]
    diagonal = (2 * (below + above)).at[0].add(widths[0]).at[-1].add(widths[-1])
    turns = 6 * jnp.diff(jnp.diff(values) / widths)
    inner = lax.linalg.tridiagonal_solve(
        below.at[0].set(0), diagonal, above.at[-1].set(0), turns[:, None]
    )
    return jnp.pad(inner[:, 0], 1, mode="edge")


def _pair(table: Array, index: Array) -> Array:
    return lax.dynamic_slice_in_dim(table, index, 2, allow_negative_indices=False)


def _common_shape(*values: Any) -> tuple[int, ...]:
    shapes = {np.shape(value) for value in values} - {()}
    if len(shapes) > 1:
        raise ModelError(f"its values have different shapes: {' and '.join(map(str, shapes))}.")
    return shapes.pop() if shapes else ()
