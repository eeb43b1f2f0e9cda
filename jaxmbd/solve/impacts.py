"""The impacts of a joint, found among the internal steps."""

from typing import Any

import jax
import numpy as np

from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.solve.contacts import Gaps
from jaxmbd.solve.peaks import Peaks
from jaxmbd.solve.request import Request
from jaxmbd.solve.step_log import StepLog

_FIELDS = np.dtype(
    [
        *((name, float) for name in ("time", "speed", "peak", "duration", "restitution")),
        ("steps", int),
        ("site", int),
    ]
)


def impacts_of(request: Request, joint: str) -> np.recarray:
    if joint not in request.model.connections:
        raise unknown_name("The model has no joint", joint, request.model.connections)
    log = StepLog.of(request, "impacts")
    if joint not in log.gaps:
        raise ModelError(f"{joint} has no play, so it has no impacts.")
    impacts = find_impacts(log, joint)
    impacts.time += float(request.times[0])
    return impacts


def find_impacts(log: StepLog, joint: str) -> np.recarray:
    """With times counted from the start of the run."""
    (depths, rates), forces = log.gaps[joint], log.normal_forces[joint]
    found = [
        _at_one_site(site, log.elapsed, Gaps(depths[:, site], rates[:, site]), forces[:, site])
        for site in range(depths.shape[1])
    ]
    return np.sort(np.concatenate(found), order="time").view(np.recarray)


def _at_one_site(site: int, times: Any, gaps: Any, forces: Any) -> np.recarray:
    if 0 < gaps.depths[0] < 1e-6 * gaps.depths.max():  # it starts just touching
        gaps = gaps._replace(depths=np.append(0, gaps.depths[1:]))
    changes = np.diff((np.asarray(gaps.depths) > 0).astype(int))
    onsets, partings = np.flatnonzero(changes > 0), np.flatnonzero(changes < 0)
    partings = partings[partings > onsets.min(initial=len(times))]
    begins, speeds = _crossings(times, gaps, onsets)
    ends, leaving = (
        np.pad(x, (0, len(onsets) - len(x)), constant_values=np.nan)
        for x in _crossings(times, gaps, partings)
    )
    last_rows = np.append(partings, len(times) - 1)[: len(onsets)]
    tops = np.array(
        [a + 1 + np.argmax(forces[a + 1 : b + 1]) for a, b in zip(onsets, last_rows, strict=True)],
        int,
    )
    rows = np.clip(tops + np.arange(-3, 2)[:, None], 0, len(times) - 1)
    peaks = np.fmax(_top(times[rows], forces[rows]), forces[tops])
    columns = (
        begins,
        speeds,
        peaks,
        ends - begins,
        -leaving / speeds,
        last_rows - onsets,
        0 * onsets + site,
    )
    return np.rec.fromarrays(columns, dtype=_FIELDS)


def _crossings(times: Any, gaps: Gaps, rows: Any) -> tuple[Any, Any]:
    """When the depth passes zero in the step after each of `rows`, and at what rate."""

    def within(share: Any, rows: Any) -> Gaps:
        before, after = (Gaps(*(x[at] for x in gaps)) for at in (rows, rows + 1))
        return before.between(after, times[rows + 1] - times[rows], share)

    shares = np.zeros(len(rows))
    for width in 0.5 ** np.arange(1, 50):
        is_before = (within(shares + width, rows).depths > 0) == (gaps.depths[rows] > 0)
        shares += width * is_before
    return times[rows] + shares * (times[rows + 1] - times[rows]), within(shares, rows).rates


@jax.jit
def _top(times: Any, forces: Any) -> Any:
    """What `run.peak` makes of the few steps round a maximum."""
    peaks, steps = Peaks.starting_at(0 * forces[0])._replace(last=forces[0]), times[1:] - times[:-1]
    for row in range(1, len(forces)):
        peaks = peaks._replace(largest=0 * forces[0])
        peaks = peaks.after(forces[row], steps[row - 1], steps[row - 2])
    return peaks.largest
