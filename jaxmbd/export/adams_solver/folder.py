"""`adams`: check the model, assemble it, and write its dataset and subroutines."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.export.adams_solver.bodies import Geometry, Markers
from jaxmbd.export.adams_solver.constraints import Constraints, constraining
from jaxmbd.export.adams_solver.dataset import Dataset, number
from jaxmbd.export.adams_solver.integrator import write_integrator
from jaxmbd.export.adams_solver.loads import Load
from jaxmbd.export.adams_solver.subroutines import Subroutines
from jaxmbd.export.checks import check_model, checked_duration, checked_settings
from jaxmbd.export.text import check_name, template
from jaxmbd.export.writing import PathLike, write_folder
from jaxmbd.parts.rigid import Bar, RigidBody
from jaxmbd.solve.simulate import simulate
from jaxmbd.solve.state import State
from jaxmbd.system.equations import System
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
    system = jax.device_get(_placed(model))
    constraining(system)

    geometry, own_states = jax.device_get(_at_start(simulate(model, [0.0]).final))
    if model["gravity"] is not None:
        dataset.setting(
            "ACCGRAV", **dict(zip(("igrav", "jgrav", "kgrav"), model["gravity"], strict=False))
        )
    markers = Markers(dataset, geometry, [*model.bodies])
    subroutines = Subroutines(name, dataset, markers)
    Constraints(dataset, markers, subroutines).write(system)
    layout = system.layout
    sizes = zip(layout.law_states, layout.latches, layout.constraints, strict=True)
    for (part_name, part), counts in zip(system.model.connections.items(), sizes, strict=True):
        if load := Load.of(part, model.space, *counts):
            subroutines.load(part_name, part, load, load.initial_states(*own_states[part_name]))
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


@jax.jit
def _placed(model: Model) -> System:
    return System.of(model, jnp.zeros(()))


@jax.jit
def _at_start(state: State) -> tuple[Geometry, dict[str, Any]]:
    """With each connection's law states, latches and angle."""
    system = _placed(state.model)
    motion, layout = state.motion_in(system), system.layout
    law_states = system.by_connection(motion.law_states, layout.law_states)
    latches = system.by_connection(motion.latches, layout.latches)
    own_states = {
        name: (law_states[name], latches[name], offset.rotation.angle_about_z())
        for name, offset in system.offsets(motion.position).items()
    }
    return Geometry.of(system, motion), own_states
