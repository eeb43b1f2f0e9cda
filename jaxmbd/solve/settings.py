"""The options of a run. They are traced like the model, so changing one never recompiles."""

from typing import Any

from jaxmbd.core.conversion import converted
from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import (
    NOT_NEGATIVE,
    POSITIVE,
    Component,
    between,
    quantity,
    raise_if_invalid,
)
from jaxmbd.core.vectors import Scalar
from jaxmbd.solve.bdf import BDF
from jaxmbd.solve.methods import Method
from jaxmbd.solve.newmark import GeneralisedAlpha
from jaxmbd.system.model import Model

DEFAULT_TOLERANCE = 1e-7
DEFAULT_MAX_STEP = 1e-2  # as a share of the whole run


class Baumgarte(Component):
    """Lets a constraint's error decay as ``e'' + 2 alpha e' + beta^2 e = 0``, unsolved."""

    alpha: Scalar = quantity("1/s", NOT_NEGATIVE, default=100.0)
    beta: Scalar = quantity("1/s", NOT_NEGATIVE, default=100.0)


class Settings(Component):
    method: Method
    constraints: Baumgarte | None
    max_steps: Scalar = quantity("", POSITIVE)
    max_iterations: Scalar = quantity("", between(1, 100))
    step: Scalar | None = quantity("s", POSITIVE, default=None)
    tolerance: Scalar | None = quantity("", between(1e-14, 0.1), default=None)
    max_step: Scalar | None = quantity("s", POSITIVE, default=None)

    @classmethod
    def checked(
        cls, model: Model, method: Any, constraints: Any, step: Any, tolerance: Any, **limits: Any
    ) -> "Settings":
        if method is None:
            # Above second order, BDF excites the fast vibrations that a mesh always has.
            controlled = BDF(max_order=2) if model.has_mesh else BDF()
            method = controlled if step is None else GeneralisedAlpha()
        if not isinstance(method, Method):
            raise ModelError(
                f"method must be BDF(), GeneralisedAlpha(), Newmark() or HHT(), not {method!r}."
            )
        if not isinstance(constraints, Baumgarte | None):
            raise ModelError(f"constraints must be Baumgarte() or None, not {constraints!r}.")
        if step is None:
            tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
        elif tolerance is not None or limits["max_step"] is not None:
            raise ModelError("Give a fixed step, or a tolerance and max_step, not both.")
        elif method.needs_error_control:
            raise ModelError(f"{type(method).__name__} chooses its own steps. Leave out `step`.")
        given = cls(method, constraints, step=step, tolerance=tolerance, **limits)
        settings: Settings = converted(given, "", model.space)
        raise_if_invalid(settings, "", model.space)
        return settings
