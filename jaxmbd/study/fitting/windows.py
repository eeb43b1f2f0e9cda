"""Several windows whose starts are unknown.

They cannot all start right by chance. So one window finds the parameters, with which each of the
others finds its own start, and then all are fitted together.
"""

import dataclasses

import numpy as np

from jaxmbd.study.fitting.experiment import Experiment, Points
from jaxmbd.study.fitting.noise import mean_squares
from jaxmbd.study.fitting.search import Find, Search

_PILOTS, _PASSES = 3, 2
_FOLLOWED = 4  # times the pilot's mean square


def search_windows(search: Search) -> tuple[Experiment, Find] | None:
    """The windows that could be followed, and their common fit."""
    experiment, count = search.experiment, len(search.experiment.windows)

    def alone(window: int, **changes: object) -> Search:
        return dataclasses.replace(search, experiment=experiment.only([window]), **changes)  # type: ignore[arg-type]

    pilots = []
    for window in np.unique(np.linspace(0, count - 1, _PILOTS).astype(int)).tolist():
        if find := (own := alone(window, budget=search.budget / 2)).best():
            pilots.append((own.fits(find.found), own.information(find), window, find))
            if pilots[-1][0]:
                break
    if not pilots:
        return None
    is_white, _, first, best = max(pilots, key=lambda pilot: pilot[:2])
    measured = experiment.only([first]).measured(best.rows)
    level = _FOLLOWED * mean_squares(best.found.residuals, measured)[0]
    starts, doubtful = {first: best.point.local[0, 0]}, {}

    def together(
        starts: dict[int, np.ndarray], shared: np.ndarray
    ) -> tuple[Experiment, Find] | None:
        chosen = experiment.only(sorted(starts))
        point = Points(shared, np.array([[starts[window] for window in sorted(starts)]]))
        find = dataclasses.replace(search, experiment=chosen).grown(point)
        return find and (chosen, find)

    joint = None
    for _ in range(_PASSES if is_white else 1):
        for window in sorted({*range(count)} - starts.keys()):
            own = alone(
                window, held=best.point.shared, good_enough=level, budget=search.budget / count
            )
            if find := own.best():
                is_followed = find.rows == own.experiment.rows and own.fits(find.found)
                # If even the pilot leaves a misfit, the model is at fault and not the search.
                (starts if is_followed or not is_white else doubtful)[window] = find.point.local[
                    0, 0
                ]
        if (joint := together(starts, best.point.shared) or joint) is None:
            return None
        best = joint[1]
        starts |= dict(zip(sorted(starts), best.point.local[0], strict=False))
        if len(starts) == count:
            break
    return joint
