"""The search from a poor guess.

A mechanism that rattles has a loss with countless local minima, but few over its first impact
alone, and fewer when the residual is low-passed. So many starts fit a short, smoothed window; the
best of them sharpen it and then double it, until it covers the record or chaos ends it.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from jaxmbd.study.fitting.descent import Objective, Quadratic, descend
from jaxmbd.study.fitting.experiment import Evaluation, Experiment, Points
from jaxmbd.study.fitting.noise import is_white, mean_squares, objections, weights_for
from jaxmbd.study.fitting.parameters import SPREAD
from jaxmbd.study.fitting.uncertainty import RIVAL_CHI_SQUARE, is_negligible

STARTS = 16
_LEAST_ROWS, _SURVEYED_ROWS = 64, 2000
_WINDOW_FACTORS = (1, 1, 2, 0.5, 1, 4)  # round by round
_SPREAD_FACTORS = (1, 1.2, 1, 1.5, 1, 1, 2.5)
_ROUNDS, _AGREEING_ROUNDS, _AGREEMENT = 24, 3, 0.02
_WORK = 1e8
_ITERATIONS, _PRECISION = 20, 0.3
_FUTILE_TRIES = 2
_HOPEFUL = 4  # times the least cost
_SAME = 0.02  # strides
# Where a signal changes this many times faster than a parameter, the solver's own error shows.
_CHAOS = 1e4
_BEYOND_POWERS = 100  # a sum of squares grows by less in a doubled time if phases merely drift


class Find(NamedTuple):
    """One point, and how it fits the rows that it could follow."""

    point: Points
    found: Evaluation
    peers: np.ndarray  # the parameters of other points that fit as well
    is_chaotic: bool = False  # whether that is why it follows no more of them

    @property
    def rows(self) -> int:
        return self.found.residuals.shape[2]


@dataclasses.dataclass
class Search:
    experiment: Experiment
    random: np.random.Generator
    budget: float = _WORK  # after which no new round begins
    held: np.ndarray | None = None  # the parameters, if only the starts are sought
    good_enough: np.ndarray | float = 0.0  # a mean square for each signal

    def best(self) -> Find | None:
        """None if every run failed."""
        meter = self.experiment.meter
        limit, finds = meter.work + self.budget, list[Find]()
        for number in range(_ROUNDS):
            meter.say(f"round {number + 1}" if self.held is None else "finding each start")
            starts = self.starts(_SPREAD_FACTORS[number % len(_SPREAD_FACTORS)], number == 0)
            if number == 0 and self.held is not None:
                starts = starts.take([0])  # enough wherever positions are measured
            factor = _WINDOW_FACTORS[number % len(_WINDOW_FACTORS)]
            if find := self.grown(starts, factor, finds[0] if finds else None):
                finds = sorted([*finds, find], key=self.information, reverse=True)
            if (finds and self._is_settled(finds)) or meter.work > limit:
                break
        return finds[0] if finds else None

    def starts(self, spread: float, has_guess: bool) -> Points:
        region, rig = self.experiment.region, self.experiment.rig
        # A Latin hypercube. Every other start covers the whole of any bounds that were given.
        strata = self.random.permuted(np.tile(np.arange(STARTS), (len(rig.parameters), 1)), axis=1)
        shares = (strata + self.random.random(strata.shape)).T / STARTS
        is_wide = rig.parameters.is_bounded & (np.arange(STARTS)[:, None] % 2 == 1)
        reach = np.where(is_wide, np.inf, spread * SPREAD)
        low, high = np.maximum(region.lower, -reach), np.minimum(region.upper, reach)
        points = self.experiment.guess().take(np.zeros(STARTS, int))
        drawn = slice(int(has_guess), None)
        points.shared[drawn] = [*map(region.nearest, (low + shares * (high - low))[drawn])]
        if self.held is not None:
            points.shared[:] = self.held
        if rig.freedom is not None:
            points.local[drawn] = rig.freedom.drawn(self.random, STARTS)[drawn, None]
        return points

    def information(self, find: Find) -> float:
        """The log-likelihood that a find gains over a constant, which compares unequal windows."""
        measured = self.experiment.measured(find.rows)
        ratios = self.experiment.variances / mean_squares(find.found.residuals, measured)[0]
        return float(np.isfinite(measured).sum(axis=(0, 1)) @ np.log(ratios))

    @functools.cached_property
    def _first_rows(self) -> int:
        """Enough to hold the first impact: a few times as many as pass before all has an effect."""
        rows = min(self.experiment.rows, _SURVEYED_ROWS)
        jacobian = self.experiment.evaluate(self.experiment.guess(), rows).jacobian[0]
        has_effect = (jacobian**2 > 1e-12 * self.experiment.variances[:, None]).any(axis=(0, 2))
        return max(_LEAST_ROWS, 3 * int(np.argmax(has_effect, axis=0).max()))

    def _is_settled(self, finds: list[Find]) -> bool:
        best = finds[0]
        is_whole = best.is_chaotic or best.rows == self.experiment.rows
        residuals, measured = best.found.residuals, self.experiment.measured(best.rows)
        # By their residuals, since parameters that cannot be separated never agree.
        gaps = [f.found.residuals - residuals for f in finds if f.rows == best.rows]
        allowed = _AGREEMENT * mean_squares(residuals, measured)
        agreeing = sum((mean_squares(gap, measured) < allowed).all() for gap in gaps)
        agreeing += not objections(residuals[0], measured)  # coloured noise is a witness too
        return bool(agreeing >= _AGREEING_ROUNDS) or (is_whole and self._fits(best.found))

    def follows(self, find: Find) -> bool:
        """To the end, with nothing left to gain."""
        return find.rows == self.experiment.rows and self._fits(find.found)

    def _fits(self, found: Evaluation) -> bool:
        """Whether the first point leaves nothing to gain."""
        measured = self.experiment.measured(found.residuals.shape[2])
        is_small = mean_squares(found.residuals[:1], measured)[0] <= self.good_enough
        if (is_small | is_white(found.residuals[0], measured)).all():
            return True
        weights = weights_for(self.experiment.variances, measured)
        return is_negligible(Objective(self.experiment, weights), found)

    def grown(self, points: Points, factor: float = 1, rival: Find | None = None) -> Find | None:
        """The best that `points` lead to, from a first window of `factor` times the usual."""
        experiment, rows = self.experiment, int(factor * self._first_rows)
        variances, find, futile = experiment.variances, None, 0
        while True:
            rows = min(rows, experiment.rows)
            found = find and experiment.evaluate(points, rows)
            if find and found and (horizon := self._horizon(found)) < rows:
                if horizon < 1.1 * find.rows:
                    return find._replace(is_chaotic=True)
                rows, found = horizon, found.first(horizon)
            measured = experiment.measured(rows)
            weights = weights_for(variances, measured)
            objective = Objective(experiment, weights, holds_parameters=self.held is not None)
            if found is None:
                points, found = self._survivors(objective, *_sharpened(objective, points))
            else:
                points, found, futile = self._improved(objective, points, found, futile)
            if not len(points.shared):
                return find
            earlier, variances = variances, mean_squares(found.residuals[:1], measured)[0]
            shares = variances / np.array([earlier, experiment.variances])
            if find is not None and (np.log(shares).mean(axis=1) > np.log([4, 1 / 4])).all():
                return find  # it has lost track
            costs = objective.quadratic(found).cost
            is_peer = costs[1:] < costs[0] * (1 + RIVAL_CHI_SQUARE / objective.samples)
            find = Find(points.take([0]), found.take([0]), points.shared[1:][is_peer])
            if rows == experiment.rows or self._is_beaten(find, rival):
                return find
            rows *= 2

    def _improved(
        self, objective: Objective, points: Points, found: Evaluation, futile: int
    ) -> tuple[Points, Evaluation, int]:
        """Over a longer window. `futile` counts the times that smoothing has found no better."""
        plain = descend(objective, points, _ITERATIONS, _PRECISION, found)
        plain = self._survivors(objective, *plain)
        if futile == _FUTILE_TRIES or not len(plain[0].shared) or self._fits(plain[1]):
            return *plain, futile
        points, found = _sharpened(objective, points)
        new, old = (objective.quadratic(each).cost.min() for each in (found, plain[1]))
        both = points.joined(plain[0]), found.joined(plain[1])
        return *self._survivors(objective, *both), futile + (new > 0.9 * old)

    def _survivors(
        self, objective: Objective, points: Points, found: Evaluation
    ) -> tuple[Points, Evaluation]:
        """Distinct points that may yet turn out best. Fewer go on as the window grows."""
        costs = objective.quadratic(found).cost
        order = np.argsort(costs)[: np.isfinite(costs).sum()]
        if len(order):
            allowed = 1.5 if self._fits(found.take(order[:1])) else _HOPEFUL
            order = order[costs[order] <= allowed * costs[order[0]]]
        kept = _distinct(points, order)[: int(np.clip(1024 // objective.rows, 2, STARTS // 2))]
        return points.take(kept), found.take(kept)

    def _horizon(self, found: Evaluation) -> int:
        """How many rows of the first point come before chaos."""
        sensitivities = np.nan_to_num(found.jacobian[0]) ** 2 / self.experiment.variances[:, None]
        sums = np.cumsum(sensitivities.max(axis=(2, 3)), axis=1)
        sums = np.median(sums, axis=0)
        is_exponential = sums > _BEYOND_POWERS * sums[np.arange(len(sums)) // 2]
        return int(np.argmax([*(is_exponential & (sums > _CHAOS**2 * _LEAST_ROWS)), True]))

    def _is_beaten(self, find: Find, rival: Find | None) -> bool:
        if rival is None or rival.rows < find.rows:
            return False
        measured = self.experiment.measured(find.rows)
        own, other = (
            mean_squares(f.found.residuals[:, :, : find.rows], measured) for f in (find, rival)
        )
        return bool((own > 2 * other).all())


def _sharpened(objective: Objective, points: Points) -> tuple[Points, Evaluation]:
    """Descend on a residual that is smoothed less and less, until one point leaves only noise."""
    rough, rows = objective.roughened(), objective.rows
    measured, found = rough.experiment.measured(rows), rough.experiment.evaluate(points, rows)
    stages = [dataclasses.replace(rough, smoothing=max(rows // n, 1)) for n in (4, 8, 16, 32)]
    if (lowest := _lowest_in_one_valley(points, stages[0].quadratic(found))) is not None:
        # The others would only follow it.
        alone, own = descend(
            stages[0], points.take([lowest]), _ITERATIONS, _PRECISION, found.take([lowest])
        )
        if is_white(own.residuals[0], measured).all():
            return descend(objective, alone, _ITERATIONS, _PRECISION)
    for smoothed in stages:
        points, found = descend(smoothed, points, _ITERATIONS, _PRECISION, found)
        costs = objective.quadratic(found).cost
        if is_white(found.residuals[np.argmin(costs)], measured).all():
            hopeful = np.argsort(costs)[: np.sum(costs <= _HOPEFUL * costs.min())]
            points = points.take(_distinct(points, hopeful))
            break
    return descend(objective, points, _ITERATIONS, _PRECISION)


def _lowest_in_one_valley(points: Points, here: Quadratic) -> int | None:
    """The best of a full set of starts, if the loss falls towards it from every other.

    Where the loss has many minima, each slope does so by an even chance.
    """
    lowest, size = int(np.argmin(here.cost)), points.shared.shape[1]
    shared, local = (field - field[lowest] for field in points)
    rises = np.einsum("pwi,pi->p", here.gradient[..., :size], shared)
    rises += np.einsum("pwi,pwi->p", here.gradient[..., size:], local)
    return lowest if np.count_nonzero(rises > 0) == STARTS - 1 else None


def _distinct(points: Points, order: np.ndarray) -> list[int]:
    """Those in `order` that are not the same as an earlier one."""
    kept: list[int] = []
    for number in order:
        if not any(_is_same(points.take(number), points.take(other)) for other in kept):
            kept.append(number)
    return kept


def _is_same(a: Points, b: Points) -> bool:
    return all(np.abs(x - y).max(initial=0) < _SAME for x, y in zip(a, b, strict=True))
