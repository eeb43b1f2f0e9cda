"""The cells of a sweep: a grid of dimensions, along each of which some paths change together."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from jaxmbd.core.conversion import as_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import is_traced
from jaxmbd.system.model import Model

MAX_CELLS = 100_000_000


@dataclasses.dataclass(frozen=True)
class Cases:
    dimensions: dict[str, dict[str, np.ndarray]]  # by name, the values of each path along it

    @classmethod
    def of(cls, model: Model, given: Any) -> "Cases":
        if not isinstance(given, Mapping) or not given:
            raise ModelError("Give the values to sweep by path, as {'motor.speed': [50, 100]}.")
        dimensions, seen = {}, set[str]()
        for name, values in given.items():
            if not isinstance(name, str):
                raise ModelError(
                    f"To pair paths, name them: {{'design': {{path: values}}}}, not {name!r}."
                )
            paired = (
                dict(values.items())
                if hasattr(values, "keys") and np.ndim(values) != 1
                else {name: values}
            )
            own = {path: _checked(model, path, column) for path, column in paired.items()}
            if len(lengths := {len(column) for column in own.values()}) != 1:
                raise ModelError(
                    f"The lists of {name} must be of one length, not {sorted(lengths)}."
                )
            if repeated := seen & own.keys():
                raise ModelError(f"{repeated.pop()} is swept twice.")
            dimensions[name], seen = own, seen | own.keys()
        if (cases := cls(dimensions)).size > MAX_CELLS:
            raise ModelError(f"The sweep has {cases.size:,} cells, and the limit is {MAX_CELLS:,}.")
        return cases

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(next(iter(own.values()))) for own in self.dimensions.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, cells: Any) -> dict[str, np.ndarray]:
        """By path, the values in the cells of these flat numbers."""
        places = zip(self.dimensions.values(), np.unravel_index(cells, self.shape), strict=True)
        return {path: column[place] for own, place in places for path, column in own.items()}


def samples(spreads: Mapping[str, Any], count: int, *, seed: int = 0) -> dict[str, np.ndarray]:
    """Independent random values by path, to be one dimension of a sweep.

    Args:
        spreads: By path, ``(lower, upper)`` for an even spread, or a distribution from
            `scipy.stats`, such as ``norm(1e-4, 1e-5)``.
    """
    if not (isinstance(count, int | np.integer) and 0 < count <= MAX_CELLS):
        raise ModelError(f"count must be a whole number from 1 to {MAX_CELLS:,}, not {count!r}.")
    random, drawn = np.random.default_rng(seed), {}
    for path, spread in spreads.items():
        if hasattr(spread, "rvs"):
            drawn[path] = spread.rvs(size=count, random_state=random)
            continue
        ends = as_float64(spread, f"The spread of {path}")
        if ends.shape[:1] != (2,) or not np.all((ends[0] <= ends[1]) & np.isfinite(ends)):
            raise ModelError(f"The spread of {path} must be (lower, upper) or a distribution.")
        drawn[path] = random.uniform(ends[0], ends[1], (count, *ends.shape[1:]))
    return drawn


def _checked(model: Model, path: str, values: Any) -> np.ndarray:
    own = model[path]
    if not (own is None or eqx.is_array(own)):
        raise ModelError(f"{path} is a {type(own).__name__}. Sweep a number inside it.")
    if is_traced(values):
        raise ModelError("A sweep cannot run under a JAX transform. It has gradients=True.")
    column = as_float64(values, f"The values of {path}")
    if column.ndim == 0 or len(column) == 0 or (own is not None and column.shape[1:] != own.shape):
        each = "numbers" if own is None or not own.ndim else f"arrays of shape {own.shape}"
        raise ModelError(f"{path} needs a list of {each}, not an array of shape {column.shape}.")
    return column
