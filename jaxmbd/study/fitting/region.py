"""Where the search may go: within the bounds, and within the limits of the model's own laws."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxmbd.core.errors import ModelError
from jaxmbd.study.fitting.parameters import Parameters, Setup

_MARGIN = 1e-9
_NEAR = 1e-3  # strides from a wall that count as on it


class Region(NamedTuple):
    """A box, cut by the walls ``normals @ coordinates <= distances``."""

    lower: np.ndarray
    upper: np.ndarray
    normals: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, setup: Setup, parameters: Parameters) -> "Region":
        """The limits are found by probing the model's checks, so a user's own law's count too.

        One between two fitted values, such as kinetic below static, is a wall on their ratio.
        """
        changed, count = parameters.by_path(parameters.guess), len(parameters)

        def holds(point: np.ndarray) -> np.ndarray:
            found = parameters.applied(setup, point).checks(changed)
            return np.array([check.requirement.holds for check in found], bool)

        for check in parameters.applied(setup, np.zeros(count)).checks(changed):
            if not check.requirement.holds:
                raise ModelError(f"With the bounds and ties applied, {check.complaint}")
        box, walls = np.array([parameters.lower, parameters.upper]), []
        limited = [
            number
            for number, label in enumerate(parameters.labels)
            if setup.declaration(label.partition("[")[0] if label[-1] == "]" else label)
        ]
        axes = np.zeros((len(limited), count))
        axes[np.arange(len(limited)), limited] = 1
        for number, axis in zip(limited, axes, strict=True):
            for side, end in enumerate(box[:, number].copy()):
                for rule in np.flatnonzero(~holds(end * axis)):
                    inside, outside = 0.0, end
                    while abs(outside - inside) > _MARGIN:
                        middle = (inside + outside) / 2
                        is_inside = holds(middle * axis)[rule]
                        inside, outside = (middle, outside) if is_inside else (inside, middle)
                    normal = parameters.strides * sum(
                        sign * other
                        for other in axes
                        for sign in (-1, 1)
                        if not holds(inside * axis + sign * 1e-6 * other)[rule]
                    )
                    if np.count_nonzero(normal) == 1:
                        box[side, number] = min(inside, box[side, number], key=abs)
                    elif np.count_nonzero(normal) == 2:
                        walls.append([*normal, normal[number] * inside - _MARGIN])
        table = np.reshape(walls, (-1, count + 1))
        return cls(box[0], box[1], table[:, :-1], table[:, -1])

    def contains(self, points: np.ndarray) -> np.ndarray:
        is_boxed = ((self.lower <= points) & (points <= self.upper)).all(axis=-1)
        return is_boxed & (points @ self.normals.T <= self.distances).all(axis=-1)

    def nearest(self, point: np.ndarray, metric: np.ndarray | None = None) -> np.ndarray:
        """The nearest point inside, by Lawson and Hanson's least-distance method."""
        boxed = np.clip(point, self.lower, self.upper)
        if self.contains(point) or (metric is None and self.contains(boxed)):
            return boxed
        identity = np.eye(len(point))
        curvatures, axes = np.linalg.eigh(identity if metric is None else metric)
        stretch = axes / np.sqrt(np.maximum(curvatures / curvatures.max(), 1e-14))
        normals = np.concatenate([-identity, identity, self.normals])
        excess = normals @ point - np.concatenate([-self.lower, self.upper, self.distances])
        rows = np.column_stack([-normals @ stretch, excess])
        rows /= np.linalg.norm(rows[:, :-1], axis=1, keepdims=True)
        rows[:, -1] /= (scale := rows[:, -1].max())
        goal = np.eye(len(point) + 1)[-1]
        remainder = rows.T @ scipy.optimize.nnls(rows.T, goal)[0] - goal
        moved = point - scale * stretch @ remainder[:-1] / remainder[-1]
        return np.clip(moved, self.lower, self.upper)

    def touches(self, point: np.ndarray) -> np.ndarray:
        """For each coordinate, whether it is on a bound or a wall."""
        is_on_wall = self.normals @ point > self.distances - _NEAR
        is_on_box = (point < self.lower + _NEAR) | (point > self.upper - _NEAR)
        return is_on_box | self.normals[is_on_wall].any(axis=0)
