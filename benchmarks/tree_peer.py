"""The sprung tree of `verbs.py` in Exudyn. Times cover the solver alone."""

import itertools

import numpy as np

from exudyn_peer import exudyn, items
from long_peers import NEWTON_TOLERANCES, POSITION, SCHEMES, LongPeer

LINEAR_SOLVERS = ("EigenSparse", "EigenDense")


class Tree(LongPeer):
    def __init__(self, model):
        super().__init__()
        system = self.system
        ground = system.AddObject(items.ObjectGround())
        tip = system.AddMarker(items.MarkerBodyPosition(bodyNumber=ground))
        ends = {"ground": (0.0, tip, self.coordinate(system.AddNode(items.NodePointGround()), 0))}
        for i in range(len(model.bodies)):
            bar, coil = model[f"bar{i}"], model[f"coil{i}"]
            (x, joined, turning), length, mass = ends[coil.base], float(bar.length), float(bar.mass)
            node = system.AddNode(
                items.NodeRigidBody2D(referenceCoordinates=[x + length / 2, 0, 0])
            )
            inertia = mass * length**2 / 12
            body = system.AddObject(
                items.ObjectRigidBody2D(mass=mass, inertia=inertia, nodeNumber=node)
            )
            start, end = (
                system.AddMarker(items.MarkerBodyPosition(bodyNumber=body, localPosition=[s, 0, 0]))
                for s in (-length / 2, length / 2)
            )
            angle, weight = self.coordinate(node, 2), mass * float(model["gravity"][1])
            system.AddObject(items.ObjectJointRevolute2D(markerNumbers=[joined, start]))
            system.AddObject(
                items.ObjectConnectorCoordinateSpringDamper(
                    markerNumbers=[turning, angle],
                    stiffness=float(coil.stiffness),
                    damping=float(coil.damping),
                )
            )
            system.AddLoad(items.LoadCoordinate(markerNumber=self.coordinate(node, 1), load=weight))
            ends[f"bar{i}.end"], self.last = (x + length, end, angle), end
        self.solvers = LINEAR_SOLVERS[: 1 if len(model.bodies) > 30 else 2]

    def height(self):
        return self.system.GetMarkerOutput(self.last, POSITION)[1]

    def simulate(self, duration, expected, allowed):
        """Seconds, at the longest fixed step that ends within `allowed` of the height."""
        tunings = [
            *itertools.product(SCHEMES, self.solvers, [0.5, 0.1], NEWTON_TOLERANCES.values())
        ]
        for steps in np.round(100 * 2 ** np.arange(0, 8, 0.5)).astype(int).tolist():
            seconds, _ = self.fastest(duration / steps, steps, tunings, 3)
            if abs(self.height() - expected) < allowed:
                return seconds
        raise ValueError(f"Exudyn ends at {self.height()}, not at {expected}.")

    def equilibrium(self, expected, allowed):
        """Seconds, in the fewest load steps that reach the height."""

        def attempt(*tuning):
            try:
                seconds = self.settle(*tuning)
            except exudyn.SolverError:
                return np.inf
            return seconds if abs(self.height() - expected) < allowed else np.inf

        tunings = itertools.product(self.solvers, (False, True), (1, 2, 4, 8) * 3)
        return min(itertools.starmap(attempt, tunings))
