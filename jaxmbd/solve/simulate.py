"""`simulate`: check the request, run the time loop, and report a failure."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jaxmbd.core.conversion import as_float64
from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.quantities import is_traced
from jaxmbd.core.vectors import Scalar
from jaxmbd.kernel.program import Backend
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.methods import Method
from jaxmbd.solve.outcome import warn_of_limits
from jaxmbd.solve.request import START_RULE, TIMES_RULE, Request, plan, starts_on_time
from jaxmbd.solve.run import Run
from jaxmbd.solve.settings import Baumgarte, Settings
from jaxmbd.solve.state import State, check_model_and_start
from jaxmbd.system.model import Model


def simulate(
    model: Model,
    times: Any,
    *,
    start: State | None = None,
    tolerance: Scalar | None = None,
    max_step: Scalar | None = None,
    step: Scalar | None = None,
    method: Method | None = None,
    constraints: Baumgarte | None = None,
    peaks: Iterable[str] = (),
    max_iterations: int = 8,
    max_steps: int = 20_000_000,
    throw: bool = True,
    backend: Backend | None = None,
) -> Run:
    """Assemble `model` at ``times[0]`` and run it to ``times[-1]``.

    It works under `jax.jit`, `jax.vmap`, `jax.grad` and `jax.jacfwd`, for every number in the
    model and for the times.

    Args:
        times: The increasing times, in seconds, at which signals are wanted; or a function of the
            model that gives them, such as `Turns`.
        start: ``run.final`` or an equilibrium, in place of the model's own starting values.
        tolerance: The error allowed in one step, as a share of the tightest clearance, or of the
            largest body if there is none, and of the highest speed. The default is 1e-7.
        max_step: The longest step. The default is a hundredth of the run.
        step: A fixed step, in place of those two. It is shortened only to land on `times`, and
            halved where Newton fails.
        method: `BDF()`, which is the default, `GeneralisedAlpha()`, which is the default for a
            fixed step, `Newmark()` or `HHT()`. With a rod, the default BDF stops at second order.
        constraints: `Baumgarte()` to stabilise the constraints, which by default are solved.
        peaks: Signals for `Run.peak` to track, beside contact forces and drive loads.
        max_iterations: The most Newton iterations before a step is tried again shorter.
        max_steps: The most steps to try before giving up.
        throw: Whether a failure raises. If not, and always under a JAX transform, it sets
            ``run.ok`` and ``run.status`` instead.
        backend: ``"native"`` or ``"xla"``. By default, native wherever it can run.

    Raises:
        ModelError: If a number is invalid or the mechanism cannot be assembled.
        SimulationError: If the run stops early.
    """
    check_model_and_start(model, start)
    times = _checked_times(times_for(model, times, start))
    _check_start(start, times)
    limits = {"max_step": max_step, "max_steps": max_steps, "max_iterations": max_iterations}
    settings = Settings.checked(model, method, constraints, step, tolerance, **limits)
    extra_peaks = (peaks,) if isinstance(peaks, str) else tuple(peaks)
    request = Request(model, times, settings, start, extra_peaks, backend)

    planned = plan(request, throw and not is_plain_call())
    run = Run(request, planned.course.run(), planned.names, planned.course.backend)
    if throw and is_plain_call():
        run.raise_if_failed()
        warn_of_limits(run)
    return run


def with_defaults(options: Mapping[str, Any], without: Collection[str] = ()) -> dict[str, Any]:
    """All the options of `simulate` but those that a caller goes `without`. Others are refused."""
    known = {name: x for name, x in (simulate.__kwdefaults__ or {}).items() if name not in without}
    for name in options.keys() - known:
        raise unknown_name("There is no solver option", name, known)
    return known | dict(options)


def times_for(model: Model, times: Any, start: State | None) -> Any:
    """`times`; or that function of the model, moved to begin where `start` ends."""
    if not callable(times):
        return times
    own = as_float64(times(model), "times")
    return own if start is None or not own.size else own - own.ravel()[0] + start.time


def _check_start(start: State | None, times: Any) -> None:
    if start is not None and is_plain_call() and not starts_on_time(times, start):
        raise ModelError(f"{START_RULE}, {start.time:.15g} s, but times[0] is {times[0]:.15g}.")


def _checked_times(times: Any) -> Any:
    times = as_float64(times, "times")
    if times.ndim != 1 or len(times) == 0:
        raise ModelError(f"times must be a sequence of output times, not of shape {times.shape}.")
    if not is_traced(times):
        with np.errstate(invalid="ignore"):
            is_wrong = ~np.isfinite(times) | (np.diff(times, prepend=-np.inf) <= 0)
        if is_wrong.any():
            i = np.argmax(is_wrong)
            previous = f", after {times[i - 1]:g}" if i else ""
            raise ModelError(f"{TIMES_RULE}, but times[{i}] is {times[i]:g}{previous}.")
    return times
