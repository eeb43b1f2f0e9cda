"""The material between two markers, which bending elsewhere turns against the floating frame.

Linear modes carry both markers along tangents, so a span that turns seems to stretch, and close
supports would resist that with a large force. So each marker is placed from a neighbour, through
a true rotation of the span between them.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import pinv

from jaxmbd.core.frames import Space
from jaxmbd.fe.checks import Dense

_ROUNDING = 1e-9
# Of the angle by which a span's ends turn against each other. One that is most of the body stays
# below this, and then the stretch from its own bending, which is left out too, is far larger.
_LEAST_TURN = 0.05


class Port(NamedTuple):
    """A marker, with six rows for its shift and its turn."""

    at: Dense  # from the centre of mass
    rigid: Dense  # for each rigid motion about that centre
    elastic: Dense  # for each mode


class Span(NamedTuple):
    offset: Dense  # from one marker to the next, at rest
    turn: Dense  # for a unit of each mode
    strain: Dense  # likewise: the change in the offset that the turn does not account for


def freedoms(space: Space) -> list[int]:
    """Those of a marker's six motions that the space has."""
    return [*space.translations, *(3 + axis for axis in space.rotations)]


def spans_to(ports: Mapping[str, Port], rates: Dense, space: Space) -> dict[str, list[Span]]:
    """For each marker, the spans that turn on the stiffest way to it from the most central one."""
    links = {
        (start, end): _link(ports[start], ports[end], rates, space)
        for start, end in itertools.permutations(ports, 2)
    }
    central = sorted(ports, key=lambda name: float(np.linalg.norm(ports[name].at)))
    found: dict[str, list[Span]] = {name: [] for name in central[:1]}
    while ways := [(start, end) for start, end in links if start in found and end not in found]:
        start, end = min(ways, key=lambda way: links[way][0])
        span = links[start, end][1]
        found[end] = found[start] if span is None else [*found[start], span]
    return found


def _link(start: Port, end: Port, rates: Dense, space: Space) -> tuple[float, Span | None]:
    """How far the span gives under load, and the span unless it hardly turns.

    Many measures agree on the turn of a span that stays straight. This is the least of them for
    modes of equal energy, so the span's own distortion never counts as a turn.
    """
    axes = freedoms(space)
    count = len(space.translations)
    rigid = np.concatenate([port.rigid[np.ix_(axes, axes)] for port in (start, end)])
    elastic = np.concatenate([port.elastic[axes] for port in (start, end)]) / rates
    fit = pinv(rigid, rtol=_ROUNDING) @ elastic
    distortion, bend = np.split(np.subtract(*np.split(elastic - rigid @ fit, 2)), [count])
    inverse = pinv(distortion, atol=_ROUNDING * np.linalg.norm(elastic))
    spread, offset = np.eye(3)[:, space.rotations], end.at - start.at
    turn = spread @ (fit[count:] - fit[count:] @ inverse @ distortion)
    swing, sag = (np.cross(angles, offset, axis=0) for angles in (turn, spread @ bend))
    give = float(np.linalg.norm(distortion))
    if np.linalg.norm(swing) <= _LEAST_TURN * np.linalg.norm(sag):
        return give, None
    return give, Span(offset, turn * rates, end.elastic[:3] - start.elastic[:3] - swing * rates)
