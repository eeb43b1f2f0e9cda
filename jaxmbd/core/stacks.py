"""A mapping of parts that stores like ones as one, with a row for each.

A thousand links are then a dozen arrays to JAX, and not ten thousand to flatten at every call.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef

Part = TypeVar("Part")


def with_ends(part: Part, new: Mapping[str, str]) -> Part:
    """A connection with the names of its ends exchanged for `new` ones."""
    renamed = object.__new__(type(part))
    vars(renamed).update(vars(part))
    for field in fields(part):  # type: ignore[arg-type]
        if isinstance(old := getattr(part, field.name), str):
            vars(renamed)[field.name] = new.get(old, old)
    return renamed


def _kind(part: Any) -> Hashable:
    """Equal for parts that differ only in their numbers, and in what they join."""
    if hasattr(part, "ends"):
        part = with_ends(part, dict.fromkeys(part.ends(), ""))
    leaves, structure = jax.tree.flatten(part)
    return structure, _shapes(leaves)


def _shapes(leaves: Sequence[Any]) -> tuple[Any, ...]:
    return tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _stacked(*leaves: Any) -> Any:
    if not all(isinstance(leaf, np.ndarray) for leaf in leaves):
        return jnp.stack(leaves)
    stack = np.stack(leaves)
    stack.flags.writeable = False
    return stack


def _with_rows(stack: Any, rows: Sequence[int], leaves: Sequence[Any]) -> Any:
    if not all(isinstance(array, np.ndarray) for array in (stack, *leaves)):
        return jnp.asarray(stack).at[np.array(rows)].set(jnp.stack(leaves))
    stack = stack.copy()
    stack[rows], stack.flags.writeable = leaves, False
    return stack


class _Shelf(NamedTuple):
    """What a stack holds, but for the numbers."""

    names: tuple[str, ...]
    structures: tuple[PyTreeDef, ...]
    shapes: tuple[Any, ...]  # of one member's leaves


@dataclass(frozen=True)
class _Index:
    shelves: tuple[_Shelf, ...]

    def __hash__(self) -> int:
        return len(self.shelves)

    @functools.cached_property
    def places(self) -> dict[str, tuple[int, int]]:
        shelves = enumerate(self.shelves)
        return {name: (i, row) for i, shelf in shelves for row, name in enumerate(shelf.names)}

    @functools.cached_property
    def outlines(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for names, structures, shapes in self.shelves:
            blank = [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in shapes]
            found |= {n: s.unflatten(blank) for n, s in zip(names, structures, strict=True)}
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        # Equinox's structures hold a sentinel, which a copy would not keep.
        return _index_of, ([shelf._replace(structures=()) for shelf in self.shelves], self.outlines)


def _index_of(shelves: Sequence[_Shelf], outlines: Mapping[str, Any]) -> _Index:
    def whole(shelf: _Shelf) -> _Shelf:
        return shelf._replace(
            structures=tuple(jax.tree.structure(outlines[n]) for n in shelf.names)
        )

    return _Index(tuple(map(whole, shelves)))


class Stack(NamedTuple):
    names: tuple[str, ...]
    parts: Any  # like the first, with a leading axis on every leaf


@jax.tree_util.register_pytree_node_class
class Stacked(Mapping[str, Any]):
    """Reading a member slices its stack. A batch's axes may stand before the stack's own."""

    def __init__(self, singles: dict[str, Any], leaves: list[list[Any]], index: _Index):
        self._singles, self._leaves, self._index = singles, leaves, index

    @classmethod
    def of(cls, parts: Mapping[str, Any]) -> "Stacked":
        if isinstance(parts, Stacked):
            return parts
        alike = defaultdict(list)
        for name, part in parts.items():
            alike[_kind(part) if isinstance(part, eqx.Module) else name].append(name)
        singles, leaves, shelves = {}, [], []
        for names in alike.values():
            if len(names) == 1:
                singles[names[0]] = parts[names[0]]
                continue
            rows, structures = zip(*(jax.tree.flatten(parts[name]) for name in names), strict=True)
            leaves.append([*map(_stacked, *rows)])
            shelves.append(_Shelf(tuple(names), structures, _shapes(rows[0])))
        return cls(singles, leaves, _Index(tuple(shelves)))

    def tree_flatten(self) -> tuple[Any, _Index]:
        return (self._singles, self._leaves), self._index

    @classmethod
    def tree_unflatten(cls, index: _Index, children: Any) -> "Stacked":
        return cls(children[0], children[1], index)

    def __getitem__(self, name: str) -> Any:
        if name in self._singles:
            return self._singles[name]
        number, row = self._index.places[name]
        shelf = self._index.shelves[number]
        pairs = zip(self._leaves[number], shelf.shapes, strict=True)
        own = [leaf[..., row, *[slice(None)] * len(shape)] for leaf, (shape, _) in pairs]
        return shelf.structures[row].unflatten(own)

    def __contains__(self, name: object) -> bool:
        return name in self._singles or name in self._index.places

    def __iter__(self) -> Iterator[str]:
        return iter((*self._singles, *self._index.places))

    def __len__(self) -> int:
        return len(self._singles) + len(self._index.places)

    def __repr__(self) -> str:
        return f"<{len(self)} entries>"

    def __or__(self, changes: Mapping[str, Any]) -> "Stacked":
        singles, leaves, rows = dict(self._singles), list(self._leaves), defaultdict(dict)  # type: ignore[var-annotated]
        for name, part in changes.items():
            if name not in self._index.places:
                singles[name] = part
                continue
            (number, row), (own, structure) = self._index.places[name], jax.tree.flatten(part)
            shelf = self._index.shelves[number]
            if (structure, _shapes(own)) != (shelf.structures[row], shelf.shapes):
                return Stacked.of({**self, **changes})
            rows[number][row] = own
        for number, new in rows.items():
            columns = zip(leaves[number], *new.values(), strict=True)
            leaves[number] = [_with_rows(stack, [*new], column) for stack, *column in columns]
        return Stacked(singles, leaves, self._index)

    @property
    def outlines(self) -> dict[str, Any]:
        """Every member, for questions of structure. The numbers in them mean nothing."""
        return self._singles | self._index.outlines

    def stacks(self) -> Iterator[Stack]:
        """A part without its like is a stack of one."""
        for name, part in self._singles.items():
            yield Stack((name,), jax.tree.map(lambda leaf: leaf[None], part))
        for shelf, leaves in zip(self._index.shelves, self._leaves, strict=True):
            yield Stack(shelf.names, shelf.structures[0].unflatten(leaves))

    def mapped(self, function: Callable[[Any], Any], kind: type) -> "Stacked":
        """With `function` applied to every member of a `kind`, which must not be a connection."""
        singles = {n: function(x) if isinstance(x, kind) else x for n, x in self._singles.items()}
        leaves, shelves = list(self._leaves), list(self._index.shelves)
        for number, (names, structures, _) in enumerate(self._index.shelves):
            if isinstance(parts := structures[0].unflatten(leaves[number]), kind):
                leaves[number], structure = jax.tree.flatten(jax.vmap(function)(parts))
                shapes = tuple((leaf.shape[1:], leaf.dtype) for leaf in leaves[number])
                shelves[number] = _Shelf(names, (structure,) * len(names), shapes)
        return Stacked(singles, leaves, _Index(tuple(shelves)))
