"""Levenberg-Marquardt with a trust region, for many starts side by side."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from jaxmbd.study.fitting.experiment import Evaluation, Experiment, Points

_DAMPINGS = 4.0 ** np.arange(24)  # in units of the cost that is statistically insignificant
_BOX_FILTERS = 3
_STEP_ALLOWANCE = 10  # a trial that takes so many times more steps is given up


class Quadratic(NamedTuple):
    """A cost and its Gauss-Newton model. The axes are point, window and coordinates."""

    cost: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    steps: np.ndarray


@dataclasses.dataclass(frozen=True)
class Objective:
    """The sum of squares over the first rows of each window."""

    experiment: Experiment
    weights: np.ndarray  # by window, row and signal; zero where nothing is measured
    smoothing: int = 1  # the width in samples of a low-pass filter on the residual
    holds_parameters: bool = False

    @property
    def rows(self) -> int:
        return self.weights.shape[1]

    @functools.cached_property
    def samples(self) -> float:
        """How many are independent."""
        return max(np.count_nonzero(self.weights) / self.smoothing, 1)

    def roughened(self) -> "Objective":
        experiment = dataclasses.replace(self.experiment, rig=self.experiment.rig.roughened())
        return dataclasses.replace(self, experiment=experiment)

    def quadratic(self, found: Evaluation) -> Quadratic:
        both = np.concatenate([found.residuals[..., None], found.jacobian], axis=-1)
        is_failed = np.isnan(found.residuals).any(axis=(1, 2, 3))
        both[is_failed] = 0
        both *= self.weights[..., None]
        for _ in range(_BOX_FILTERS if self.smoothing > 1 else 0):
            sums = np.cumsum(both, axis=2)
            both = sums.copy()
            both[:, :, self.smoothing :] -= sums[:, :, : -self.smoothing]
        both = both.reshape(*both.shape[:2], -1, both.shape[-1])
        products = both.mT @ both
        cost = np.where(is_failed, np.inf, products[..., 0, 0].sum(axis=1))
        return Quadratic(cost, products[..., 1:, 0], products[..., 1:, 1:], found.steps)


def descend(
    objective: Objective,
    points: Points,
    iterations: int,
    precision: float,
    found: Evaluation | None = None,
) -> tuple[Points, Evaluation]:
    """Each point goes on until a step would gain less than `precision` in chi-square."""
    experiment, rows = objective.experiment, objective.rows
    everyone = np.arange(len(points.shared))
    points = points.take(everyone)
    found = experiment.evaluate(points, rows) if found is None else found.take(everyone)
    here, radii = objective.quadratic(found), np.ones(len(everyone))
    active = everyone[np.isfinite(here.cost) & (here.cost > 0)]
    for _ in range(iterations):
        own = Quadratic(*(field[active] for field in here))
        slight = precision * own.cost / objective.samples
        trials, gains, lengths = _trials(objective, points.take(active), own, radii[active], slight)
        going = gains > slight
        if not going.any():
            break
        active, trials, lengths = active[going], trials.take(going), lengths[going]
        tried = experiment.evaluate(trials, rows, _STEP_ALLOWANCE * (here.steps[active] + 100))
        there = objective.quadratic(tried)
        shares = (here.cost[active] - there.cost) / gains[going]  # of the gain that was expected
        radii[active] = np.select(
            [shares > 0.6, shares > 0.2, shares > 0],
            [np.clip(2.5 * lengths, radii[active], 1), radii[active], 0.6 * lengths],
            0.3 * lengths,
        )
        for kept, new in zip((*points, *found, *here), (*trials, *tried, *there), strict=True):
            kept[active[shares > 0]] = new[shares > 0]
    return points, found


def _trials(
    objective: Objective, points: Points, here: Quadratic, radii: np.ndarray, slight: np.ndarray
) -> tuple[Points, np.ndarray, np.ndarray]:
    """The least damped steps that stay within the radii; their expected gains; their lengths.

    Each window's start is eliminated first, so the work grows only in proportion to the windows.
    """
    size, region = points.shared.shape[1], objective.experiment.region
    gradient, hessian = here.gradient[:, None, :, :, None], here.hessian[:, None]
    # The second term keeps a matrix that is singular in theory regular in practice.
    least = slight + 1e-13 * np.einsum("pwii->p", here.hessian)
    dampings = np.outer(least, _DAMPINGS)[..., None, None]
    own = hessian[..., size:, size:] + dampings[:, :, None] * np.eye(points.local.shape[2])
    coupling = np.concatenate([gradient, hessian[..., :size]], axis=-1)
    responses = np.linalg.solve(own, coupling[..., size:, :])
    reduced = (coupling[..., :size, :] - hessian[..., :size, size:] @ responses).sum(axis=2)
    metrics = reduced[..., 1:] + dampings * np.eye(size)
    shared = -np.linalg.solve(metrics, reduced[..., :1])[..., 0] * (not objective.holds_parameters)

    def with_starts(shared: np.ndarray, responses: np.ndarray) -> np.ndarray:
        local = -responses[..., 0] - (responses[..., 1:] @ shared[..., None, :, None])[..., 0]
        repeated = np.broadcast_to(shared[..., None, :], (*local.shape[:-1], size))
        return np.concatenate([repeated, local], axis=-1)

    fits = np.abs(with_starts(shared, responses)).max(axis=(2, 3)) <= radii[:, None]
    fits[:, -1] = True
    chosen = np.arange(len(radii)), np.argmax(fits, axis=1)
    reached = points.shared + shared[chosen]
    for number in np.flatnonzero(~region.contains(reached)):
        reached[number] = region.nearest(reached[number], metrics[chosen][number])
    steps = with_starts(reached - points.shared, responses[chosen])
    slopes = 2 * here.gradient + (here.hessian @ steps[..., None])[..., 0]
    trials = Points(reached, points.local + steps[..., size:])
    return trials, -np.sum(steps * slopes, axis=(1, 2)), np.abs(steps).max(axis=(1, 2))
