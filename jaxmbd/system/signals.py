"""Named outputs, computed from a stored motion only when someone asks for them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import unknown_name
from jaxmbd.core.frames import PLANAR, STILL, Space, Twist
from jaxmbd.core.protocols import Clock, Response
from jaxmbd.core.rotations import Rotation
from jaxmbd.core.vectors import AXES, Array, dot, length
from jaxmbd.system.equations import Motion, System


class _FrameMotion(NamedTuple):
    position: Array
    rotation: Rotation
    velocity: Twist
    acceleration: Twist


# A connection's whole load on its follower, at the follower's origin and in world axes.
_LOAD_READERS: dict[str, Callable[[Twist], Array]] = {
    "fx": lambda load: load.linear[0],
    "fy": lambda load: load.linear[1],
    "fz": lambda load: load.linear[2],
    "tx": lambda load: load.angular[0],
    "ty": lambda load: load.angular[1],
    "tz": lambda load: load.angular[2],
    "force": lambda load: length(load.linear),
    "torque": lambda load: length(load.angular),
}


def signal_values(system: System, motion: Motion, time: Array, names: Sequence[str]) -> list[Array]:
    connections, readers = system.model.connections, _frame_readers(system.model.space)
    frames = set(system.model.frame_names())
    split_names = [str(name).rpartition(".")[::2] for name in names]
    responses = (
        system.respond(motion, time) if any(o in connections for o, _ in split_names) else {}
    )

    def value(name: str, owner: str, quantity: str) -> Array:
        if owner in frames and quantity in readers:
            return readers[quantity](_frame_motion(system, motion, owner))
        if owner in responses and quantity in responses[owner].signals:
            return responses[owner].signals[quantity]
        if owner in responses and quantity in _LOAD_READERS:
            return _LOAD_READERS[quantity](_load(system, motion, time, owner, responses[owner]))
        raise unknown_name("The model has no signal", name, signal_names(system))

    return [value(name, *pieces) for name, pieces in zip(names, split_names, strict=True)]


def signal_names(system: System) -> list[str]:
    layout = system.layout
    sizes = (
        layout.positions,
        layout.velocities,
        layout.velocities,
        layout.constraints,
        layout.law_states,
        layout.latches,
    )
    motion = Motion(*(jnp.zeros(sum(size)) for size in sizes))
    responses = jax.eval_shape(system.respond, motion, np.zeros(()))
    readers = _frame_readers(system.model.space)
    return [
        *(f"{frame}.{quantity}" for frame in system.model.frame_names() for quantity in readers),
        *(
            f"{name}.{quantity}"
            for name in responses
            for quantity in {**responses[name].signals, **_LOAD_READERS}
        ),
    ]


def _load(system: System, motion: Motion, time: Array, name: str, response: Response) -> Twist:
    """By virtual work, the constraints' share is the gradient of multipliers times errors."""
    part, clock = system.model[name], Clock(system.start_time, time)
    offset = system.offsets(motion.position)[name]
    reactions = system.by_connection(-motion.multipliers, system.layout.constraints)[name]
    held, driven = jnp.split(reactions, [len(part.constraint_errors(offset, clock))])
    shares = (
        Twist(response.force, response.torque),
        offset.gradient(lambda moved: dot(held, part.constraint_errors(moved, clock))),
        jax.grad(lambda twist: dot(driven, part.speed_errors(offset, twist, clock)))(STILL),
    )
    return jax.tree.map(lambda *terms: sum(terms), *shares)


def _frame_motion(system: System, motion: Motion, frame: str) -> _FrameMotion:
    def twist(position: Array, velocity: Array) -> Twist:
        return system.twists(position, velocity, [frame])[frame]

    position, position_rate = motion.position, system.position_rate(*motion[:2])
    rates = jax.jvp(twist, (position, motion.velocity), (position_rate, motion.acceleration))
    return _FrameMotion(*system.poses(position, [frame])[frame], *rates)


def _frame_readers(space: Space) -> dict[str, Callable[[_FrameMotion], Array]]:
    def along(axis: int, label: str) -> dict[str, Callable[[_FrameMotion], Array]]:
        return {
            label: lambda frame: frame.position[axis],
            f"v{label}": lambda frame: frame.velocity.linear[axis],
            f"a{label}": lambda frame: frame.acceleration.linear[axis],
            f"w{label}": lambda frame: frame.velocity.angular[axis],
            f"alpha_{label}": lambda frame: frame.acceleration.angular[axis],
        }

    readers = along(0, "x") | along(1, "y") | along(2, "z")
    if space == PLANAR:
        return readers | {"angle": lambda frame: frame.rotation.angle_about_z()}
    return readers | {"rotation": lambda frame: jax.vmap(frame.rotation.apply, out_axes=1)(AXES)}
