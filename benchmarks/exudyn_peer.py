"""A planar jaxmbd model rebuilt from Exudyn's native C++ items, with tuned solver settings.

Exudyn's contact has no LuGre law, so it gets Coulomb friction, which is cheaper. It also writes no
output, and a slider gets one coordinate instead of three and two constraints.
"""

import contextlib
import io
import itertools
import sys
import time

import numpy as np
from scipy.interpolate import CubicSpline

import jaxmbd as mb

sys.exudynFast = True  # the AVX2 build without range checks
with contextlib.redirect_stdout(io.StringIO()):
    import exudyn
    import exudyn.itemInterface as items  # noqa: N813
exudyn.config.printToConsole = False

# Exudyn's damping is 1.5 (1 - e) / max(impact speed, floor). So small an e puts the floor above
# every impact here, which makes the damping constant.
RESTITUTION = 0.0133
# Relative and absolute Newton tolerances: Exudyn's own, and the loosest that keep its accuracy.
NEWTON_TOLERANCES = {"default": (1e-8, 1e-10), "loose": (1e-4, 1e-3)}
EACH_STEP = "each step"  # in place of a contractivity: renew the Jacobian once a step


class Peer:
    def __init__(self, model: mb.Model, start: mb.Run):
        """`start` is any run of `model`. Its first instant gives the assembled state."""
        self.model, self.container = model, exudyn.SystemContainer()
        self.system = self.container.AddSystem()
        self.bodies, self.nodes = {"ground": self.system.AddObject(items.ObjectGround())}, {}
        sliders = [c.follower for c in model.connections.values() if isinstance(c, mb.Prismatic)]
        for name in model.bodies:
            self.add_body(name, start, slides=name in sliders)
        for part in model.connections.values():
            self.add_connection(part)
        self.system.Assemble()

    def add_body(self, name: str, start: mb.Run, slides: bool) -> None:
        body, system = self.model[name], self.system
        ends = [f"{name}.start", f"{name}.end"] if isinstance(body, mb.Bar) else [name]

        def at_centre(*signals: str) -> list[float]:
            return [float(np.mean([start[f"{end}.{s}"][0] for end in ends])) for s in signals]

        mass, position = float(body.mass), at_centre("x", "y", "angle")
        velocity = at_centre("vx", "vy", "wz")
        if slides:
            node = items.Node1D(referenceCoordinates=position[:1], initialVelocities=velocity[:1])
            self.nodes[name] = system.AddNode(node)
            item = items.ObjectMass1D(mass=mass, nodeNumber=self.nodes[name])
        else:
            node = items.NodeRigidBody2D(referenceCoordinates=position, initialVelocities=velocity)
            self.nodes[name] = system.AddNode(node)
            inertia = float(mass * body.length**2 / 12 if body.inertia is None else body.inertia)
            item = items.ObjectRigidBody2D(mass=mass, inertia=inertia, nodeNumber=self.nodes[name])
        self.bodies[name] = system.AddObject(item)

    def point(self, frame: str) -> tuple[object, list[float]]:
        name, _, marker = frame.partition(".")
        if not marker:
            return self.bodies[name], [0, 0, 0]
        if name == "ground":
            return self.bodies[name], [*self.model[f"{frame}.at"], 0]
        half = float(self.model[f"{name}.length"]) / 2
        return self.bodies[name], [half if marker == "end" else -half, 0, 0]

    def markers(self, kind: type, *frames: str) -> list[object]:
        points = map(self.point, frames)
        return [self.system.AddMarker(kind(bodyNumber=b, localPosition=p)) for b, p in points]

    def add_connection(self, part: object) -> None:
        system = self.system
        if isinstance(part, mb.Revolute):
            markers = self.markers(items.MarkerBodyPosition, *part.ends())
            system.AddObject(items.ObjectJointRevolute2D(markerNumbers=markers))
        elif isinstance(part, mb.Motor):
            fixed = system.AddNode(items.NodePointGround())
            markers = [
                system.AddMarker(items.MarkerNodeCoordinate(nodeNumber=node, coordinate=number))
                for node, number in ((fixed, 0), (self.nodes[part.follower.partition(".")[0]], 2))
            ]
            drive = {"offset": float(part.speed), "velocityLevel": True}
            system.AddObject(items.ObjectConnectorCoordinate(markerNumbers=markers, **drive))
        elif isinstance(part, mb.ClearanceRevolute):
            radius, clearance = float(part.bore_radius), float(part.radial_clearance)
            state = items.NodeGenericData(
                numberOfDataCoordinates=4, initialCoordinates=[clearance, 0, 0, 0]
            )
            contact = items.ObjectContactSphereSphere(
                markerNumbers=self.markers(items.MarkerBodyRigid, part.journal, part.bore),
                nodeNumber=system.AddNode(state),
                spheresRadii=[radius - clearance, radius],
                isHollowSphere1=True,
                dynamicFriction=float(part.friction.mu_kinetic) if part.friction else 0.0,
                contactStiffness=float(part.normal.stiffness),
                contactStiffnessExponent=float(part.normal.exponent),
                impactModel=1,
                minimumImpactVelocity=1.5 * (1 - RESTITUTION) / float(part.normal.dissipation),
                restitutionCoefficient=RESTITUTION,
            )
            system.AddObject(contact)

    def solve(self, step: float, steps: int, tuning: tuple, period: float | None = None) -> float:
        """Run from the start, reading any sensor each `period`. Returns the seconds taken."""
        scheme, linear_solver, contractivity, tolerances = tuning
        settings = exudyn.SimulationSettings()
        settings.solution.file.write, settings.solution.sensors.active = False, bool(period)
        settings.solution.sensors.writePeriod = period or 1
        settings.show.globalTimers = False
        settings.linearSolver.solverType = getattr(exudyn.LinearSolverType, linear_solver)
        settings.linearSolver.reuseAnalyzedPattern = True
        integration = settings.timeIntegration
        integration.endTime, integration.numberOfSteps = step * steps, steps
        integration.solverType = getattr(exudyn.DynamicSolverType, scheme)
        # Like jaxmbd, it halves a step whose Newton iteration fails.
        integration.adaptiveStep, integration.automaticStepSize = True, False
        integration.discontinuous.useRecommendedStepSize = False
        integration.generalizedAlpha.constraintDriftTolerance = 1.0  # errors are measured instead
        newton = integration.newton
        newton.useModifiedNewton = True
        if contractivity == EACH_STEP:
            newton.modifiedNewtonJacUpdatePerStep = True
        else:
            newton.modifiedNewtonContractivity = contractivity
        newton.relativeTolerance, newton.absoluteTolerance = tolerances
        self.system.Assemble()
        begun = time.perf_counter()
        self.system.SolveDynamic(settings)
        return time.perf_counter() - begun

    def fastest_tuning(self, step: float, steps: int, newton: str) -> tuple:
        tunings = itertools.product(
            ["GeneralizedAlpha", "TrapezoidalIndex2"],
            ["EXUdense", "EigenDense", "EigenSparse"],
            [1e-2, 1e-3, 1e-4],
            [NEWTON_TOLERANCES[newton]],
        )
        return min(tunings, key=lambda tuning: self.solve(step, steps, tuning))

    def x_history(self, frame: str, times: np.ndarray, substeps: int, tuning: tuple) -> np.ndarray:
        body, point = self.point(frame)
        position, period = exudyn.OutputVariableType.Position, times[1] - times[0]
        sensor = self.system.AddSensor(
            items.SensorBody(
                bodyNumber=body,
                localPosition=point,
                storeInternal=True,
                outputVariableType=position,
            )
        )
        self.solve(period / substeps, (len(times) - 1) * substeps, tuning, period / substeps)
        instants, x = self.system.GetSensorStoredData(sensor).T[:2]
        return CubicSpline(instants, x)(times)  # a halved step moves the later ones off the grid

    def last_x(self, frame: str) -> float:
        body, point = self.point(frame)
        return self.system.GetObjectOutputBody(body, exudyn.OutputVariableType.Position, point)[0]
