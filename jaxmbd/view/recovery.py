"""Displacement and stress on the mesh of a flexible body, from a run's modal coordinates."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from jaxmbd.core.atomic import replacing
from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.frames import PLANAR, Space
from jaxmbd.fe.checks import Dense, whole
from jaxmbd.fe.floating import floating
from jaxmbd.fe.reduced import ReducedModel, on_nodes
from jaxmbd.fe.solids import nodal_stress, von_mises
from jaxmbd.parts.flexible import FlexibleBody
from jaxmbd.solve.run import Run
from jaxmbd.solve.state import State

MAX_FRAMES = 10_000
_CHUNK = 2_000_000  # numbers at a time


class PeakStress(NamedTuple):
    stress: float  # von Mises, in Pa
    time: float
    node: int


def node_shapes(reduced: ReducedModel, space: Space) -> Dense:
    """How each node moves for a unit of each modal coordinate."""
    shapes = reduced.basis @ floating(reduced, space).shapes
    return on_nodes(shapes, reduced.dofs, len(reduced.mesh.nodes))


class Recovery:
    """Fields with a row for each node. `index` counts output times, and defaults to the last."""

    def __init__(self, result: Run | State, name: str) -> None:
        body, self._space = result.model[name], result.model.space
        self._result, self._name, self._reduced = result, name, body.reduced
        self._scale, self.mesh = float(body.stiffness_scale), body.reduced.mesh
        self.times = np.atleast_1d(result.times if isinstance(result, Run) else result.time)
        self._modal = self._signal("modal")
        self._shapes = node_shapes(body.reduced, self._space)

    def displacement(self, index: int = -1) -> Dense:
        """The deformation alone, in the mesh's axes."""
        return self._shapes @ self._modal[index]

    def positions(self, index: int = -1) -> Dense:
        """Where the nodes are in the world."""
        origins, attitudes = self._frames
        return origins[index] + (self.mesh.nodes + self.displacement(index)) @ attitudes[index].T

    def stress(self, index: int = -1) -> Dense:
        """In Pa and in the mesh's axes: xx, yy, zz, xy, yz, xz."""
        return self._stresses @ self._modal[index]

    def von_mises(self, index: int = -1) -> Dense:
        return von_mises(self.stress(index))

    def highest_stress(self) -> Dense:
        """At each output time, the largest von Mises stress on the mesh."""
        count = 1 + len(self.times) * 6 * len(self.mesh.nodes) // _CHUNK
        chunks = np.array_split(self._modal, min(count, len(self.times)))
        fields = (np.tensordot(modal, self._stresses, (1, 2)) for modal in chunks)
        return np.concatenate([von_mises(field).max(axis=1) for field in fields])

    def peak_stress(self) -> PeakStress:
        """Over the output times only, so make those dense enough to catch an impact."""
        index = int(self.highest_stress().argmax())
        field = self.von_mises(index)
        return PeakStress(float(field.max()), float(self.times[index]), int(field.argmax()))

    def write(self, path: str | os.PathLike[str], *, every: int = 1) -> None:
        """For ParaView: a ``.pvd`` file, and beside it a folder with a ``.vtu`` for each time.

        The mesh is where it is in the world, and so are the axes of its ``displacement``.
        """
        import meshio

        path, chosen = Path(path), range(0, len(self.times), whole(every, "every", least=1))
        if path.suffix != ".pvd":
            raise ModelError(f"ParaView needs a name that ends in .pvd, not {path.name!r}.")
        if len(chosen) > MAX_FRAMES:
            raise ModelError(
                f"That is {len(chosen)} files, and the limit is {MAX_FRAMES}. Raise every=."
            )
        (folder := path.with_name(f"{path.stem}_frames")).mkdir(exist_ok=True)
        cells = dict(self.mesh.cells) or {"vertex": np.arange(len(self.mesh.nodes))[:, None]}
        root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
        collection = ElementTree.SubElement(root, "Collection")
        for index in chosen:
            fields = {"displacement": self.displacement(index) @ self._frames[1][index].T}
            if self._reduced.elasticity:
                fields |= {"stress": self.stress(index), "von_mises": self.von_mises(index)}
            frame, time = f"{index:06}.vtu", repr(float(self.times[index]))
            meshio.write(folder / frame, meshio.Mesh(self.positions(index), cells, fields))
            ElementTree.SubElement(
                collection, "DataSet", timestep=time, file=f"{folder.name}/{frame}"
            )
        with replacing(path) as file:
            ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)

    def _signal(self, quantity: str) -> Dense:
        values = np.asarray(self._result[f"{self._name}.{quantity}"])
        return values if isinstance(self._result, Run) else values[None]

    @cached_property
    def _frames(self) -> tuple[Dense, Dense]:
        origins = np.stack([self._signal(axis) for axis in "xyz"], axis=1)
        if self._space != PLANAR:
            return origins, self._signal("rotation")
        from scipy.spatial.transform import Rotation

        return origins, Rotation.from_rotvec(np.outer(self._signal("angle"), (0, 0, 1))).as_matrix()

    @cached_property
    def _stresses(self) -> Dense:
        if self._reduced.elasticity is None:
            raise ModelError(
                f"Stress needs a solid mesh with its material, and {self._name} has none. "
                "Build its structure with mb.fe.solid, or give Structure an elasticity."
            )
        return self._scale * nodal_stress(self.mesh, self._reduced.elasticity, self._shapes)


def recover(result: Any, body: str) -> Recovery:
    """The fields on the flexible `body` in a run or an equilibrium."""
    if not isinstance(result, Run | State) or result.status.ndim:
        raise ModelError("recover needs one run or one equilibrium, and then a body's name.")
    flexible = [n for n, part in result.model.bodies.items() if isinstance(part, FlexibleBody)]
    if body not in flexible:
        raise unknown_name("The model has no FlexibleBody", body, flexible)
    result.raise_if_failed()
    return Recovery(result, body)
