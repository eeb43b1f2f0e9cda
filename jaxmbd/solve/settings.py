"""The options of a run. They are traced like the model, so changing one never recompiles."""

from typing import Any

from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import POSITIVE, Component, quantity
from jaxmbd.core.vectors import Scalar
from jaxmbd.solve.methods import Method

DEFAULT_TOLERANCE = 1e-7


class Settings(Component):
    method: Method
    max_steps: Scalar = quantity("", POSITIVE)
    step: Scalar | None = quantity("s", POSITIVE, default=None)
    tolerance: Scalar | None = quantity("", POSITIVE, default=None)

    @classmethod
    def of(cls, method: Any, max_steps: Any, step: Any, tolerance: Any) -> "Settings":
        if not isinstance(method, Method):
            raise ModelError(
                f"method must be GeneralisedAlpha(), Newmark() or HHT(), not {method!r}."
            )
        if step is not None and tolerance is not None:
            raise ModelError("Give a fixed step or a tolerance, not both.")
        if step is None and tolerance is None:
            tolerance = DEFAULT_TOLERANCE
        return cls(method, max_steps, step, tolerance)
