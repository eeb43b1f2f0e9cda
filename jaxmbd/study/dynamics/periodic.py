"""Periodic orbits, stable or not, by Newton's method on the map of their period."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError, SimulationError
from jaxmbd.core.paths import with_children
from jaxmbd.core.printing import fields_table
from jaxmbd.core.vectors import Array
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.state import State
from jaxmbd.study.dynamics.turn_map import TurnMap
from jaxmbd.study.turns import check_counts
from jaxmbd.system.model import Model
from jaxmbd.view import dynamics as view

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ITERATIONS, _HALVINGS, _TRIES = 25, 6, 20
# Shares of the tightest clearance, or of the motion's size. The solver's error sets a floor.
_CLOSED, _CLOSE_ENOUGH = 1e-9, 1e-4
_NEUTRAL = 1e-6


@dataclasses.dataclass(frozen=True)
class PeriodicOrbit:
    """A motion that repeats.

    Attributes:
        state: Where it begins and ends, for ``simulate(..., start=state)``.
        period: In seconds.
        multipliers: Floquet's: the factors by which disturbances change in one period, largest
            first. There are two for each degree of freedom, and one for each law state.
        gap: By how much it fails to close, in metres.
    """

    state: State = dataclasses.field(repr=False)
    period: float
    multipliers: np.ndarray
    gap: float

    __repr__ = fields_table

    @property
    def is_stable(self) -> bool:
        return bool(np.all(np.abs(self.multipliers) <= 1 + _NEUTRAL))

    def plot(self) -> "Figure":
        """The multipliers against the unit circle."""
        return view.multipliers(self.multipliers)


def periodic_orbit(
    model: Model, *, turns: int = 1, skip: int = 20, period: Any = None, **options: Any
) -> PeriodicOrbit:
    """An orbit that repeats after `turns` turns, sought from where `skip` turns lead.

    The other arguments are as in `poincare`.

    Raises:
        SimulationError: If none is found.
    """
    if not is_plain_call():
        raise ModelError("periodic_orbit cannot run under a JAX transform.")
    check_counts(1, turns=turns)
    turn, state = TurnMap.settled(model, period, skip, options)
    turn = with_children(turn, {"period": turns * turn.period})
    size, jacobian = _survey(turn, state)
    sizes = turn.sizes(state)
    freedoms = sizes.position - (np.linalg.matrix_rank(jacobian, rtol=1e-8) if len(jacobian) else 0)
    least = np.inf
    for _ in range(_TRIES):
        found, gap, monodromy, state = _newton(turn, state, _CLOSED * size)
        if gap <= _CLOSE_ENOUGH * size:
            # A memory that no impact renews is no part of the motion.
            is_latch = np.arange(len(monodromy)) >= sum(sizes[:3])
            is_live = ~(is_latch & (monodromy == np.eye(len(monodromy))).all(axis=1))
            values = np.linalg.eigvals(monodromy[np.ix_(is_live, is_live)]).astype(complex)
            # The joints take out any disturbance across them, which gives the rest as zeros.
            count = 2 * freedoms + is_live[2 * sizes.position :].sum()
            multipliers = values[np.lexsort((-values.imag, -np.abs(values)))][:count]
            return PeriodicOrbit(found, float(turn.period), multipliers, gap)
        least = min(least, gap)
    raise SimulationError(
        f"No orbit was found that repeats after {turns} turn(s); the nearest stays open by "
        f"{least / size:.1g} of its size. Look at mb.poincare for its period, or give a "
        "nearer start."
    )


def _newton(turn: TurnMap, state: State, closed: float) -> tuple[State, float, np.ndarray, State]:
    """The best state, its gap and its monodromy matrix; and a start for another try."""
    step = np.zeros(sum(turn.sizes(state)))
    state, residual, monodromy, onwards = _linearised(turn, state, step)
    onwards.raise_if_failed()
    for _ in range(_ITERATIONS):
        if (gap := np.linalg.norm(residual)) < closed:
            break
        step = np.linalg.lstsq(np.eye(len(step)) - monodromy, residual, rcond=1e-10)[0]
        for share in 0.5 ** np.arange(_HALVINGS):
            trial = _linearised(turn, state, share * step)
            if np.linalg.norm(trial[1]) < (1 - share / 4) * gap and np.isfinite(trial[2]).all():
                state, residual, monodromy, _ = trial
                break
        else:
            break
    return state, float(np.linalg.norm(residual)), np.asarray(monodromy), onwards


@jax.jit
def _linearised(turn: TurnMap, state: State, step: Array) -> tuple[State, Array, Array, State]:
    """`state` after `step`; the gap that a period leaves, and its Jacobian; and the state then."""
    state = turn.disturbed(state, step)
    monodromy, later = jax.jacfwd(turn, 1, has_aux=True)(state, jnp.zeros_like(step))
    return state, turn.difference(later, state), monodromy, later


@jax.jit
def _survey(turn: TurnMap, state: State) -> tuple[Array, Array]:
    """The length that a gap is judged against, and the constraints' Jacobian."""
    system = turn.system(state)
    scales = Scales.of(system)
    jacobian = system.constraint_jacobian(state._motion.position, jnp.zeros(()))
    return scales.resolution, jacobian / scales.levers
