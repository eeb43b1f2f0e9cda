"""One part of a large system, as a small system, so that its signals cost nothing more."""

from jaxmbd.core.vectors import Array, join
from jaxmbd.system.building import layout_of_bodies
from jaxmbd.system.cutting import ALONE, alone
from jaxmbd.system.equations import System
from jaxmbd.system.layout import MOTION, Motion
from jaxmbd.system.model import GROUND


def about_connection(system: System, name: str, motion: Motion) -> tuple[System, Motion, str]:
    """A small system that holds the connection, its motion, and the name in there."""
    for patch in system.patches:
        if name in (names := patch.places.connections):
            near, motion = patch.row(names.index(name), (MOTION,), motion)
            return near, motion, names[0]
    return system, motion, name


def about_frame(system: System, frame: str, motion: Motion) -> tuple[System, Motion, str]:
    """Likewise for a body or a marker. Only the motion of the bodies is kept."""
    owner, _, marker = frame.partition(".")
    if not system.patches or owner == GROUND:
        return system, motion, frame
    body, space = system.model[owner], system.model.space
    model = alone(body.around(marker or None, space), None, space)
    near = System(model, system.start_time, layout_of_bodies(model))
    nodes = body.nodes_around(marker or None)

    def own(flat: Array, kind: str) -> Array:
        size = near.layout.size(kind) // len(nodes)
        first = system.span(owner, kind).start
        return join([flat[first + node * size :][:size] for node in nodes])

    moving = Motion._make([*map(own, motion[:3], MOTION[:3]), *motion[3:]])
    return near, moving, ALONE + frame.removeprefix(owner)
