"""A meshed connecting rod, reduced and validated, in the slider-crank with a loose wrist pin.

    python examples/flexible_rod.py [folder]

It prints the peak pin force and stress beside the rigid rod's, and fills the folder with the
validation plots and with files for ParaView.
"""

import sys
from pathlib import Path

import numpy as np

import jaxmbd as mb

LENGTH, BORE, EYE, THICKNESS = 0.12, 0.010, 0.014, 0.012
AROUND, ALONG = 16, 10  # cells round an eye, and along the shank


def rod_mesh() -> mb.fe.Mesh:
    """Two rings and a shank, as quadrilaterals that are then drawn out into hexahedra."""
    angles = np.linspace(0, 2 * np.pi, AROUND + 1)
    ring = np.array([[BORE], [EYE]]) * np.exp(1j * angles)
    root = EYE * np.exp(1j * angles[1] * np.array([-1, 0, 1]))
    shank = np.linspace(root, LENGTH - root.conj(), ALONG + 1)
    patches = [ring, LENGTH - ring, shank]
    corners = np.concatenate(
        [np.stack([p[:-1, :-1], p[1:, :-1], p[1:, 1:], p[:-1, 1:]], -1).ravel() for p in patches]
    )
    points, quads = np.unique(corners.round(9), return_inverse=True)
    levels = THICKNESS * np.array([-0.5, 0.5])
    nodes = np.concatenate([np.c_[points.real, points.imag, 0 * points.real + z] for z in levels])
    quads = quads.reshape(-1, 4)
    bores = {
        name: np.flatnonzero(np.isclose(np.hypot(nodes[:, 0] - x, nodes[:, 1]), BORE))
        for name, x in (("start", 0), ("end", LENGTH))
    }
    return mb.fe.Mesh(nodes, {"hexahedron": np.c_[quads, quads + len(points)]}, bores).quadratic()


# A mesh file serves as well: mb.fe.solid("rod.msh", ...), with named sets on the two bores.
structure = mb.fe.solid(rod_mesh(), youngs_modulus=207e9, poisson_ratio=0.3, density=7850)
times = np.linspace(0, 0.1, 5001)
engine = mb.mechanisms.slider_crank(speed=157.0, normal=mb.HuntCrossley(2e10, 1.0))

# The rigid rod has the mesh's mass and inertia. Its impacts say which frequencies matter.
static = mb.fe.craig_bampton(structure, ["start", "end"], modes=0)
twin = mb.FlexibleBody(static, at=(0.05, 0)).stiffened(engine.space)
rigid = mb.simulate(engine.replace({"rod": twin}), times)
contact_time = np.nanmin(rigid.impacts("wristpin").duration)

reduced = mb.fe.craig_bampton(
    structure,
    ["start", "end"],
    modes="auto",
    contact_time=contact_time,
    # The eyes are over a third of the mass, and move with their bores far beyond these impacts.
    criteria=mb.fe.Criteria(effective_mass=0.5, directions="xy"),
)
print(f"{structure}\n{reduced}\n{reduced.truncation}\n")

flexible = mb.simulate(engine.replace({"rod": mb.FlexibleBody(reduced, at=(0.05, 0))}), times)
validation = mb.validate_reduction(structure, reduced, flexible)
print(validation, "\n")

fields = mb.recover(flexible, "rod")
peak = fields.peak_stress()
forces = [float(run.peak("wristpin.normal_force")) for run in (rigid, flexible)]
nominal = forces[0] / (2 * EYE * np.sin(2 * np.pi / AROUND) * THICKNESS)
print(f"{'':24}{'rigid':>8}{'flexible':>10}")
print(f"{'peak pin force (N)':24}{forces[0]:8.0f}{forces[1]:10.0f}")
print(f"{'peak stress (MPa)':24}{nominal / 1e6:8.1f}{peak.stress / 1e6:10.1f}")
print("A rigid rod has no stress field, so its figure is the force over the shank's section.")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "flexible_rod")
folder.mkdir(exist_ok=True)
validation.plot().savefig(folder / "validation.png")
fields.write(folder / "rod.pvd", every=100)
