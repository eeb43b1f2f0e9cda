"""Find the smallest spring preload that keeps a slider-crank's loose pin in contact.

Usage: python examples/least_preload.py [picture.png]

Once the pin lets go, its least force is zero and has no gradient. So Newton's method comes from
above, and aims for a small margin of force.
"""

import sys

import jax
import numpy as np
from matplotlib import pyplot

import jaxmbd as mb

MARGIN = 1.0  # N
RATE = 10.0  # N/m: so soft that the spring's force barely changes over the stroke
SETTLING_TURNS, SAMPLES = 3, 720

model = mb.mechanisms.slider_crank(
    gravity=None,
    ground={"seat": mb.Marker(at=(0.27, 0))},
    spring=mb.Spring("ground.seat", "slider", stiffness=RATE, rest_length=0.1),
)
times = mb.Turns(SETTLING_TURNS + 1, SAMPLES)(model)


@jax.jit
def pin_force(preload):
    """Over a steady turn. The preload is the spring's push at outer dead centre."""
    loaded = model.replace({"spring.rest_length": 0.1 + preload / RATE})
    return mb.simulate(loaded, times)["wristpin.normal_force"][-SAMPLES:]


least_force = jax.jit(jax.value_and_grad(lambda preload: pin_force(preload).min()))

preload = 100.0
for _ in range(20):
    force, slope = map(float, least_force(preload))
    print(f"preload {preload:7.3f} N: least pin force {force:7.3f} N, slope {slope:.3f}")
    if abs(force - MARGIN) < 0.01:
        break
    # Never more than most of the way to letting go.
    preload -= min(force - MARGIN, 0.8 * force) / slope

figure, panel = pyplot.subplots(figsize=(8, 4), layout="constrained")
angles = np.linspace(0, 360, SAMPLES + 1)[1:]
for load in (0.0, preload):
    panel.plot(angles, pin_force(load), linewidth=1, label=f"preload {load:.1f} N")
panel.set(xlabel="crank angle (°)", ylabel="pin force (N)")
panel.legend()
picture = sys.argv[1] if len(sys.argv) > 1 else "least_preload.png"
figure.savefig(picture, dpi=150)
print(f"Saved {picture}")
