"""The slider-crank with a loose wrist pin, reduced by hand to five ODEs and solved by SciPy.

It shares no code with jaxmbd, so it can stand in for a test rig. Points are complex numbers.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp


def cross(a: complex, b: complex) -> float:
    return (a.conjugate() * b).imag


@dataclass(frozen=True)
class Rig:
    """The defaults are those of `jaxmbd.mechanisms.slider_crank`."""

    speed: float = 62.8
    crank_length: float = 0.05
    rod_length: float = 0.12
    rod_mass: float = 0.21
    rod_inertia: float = 2.5e-4
    slider_mass: float = 0.14
    gravity: complex = -9.81j
    bore_radius: float = 0.01
    clearance: float = 1e-4
    stiffness: float = 1e9
    dissipation: float = 5.0
    mu_static: float = 0.15
    mu_kinetic: float = 0.10
    stribeck_speed: float = 0.01
    bristle_stiffness: float = 1e5
    bristle_damping: float = 30.0
    viscous: float = 0.0

    def rates(self, time: float, state: np.ndarray) -> list[float]:
        rod_angle, slider, rod_spin, slider_speed, bristle = state
        crankpin = self.crank_length * cmath.exp(1j * self.speed * time)
        rod = self.rod_length * cmath.exp(1j * rod_angle)
        eccentricity = crankpin + rod - slider
        drift = 1j * (self.speed * crankpin + rod_spin * rod) - slider_speed
        normal = eccentricity / abs(eccentricity) if eccentricity else 1 + 0j
        drift /= normal  # now outwards is real, and anticlockwise is imaginary
        depth = max(abs(eccentricity) - self.clearance, 0)
        pressure = max(self.stiffness * depth**1.5 * (1 + self.dissipation * drift.real), 0)

        arm = self.bore_radius - abs(eccentricity)
        slip = drift.imag + arm * rod_spin
        stribeck = math.exp(-((slip / self.stribeck_speed) ** 2))
        level = self.mu_kinetic + (self.mu_static - self.mu_kinetic) * stribeck
        bristle_rate = slip - self.bristle_stiffness * abs(slip) * bristle / level
        drag = self.bristle_stiffness * bristle + self.bristle_damping * bristle_rate
        force = -pressure * (1 + 1j * (drag + self.viscous * slip)) * normal  # on the journal

        apparent_weight = self.rod_mass * (self.gravity + self.speed**2 * crankpin)
        moment = cross(rod + arm * normal, force) + cross(rod / 2, apparent_weight)
        inertia_about_crankpin = self.rod_inertia + self.rod_mass * self.rod_length**2 / 4
        slider_acceleration = self.gravity.real - force.real / self.slider_mass
        rod_acceleration = moment / inertia_about_crankpin
        return [rod_spin, slider_speed, rod_acceleration, slider_acceleration, bristle_rate]

    def slider_acceleration(self, times: np.ndarray) -> np.ndarray:
        reach, ratio = self.crank_length + self.rod_length, self.crank_length / self.rod_length
        start = [0.0, reach, -self.speed * ratio, 0.0, 0.0]
        solution = solve_ivp(
            self.rates, (0, times[-1]), start, "LSODA", times, rtol=1e-10, atol=1e-13
        )
        if not solution.success:
            raise RuntimeError(solution.message)
        return np.array([self.rates(t, y)[3] for t, y in zip(times, solution.y.T, strict=True)])
