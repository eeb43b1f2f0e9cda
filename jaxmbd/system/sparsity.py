"""The plan for eliminating a large matrix block by block, from the graph of its model.

Unknowns are padded into equal blocks. Law states go first, then the nodes, each time the one with
the fewest neighbours. A constraint follows the last of its nodes, as in a small model. The
exception is a node's only remaining constraint, which hangs it from the rest and cannot be
redundant: that follows it at once, so that a tree fills nothing in, however many its branches.
"""

import functools
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.system.layout import LAW_STATES, VELOCITIES, Layout
from jaxmbd.system.patches import Places

MAX_PRODUCTS = 3_000_000  # of blocks, in one elimination


class Insertion(NamedTuple):
    """Where the matrices of a patch go."""

    slots: np.ndarray  # for each of its blocks, the local unknowns; one past the last for padding
    targets: np.ndarray  # for each row, and each pair of its blocks


@dataclass(frozen=True, eq=False)
class Plan:
    """Blocks of unknowns are numbered as they are eliminated, and blocks of the matrix by storage.

    A pivot has a link to each later block that it is coupled with.
    """

    unknowns: np.ndarray  # in each block; one past the last for padding
    is_multiplier: np.ndarray
    is_pendant: np.ndarray
    pivots: np.ndarray  # its place in storage, the range of its links, and that of its products
    links: np.ndarray  # the pivot, the later block, and the places of the upper and lower coupling
    products: np.ndarray  # the places of target -= left @ right, and whose pivot that may cancel
    stored: int  # the last is a bin for blocks that are known to be zero
    insertions: list[Insertion | None]


class _Graph:
    """A unit is a node, or a part's law states or multipliers. Its first unknown names it."""

    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}
        self.kinds: dict[int, str] = {}
        self.neighbours: defaultdict[int, set[int]] = defaultdict(set)
        self.held: defaultdict[int, set[int]] = defaultdict(set)  # nodes to constraints, and back
        self.may_hang: set[int] = set()

    def add(self, places: Places, kinds: Sequence[str], table: np.ndarray, couples: bool) -> None:
        units = [*places.units(kinds)]
        for firsts in table[:, [column for column, _, _ in units]].tolist():
            nodes = {u for u, (_, _, kind) in zip(firsts, units, strict=True) if kind == VELOCITIES}
            for unit, (_, size, kind) in zip(firsts, units, strict=True):
                self.sizes[unit], self.kinds[unit] = size, kind
                self.neighbours[unit] |= {*firsts} - (
                    {unit} if couples or unit not in nodes else nodes
                )
                if kind not in (VELOCITIES, LAW_STATES):
                    self.held[unit] = set(nodes)
                    for node in nodes:
                        self.held[node].add(unit)
                    if len(nodes) == len(places.holds) == 2:
                        self.may_hang.add(unit)

    def eliminations(self) -> Iterator[tuple[int, set[int], bool]]:
        """Each unit in turn, with its neighbours then, and whether it is a pendant constraint."""
        neighbours, products = self.neighbours, 0

        def eliminated(unit: int, is_pendant: bool = False) -> tuple[int, set[int], bool]:
            nonlocal products
            around = neighbours.pop(unit)
            if (products := products + len(around) ** 2) > MAX_PRODUCTS:
                raise ModelError(
                    f"The model is too interconnected to solve at linear cost: {len(around)} parts "
                    "end up coupled to one another. Chains, trees, loops and narrow lattices are "
                    "supported."
                )
            for other in around:
                neighbours[other] |= around
                neighbours[other] -= {unit, other}
                if self.kinds[other] == VELOCITIES:
                    heapq.heappush(queue, (len(neighbours[other]), other))
            return unit, around, is_pendant

        queue = sorted((len(neighbours[u]), u) for u, k in self.kinds.items() if k == VELOCITIES)
        yield from (eliminated(unit) for unit, kind in self.kinds.items() if kind == LAW_STATES)
        while queue:
            degree, node = heapq.heappop(queue)
            if node not in neighbours or degree != len(neighbours[node]):
                continue
            yield eliminated(node)
            remaining = sorted(unit for unit in self.held[node] if unit in neighbours)
            for unit in remaining:
                self.held[unit].remove(node)
                if not self.held[unit]:
                    yield eliminated(unit)
                elif len(remaining) == 1 and unit in self.may_hang:
                    yield eliminated(unit, is_pendant=True)


@functools.lru_cache(maxsize=16)
def plan_of(
    layout: Layout,
    patches: tuple[Places, ...],
    kinds: tuple[str, ...],
    couples_nodes: bool,
    width: int,
) -> Plan:
    """For a matrix on the unknowns of the given `kinds`, end to end, in blocks of `width`.

    Unless it `couples_nodes`, it is diagonal but for the constraints. Free nodes are then left out.
    """
    graph, size = _Graph(), layout.size(*kinds)
    tables = [places.of(*kinds, within=layout) for places in patches]
    is_used = [
        couples_nodes or t.shape[1] > p.tables[VELOCITIES].shape[1]
        for t, p in zip(tables, patches, strict=True)
    ]
    for places, table, used in zip(patches, tables, is_used, strict=True):
        if used:
            graph.add(places, kinds, table, couples_nodes)

    def blocks(unit: int) -> range:
        return range(unit, unit + graph.sizes[unit], width)

    units, later, is_pendant = {}, {}, []
    for unit, around, hangs in graph.eliminations():
        for block in blocks(unit):
            units[block] = unit
            later[block] = [
                b
                for other in (unit, *sorted(around))
                for b in blocks(other)
                if other != unit or b > block
            ]
            is_pendant.append(hangs)
    numbers = {block: number for number, block in enumerate(units)}
    is_multiplier = np.array(
        [graph.kinds[u] not in (VELOCITIES, LAW_STATES) for u in units.values()], bool
    )
    pairs = (
        pair
        for k, others in later.items()
        for pair in ((k, k), *((k, j) for j in others), *((i, k) for i in others))
    )
    at = {pair: place for place, pair in enumerate(pairs)}

    pivots = []
    links: list[tuple[int, ...]] = []
    products: list[tuple[int, ...]] = []
    for k, others in later.items():
        first_link, first_product = len(links), len(products)
        for i in others:
            links.append((numbers[k], numbers[i], at[k, i], at[i, k]))
            is_watched = is_multiplier[numbers[i]] > is_multiplier[numbers[k]]
            for j in others:
                watched = numbers[i] if is_watched and i == j else len(units)
                products.append((at[i, j], at[i, k], at[k, j], watched))
        pivots.append((at[k, k], first_link, len(links), first_product, len(products)))

    def insertion(places: Places, table: np.ndarray) -> Insertion:
        ranges = [
            (c, column + n)
            for column, n, _ in places.units(kinds)
            for c in range(column, column + n, width)
        ]
        firsts = table[:, [column for column, _ in ranges]].tolist()
        targets = [[[at.get((i, j), len(at)) for j in row] for i in row] for row in firsts]
        return Insertion(_padded(ranges, width, table.shape[1]), np.array(targets))

    return Plan(
        _padded([(block, unit + graph.sizes[unit]) for block, unit in units.items()], width, size),
        is_multiplier,
        np.array(is_pendant, bool),
        np.array(pivots, int).reshape(-1, 5),
        np.array(links, int).reshape(-1, 4),
        np.array(products, int).reshape(-1, 4),
        len(at) + 1,
        [
            insertion(p, t) if used else None
            for p, t, used in zip(patches, tables, is_used, strict=True)
        ],
    )


def _padded(ranges: Sequence[tuple[int, int]], width: int, filler: int) -> np.ndarray:
    firsts, ends = np.array(ranges, int).reshape(-1, 2).T[..., None]
    entries = firsts + np.arange(width)
    return np.where(entries < ends, entries, filler)
