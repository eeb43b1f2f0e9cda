"""Named outputs, computed from a stored motion only when someone asks for them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import unknown_name
from jaxmbd.core.frames import PLANAR, STILL, Space, Twist
from jaxmbd.core.protocols import Clock, Response, Solid
from jaxmbd.core.rotations import Rotation
from jaxmbd.core.vectors import AXES, Array, dot, join, length
from jaxmbd.system.close_ups import about_connection, about_frame
from jaxmbd.system.cutting import Role
from jaxmbd.system.equations import System
from jaxmbd.system.layout import MOTION, PEAKS, SHARED, Motion
from jaxmbd.system.model import Model
from jaxmbd.system.patches import summed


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
    model, readers = system.model, _frame_readers(system.model.space)
    frames, bodies, connections = set(model.frame_names()), model.bodies, model.connections

    def value(name: str) -> Array:
        owner, _, quantity = str(name).rpartition(".")
        if owner in frames and quantity in readers:
            return readers[quantity](_frame_motion(*about_frame(system, owner, motion)))
        if owner in bodies and quantity in (own := _body_signals(system, motion, owner)):
            return own[quantity]
        if owner in connections:
            near, moving, alias = about_connection(system, owner, motion)
            response = near.respond(moving, time)[alias]
            if quantity in response.signals:
                return response.signals[quantity]
            if quantity in _LOAD_READERS:
                return _LOAD_READERS[quantity](_load(near, moving, time, alias, response))
        raise unknown_name("The model has no signal", name, signal_names(system))

    return [*map(value, names)]


def signal_names(system: System) -> list[str]:
    model = system.model
    motion = Motion._make(np.zeros(system.layout.size(kind)) for kind in MOTION)
    own = {frame: [*_frame_readers(model.space)] for frame in model.frame_names()}

    def of_connection(name: str) -> Any:
        near, moving, alias = about_connection(system, name, motion)
        return near.respond(moving, jnp.zeros(()))[alias].signals

    alike = [patch.places.connections for patch in system.patches] or [
        [n] for n in model.connections
    ]
    for names in filter(None, alike):
        quantities = jax.eval_shape(functools.partial(of_connection, names[0]))
        own |= {name: [*{**quantities, **_LOAD_READERS}] for name in names}
    for name, part in model.outlines.items():
        if isinstance(part, Solid) and type(part).signals is not Solid.signals:
            own[name] += jax.eval_shape(functools.partial(_body_signals, system, motion, name))
    return [f"{owner}.{quantity}" for owner, quantities in own.items() for quantity in quantities]


def tracked_signals(model: Model) -> list[str]:
    """Those whose peaks are tracked without being asked for."""
    outlines = model.outlines
    return [
        f"{name}.{signal}" for name in model.connections for signal in outlines[name].peak_signals
    ]


def magnitudes(system: System, motion: Motion, time: Array, names: Sequence[str]) -> Array:
    return join([jnp.max(jnp.abs(value)) for value in signal_values(system, motion, time, names)])


@summed(MOTION, SHARED, to=PEAKS, over=Role.JOINT)
def tracked_magnitudes(system: System, motion: Motion, time: Array) -> Array:
    return magnitudes(system, motion, time, tracked_signals(system.model))


def _body_signals(system: System, motion: Motion, name: str) -> Mapping[str, Array]:
    position, velocity = (motion[i][system.span(name, MOTION[i])] for i in (0, 1))
    return system.model[name].signals(position, velocity, system.model.space)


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
