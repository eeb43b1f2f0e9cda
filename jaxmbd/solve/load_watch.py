"""Following the loads of a driven mechanism.

Where a drive prescribes the motion, a load can reverse without leaving any error in that motion. So
each load is also held to a small departure from the straight line through its last two values.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxmbd.core.vectors import Array, components, dot, join
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import Motion, System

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
    parts, space = system.model.connections, system.model.space
    is_held = dict(zip(parts, system.layout.constraints, strict=True))
    is_driven = any(part.is_source and is_held[name] for name, part in parts.items())
    names = [
        n
        for n, c in parts.items()
        if is_driven and (c.dissipates or (c.is_source and not is_held[n]))
    ]
    if not names:
        return jnp.zeros((0, 1))
    responses = system.respond(motion, time)
    pairs = ((responses[name].force, responses[name].torque / scales.size) for name in names)
    return jnp.stack(
        [
            join([components(f, space.translations), components(t, space.rotations)])
            for f, t in pairs
        ]
    )
