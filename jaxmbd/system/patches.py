"""A large system as a sum of small ones, which are stacked by kind.

Whatever is written for a small system serves a large one: `summed` gathers each patch's share of
the flat arrays, runs the function on every row of the stack, and adds up the results.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array
from jaxmbd.kernel.stacking import added_at, over_rows, taken
from jaxmbd.system.cutting import Cut, Role
from jaxmbd.system.layout import (
    BY_BODY,
    BY_CONNECTION,
    PARTS,
    POSITIONS,
    SHARED,
    VELOCITIES,
    Layout,
)
from jaxmbd.system.model import Model

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Places:
    """Where a patch's entries lie in each kind of flat array, with a row for each of its rows."""

    def __init__(self, cut: Cut, own: Layout, tables: Mapping[str, np.ndarray]):
        self._own = own
        self.role = cut.role
        self.holds = cut.holds
        self.connections = cut.connections
        self.tables = tables
        contents = (table.tobytes() for table in tables.values())
        self._key: Hashable = (cut.role, tuple(cut.connections), *contents)

    def __hash__(self) -> int:
        return hash(self.role)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Places) and self._key == other._key

    def of(self, *kinds: str, within: Layout) -> np.ndarray:
        """In the array that holds those of several kinds end to end."""
        starts = [within.size(*kinds[:i]) for i in range(len(kinds))]
        return np.hstack([self.tables[k] + start for k, start in zip(kinds, starts, strict=True)])

    def units(self, kinds: Sequence[str]) -> Iterator[tuple[int, int, str]]:
        """The first column, size and kind of each node's entries, and of each other kind's."""
        first = 0
        for kind in kinds:
            sizes = [self._own.size(kind)]
            if kind == VELOCITIES:
                counts = np.array([hold.nodes.shape[1] for hold in self.holds])
                sizes = np.repeat(self._own.velocities // counts, counts).tolist()
            for size in filter(None, sizes):
                yield first, size, kind
                first += size


class Patch(eqx.Module):
    systems: Any  # stacked
    places: Places = eqx.field(static=True)

    def each(self, function: Callable[..., Any], kinds: Any, *arguments: Any) -> Any:
        """`function` of each small system and its share of the arguments, stacked."""

        def shares(kind: str, value: Any) -> Any:
            return (
                None if kind == SHARED or value is None else taken(value, self.places.tables[kind])
            )

        def call(system: Any, own: Any) -> Any:
            merged = jax.tree.map(lambda _, a, b: b if a is None else a, kinds, own, arguments)
            return function(system, *merged)

        return over_rows(call, self.systems, jax.tree.map(shares, kinds, arguments))

    def row(self, number: int, kinds: Any, *arguments: Any) -> tuple[Any, ...]:
        """One of the small systems, then its share of the arguments."""
        shares = jax.tree.map(
            lambda kind, flat: flat[self.places.tables[kind][number]], kinds, arguments
        )
        return jax.tree.map(lambda leaf: leaf[number], self.systems), *shares


def spread(layout: Layout, patches: Sequence[Patch], kinds: Any, results: Sequence[Any]) -> Any:
    """The sum of each patch's stacked results, as flat arrays."""

    def total(kind: str, *stacks: Array) -> Any:
        if stacks[0] is None:
            return None
        if kind == SHARED:
            return sum(stack.sum(axis=0) for stack in stacks)
        tables = [patch.places.tables[kind] for patch in patches]
        return added_at(layout.size(kind), tables, stacks)

    return (
        jax.tree.map(total, kinds, *results)
        if results
        else jax.tree.map(lambda kind: jnp.zeros(layout.size(kind) if kind else ()), kinds)
    )


def summed(
    *kinds: Any, to: Any, over: Role | None = None
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Let a function of a small system take a large one.

    `kinds` says which flat array each argument after the system is, and `to` the same for the
    result. Only the patches whose role is `over` count, if that is given.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def of_any_size(system: Any, *arguments: Any) -> Any:
            if not system.patches:
                return function(system, *arguments)
            patches = [patch for patch in system.patches if over in (None, patch.places.role)]
            results = [patch.each(function, kinds, *arguments) for patch in patches]
            return spread(system.layout, patches, to, results)

        return of_any_size

    return decorate


def by_patch(system: Any, function: Callable[..., Any], kinds: Any, *arguments: Any) -> Any:
    """What `function` gives for a small system; for a large one, a list with each patch's stack."""
    if not system.patches:
        return function(system, *arguments)
    return [patch.each(function, kinds, *arguments) for patch in system.patches]


def combined(model: Model, cuts: Sequence[Cut], layouts: Sequence[Layout]) -> Layout:
    """The layout of a whole model, from that of one row of each cut."""
    sizes = {kind: dict.fromkeys(model.bodies, 0) for kind in BY_BODY}
    sizes |= {kind: dict.fromkeys(model.connections, 0) for kind in BY_CONNECTION}
    for cut, layout in zip(cuts, layouts, strict=True):
        for kind in BY_BODY * (cut.role == Role.NODE):
            (size,), is_by_node = getattr(layout, kind), kind in (POSITIONS, VELOCITIES)
            for owner in cut.holds[0].owners:
                sizes[kind][owner] = size + is_by_node * sizes[kind][owner]
        for kind in BY_CONNECTION:
            for size in getattr(layout, kind):
                sizes[kind].update(dict.fromkeys(cut.connections, size))
    counts = {kind: tuple(own.values()) for kind, own in sizes.items()}
    return Layout(**counts, parts=(1,) * len(model.names))


def tables_of(model: Model, layout: Layout, cut: Cut, own: Layout) -> dict[str, np.ndarray]:
    """For each kind of flat array in `layout`, the places of a cut's `own` entries."""
    rows = len(cut.holds[0].nodes)

    def numbered(names: Any, chosen: Sequence[str]) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[name] for name in chosen], int)

    def ranges(kind: str, owners: np.ndarray, nodes: np.ndarray, size: int) -> np.ndarray:
        firsts = np.cumsum([0, *getattr(layout, kind)])[owners, None] + nodes * size
        return (firsts[..., None] + np.arange(size)).reshape(rows, -1)

    whole, none = np.zeros((rows, 1), int), np.zeros((rows, 0), int)
    owners, tables = [numbered(model.bodies, hold.owners) for hold in cut.holds], {}
    for kind in BY_BODY:
        pieces = []
        for hold, numbers, size in zip(cut.holds, owners, getattr(own, kind), strict=True):
            nodes = hold.nodes if kind in (POSITIONS, VELOCITIES) else whole
            pieces.append(ranges(kind, numbers, nodes, size // nodes.shape[1]))
        tables[kind] = np.hstack(pieces)
    joined = numbered(model.connections, cut.connections)
    for kind in BY_CONNECTION:
        tables[kind] = (
            ranges(kind, joined, whole, *sizes) if (sizes := getattr(own, kind)) else none
        )
    columns = [hold.owners for hold in cut.holds] + [cut.connections] * bool(cut.connections)
    return tables | {PARTS: np.stack([numbered(model.names, names) for names in columns], axis=1)}
