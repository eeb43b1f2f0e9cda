"""Time a step of the loose slider-crank with each law, and with a network law on both back ends.

Usage, on Linux with a free core: python benchmarks/laws.py
"""

import os
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxmbd as mb
from timing import in_new_process, seconds

TIMES, STEP = np.linspace(0, 0.2, 201), 1e-5
NORMAL_LAWS = [
    mb.Hertz(1e9),
    mb.KelvinVoigt(5e6, 500),
    mb.PowerLaw(1e9, 5e9),
    mb.AdamsImpact(1e9, 1.5, 500, 1e-5),
    mb.CylinderInBore(0.02, 5e8, 5),
    mb.LankaraniNikravesh(1e9, 0.5),
    mb.Flores(1e9, 0.5),
    mb.Restitution(1e9, 0.5),
]
FRICTION_LAWS = [mb.Coulomb(0.1), mb.Stribeck(0.15, 0.1), mb.Dahl(0.1), mb.ElastoPlastic(0.15, 0.1)]
FILMS = [mb.ShortFilm(0.01, 0.01), mb.LongFilm(0.001, 0.01)]


class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, slip, normal_force):
        level = 0.1 * jax.nn.softplus(self.layers(slip[None] ** 2)[0])
        return level * normal_force * jnp.tanh(slip / 0.01)


def roughness(model, times=TIMES, backend=None):
    return mb.simulate(model, times, step=STEP, backend=backend)["slider.ax"].std()


def built_in_laws():
    base, measure = mb.mechanisms.slider_crank(), jax.jit(roughness)
    for field, laws in {"normal": NORMAL_LAWS, "friction": FRICTION_LAWS, "film": FILMS}.items():
        for law in laws:
            models = base.replace({f"wristpin.{field}": law}), base
            assert all(np.isfinite(measure(model)) for model in models)
            own, standard = (seconds(measure, model, repeats=30) for model in models)
            print(f"{type(law).__name__}: {own / standard:.2f}x")


def network(backend):
    law = Network(eqx.nn.MLP(1, 1, 32, 2, jnp.tanh, key=jax.random.key(0)))
    model, times = mb.mechanisms.slider_crank(friction=law), TIMES / 4

    def measure(model):
        return roughness(model, times, backend)

    for name, function in (("forward", measure), ("reverse", jax.value_and_grad(measure))):
        begun, function = time.perf_counter(), jax.jit(function)
        jax.block_until_ready(function(model))
        first = time.perf_counter() - begun
        each = seconds(function, model, repeats=3) * STEP / times[-1]
        print(f"Network, {backend}, {name}: {1e6 * each:.3g} µs a step, first call {first:.0f} s")


if __name__ == "__main__":
    core = sorted(os.sched_getaffinity(0))[:1]
    in_new_process(core, built_in_laws)
    for backend in ("native", "xla"):
        in_new_process(core, network, backend)
