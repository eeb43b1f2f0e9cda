"""The INTEGRATOR statement that is nearest to our solver's options."""

from typing import Any

from jaxmbd.core.errors import ModelError
from jaxmbd.export.adams_solver.dataset import Dataset
from jaxmbd.solve.bdf import BDF
from jaxmbd.solve.newmark import HHT, GeneralisedAlpha, Newmark
from jaxmbd.solve.settings import DEFAULT_MAX_STEP, DEFAULT_TOLERANCE, Settings

_LEAST_ALPHA = -0.333333  # Adams' own limit


def write_integrator(dataset: Dataset, settings: Settings, duration: float) -> None:
    if settings.constraints is not None:
        raise ModelError("Adams solves its constraints, and has no setting like Baumgarte's.")
    flags, coefficients = _method(settings.method)
    limits = (settings.step, settings.max_step, DEFAULT_MAX_STEP * duration)
    dataset.setting(
        "INTEGRATOR",
        *flags,
        error=DEFAULT_TOLERANCE if settings.tolerance is None else settings.tolerance,
        hmax=next(limit for limit in limits if limit is not None),
        maxit=int(settings.max_iterations),
        **coefficients,
    )


def _method(method: Any) -> tuple[list[str], dict[str, Any]]:
    match method:
        case BDF():  # SI2 holds the velocity constraints too, as our step does
            return ["GSTIFF", "SI2"], {"kmax": method.orders[-1]}
        case Newmark():
            return ["NEWMARK"], {"beta": method.beta, "gamma": method.gamma}
        case HHT():
            return ["HHT"], {"alpha": max(method.alpha, _LEAST_ALPHA)}
        case GeneralisedAlpha() if (radius := method.spectral_radius) >= 0.5:
            return ["HHT"], {"alpha": max((radius - 1) / (radius + 1), _LEAST_ALPHA)}
        case GeneralisedAlpha():
            raise ModelError("Adams has only HHT, whose spectral_radius is at least 0.5.")
    raise ModelError(f"Adams has no integrator like {type(method).__name__}.")
