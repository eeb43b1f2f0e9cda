"""A model at time zero, in NumPy arrays that can be read part by part."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import join
from jaxmbd.kernel.native import native
from jaxmbd.solve.assembly import assemble
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.simulate import simulate
from jaxmbd.system.building import system_of
from jaxmbd.system.equations import System
from jaxmbd.system.layout import MOTION, Motion
from jaxmbd.system.model import Model


def placed_system(model: Model) -> System:
    return jax.device_get(_system(model))


def blank_motion(model: Model) -> Motion:
    layout = _system.eval_shape(model).layout
    return jax.tree.map(lambda kind: np.zeros(layout.size(kind)), MOTION)


def assembled_motion(model: Model) -> Motion:
    """Where there is none, it raises what `simulate` would."""
    is_sound, motion = jax.device_get(_assembled(_system(model)))
    if not is_sound:
        simulate(model, [0.0])  # it names the part and the cause
        raise ModelError("The mechanism cannot be assembled.")
    return motion


@jax.jit
def _system(model: Model) -> System:
    return system_of(model, jnp.zeros(()))


@native
def _assembled(system: System) -> Any:
    """Without the time loop, which takes several times as long to compile."""
    motion, faults = assemble(system, Scales.of(system))
    return jnp.all(join(faults) == 0) & jnp.all(jnp.isfinite(join(motion))), motion
