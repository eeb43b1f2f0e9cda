"""`fit` and `identifiability`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxmbd.core.conversion import as_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.study.fitting import conclusion
from jaxmbd.study.fitting.descent import Objective
from jaxmbd.study.fitting.estimates import Estimates, estimates_at
from jaxmbd.study.fitting.experiment import Evaluation, Experiment, Meter
from jaxmbd.study.fitting.noise import weights_for
from jaxmbd.study.fitting.planning import planned
from jaxmbd.study.fitting.result import Fit
from jaxmbd.study.fitting.search import Find, Search
from jaxmbd.study.fitting.sensor import Sensor
from jaxmbd.study.fitting.training import trained
from jaxmbd.study.fitting.uncertainty import influences, remaining_step, rivals
from jaxmbd.study.fitting.windows import search_windows
from jaxmbd.system.model import Model

MAX_JACOBIAN_COLUMNS = 64


def fit(
    model: Model,
    data: Any,
    paths: Sequence[str] | Mapping[str, Any],
    *,
    tied: Mapping[str, str | tuple[str, float]] | None = None,
    sensors: Mapping[str, Sensor] | None = None,
    drives: Sequence[str] = (),
    running: bool = False,
    window: float | None = None,
    optimiser: Any = None,
    iterations: int = 300,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> Fit:
    """Find the values at `paths` that best explain `data`, from those in `model` as a rough guess.

    Args:
        data: A DataFrame indexed by time in seconds, with a column for each measured signal; or a
            list of those, or of `Record`, for several experiments.
        paths: A list, or a dictionary that gives each ``(lower, upper)`` bounds or None.
        tied: Paths that follow a fitted one: ``{path: leader}`` or ``{path: (leader, ratio)}``.
        sensors: By signal. Their numbers can be fitted, by paths such as ``"slider.ax.bias"``.
        drives: Columns that are inputs, named by the path that they set, as ``"motor.angle"``.
        running: Whether the machine was already running, so that its first state is unknown.
        window: A time to cut the records into, each piece with an unknown state of its own.
        optimiser: An optax optimiser, which takes `iterations` steps from the guess in place of
            the default search.
        seed: Of the search's random starts.
        options: For the solver, as in `simulate`.

    Raises:
        ModelError: If the request is wrong.
        SimulationError: If neither the guess nor any other start can be simulated.
    """
    experiment = planned(model, data, paths, tied, sensors, drives, running, window, options)
    with _showing(experiment.meter, progress):
        search = Search(experiment, np.random.default_rng(seed))
        if optimiser is not None:
            return _by_optimiser(search, optimiser, iterations)
        _check_size(experiment)
        outcome: tuple[Experiment, Find] | None
        if experiment.rig.freedom is not None and len(experiment.windows) > 1:
            outcome = search_windows(search)
        else:
            outcome = (find := search.best()) and (experiment, find)
        if outcome is None:
            raise experiment.failure()
        experiment.meter.say("polishing")
        may_refine = options.get("step") is None and options.get("tolerance") is None
        followed, find, shift = conclusion.polished(*outcome, may_refine)
        objective = conclusion.objective_for(followed, find.found)
        ahead = conclusion.held_out(objective, lambda part: conclusion.refitted(part, find))
        return conclusion.concluded(search, followed, find, shift, ahead)


def identifiability(
    model: Model,
    times: Any,
    paths: Sequence[str] | Mapping[str, Any],
    *,
    noise: Mapping[str, float],
    tied: Mapping[str, str | tuple[str, float]] | None = None,
    sensors: Mapping[str, Sensor] | None = None,
    running: bool = False,
    **options: Any,
) -> Estimates:
    """The intervals that an experiment would give, if `model` is right. Arguments are as in `fit`.

    Args:
        times: At which the signals would be sampled.
        noise: For each signal that would be measured, the standard deviation of its white noise.
    """
    import pandas

    levels = as_float64(list(noise.values()) if isinstance(noise, Mapping) else [], "noise")
    if not (levels.ndim == 1 and len(levels) and (np.isfinite(levels) & (levels > 0)).all()):
        raise ModelError("noise must give each signal a positive level, as {'slider.ax': 2.0}.")
    times = np.ravel(as_float64(times, "times"))
    # Any signals will do until the model has given them; these set the scale of a bias.
    blank = pandas.DataFrame(
        10 * np.outer(np.cos(np.arange(len(times))), levels), times, list(noise)
    )
    experiment = planned(model, blank, paths, tied, sensors, (), running, None, options)
    _check_size(experiment)
    truth, rows, random = experiment.guess(), experiment.rows, np.random.default_rng(0)
    found, (window,) = experiment.evaluate(truth, rows), experiment.windows
    if np.isnan(found.residuals).any():
        raise experiment.failure()
    weights = weights_for(levels**2, experiment.measured(rows))
    errors = (weights > 0) * levels * random.normal(size=weights.shape)
    simulated = window._replace(measured=window.measured + (found.residuals[0] - errors)[0])
    objective = Objective(dataclasses.replace(experiment, windows=[simulated]), weights)
    influence = influences(objective, found := found._replace(residuals=errors[None]))
    spread = np.einsum("wrsp,wrsq->pq", influence, influence)
    starts = Search(experiment, random).starts(1, False).shared
    others = rivals(objective, truth, found, starts, spread)
    return estimates_at(experiment, truth.shared[0], spread, others)


def _by_optimiser(search: Search, optimiser: Any, iterations: int) -> Fit:
    experiment = search.experiment
    if not (hasattr(optimiser, "init") and hasattr(optimiser, "update")):
        raise ModelError(f"optimiser must be from optax, as optax.adam(0.01), not {optimiser!r}.")
    if not (isinstance(iterations, int | np.integer) and iterations > 0):
        raise ModelError(f"iterations must be a positive whole number, not {iterations!r}.")
    is_measured = np.isfinite(experiment.measured(experiment.rows))
    point, residuals = trained(experiment, experiment.guess(), is_measured, optimiser, iterations)
    if np.isnan(residuals).any():
        raise experiment.failure()
    found = Evaluation(residuals, np.zeros((*residuals.shape, 0)), np.zeros(residuals.shape[:2]))
    shift = np.zeros(point.shared.size)
    if len(experiment.rig.parameters) <= MAX_JACOBIAN_COLUMNS:
        found = experiment.evaluate(point, experiment.rows)
        # The optimiser may have stopped short, and the intervals must reach the minimum.
        shift = remaining_step(conclusion.objective_for(experiment, found), found)

    def refit(part: Objective) -> np.ndarray:
        return trained(experiment, experiment.guess(), part.weights > 0, optimiser, iterations)[1]

    ahead = conclusion.held_out(conclusion.objective_for(experiment, found), refit)
    return conclusion.concluded(
        search, experiment, Find(point, found, point.shared[:0]), shift, ahead
    )


def _check_size(experiment: Experiment) -> None:
    if (count := len(experiment.rig.parameters)) > MAX_JACOBIAN_COLUMNS:
        raise ModelError(
            f"The search takes up to {MAX_JACOBIAN_COLUMNS} parameters, and these are {count}. "
            "Give an optimiser, as optimiser=optax.adam(0.01)."
        )


@contextlib.contextmanager
def _showing(meter: Meter, is_shown: bool) -> Iterator[None]:
    from tqdm import tqdm

    shape = "fit: {desc}, {n} runs in {elapsed}"
    with tqdm(desc="compiling", bar_format=shape, leave=False, disable=not is_shown) as meter.bar:
        yield
