"""A reduced model as seen from a frame that floats with it: the few numbers that a step needs.

The frame is the mean axes at the centre of mass, in which free modes have no momentum. So the
frame's translation is uncoupled, and its rotation is coupled only through the terms kept here.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh, null_space

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR, Space
from jaxmbd.fe.checks import Dense
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.fe.spans import Port, Span, freedoms, spans_to

# Without stiffening, a blade's frequency is 5 % low at this share of its own.
_SPIN_SHARE = 0.3
_NEGLIGIBLE = 1e-9  # of a term of order one. Exact zeros cost nothing in the native kernel.
_LEAST_IN_PLANE = 1e-3  # of the squared motion. An irregular mesh mixes the planes a little.
_SAME_EIGENVALUE = 1e-6
_KNOWN: weakref.WeakKeyDictionary[ReducedModel, dict[Space, "Floating"]] = (
    weakref.WeakKeyDictionary()
)


class Floating(NamedTuple):
    """Each modal coordinate is the root mean square displacement of its mode, in metres.

    With spin ``w`` and modal coordinates ``q``, twice the kinetic energy of all but translation
    is ``w . J w + 2 w . (q . coriolis q') + mass q' . q'``, in which
    ``J = inertia + slope q + q . curvature q``. Only the space's own axes of rotation are kept.
    """

    mass: float
    centre: Dense
    inertia: Dense
    rates: Dense  # of the modes, in rad/s
    shapes: Dense  # the modes in the reduced coordinates
    markers: dict[str, Dense]  # the shift and the turn of each, for a unit of each mode
    spans: dict[str, list[Span]]  # on the way to each marker
    slope: Dense
    curvature: Dense
    coriolis: Dense
    spin_limit: float  # in rad/s


def floating(reduced: ReducedModel, space: Space) -> Floating:
    known = _KNOWN.setdefault(reduced, {})
    if space not in known:
        known[space] = _floating(reduced, space)
    return known[space]


def _floating(reduced: ReducedModel, space: Space) -> Floating:
    _check_free(reduced)
    about_origin = reduced.rigid_motion.T @ reduced.mass @ reduced.rigid_motion
    mass = float(np.trace(about_origin[:3, :3]) / 3)
    if abs(about_origin[:3, :3] - mass * np.eye(3)).max() > 1e-4 * mass:
        raise ModelError(
            f"The reduced model's mass along x, y and z is {np.diag(about_origin)[:3]} kg, but a "
            "free body has one mass. The mass matrix may be cut short."
        )
    centre = about_origin[[1, 2, 0], [5, 3, 4]] / mass
    turns = reduced.rigid_motion @ np.r_[np.cross(centre, np.eye(3)).T, np.eye(3)]
    inertia = turns.T @ reduced.mass @ turns
    reach = np.sqrt(np.trace(inertia) / (2 * mass))
    levers = np.tile(np.repeat([1.0, reach], 3), len(reduced.interfaces))[:, None]

    values, shapes = reduced.elastic_modes
    shapes, ports = np.sqrt(mass) * shapes, levers * reduced.interface_motion
    slope = turns.T @ reduced.turning
    slope = (slope + slope.swapaxes(0, 1)) / (mass * reach)
    if space == PLANAR:
        is_in_plane = np.tile([True, True, False, False, False, True], len(reduced.interfaces))
        drivers = np.r_[ports[is_in_plane], slope[2, 2:]], np.r_[ports[~is_in_plane], slope[2, :2]]
        values, shapes = _in_plane(values, shapes, *drivers)

    axes = list(space.rotations)
    pairs = np.ix_(axes, axes)
    curvature = shapes.T @ reduced.double_turning[pairs] @ shapes / mass
    coriolis = shapes.T @ reduced.turning[axes] @ shapes / mass
    motions = (_tidy(ports @ shapes) / levers).reshape(len(reduced.interfaces), 6, len(values))
    rigid = (reduced.interface_motion @ np.c_[reduced.rigid_motion[:, :3], turns]).reshape(-1, 6, 6)
    rows = zip(reduced.interfaces.items(), rigid, motions, strict=True)
    markers = {name: Port(interface.at - centre, *own) for (name, interface), *own in rows}
    return Floating(
        mass,
        reach * _tidy(centre / reach),
        mass * reach**2 * _tidy(inertia / (mass * reach**2))[pairs],
        np.sqrt(values),
        shapes,
        dict(zip(reduced.interfaces, motions, strict=True)),
        spans_to(markers, np.sqrt(values), space),
        mass * reach * _tidy(slope[pairs] @ shapes),
        mass * _tidy((curvature + curvature.swapaxes(0, 1)) / 2),
        mass * _tidy((coriolis.swapaxes(1, 2) - coriolis) / 2),
        _SPIN_SHARE * _lowest_rate_when_clamped(reduced, space, values, shapes),
    )


def _check_free(reduced: ReducedModel) -> None:
    if reduced.grounded:
        raise ModelError(
            "The reduced model's structure is grounded, and a body must be free. "
            "Export it without supports, and hold it with a joint."
        )
    values, noise = reduced.elastic_modes.eigenvalues, abs(reduced.rigid_modes.eigenvalues).max()
    if len(values) and values[0] <= max(10 * noise, 1e-15 * values[-1]):
        raise ModelError(
            "The reduced model has a seventh rigid mode, so some part moves without strain. "
            "Look for a hinge in the mesh, or for matrices that were exported with too few digits."
        )


def _in_plane(values: Dense, shapes: Dense, inside: Dense, outside: Dense) -> tuple[Dense, Dense]:
    """The modes that loads in the plane can excite. `inside` and `outside` measure motions."""
    shapes = shapes.copy()
    gaps = np.flatnonzero(np.diff(values) > _SAME_EIGENVALUE * values[1:]) + 1
    for twins in np.split(np.arange(len(values)), gaps):
        if len(twins) > 1:  # a round bar's two bending modes come in any two directions
            shapes[:, twins] = shapes[:, twins] @ np.linalg.svd(inside @ shapes[:, twins])[2].T
    within, without = (np.sum((rows @ shapes) ** 2, axis=0) for rows in (inside, outside))
    is_kept = within > _LEAST_IN_PLANE * without + _NEGLIGIBLE
    return values[is_kept], shapes[:, is_kept]


def _lowest_rate_when_clamped(
    reduced: ReducedModel, space: Space, values: Dense, shapes: Dense
) -> float:
    """At whichever one interface makes it lowest."""
    own = freedoms(space)
    basis = np.c_[reduced.rigid_motion[:, own], shapes]
    mass, springs = basis.T @ reduced.mass @ basis, np.diag(shapes.T @ reduced.stiffness @ shapes)
    lowest = [np.inf, *values[:1]]
    for rows in (reduced.interface_motion @ basis).reshape(-1, 6, basis.shape[1])[:, own]:
        if len(values) and not null_space(rows[:, : len(own)]).size:
            held = np.r_[-np.linalg.solve(*np.hsplit(rows, [len(own)])), np.eye(len(values))]
            lowest.append(1 / eigvalsh(held.T @ mass @ held, np.diag(springs))[-1])
    return float(np.sqrt(min(lowest)))


def _tidy(terms: Any) -> Dense:
    return np.where(abs(terms) > _NEGLIGIBLE, terms, 0.0)
