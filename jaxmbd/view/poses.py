"""Where every frame is, at many instants, from one compiled function however large the model."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import Pose, Space
from jaxmbd.core.protocols import Mesh, Solid
from jaxmbd.core.stacks import Stacked
from jaxmbd.core.vectors import AXES, Array
from jaxmbd.fe.checks import Dense
from jaxmbd.parts.flexible import FlexibleBody
from jaxmbd.solve.assembly import assemble_position
from jaxmbd.system.building import system_of
from jaxmbd.system.model import GROUND, Model


class Poses(NamedTuple):
    """Every array has a row for each instant."""

    origins: dict[str, Dense]  # by frame
    axes: dict[str, Dense]  # by frame: rotation matrices
    nodes: dict[str, Dense]  # by rod
    modal: dict[str, Dense]  # by flexible body


def starting_position(model: Model, is_assembled: bool) -> Array:
    position, gaps = _starting_position(model, is_assembled)
    if not np.all(gaps == 0):
        raise ModelError(
            f"The model cannot be assembled: {model.names[np.argmax(gaps)]} stays open. "
            "Pass assembled=False to see the bodies where they were placed."
        )
    return position


def poses_of(model: Model, positions: Any) -> Poses:
    """`positions` has a row of the model's coordinates for each instant."""
    count = len(positions)
    poses = Poses({GROUND: np.zeros((count, 3))}, {GROUND: np.tile(AXES, (count, 1, 1))}, {}, {})
    for names, stack in jax.device_get(_by_stack(model, positions)).items():
        for row, name in enumerate(names):
            for marker, (origins, axes) in stack["frames"].items():
                frame = f"{name}.{marker}" if marker else name
                poses.origins[frame], poses.axes[frame] = origins[:, row], axes[:, row]
            for field in stack.keys() - {"frames"}:
                getattr(poses, field)[name] = stack[field][:, row]
    return poses


@jax.jit(static_argnames="is_assembled")
def _starting_position(model: Model, is_assembled: bool) -> tuple[Array, Array]:
    system = system_of(model, jnp.zeros(()))
    if not is_assembled:
        return system.initial_position(), jnp.zeros(1)
    position, gaps, _ = assemble_position(system.twin or system, None)
    return (system.unstrained(position) if system.twin else position), gaps


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _by_stack(model: Model, position: Array) -> dict[tuple[str, ...], Any]:
    space, found = model.space, {}
    sizes = system_of(model, jnp.zeros(()), position).layout.positions
    spans = dict(zip(model.bodies, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False))
    for names, parts in Stacked.of(model.contents).stacks():
        if isinstance(parts, Solid):
            own = position[np.array([spans[name] for name in names])]
            found[names] = jax.vmap(lambda body, own: _of_body(body, own, space))(parts, own)
    for names, markers in Stacked.of(model.contents[GROUND]).stacks():
        fixed = jax.vmap(lambda m: _arrays(m.placed_pose(space)), axis_size=len(names))(markers)
        found[tuple(f"{GROUND}.{name}" for name in names)] = {"frames": {"": fixed}}
    return found


def _of_body(body: Any, position: Array, space: Space) -> dict[str, Any]:
    nodes = position.reshape(body.node_count() if isinstance(body, Mesh) else 1, -1)

    def frame(marker: str | None) -> tuple[Array, Array]:
        own = nodes[np.array(body.nodes_around(marker))].ravel()
        return _arrays(body.around(marker, space).pose(own, marker, space))

    found: dict[str, Any] = {"frames": {m or "": frame(m) for m in (None, *body.marker_names())}}
    if isinstance(body, Mesh):
        centre = jax.vmap(lambda node, own: node.pose(own, None, space).position)
        found["nodes"] = centre(body.node_bodies(space), nodes)
    if isinstance(body, FlexibleBody):
        still = jnp.zeros(len(body.is_angular(space)))
        found["modal"] = body.signals(position, still, space)["modal"]
    return found


def _arrays(pose: Pose) -> tuple[Array, Array]:
    return jnp.asarray(pose.position), jax.vmap(pose.rotation.apply, out_axes=1)(AXES)
