"""The model as it stands at the start, in NumPy arrays that can be read part by part."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.stacks import with_ends
from jaxmbd.core.vectors import join
from jaxmbd.kernel.program import natively
from jaxmbd.solve.assembly import assemble
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.simulate import simulate
from jaxmbd.system.equations import System
from jaxmbd.system.layout import MOTION, Motion
from jaxmbd.system.model import Model


class Placed(NamedTuple):
    """A connection with its defaults filled in, and where its entries lie in a motion."""

    part: Any
    constraints: range
    law_states: range
    latches: range


def placed_system(model: Model) -> System:
    return jax.device_get(_system(model))


def placed_connections(system: System) -> dict[str, Placed]:
    layout, found = system.layout, {}
    blank = jax.tree.map(lambda kind: np.zeros(layout.size(kind)), MOTION)
    ends = (np.cumsum([0, *getattr(layout, kind)]) for kind in Placed._fields[1:])
    spans = zip(*(map(range, own, own[1:]) for own in ends), strict=True)
    for (name, given), own in zip(system.model.connections.items(), spans, strict=True):
        near, _, alias = system.about_connection(name, blank)
        part = near.model[alias]
        found[name] = Placed(
            with_ends(part, dict(zip(part.ends(), given.ends(), strict=True))), *own
        )
    return found


def assembled_motion(model: Model) -> Motion:
    is_sound, motion = jax.device_get(_assembled(model))
    if not is_sound:
        simulate(model, [0.0])  # it names the part and the cause
        raise ModelError("The mechanism cannot be assembled.")
    return motion


def angle_of(name: str, system: System, motion: Motion) -> float:
    """Of a connection's follower about its base's z axis, with any whole turns."""
    near, moving, alias = system.about_connection(name, motion)
    return float(near.offsets(moving.position)[alias].rotation.angle_about_z())


@jax.jit
def _system(model: Model) -> System:
    return System.of(model, jnp.zeros(()))


@jax.jit
def _assembled(model: Model) -> Any:
    """Without the time loop, which takes several times as long to compile."""

    def at_start(system: System) -> Any:
        motion, faults = assemble(system, Scales.of(system))
        return jnp.all(join(faults) == 0) & jnp.all(jnp.isfinite(join(motion))), motion

    system = _system(model)
    return natively(at_start, system)(system)
