"""One load case, run on the full model and on the reduced one by the same method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense, Sparse
from jaxmbd.fe.cholesky import Solver, factorise
from jaxmbd.fe.damping import Damping
from jaxmbd.fe.interfaces import Tied, attach
from jaxmbd.fe.reduced import ReducedModel, port_weights
from jaxmbd.fe.structure import Structure

QUANTITIES = ("displacement", "velocity", "acceleration")
_PULSE_PERIODS = 3  # the spectrum of sin^4 ends at three times its inverse duration
_STEPS_PER_PERIOD = 20
_PULSES = 5  # the length of the run


class Benchmark(NamedTuple):
    """A smooth pulse at every port at once, with the rigid motion that it causes left out."""

    times: Dense
    loads: Dense  # (time, port)
    full: Dense  # (quantity, time, port)
    reduced: Dense
    weights: Dense  # make the ports' motions comparable
    energy_error: float  # in the full model's own balance

    def errors(self) -> Dense:
        """For each quantity, the largest difference over the largest value."""
        difference, exact = (x * self.weights for x in (self.reduced - self.full, self.full))
        return abs(difference).max(axis=(1, 2)) / abs(exact).max(axis=(1, 2))


def benchmark(structure: Structure, reduced: ReducedModel, excitation: float) -> Benchmark:
    """The pulse has all frequencies up to `excitation`, in Hz."""
    if not np.array_equal(structure.dofs, reduced.dofs):
        raise ModelError("The reduced model was not made from this structure: their rows differ.")
    tied = Tied.of(structure, attach(structure, reduced.interfaces))
    values = reduced.elastic_modes.eigenvalues
    modes = reduced.rigid_modes, reduced.elastic_modes
    weights = port_weights(reduced.interface_motion, *modes, excitation)

    phases = np.arange(_PULSES * _PULSE_PERIODS * _STEPS_PER_PERIOD + 1) / _STEPS_PER_PERIOD
    times, pulse = phases / excitation, np.sin(np.pi * np.minimum(phases / _PULSE_PERIODS, 1)) ** 4
    # Unequal, so that the symmetry of a part cannot hide any of its modes.
    loads = np.outer(pulse, weights * (1.5 + np.cos(np.arange(len(weights)) ** 2.0)))
    damping = _as_rayleigh(reduced.damping, np.sqrt(values[0]) / (2 * np.pi), excitation)

    whole = _Linear(tied.stiffness, tied.mass, damping, tied.ports.toarray(), tied.rigid_motion)
    small = _Linear(
        reduced.stiffness, reduced.mass, damping, reduced.interface_motion, reduced.rigid_motion
    )
    full, energy_error = whole.response(loads, times[1], lambda m: factorise(m, tied.places))
    own, _ = small.response(loads, times[1], _dense_solver)
    return Benchmark(times, loads, full, own, weights, energy_error)


class _Linear(NamedTuple):
    stiffness: Sparse
    mass: Sparse
    damping: Damping
    ports: Dense
    rigid_motion: Dense

    def response(
        self, loads: Dense, step: float, factorised: Callable[[Sparse], Solver]
    ) -> tuple[Dense, float]:
        """By the trapezoidal rule, which conserves energy. Also how well it did."""
        stiffness, mass, damping, ports, rigid = self
        momenta = mass @ rigid
        ports = ports - ports @ rigid @ np.linalg.solve(rigid.T @ momenta, momenta.T)
        solve = factorised(
            (2 / step + damping.mass) * mass + (step / 2 + damping.stiffness) * stiffness
        )

        position, velocity, force, momentum = np.zeros((4, ports.shape[1]))
        motions, spent = [0 * loads[0]], 0.0
        for load in (means := (loads[1:] + loads[:-1]) / 2):
            mean = solve(load @ ports - force + 2 / step * momentum)  # velocity over the step
            stiffening, moving = stiffness @ mean, mass @ mean
            position, velocity = position + step * mean, 2 * mean - velocity
            force, momentum = force + step * stiffening, 2 * moving - momentum
            motions.append(ports @ position)
            spent += step * mean @ (damping.mass * moving + damping.stiffness * stiffening)
        work = np.cumsum(np.sum(means * np.diff(motions, axis=0), axis=1))
        stored = (position @ force + velocity @ momentum) / 2
        # The rule's own accelerations ring in the stiffest modes, and central differences do not.
        speeds = np.gradient(motions, step, axis=0, edge_order=2)
        history = np.array([motions, speeds, np.gradient(speeds, step, axis=0, edge_order=2)])
        return history, float(abs(work[-1] - spent - stored) / work.max())


def _dense_solver(matrix: Dense) -> Solver:
    factors = lu_factor(matrix)
    return lambda loads: lu_solve(factors, loads)


def _as_rayleigh(damping: Damping, lowest: float, excitation: float) -> Damping:
    """Modal damping would need every mode of the full model, so both get its Rayleigh fit."""
    fit = Damping.rayleigh(damping.ratio, (lowest, max(excitation, 2 * lowest)))
    return Damping(mass=damping.mass + fit.mass, stiffness=damping.stiffness + fit.stiffness)
