"""Time counted in turns of a mechanism's motor."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import is_traced
from jaxmbd.core.vectors import Array, Scalar, join
from jaxmbd.parts.drives import Motor
from jaxmbd.system.model import Model

_MAX_COUNT = 10_000_000


def period_of(model: Model, period: Any = None) -> Array:
    """`period`, or that function of the model; by default, a turn of its one steady motor."""
    if period is None:
        parts = model.connections.values()
        speeds = [p.speed for p in parts if isinstance(p, Motor) and np.shape(p.speed) == ()]
        speeds = [speed for speed in speeds if speed is not None and not callable(speed)]
        if len(speeds) != 1:
            raise ModelError(
                f"The model has {len(speeds)} motors at a constant speed, and one would define a "
                "turn. Give period, in seconds or as a function of the model."
            )
        period = 2 * np.pi / jnp.abs(speeds[0])
    elif callable(period):
        period = period(model)
    if np.ndim(period) or not (is_traced(period) or 0 < period < np.inf):
        raise ModelError(f"A turn must take a positive, finite time, not {period} s.")
    return jnp.asarray(period, float)


def check_counts(least: int, **counts: Any) -> None:
    for name, count in counts.items():
        if not (isinstance(count, int | np.integer) and least <= count <= _MAX_COUNT):
            raise ModelError(
                f"{name} must be a whole number from {least} to {_MAX_COUNT:,}, not {count!r}."
            )


@dataclasses.dataclass(frozen=True)
class Turns:
    """Output times over `count` turns, as a function of a model: ``Turns(10)(model)``.

    Args:
        samples: In each turn.
        period: In seconds, or a function of the model. By default, a turn of its motor.
    """

    count: Scalar
    samples: int = 1
    period: Any = None

    def __call__(self, model: Model) -> Array:
        check_counts(1, samples=self.samples)
        if not 0 < self.count * self.samples <= _MAX_COUNT:
            raise ModelError(f"Turns must give from 1 to {_MAX_COUNT:,} times, not {self}.")
        intervals = int(np.ceil(self.count * self.samples - 1e-9))
        return period_of(model, self.period) * np.linspace(0, self.count, intervals + 1)


@dataclasses.dataclass(frozen=True)
class SectionTimes:
    """The start, and then the time of `phase` in each turn after those that are skipped."""

    turns: int
    skip: int
    phase: float
    period: Any

    def __call__(self, model: Model) -> Array:
        check_counts(1, turns=self.turns)
        check_counts(0, skip=self.skip)
        if not (np.ndim(self.phase) == 0 and np.isfinite(self.phase)):
            raise ModelError(f"phase must be an angle in radians, not {self.phase!r}.")
        share = self.phase / (2 * np.pi) % 1 or 1
        return join([0, self.skip + share + np.arange(self.turns)]) * period_of(model, self.period)
