"""Solve the IFToMM stiff flyball governor in Exudyn, for the heights that the tests expect."""

import numpy as np
from scipy.spatial.transform import Rotation

from exudyn_peer import exudyn, items

DENSITY, SPIN, GRAVITY = 3000, 2 * np.pi, [0, 0, -9.81]


def heights(step: float) -> list[float]:
    from exudyn.rigidBodyUtilities import (
        InertiaCuboid,
        InertiaMassPoint,
    )  # once its build is chosen

    container = exudyn.SystemContainer()
    system = container.AddSystem()

    def add(inertia, at, rotation=None):
        return system.CreateRigidBody(
            inertia=inertia,
            referencePosition=list(at),
            referenceRotationMatrix=np.eye(3) if rotation is None else rotation,
            initialVelocity=list(np.cross([0, 0, SPIN], at)),
            initialAngularVelocity=[0, 0, SPIN],
            gravity=GRAVITY,
        )

    shaft = add(InertiaCuboid(DENSITY, [0.01, 0.01, 1]), [0, 0, 0.5])
    cube = add(InertiaCuboid(DENSITY, [0.1, 0.1, 0.1]), [0, 0, 0.5])
    ground = system.AddObject(items.ObjectGround())
    system.CreateRevoluteJoint(itemNumbers=[ground, shaft], position=[0, 0, 0], axis=[0, 0, 1])
    system.CreatePrismaticJoint(itemNumbers=[shaft, cube], position=[0, 0, 0.5], axis=[0, 0, 1])
    for side in (1, -1):
        turn = Rotation.from_euler("yz", [np.pi / 6, (1 - side) * np.pi / 2]).as_matrix()
        hinge = np.array([0.05 * side, 0, 1])
        inertia = InertiaCuboid(DENSITY, [1, 0.01, 0.01]) + InertiaMassPoint(5).Translated(
            [0.5, 0, 0]
        )
        arm = add(inertia, hinge + turn[:, 0] / 2, turn)
        system.CreateRevoluteJoint(itemNumbers=[shaft, arm], position=list(hinge), axis=[0, 1, 0])
        system.CreateSpringDamper(
            itemNumbers=[cube, arm],
            localPosition0=[0.05 * side, 0, 0],
            referenceLength=0.5,
            stiffness=8e5,
            damping=4e4,
        )
    position = exudyn.OutputVariableType.Position
    sensor = system.AddSensor(
        items.SensorBody(bodyNumber=cube, storeInternal=True, outputVariableType=position)
    )
    system.Assemble()

    settings = exudyn.SimulationSettings()
    settings.solution.file.write = False
    settings.solution.sensors.writePeriod = 1
    settings.timeIntegration.endTime, settings.timeIntegration.numberOfSteps = 10, round(10 / step)
    system.SolveDynamic(settings)
    return system.GetSensorStoredData(sensor)[:, 3].round(7).tolist()


if __name__ == "__main__":
    for step in (2e-4, 5e-5):
        print(step, heights(step))
