"""Several windows whose starts are unknown.

They cannot all start right by chance. So one window finds the parameters, with which each of the
others finds its own start, and then all are fitted together.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxmbd.study.fitting.experiment import Experiment, Points
from jaxmbd.study.fitting.noise import mean_squares, objections
from jaxmbd.study.fitting.search import Find, Search

_PILOTS = 3
_PASSES = 2  # better parameters may find the starts that the pilot's could not
_FOLLOWED = 4  # times the pilot's mean square


class _Pilot(NamedTuple):
    window: int
    find: Find
    leaves_noise: bool
    level: np.ndarray  # the mean square that a window which is followed may have


def search_windows(search: Search) -> tuple[Experiment, Find] | None:
    """The windows that could be followed, and their common fit."""
    experiment, count = search.experiment, len(search.experiment.windows)
    if (pilot := _pilot(search)) is None:
        return None
    best, joint = pilot.find, None
    starts = {pilot.window: best.point.local[0, 0]}
    for _ in range(_PASSES):
        held = replace(search, held=best.point.shared, good_enough=_FOLLOWED * pilot.level)
        for window in sorted({*range(count)} - starts.keys()):
            own = replace(held, experiment=experiment.only([window]), budget=search.budget / count)
            find = own.best()
            # If even the pilot leaves a misfit, the model is at fault, and every window counts.
            if find and (not pilot.leaves_noise or own.follows(find)):
                starts[window] = find.point.local[0, 0]
        followed = sorted(starts)
        point = Points(best.point.shared, np.array([[starts[window] for window in followed]]))
        together = replace(search, experiment=experiment.only(followed))
        if (find := together.grown(point)) is None:
            break
        joint, best = (together.experiment, find), find
        starts = dict(zip(followed, find.point.local[0], strict=True))
        if len(starts) == count:
            break
    return joint


def _pilot(search: Search) -> _Pilot | None:
    """The best of a few windows."""
    tried, last = [], len(search.experiment.windows) - 1
    for window in np.unique(np.linspace(0, last, _PILOTS).astype(int)).tolist():
        own = replace(search, experiment=search.experiment.only([window]), budget=search.budget / 3)
        if (find := own.best()) is None:
            continue
        residuals, measured = find.found.residuals, own.experiment.measured(find.rows)
        level, is_whole = mean_squares(residuals, measured)[0], find.rows == own.experiment.rows
        if own.follows(find) or (is_whole and not objections(residuals[0], measured)):
            return _Pilot(window, find, True, level)
        tried.append((own.information(find), window, find, level))
    if not tried:
        return None
    _, window, find, _ = max(tried, key=lambda pilot: pilot[0])
    return _Pilot(window, find, False, np.max([pilot[3] for pilot in tried], axis=0))
