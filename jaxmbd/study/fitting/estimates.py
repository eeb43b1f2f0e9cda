"""Values with their intervals, and the reasons to distrust them."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmbd.study.fitting.experiment import Experiment
from jaxmbd.study.fitting.parameters import SPREAD, Parameters
from jaxmbd.study.fitting.uncertainty import COVERAGE_FACTOR

if TYPE_CHECKING:
    from pandas import DataFrame

_WIDEST = np.log(2)  # an interval that reaches a factor of two either way decides nothing
_ZERO = 1e-6  # strides
_ENTANGLED = 0.3  # a correlation


@dataclasses.dataclass(frozen=True, repr=False)
class Estimates:
    """What data say about some parameters.

    Attributes:
        values: By path, tied ones included.
        intervals: By path, the ends of a 95 % interval.
        correlations: Between the estimates.
        reasons: Why it is not `ok`, in sentences.
    """

    values: dict[str, Any]
    intervals: dict[str, tuple[Any, Any]]
    correlations: "DataFrame"
    reasons: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether the values and their intervals can be trusted."""
        return not self.reasons

    @property
    def reason(self) -> str:
        return " ".join(self.reasons)

    def summary(self) -> str:
        """A short report."""
        verdict = ["ok"] if self.ok else ["Not ok:", *(f"- {reason}" for reason in self.reasons)]
        return "\n".join([*self._table(), *self._details(), *verdict])

    def __repr__(self) -> str:
        return self.summary()

    def _details(self) -> Iterator[str]:
        yield from ()

    def _table(self) -> Iterator[str]:
        width = max(map(len, ["parameter", *self.values]))
        yield f"{'parameter':{width}}  {'value':>12}  95 % interval"
        for path, value in self.values.items():
            if np.size(value) > 9:
                yield f"{path:{width}}  {np.size(value):>5} values"
                continue
            for number, low, high in zip(
                *map(np.ravel, (value, *self.intervals[path])), strict=True
            ):
                yield f"{path:{width}}  {number:12.6g}  {low:.6g} to {high:.6g}"


def estimates_at(
    experiment: Experiment, point: np.ndarray, covariance: np.ndarray, rivals: np.ndarray
) -> Estimates:
    """The intervals are widened to hold any `rivals`, which are points that fit about as well."""
    import pandas

    parameters, region = experiment.rig.parameters, experiment.region
    errors, labels = np.sqrt(np.diag(covariance)), parameters.labels
    correlations = covariance / np.maximum(np.outer(errors, errors), np.finfo(float).tiny)
    reached = np.vstack([point + COVERAGE_FACTOR * np.outer([-1, 1], errors), rivals])
    ends = np.array([reached.min(axis=0), reached.max(axis=0)])
    # A value that is not searched in logarithms could cross the limit that keeps it positive.
    has_floor = ~parameters.is_logarithmic & (
        np.abs(parameters.numbers(region.lower)) < _ZERO * parameters.strides
    )
    may_vanish = has_floor & (ends[0] < region.lower) & ~region.touches(point)
    ends[0] = np.where(has_floor, np.maximum(ends[0], region.lower), ends[0])
    with np.errstate(over="ignore"):
        low, high = (parameters.by_path(parameters.numbers(end)) for end in ends)
    values = parameters.by_path(parameters.numbers(point))
    intervals = {p: (np.minimum(low[p], high[p]), np.maximum(low[p], high[p])) for p in values}

    is_vague = may_vanish | _is_vague(parameters, point, COVERAGE_FACTOR * errors)
    reasons = [*_entanglements(labels, is_vague, correlations)]
    for number in np.flatnonzero(region.touches(point) & ~is_vague):
        reasons.append(
            f"{labels[number]} sits on a bound or on a limit of its law, at "
            f"{parameters.numbers(point)[number]:.4g}. Widen the bounds, or check the model."
        )
    if len(rivals):
        unsure = np.abs(rivals - point).max(axis=0) > COVERAGE_FACTOR * errors
        reasons.append(
            f"Not identifiable: quite different values of {_listed(labels, unsure)} fit about as "
            "well. The signals are too noisy, or sampled too slowly, to tell them apart."
        )
    return Estimates(
        {path: _plain(value) for path, value in values.items()},
        {path: (_plain(pair[0]), _plain(pair[1])) for path, pair in intervals.items()},
        pandas.DataFrame(correlations, labels, labels),
        tuple(reasons),
    )


def _is_vague(parameters: Parameters, point: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    usual = np.maximum(np.abs(parameters.numbers(point)), SPREAD * parameters.strides)
    widest = np.where(parameters.is_logarithmic, _WIDEST, usual)
    return reaches * parameters.strides > widest


def _entanglements(labels: list[str], is_vague: np.ndarray, correlations: Any) -> Iterator[str]:
    is_entangled = is_vague & (np.sum((np.abs(correlations) > _ENTANGLED) & is_vague, axis=1) > 1)
    if is_entangled.any():
        yield (
            f"Not identifiable: {_listed(labels, is_entangled)} cannot be separated, since a "
            "change in one makes up for another. Fix or tie some, or measure more."
        )
    if (is_weak := is_vague & ~is_entangled).any():
        yield f"Not identifiable: the signals depend too little on {_listed(labels, is_weak)}."


def _listed(labels: list[str], is_chosen: np.ndarray) -> str:
    *others, last = itertools.compress(labels, is_chosen)
    return f"{', '.join(others)} and {last}" if others else last


def _plain(value: np.ndarray) -> Any:
    return value if np.ndim(value) else float(value)
