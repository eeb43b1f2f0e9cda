"""Cutting a large model into stacks of small ones, which add up to it."""

import enum
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import Space
from jaxmbd.core.protocols import Connection, Mesh, Solid
from jaxmbd.core.stacks import Stack, Stacked, with_ends
from jaxmbd.system.model import GROUND, Model

MAX_KINDS = 400  # each is compiled by itself
ALONE = "body"  # the name of the body in a piece that has no connection
_SIDES = ("base", "follower")


class Role(enum.Enum):
    NODE = "Each coordinate is in exactly one of these: a body, or a node of a mesh."
    ELEMENT = "The inertia and strain between some nodes of a mesh."
    JOINT = "A connection with the bodies at its ends, whose own forces are counted elsewhere."


class Hold(NamedTuple):
    """What one of the small bodies stands for, in each row."""

    owners: Sequence[str]
    nodes: np.ndarray  # the numbers of some of the owner's nodes


class Cut(NamedTuple):
    models: Model  # stacked
    role: Role
    holds: Sequence[Hold]
    connections: Sequence[str] = ()


def cut(model: Model) -> list[Cut]:
    stacks = [*Stacked.of(model.contents).stacks()]
    bodies = [stack for stack in stacks if isinstance(stack.parts, Solid)]
    cuts = [piece for stack in bodies for piece in _of_bodies(model, stack)]
    ground = Stacked.of(model.contents[GROUND]).stacks()
    owners = _by_member(bodies) | {f"{GROUND}.{n}": at for n, at in _by_member([*ground]).items()}
    for stack in stacks:
        if isinstance(stack.parts, Connection):
            cuts += _of_connections(model, stack, owners)
        if len(cuts) > MAX_KINDS:
            raise ModelError(
                f"The model has more than {MAX_KINDS} kinds of part, and each is compiled by "
                "itself. Parts are of a kind if they are given the same arguments, and join "
                "markers of the same names."
            )
    return cuts


def alone(body: Any, gravity: Any, space: Space) -> Model:
    return Model({"gravity": gravity, GROUND: {}, ALONE: body}, (ALONE,), space)


def _by_member(stacks: Sequence[Stack]) -> dict[str, tuple[Stack, int]]:
    return {name: (stack, row) for stack in stacks for row, name in enumerate(stack.names)}


def _rows(parts: Any, rows: Sequence[int]) -> Any:
    return jax.tree.map(lambda leaf: leaf[np.array(rows)], parts)


def _of_bodies(model: Model, stack: Stack) -> Iterator[Cut]:
    names, parts = stack

    def piece(bodies: Any, role: Role, nodes: np.ndarray) -> Cut:
        """`nodes` has a row for each of the small bodies in one owner."""
        count = len(names) * len(nodes)
        gravity = jax.tree.map(lambda g: jnp.broadcast_to(g, (count, len(g))), model["gravity"])
        hold = Hold([name for name in names for _ in nodes], np.tile(nodes, (len(names), 1)))
        return Cut(alone(bodies, gravity, model.space), role, [hold])

    def of_meshes(method: str) -> Any:
        nested = jax.vmap(lambda mesh: getattr(mesh, method)(model.space))(parts)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), nested)

    if isinstance(parts, Mesh):
        yield piece(of_meshes("node_bodies"), Role.NODE, np.arange(parts.node_count())[:, None])
        yield piece(of_meshes("element_bodies"), Role.ELEMENT, parts.element_nodes())
    else:
        yield piece(parts, Role.NODE, np.zeros((1, 1), int))


def _of_connections(
    model: Model, stack: Stack, owners: Mapping[str, tuple[Stack, int]]
) -> Iterator[Cut]:
    def owner(end: str) -> str:
        return end if end.partition(".")[0] == GROUND else end.partition(".")[0]

    def kind(end: str) -> Any:
        if end == GROUND:
            return None
        return owners[owner(end)][0].names[0], end.removeprefix(owner(end))

    outlines, alike = model.outlines, defaultdict(list)
    for row, name in enumerate(stack.names):
        alike[tuple(map(kind, outlines[name].ends()))].append(row)

    for rows in alike.values():
        names = [stack.names[row] for row in rows]
        contents: dict[str, Any] = {"gravity": None, GROUND: {}}
        holds, local_ends = [], []
        for side, *ends in zip(_SIDES, *(outlines[name].ends() for name in names), strict=True):
            if ends[0] == GROUND:
                local_ends.append(GROUND)
                continue
            found = [owners[owner(end)] for end in ends]
            parts, marker = _rows(found[0][0].parts, [row for _, row in found]), kind(ends[0])[1]
            side += "_" * (side == names[0])
            if not isinstance(parts, Solid):
                contents[GROUND][side] = parts
                local_ends.append(f"{GROUND}.{side}")
                continue
            contents[side] = jax.vmap(
                lambda body, m=marker: body.around(m[1:] or None, model.space)
            )(parts)
            nodes = np.tile(parts.nodes_around(marker[1:] or None), (len(names), 1))
            holds.append(Hold([*map(owner, ends)], nodes))
            local_ends.append(side + marker)
        own = _rows(stack.parts, rows)
        contents[names[0]] = with_ends(own, dict(zip(own.ends(), local_ends, strict=True)))
        if [*contents[names[0]].ends()] != local_ends:
            raise ModelError(f"{names[0]} must hold each of its ends in a field of its own.")
        yield Cut(Model(contents, tuple(contents)[2:], model.space), Role.JOINT, holds, names)
