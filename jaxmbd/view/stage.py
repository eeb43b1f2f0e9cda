"""The panel that shows a whole mechanism, in the plane or in space."""

from collections import defaultdict
from typing import Any

import numpy as np

from jaxmbd.core.frames import PLANAR
from jaxmbd.fe.checks import Dense
from jaxmbd.system.model import Model
from jaxmbd.view.names import Names
from jaxmbd.view.poses import Poses
from jaxmbd.view.shapes import Shape, shapes_of

MOST_NAMED = 30  # parts; more names than that would hide the model
_MOST_SYMBOLS = 100


class Stage:
    """Its limits hold every instant, and `show` paints one."""

    def __init__(self, figure: Any, place: Any, model: Model, poses: Poses, magnify: float):
        self._is_planar, self._dimensions = model.space == PLANAR, len(model.space.translations)
        shapes, anchors = shapes_of(model, poses, magnify)
        self._shapes, self._painted = _merged(shapes), list[Any]()
        self._anchors = anchors if len(anchors) <= MOST_NAMED else {}

        points = np.concatenate([shape.points.reshape(-1, 3) for shape in self._shapes])
        low, high = points.min(axis=0), points.max(axis=0)
        size = float((high - low).max())
        half = np.maximum((high - low) / 2 + 0.11 * size, 0.25 * size)
        if self._is_planar:
            half[0] = max(half[0], 1.2 * half[1])  # room for names beside a tall mechanism
        options = {} if self._is_planar else {"projection": "3d", "computed_zorder": False}
        self.panel = figure.add_subplot(place, **options)
        middles = (low + high) / 2
        for axis, middle, reach in zip("xyz"[: self._dimensions], middles, half, strict=False):
            self.panel.set(**{f"{axis}label": f"{axis} (m)"})
            self.panel.set(**{f"{axis}lim": (middle - reach, middle + reach)})
        self.panel.locator_params(nbins=6 if self._is_planar else 4)
        if self._is_planar:
            self.panel.set_aspect("equal")
        else:
            self.panel.set_box_aspect(half, zoom=0.9)
        self._key, self._names = self._colour_key(figure, magnify), Names(self.panel, model.bodies)

    def show(self, index: int) -> None:
        for artist in self._painted:
            artist.remove()
        self._painted = [self._paint(shape, index) for shape in self._shapes]
        if anchors := {n: at[index, : self._dimensions] for n, at in self._anchors.items()}:
            self._painted += self._names.written(anchors, self._ink(index))

    def _colour_key(self, figure: Any, magnify: float) -> Any:
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import Normalize

        peaks = [1e6 * shape.shades.max() for shape in self._shapes if shape.shades is not None]
        if not peaks:
            return None
        key = ScalarMappable(Normalize(0, max(peaks)), "viridis")
        note = "" if magnify == 1 else f", drawn {magnify:g} times larger"
        bar = {"location": "bottom", "shrink": 0.6, "aspect": 35, "pad": 0.03}
        figure.colorbar(key, ax=self.panel, label=f"deformation (µm){note}", **bar)
        return key

    def _paint(self, shape: Shape, index: int) -> Any:
        from matplotlib.collections import LineCollection, PolyCollection
        from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

        cells, colour = shape.points[index][shape.cells], shape.colour
        if shape.shades is not None:
            colour = self._key.to_rgba(1e6 * shape.shades[index][shape.cells].mean(axis=1))
        cells = cells[..., : self._dimensions]
        if cells.shape[1] == 1:
            style = {"s": shape.width**2, "marker": shape.symbol, "facecolor": colour}
            style |= {"edgecolor": "0.15", "zorder": 1 if shape.symbol == "^" else 4}
            style |= {} if self._is_planar else {"depthshade": False}
            return self.panel.scatter(*cells[:, 0].T, **style)
        kind: Any
        if cells.shape[1] == 2:
            kind = LineCollection if self._is_planar else Line3DCollection
            artist = kind(cells, colors=colour, linewidths=shape.width, capstyle="round", zorder=2)
        else:
            kind = PolyCollection if self._is_planar else Poly3DCollection
            edge = min(1, 3 / np.sqrt(len(cells)))  # or a fine mesh would be all edges
            artist = kind(cells, facecolors=colour, edgecolors="0.2", linewidths=edge, zorder=2)
        return self.panel.add_collection(artist, autolim=False)

    def _ink(self, index: int) -> Dense:
        """Points along the edges of each cell, of a fine mesh only some."""
        shares, found = np.linspace(0, 1, 25)[:, None, None, None], []
        for shape in self._shapes:
            corners = shape.points[index][shape.cells[:: 1 + len(shape.cells) // 50]]
            found.append(corners + shares * (np.roll(corners, 1, axis=1) - corners))
        return np.concatenate(found, axis=None).reshape(-1, 3)[:, : self._dimensions]


def _merged(shapes: list[Shape]) -> list[Shape]:
    """Those of one style as one, so that a long chain is a few artists. Crowded symbols go."""
    alike = defaultdict(list)
    for number, shape in enumerate(shapes):
        style = shape.cells.shape[1], shape.colour, round(shape.width), shape.symbol
        alike[style if shape.shades is None else number].append(shape)
    merged = []
    for group in alike.values():
        if len(group) > _MOST_SYMBOLS and group[0].cells.shape[1] == 1:
            continue
        starts = np.cumsum([0, *(shape.points.shape[1] for shape in group)])
        cells = [shape.cells + start for shape, start in zip(group, starts, strict=False)]
        points = np.concatenate([shape.points for shape in group], axis=1)
        merged.append(group[0]._replace(points=points, cells=np.concatenate(cells)))
    return merged
