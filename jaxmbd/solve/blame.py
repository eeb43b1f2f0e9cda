"""Finding the cause of a failure, and the part to name for it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.vectors import Array, Scalar, dot, join
from jaxmbd.kernel.tables import choose
from jaxmbd.solve.status import Fault, Status
from jaxmbd.system.cutting import Role
from jaxmbd.system.equations import System
from jaxmbd.system.layout import MOTION, PARTS, SHARED, Motion
from jaxmbd.system.patches import summed


def first_fault(*candidates: tuple[Status, Any]) -> Fault:
    """The first status with a positive amount, and which of its amounts is the largest."""
    fault = Fault(jnp.int64(Status.OK), jnp.int64(0), jnp.zeros(()))
    for status, amounts in reversed(candidates):
        amounts = lax.stop_gradient(join([amounts, 0.0]))
        found = Fault(jnp.int64(status), jnp.argmax(amounts), jnp.max(amounts))
        fault = choose(found.amount > 0, found, fault)
    return fault


def blame(system: System, fault: Fault, ahead: Motion, time: Array, max_steps: Scalar) -> Fault:
    """Blame a run that stalled on the part that is not finite just `ahead`, or is most loaded."""
    loads = _loads(system, ahead, time)
    is_broken = (fault.status == Status.NO_CONVERGENCE) & ~jnp.all(jnp.isfinite(loads))
    status = jnp.where(is_broken, Status.NOT_FINITE, fault.status)
    stalled = Fault(status, jnp.argmax(loads), jnp.asarray(max_steps))
    connections = system.model.connections
    numbers = [number for number, name in enumerate(system.model.names) if name in connections]
    owners = np.repeat(np.array(numbers, int), np.array(system.layout.contacts, int))
    struck = fault._replace(culprit=dot(owners, np.arange(len(owners)) == fault.culprit))
    at_run_time = choose(fault.status >= Status.STEP_TOO_COARSE, struck, stalled)
    return choose(fault.status >= Status.NOT_FINITE, at_run_time, fault)


@summed(MOTION, SHARED, to=PARTS, over=Role.JOINT)
def _loads(system: System, motion: Motion, time: Array) -> Array:
    """The largest load on each part; NaN where the part itself gives one."""
    residuals, sizes = system.residuals(motion, time, motion.multipliers), system.layout.constraints
    errors = system.by_connection(residuals.position_errors + residuals.velocity_errors, sizes)
    reactions = system.by_connection(jnp.nan_to_num(motion.multipliers), sizes)
    loads = {}
    for name, response in system.respond(motion, time).items():
        own = join([response.force, response.torque])
        is_finite = jnp.all(jnp.isfinite(join([own, response.state_rate, errors[name]])))
        loads[name] = jnp.where(is_finite, jnp.max(jnp.abs(join([own, reactions[name]]))), jnp.nan)
    return system.by_part(loads)
