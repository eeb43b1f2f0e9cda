"""The flat arrays that describe a mechanism, and how they are shared out among its parts."""

from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.vectors import Array


class Motion(NamedTuple):
    """Everything that describes the mechanism at one instant."""

    position: Array
    velocity: Array
    acceleration: Array
    multipliers: Array
    law_states: Array
    latches: Array


class Rates(NamedTuple):
    """One value for each quantity that is integrated, such as its rate or its error."""

    position: Array  # in the layout of the velocity
    velocity: Array
    law_states: Array


class Layout(NamedTuple):
    """How many entries each body, or each connection, has in each kind of flat array."""

    positions: tuple[int, ...]
    velocities: tuple[int, ...]
    launches: tuple[int, ...] = ()  # the velocities that the user gave
    rigid_positions: tuple[int, ...] = ()  # of its stiffened twin
    constraints: tuple[int, ...] = ()
    law_states: tuple[int, ...] = ()
    speed_constraints: tuple[int, ...] = ()  # the last among each connection's constraints
    contacts: tuple[int, ...] = ()
    latches: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()  # its start errors
    peaks: tuple[int, ...] = ()  # the signals that it always has tracked
    loads: tuple[int, ...] = ()  # the components of its load, if that can change by itself
    parts: tuple[int, ...] = ()  # one for each body and connection, in the order given

    @property
    def holds_position(self) -> np.ndarray:
        pairs = zip(self.constraints, self.speed_constraints, strict=True)
        return np.array([row < n - speeds for n, speeds in pairs for row in range(n)], bool)

    def size(self, *kinds: str) -> int:
        return sum(sum(getattr(self, kind)) for kind in kinds)


BY_BODY, BY_CONNECTION = Layout._fields[:4], Layout._fields[4:-1]

# The kinds of array, as the names of the fields above. A shared value is the same for every part.
SHARED: Any = ""
POSITIONS: Any = "positions"
VELOCITIES: Any = "velocities"
LAUNCHES: Any = "launches"
RIGID_POSITIONS: Any = "rigid_positions"
CONSTRAINTS: Any = "constraints"
LAW_STATES: Any = "law_states"
CONTACTS: Any = "contacts"
LATCHES: Any = "latches"
STARTS: Any = "starts"
PEAKS: Any = "peaks"
LOADS: Any = "loads"
PARTS: Any = "parts"
MOTION: Any = Motion(POSITIONS, VELOCITIES, VELOCITIES, CONSTRAINTS, LAW_STATES, LATCHES)
