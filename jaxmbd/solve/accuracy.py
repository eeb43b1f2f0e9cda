"""What the error of a step is measured against. The scale follows the motion so far."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmbd.core.protocols import Mesh
from jaxmbd.core.vectors import Array, dot
from jaxmbd.kernel.stacking import added_at, taken
from jaxmbd.solve.scales import Scales
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion

_SLOWEST = 1e-3  # a coordinate is followed relative to its own speed, down to this share of all
# A law state acts only through the motion, whose error is controlled too, so it is allowed more.
_LAW_ALLOWANCE = 10
# Beside a mesh, each body is followed relative to its own travel, down to a share of the furthest.
_EXCURSIONS, _LEAST_EXCURSION = 3, 1e-4


class _TopSpeeds(NamedTuple):
    """Errors in speed count too, so that a small vibration is followed as well as a large one."""

    speeds: Array

    def after(self, system: System, motion: Motion, scales: Scales) -> "_TopSpeeds":
        return _TopSpeeds(jnp.maximum(self.speeds, jnp.abs(motion.velocity)))

    def weights(
        self, system: System, scales: Scales, tolerance: Array, rounding: Array, step: Array
    ) -> tuple[Array, Any]:
        distance = tolerance * scales.resolution
        own_speeds = self.speeds * scales.levers + _SLOWEST * scales.speed(self.speeds)
        speed = jnp.minimum(distance / step, tolerance * own_speeds)
        return scales.levers / (distance + rounding), scales.levers / (speed + rounding / step)


class _Excursion(NamedTuple):
    """A mesh vibrates at ever higher frequencies as it is refined, by ever smaller distances.

    So only errors in position count, and steps pass over any vibration that is below the tolerance.
    """

    origin: Array
    farthest: Array

    def after(self, system: System, motion: Motion, scales: Scales) -> "_Excursion":
        moved = system.velocity_along(self.origin, motion.position - self.origin)
        return self._replace(farthest=jnp.maximum(self.farthest, jnp.abs(moved) * scales.levers))

    def weights(
        self, system: System, scales: Scales, tolerance: Array, rounding: Array, step: Array
    ) -> tuple[Array, Any]:
        outlines = system.model.outlines
        counts = [
            x.node_count() if isinstance(x := outlines[n], Mesh) else 1 for n in system.model.bodies
        ]
        sizes = system.layout.velocities
        shares = np.repeat(np.power(counts, -0.5), sizes)  # a mesh counts by its mean
        owners = np.repeat(np.arange(len(sizes)), sizes)
        travels = jnp.sqrt(added_at(len(sizes), [owners], [(shares * self.farthest) ** 2]))
        own = _EXCURSIONS * taken(travels, owners) + _LEAST_EXCURSION * jnp.max(travels)
        distance = tolerance * jnp.minimum(scales.resolution, own)
        return shares * scales.levers / (distance + rounding), 0.0


def accuracy_for(system: System, start: Motion) -> _TopSpeeds | _Excursion:
    if system.model.has_mesh:
        return _Excursion(start.position, jnp.zeros_like(start.velocity))
    return _TopSpeeds(jnp.zeros_like(start.velocity))


def squared_excess(
    system: System, extremes: Any, trial: Any, scales: Scales, tolerance: Array
) -> Array:
    """At each order, the error over what is allowed."""
    rounding = scales.rounding(trial.reached.position)
    of_motion = extremes.weights(system, scales, tolerance, rounding, trial.size)
    weights = (*of_motion, 1 / (_LAW_ALLOWANCE * tolerance * scales.law_states))
    return sum(dot(shares, shares) for shares in map(jnp.multiply, trial.errors, weights))  # type: ignore[return-value]
