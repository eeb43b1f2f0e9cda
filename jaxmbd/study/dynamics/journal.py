"""The path of a journal's centre in its bore."""

import dataclasses
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.printing import fields_table
from jaxmbd.parts.clearance import ClearanceRevolute
from jaxmbd.solve.run import Run
from jaxmbd.view import dynamics as view

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class JournalOrbit:
    """In metres. Beyond `clearance` from the centre, the surfaces touch.

    Attributes:
        points: One row for each output time.
        in_contact: For each of those.
        touch_downs: Where each impact began, however brief. They are placed between the points.
    """

    points: np.ndarray
    in_contact: np.ndarray
    touch_downs: np.ndarray
    clearance: float

    __repr__ = fields_table

    def plot(self) -> "Figure":
        return view.journal(self.points, self.in_contact, self.touch_downs, self.clearance)


def journal_orbit(
    run: Run, joint: str, *, frame: Literal["bore", "journal"] = "bore"
) -> JournalOrbit:
    """The eccentricity of a `ClearanceRevolute`, in the axes of its bore or of its journal."""
    if not isinstance(part := run.model[joint], ClearanceRevolute):
        raise ModelError(f"An orbit needs a ClearanceRevolute, but {joint} is not one.")
    if frame not in ("bore", "journal"):
        raise ModelError(f"frame must be 'bore' or 'journal', not {frame!r}.")
    impacts, clearance = run.impacts(joint), float(part.radial_clearance)
    table = run.to_pandas(*(f"{joint}.{name}" for name in ("ex", "ey", "angle", "penetration")))
    across, up, angle, depth = table.to_numpy().T
    centres = (across + 1j * up) * np.exp(-1j * angle * (frame == "journal"))
    landings = clearance * np.exp(1j * np.angle(np.interp(impacts.time, table.index, centres)))
    points, touch_downs = (np.column_stack([z.real, z.imag]) for z in (centres, landings))
    return JournalOrbit(points, depth > 0, touch_downs, clearance)
