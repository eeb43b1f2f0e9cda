"""Recover a loose pin's contact stiffness and friction from noisy slider accelerations.

Usage: python examples/identify_joint.py [picture.png]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib import pyplot

import jaxmbd as mb
from scipy_slider_crank import Rig

STIFFNESS, FRICTION = "wristpin.normal.stiffness", "wristpin.friction.mu_kinetic"
GUESS = {STIFFNESS: 1.4e9, FRICTION: 0.07}
ITERATIONS = 200

# The measurement: half a turn at 20 kHz from an independent solver, with 2 % noise.
rig = Rig()
truth = {STIFFNESS: rig.stiffness, FRICTION: rig.mu_kinetic}
times = np.linspace(0, 0.05, 1001)
clean = rig.slider_acceleration(times)
noise = 0.02 * np.sqrt(np.mean(clean**2))
measured = clean + np.random.default_rng(0).normal(scale=noise, size=len(times))

model = mb.mechanisms.slider_crank()


def values(logarithms):
    """The search is over logarithms, which puts 1e9 N/m^1.5 and 0.1 on the same footing."""
    return {path: GUESS[path] * jnp.exp(logarithms[path]) for path in GUESS}


@jax.jit
def acceleration(logarithms):
    return mb.simulate(model.replace(values(logarithms)), times, step=5e-6)["slider.ax"]


def loss(logarithms):
    return jnp.mean((acceleration(logarithms) - measured) ** 2) / noise**2


optimiser = optax.adam(optax.cosine_decay_schedule(0.03, ITERATIONS))


@jax.jit
def improve(logarithms, state):
    updates, state = optimiser.update(jax.grad(loss)(logarithms), state)
    return optax.apply_updates(logarithms, updates), state


start = dict.fromkeys(GUESS, np.zeros(()))
fitted, state = start, optimiser.init(start)
for _ in range(ITERATIONS):
    fitted, state = improve(fitted, state)
recovered = values(fitted)

print(f"{'':30}{'true':>12}{'guess':>12}{'recovered':>12}")
for path in GUESS:
    print(f"{path:30}{truth[path]:#12.5g}{GUESS[path]:#12.5g}{recovered[path]:#12.5g}")
print(f"Mean squared residual, in units of the noise: {loss(start):.1f} -> {loss(fitted):.2f}")

figure, (signals, residuals) = pyplot.subplots(2, sharex=True, figsize=(8, 5), layout="constrained")
signals.plot(1e3 * times, measured, ".", color="0.6", markersize=3, label="measured")
for label, logarithms in (("guess", start), ("recovered", fitted)):
    signals.plot(1e3 * times, acceleration(logarithms), linewidth=1, label=label)
    residuals.plot(1e3 * times, acceleration(logarithms) - measured, linewidth=1)
signals.set(ylabel="slider acceleration (m/s²)")
signals.legend()
residuals.set(xlabel="time (ms)", ylabel="residual (m/s²)")
picture = sys.argv[1] if len(sys.argv) > 1 else "identify_joint.png"
figure.savefig(picture, dpi=150)
print(f"Saved {picture}")
