"""How the derivatives of a signal grow along a run, and for how long they can be used."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.printing import fields_table
from jaxmbd.core.vectors import Array
from jaxmbd.solve.simulate import simulate, times_for
from jaxmbd.study.refining import finer_options
from jaxmbd.system.model import Model
from jaxmbd.view import dynamics as view

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WRONG = 0.5  # the share of the predicted change by which a prediction may miss
_NOISE_MARGIN, _MOST_NOISE = 3, 0.02  # times the solver's error; a share of the signal's range


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    """By path, for one signal.

    Attributes:
        growth: At each time, the largest derivative so far by the logarithm of the parameter.
        horizons: The last time up to which the derivative predicts what the change really does.
    """

    signal: str
    times: np.ndarray
    growth: dict[str, np.ndarray]
    horizons: dict[str, float]

    __repr__ = fields_table

    @property
    def horizon(self) -> float:
        """The earliest of them. It is the last time if all hold throughout."""
        return min(self.horizons.values())

    def plot(self) -> "Figure":
        return view.growth(self.signal, self.times, self.growth, self.horizons)


def sensitivity(
    model: Model,
    times: Any,
    signal: str,
    paths: Sequence[str],
    *,
    change: float = 1e-3,
    **options: Any,
) -> Sensitivity:
    """Check the derivatives of `signal` against runs with each parameter really changed.

    Args:
        change: The relative size of the steps that the gradient is to guide. A smaller one has a
            later horizon.
        options: For the solver, as in `simulate`.
    """
    paths = [paths] if isinstance(paths, str) else list(paths)
    for path in paths:
        if not (eqx.is_inexact_array(value := model[path]) and np.any(value)):
            raise ModelError(f"{path} must be a number, and not zero, to be changed by a share.")
    if not (paths and 0 < change < 1):
        raise ModelError("Give at least one path, and a change between 0 and 1.")
    times = times_for(model, times, options.get("start"))

    def table(model: Model, **overrides: Any) -> Array:
        """A row for each time, and a column for each entry of the signal."""
        run = simulate(model, times, **options | overrides)
        return run[signal].reshape(len(run.times), -1)

    def scaled(factors: Array) -> Array:
        changes = {path: model[path] * x for path, x in zip(paths, factors, strict=True)}
        return table(model.replace(changes), throw=False)

    values, times, ones = np.asarray(table(model)), np.asarray(times), np.ones(len(paths))
    slopes = np.moveaxis(jax.jacfwd(scaled)(jnp.asarray(ones)), -1, 0)
    nudges = change * np.array([1, -1])[:, None, None] * np.eye(len(paths))
    changes = np.asarray(jax.vmap(jax.vmap(scaled))(ones + nudges)) - values
    misses = np.abs(changes - change * np.array([slopes, -slopes]))
    misses = _running_peak(np.fmax(*misses))  # a law's limit may forbid one direction

    interval = np.diff(times).max() if len(times) > 1 else np.inf
    finer = finer_options(options.get("step"), options.get("tolerance"), interval)
    rounding = 1e-12 * np.abs(values).max()
    noise = _running_peak(np.asarray(table(model, **finer)) - values) + rounding
    excused = np.minimum(_NOISE_MARGIN * noise, _MOST_NOISE * np.ptp(values) + rounding)
    growth = _running_peak(slopes)
    holds = np.logical_and.accumulate(misses <= _WRONG * change * growth + excused, 1)
    horizons = times[np.maximum(holds.sum(axis=1) - 1, 0)].tolist()
    return Sensitivity(
        signal,
        times,
        dict(zip(paths, growth, strict=True)),
        dict(zip(paths, horizons, strict=True)),
    )


def _running_peak(values: np.ndarray) -> np.ndarray:
    """Over a signal's entries, and over the time so far."""
    return np.maximum.accumulate(np.abs(values).max(axis=-1), axis=-1)
