"""A reference centreline, and how far a discrete rod is from it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from jaxmbd.core.errors import ModelError
from jaxmbd.reference.bending import Floats


@dataclass(frozen=True, eq=False)
class CantileverShape:
    """A bent cantilever that is clamped at the origin and lay along x. Lengths are in metres."""

    theory: str
    length: float
    disagreement: float  # the largest distance between the solutions that were compared
    boundary_residual: float  # the largest of theirs, without dimension
    _direction: Floats = field(repr=False)  # of the load
    _curve: Callable[[Floats], Floats] = field(repr=False)  # x and w, all in rod lengths

    @property
    def tip(self) -> Floats:
        """The position of the loaded end."""
        return self.centreline(self.length)

    def centreline(self, arc_length: ArrayLike) -> Floats:
        """Positions at distances from the clamp along the unloaded rod, with coordinates last."""
        arc = finite_numbers("arc_length", arc_length) / self.length
        if np.any(np.abs(arc - 0.5) > 0.5 + 1e-12):
            raise ModelError(f"arc_length must lie between 0 and the length, {self.length:g} m.")
        axes = np.array([np.eye(len(self._direction))[0], self._direction])
        points = self.length * self._curve(arc.ravel()).T @ axes
        return points.reshape(*arc.shape, len(self._direction))

    def tip_error(self, nodes: ArrayLike) -> float:
        """The distance from the last node to the tip, as a fraction of the tip's displacement."""
        last, tip = self._matching(nodes)[-1], _in_space(self.tip)
        displacement = np.linalg.norm(tip - [self.length, 0, 0])
        if displacement == 0:
            raise ModelError("The tip error is relative to the tip's displacement, which is zero.")
        return float(np.linalg.norm(last - tip) / displacement)

    def centreline_rms(self, nodes: ArrayLike) -> float:
        """The root-mean-square distance from the polygon through `nodes`, at equal arc length.

        The nodes are evenly spaced at rest, from the clamp to the tip. Nothing is realigned.
        """
        corners = self._matching(nodes)
        # Several samples to an edge, since the polygon cuts the curve short between its corners.
        samples = np.linspace(0, 1, max(2001, 4 * len(corners) - 3))
        spacing = np.linspace(0, 1, len(corners))
        polygon = np.column_stack([np.interp(samples, spacing, column) for column in corners.T])
        gap = polygon - _in_space(self.centreline(self.length * samples))
        return float(np.sqrt(np.trapezoid(np.sum(gap**2, axis=1), samples)))

    def _matching(self, nodes: ArrayLike) -> Floats:
        points = finite_numbers("nodes", nodes)
        if points.ndim != 2 or len(points) < 2 or points.shape[1] not in (2, 3):
            raise ModelError(
                f"nodes has shape {points.shape}. It must be (n, 2) or (n, 3), with n at least 2."
            )
        if points.shape[1] == 2 and _in_space(self._direction)[2] != 0:
            raise ModelError("nodes has no z column, but the force has a z component.")
        return _in_space(points)


def finite_numbers(name: str, value: ArrayLike) -> Floats:
    try:
        numbers = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be made of plain numbers, not {value!r}.") from None
    if not np.isfinite(numbers).all():
        raise ModelError(f"{name} is not finite.")
    return numbers


def _in_space(points: Floats) -> Floats:
    return points @ np.eye(points.shape[-1], 3)
