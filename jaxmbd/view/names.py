"""Part names on a drawing, each placed where it covers least."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from jaxmbd.fe.checks import Dense

# Lengths are in points.
_FONT, _SAME_PLACE = 9, 8
_LETTER = np.array([5.8, 11])
_SIDES = np.array([(0, 1), (0, -1), (-1, 0), (1, 0), (-1, 1), (1, 1), (-1, -1), (1, -1)])
_GAPS = np.array([12, 18, 24])


class Names:
    """Each keeps to its side while that stays free, so that a film does not flicker."""

    def __init__(self, panel: Any, bodies: Collection[str]):
        self._panel, self._bodies, self._sides = panel, bodies, dict[str, int]()

    def written(self, anchors: Mapping[str, Dense], ink: Dense) -> Iterator[Any]:
        """The artists. `ink` holds points of the drawing, which are better left in view."""
        spots = dict(zip(anchors, self._on_page(np.array([*anchors.values()])), strict=True))
        ink, taken = self._on_page(ink), list[tuple[Dense, Dense]]()
        frame = self._panel.bbox.get_points() * 72 / self._panel.figure.dpi
        for names in self._groups(spots):
            first, half = names[0], _LETTER * (max(map(len, names)), len(names)) / 2
            is_body, ways = first in self._bodies, _SIDES / np.hypot(*_SIDES.T)[:, None]
            shifts = np.concatenate([_SIDES * half + gap * ways for gap in _GAPS])
            centres = spots[first] + shifts
            cost = np.repeat(_GAPS / 25, len(_SIDES))
            cost += (abs(centres[:, None] - ink) < half + 4).all(axis=2).any(axis=1)
            cost += 2 * ((centres - half < frame[0]) | (centres + half > frame[1])).any(axis=1)
            for other, other_half in taken:
                cost += 4 * (abs(centres - other) < half + other_half + 1).all(axis=1)
            cost[self._sides.get(first, 0 if is_body else 1)] -= 0.2
            self._sides[first] = side = int(cost.argmin())
            taken.append((centres[side], half))
            yield self._text(anchors[first], shifts[side], "\n".join(names), is_body)

    def _groups(self, spots: Mapping[str, Dense]) -> list[list[str]]:
        """Bodies in one place share a label, and so do connections."""
        groups: list[list[str]] = []
        for name, spot in spots.items():
            for group in groups:
                is_alike = (name in self._bodies) == (group[0] in self._bodies)
                if is_alike and np.linalg.norm(spot - spots[group[0]]) < _SAME_PLACE:
                    group.append(name)
                    break
            else:
                groups.append([name])
        return groups

    def _on_page(self, points: Dense) -> Dense:
        from mpl_toolkits.mplot3d.proj3d import proj_transform

        if points.shape[1] == 3:
            points = np.transpose(proj_transform(*points.T, self._panel.get_proj())[:2])
        return self._panel.transData.transform(points) * 72 / self._panel.figure.dpi

    def _text(self, point: Dense, shift: Dense, text: str, is_body: bool) -> Any:
        from matplotlib.patheffects import withStroke
        from matplotlib.transforms import offset_copy

        panel = self._panel
        return panel.text(
            *point,
            text,
            transform=offset_copy(panel.transData, panel.figure, shift[0], shift[1], "points"),
            ha="center",
            va="center",
            fontsize=_FONT,
            fontweight="bold" if is_body else "normal",
            path_effects=[withStroke(linewidth=2.5, foreground="white")],
            parse_math=False,
            in_layout=False,
            zorder=5,
        )
