"""`equilibrium`: let a mechanism sink to rest."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.conversion import as_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import Array, Scalar, split
from jaxmbd.kernel.derivatives import change_in, variation, varying_as
from jaxmbd.kernel.native import native
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.blame import first_fault
from jaxmbd.solve.dense import MAX_DENSE, dense_response
from jaxmbd.solve.load_stepping import sparse_response, stepped_to_rest
from jaxmbd.solve.rest import assembled, imbalance
from jaxmbd.solve.sinking import sunk_to_rest
from jaxmbd.solve.state import State, check_model_and_start
from jaxmbd.solve.status import Ending, Names, Status
from jaxmbd.solve.validity import START_OK_RULE, validity
from jaxmbd.system.building import system_of
from jaxmbd.system.equations import System
from jaxmbd.system.layout import VELOCITIES, Motion
from jaxmbd.system.model import Model


def equilibrium(
    model: Model, *, time: Scalar = 0.0, start: State | None = None, throw: bool = True
) -> State:
    """The position in which `model` comes to rest, going downhill from where it is assembled.

    Loads have their values at `time`, and drives hold still. A model with rods is loaded in steps,
    along its stable path. Index the result by a signal's name, or pass it to `simulate` as `start`.
    It has derivatives, and works under `jax.vmap`.

    Args:
        start: A state to go downhill from, whose law states are kept.
        throw: As for `simulate`.

    Raises:
        SimulationError: If nothing resists a load, or a rod buckles or snaps through under it.
    """
    check_model_and_start(model, start)
    if (time := as_float64(time, "time")).ndim:
        raise ModelError(f"time must be one number, not of shape {time.shape}.")
    return state_at_rest(model, time, start, throw, may_be_unstable=False)


def state_at_rest(
    model: Model, time: Any, start: State | None, throw: bool, may_be_unstable: bool
) -> State:
    state = _equilibrium(model, time, start, np.bool_(may_be_unstable))
    if throw and is_plain_call():
        state.raise_if_failed()
    return state


@jax.jit
def _equilibrium(model: Model, time: Array, start: State | None, may_be_unstable: Array) -> State:
    system = system_of(model, time) if start is None else start.system_of(model, time)
    earlier = None if start is None else start.motion_in(system)
    rules, are_valid = validity(model, {START_OK_RULE: start.ok} if start else {})
    frozen = lax.stop_gradient((system, earlier))
    if _is_loaded_in_steps(system):
        outcome = stepped_to_rest(*frozen, may_be_unstable)
    else:
        outcome = sunk_to_rest(*frozen)

    owners = np.repeat(
        np.flatnonzero(np.isin(model.names, [*model.bodies])), system.layout.velocities
    )
    unbalanced = (
        jnp.zeros(len(model.names)).at[owners].max(jnp.nan_to_num(outcome.leftover, nan=jnp.inf))
    )
    fault = first_fault(
        (Status.INVALID_NUMBER, ~are_valid()),
        (Status.CANNOT_ASSEMBLE, outcome.gaps),
        (
            Status.LOSES_STABILITY,
            jnp.where(outcome.stable_share < 1, 100 * outcome.stable_share, 0.0),
        ),
        (Status.NO_EQUILIBRIUM, unbalanced),
    )
    void = jnp.where(fault.status == Status.OK, 1.0, jnp.nan)
    motion = varying_as(_rebalanced, outcome.motion, system, earlier)
    motion = jax.tree.map(lambda values: values * void, motion)
    ending = Ending(fault, time, outcome.iterations, 0, outcome.iterations, False)
    return State(model, time, motion, None, ending, Names(model.names, rules))


def _is_loaded_in_steps(system: System) -> bool:
    is_large = system.model.has_mesh or system.layout.size(VELOCITIES) > MAX_DENSE
    return bool(system.patches) and is_large


def _rebalanced(motion: Motion, system: System, earlier: Motion | None) -> Motion:
    """By the implicit function theorem, rest has the derivative of one more Newton step."""
    carried, unbalanced = _carried(motion, system, earlier)
    frozen = lax.stop_gradient(system)
    respond = sparse_response if _is_loaded_in_steps(system) else dense_response
    response = respond(frozen, motion, change_in(unbalanced))
    shift, multipliers = split(response, [len(motion.velocity), len(motion.multipliers)])
    position = carried.position + frozen.position_rate(motion.position, shift)
    return carried._replace(position=position, multipliers=multipliers)


@native
def _carried(motion: Motion, system: System, earlier: Motion | None) -> tuple[Motion, Array]:
    """`motion`, moved as the assembled position moves, and its imbalance.

    That decides how it moves along a direction without stiffness.
    """
    rest, frozen = assembled(system, earlier)[0], lax.stop_gradient(system)
    shift = frozen.velocity_along(lax.stop_gradient(rest.position), variation(rest.position))
    position = motion.position + frozen.position_rate(motion.position, shift)
    carried = rest._replace(position=position).motion(motion.multipliers)
    return carried, imbalance(system, carried)
