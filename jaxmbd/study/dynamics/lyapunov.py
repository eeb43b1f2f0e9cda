"""The largest Lyapunov exponent, from a tangent that is carried along and rescaled at each turn."""

from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmbd.core.printing import fields_table
from jaxmbd.core.quantities import is_traced
from jaxmbd.core.vectors import Array, length
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.state import State
from jaxmbd.study.dynamics.turn_map import TurnMap
from jaxmbd.study.turns import check_counts
from jaxmbd.system.model import Model
from jaxmbd.view import dynamics as view

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ALIGNING_TURNS = 5  # in which the tangent swings round to the direction that grows most
_BLOCKS = 10
_CAPACITY = 1024  # up to so many turns share one compilation
_SMALLEST = 1e-150  # a tangent that has vanished
_CERTAINTY = 3  # standard errors


class Lyapunov(eqx.Module):
    """A small disturbance grows like ``exp(exponent t)``. After a failure all is NaN.

    Attributes:
        growth: The logarithm of the disturbance's size at the end of each turn.
        period: Of a turn, in seconds.
    """

    growth: Array
    period: Array

    __repr__ = fields_table

    @property
    def exponent(self) -> Array:
        """In 1/s: the slope of the best line through the growth."""
        turns = np.arange(self.growth.shape[-1]) - (self.growth.shape[-1] - 1) / 2
        return self.growth @ turns / (turns @ turns) / self.period

    @property
    def error(self) -> Array:
        """The exponent's standard error, from its scatter over tenths of the run."""
        edges = np.linspace(0, self.growth.shape[-1] - 1, _BLOCKS + 1).astype(int)
        slopes = jnp.diff(self.growth[..., edges]) / np.diff(edges)
        return slopes.std(axis=-1, ddof=1) / np.sqrt(_BLOCKS) / self.period

    @property
    def ok(self) -> Array:
        return jnp.isfinite(self.growth[..., -1])

    @property
    def is_chaotic(self) -> Array:
        """Whether the exponent is clearly positive, and the disturbance grew a thousandfold.

        Where a run may have failed it is 1, 0 or NaN, so that a failure does not pass for calm.
        """
        has_grown = self.growth[..., -1] > np.log(1000)
        verdict = has_grown & (self.exponent > _CERTAINTY * self.error)
        if not is_traced(verdict) and self.ok.all():
            return verdict
        return jnp.where(self.ok, verdict, jnp.nan)

    def plot(self) -> "Figure":
        """The estimate as it settles."""
        turns = np.arange(1, len(self.growth))
        estimates = np.asarray(self.growth[1:] / (turns * self.period))
        return view.convergence(turns, estimates, float(self.exponent), float(self.error))


def lyapunov(
    model: Model, *, turns: int = 100, skip: int = 20, period: Any = None, **options: Any
) -> Lyapunov:
    """The largest exponent over `turns` turns, after `skip`. Arguments are as in `poincare`.

    The disturbance includes friction states and the memory of impact speeds, but not the phase of
    a drive. It works under `jax.vmap` and in a sweep's measure.
    """
    check_counts(_BLOCKS, turns=turns)
    turn, state = TurnMap.settled(model, period, skip, options)
    total = _ALIGNING_TURNS + int(turns)
    gains, last = _gains(turn, state, total, -(-total // _CAPACITY) * _CAPACITY)
    if is_plain_call():
        last.raise_if_failed()
    growth = jnp.cumulative_sum(gains[_ALIGNING_TURNS:total], include_initial=True)
    return Lyapunov(growth, turn.period)


@partial(jax.jit, static_argnames="capacity")
def _gains(turn: TurnMap, state: State, turns: int, capacity: int) -> tuple[Array, State]:
    """The logarithm of the tangent's growth in each turn, padded to `capacity`; and the end."""

    def after_a_turn(number: Array, carry: tuple[State, Array, Array]) -> Any:
        state, tangent, gains = carry
        still = jnp.zeros_like(tangent)
        _, tangent, later = jax.jvp(partial(turn, state), (still,), (tangent,), has_aux=True)
        size = jnp.maximum(length(tangent), _SMALLEST)
        # The first failure is the one to report.
        later = jax.tree.map(partial(jnp.where, state.ok), later, state)
        gain = jnp.where(later.ok, jnp.log(size), jnp.nan)
        return later, tangent / size, gains.at[number].set(gain)

    sizes = turn.sizes(state)
    # In no special direction. A memory that no impact renews would keep its share for ever.
    tangent = np.pad(np.cos(np.arange(1, sum(sizes[:3]) + 1) ** 2), (0, sizes.latches))
    carry = state, jnp.asarray(tangent), jnp.zeros(capacity)
    last, _, gains = lax.fori_loop(0, turns, after_a_turn, carry)
    return gains, last
