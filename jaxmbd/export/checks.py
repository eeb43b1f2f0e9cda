"""What the exports check before they do anything."""

from pathlib import Path
from typing import Any

from jaxmbd.core.conversion import as_float64, converted
from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import is_traced
from jaxmbd.export.writing import PathLike
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.simulate import with_defaults
from jaxmbd.solve.state import check_model_and_start
from jaxmbd.system.model import Model

_ONLY_OF_A_RUN = ("start", "peaks", "throw", "backend")


def check_model(model: Model) -> None:
    check_model_and_start(model, None)
    if is_traced(model) or not is_plain_call():
        raise ModelError("A model cannot be exported under a JAX transform.")
    for name in model.names:
        converted(model[name], name, model.space)  # a batch of models has the wrong shapes
    model.validate()


def checked_duration(duration: Any) -> float:
    value = as_float64(duration, "duration")
    if value.ndim or not 0 < value < float("inf"):
        raise ModelError(f"duration must be a positive number of seconds, not {duration!r}.")
    return float(value)


def checked_settings(model: Model, options: dict[str, Any]) -> Settings:
    """From the solver options of `simulate`."""
    return Settings.checked(model, **with_defaults(options, without=_ONLY_OF_A_RUN))


def check_suffix(path: PathLike, *suffixes: str) -> None:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        reason = " MNF has no public specification, so jaxmbd writes none." * (suffix == ".mnf")
        raise ModelError(f"{Path(path).name!r} must end in {' or '.join(suffixes)}.{reason}")


def check_reduced(reduced: object, path: PathLike, *suffixes: str) -> None:
    if not isinstance(reduced, ReducedModel):
        raise ModelError(
            "The first argument must be a reduced model, such as fe.craig_bampton gives, not "
            f"{type(reduced).__name__}."
        )
    check_suffix(path, *suffixes)
