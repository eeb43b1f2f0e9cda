"""How well the data decide the parameters: near the best fit, and against other minima."""

import dataclasses
import itertools

import numpy as np
import scipy

from jaxmbd.laws.time_signals import Table
from jaxmbd.study.fitting.descent import Objective, descend
from jaxmbd.study.fitting.drives import DRAWS
from jaxmbd.study.fitting.experiment import Evaluation, Points
from jaxmbd.study.fitting.noise import Noise, mean_squares

COVERAGE_FACTOR = 1.96  # standard errors in half of a 95 % interval
_SINGULAR = 1e-9  # against the largest singular value
_LEAST_WINDOWS = 5  # for their scatter to mean something
# A residual of this share of the signal, which could not move any coordinate by more than this.
_NEGLIGIBLE_SIZE, _NEGLIGIBLE_SHIFT = 3e-3, 1e-2
_CONTRAST = 6  # wrong guesses that misfit so many times worse cannot pass for right ones
_PROBED_SAMPLES = 20_000
_RIVAL_COST, RIVAL_CHI_SQUARE = 1.5, 15


def influences(objective: Objective, found: Evaluation) -> np.ndarray:
    """How far each weighted residual moves each parameter, once the starts have adjusted too."""
    size = len(objective.experiment.rig.parameters)
    jacobian = found.jacobian[0] * objective.weights[..., None]
    shared, own = np.split(jacobian.reshape(len(jacobian), -1, jacobian.shape[-1]), [size], axis=-1)
    freed = shared - own @ (np.linalg.pinv(own, _SINGULAR) @ shared)
    flat = freed.reshape(objective.weights.size, size)
    left, values, right = np.linalg.svd(flat, full_matrices=False)
    inverse = left / np.maximum(values, _SINGULAR * max(values.max(initial=0), 1)) @ right
    return inverse.reshape(*objective.weights.shape, size)


def covariance(objective: Objective, found: Evaluation, is_noise: bool) -> np.ndarray:
    """Of the coordinates, with the residual's own correlation in time and between signals."""
    influence, residuals = influences(objective, found), found.residuals[0] * objective.weights
    masks, size = np.moveaxis(objective.weights > 0, -1, 0), influence.shape[-1]
    total, parts = np.zeros((size, size)), []
    for column, mask in enumerate(masks):
        if (count := mask.sum()) > 3:
            noise = Noise.of(residuals[..., column][mask])
            earlier, own = np.split(noise.coloured(influence[:, :, column][mask]), 2)
            total += earlier.T @ earlier
            factors, innovations = np.zeros((mask.size, size)), np.zeros(mask.size)
            factors[mask.ravel()] = own
            innovations[np.flatnonzero(mask)[count - len(noise.innovations) :]] = noise.innovations
            parts.append((factors, innovations))
    for (factors, a), (other_factors, b) in itertools.product(parts, repeat=2):
        common = np.linalg.norm(a[b != 0]) * np.linalg.norm(b[a != 0])
        total += a @ b / (common or 1) * factors.T @ other_factors
    windows, samples = len(residuals), masks.sum()
    freedoms = max(samples - size - windows * objective.experiment.rig.local_size, 1)
    total *= samples / freedoms * (scipy.special.stdtrit(freedoms, 0.975) / COVERAGE_FACTOR) ** 2
    if not is_noise and windows >= _LEAST_WINDOWS:
        pulls = np.einsum("wrsp,wrs->wp", influence, residuals)
        scatter = np.sum(pulls**2, axis=0) * windows / (windows - 3)  # as Student's t widens it
        widening = np.sqrt(np.maximum(scatter / np.diag(total), 1))
        total *= np.outer(widening, widening)
    # A direction with no effect at all stays undecided, even if the residual vanishes.
    unit = np.einsum("wrsp,wrsq->pq", influence, influence)
    return total + unit * 1e-6 * (np.mean(residuals**2) < 1e-6)


def drive_covariance(objective: Objective, point: Points, found: Evaluation) -> np.ndarray:
    """What the noise in the measured drives adds, from runs with more such noise."""
    experiment, shifts = objective.experiment, []
    if not experiment.windows[0].drive_errors:
        return np.zeros((len(experiment.rig.parameters),) * 2)
    influence = influences(objective, found)
    size = np.linalg.norm(found.residuals[0] * objective.weights)
    for draw in range(DRAWS):
        changes = [
            own | {p: Table(own[p].times, own[p].values + e[:, draw]) for p, e in errors.items()}
            for own, (*_, errors) in zip(experiment.changes, experiment.windows, strict=True)
        ]
        disturbed = dataclasses.replace(experiment, changes=changes).evaluate(point, objective.rows)
        change = (disturbed.residuals - found.residuals)[0] * objective.weights
        # A rough drive looks like noise, but real noise cannot leave more than the residual.
        if np.isfinite(change).all():
            change *= size / np.max([np.linalg.norm(change), size, 1e-300])
            shifts.append(np.einsum("wrsp,wrs->p", influence, change))
    table = np.reshape(shifts, (len(shifts), influence.shape[-1]))
    return table.T @ table / max(len(shifts) - 2, 1)


def remaining_step(objective: Objective, found: Evaluation) -> np.ndarray:
    """To the minimum, by Gauss and Newton."""
    residuals = found.residuals[0] * objective.weights
    return -np.einsum("wrsp,wrs->p", influences(objective, found), residuals)


def is_negligible(objective: Objective, found: Evaluation) -> bool:
    """Data without noise leave only the solver's error, which does not look like noise."""
    experiment = objective.experiment
    squares = mean_squares(found.residuals[:1], experiment.measured(objective.rows))[0]
    if (squares > _NEGLIGIBLE_SIZE**2 * experiment.variances).any():
        return False
    size = np.linalg.norm(found.residuals[0] * objective.weights)
    reaches = np.sqrt(np.sum(influences(objective, found) ** 2, axis=(0, 1, 2)))
    return bool((size * reaches < _NEGLIGIBLE_SHIFT).all())


def rivals(
    objective: Objective, best: Points, found: Evaluation, starts: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Parameters far outside the intervals that fit about as well, if a search finds any.

    Where the parameters change the signal by little more than the noise, a wrong minimum leaves a
    residual that passes for noise, and has narrow intervals all the same.
    """
    points = Points(starts, best.local.repeat(len(starts), axis=0))
    rows = min(objective.rows, max(_PROBED_SAMPLES // len(objective.weights), 1))
    errors = np.sqrt(np.diag(spread) * objective.rows / rows)
    objective = dataclasses.replace(objective.roughened(), weights=objective.weights[:, :rows])
    cost = objective.quadratic(found.first(rows)).cost[0]
    # Half of them can settle the median, and usually do.
    tried = objective.experiment.evaluate(points.take(slice(half := len(starts) // 2)), rows)
    if objective.quadratic(tried).cost.min() > _CONTRAST * cost:
        return starts[:0]
    tried = tried.joined(objective.experiment.evaluate(points.take(slice(half, None)), rows))
    if np.median(objective.quadratic(tried).cost) > _CONTRAST * cost:
        return starts[:0]
    points, tried = descend(objective, points, 30, 0.1, tried)
    costs = objective.quadratic(tried).cost
    is_far = (np.abs(points.shared - best.shared) > 4 * errors).any(axis=1)
    is_dominant = is_far.mean() <= 0.5
    allowed = 1 + RIVAL_CHI_SQUARE / objective.samples if is_dominant else _RIVAL_COST
    return points.shared[is_far & (costs < allowed * cost)]
