"""From a model to its system: placing the connections and numbering the coordinates."""

import operator
from typing import Any

import jax
import jax.numpy as jnp

from jaxmbd.core import paths
from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.core.frames import STILL
from jaxmbd.core.protocols import Body, Clock
from jaxmbd.core.vectors import Array
from jaxmbd.system.cutting import Role, cut
from jaxmbd.system.equations import System
from jaxmbd.system.layout import POSITIONS, Layout
from jaxmbd.system.model import Model
from jaxmbd.system.patches import Patch, Places, combined, tables_of
from jaxmbd.system.twin import is_rigid, stiffened

MAX_COORDINATES = 120_000


def system_of(model: Model, start_time: Array, resumed_at: Array | None = None) -> System:
    """`resumed_at` is the position that a continued run starts from."""
    if (count := model.coordinate_count) > MAX_COORDINATES:
        raise ModelError(
            f"The model has {count:,} coordinates, and the limit is {MAX_COORDINATES:,}. Each "
            "body, and each node of a rod, has 3 in the plane and 6 in space."
        )
    build = _in_one_piece if model.is_small else _in_patches
    system = build(model, start_time, resumed_at)
    if resumed_at is not None or is_rigid(model):
        return system
    return paths.with_children(system, {"twin": system_of(stiffened(model), start_time)})


def _in_one_piece(
    model: Model, start_time: Array, resumed_at: Array | None, is_weightless: bool = False
) -> System:
    model = paths.with_children(model, {"contents": dict(model.contents)})
    unplaced = System(model, start_time, layout_of_bodies(model))
    offsets, placed = unplaced.offsets(unplaced.initial_position()), {}
    for name, part in model.connections.items():
        with blamed_on(name):
            placed[name] = part.as_placed(offsets[name])
    if resumed_at is not None:
        offsets = unplaced.offsets(resumed_at)
        placed = {name: part.as_continued(offsets[name]) for name, part in placed.items()}
    clock, space = Clock(start_time, jnp.zeros(())), model.space
    pairs = [(part, offsets[name]) for name, part in placed.items()]
    held = [len(part.constraint_errors(offset, clock)) for part, offset in pairs]
    speeds = [len(part.speed_errors(offset, STILL, clock)) for part, offset in pairs]
    constraints = tuple(map(operator.add, held, speeds))
    layout = unplaced.layout._replace(
        launches=tuple(count * (not is_weightless) for count in unplaced.layout.launches),
        constraints=constraints,
        law_states=tuple(len(part.state_scales(space)) for part in placed.values()),
        speed_constraints=tuple(speeds),
        contacts=tuple(len(part.depths(offset)) for part, offset in pairs),
        latches=tuple(len(part.latched(offset, STILL, None)) for part, offset in pairs),
        starts=tuple(len(part.start_errors(offset)) for part, offset in pairs),
        peaks=tuple(len(part.peak_signals) for part in placed.values()),
        loads=tuple(
            len(space.translations + space.rotations) * (c.dissipates or (c.is_source and not n))
            for c, n in zip(placed.values(), constraints, strict=True)
        ),
        parts=(1,) * len(model.names),
    )
    model = paths.with_children(model, {"contents": model.contents | placed})
    return System(model, start_time, layout, is_weightless=is_weightless)


def _in_patches(model: Model, start_time: Array, resumed_at: Array | None) -> System:
    cuts = cut(model)

    def stacked(piece: Any, positions: Array | None = None) -> Any:
        def build(model: Model, position: Array | None) -> System:
            return _in_one_piece(model, start_time, position, piece.role == Role.JOINT)

        return jax.vmap(build, axis_size=len(piece.holds[0].nodes))(piece.models, positions)

    stacks = [*map(stacked, cuts)]
    layout, patches = combined(model, cuts, [stack.layout for stack in stacks]), []
    for piece, stack in zip(cuts, stacks, strict=True):
        tables = tables_of(model, layout, piece, stack.layout)
        if resumed_at is not None and piece.role == Role.JOINT:
            stack = stacked(piece, resumed_at[tables[POSITIONS]])
        patches.append(Patch(stack, Places(piece, stack.layout, tables)))
    return System(model, start_time, layout, tuple(patches))


def layout_of_bodies(model: Model) -> Layout:
    space, bodies = model.space, model.bodies.values()
    rigid = len(space.translations) + len(space.rotation().parameters)
    return Layout(
        positions=tuple(len(body.initial_position(space)) for body in bodies),
        velocities=tuple(len(body.is_angular(space)) for body in bodies),
        launches=tuple(
            len(body.initial_velocity_errors(STILL, space)) if body.has_initial_velocity() else 0
            for body in bodies
        ),
        rigid_positions=tuple(
            len(body.initial_position(space)) if type(body).unstrained is Body.unstrained else rigid
            for body in bodies
        ),
    )
