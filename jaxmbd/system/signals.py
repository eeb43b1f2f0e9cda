"""Named outputs, computed from a stored motion only when someone asks for them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import unknown_name
from jaxmbd.core.frames import PLANAR, Space, Twist
from jaxmbd.core.rotations import Rotation
from jaxmbd.core.vectors import AXES, Array
from jaxmbd.system.equations import Motion, System


class _FrameMotion(NamedTuple):
    position: Array
    rotation: Rotation
    velocity: Twist
    acceleration: Twist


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
    )
    motion = Motion(*(jnp.zeros(sum(size)) for size in sizes))
    responses = jax.eval_shape(system.respond, motion, np.zeros(()))
    readers = _frame_readers(system.model.space)
    return [
        *(f"{frame}.{quantity}" for frame in system.model.frame_names() for quantity in readers),
        *(f"{name}.{quantity}" for name in responses for quantity in responses[name].signals),
    ]


def _frame_motion(system: System, motion: Motion, frame: str) -> _FrameMotion:
    def twist(position: Array, velocity: Array) -> Twist:
        return system.twists(position, velocity, [frame])[frame]

    position, position_rate = system.moving(lambda at: at, motion.position, motion.velocity)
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
