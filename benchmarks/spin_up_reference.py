"""Solve the spin-up beam in Exudyn, for the tip deflections that the tests expect.

A beam without shear or rotary inertia is clamped to a hub that reaches 6 rad/s in 15 s.

Usage: python benchmarks/spin_up_reference.py
"""

import math

import numpy as np
from scipy.interpolate import CubicSpline

from exudyn_peer import items
from long_peers import POSITION, Cable

LENGTH = 10.0
SECTION = {"axialStiffness": 2.8e7, "bendingStiffness": 1.4e4, "massPerLength": 1.2}
SPEED, RAMP_TIME, END_TIME = 6.0, 15.0, 20.0
TIMES = np.arange(2.0, END_TIME + 1, 2)
TUNING = ("GeneralizedAlpha", "EigenSparse", 0.1, (1e-8, 1e-6))


def hub_angle(time: float) -> float:
    if time > RAMP_TIME:
        return SPEED * (time - RAMP_TIME / 2)
    rate = 2 * math.pi / RAMP_TIME
    return SPEED / RAMP_TIME * (time**2 / 2 + (math.cos(rate * time) - 1) / rate**2)


def tip_history(elements: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Times, and the tip's deflection as a complex number: along the hub's x axis, and across."""
    beam = Cable(elements, LENGTH, quadrature=1, **SECTION)
    system = beam.system
    hub = system.AddNode(items.NodeRigidBody2D())
    system.AddObject(items.ObjectRigidBody2D(mass=1, inertia=1, nodeNumber=hub))
    beam.hold(hub, 0)
    beam.hold(hub, 1)
    beam.hold(hub, 2, offsetUserFunction=lambda _system, time, *_: hub_angle(time))
    frames = [system.AddMarker(items.MarkerNodeRigid(nodeNumber=n)) for n in (hub, beam.nodes[0])]
    clamp = items.ObjectJointGeneric(markerNumbers=frames, constrainedAxes=[1, 1, 0, 0, 0, 1])
    system.AddObject(clamp)
    sensor = system.AddSensor(
        items.SensorNode(nodeNumber=beam.nodes[-1], storeInternal=True, outputVariableType=POSITION)
    )
    beam.solve(step, round(END_TIME / step), TUNING, period=step)
    times, x, y = system.GetSensorStoredData(sensor).T[:3]
    return times, (x + 1j * y) * np.exp(-1j * np.vectorize(hub_angle)(times)) - LENGTH


def deflections(elements: int, step: float) -> np.ndarray:
    """Rows of time, across and along: at `TIMES`, then at the extreme across and that along."""
    times, tip = tip_history(elements, step)
    extremes = [times[np.abs(part).argmax()] for part in (tip.imag, tip.real)]
    instants = np.append(TIMES, extremes)
    sampled = CubicSpline(times, tip)(instants)
    return np.column_stack([instants, sampled.imag, sampled.real])


def main(elements: int = 32, step: float = 2.5e-4) -> None:
    fine = deflections(elements, step)
    print(f"{'t, s':>8} {'across, m':>13} {'along, m':>13}")
    labels = [""] * len(TIMES) + ["extreme across", "extreme along"]
    for (time, across, along), label in zip(fine, labels, strict=True):
        print(f"{time:8.3f} {across:13.8f} {along:13.8f}  {label}".rstrip())
    coarser = {"Half the elements": (elements // 2, step), "Twice the step": (elements, 2 * step)}
    for name, settings in coarser.items():
        change = np.abs(deflections(*settings) - fine)[: len(TIMES)].max(axis=0)
        print(f"{name}: changes of up to {change[1]:.1e} m across and {change[2]:.1e} m along")


if __name__ == "__main__":
    main()
