"""The loose slider-crank as a JAX user would write it: reduced to four ODEs, five with friction."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import jaxmbd as mb


def equations(model: mb.Model):
    """The rates and the starting state. Every number is a constant that XLA can fold."""
    p = {path: float(value) for path, value in model.parameters().items() if not value.ndim}
    crank, rod, speed, mass = p["crank.length"], p["rod.length"], p["motor.speed"], p["rod.mass"]
    pin = model["wristpin"]

    def rates(time, state, stiffness=None):
        stiffness = pin.normal.stiffness if stiffness is None else stiffness
        angle, slider, spin, slider_speed = state[:4]
        ax, ay = crank * jnp.cos(speed * time), crank * jnp.sin(speed * time)
        rx, ry = rod * jnp.cos(angle), rod * jnp.sin(angle)
        ex, ey = ax + rx - slider, ay + ry
        distance = jnp.sqrt(ex**2 + ey**2 + 1e-30)
        nx, ny = ex / distance, ey / distance
        vx, vy = -speed * ay - spin * ry - slider_speed, speed * ax + spin * rx
        depth = jnp.maximum(distance - pin.radial_clearance, 0)
        damping = 1 + pin.normal.dissipation * (vx * nx + vy * ny)
        normal = jnp.maximum(stiffness * depth * jnp.sqrt(depth) * damping, 0)
        drag, arm, bristle_rate = 0.0, pin.bore_radius - distance, []
        if (law := pin.friction) is not None:
            slip = vy * nx - vx * ny + arm * spin
            peak = (law.mu_static - law.mu_kinetic) * jnp.exp(-((slip / law.stribeck_speed) ** 2))
            bristle_rate = [slip - law.stiffness * abs(slip) * state[4] / (law.mu_kinetic + peak)]
            drag = normal * (law.stiffness * state[4] + law.damping * bristle_rate[0])
        fx, fy = drag * ny - normal * nx, -drag * nx - normal * ny
        moment = rx * fy - ry * fx - arm * drag + mass * speed**2 * (rx * ay - ry * ax) / 2
        swing = moment / (p["rod.inertia"] + mass * rod**2 / 4)
        return jnp.stack([spin, slider_speed, swing, -fx / p["slider.mass"], *bristle_rate])

    bristle = [] if pin.friction is None else [0]
    return rates, np.array([0, crank + rod, -speed * crank / rod, 0, *bristle])


def in_diffrax(model: mb.Model, times: np.ndarray, solver: diffrax.AbstractSolver):
    """The slider's positions as a function of the tolerance, and of any other stiffness."""
    rates, start = equations(model)
    scales = np.array([1, 1, 1, 1, 1e-3])[: len(start)]

    @jax.jit
    def positions(tolerance, stiffness=None):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: rates(t, y * scales, stiffness) / scales),
            solver,
            times[0],
            times[-1],
            1e-6,
            jnp.asarray(start),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            max_steps=2**20,
            throw=False,
        ).ys[:, 1]

    return positions


def in_scipy(model: mb.Model, times: np.ndarray) -> np.ndarray:
    rates, start = equations(model)
    return solve_ivp(
        jax.jit(rates), times[[0, -1]], start, "DOP853", times, rtol=3e-14, atol=1e-16
    ).y[1]
