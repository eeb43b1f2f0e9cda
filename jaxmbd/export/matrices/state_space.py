"""A reduced body as a linear system, from the loads at its interfaces to their motions."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.export.adams_solver.dataset import Dataset
from jaxmbd.export.checks import check_reduced
from jaxmbd.export.writing import PathLike, write_files
from jaxmbd.fe.checks import whole
from jaxmbd.fe.reduced import ReducedModel, StateSpace


def state_space(reduced: ReducedModel, path: PathLike, *, output: str = "displacement") -> Path:
    """Write a MATLAB file for ``ss(A, B, C, D)`` or Simulink's State-Space block.

    It also holds `ports`, which names each input and output; `stiffness`, `mass` and `damping`,
    with the `labels` of their rows and the `interface_motion` that leads from those to the ports;
    `frequencies` in Hz; and each interface's name, position and node numbers.

    Args:
        output: ``"displacement"``, ``"velocity"`` or ``"acceleration"``.
    """
    from scipy.io import savemat

    check_reduced(reduced, path, ".mat")
    interfaces = reduced.interfaces.values()
    contents: dict[str, Any] = {
        **_system(reduced, output)._asdict(),
        "output": output,
        "ports": _cells(reduced.ports),
        "stiffness": reduced.stiffness,
        "mass": reduced.mass,
        "damping": reduced.damping_matrix,
        "labels": _cells(reduced.labels),
        "interface_motion": reduced.interface_motion,
        "frequencies": reduced.frequencies,
        "interface_names": _cells([*reduced.interfaces]),
        "interface_positions": np.array([interface.at for interface in interfaces]),
        "interface_nodes": _cells([node_numbers(reduced)[i.nodes] for i in interfaces]),
    }
    file: Any = io.BytesIO()
    savemat(file, contents, oned_as="column")
    return write_files({Path(path): file.getvalue()})[0]


def lse(
    reduced: ReducedModel, path: PathLike, *, output: str = "displacement", first_id: int = 1
) -> Path:
    """Write an Adams dataset with the body as an LSE, for small motions about a fixed place.

    Each input is a VARIABLE whose function is zero, for you to fill in. Each interface has a marker
    on the ground, which shows the point and the axes of its ports.

    Args:
        output: As for `state_space`.
        first_id: Of each kind of statement, so that they can be copied into another dataset.
    """
    check_reduced(reduced, path, ".adm")
    system = _system(reduced, output)
    dataset = Dataset("A reduced body, written by jaxmbd", whole(first_id, "first_id", least=1))
    ground = dataset.add("PART", "GROUND")
    for name, interface in reduced.interfaces.items():
        numbers = ", ".join(map(str, node_numbers(reduced)[interface.nodes]))
        dataset.comment(f"Interface {name}")
        dataset.comment(f"Its nodes: {numbers}")
        dataset.add("MARKER", part=ground, qp=interface.at)
    loads = []
    for number, port in enumerate(reduced.ports, start=1):
        dataset.comment(f"Input and output {number}: {port}")
        loads.append(dataset.add("VARIABLE", function="0"))
    dataset.comment(f"From the loads to the {output} of each port")
    arguments = {
        "x": dataset.add("ARRAY", "X", size=len(system.A)),
        "u": dataset.add("ARRAY", "U", size=len(loads), variables=loads),
        "y": dataset.add("ARRAY", "Y", size=len(loads)),
    }
    for name, matrix in system._asdict().items():
        if matrix.any():
            (rows, columns), (i, j) = matrix.shape, np.nonzero(matrix)
            entries = {"i": i + 1, "j": j + 1, "values": matrix[i, j]}
            arguments[name] = dataset.add("MATRIX", "SPARSE", rows=rows, columns=columns, **entries)
    dataset.add("LSE", **arguments)
    return write_files({Path(path): dataset.text()})[0]


def node_numbers(reduced: ReducedModel) -> Any:
    """As the mesh's own file had them, or else counted from 1."""
    mesh = reduced.mesh
    return np.arange(1, len(mesh.nodes) + 1) if mesh.numbers is None else np.asarray(mesh.numbers)


def _system(reduced: ReducedModel, output: str) -> StateSpace:
    if not reduced.interfaces:
        raise ModelError("The reduced model has no interface, so it has no input or output.")
    return reduced.state_space(output)


def _cells(items: Any) -> Any:
    return np.fromiter(items, object, len(items))
