"""Fit the friction of a real cube on a table, from its tosses in ContactNets.

Usage: python benchmarks/cube_tosses.py cube_tosses.csv [tosses]

The data are by Pfrommer, Halm and Posa (arXiv:2009.11193), as a table with a row for each frame:
toss, t_s, x_m, y_m, z_m, qw, qx, qy, qz, then velocity in world axes and spin in the cube's.
"""

import itertools
import sys
import time

import numpy as np
import pandas
from scipy.spatial.transform import Rotation

import jaxmbd as mb

# As the cameras saw them, at rest and in free fall. The nominal half-width is 0.0524 m.
HALF_WIDTH, GRAVITY = 0.0513, 9.62
FIELDS = ["friction.mu", "normal.dissipation", "normal.stiffness"]

corners = {
    f"corner{number}": mb.Marker(at=HALF_WIDTH * np.array(signs))
    for number, signs in enumerate(itertools.product((-1, 1), repeat=3))
}
laws = mb.HuntCrossley(1e5, 3.0), mb.Coulomb(0.5, slip_speed=0.01)
model = mb.Model.spatial(
    gravity=(0, 0, -GRAVITY),
    cube=mb.RigidBody(mass=0.37, inertia=(8.1e-4,) * 3, markers=corners),
    **{name: mb.PlaneContact("ground", f"cube.{name}", *laws) for name in corners},
)


def record_of(toss):
    places, quaternions, velocities, spins = np.split(toss.to_numpy()[:, 1:], [3, 7, 10], axis=1)
    turns = Rotation.from_quat(quaternions, scalar_first=True).as_matrix()
    signals = {f"cube.{axis}": column for axis, column in zip("xyz", places.T, strict=True)}
    signals |= {f"cube.rotation[{i},{j}]": turns[:, i, j] for i, j in np.ndindex(3, 2)}
    start = {
        "cube.at": places[0],
        "cube.rotation": turns[0],
        "cube.velocity": velocities[0],
        "cube.angular_velocity": turns[0] @ spins[0],
    }
    return mb.Record(pandas.DataFrame(signals, toss.index), start)


table = pandas.read_csv(sys.argv[1], index_col="t_s")
count = int(sys.argv[2]) if sys.argv[2:] else 20
records = [record_of(toss) for _, toss in itertools.islice(table.groupby("toss"), count)]
tied = {f"{name}.{field}": f"corner0.{field}" for name in [*corners][1:] for field in FIELDS}
begun = time.perf_counter()
paths = [f"corner0.{field}" for field in FIELDS]
result = mb.fit(model, records, paths, tied=tied, tolerance=1e-5)
print(*(line for line in result.summary().splitlines() if line.split()[0] not in tied), sep="\n")
print(f"{time.perf_counter() - begun:.0f} s")
