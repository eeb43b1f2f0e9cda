"""Large deflection of a cantilever, solved in two unrelated ways.

Lengths are in units of the rod's. With the section's angle ``a`` and arc length ``s`` at rest::

    x' = (1 + stretch sin a) cos a - shear cos a sin a
    w' = (1 + stretch sin a) sin a + shear cos a cos a
    a'' = -load x'                 x(0) = w(0) = a(0) = a'(1) = 0
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from jaxmbd.core.errors import SimulationError

Floats = NDArray[np.float64]


class Loading(NamedTuple):
    load: float  # F L^2 / EI
    stretch: float  # F / EA
    shear: float  # F / GA

    @property
    def decay(self) -> float:
        """A bound on the rate at which the rod lines up with its load, per length."""
        return float(np.sqrt(self.load * (1 + max(self.stretch - self.shear, 0))))

    def tangent(self, sine: Floats, cosine: Floats) -> tuple[Floats, Floats]:
        along, across = 1 + self.stretch * sine, self.shear * cosine
        return along * cosine - across * sine, along * sine + across * cosine


class Solution(NamedTuple):
    curve: Callable[[Floats], Floats]  # from n arc lengths to x and w, of shape (2, n)
    boundary_residual: float


def by_collocation(loading: Loading, tolerances: tuple[float, ...]) -> list[Solution]:
    """One solution for each tolerance, which starts from the one before."""
    # A heavy load bends only a layer at the clamp. Stretching that layer to unit width keeps the
    # rounding of the residual below the tolerance.
    span = max(loading.decay, 1.0)

    def rates(_: Floats, state: Floats) -> Floats:
        angle, curvature = state[2:]
        dx, dw = loading.tangent(np.sin(angle), np.cos(angle))
        return np.array([dx / span, dw / span, curvature, -loading.load / span**2 * dx])

    def boundary(clamp: Floats, tip: Floats) -> Floats:
        return np.append(clamp[:3], tip[3])

    def packaged(found: Any) -> Solution:
        residual = np.abs(boundary(found.y[:, 0], found.y[:, -1])).max()
        return Solution(lambda arc: found.sol(arc * span)[:2], float(residual))

    # From a straight guess Newton's method can find a looped rod, so it gets the endless elastica.
    mesh = np.linspace(0, span, 100 + int(span))
    rate = loading.decay / span
    to_load = 4 * np.arctan(np.tan(np.pi / 8) * np.exp(-rate * mesh))
    guess = np.array([0 * mesh, 0 * mesh, np.pi / 2 - to_load, 2 * rate * np.sin(to_load / 2)])
    solutions = []
    for tolerance in tolerances:
        found = scipy.integrate.solve_bvp(
            rates, boundary, mesh, guess, tol=tolerance, max_nodes=50_000
        )
        if not found.success:
            raise SimulationError(
                f"The reference cantilever is refused: collocation did not reach {tolerance:g}. "
                f"{found.message} Use a smaller force."
            )
        mesh, guess = found.x, found.y
        solutions.append(packaged(found))
    return solutions


def by_shooting(loading: Loading) -> Solution:
    """Shoot from the tip, for the logarithm of the angle between its section's axis and the load.

    From the clamp, the last bit of the root moment would grow by ``exp(decay)``. This way the
    angle itself grows at that rate, and keeps its relative accuracy.
    """

    def rates(_: float, state: Floats) -> Floats:
        # Held at a right angle, a shot that goes too far cannot swing back to a looped solution.
        to_load = np.minimum(state[2], np.pi / 2)
        dx, dw = loading.tangent(np.cos(to_load), np.sin(to_load))
        return np.array([dx, dw, -state[3], -loading.load * dx])

    def shot(log_angle: float, dense: bool = False) -> Any:
        angle = np.pi / 2 * np.exp(log_angle)
        return scipy.integrate.solve_ivp(
            rates,
            (1.0, 0.0),
            np.array([0, 0, angle, 0]),
            method="DOP853",
            dense_output=dense,
            rtol=3e-14,
            atol=1e-15 * np.array([1, 1, angle, angle]),
        )

    def miss(log_angle: float) -> float:
        return float(np.log(shot(log_angle).y[2, -1] / (np.pi / 2)))

    found = shot(scipy.optimize.brentq(miss, -loading.decay - 1, 0, xtol=1e-15), dense=True)
    clamp = found.y[:, -1:]
    return Solution(lambda arc: (found.sol(arc) - clamp)[:2], abs(clamp[2, 0] - np.pi / 2))
