"""How well the data decide the parameters: near the best fit, and against other minima."""

import dataclasses
import itertools

import numpy as np

from jaxmbd.study.fitting.descent import Objective, descend
from jaxmbd.study.fitting.experiment import Evaluation, Points
from jaxmbd.study.fitting.noise import Noise, mean_squares

_SINGULAR = 1e-9  # against the largest singular value
_LEAST_WINDOWS = 5  # for their scatter to mean something
# A residual of this share of the signal, which could not move any coordinate by more than this.
_NEGLIGIBLE_SIZE, _NEGLIGIBLE_SHIFT = 3e-3, 1e-2
_CONTRAST = 6  # wrong guesses that misfit so many times worse cannot pass for right ones
_PROBED_SAMPLES = 20_000
_RIVAL_COST, _RIVAL_CHI_SQUARE = 1.5, 15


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
    masks = np.moveaxis(objective.weights > 0, -1, 0)
    columns = [column for column, mask in enumerate(masks) if mask.sum() > 3]
    noises = {c: Noise.of(residuals[..., c][masks[c]]) for c in columns}
    factors = {c: noises[c].coloured(influence[:, :, c][masks[c]]) for c in columns}
    total = np.zeros(influence.shape[-1:] * 2)
    for a, b in itertools.product(columns, repeat=2):
        if np.array_equal(masks[a], masks[b]):
            total += noises[a].correlation_with(noises[b]) * factors[a].T @ factors[b]
    windows, samples = len(residuals), masks.sum()
    unknowns = influence.shape[-1] + windows * objective.experiment.rig.local_size
    total *= samples / max(samples - unknowns, 1)
    if not is_noise and windows >= _LEAST_WINDOWS:
        pulls = np.einsum("wrsp,wrs->wp", influence, residuals)
        scatter = np.sum(pulls**2, axis=0) * windows / (windows - 3)  # as Student's t widens it
        widening = np.sqrt(np.maximum(scatter / np.diag(total), 1))
        total *= np.outer(widening, widening)
    # A direction with no effect at all stays undecided, even if the residual vanishes.
    unit = np.einsum("wrsp,wrsq->pq", influence, influence)
    return total + unit * 1e-6 * (np.mean(residuals**2) < 1e-6)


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
    tried = objective.experiment.evaluate(points, rows)
    if np.median(objective.quadratic(tried).cost) > _CONTRAST * cost:
        return starts[:0]
    points, tried = descend(objective, points, 30, 0.1, tried)
    costs = objective.quadratic(tried).cost
    is_far = (np.abs(points.shared - best.shared) > 4 * errors).any(axis=1)
    is_dominant = is_far.mean() <= 0.5
    allowed = 1 + _RIVAL_CHI_SQUARE / objective.samples if is_dominant else _RIVAL_COST
    return points.shared[is_far & (costs < allowed * cost)]
