"""Archard wear in a loose hinge: worn volume is a coefficient times load times distance slid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.printing import fields_table
from jaxmbd.core.quantities import is_traced
from jaxmbd.core.rotations import within_half_turn
from jaxmbd.core.vectors import Array, Scalar
from jaxmbd.parts.clearance import ClearanceRevolute
from jaxmbd.solve.run import Run
from jaxmbd.system.model import Model

_MAX_BINS = 360


class Wear(eqx.Module):
    """Depths are in metres and volumes in cubic metres.

    Attributes:
        angles: Of the bins, about z from each marker's own x axis.
        bore_depths, journal_depths: One for each angle.
        bore_volume, journal_volume: The whole of each.
        model: The run's, with the bore and the clearance widened by the mean depths.
    """

    angles: Array
    bore_depths: Array
    journal_depths: Array
    bore_volume: Array
    journal_volume: Array
    model: Model = eqx.field(repr=False)

    __repr__ = fields_table


@dataclass(frozen=True)
class _Rubbing:
    """Load times sliding speed, shared between the two nearest bins. Equal ones share a kernel."""

    joint: str
    bins: int

    @property
    def angles(self) -> np.ndarray:
        return np.linspace(0, 2 * np.pi, self.bins, endpoint=False)

    def __call__(self, signal: Callable[[str], Array]) -> Array:
        load, slip, ex, ey, turn = (
            signal(f"{self.joint}.{name}")
            for name in ("normal_force", "slips", "ex", "ey", "angle")
        )
        on_bore = jnp.arctan2(ey, jnp.where(load > 0, ex, 1.0))
        apart = within_half_turn(jnp.stack([on_bore, on_bore - turn])[:, None] - self.angles)
        shares = jnp.cos(jnp.clip(apart * self.bins / 4, -np.pi / 2, np.pi / 2)) ** 2
        return load * jnp.abs(slip) * shares


def wear(
    run: Run, joint: str, *, coefficient: Any, length: Scalar, cycles: Scalar = 1.0, bins: int = 36
) -> Wear:
    """The wear of a `ClearanceRevolute` if `run` is repeated `cycles` times. It has derivatives.

    Args:
        coefficient: Archard's, in m^2/N: one for both surfaces, or the bore's and the journal's.
        length: Of the bearing, along its axis.
        bins: How many angles to resolve.
    """
    part = run.model[joint]
    if not isinstance(part, ClearanceRevolute):
        raise ModelError(f"wear needs a ClearanceRevolute, but {joint} is a {type(part).__name__}.")
    if run.status.ndim:
        raise ModelError("This is a batch of runs. Call wear on each, under jax.vmap.")
    if not (isinstance(bins, int | np.integer) and 2 <= bins <= _MAX_BINS):
        raise ModelError(f"bins must be a whole number from 2 to {_MAX_BINS}, not {bins!r}.")
    if np.shape(coefficient) not in ((), (2,)):
        raise ModelError("coefficient must be one number, or the bore's and the journal's.")
    for name, value in {"coefficient": coefficient, "cycles": cycles, "length": length}.items():
        if not is_traced(value) and not (np.min(value) >= 0 and np.max(value) > 0):
            raise ModelError(f"{name} is {value}, but it must be positive.")

    rubbing = _Rubbing(joint, bins)
    # The quadrature's cubics dip a little below zero beside a worn bin.
    work = jnp.maximum(run.integral(rubbing)[-1].reshape(2, bins), 0)
    volumes = cycles * jnp.reshape(jnp.asarray(coefficient), (-1, 1)) * work
    radii = jnp.stack([part.bore_radius, part.bore_radius - part.radial_clearance])
    bore, journal = volumes / (radii[:, None] * length * 2 * np.pi / bins)
    widened = {
        f"{joint}.bore_radius": part.bore_radius + bore.mean(),
        f"{joint}.radial_clearance": part.radial_clearance + bore.mean() + journal.mean(),
    }
    bore_volume, journal_volume = volumes.sum(axis=1)
    return Wear(
        jnp.asarray(rubbing.angles),
        bore,
        journal,
        bore_volume,
        journal_volume,
        run.model.replace(widened),
    )
