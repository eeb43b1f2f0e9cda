"""The nodes, node sets and cells of an Abaqus or CalculiX input deck.

Matrices refer to node numbers, which meshio drops. It also refuses elements that it does not
know, and here those only go undrawn.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.readers.tables import Source, indices, number_table, reading

_MAX_INCLUDES = 100
_CELLS = {
    "C3D4": ("tetra", 4),
    "C3D10": ("tetra10", 10),
    "C3D5": ("pyramid", 5),
    "C3D6": ("wedge", 6),
    "C3D15": ("wedge15", 15),
    "C3D8": ("hexahedron", 8),
    "C3D20": ("hexahedron20", 20),
    "S3": ("triangle", 3),
    "S4": ("quad", 4),
    "S6": ("triangle6", 6),
    "S8": ("quad8", 8),
    "B31": ("line", 2),
    "B33": ("line", 2),
}
_INCLUDE = re.compile(r'^[ \t]*\*INCLUDE\s*,\s*INPUT\s*=\s*"?([^"\n]+)"?.*', re.I | re.M)


def read_deck(path: Source) -> Mesh:
    nodes, cells, sets = [], dict[str, list[Dense]](), dict[str, Dense]()
    with reading(path) as text:
        for keyword, options, body in _cards(_with_includes(text, Path(path).parent)):
            if keyword in ("SYSTEM", "TRANSFORM") or (
                keyword == "NODE" and options.get("SYSTEM", "R") != "R"
            ):
                raise ModelError(f"*{keyword} sets local axes. Export the model in global axes.")
            if keyword == "NODE":
                nodes.append(number_table(body, 4, 7)[:, :4])
                members = indices(nodes[-1][:, 0], "node number")
            elif keyword == "NSET":
                members = _members(_words(body), "GENERATE" in options, sets)
            elif keyword == "ELEMENT" and (cell := _cell(options.get("TYPE", ""))):
                cells.setdefault(cell[0], []).append(_connectivity(_words(body), cell[1]))
            if keyword in ("NODE", "NSET") and (name := options.get("NSET")):
                name = next((known for known in sets if known.upper() == name.upper()), name)
                sets[name] = np.union1d(sets.get(name, members), members)
        if not nodes:
            raise ModelError("it has no *NODE card.")
        table = np.concatenate(nodes)
        numbers, firsts, counts = np.unique(table[:, 0], return_index=True, return_counts=True)
        if counts.max() > 1:
            raise ModelError(
                f"node {numbers[counts.argmax()]:.0f} is defined twice. If the model has several "
                "parts, write the deck without parts and assemblies."
            )
        bare = Mesh(table[firsts, 1:], numbers=numbers.astype(np.int64))
        return Mesh(
            bare.nodes,
            {kind: bare.indices(np.concatenate(rows)) for kind, rows in cells.items()},
            {name: bare.indices(members) for name, members in sets.items()},
            bare.numbers,
        )


def _with_includes(text: str, folder: Path) -> str:
    for _ in range(_MAX_INCLUDES):
        if not (match := _INCLUDE.search(text)):
            return text
        if not os.path.isfile(path := folder / match[1].strip()):
            raise ModelError(f"it includes {path}, which is not a file.")
        with reading(path) as included:
            text = text[: match.start()] + included + text[match.end() :]
    raise ModelError(f"it includes more than {_MAX_INCLUDES} files, or one includes itself.")


def _cards(text: str) -> Iterator[tuple[str, dict[str, str], str]]:
    """Each keyword with its options and its data lines."""
    text = re.sub(r"^[ \t]*\*\*.*", "", text, flags=re.M)
    for card in re.split(r"^[ \t]*\*", text, flags=re.M)[1:]:
        line, _, body = card.partition("\n")
        keyword, *options = (word.partition("=") for word in line.split(","))
        values = {key.strip().upper(): value.strip().strip('"') for key, _, value in options}
        yield keyword[0].strip().upper(), values, body


def _words(body: str) -> list[str]:
    return body.replace(",", " ").split()


def _members(words: list[str], is_range: bool, sets: dict[str, Dense]) -> Dense:
    known = {name.upper(): members for name, members in sets.items()}
    if wrong := [w for w in words if not w.isdecimal() and (is_range or w.upper() not in known)]:
        raise ModelError(f"an *NSET has {wrong[0]!r}, which is no node number or earlier set.")
    numbers = [int(word) for word in words if word.isdecimal()]
    if not is_range:
        return np.concatenate(
            [np.array(numbers, int), *(known[w.upper()] for w in words if not w.isdecimal())]
        )
    numbers += [1] * (len(numbers) == 2)
    if not numbers or len(numbers) % 3 or 0 in numbers or max(numbers) > 10**9:
        raise ModelError("an *NSET with GENERATE needs a first node, a last one and a step.")
    return np.concatenate([np.arange(a, b + 1, by) for a, b, by in np.reshape(numbers, (-1, 3))])


def _cell(element: str) -> tuple[str, int] | None:
    return _CELLS.get(re.sub(r"(?<=\d)[A-Z]+5?$", "", element.upper()))


def _connectivity(words: list[str], count: int) -> Dense:
    try:
        return np.array(words, np.int64).reshape(-1, count + 1)[:, 1:]
    except (ValueError, OverflowError):
        raise ModelError("an *ELEMENT card is cut short, or holds more than numbers.") from None
