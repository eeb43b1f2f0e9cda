"""The simulator as the last layer of an Equinox model, whose own weights stay float32.

A network learns how fast to launch a sprung mass so that it is at a target half a second later.
It sees no right answers: the gradient of the miss comes back through the simulation.

Usage: python examples/equinox_layer.py
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxmbd as mb

PLANT = mb.Model.planar(
    mass=mb.RigidBody(mass=1.0, inertia=1.0, velocity=(0, 0)),
    mount=mb.Bushing("ground", "mass", stiffness=10.0, damping=2.0),
)


class Aimer(eqx.Module):
    """The plant is not a field, so its numbers are not trained. As a field, they would be."""

    network: eqx.nn.MLP

    def launch_speed(self, target):
        return self.network(target[None])[0]

    def __call__(self, target):
        # `replace` widens float32 to float64, and the gradient narrows again on its way back.
        launched = PLANT.replace({"mass.velocity": (self.launch_speed(target), 0)})
        return mb.simulate(launched, [0, 0.5])["mass.x"][-1].astype(jnp.float32)


# Importing jaxmbd makes float64 the default, so ask for float32.
aimer = Aimer(eqx.nn.MLP(1, 1, 16, 1, jnp.tanh, dtype=jnp.float32, key=jax.random.key(0)))
targets = np.linspace(-0.2, 0.2, 8, dtype=np.float32)
optimiser = optax.adam(0.05)
progress = optimiser.init(eqx.filter(aimer, eqx.is_array))


@eqx.filter_jit
def improve(aimer, progress):
    def miss(aimer):
        return jnp.mean((jax.vmap(aimer)(targets) - targets) ** 2)

    value, gradient = eqx.filter_value_and_grad(miss)(aimer)
    updates, progress = optimiser.update(gradient, progress)
    return eqx.apply_updates(aimer, updates), progress, value


for iteration in range(301):
    aimer, progress, value = improve(aimer, progress)
    if iteration % 100 == 0:
        print(f"iteration {iteration}: {1e3 * np.sqrt(value):.1f} mm off")

unseen = np.array([-0.12, 0.05, 0.17], np.float32)
print(f"Launch speeds for {unseen} m: {jax.vmap(aimer.launch_speed)(unseen)} m/s")
print(f"The weights are {aimer.network.layers[0].weight.dtype}.")
