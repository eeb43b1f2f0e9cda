"""The next finer setting of the solver, for a study that must know the solver's own error."""

from typing import Any

import numpy as np

from jaxmbd.solve.settings import DEFAULT_TOLERANCE


def finer_options(step: Any, tolerance: Any, interval: float) -> dict[str, Any]:
    """With about a tenth of the error. No step is longer than the `interval` between outputs."""
    if step is not None:
        return {"step": np.minimum(step, interval) / 3}
    tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
    return {"tolerance": np.maximum(tolerance / 10, 1e-14)}
