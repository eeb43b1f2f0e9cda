"""Loose joints with their play magnified, in the axes of the bore or the guide."""

from typing import Any

import numpy as np

from jaxmbd.fe.checks import Dense
from jaxmbd.parts.clearance import (
    ClearanceCylindrical,
    ClearancePrismatic,
    ClearanceRevolute,
    ClearanceSpherical,
)
from jaxmbd.view.poses import Poses

HAVE_CLOSEUPS = (ClearanceRevolute, ClearanceSpherical, ClearanceCylindrical, ClearancePrismatic)
FLYING, TOUCHING = "#8fb8de", "#e8776b"

_GAP = 0.3  # the drawn clearance, where the bore's radius is 1
_RING = np.stack([np.cos(_TURN := np.linspace(0, 2 * np.pi, 91)), np.sin(_TURN)], axis=1)
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


class Closeup:
    """One panel, which `show` moves to any instant."""

    def __init__(self, panel: Any, name: str, joint: Any, poses: Poses):
        base, follower = joint.ends()
        shift = ((poses.origins[follower] - poses.origins[base])[:, None] @ poses.axes[base])[:, 0]
        turn = poses.axes[base].mT @ poses.axes[follower]
        shaped = _slider if isinstance(joint, ClearancePrismatic) else _journal
        hollow, self._outlines, self._is_touching = shaped(joint, shift, turn)
        panel.fill(*hollow.T, facecolor="white", edgecolor="0.2")
        self._patches = [
            panel.fill(*outline.T, edgecolor="0.2", alpha=0.85)[0] for outline in self._outlines[0]
        ]
        (self._centre,) = panel.plot([], [], "k+")
        panel.set(aspect="equal", xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), xticks=[], yticks=[])
        panel.set_facecolor("0.85")
        title = f"{name}\n{1e6 * float(joint.play()):g} µm play, magnified"
        panel.set_title(title, fontsize=9, parse_math=False)

    def show(self, index: int) -> None:
        states = zip(self._patches, self._outlines[index], self._is_touching[index], strict=True)
        for patch, outline, is_touching in states:
            patch.set(xy=outline, facecolor=TOUCHING if is_touching else FLYING)
        self._centre.set_data(*self._outlines[index].mean(axis=1).T)


def _journal(joint: Any, shift: Dense, turn: Dense) -> tuple[Dense, Dense, Dense]:
    """The hollow; and at each instant the outlines of what moves in it, and which touch."""
    centres = shift[:, None]
    if isinstance(joint, ClearanceCylindrical):
        pin = turn[:, None, :, 2] / turn[:, None, 2:, 2]
        ends = np.array([[-0.5], [0.5]]) * float(joint.length)
        centres = centres + (ends - centres[..., 2:]) * pin
    centres = centres / float(joint.radial_clearance)
    radial = centres if isinstance(joint, ClearanceSpherical) else centres[..., :2]
    distance = np.linalg.norm(radial, axis=-1)
    outlines = _within_view(centres[..., None, :2], distance) + (1 - _GAP) * _RING
    return _RING, outlines, distance >= 1


def _slider(joint: Any, shift: Dense, turn: Dense) -> tuple[Dense, Dense, Dense]:
    lifts = shift[:, 1:2] + turn[:, 1, :1] * _CORNERS[:, 0] * float(joint.length) / 2
    lifts = lifts[:, None] / float(joint.clearance)
    distance = abs(lifts).max(axis=-1)
    outlines = _CORNERS * (0.9, 0.45) + _within_view(lifts[..., None] * (0, 1), distance)
    return _CORNERS * (2, 0.45 + _GAP), outlines, distance >= 1


def _within_view(shifts: Dense, distance: Dense) -> Dense:
    """From clearances to the panel's units. A soft contact may sink in by many clearances."""
    return _GAP * shifts / np.maximum(distance / 1.5, 1)[..., None, None]
