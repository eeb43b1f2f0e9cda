"""From the search's best point to a `Fit`: polish it, weigh it and judge it."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmbd.study.fitting.descent import Objective, descend
from jaxmbd.study.fitting.estimates import estimates_at
from jaxmbd.study.fitting.experiment import Evaluation, Experiment
from jaxmbd.study.fitting.noise import mean_squares, objections, weights_for
from jaxmbd.study.fitting.records import Window
from jaxmbd.study.fitting.result import Fit
from jaxmbd.study.fitting.search import Find, Search
from jaxmbd.study.fitting.uncertainty import covariance, drive_covariance, is_negligible, rivals

if TYPE_CHECKING:
    from pandas import DataFrame

_ITERATIONS, _PRECISION = 40, 0.003
_REFINEMENTS = 3
_SMALL_SHIFT = 0.3  # standard errors
_OUTLYING = 4  # a window whose mean square is so many times the median counts for less
_LONG_RECORD = 200  # samples
_LOST_WINDOWS = 6  # one in so many may be lost to a search for its start
_HELD_OUT = 0.2


def objective_for(experiment: Experiment, found: Evaluation) -> Objective:
    """With each signal weighted by its own residual, in each record that is long enough."""
    measured = experiment.measured(found.residuals.shape[2])
    weights = weights_for(mean_squares(found.residuals, measured)[0], measured)
    records = np.array([window.record for window in experiment.windows])
    for is_own in records == np.unique(records)[:, None]:
        own = weights_for(
            mean_squares(found.residuals[:, is_own], measured[is_own])[0], measured[is_own]
        )
        is_long = np.count_nonzero(own, axis=(0, 1)) >= _LONG_RECORD
        weights[is_own] = np.where(is_long, own, weights[is_own])
    counts = np.maximum(np.count_nonzero(weights, axis=(1, 2)), 1)
    levels = np.sum((found.residuals[0] * weights) ** 2, axis=(1, 2)) / counts
    excess = np.maximum(levels / (_OUTLYING * np.median(levels) + 1e-6), 1)
    return Objective(experiment, weights / np.sqrt(excess)[:, None, None])


def polished(experiment: Experiment, find: Find, may_refine: bool) -> tuple[Experiment, Find, Any]:
    """The minimum, with the solver made as accurate as the data deserve; and its error's shift."""

    def settled(experiment: Experiment, find: Find, known: Evaluation | None) -> tuple[Find, float]:
        """Also gives the cost, as a share of that before. `known` saves running the point again."""
        objective = objective_for(experiment, find.found)
        point, found = descend(objective, find.point, _ITERATIONS, _PRECISION, known)
        before, after = (objective.quadratic(x).cost[0] for x in (find.found, found))
        return find._replace(point=point, found=found), after / max(before, 1e-300)

    for _ in range(1 + (find.found.residuals.shape[-1] > 1 or len(experiment.windows) > 1)):
        find = settled(experiment, find, find.found)[0]
    shift = np.zeros(len(experiment.rig.parameters))
    interval = min(np.median(np.diff(window.times)) for window in experiment.windows)
    for _ in range(_REFINEMENTS):
        finer = dataclasses.replace(experiment, rig=experiment.rig.refined(interval))
        refined, ratio = settled(finer, find, None)
        if not np.isfinite(ratio):
            break
        shift = (refined.point.shared - find.point.shared)[0]
        # Data that were simulated at the coarser setting are fitted best by it.
        if not may_refine or ratio > 2:
            break
        experiment, find = finer, refined
        errors = np.sqrt(np.diag(covariance(objective_for(finer, find.found), find.found, False)))
        if (np.abs(shift) <= _SMALL_SHIFT * errors).all() and ratio > 0.98:
            break
    return experiment, find, shift


def held_out(objective: Objective, refit: Callable[[Objective], np.ndarray]) -> np.ndarray:
    """By signal. `refit` gives the residuals of a fit to an objective."""
    counts = np.cumsum(objective.weights > 0, axis=1)
    is_late = counts > (1 - _HELD_OUT) * counts[:, -1:]
    residuals = refit(dataclasses.replace(objective, weights=objective.weights * ~is_late))
    measured = np.where(is_late, objective.experiment.measured(objective.rows), np.nan)
    return np.sqrt(mean_squares(residuals * is_late, measured)[0])


def concluded(
    search: Search, experiment: Experiment, find: Find, shift: Any, errors_ahead: np.ndarray
) -> Fit:
    """`search` has all the windows, and `experiment` those that were followed."""
    rig, point, measured = experiment.rig, find.point.shared[0], experiment.measured(find.rows)
    objective = objective_for(experiment, find.found)
    notes, reasons = _omissions(search.experiment, experiment, find)
    misfits = objections(find.found.residuals[0] * objective.weights, measured)
    spread, others = np.full((len(point),) * 2, np.nan), find.point.shared[:0]
    if not find.found.jacobian.size:
        notes.append("So many parameters get no intervals, and no check that they are decided.")
    else:
        misfits = {} if is_negligible(objective, find.found) else misfits
        spread = covariance(objective, find.found, not misfits) + np.outer(shift, shift)
        spread += drive_covariance(objective, find.point, find.found)
        if len(point) and not misfits:
            starts = search.starts(1, False).shared
            others = rivals(objective, find.point, find.found, starts, spread)
            is_far = np.abs(find.peers - point) > 4 * np.sqrt(np.diag(spread))
            others = np.vstack([others, find.peers[is_far.any(axis=1)]])
    if misfits:
        reasons.append(
            f"The residual of {', '.join(rig.signals[number] for number in misfits)} is not noise: "
            f"{misfits[min(misfits)]}. The model lacks something, or the search missed the best "
            "fit, so the intervals may be too narrow."
        )
    estimates = estimates_at(experiment, point, spread, others)
    setup = rig.parameters.applied(rig.setup, point)
    rms = np.sqrt(mean_squares(find.found.residuals, measured)[0])
    return Fit(
        **vars(dataclasses.replace(estimates, reasons=(*reasons, *estimates.reasons))),
        model=setup.model.replace(setup.model.contents),
        sensors=setup.sensors,
        measured=_tables(search.experiment, experiment.windows, measured),
        predicted=_tables(
            search.experiment, experiment.windows, measured + find.found.residuals[0]
        ),
        rms=dict(zip(rig.signals, rms.tolist(), strict=True)),
        held_out=dict(zip(rig.signals, errors_ahead.tolist(), strict=True)),
        notes=tuple(notes),
    )


def _omissions(whole: Experiment, followed: Experiment, find: Find) -> tuple[list[str], list[str]]:
    """What was left out: as notes where that is harmless, and as reasons where it is not."""
    notes: list[str] = []
    reasons: list[str] = []
    kept = {(window.record, window.times[0]) for window in followed.windows}
    if lost := [w for w in whole.windows if (w.record, w.times[0]) not in kept]:
        # Only a journal's place is hard to find. Elsewhere, it is the model that does not hold.
        freedom, records = whole.rig.freedom, {record for record, _ in kept}
        is_rare = _LOST_WINDOWS * len(lost) <= len(whole.windows)
        is_excused = (
            freedom and any(freedom.plays) and is_rare and {w.record for w in lost} <= records
        )
        places = (f"{w.times[0]:.4g} s in record {w.record}" for w in lost[:5])
        (notes if is_excused else reasons).append(
            f"The model could not follow {len(lost)} of {len(whole.windows)} windows, which were "
            f"left out: those from {', '.join(places)}{' and more' * (len(lost) > 5)}."
        )
    if find.rows < followed.rows:
        times = max((window.times for window in followed.windows), key=len)
        span = times[find.rows - 1] - times[0]
        cause = "the motion is chaotic" if find.is_chaotic else "the model loses track of the data"
        (notes if find.is_chaotic else reasons).append(
            f"Only the first {span:.3g} s were fitted, since {cause} after that. "
            f"To use the rest, give window={span / 4:.2g}."
        )
    return notes, reasons


def _tables(whole: Experiment, windows: list[Window], values: np.ndarray) -> list["DataFrame"]:
    import pandas

    signals, tables = list(whole.rig.signals), []
    for record in range(whole.windows[-1].record + 1):
        own = [
            np.column_stack([window.times[: len(rows)], rows[: len(window.times)]])
            for window, rows in zip(windows, values, strict=True)
            if window.record == record
        ]
        table = np.concatenate([np.zeros((0, 1 + len(signals))), *own])
        tables.append(pandas.DataFrame(table, columns=["time", *signals]).set_index("time"))
    return tables


def refitted(objective: Objective, find: Find) -> np.ndarray:
    _, found = descend(objective, find.point, _ITERATIONS // 4, 10 * _PRECISION, find.found)
    return found.residuals
