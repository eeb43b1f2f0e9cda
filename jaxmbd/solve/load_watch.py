"""Following the loads of a driven mechanism.

Where a drive prescribes the motion, a load can reverse without leaving any error in that motion. So
each load is also held to a small departure from the straight line through its last two values.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp

from jaxmbd.core.vectors import Array, components, dot, join
from jaxmbd.solve.scales import Scales
from jaxmbd.system.cutting import Role
from jaxmbd.system.equations import System
from jaxmbd.system.layout import LOADS, MOTION, SHARED, Motion
from jaxmbd.system.patches import summed

# Times the cube root of the tolerance. It is a little more than a smooth load shows at fifth order.
_BEND = 4.0


class LoadWatch(NamedTuple):
    """One row for each connection that is watched."""

    loads: Array
    slopes: Array
    largest_squares: Array

    @classmethod
    def starting_at(cls, system: System, motion: Motion, scales: Scales) -> "LoadWatch":
        loads = _loads(system, motion, jnp.zeros(()), scales)
        return cls(loads, jnp.zeros_like(loads), dot(loads, loads))

    def after(
        self,
        system: System,
        motion: Motion,
        time: Array,
        step: Array,
        scales: Scales,
        tolerance: Array,
    ) -> tuple["LoadWatch", Array]:
        """Also the square of the worst departure over what is allowed."""
        loads = _loads(system, motion, time, scales)
        largest = jnp.maximum(self.largest_squares, dot(loads, loads))
        bends = loads - self.loads - step * self.slopes
        # A load that jumps is passed once it could move the mechanism by no more than rounding.
        mass = jnp.max(system.momentum(motion.position, ~system.is_angular * 1.0))
        negligible = 1e3 * mass * scales.rounding(motion.position) / step**2
        allowed = (_BEND * jnp.exp(jnp.log(tolerance) / 3)) ** 2 * largest + negligible**2
        excess = jnp.max(dot(bends, bends) / allowed, initial=0)
        return LoadWatch(loads, (loads - self.loads) / step, largest), excess


def _loads(system: System, motion: Motion, time: Array, scales: Scales) -> Array:
    outlines, layout = system.model.outlines, system.layout
    held = itertools.compress(system.model.connections, layout.constraints)
    if not (any(outlines[name].is_source for name in held) and any(layout.loads)):
        return jnp.zeros((0, 1))
    return _flat_loads(system, motion, time, scales.size).reshape(-1, max(layout.loads))


@summed(MOTION, SHARED, SHARED, to=LOADS, over=Role.JOINT)
def _flat_loads(system: System, motion: Motion, time: Array, size: Array) -> Array:
    responses, space, loads = system.respond(motion, time), system.model.space, []
    for name in itertools.compress(system.model.connections, system.layout.loads):
        force, torque, *_ = responses[name]
        loads += [components(force, space.translations), components(torque / size, space.rotations)]
    return join(loads)
