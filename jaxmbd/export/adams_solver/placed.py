"""Each connection by itself, however the system has stacked it."""

from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.stacks import with_ends
from jaxmbd.export.assembly import blank_motion
from jaxmbd.system.close_ups import about_connection
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion


class Placed(NamedTuple):
    """A connection with its defaults filled in, and where its entries lie in a motion."""

    part: Any
    constraints: range
    law_states: range
    latches: range


def placed_connections(system: System) -> dict[str, Placed]:
    blank, layout, found = blank_motion(system.model), system.layout, {}
    ends = (np.cumsum([0, *getattr(layout, kind)]) for kind in Placed._fields[1:])
    spans = zip(*(map(range, own, own[1:]) for own in ends), strict=True)
    for (name, given), own in zip(system.model.connections.items(), spans, strict=True):
        near, _, alias = about_connection(system, name, blank)
        part = near.model[alias]
        found[name] = Placed(
            with_ends(part, dict(zip(part.ends(), given.ends(), strict=True))), *own
        )
    return found


def angle_of(name: str, system: System, motion: Motion) -> float:
    """Of a connection's follower about its base's z axis, with any whole turns."""
    near, moving, alias = about_connection(system, name, motion)
    return float(near.offsets(moving.position)[alias].rotation.angle_about_z())
