"""A model has no solid geometry, so these are the lines, faces and symbols that stand for it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.frames import PLANAR
from jaxmbd.core.protocols import Connection
from jaxmbd.fe.checks import Dense
from jaxmbd.fe.mesh import CUBE, Mesh
from jaxmbd.parts.clearance import ClearancePrismatic
from jaxmbd.parts.contact import Contact
from jaxmbd.parts.drives import Actuator, Motor
from jaxmbd.parts.joints import Distance, Prismatic, Weld
from jaxmbd.parts.loads import Force, Torque
from jaxmbd.parts.springs import Damper, Spring
from jaxmbd.parts.stops import EndStops, PlaneContact
from jaxmbd.system.model import GROUND, Model
from jaxmbd.view.poses import Poses
from jaxmbd.view.recovery import node_shapes

_COLOURS = ("#3b76af", "#e6943c", "#52a052", "#9070b8", "#46aebd", "#a8805f")
_BOX_FACES = np.array(
    [(0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)]
)
_FACES = {  # by the start of meshio's name for a cell, whose corners come first
    "hexahedron": _BOX_FACES,
    "tetra": np.array([(0, 1, 2), (0, 1, 3), (1, 2, 3), (0, 2, 3)]),
    "quad": np.arange(4)[None],
    "triangle": np.arange(3)[None],
    "line": np.arange(2)[None],
}
_CIRCLE = np.linspace(0, 2 * np.pi, 33)


class Shape(NamedTuple):
    points: Dense  # instant, point, xyz
    cells: Dense  # rows of point numbers: one for a symbol, two for a line, more for a face
    colour: str
    width: float = 1.0  # of a line or a symbol, in points
    symbol: str = "o"
    shades: Dense | None = None  # the deformation at each instant and point, in place of `colour`


def shapes_of(model: Model, poses: Poses, magnify: float) -> tuple[list[Shape], dict[str, Dense]]:
    """In the order to paint them; and for each part, the point that its name goes by."""
    marks = [points for frame, points in poses.origins.items() if frame != GROUND]
    everything = np.concatenate([*marks, *poses.nodes.values()], axis=None).reshape(-1, 3)
    size = float(np.ptp(everything, axis=0).max())
    size = size if size > 1e-9 else 1.0  # a lone body at rest gives no scale
    outlines, shapes, anchors = model.outlines, [], {}
    for number, name in enumerate(model.bodies):
        colour = _COLOURS[number % len(_COLOURS)]
        if name in poses.nodes:
            own = [Shape(poses.nodes[name], outlines[name].element_nodes(), colour, 3)]
            anchors[name] = poses.nodes[name][:, outlines[name].node_count() // 2]
        else:
            own = [*_body(model, outlines[name], name, poses, colour, size, magnify)]
            anchors[name] = own[0].points[:, np.unique(own[0].cells)].mean(axis=1)
        shapes += own
    for name in model.connections:
        part = model[name] if isinstance(outlines[name], PlaneContact) else outlines[name]
        shapes += _connection(part, poses, size, model.space == PLANAR)
        base, follower = (poses.origins[end] for end in part.ends())
        is_line = isinstance(part, Spring | Damper | Distance)
        anchors[name] = (base + follower) / 2 if is_line else follower
    return shapes, anchors


def _in_world(poses: Poses, frame: str, points: Dense) -> Dense:
    return poses.origins[frame][:, None] + points @ poses.axes[frame].mT


def _padded(vector: Dense) -> Dense:
    return np.pad(vector, (0, 3 - len(vector)))


def _chain(count: int) -> Dense:
    return np.arange(count - 1)[:, None] + np.arange(2)


def _body(
    model: Model, body: Any, name: str, poses: Poses, colour: str, size: float, magnify: float
) -> Iterator[Shape]:
    if name in poses.modal:
        mesh, fields = body.reduced.mesh, node_shapes(body.reduced, model.space)
        for cells in _surface(mesh):
            used, renumbered = np.unique(cells, return_inverse=True)
            bent = np.tensordot(poses.modal[name], fields[used], (1, 2))
            points = _in_world(poses, name, mesh.nodes[used] + magnify * bent)
            shades = np.linalg.norm(bent, axis=-1) if bent.any() else None
            yield Shape(points, renumbered.reshape(cells.shape), colour, 3, shades=shades)
        return
    frames = [name, *(f"{name}.{marker}" for marker in body.marker_names())]
    points = np.stack([poses.origins[frame] for frame in frames], axis=1)
    if getattr(body, "centre_of_mass", None) is not None:  # a pendulum may have no marker there
        centre = _padded(model[f"{name}.centre_of_mass"])
        points = np.concatenate([points, _in_world(poses, name, centre[None])], axis=1)
    centred = points[0] - points[0].mean(axis=0)
    _, extents, directions = np.linalg.svd(centred, full_matrices=False)
    flat = centred @ directions[extents > 1e-9 * size].T
    if flat.shape[1] == 0:
        box = (CUBE - 0.5) * size * np.array([0.12, 0.08, 0.08])
        faces = _BOX_FACES[:1] if model.space == PLANAR else _BOX_FACES
        yield Shape(_in_world(poses, name, box), faces, colour)
    elif flat.shape[1] == 1:
        width = float(np.clip(100 * np.ptp(flat) / size, 2, 7))
        yield Shape(points, np.array([[flat.argmin(), flat.argmax()]]), colour, width)
    else:
        from scipy.spatial import ConvexHull

        hull = ConvexHull(flat)
        yield Shape(points, hull.vertices[None] if flat.shape[1] == 2 else hull.simplices, colour)


def _surface(mesh: Mesh) -> Iterator[Dense]:
    """The faces that belong to only one cell; failing any, the nodes."""
    known = {kind: own for kind in mesh.cells for k, own in _FACES.items() if kind.startswith(k)}
    for kind, corners in known.items():
        faces = mesh.cells[kind][:, corners].reshape(-1, corners.shape[1])
        _, first, counts = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
        yield faces[first[counts == 1]]
    if not known:
        yield np.arange(len(mesh.nodes))[:, None]


def _connection(part: Connection, poses: Poses, size: float, is_planar: bool) -> Iterator[Shape]:
    base, follower = part.ends()
    start, end = (poses.origins[frame][:, None] for frame in (base, follower))

    def symbol(points: Dense, colour: str, width: float, kind: str = "o") -> Shape:
        return Shape(points, np.zeros((1, 1), int), colour, width, kind)

    def in_base(points: Dense) -> Dense:
        return (points - start) @ poses.axes[base]

    if isinstance(part, Force | Torque):
        yield symbol(end, "#d03030", 11, "*")
    elif isinstance(part, Spring | Damper | Distance):
        swings = np.r_[0, 0, [1, -1] * 5, 0, 0] if isinstance(part, Spring) else np.zeros(2)
        line = start + np.linspace(0, 1, len(swings))[:, None] * (end - start)
        aside = np.cross(end - start, (0, 0, 1) if is_planar else (0.6, 0.48, 0.64))
        aside *= 0.02 * size / np.maximum(np.linalg.norm(aside, axis=-1, keepdims=True), 1e-300)
        yield Shape(line + swings[:, None] * aside, _chain(len(swings)), "0.3", 1.2)
    elif isinstance(part, Prismatic | ClearancePrismatic):
        travel = in_base(end)[..., 0]
        reach = np.outer([travel.min() - 0.1 * size, travel.max() + 0.1 * size], (1, 0, 0))
        yield Shape(_in_world(poses, base, reach), _chain(2), "0.35", 1.2)
    elif isinstance(part, PlaneContact):
        up = np.eye(3)[1 if is_planar else 2] if part.up is None else _padded(part.up)
        across = np.linalg.svd(up[None])[2][1:]
        seen = in_base(end)[:, 0] @ across.T
        low, high = seen.min(axis=0) - 0.1 * size, seen.max(axis=0) + 0.1 * size
        corners = (low + CUBE[[0, 1, 2, 3, 0], :2] * (high - low)) @ across
        yield Shape(_in_world(poses, base, corners), _chain(5), "0.5")
        ring = np.stack([np.cos(_CIRCLE), np.sin(_CIRCLE), 0 * _CIRCLE], axis=1) * part.radius
        for turn in range(1 if is_planar else 3):
            yield Shape(_in_world(poses, follower, np.roll(ring, turn, 1)), _chain(33), "0.3")
    elif not isinstance(part, Motor | Actuator | EndStops):  # each has a joint beside it
        if GROUND in (base.partition(".")[0], follower.partition(".")[0]):
            yield symbol(end, "0.65", 20, "^")
        colour = "#f0b0b0" if isinstance(part, Contact) else "white"
        yield symbol(end, colour, 8, "s" if isinstance(part, Weld) else "o")
