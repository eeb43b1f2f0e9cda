"""Learn a friction law as a neural network, through the simulator, and test it at a new speed.

A block on a rail is dragged to and fro through a spring. SciPy plays the test rig.

Usage: python examples/learn_friction.py [picture.png]
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib import pyplot
from scipy.integrate import solve_ivp

import jaxmbd as mb

MASS, STIFFNESS, STROKE, GRAVITY = 1.0, 400.0, 0.1, 9.81
TIMES = np.linspace(0, 1, 101)
TRAINING_HERTZ, TEST_HERTZ = np.array([0.5, 0.8, 1.6, 2.0]), 1.2


class NetworkFriction(eqx.Module):
    """Its force always has the sign of the slip, so no weights can make it add energy."""

    network: eqx.nn.MLP

    def __call__(self, slip, normal_force):
        level = jax.nn.softplus(self.network(jnp.log(0.01 + slip**2)[None] / 2 + 1)[0] - 1)
        return level * normal_force * jnp.tanh(slip / 0.02)


def true_coefficient(slip):
    return (0.15 + 0.15 * np.exp(-((slip / 0.3) ** 2)) + 0.1 * abs(slip)) * np.tanh(slip / 0.02)


def measured_speeds(hertz):
    def rates(time, state):
        pull = STIFFNESS * (STROKE * np.sin(2 * np.pi * hertz * time) - state[0])
        return state[1], pull / MASS - GRAVITY * true_coefficient(state[1])

    return solve_ivp(rates, (0, TIMES[-1]), [0, 0], "LSODA", TIMES, rtol=1e-9, atol=1e-12).y[1]


def simulated_speeds(law, hertz):
    model = mb.Model.planar(
        gravity=(0, -GRAVITY),
        block=mb.RigidBody(mass=MASS, inertia=1.0),
        rail=mb.Prismatic("ground", "block", friction=law),
        spring=mb.Spring("ground", "block", STIFFNESS, rest_length=0),
        pull=mb.Force("block", mb.Sine((STIFFNESS * STROKE, 0), hertz)),
    )
    return mb.simulate(model, TIMES, tolerance=1e-5)["block.vx"]


noise = 0.002 * np.random.default_rng(0).normal(size=(len(TRAINING_HERTZ), len(TIMES)))
records = np.array([measured_speeds(hertz) for hertz in TRAINING_HERTZ]) + noise
law = NetworkFriction(eqx.nn.MLP(1, 1, 12, 2, jnp.tanh, key=jax.random.key(0)))
optimiser = optax.adam(optax.cosine_decay_schedule(0.03, 400))
progress = optimiser.init(eqx.filter(law, eqx.is_array))


@eqx.filter_jit
def improve(law, progress):
    def misfit(law):
        speeds = jax.vmap(lambda hertz: simulated_speeds(law, hertz))(TRAINING_HERTZ)
        return jnp.mean((speeds - records) ** 2)

    value, gradient = eqx.filter_value_and_grad(misfit)(law)
    updates, progress = optimiser.update(gradient, progress)
    return eqx.apply_updates(law, updates), progress, value


for iteration in range(400):
    law, progress, value = improve(law, progress)
    if iteration % 100 == 0:
        print(f"iteration {iteration}: {1e3 * np.sqrt(value):.1f} mm/s off")

truth, predicted = measured_speeds(TEST_HERTZ), simulated_speeds(law, TEST_HERTZ)
test_error = np.linalg.norm(predicted - truth) / np.linalg.norm(truth)
print(f"At {TEST_HERTZ} Hz, which it was not trained on, the speed is {test_error:.2%} off.")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
slips = np.linspace(0, 1.8, 200)
left.plot(slips, true_coefficient(slips), label="true")
left.plot(slips, jax.vmap(law, (0, None))(slips, 1.0), "--", label="learnt")
left.set(xlabel="slip (m/s)", ylabel="coefficient of friction")
left.legend()
right.plot(TIMES, truth, TIMES, predicted, "--")
right.set(xlabel="time (s)", ylabel=f"speed at {TEST_HERTZ} Hz (m/s)")
figure.savefig(sys.argv[1] if sys.argv[1:] else "learnt_friction.png")
