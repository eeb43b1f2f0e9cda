"""From a structure to a reduced model."""

import dataclasses
from typing import Any, Literal

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import whole
from jaxmbd.fe.eigen import MAX_MODES, free_modes
from jaxmbd.fe.interfaces import Tied, attach
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.fe.residuals import RESIDUAL, residual_shapes
from jaxmbd.fe.structure import DIRECTIONS, NO_NODE, Structure
from jaxmbd.fe.substructure import MAX_INTERFACE_COORDINATES, Substructure
from jaxmbd.fe.truncation import Criteria, highest_excitation, truncate

_USUAL_CRITERIA = Criteria()


def craig_bampton(
    structure: Structure,
    interfaces: Any,
    modes: int | Literal["auto"] = "auto",
    *,
    excitation: float | None = None,
    contact_time: float | None = None,
    criteria: Criteria = _USUAL_CRITERIA,
) -> ReducedModel:
    """Keep the interfaces' coordinates, and the lowest modes with the interfaces held.

    Args:
        interfaces: By name: node indices, a set's name, or an `Interface`. A list of set names
            also serves. They are rigid unless an `Interface` says otherwise.
        modes: How many fixed-interface modes, or ``"auto"`` for the fewest that meet `criteria`.
        excitation: The highest frequency of the loads, in Hz.
        contact_time: The duration of the shortest impact, in seconds. With this or `excitation`,
            the result has a `truncation` report.
    """
    attachments = attach(structure, interfaces)
    if not attachments:
        raise ModelError("Craig-Bampton needs an interface. Without any, use normal_modes.")
    if not isinstance(criteria, Criteria):
        raise ModelError(
            f"criteria must be a Criteria, such as Criteria(coverage=3), not {criteria!r}."
        )
    count = None if isinstance(modes, str) and modes == "auto" else _mode_count(modes)
    highest = highest_excitation(excitation, contact_time)
    if count is None and highest is None:
        raise ModelError(
            'modes="auto" needs excitation= in Hz or contact_time= in seconds. '
            "Or give a number of modes."
        )
    held = Substructure(structure, attachments)
    if highest is None:
        kept, report = held.modes(count or 0), None
    else:
        kept, report = truncate(held, count, highest, criteria)
    found = len(kept.eigenvalues)
    _check_enough(found, count or 0)
    reduced = ReducedModel.projected(
        structure,
        attachments,
        np.c_[held.constraint_modes, kept.shapes],
        [*held.labels, *_numbered("mode", found)],
        np.r_[held.coordinates(structure.rigid_motion), np.zeros((found, 6))],
    )
    return dataclasses.replace(reduced, excitation=highest, truncation=report)


def normal_modes(structure: Structure, interfaces: Any = (), *, modes: int) -> ReducedModel:
    """Keep the rigid motion and the lowest elastic `modes`, with the interfaces free.

    Such modes carry no load at an interface. So up to six residual shapes for each interface
    follow them, which make its statics exact.
    """
    attachments, count = attach(structure, interfaces), _mode_count(modes)
    tied = Tied.of(structure, attachments)
    rigid_count = tied.rigid_motion.shape[1]
    if not rigid_count + count:
        raise ModelError("A grounded structure needs at least one mode.")
    shapes = free_modes(tied.stiffness, tied.mass, tied.places, rigid_count + count).shapes
    _check_enough(shapes.shape[1] - rigid_count, count)
    modal = shapes[:, rigid_count:]
    residual = residual_shapes(tied, modal)
    elastic = tied.expansion @ np.c_[modal, residual]
    labels = [
        *DIRECTIONS[:rigid_count],
        *_numbered("mode", count),
        *_numbered(RESIDUAL, residual.shape[1]),
    ]
    return ReducedModel.projected(
        structure,
        attachments,
        np.c_[structure.rigid_motion[:, :rigid_count], elastic],
        labels,
        np.eye(len(labels), 6),
    )


def superelement(structure: Structure, interfaces: Any) -> ReducedModel:
    """Accept matrices that are already reduced, with every coordinate as it is.

    `interfaces` name the nodes that become markers. Nothing ties them together.
    """
    attachments = [
        a._replace(interface=dataclasses.replace(a.interface, kind="nodes"))
        for a in attach(structure, interfaces)
    ]
    if (size := len(structure.dofs)) > MAX_INTERFACE_COORDINATES:
        raise ModelError(
            f"A superelement may have {MAX_INTERFACE_COORDINATES} coordinates, and this has "
            f"{size}. Reduce it with craig_bampton."
        )
    owners = {node: a.name for a in attachments for node in a.interface.nodes}
    modal = iter(_numbered("mode", size))
    labels = [
        next(modal) if node == NO_NODE else f"{owners.get(node, 'node')}.{node}.{DIRECTIONS[d]}"
        for node, d in structure.dofs
    ]
    return ReducedModel.projected(
        structure, attachments, np.eye(size), labels, structure.rigid_motion
    )


def _mode_count(modes: Any) -> int:
    if (count := whole(modes, "modes")) > MAX_MODES:
        raise ModelError(f"modes is {count}, and the limit is {MAX_MODES}.")
    return count


def _check_enough(found: int, wanted: int) -> None:
    if found < wanted:
        raise ModelError(f"modes is {wanted}, but the structure has only {found} such modes.")


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number + 1}" for number in range(count)]
