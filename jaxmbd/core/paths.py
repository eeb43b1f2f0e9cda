"""Dotted paths into a tree of modules, dictionaries and sequences."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import equinox as eqx
import numpy as np

from jaxmbd.core.errors import unknown_name
from jaxmbd.core.stacks import Stacked

Node = TypeVar("Node")


def join_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def children(node: Any) -> Mapping[str, Any]:
    if isinstance(node, Stacked):
        return node
    if isinstance(node, eqx.Module):
        fields = (field for field in dataclasses.fields(node) if not field.metadata.get("static"))
        return {field.name: getattr(node, field.name) for field in fields}
    if isinstance(node, dict):
        return dict(node)
    if isinstance(node, list | tuple):
        return dict(zip(_labels(node), node, strict=True))
    return {}


def with_children(node: Node, changes: Mapping[str, Any]) -> Node:
    """A copy of `node` with some children replaced. A module's constructor is not run again."""
    if isinstance(node, Stacked):
        return node | changes  # type: ignore[return-value]
    if isinstance(node, eqx.Module):
        changed = object.__new__(type(node))  # Equinox would keep a `copy.copy` alive for ever
        vars(changed).update(vars(node), **changes)
        return changed
    merged = {**children(node), **changes}
    kind: Any = type(node)
    if isinstance(node, dict):
        return kind(merged)
    return getattr(kind, "_make", kind)(merged.values())


def walk(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every path below `node`, with what it leads to."""
    for name, child in children(node).items():
        yield join_path(path, name), child
        yield from walk(child, join_path(path, name))


def look_up(root: Any, path: str) -> Any:
    node = root
    for name in str(path).split("."):
        below = children(node)
        if name not in below:
            raise unknown_name("The model has no", path, dict(walk(root)))
        node = below[name]
    return node


def substitute(root: Node, path: str, value: Any) -> Node:
    name, _, rest = path.partition(".")
    return with_children(
        root, {name: substitute(children(root)[name], rest, value) if rest else value}
    )


def entry_labels(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """A name for each number in some arrays, such as ``cube.rotation[0,1]``, row by row."""
    return [
        name + (f"[{','.join(map(str, entry))}]" if entry else "")
        for name, shape in shapes.items()
        for entry in np.ndindex(shape)
    ]


def _labels(sequence: Any) -> Any:
    return getattr(sequence, "_fields", None) or map(str, range(len(sequence)))
