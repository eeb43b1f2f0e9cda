"""`adams`: check the model, assemble it, and write its dataset and subroutines."""

from pathlib import Path
from typing import Any

from jaxmbd.core.errors import ModelError
from jaxmbd.export.adams_solver.bodies import Markers
from jaxmbd.export.adams_solver.constraints import Constraints, check_constraints
from jaxmbd.export.adams_solver.dataset import Dataset, number
from jaxmbd.export.adams_solver.integrator import write_integrator
from jaxmbd.export.adams_solver.placed import placed_connections
from jaxmbd.export.adams_solver.subroutines import Subroutines
from jaxmbd.export.assembly import assembled_motion, placed_system
from jaxmbd.export.checks import check_model, checked_duration, checked_settings
from jaxmbd.export.text import check_name, template
from jaxmbd.export.writing import PathLike, write_folder
from jaxmbd.parts.rigid import Bar, RigidBody
from jaxmbd.system.model import Model

_OUTPUT_STEPS = 1000


def adams(
    model: Model,
    folder: PathLike,
    *,
    name: str = "mechanism",
    duration: float = 1.0,
    **options: Any,
) -> list[Path]:
    """Write a model of rigid bodies for Adams Solver (C++), as it stands after assembly.

    The files are the dataset ``name.adm``, its subroutines ``name.c`` if it needs any, the
    commands ``name.acf`` and the build instructions ``name.txt``. Their paths are returned.

    Args:
        duration: Of the run that the commands ask for, in seconds.
        options: The solver's options, as for `simulate`. They are mapped on to INTEGRATOR.
    """
    check_model(model)
    check_name(name)
    settings, duration = checked_settings(model, options), checked_duration(duration)
    for body_name, body in model.bodies.items():
        if type(body) not in (RigidBody, Bar):
            raise ModelError(
                f"{body_name} cannot be exported to Adams: it is a {type(body).__name__}, and only "
                "rigid bodies can. Use export.fmu, or export.lse for a reduced body by itself."
            )
    dataset = Dataset(f"{name}, written by jaxmbd")
    write_integrator(dataset, settings, duration)
    system = placed_system(model)
    connections = placed_connections(system)
    check_constraints(connections)
    subroutines = Subroutines(name, connections, model.space)

    motion = assembled_motion(model)
    if model["gravity"] is not None:
        dataset.setting(
            "ACCGRAV", **dict(zip(("igrav", "jgrav", "kgrav"), model["gravity"], strict=False))
        )
    markers = Markers(dataset, system, motion)
    Constraints(dataset, markers, subroutines).write(model, connections)
    subroutines.write_loads(dataset, markers, system, motion)
    for body_name in model.bodies:
        dataset.comment(f"The motion of {body_name}")
        for kind in ("DISPLACEMENT", "VELOCITY", "ACCELERATION"):
            dataset.add("REQUEST", kind, i=markers.on(body_name), j=markers.ground)

    command = f"SIMULATE/DYNAMIC, END = {number(duration)}, STEPS = {_OUTPUT_STEPS}"
    files = {
        f"{name}.adm": dataset.text(),
        f"{name}.c": subroutines.source(),
        f"{name}.acf": f"{name}.adm\n{name}\n{command}\nSTOP\n",
        f"{name}.txt": template("adams.txt").format(name=name),
    }
    return write_folder(folder, {file: text for file, text in files.items() if text})
