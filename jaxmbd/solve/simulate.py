"""`simulate`: check the request, run the time loop, and report a failure."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxmbd.core.conversion import as_float64, converted, require_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import checks, is_traced, raise_if_invalid
from jaxmbd.core.vectors import Array, Scalar
from jaxmbd.kernel.graph import UnsupportedError
from jaxmbd.kernel.march import march
from jaxmbd.kernel.program import Backend
from jaxmbd.kernel.tracing import trace
from jaxmbd.solve.integrator import Integrator
from jaxmbd.solve.methods import GeneralisedAlpha, Method
from jaxmbd.solve.run import Record, Run
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.status import Names, Status
from jaxmbd.system.equations import System
from jaxmbd.system.model import Model

_TIMES_RULE = "times must be finite and increasing"
with jax.core.eval_context():
    _NO_TRANSFORM = get_opaque_trace_state()


def simulate(
    model: Model,
    times: Any,
    *,
    step: Scalar | None = None,
    tolerance: Scalar | None = None,
    method: Method | None = None,
    peaks: Iterable[str] = (),
    max_steps: int = 20_000_000,
    throw: bool = True,
    backend: Backend | None = None,
) -> Run:
    """Assemble `model` at ``times[0]`` and run it to ``times[-1]``.

    It works under `jax.jit`, `jax.vmap`, `jax.grad` and `jax.jacfwd`, for every number in the
    model and for the times.

    Args:
        times: The increasing times, in seconds, at which signals are wanted.
        step: A fixed step, shortened only to land on `times` and halved where Newton fails.
        tolerance: Without `step`, the position error allowed in one step, as a share of the
            tightest clearance, or of the largest body if there is none. The default is 1e-7.
        method: `GeneralisedAlpha()` by default, or `Newmark()` or `HHT()`.
        peaks: Signals for `Run.peak` to track, beside contact forces and drive loads.
        max_steps: The most steps to try before giving up.
        throw: Whether a failure raises. If not, and always under a JAX transform, it sets
            ``run.ok`` and ``run.status`` instead.
        backend: ``"native"`` or ``"xla"``. By default, native wherever it can run.

    Raises:
        ModelError: If a number is invalid or the mechanism cannot be assembled.
        SimulationError: If the run stops early.
    """
    require_float64()
    if not isinstance(model, Model):
        raise ModelError(f"simulate needs a Model, not {type(model).__name__}.")
    if backend not in (None, "native", "xla"):
        raise ModelError(f"backend must be 'native' or 'xla', not {backend!r}.")
    times = _checked_times(times)
    settings = Settings.of(
        GeneralisedAlpha() if method is None else method, max_steps, step, tolerance
    )
    settings = converted(settings, "", model.space)
    raise_if_invalid(settings, "", model.space)
    is_plain_call = get_opaque_trace_state() == _NO_TRANSFORM
    extra_peaks = (peaks,) if isinstance(peaks, str) else tuple(peaks)
    record = _record(model, times, settings, throw and not is_plain_call, extra_peaks, backend)
    if throw and is_plain_call and int(record.ending.fault.status) != Status.OK:
        model.validate()  # gives the numbers, which the status does not carry
        raise record.names.error(record.ending)
    return Run(model, times, record)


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
            raise ModelError(f"{_TIMES_RULE}, but times[{i}] is {times[i]:g}{previous}.")
    return times


@functools.partial(jax.jit, static_argnames=("extra_peaks", "backend"))
def _record(
    model: Model,
    times: Array,
    settings: Settings,
    should_log: Array,
    extra_peaks: tuple[str, ...],
    backend: Backend | None,
) -> Record:
    are_times_valid = jnp.all(jnp.isfinite(times)) & jnp.all(times[1:] > times[:-1])
    rules = [f"{_TIMES_RULE}."]

    def list_validity() -> Array:
        found = [*model.checks(), *checks(settings, "", model.space)]
        rules.extend(check.rule for check in found)
        return jnp.stack([are_times_valid, *(check.requirement.holds for check in found)])

    validity = trace(list_validity)
    names = Names(model.names, tuple(rules))
    tracked = (f"{name}.{s}" for name, part in model.connections.items() for s in part.peak_signals)
    peak_names = [*dict.fromkeys([*tracked, *extra_peaks])]

    elapsed = times - times[0]
    system = System.of(model, times[0])
    integrator = Integrator(system, settings, elapsed[-1], peak_names, validity, should_log)
    try:
        result = march(integrator, elapsed, backend=backend, report=names.log_failure)
    except UnsupportedError as error:
        raise ModelError(f"{error} Leave out backend='native' to run on XLA.") from None
    peaks = dict(zip(peak_names, result.memory.peaks.largest, strict=True))
    return Record(result.samples, peaks, result.summary, names, result.backend)
