"""Time a step of a spatial chain of ten links beside Exudyn's implicit one.

Usage, on Linux with a free core: python benchmarks/chain.py
"""

import itertools
import os

import numpy as np

import jaxmbd as mb
from cases import spatial_chain
from exudyn_peer import Peer, exudyn, items
from timing import in_new_process, seconds

LINKS, STEP, STEPS = 10, 1e-3, 1000


class ChainPeer(Peer):
    def __init__(self, model: mb.Model):
        from exudyn.rigidBodyUtilities import RigidBodyInertia  # once its build is chosen

        self.container = exudyn.SystemContainer()
        self.system = system = self.container.AddSystem()
        self.last = system.AddObject(items.ObjectGround())
        for i, link in enumerate(model.bodies.values()):
            inertia = RigidBodyInertia(float(link.mass), np.diag(link.inertia))
            body = system.CreateRigidBody(
                inertia=inertia, referencePosition=list(link.at), gravity=list(model["gravity"])
            )
            hinge, axis = list(link.at + link.markers["a"].at), list(np.eye(3)[2 - i % 2])
            system.CreateRevoluteJoint(itemNumbers=[self.last, body], position=hinge, axis=axis)
            self.last = body

    def point(self, frame: str) -> tuple[object, list[float]]:
        return self.last, [0.05, 0, 0]


def compare():
    model, tip = spatial_chain(LINKS), f"link{LINKS - 1}.b"

    def ours(step):
        return mb.simulate(model, [0, STEP * STEPS], step=step)[f"{tip}.x"][-1]

    first, best = seconds(ours, STEP), seconds(ours, STEP, repeats=15)
    peer, exact = ChainPeer(model), ours(STEP / 100)
    print(
        f"jaxmbd: {best / STEPS * 1e6:.3g} µs a step, "
        f"tip error {abs(ours(STEP) - exact):.1e} m, first call {first:.0f} s"
    )
    for newton, tolerances in {"tuned": (1e-8, 1e-10), "loose Newton": (1e-5, 1e-6)}.items():
        schemes, solvers = ["GeneralizedAlpha", "TrapezoidalIndex2"], ["EigenDense", "EigenSparse"]
        tunings = itertools.product(schemes, solvers, [0.5, 0.1, 0.01], [tolerances])
        tuning = min(tunings, key=lambda tuning: peer.solve(STEP, STEPS, tuning))
        theirs = min(peer.solve(STEP, STEPS, tuning) for _ in range(7))
        print(
            f"Exudyn, {newton}: {theirs / STEPS * 1e6:.3g} µs a step ({theirs / best:.2g}x), "
            f"tip error {abs(peer.last_x(tip) - exact):.1e} m"
        )


if __name__ == "__main__":
    in_new_process(sorted(os.sched_getaffinity(0))[:1], compare)
