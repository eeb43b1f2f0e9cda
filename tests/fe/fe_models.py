"""Structures that the finite-element tests share."""

import dataclasses
import itertools
from functools import cache

import numpy as np

from jaxmbd import Rectangle, fe
from jaxmbd.fe.elements import SOLIDS

MODULUS, POISSON, DENSITY = 200e9, 0.3, 7870.0
STEEL = {"youngs_modulus": MODULUS, "poisson_ratio": POISSON, "density": DENSITY}
ENDS = ["start", "end"]
SIZE = (0.4, 0.06, 0.04)


def box(kind, size=SIZE, divisions=(4, 2, 1)):
    mesh = fe.Mesh.box(size, divisions)
    cubes = mesh.cells["hexahedron"]
    if kind.startswith("tetra"):
        # Six round the long diagonal, half of them mirrored.
        ring = itertools.pairwise([1, 2, 3, 7, 4, 5, 1])
        tets = [cubes[:, [0, *pair[:: (-1) ** i], 6]] for i, pair in enumerate(ring)]
        mesh = dataclasses.replace(mesh, cells={"tetra": np.concatenate(tets)})
    if kind == "hexahedron27":
        fine = fe.Mesh.box(size, 2 * np.array(divisions))
        low, high = mesh.nodes[cubes[:, :1]], mesh.nodes[cubes[:, 6:7]]
        places = low + SOLIDS[kind][1] * (high - low)
        cells = np.linalg.norm(places[:, :, None] - fine.nodes, axis=3).argmin(axis=2)
        return dataclasses.replace(fine, cells={kind: cells})
    return mesh.quadratic() if kind[-1] == "0" else mesh


def warped(mesh, seed):
    """With no symmetry left, and far from the origin."""
    random = np.random.default_rng(seed)
    nodes = mesh.nodes + random.uniform(-0.002, 0.002, mesh.nodes.shape) + random.normal(size=3)
    return dataclasses.replace(mesh, nodes=nodes)


@cache
def block(seed=None):
    mesh = box("hexahedron", divisions=(8, 2, 2))
    return fe.solid(mesh if seed is None else warped(mesh, seed), **STEEL)


def beam(length=0.3, width=0.008, height=0.008, joints=(), **options):
    """Along x. Its first nodes are its start, any further `joints`, and its end."""
    places = np.outer([0, *joints, length], (1, 0, 0))
    section = Rectangle(width=width, height=height)
    members = [*itertools.pairwise(range(len(places)))]
    return fe.beam_frame(places, members, section, **STEEL, **options)


def ends(kind):
    return {name: fe.Interface(name, kind) for name in ENDS}
