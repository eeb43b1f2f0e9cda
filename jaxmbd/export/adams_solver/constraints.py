"""JOINT, JPRIM, GCON and MOTION statements.

Adams works in space. In a planar model, one spatial joint holds each body in the plane, and a joint
that closes a loop gets only its constraints within the plane, so that none of them is redundant.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxmbd.core.conversion import argument_count
from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR
from jaxmbd.export.adams_solver.bodies import Markers, owner_of
from jaxmbd.export.adams_solver.dataset import Dataset, number
from jaxmbd.export.adams_solver.placed import Placed
from jaxmbd.export.adams_solver.subroutines import Subroutines
from jaxmbd.parts.clearance import ClearancePrismatic, ClearanceRevolute
from jaxmbd.parts.drives import Actuator, Motor
from jaxmbd.parts.joints import (
    Cylindrical,
    Distance,
    Prismatic,
    Revolute,
    Spherical,
    Universal,
    Weld,
    X,
    Y,
    Z,
)
from jaxmbd.system.model import GROUND, Model


class _Joint(NamedTuple):
    """With the axes of the follower and of the base that its markers' z axes lie along."""

    type: str
    follower_axis: int = Z
    base_axis: int = Z


_HINGE, _SLIDE, _FLAT = _Joint("REVOLUTE"), _Joint("TRANSLATIONAL", X, X), _Joint("PLANAR")
_IN_SPACE: dict[type, _Joint] = {
    Revolute: _HINGE,
    Prismatic: _SLIDE,
    Cylindrical: _Joint("CYLINDRICAL"),
    Spherical: _Joint("SPHERICAL"),
    Universal: _Joint("UNIVERSAL", Y, X),
    Weld: _Joint("FIXED"),
    ClearanceRevolute: _FLAT,
    ClearancePrismatic: _FLAT,
}
_PINNED = _Joint("INLINE")
_ON_RAIL = _Joint("INPLANE", Z, Y)
_UNTURNED = _Joint("PERPENDICULAR", X, Y)
# The joint that also holds a body in the plane, if there is one, and the primitives that do not.
_IN_PLANE: dict[type, tuple[_Joint | None, tuple[_Joint, ...]]] = {
    **dict.fromkeys((Revolute, Cylindrical, Spherical), (_HINGE, (_PINNED,))),
    Prismatic: (_SLIDE, (_ON_RAIL, _UNTURNED)),
    Weld: (_IN_SPACE[Weld], (_PINNED, _UNTURNED)),
    Universal: (None, (_PINNED, _UNTURNED)),
}
# The joint that a motion can refer to, the motion's type there, and its name between two markers.
_DRIVES = {Motor: (_HINGE, "ROTATIONAL", "B3"), Actuator: (_SLIDE, "TRANSLATIONAL", "X")}


def _constraining(connections: Mapping[str, Placed]) -> dict[str, Any]:
    return {name: placed.part for name, placed in connections.items() if placed.constraints}


def check_constraints(connections: Mapping[str, Placed]) -> None:
    """Refuse any that Adams has no statement for."""
    for name, part in _constraining(connections).items():
        if type(part) not in (*_IN_SPACE, *_DRIVES, Distance):
            cause = f"Adams has no joint like a {type(part).__name__}"
        elif part.feels_reactions:
            cause = "its friction depends on its reaction. Give it a normal_force"
        elif callable(speed := getattr(part, "speed", None)) and argument_count(speed) > 1:
            cause = "a MOTION may depend only on time, and its speed depends on its position"
        else:
            continue
        raise ModelError(f"{name} cannot be exported to Adams: {cause}.")


class Constraints:
    def __init__(self, dataset: Dataset, markers: Markers, subroutines: Subroutines):
        self._dataset, self._markers, self._subroutines = dataset, markers, subroutines
        self._joints: dict[tuple[Any, ...], int] = {}

    def write(self, model: Model, connections: Mapping[str, Placed]) -> None:
        from scipy.cluster.hierarchy import DisjointSet

        parts = _constraining(connections)
        groups = DisjointSet([GROUND, *model.bodies])  # those that joints keep in one plane

        def joins_groups(*ends: str) -> bool:
            return groups.merge(*map(owner_of, ends))

        for name, part in parts.items():
            if type(part) in _DRIVES:
                continue
            self._dataset.comment(name)
            if isinstance(part, Distance):
                base, follower = map(self._markers.on, part.ends())
                span = f"DM({follower}, {base}) - {number(float(part.length))}"
                self._dataset.add("GCON", function=span)
            elif model.space != PLANAR:
                self._add("JOINT", _IN_SPACE[type(part)], *part.ends())
            elif (joint := _IN_PLANE[type(part)][0]) and joins_groups(*part.ends()):
                self._add("JOINT", joint, *part.ends())
            else:
                for primitive in _IN_PLANE[type(part)][1]:
                    self._add("JPRIM", primitive, *part.ends())
        for name in model.bodies:
            if model.space == PLANAR and joins_groups(GROUND, name):
                self._dataset.comment(f"Keeps {name} in the plane")
                self._add("JOINT", _FLAT, GROUND, name)
        for name, part in parts.items():
            if type(part) in _DRIVES:
                self._dataset.comment(name)
                self._add_motion(name, part)

    def _add(self, kind: str, joint: _Joint, base: str, follower: str) -> None:
        i = self._markers.on(follower, joint.follower_axis)
        j = self._markers.on(base, joint.base_axis)
        self._joints[joint, base, follower] = self._dataset.add(kind, joint.type, i=i, j=j)

    def _add_motion(self, name: str, drive: Any) -> None:
        joint, along_joint, between_markers = _DRIVES[type(drive)]
        position, speed = getattr(drive, drive.position_name), drive.speed
        if (joint_id := self._joints.get((joint, *drive.ends()))) is not None:
            flags, arguments = [along_joint], {"joint": joint_id}
        else:
            base, follower = map(self._markers.on, drive.ends())
            flags, arguments = [between_markers], {"i": follower, "j": base}
        if callable(speed):
            flags.append("VELOCITY")
            arguments["icdisp"] = position
        if drive.follows_function:
            law = self._subroutines.call("Motsub", name)
        else:
            travel = "" if speed is None else f" + ({number(float(speed))})*TIME"
            law = {"function": number(float(position)) + travel}
        self._dataset.add("MOTION", *flags, **arguments, **law)
