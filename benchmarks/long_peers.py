"""Long chains and a cantilever in Exudyn, and that cantilever in PyElastica.

Times cover the solver alone: no model building, assembly, compilation or output.
"""

import itertools
import math
import time
from typing import NamedTuple

import numpy as np

from exudyn_peer import EACH_STEP, Peer, exudyn, items

GRAVITY = 9.81
LINK_LENGTH, LINK_WIDTH, LINK_MASS = 0.1, 0.02, 0.1
LENGTH, AXIAL_STIFFNESS, BENDING_STIFFNESS, MASS_PER_LENGTH = 1.0, 1000.0, 0.5, 0.1
FALL_TIME = 1.0
# To 1e-7 m, by `Cantilever` with 64 and 128 elements and up to 200,000 trapezoidal steps.
FALLEN_TIP = np.array([0.9503283, -0.2905675])
# Relative and absolute: Exudyn's own, and looser ones that keep its accuracy on these models.
NEWTON_TOLERANCES = {"default": (1e-8, 1e-10), "loose": (1e-5, 1e-6)}
SCHEMES = ("GeneralizedAlpha", "TrapezoidalIndex2")
POSITION = exudyn.OutputVariableType.Position


class Timed(NamedTuple):
    seconds: float
    point: np.ndarray
    settings: tuple  # the fastest of those tried


class LongPeer(Peer):
    """A system that is built item by item, since no jaxmbd model is needed to describe it."""

    def __init__(self):
        self.container = exudyn.SystemContainer()
        self.system = self.container.AddSystem()

    def coordinate(self, node: object, number: int) -> object:
        return self.system.AddMarker(items.MarkerNodeCoordinate(nodeNumber=node, coordinate=number))

    def hold(self, node: object, number: int, **options: object) -> None:
        fixed = self.coordinate(self.system.AddNode(items.NodePointGround()), 0)
        markers = [fixed, self.coordinate(node, number)]
        self.system.AddObject(items.ObjectConnectorCoordinate(markerNumbers=markers, **options))

    def settle(self, linear_solver: str, on_increment: bool, load_steps: int = 1) -> float:
        """Find the equilibrium. Returns the seconds taken."""
        settings = exudyn.SimulationSettings()
        settings.solution.file.write = settings.solution.sensors.active = False
        settings.show.globalTimers = False
        settings.linearSolver.solverType = getattr(exudyn.LinearSolverType, linear_solver)
        settings.linearSolver.reuseAnalyzedPattern = True
        static = settings.staticSolver
        static.verboseMode, static.adaptiveStep, static.computeLoadsJacobian = 0, False, False
        static.newton.residualMode, static.numberOfLoadSteps = int(on_increment), load_steps
        self.system.Assemble()
        begun = time.perf_counter()
        self.system.SolveStatic(settings)
        return time.perf_counter() - begun

    def fastest(self, step: float, steps: int, tunings: list[tuple], repeats: int) -> tuple:
        """The least seconds, and their tuning. The system is left at the end of that run."""

        def screen(tuning: tuple) -> float:
            try:
                return self.solve(step, steps, tuning)
            except exudyn.SolverError:
                return math.inf

        tuning = min(tunings, key=screen)
        return min(self.solve(step, steps, tuning) for _ in range(repeats)), tuning


class Chain(LongPeer):
    """Links in redundant coordinates, level along x and hinged at the origin.

    Planar links are slender. Spatial ones are those of `cases.spatial_chain`.
    """

    def __init__(self, links: int, spatial: bool):
        super().__init__()
        self.links = [self.system.AddObject(items.ObjectGround())]
        down = [0, -(0.75**0.5), -0.5] if spatial else [0, -1]
        for index in range(links):
            node = (self.add_block if spatial else self.add_bar)(index)
            # A load on a coordinate is cheaper than one on a body's mass.
            for axis in range(1, len(down)):
                marker, weight = self.coordinate(node, axis), LINK_MASS * GRAVITY * down[axis]
                self.system.AddLoad(items.LoadCoordinate(markerNumber=marker, load=weight))

    def add_bar(self, index: int) -> object:
        system, centre = self.system, [(index + 0.5) * LINK_LENGTH, 0, 0]
        node = system.AddNode(items.NodeRigidBody2D(referenceCoordinates=centre))
        inertia = LINK_MASS * LINK_LENGTH**2 / 12
        bar = items.ObjectRigidBody2D(mass=LINK_MASS, inertia=inertia, nodeNumber=node)
        self.links.append(system.AddObject(bar))
        offsets = (LINK_LENGTH / 2 if index else 0, -LINK_LENGTH / 2)
        markers = [
            system.AddMarker(items.MarkerBodyPosition(bodyNumber=body, localPosition=[x, 0, 0]))
            for body, x in zip(self.links[-2:], offsets, strict=True)
        ]
        system.AddObject(items.ObjectJointRevolute2D(markerNumbers=markers))
        return node

    def add_block(self, index: int) -> object:
        from exudyn.rigidBodyUtilities import InertiaCuboid  # once its build is chosen

        system, sides = self.system, [LINK_LENGTH, LINK_WIDTH, LINK_WIDTH]
        block = system.CreateRigidBody(
            inertia=InertiaCuboid(LINK_MASS / math.prod(sides), sides),
            referencePosition=[(index + 0.5) * LINK_LENGTH, 0, 0],
            nodeType=exudyn.NodeType.RotationEulerParameters,
        )
        self.links.append(block)
        hinge, axis = [index * LINK_LENGTH, 0, 0], list(np.eye(3)[2 - index % 2])
        system.CreateRevoluteJoint(itemNumbers=self.links[-2:], position=hinge, axis=axis)
        return system.GetObjectParameter(block, "nodeNumber")

    def end_of_link(self, number: int) -> np.ndarray:
        end = [LINK_LENGTH / 2, 0, 0]
        return np.array(self.system.GetObjectOutputBody(self.links[number], POSITION, end))


class Cable(LongPeer):
    """Planar ANCF elements along x. `quadrature` runs from 0, the fullest, to 2, the cheapest."""

    def __init__(self, elements: int, length: float, quadrature: int, **section: float):
        super().__init__()
        self.nodes = [
            self.system.AddNode(items.NodePoint2DSlope1(referenceCoordinates=[x, 0, 1, 0]))
            for x in np.linspace(0, length, elements + 1)
        ]
        options = {"length": length / elements, "useReducedOrderIntegration": quadrature, **section}
        self.elements = [
            self.system.AddObject(items.ObjectANCFCable2D(nodeNumbers=list(ends), **options))
            for ends in itertools.pairwise(self.nodes)
        ]

    def tip(self) -> np.ndarray:
        return np.array(self.system.GetNodeOutput(self.nodes[-1], POSITION)[:2])


class Cantilever(Cable):
    def __init__(self, elements: int, quadrature: int, force: float = 0, gravity: float = 0):
        """`force` acts on the tip along y, and `gravity` along -y."""
        super().__init__(
            elements,
            LENGTH,
            quadrature,
            massPerLength=MASS_PER_LENGTH,
            bendingStiffness=BENDING_STIFFNESS,
            axialStiffness=AXIAL_STIFFNESS,
        )
        system = self.system
        for number in (0, 1, 3):  # the slope's x component is the stretch, which stays free
            self.hold(self.nodes[0], number)
        if force:
            marker = self.coordinate(self.nodes[-1], 1)
            system.AddLoad(items.LoadCoordinate(markerNumber=marker, load=force))
        for element in self.elements if gravity else []:
            marker = system.AddMarker(items.MarkerBodyMass(bodyNumber=element))
            weight = items.LoadMassProportional(markerNumber=marker, loadVector=[0, -gravity, 0])
            system.AddLoad(weight)


def exudyn_chain(
    links: int,
    *,
    spatial: bool,
    newton: str = "default",
    step: float = 1e-3,
    steps: int = 1000,
    repeats: int = 3,
) -> Timed:
    """Seconds a step for a chain that falls from rest, and where the end of link 10 gets to."""
    if links < 10:
        raise ValueError(f"links is {links}, but the tenth link's end is the check value.")
    renewals = [0.5, 0.1] if spatial else [EACH_STEP]
    tunings = itertools.product(SCHEMES, ["EigenSparse"], renewals, [NEWTON_TOLERANCES[newton]])
    chain = Chain(links, spatial)
    seconds, tuning = chain.fastest(step, steps, list(tunings), repeats)
    return Timed(seconds / steps, chain.end_of_link(10)[: 3 if spatial else 2], tuning)


def exudyn_statics(
    elements: int,
    *,
    force: float = 0.5,
    quadrature: int = 2,
    on_increment: bool = False,
    repeats: int = 15,
) -> Timed:
    """Seconds to bend the cantilever by a dead tip load, and its tip.

    Exudyn's usual test of the residual leaves about 1e-7 m, which `on_increment` removes.
    """
    cable = Cantilever(elements, quadrature, force=force)
    seconds, solver = min(
        (cable.settle(solver, on_increment), solver)
        for solver in _linear_solvers(elements)
        for _ in range(repeats)
    )
    return Timed(seconds, cable.tip(), (solver,))


def exudyn_dynamics(
    elements: int,
    steps: int,
    *,
    newton: str = "loose",
    quadrature: int = 2,
    schemes: tuple[str, ...] = SCHEMES,
    repeats: int = 5,
) -> Timed:
    """Seconds for the undamped cantilever to fall from straight for `FALL_TIME`, and its tip."""
    cable = Cantilever(elements, quadrature, gravity=GRAVITY)
    tunings = itertools.product(
        schemes, _linear_solvers(elements), [0.5, 0.1, EACH_STEP], [NEWTON_TOLERANCES[newton]]
    )
    seconds, tuning = cable.fastest(FALL_TIME / steps, steps, list(tunings), repeats)
    return Timed(seconds, cable.tip(), tuning)


def _linear_solvers(elements: int) -> list[str]:
    return ["EigenSparse", "EigenDense"] if elements <= 16 else ["EigenSparse"]


def elastica_dynamics(
    elements: int,
    steps: int | None = None,
    *,
    shear_factor: float = 10.0,
    rotary_factor: float = 1.0,
    repeats: int = 3,
) -> Timed:
    """The fall of `exudyn_dynamics` in PyElastica, by default at its largest stable step.

    Its rod has shear and rotary inertia, which the cable lacks. `shear_factor` is kGA / EA, and
    `rotary_factor` scales the inertia of a round section. Suppressing either shortens the step.
    """
    rod = (elements, shear_factor, rotary_factor)
    steps = steps or fewest_stable_steps(*rod)
    _elastica_fall(*rod, steps, stop_after=1)  # Numba compiles
    falls = [_elastica_fall(*rod, steps) for _ in range(repeats)]
    if None in falls:
        raise ValueError(f"PyElastica is unstable with {elements} elements and {steps} steps.")
    return min(falls, key=lambda fall: fall.seconds)


def fewest_stable_steps(elements: int, shear_factor: float, rotary_factor: float) -> int:
    """Found to 1 % by whole runs, from just below the count that the highest frequency needs."""
    of_waves = max(1, shear_factor, 1 / rotary_factor) * (2 * elements / LENGTH) ** 2
    of_sections = shear_factor / rotary_factor * AXIAL_STIFFNESS / BENDING_STIFFNESS
    frequency = math.sqrt((of_waves + of_sections) * AXIAL_STIFFNESS / MASS_PER_LENGTH)
    for margin in np.geomspace(0.95, 1.3, 33):
        steps = math.ceil(margin * frequency * FALL_TIME / 2)
        if _elastica_fall(elements, shear_factor, rotary_factor, steps):
            return steps
    # A fine rod with stiff shear and little rotary inertia blows up late, however short the step.
    raise ValueError(
        f"PyElastica is unstable with {elements} elements, even in {steps} steps. "
        "Lower shear_factor or raise rotary_factor."
    )


def _elastica_fall(
    elements: int, shear_factor: float, rotary_factor: float, steps: int, stop_after: int = 0
) -> Timed | None:
    """One run, or None if it blows up."""
    import elastica  # takes seconds, which the benchmarks of Exudyn need not wait for

    class Simulator(elastica.BaseSystemCollection, elastica.Constraints, elastica.Forcing):
        pass

    radius = 2 * math.sqrt(BENDING_STIFFNESS / AXIAL_STIFFNESS)
    area, (x, y, z) = math.pi * radius**2, np.eye(3)
    # The clamp holds a whole element. Centred on the origin, that costs no first-order error.
    overhang = LENGTH / (2 * elements - 1)
    rod = elastica.CosseratRod.straight_rod(
        elements,
        start=-overhang * x,
        direction=x,
        normal=z,
        base_length=LENGTH + overhang,
        base_radius=radius,
        density=MASS_PER_LENGTH / area,
        youngs_modulus=AXIAL_STIFFNESS / area,
        shear_modulus=shear_factor * AXIAL_STIFFNESS / area * 28 / 27,  # its k is 27/28
    )
    rod.mass_second_moment_of_inertia *= rotary_factor
    rod.inv_mass_second_moment_of_inertia /= rotary_factor
    simulator, stepper = Simulator(), elastica.PositionVerlet()
    simulator.append(rod)
    simulator.constrain(rod).using(
        elastica.OneEndFixedBC, constrained_position_idx=(0,), constrained_director_idx=(0,)
    )
    simulator.add_forcing_to(rod).using(elastica.GravityForces, acc_gravity=-GRAVITY * y)
    simulator.finalize()

    now, step, begun = 0.0, FALL_TIME / steps, time.perf_counter()
    for count in range(stop_after or steps)[::-1]:
        now = stepper.step(simulator, now, step)
        # No point of a stable rod gets as fast as a body in free fall.
        if count % 200 == 0 and not np.abs(rod.velocity_collection).max() < GRAVITY * FALL_TIME:
            return None
    return Timed(time.perf_counter() - begun, rod.position_collection[:2, -1].copy(), (steps,))
