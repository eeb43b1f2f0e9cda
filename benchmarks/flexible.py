"""Reduction and flexible-body stepping, against Exudyn in the same run. Each gets one core.

python benchmarks/flexible.py            both comparisons
python benchmarks/flexible.py large      300,000 DOF, as a bar and as a cube, without Exudyn
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import importlib
import itertools
import resource
import sys
import time

import numpy as np

import jaxmbd as mb
from timing import in_new_process, interleaved

STEEL = {"youngs_modulus": 207e9, "poisson_ratio": 0.3, "density": 7850}
BODIES = {"bar": ((1, 0.1, 0.1), (100, 9, 9)), "cube": ((0.2, 0.2, 0.2), (21, 21, 21))}
LARGE_BODIES = {"bar": ((1, 0.1, 0.1), (226, 20, 20)), "cube": ((0.2, 0.2, 0.2), (46, 46, 45))}
ENDS, MODES = ["start", "end"], 20
CRANK, ROD, SLIDER_MASS, SPEED, DAMPING = 0.15, 0.3, 0.075552, 150.0, 1e-6
STEP, STEPS = 1e-5, 10_000


def cpu_seconds(function):
    begun = time.process_time()
    function()
    return time.process_time() - begun


def exudyn_model(structure):
    importlib.import_module("exudyn_peer")  # first, since it chooses Exudyn's fast build
    from exudyn.FEM import FEMinterface
    from scipy.sparse import csr_matrix

    fem = FEMinterface()
    fem.nodes = {"Position": structure.nodes}
    fem.stiffnessMatrix, fem.massMatrix = map(csr_matrix, (structure.stiffness, structure.mass))
    return fem


def compare_reduction(name, rounds):
    structure = mb.fe.solid(mb.fe.Mesh.box(*BODIES[name]), **STEEL)
    fem, found = exudyn_model(structure), []
    faces = [structure.mesh.sets[end].tolist() for end in ENDS]
    calls = {
        "jaxmbd": lambda: found.append(mb.fe.craig_bampton(structure, ENDS, MODES)),
        "Exudyn": lambda: fem.ComputeHurtyCraigBamptonModes(faces, MODES),
    }
    best = interleaved({who: lambda f=f: cpu_seconds(f) for who, f in calls.items()}, rounds)
    ours, theirs = best.values()
    difference = abs(np.sqrt(np.diag(found[0].stiffness)[12:] / np.sort(fem.eigenValues)) - 1).max()
    print(
        f"{name}, {len(structure.dofs)} DOF: {ours:.2f} s, Exudyn {theirs:.2f} s, "
        f"{theirs / ours:.1f} times; frequencies agree to {difference:.0e}"
    )


def reduce_large(name):
    begun = time.process_time()
    structure = mb.fe.solid(mb.fe.Mesh.box(*LARGE_BODIES[name]), **STEEL)
    assembly = time.process_time() - begun
    reduction = cpu_seconds(lambda: mb.fe.craig_bampton(structure, ENDS, MODES))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return (
        f"{name}, {len(structure.dofs)} DOF: assembly {assembly:.0f} s, "
        f"reduction {reduction:.0f} s, peak memory {peak:.1f} GB"
    )


def slider_crank(reduced, builder):
    """In space, the rod has a ball at the slider, and the guide takes its other loads."""
    size = 2 if builder == mb.Model.planar else 3
    inertia = 1e-4 if size == 2 else (1e-4,) * 3
    return builder(
        crank=mb.Bar(length=CRANK, mass=0.36),
        rod=mb.FlexibleBody(reduced, at=(CRANK, 0, 0)[:size]),
        slider=mb.RigidBody(mass=SLIDER_MASS, inertia=inertia, at=(CRANK + ROD, 0, 0)[:size]),
        main=mb.Revolute("ground", "crank.start"),
        motor=mb.Motor("ground", "crank.start", speed=SPEED),
        crankpin=mb.Revolute("crank.end", "rod.start"),
        wristpin=(mb.Revolute if size == 2 else mb.Spherical)("slider", "rod.end"),
        guide=mb.Prismatic("ground", "slider"),
    )


class FlexiblePeer:
    """The same mechanism from Exudyn's C++ items, with the very modes that `model` keeps.

    It has fewer joints: a planar crank, a slider with one coordinate, and ball joints.
    """

    def __init__(self, structure, model):
        from exudyn.FEM import ObjectFFRFreducedOrderInterface

        from exudyn_peer import Peer, exudyn, items
        from jaxmbd.fe.floating import floating

        reduced, fem = model["rod"].reduced, exudyn_model(structure)
        shapes = reduced.basis @ floating(reduced, model.space).shapes
        fem.modeBasis, self.modes = {"matrix": shapes, "type": "NormalModes"}, shapes.shape[1]
        self.container = exudyn.SystemContainer()
        self.system = system = self.container.AddSystem()
        self.solve = lambda tuning: Peer.solve(self, STEP, STEPS, tuning)

        rod = ObjectFFRFreducedOrderInterface(fem).AddObjectFFRFreducedOrder(
            system,
            positionRef=[CRANK, 0, 0],
            initialVelocity=[0, SPEED * CRANK, 0],
            initialAngularVelocity=[0, 0, -SPEED * CRANK / ROD],
            stiffnessProportionalDamping=DAMPING,
        )["oFFRFreducedOrder"]
        hub = system.AddNode(items.NodeRigidBody2D(initialVelocities=[0, 0, SPEED]))
        crank = system.AddObject(items.ObjectRigidBody2D(mass=0.36, inertia=3e-3, nodeNumber=hub))
        self.slide = system.AddNode(items.Node1D(referenceCoordinates=[CRANK + ROD]))
        slider = system.AddObject(items.ObjectMass1D(mass=SLIDER_MASS, nodeNumber=self.slide))

        def point(body, x=0.0):
            return system.AddMarker(
                items.MarkerBodyPosition(bodyNumber=body, localPosition=[x, 0, 0])
            )

        def coordinate(node, number):
            return system.AddMarker(items.MarkerNodeCoordinate(nodeNumber=node, coordinate=number))

        ground = point(system.AddObject(items.ObjectGround()))
        system.AddObject(items.ObjectJointRevolute2D(markerNumbers=[ground, point(crank)]))
        drive = [coordinate(system.AddNode(items.NodePointGround()), 0), coordinate(hub, 2)]
        system.AddObject(
            items.ObjectConnectorCoordinate(markerNumbers=drive, offset=SPEED, velocityLevel=True)
        )
        for end, other in zip(ENDS, (point(crank, CRANK), point(slider)), strict=True):
            face = structure.mesh.sets[end]  # rigid, so its middle node alone gives its position
            middle = face[np.linalg.norm(structure.nodes[face, 1:], axis=1).argmin()]
            pin = items.MarkerSuperElementPosition(
                bodyNumber=rod, meshNodeNumbers=[int(middle)], weightingFactors=[1.0]
            )
            system.AddObject(
                items.ObjectJointSpherical(markerNumbers=[other, system.AddMarker(pin)])
            )
        self.stroke = lambda: (
            CRANK
            + ROD
            + np.ravel(system.GetNodeOutput(self.slide, exudyn.OutputVariableType.Coordinates))[0]
        )

    def fastest_tuning(self):
        from exudyn_peer import NEWTON_TOLERANCES

        tunings = itertools.product(
            ["GeneralizedAlpha", "TrapezoidalIndex2"],
            ["EXUdense", "EigenSparse"],
            [1e-2, 1e-3],
            NEWTON_TOLERANCES.values(),
        )
        return min(tunings, key=self.solve)


def compare_stepping(builder, modes):
    mesh = mb.fe.Mesh.box((ROD, 0.008, 0.008), (20, 2, 2)).quadratic()
    structure = mb.fe.solid(mesh, **STEEL, damping=mb.fe.Damping(stiffness=DAMPING))
    model = slider_crank(mb.fe.craig_bampton(structure, ENDS, modes), builder)
    peer, times = FlexiblePeer(structure, model), [0, STEP * STEPS]
    tuning, run = peer.fastest_tuning(), mb.simulate(model, times, step=STEP)
    calls = {
        "jaxmbd": lambda: mb.simulate(model, times, step=STEP),
        "Exudyn": lambda: peer.solve(tuning),
    }
    best = interleaved({who: lambda f=f: cpu_seconds(f) for who, f in calls.items()}, 5)
    ours, theirs = (1e6 * seconds / STEPS for seconds in best.values())
    print(
        f"{model.space.name} slider-crank, {peer.modes} modes: {ours:.2f} µs a step, "
        f"Exudyn {theirs:.2f}, {theirs / ours:.1f} times; "
        f"the sliders end {abs(peer.stroke() - run['slider.x'][-1]):.0e} m apart"
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["large"]:
        for name in LARGE_BODIES:
            print(in_new_process(os.sched_getaffinity(0), reduce_large, name), flush=True)
    else:
        compare_reduction("bar", rounds=3)
        compare_reduction("cube", rounds=1)
        for builder, modes in ((mb.Model.planar, 8), (mb.Model.planar, 30), (mb.Model.spatial, 8)):
            compare_stepping(builder, modes)
