"""The syntax of an Adams dataset."""

from collections import Counter
from typing import Any

import numpy as np

from jaxmbd.export.text import comment_lines

_COLUMNS = 80


def number(value: Any) -> str:
    """With every digit that tells one float64 from the next."""
    return repr(float(value) + 0.0).upper() if isinstance(value, float) else str(value)


class Dataset:
    """Statements in SI units, numbered in the order that they are added."""

    def __init__(self, title: str, first_id: int = 1):
        self._lines, self._first_id = [title], first_id
        self._counts: Counter[str] = Counter()
        self.setting("UNITS", force="NEWTON", mass="KILOGRAM", length="METER", time="SECOND")

    def next_id(self, kind: str) -> int:
        return self._first_id + self._counts[kind]

    def comment(self, text: str) -> None:
        self._lines += ["!", *comment_lines("!", text)]

    def add(self, kind: str, *flags: str, **arguments: Any) -> int:
        """A statement with the next id of its kind, which is returned."""
        own_id = self.next_id(kind)
        self._counts[kind] += 1
        self.setting(kind, str(own_id), *flags, **arguments)
        return own_id

    def setting(
        self, kind: str, *flags: str, function: str = "", routine: str = "", **arguments: Any
    ) -> None:
        """A statement without an id."""
        items = [*flags]
        for key, values in arguments.items():
            first, *rest = map(number, np.ravel(values).tolist())
            items += [f"{key.upper()} = {first}", *rest]
        self._lines.append(f"{kind}/{items[0]}")
        for item in items[1:]:
            if len(self._lines[-1]) + len(item) + 2 > _COLUMNS:
                self._lines.append("")  # a leading comma continues the statement
            self._lines[-1] += f", {item}"
        if function:
            self._lines.append(f", FUNCTION = {function}" + "\\" * bool(routine))
        if routine:
            self._lines.append(f", ROUTINE = {routine}")

    def text(self) -> str:
        return "\n".join([*self._lines, "END", ""])
