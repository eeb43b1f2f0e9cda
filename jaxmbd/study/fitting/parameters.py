"""The fitted numbers, as coordinates in which a step of one is a bold but sensible change."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxmbd.core import paths
from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.quantities import Check, Quantity, checks, declaration_at, declared
from jaxmbd.study.fitting.sensor import Sensor
from jaxmbd.system.model import Model

SPREAD = np.log(10)  # how far from the guess the first starts lie, in every coordinate
_REACH = np.log(1000)  # how far a value may go, unless it is given bounds
# Sizes, masses and speeds are measured, so their guesses are tens of per cent off, not tenfold.
_MEASURED_UNITS, _MEASURED_STRIDE = ("m", "kg", "kg m^2", "m/s^2", "rad/s", "Hz"), 0.15
_ANGLE_STRIDE = 0.3


class Setup(eqx.Module):
    """All that a path can lead into. A sensor's paths are like ``"slider.ax.bias"``."""

    model: Model
    sensors: dict[str, Sensor]

    def __getitem__(self, path: str) -> Any:
        signal, _, field = str(path).rpartition(".")
        if signal not in self.sensors:
            return self.model[path]
        if field not in (known := paths.children(self.sensors[signal])):
            raise unknown_name(f"The sensor of {signal} has no", field, known)
        return known[field]

    def with_values(self, values: Mapping[str, Any]) -> "Setup":
        """Unchecked, so that it is quick and works for any value."""
        contents, sensors = self.model.contents, dict(self.sensors)
        for path, value in values.items():
            signal, _, field = path.rpartition(".")
            if signal in sensors:
                sensors[signal] = paths.with_children(sensors[signal], {field: value})
            else:
                contents = paths.substitute(contents, path, value)
        return Setup(paths.with_children(self.model, {"contents": contents}), sensors)

    def declaration(self, path: str) -> Quantity | None:
        signal, _, field = path.rpartition(".")
        if signal in self.sensors:
            return declared(self.sensors[signal]).get(field)
        return declaration_at(self.model.contents, path)

    def checks(self, changed: Mapping[str, Any]) -> Iterator[Check]:
        owners = {path.rpartition(".")[0] for path in changed}
        for name in sorted({owner.partition(".")[0] for owner in owners - {*self.sensors, ""}}):
            yield from self.model.checks(name)
        yield from checks(self.sensors, "", self.model.space)


class Parameters(eqx.Module):
    """Each coordinate is a value's distance from its guess in strides, in logarithms if it can."""

    guess: np.ndarray
    strides: np.ndarray
    is_logarithmic: np.ndarray
    lower: np.ndarray  # coordinates
    upper: np.ndarray
    is_bounded: np.ndarray  # by the user
    ratios: dict[str, np.ndarray]  # of each tied path to its leader
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)  # by path
    leaders: tuple[tuple[str, str], ...] = eqx.field(static=True)  # by tied path

    @classmethod
    def of(
        cls, setup: Setup, wanted: Any, tied: Mapping[str, Any], strides: Mapping[str, float]
    ) -> "Parameters":
        """`strides` are for those paths whose value says nothing of their scale."""
        bounds = dict(_numbers_below(setup, wanted))
        columns = [_coordinates(setup, p, given, strides.get(p)) for p, given in bounds.items()]
        table = np.concatenate([np.zeros((6, 0)), *columns], axis=1)
        guess, stride, is_logarithmic, lower, upper, is_bounded = table
        ties = {path: _tie(setup, path, tie, bounds) for path, tie in tied.items()}
        return cls(
            guess,
            stride,
            is_logarithmic > 0,
            lower,
            upper,
            is_bounded > 0,
            {path: np.float64(ratio) for path, (_, ratio) in ties.items()},  # type: ignore[misc]
            tuple((path, np.shape(setup[path])) for path in bounds),
            tuple((path, leader) for path, (leader, _) in ties.items()),
        )

    def __len__(self) -> int:
        return len(self.guess)

    @property
    def labels(self) -> list[str]:
        """One for each coordinate."""
        return paths.entry_labels(dict(self.shapes))

    def numbers(self, coordinates: Any) -> Any:
        arrays: Any = np if isinstance(coordinates, np.ndarray) else jnp
        shifts = self.strides * coordinates
        factors = arrays.exp(arrays.where(self.is_logarithmic, shifts, 0))
        return self.guess * factors + arrays.where(self.is_logarithmic, 0, shifts)

    def by_path(self, numbers: Any) -> dict[str, Any]:
        """For the fitted paths, and then for those that are tied to them."""
        values, begin = {}, 0
        for path, shape in self.shapes:
            end = begin + int(np.prod(shape))
            values[path], begin = numbers[begin:end].reshape(shape), end
        return values | {path: self.ratios[path] * values[leader] for path, leader in self.leaders}

    def applied(self, setup: Setup, coordinates: Any) -> Setup:
        values = self.by_path(self.numbers(coordinates))
        return setup.with_values({p: v.astype(setup[p].dtype) for p, v in values.items()})


def _numbers_below(setup: Setup, wanted: Any) -> Iterator[tuple[str, Any]]:
    """Each path with its bounds. One that leads to a law or a network means all that is in it."""
    if not isinstance(wanted, Mapping):
        wanted = dict.fromkeys([wanted] if isinstance(wanted, str) else wanted)
    for path, bounds in wanted.items():
        found = [(path, setup[path]), *paths.walk(setup[path], path)]
        if not (leaves := [below for below, value in found if eqx.is_inexact_array(value)]):
            raise ModelError(f"{path} is {setup[path]!r}. Give it a number as a first guess.")
        yield from ((leaf, bounds) for leaf in leaves)


def _coordinates(setup: Setup, path: str, bounds: Any, stride: Any) -> np.ndarray:
    """The guess, stride, whether logarithmic, both bounds and whether given; entry by entry."""
    guess, declaration = np.ravel(setup[path]).astype(float), setup.declaration(path)
    low, high = _checked_bounds(path, bounds, np.shape(setup[path]))
    guess = np.clip(guess, low, high)
    unit, limit = (declaration.unit, declaration.limit) if declaration else ("", None)
    is_positive = unit == "kg m^2" or (limit and not limit.holds(-1e-300)) or (low >= 0).all()
    is_own_coefficient = declaration is None and guess.size == 1 and bounds is None
    is_logarithmic = (guess > 0).all() and (is_positive or is_own_coefficient) and stride is None
    relative = _MEASURED_STRIDE if unit in _MEASURED_UNITS else 1.0
    if is_logarithmic:
        stride = relative
        with np.errstate(divide="ignore"):
            lower, upper = np.log(np.maximum([low, high], 0) / guess)
        reach = _REACH
    else:
        if np.isfinite(high - low).all():
            stride = (high - low) / (4 * SPREAD)
        elif stride is None:
            stride = _ANGLE_STRIDE if unit == "rad" else relative * (np.abs(guess).max() or 1)
        lower, upper, reach = low - guess, high - guess, np.exp(_REACH) * stride
    is_bounded = np.isfinite(lower) & np.isfinite(upper)
    lower = np.where(np.isfinite(lower), lower, -reach)
    upper = np.where(np.isfinite(upper), upper, reach)
    columns = guess, stride, is_logarithmic, lower / stride, upper / stride, is_bounded
    return np.array(np.broadcast_arrays(*columns), float)


def _checked_bounds(path: str, bounds: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        low, high = (None, None) if bounds is None else bounds
        pair = (-np.inf if low is None else low, np.inf if high is None else high)
        table = np.array([np.broadcast_to(side, shape).ravel() for side in pair], float)
        if (table[0] < table[1]).all():
            return table
    except (TypeError, ValueError):
        pass
    raise ModelError(f"The bounds of {path} must be (lower, higher) or None, not {bounds!r}.")


def _tie(setup: Setup, path: str, tie: Any, fitted: Mapping[str, Any]) -> tuple[str, float]:
    match tie:
        case str(leader):
            ratio = 1.0
        case (str(leader), numbers.Real() as given) if np.isfinite(ratio := float(given)):
            pass
        case _:
            raise ModelError(f"Tie {path} to a path or to (path, ratio), not to {tie!r}.")
    if path in fitted:
        raise ModelError(f"{path} is tied to {leader}, so leave it out of the fitted paths.")
    if leader not in fitted:
        raise unknown_name(f"{path} must be tied to a fitted path, not to", leader, fitted)
    if not eqx.is_inexact_array(setup[path]) or np.shape(setup[path]) != np.shape(setup[leader]):
        raise ModelError(f"{path} must be a number of the same shape as {leader} to be tied to it.")
    return leader, ratio
