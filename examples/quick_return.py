"""A shaper's quick-return mechanism with two loose pins: build it, fit it, and map its load.

Usage: python examples/quick_return.py [folder]
"""

import sys
from pathlib import Path

import numpy as np

import jaxmbd as mb

folder = Path(sys.argv[1] if sys.argv[1:] else "quick_return")
folder.mkdir(exist_ok=True)

# 1. The crank carries a block that slides along a rocking lever, which draws the ram by a link.
pin = {
    "bore_radius": 0.01,
    "radial_clearance": 5e-5,
    "normal": mb.HuntCrossley(stiffness=1e9, dissipation=20.0),
    "friction": mb.LuGre(mu_static=0.18, mu_kinetic=0.12),
}
shaper = mb.Model.planar(
    gravity=(0, -9.81),
    ground={"shaft": mb.Marker(at=(0, 0.2)), "way": mb.Marker(at=(0, 0.42))},
    crank=mb.Bar(length=0.08, mass=0.5),
    block=mb.RigidBody(mass=0.2, inertia=1e-4, angle=1.2),
    lever=mb.Bar(length=0.4, mass=1.5, angle=1.2),
    link=mb.Bar(length=0.15, mass=0.3, angle=2.8),
    ram=mb.RigidBody(mass=3.0, inertia=0.01),
    main=mb.Revolute("ground.shaft", "crank.start"),
    motor=mb.Motor("ground.shaft", "crank.start", speed=15.0),
    crankpin=mb.ClearanceRevolute("block", "crank.end", **pin),
    slot=mb.Prismatic("lever.start", "block"),
    pivot=mb.Revolute("ground", "lever.start"),
    knuckle=mb.Revolute("lever.end", "link.start"),
    rampin=mb.ClearanceRevolute("ram", "link.end", **pin),
    guide=mb.Prismatic("ground.way", "ram"),
)
run = mb.simulate(shaper, np.linspace(0, 2 * np.pi / 15, 1001))
returning = float((run["ram.vx"] > 0).mean())
print(f"{shaper}\n{run}\nThe return stroke takes {returning:.0%} of a turn.\n")
mb.draw(run, time=0.2, signals=["ram.vx"]).savefig(folder / "shaper.png")

# 2. A logger's file, with semicolons and decimal commas. The run above stands in for the rig.
log = run.to_pandas("motor.torque").set_axis(["torque [Nm]"], axis="columns")
log += np.random.default_rng(0).normal(scale=0.02, size=log.shape)
log.to_csv(folder / "rig.csv", sep=";", decimal=",")

data = mb.read_measurements(folder / "rig.csv", signals={"motor.torque": "torque"})
friction = "crankpin.friction.mu_kinetic"
tied = {
    "crankpin.friction.mu_static": (friction, 1.5),
    "rampin.friction.mu_static": (friction, 1.5),
    "rampin.friction.mu_kinetic": friction,
}
result = mb.fit(shaper.replace({friction: 0.04}), data, [friction], tied=tied)
print(result.summary())

# 3. The peak force in each pin of the fitted machine, over speed.
loads = mb.sweep(result.model, {"motor.speed": np.linspace(5, 40, 8)}, times=mb.Turns(2))
peaks = loads[["crankpin.normal_force", "rampin.normal_force"]].to_pandas()
print(peaks.round())
peaks.plot(xlabel="speed (rad/s)", ylabel="peak (N)").figure.savefig(folder / "loads.png")
