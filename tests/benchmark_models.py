"""Public benchmark mechanisms: Andrews' squeezer, and three from the IFToMM collection."""

import numpy as np
from scipy.spatial.transform import Rotation

import jaxmbd as mb

G = 9.81


def frame_with(axis, direction):
    """A rotation matrix whose `axis` (0, 1 or 2) points along `direction`."""
    return Rotation.align_vectors([direction], [np.eye(3)[axis]])[0].as_matrix()


def andrews_squeezer():
    """From the Test Set for IVP Solvers (Mazzia and Magherini), after Schiehlen's handbook."""
    beta, gamma, phi = -0.06171389001427645, 0.45527981916307037, 0.22266839016588588
    delta, epsilon = 0.48736497954384256, 1.2305474445498212

    def body(mass, inertia, angle, centre, **points):
        markers = {name: mb.Marker(at=at) for name, at in points.items()}
        return mb.RigidBody(
            mass=mass, inertia=inertia, angle=angle, centre_of_mass=centre, markers=markers
        )

    fixed = {"A": (-0.06934, -0.00227), "B": (-0.03635, 0.03273), "C": (0.014, 0.072)}
    return mb.Model.planar(
        ground={name: mb.Marker(at=at) for name, at in fixed.items()},
        b1=body(0.04325, 2.194e-6, beta, (0.00092, 0), F=(0.007, 0)),
        b2=body(0.00365, 4.41e-7, beta, (-0.0115, 0), E=(-0.028, 0)),
        b3=body(0.02373, 5.255e-6, gamma, (0.01043, -0.01874), E=(0, -0.035), D=(0.02, -0.018)),
        b4=body(0.00706, 5.667e-7, phi + delta, (0, -0.00579), E=(0, -0.02)),
        b5=body(0.0705, 1.169e-5, delta, (0.02308, 0.00916), G=(0.04, 0)),
        b6=body(0.00706, 5.667e-7, epsilon - phi, (0.00579, 0), E=(0.02, 0)),
        b7=body(0.05498, 1.912e-5, epsilon, (-0.00449, -0.01228), H=(0, -0.04)),
        o=mb.Revolute("ground", "b1"),
        f=mb.Revolute("b1.F", "b2"),
        b=mb.Revolute("ground.B", "b3"),
        a5=mb.Revolute("ground.A", "b5"),
        a7=mb.Revolute("ground.A", "b7"),
        g=mb.Revolute("b5.G", "b4"),
        h=mb.Revolute("b7.H", "b6"),
        e3=mb.Revolute("b2.E", "b3.E"),
        e4=mb.Revolute("b2.E", "b4.E"),
        e6=mb.Revolute("b2.E", "b6.E"),
        spring=mb.Spring("ground.C", "b3.D", stiffness=4530, rest_length=0.07785),
        torque=mb.Torque("b1", 0.033),
    )


def double_four_bar(angle=np.pi / 2, spin=-1.0, **parts):
    """Whenever its bars lie level, its one degree of freedom becomes three."""
    top = np.array([np.cos(angle), np.sin(angle)])
    return mb.Model.planar(
        gravity=(0, -G),
        ground={f"p{i}": mb.Marker(at=(i, 0)) for i in range(3)},
        **{
            f"post{i}": mb.Bar(length=1, mass=1, at=(i, 0), angle=angle, angular_velocity=spin)
            for i in range(3)
        },
        **{f"beam{i}": mb.Bar(length=1, mass=1, at=top + np.array([i, 0])) for i in range(2)},
        **{f"foot{i}": mb.Revolute(f"ground.p{i}", f"post{i}.start") for i in range(3)},
        **{f"left{i}": mb.Revolute(f"post{i}.end", f"beam{i}.start") for i in range(2)},
        **{f"right{i}": mb.Revolute(f"beam{i}.end", f"post{i + 1}.end") for i in range(2)},
        **parts,
    )


def bricard():
    """Five bars along the edges of a cube. Counting gives it no freedom, and it has one."""
    points = np.array([[0, 0, 0], [1, 0, 0], [1, -1, 0], [1, -1, 1], [0, -1, 1], [0, 0, 1.0]])
    axes = [frame_with(2, np.eye(3)["xyz".index(axis)]) for axis in "yzxyzx"]
    parts = {}
    for i in range(5):
        centre, along = (points[i] + points[i + 1]) / 2, np.abs(points[i + 1] - points[i])
        ends = {
            name: mb.Marker(at=points[k] - centre, rotation=axes[k])
            for name, k in (("a", i), ("b", i + 1))
        }
        inertia = np.where(along, 0.02 / 12, 1.01 / 12)
        parts[f"bar{i}"] = mb.RigidBody(mass=1, inertia=inertia, at=centre, markers=ends)
    frames = ["ground.a", *(f"bar{i}.{end}" for i in range(5) for end in "ab"), "ground.b"]
    return mb.Model.spatial(
        gravity=(0, -G, 0),
        ground={
            name: mb.Marker(at=points[k], rotation=axes[k]) for name, k in (("a", 0), ("b", 5))
        },
        **parts,
        **{f"hinge{i}": mb.Revolute(*frames[2 * i : 2 * i + 2]) for i in range(6)},
    )


def flyball_governor():
    """Its spring-dampers are 10^5 times faster than its motion."""
    rod, cube, slope = 3000 * 0.01**2, 3000 * 0.1**3, np.pi / 6
    about_y, upright = frame_with(2, (0, 1, 0)), frame_with(0, (0, 0, 1))
    across, along = rod * (1 + 0.01**2) / 12, rod * 0.01**2 / 6
    centre = (rod / 2 + 5) / (rod + 5)  # of an arm with its point mass
    swing = across + rod * (centre - 0.5) ** 2 + 5 * (1 - centre) ** 2
    parts, sides = {}, {"right": 1, "left": -1}
    turns = {n: Rotation.from_euler("z", (1 - s) * np.pi / 2).as_matrix() for n, s in sides.items()}
    for name, side in sides.items():
        parts[name] = mb.Bar(
            length=1,
            mass=rod + 5,
            centre_of_mass=(centre, 0, 0),
            inertia=(along, swing, swing),
            at=(0.05 * side, 0, 1),
            rotation=turns[name] @ Rotation.from_euler("y", slope).as_matrix(),
            markers={"pin": mb.Marker(rotation=about_y), "middle": mb.Marker(at=(0.5, 0, 0))},
        )
        parts[f"{name}_hinge"] = mb.Revolute(f"shaft.{name}", f"{name}.pin")
        parts[f"{name}_spring"] = mb.Spring(f"cube.{name}", f"{name}.middle", 8e5, 0.5, 4e4)
    return mb.Model.spatial(
        gravity=(0, 0, -G),
        shaft=mb.RigidBody(
            mass=rod,
            inertia=(across, across, along),
            centre_of_mass=(0, 0, 0.5),
            angular_velocity=(0, 0, 2 * np.pi),
            markers={
                n: mb.Marker(at=(0.05 * s, 0, 1), rotation=turns[n] @ about_y)
                for n, s in sides.items()
            }
            | {"rail": mb.Marker(rotation=upright)},
        ),
        **parts,
        cube=mb.RigidBody(
            mass=cube,
            inertia=[cube * 0.1**2 / 6] * 3,
            at=(0, 0, 0.5),
            markers={n: mb.Marker(at=(0.05 * s, 0, 0)) for n, s in sides.items()}
            | {"rail": mb.Marker(rotation=upright)},
        ),
        bearing=mb.Revolute("ground", "shaft"),
        slide=mb.Prismatic("shaft.rail", "cube.rail"),
    )
