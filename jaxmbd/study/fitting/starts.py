"""The unknown state of a machine that is already running, as coordinates of a size near one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import Array, join, split
from jaxmbd.solve.assembly import Departure, assemble_position
from jaxmbd.solve.scales import Scales
from jaxmbd.system.building import system_of
from jaxmbd.system.equations import System
from jaxmbd.system.model import Model

_PLAY_STRIDE = 0.3  # clearances
_GROSS_STRIDE = 0.5  # radians, or sizes of the largest body
_SAMPLES_PER_STRIDE = 8  # a speed of one covers a stride in this time


class Freedom(NamedTuple):
    """The coordinates are the free positions and the plays, and then the rates of both.

    Plays are in clearances, so that a change of clearance leaves a journal against its wall.
    """

    free: tuple[int, ...]  # the coordinates that neither a joint nor a loose joint holds
    plays: tuple[int, ...]  # how many each connection has

    @classmethod
    def of(cls, model: Model, time: float) -> "Freedom":
        is_free, starts = _survey(model, np.float64(time))
        return cls(tuple(np.flatnonzero(is_free).tolist()), tuple(map(len, starts)))

    @property
    def size(self) -> int:
        return 2 * (len(self.free) + sum(self.plays))

    def departure(self, system: System, coordinates: Array, interval: Array) -> Departure:
        """`interval` is the time between samples."""
        free, parts = np.array(self.free, int), system.model.connections.values()
        gross = _GROSS_STRIDE * jnp.where(
            (system.twin or system).is_angular[free], 1.0, Scales.of(system).size
        )
        plays = jnp.repeat(join([part.play() for part in parts]), np.array(self.plays, int))
        strides = join([gross, _PLAY_STRIDE * plays])
        strides = join([strides, strides / (_SAMPLES_PER_STRIDE * interval)])
        shift, play, speed, play_rate = split(strides * coordinates, [len(free), len(plays)] * 2)
        return Departure(free, shift, speed, play, play_rate)

    def drawn(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Random states. Most have their journals at the wall, as running ones do."""
        plays, rates = [], []
        for size in filter(None, self.plays):
            direction = random.normal(size=(count, size))
            direction /= np.linalg.norm(direction, axis=1, keepdims=True)
            reach = np.minimum(random.uniform(0.3, 3, (count, 1)), 1)
            plays.append(direction * reach / _PLAY_STRIDE)
            rate = random.normal(size=(count, size)) * 0.3
            rates.append(rate - direction * np.sum(rate * direction, axis=1, keepdims=True))
        shift = random.normal(size=(count, len(self.free))) * random.uniform(0, 2, (count, 1)) ** 2
        return np.hstack([shift, *plays, 0 * shift, *rates])


@jax.jit
def _survey(model: Model, time: Array) -> tuple[Array, list[Array]]:
    system = system_of(model, time).as_running()
    system = system.twin or system
    position, _, is_free = assemble_position(system, None)
    if is_free is None:
        raise ModelError(
            "running=True needs a model of at most 12 bodies in the plane, or 6 in space."
        )
    return is_free, [*split(system.start_errors(position), system.layout.starts)]
