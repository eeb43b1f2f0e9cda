"""Isotropic solids: their matrices from a mesh, and their stress from a displacement."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxmbd.fe.checks import Dense, Sparse, positive
from jaxmbd.fe.damping import LIGHT, Damping
from jaxmbd.fe.elements import samples, solid_cells
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.readers.meshes import read_mesh
from jaxmbd.fe.structure import Elasticity, Structure, checked_elasticity, node_by_node

_STRESS_ENTRIES = (np.array([0, 1, 2, 0, 1, 0]), np.array([0, 1, 2, 1, 2, 2]))  # as ParaView's


def solid(
    mesh: Any,
    *,
    youngs_modulus: float,
    poisson_ratio: float,
    density: float,
    damping: Damping = LIGHT,
) -> Structure:
    """A free body of tetrahedra and hexahedra, with consistent mass.

    `mesh` is a `Mesh`, or anything that `read_mesh` takes. Nodes keep their indices, though no
    solid cell may use some of them.
    """
    mesh = mesh if isinstance(mesh, Mesh) else read_mesh(mesh)
    elasticity = checked_elasticity(youngs_modulus, poisson_ratio)
    density, (first, shear) = positive(density, "density"), _lame(elasticity)
    count, stiffnesses, masses = len(mesh.nodes), [], []
    for cells, values, gradients, volumes in samples(mesh):
        flat = gradients.reshape(*volumes.shape, -1)
        products = (flat * volumes[..., None]).swapaxes(1, 2) @ flat
        products = products.reshape(*cells.shape, 3, -1, 3)
        blocks = first * products + shear * products.swapaxes(2, 4)
        blocks += (
            shear * np.einsum("caibi->cab", products)[:, :, None, :, None] * np.eye(3)[:, None]
        )
        rows = (3 * cells[..., None] + np.arange(3)).reshape(len(cells), -1)
        stiffnesses.append(assembled(blocks, rows, 3 * count))
        masses.append(assembled(density * volumes[:, None] * values.T @ values, cells, count))

    used = np.unique(np.concatenate([cells.ravel() for cells in solid_cells(mesh).values()]))
    dofs = node_by_node(used, 3)
    kept = dofs @ (3, 1)
    return Structure(
        _total(stiffnesses)[kept][:, kept],
        sparse.kron(_total(masses)[used][:, used], sparse.eye_array(3), format="csr"),
        Mesh(mesh.nodes, solid_cells(mesh), mesh.sets, mesh.numbers),
        dofs=dofs,
        damping=damping,
        elasticity=elasticity,
    )


def nodal_stress(mesh: Mesh, elasticity: Elasticity, displacements: Dense) -> Dense:
    """From ``(node, axis, case)`` to ``(node, entry, case)``: xx, yy, zz, xy, yz, xz.

    At a node it is the mean over the cells that meet there.
    """
    count = len(mesh.nodes)
    flat = displacements.reshape(count, -1)
    slopes = np.zeros((count, 3, 3, displacements.shape[2]))
    shares = np.zeros(count)
    for cells, _, gradients, volumes in samples(mesh, at_nodes=True):
        shares += np.bincount(cells[volumes > 0], minlength=count)
        for axis in range(3):
            derivative = assembled(gradients[..., axis] * (volumes > 0)[..., None], cells, count)
            slopes[:, axis] += (derivative @ flat).reshape(displacements.shape)
    (first, shear), (row, column) = _lame(elasticity), _STRESS_ENTRIES
    stress = shear * (slopes[:, row, column] + slopes[:, column, row])
    stress[:, :3] += first * np.trace(slopes, axis1=1, axis2=2)[:, None]
    return stress / np.maximum(shares, 1)[:, None, None]


def von_mises(stress: Dense) -> Dense:
    """Of stresses whose last axis has the six entries."""
    normal, shear = stress[..., :3], stress[..., 3:]
    squares = (normal - np.roll(normal, 1, axis=-1)) ** 2 / 2 + 3 * shear**2
    return np.sqrt(squares.sum(axis=-1))


def assembled(blocks: Dense, rows: Dense, size: int) -> Sparse:
    """The sum of square blocks, each at its own `rows` and the same columns."""
    rows, width = rows.astype(np.int32), rows.shape[1]
    places = np.repeat(rows, width, axis=1).ravel(), np.tile(rows, width).ravel()
    return sparse.csr_array((blocks.ravel(), places), shape=(size, size))


def _total(matrices: list[Sparse]) -> Sparse:
    """In halves, since a running sum would copy the whole matrix for each term."""
    half = len(matrices) // 2
    return _total(matrices[:half]) + _total(matrices[half:]) if half else matrices[0]


def _lame(elasticity: Elasticity) -> tuple[float, float]:
    modulus, ratio = elasticity
    return modulus * ratio / ((1 + ratio) * (1 - 2 * ratio)), modulus / (2 * (1 + ratio))
