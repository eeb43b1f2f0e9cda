"""`fmu`: check the request, then print, compile and pack."""

import io
import uuid
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxmbd.core.errors import ModelError
from jaxmbd.export.assembly import assembled_motion
from jaxmbd.export.checks import check_model, check_suffix, checked_duration, checked_settings
from jaxmbd.export.fmi.binary import compiled, find_compiler
from jaxmbd.export.fmi.description import check_names, model_description
from jaxmbd.export.fmi.source import model_header
from jaxmbd.export.fmi.stepping import Stepping
from jaxmbd.export.fmi.variables import Settable, listed
from jaxmbd.export.text import identifier, template
from jaxmbd.export.writing import PathLike, write_files
from jaxmbd.system.model import Model


def fmu(
    model: Model,
    path: PathLike,
    *,
    outputs: Iterable[str],
    inputs: Iterable[str] = (),
    parameters: Iterable[str] | None = None,
    duration: float = 1.0,
    binary: bool | None = None,
    **options: Any,
) -> Path:
    """Write the model and its solver as an FMI 2.0 co-simulation FMU that needs no Python.

    Args:
        outputs: The names of signals, such as ``"slider.x"``.
        inputs: The paths of numbers that the host may change between steps, such as
            ``"motor.torque"``. Each is held through a step.
        parameters: The paths of numbers that the host may set before the start. By default, every
            number and short array outside a `Table`, unless there are over 300 values in all.
        duration: The default stop time, in seconds.
        binary: Whether to compile the sources. By default, if there is a C compiler.
        options: The solver's options, as for `simulate`.
    """
    path, outputs = Path(path), listed(outputs, "outputs")
    check_model(model)
    settings, duration = checked_settings(model, options), checked_duration(duration)
    check_suffix(path, ".fmu")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to write the FMU in.")
    if not outputs:
        raise ModelError('Name at least one signal, as in outputs=["slider.x"].')
    compiler = None if binary is False else find_compiler()
    if binary and compiler is None:
        raise FileNotFoundError("No C compiler was found. Install GCC or Clang, or set CC.")

    settable = Settable.chosen(model, settings, inputs, parameters)
    stepping = Stepping(model, settings, settable, outputs)
    variables = settable.variables(model, stepping.output_shapes)
    check_names(variables)
    functions, names = stepping.functions()
    assembled_motion(model)  # or else the host would be the first to find out

    name = identifier(path.stem).lstrip("0123456789_") or "mechanism"
    header = model_header(functions, variables, names)
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, header)}}}"
    opening = f'#define MODEL_PREFIX {name}_\n#define GUID "{guid}"\n#define DURATION {duration}\n'
    sources = {
        f"{name}.c": opening + "\n" + template("fmu.c"),
        "model.h": header,
        **{file: template(file) for file in ("instance.h", "fmi_types.h")},
    }
    contents: dict[str, str | bytes] = {f"sources/{file}": text for file, text in sources.items()}
    contents["modelDescription.xml"] = model_description(path.stem, name, guid, variables, duration)
    if compiler is not None:
        contents |= compiled(compiler, name, sources)
    elif binary is None:
        warnings.warn(f"No C compiler was found, so {path.name} holds only sources.", stacklevel=2)
    return write_files({path: _zipped(contents)})[0]


def _zipped(contents: Mapping[str, str | bytes]) -> bytes:
    memory = io.BytesIO()
    with zipfile.ZipFile(memory, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)  # undated, so that the same model gives the same bytes
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return memory.getvalue()
