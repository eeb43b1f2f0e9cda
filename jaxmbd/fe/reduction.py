"""From a structure to a reduced model."""

import dataclasses
from typing import Any, Literal

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import whole
from jaxmbd.fe.eigen import MAX_MODES, free_modes
from jaxmbd.fe.interfaces import Tied, attach
from jaxmbd.fe.reduced import ReducedModel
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
        [*held.labels, *_mode_labels(found)],
        np.r_[held.coordinates(structure.rigid_motion), np.zeros((found, 6))],
    )
    return dataclasses.replace(reduced, excitation=highest, truncation=report)


def normal_modes(structure: Structure, interfaces: Any = (), *, modes: int) -> ReducedModel:
    """Keep the rigid motion and the lowest elastic `modes`, with the interfaces free.

    Such modes carry no load at an interface, so they converge slowly where a joint does.
    """
    attachments, count = attach(structure, interfaces), _mode_count(modes)
    tied, rigid_count = Tied.of(structure, attachments), 0 if structure.grounded else 6
    if not rigid_count + count:
        raise ModelError("A grounded structure needs at least one mode.")
    shapes = free_modes(tied.stiffness, tied.mass, tied.places, rigid_count + count).shapes
    _check_enough(shapes.shape[1] - rigid_count, count)
    return ReducedModel.projected(
        structure,
        attachments,
        np.c_[structure.rigid_motion[:, :rigid_count], tied.expansion @ shapes[:, rigid_count:]],
        [*DIRECTIONS[:rigid_count], *_mode_labels(count)],
        np.eye(rigid_count + count, 6),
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
    modal = iter(_mode_labels(size))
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


def _mode_labels(count: int) -> list[str]:
    return [f"mode{number + 1}" for number in range(count)]
