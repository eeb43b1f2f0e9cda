"""`adams`: check the model, assemble it, and write its dataset and subroutines."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxmbd.core.errors import ModelError
from jaxmbd.core.vectors import Array, join
from jaxmbd.export.adams_solver.bodies import Geometry, Markers
from jaxmbd.export.adams_solver.constraints import Constraints, constraining
from jaxmbd.export.adams_solver.dataset import Dataset, number
from jaxmbd.export.adams_solver.integrator import write_integrator
from jaxmbd.export.adams_solver.subroutines import Subroutines
from jaxmbd.export.checks import check_model, checked_duration, checked_settings
from jaxmbd.export.text import check_name, template
from jaxmbd.export.writing import PathLike, write_folder
from jaxmbd.kernel.program import natively
from jaxmbd.parts.rigid import Bar, RigidBody
from jaxmbd.solve.assembly import assemble
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.simulate import simulate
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
    subroutines = Subroutines(name, system)

    is_sound, geometry, starts = jax.device_get(_assembled(model))
    if not is_sound:
        simulate(model, [0.0])  # it names the part and the cause
        raise ModelError("The mechanism cannot be assembled.")
    if model["gravity"] is not None:
        dataset.setting(
            "ACCGRAV", **dict(zip(("igrav", "jgrav", "kgrav"), model["gravity"], strict=False))
        )
    markers = Markers(dataset, geometry, [*model.bodies])
    Constraints(dataset, markers, subroutines).write(system)
    subroutines.write_loads(dataset, markers, starts)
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
def _assembled(model: Model) -> Any:
    system = _placed(model)
    return natively(_at_start, system)(system)


def _at_start(system: System) -> tuple[Array, Geometry, dict[str, Any]]:
    """Whether it assembles; its geometry; each connection's law states, latches and angle."""
    (motion, faults), layout = assemble(system, Scales.of(system)), system.layout
    is_sound = jnp.all(join(faults) == 0) & jnp.all(jnp.isfinite(join(motion)))
    law_states = system.by_connection(motion.law_states, layout.law_states)
    latches = system.by_connection(motion.latches, layout.latches)
    starts = {
        name: (law_states[name], latches[name], offset.rotation.angle_about_z())
        for name, offset in system.offsets(motion.position).items()
    }
    return is_sound, Geometry.of(system, motion), starts
