"""A run's signals as a pandas or an xarray table. Both are slow to import, so they wait for use."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import NDArray

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR
from jaxmbd.core.paths import entry_labels
from jaxmbd.core.units import signal_unit
from jaxmbd.core.vectors import Array
from jaxmbd.solve.outcome import over_batch
from jaxmbd.solve.request import Request
from jaxmbd.system.layout import Motion
from jaxmbd.system.signals import signal_values

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class SignalTable(NamedTuple):
    """Each array has the batch axes first, then time, then any axes of the signal itself."""

    times: NDArray[np.float64]
    signals: dict[str, NDArray[np.float64]]

    @classmethod
    def of(cls, request: Request, motion: Motion, names: Sequence[str]) -> Self:
        for name in names:
            if not isinstance(name, str):
                raise ModelError(
                    f"Give each signal's name as an argument of its own, not {name!r}."
                )
        names = tuple(dict.fromkeys(names or _default_names(request)))
        arrays = [request.times, motion.position, *_values(request, motion, names)]
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            raise ModelError("A table needs concrete values, so make it outside JAX transforms.")
        times, position, *values = map(np.array, arrays)
        for value in values:
            value[np.isnan(position[..., 0])] = np.nan  # even a constant ends with a failed run
        return cls(times, dict(zip(names, values, strict=True)))

    @property
    def _batch_axes(self) -> list[str]:
        count = self.times.ndim - 1
        return ["run"] if count == 1 else [f"run_{axis}" for axis in range(count)]

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        shapes = {name: value.shape[self.times.ndim :] for name, value in self.signals.items()}
        table = np.hstack([value.reshape(self.times.size, -1) for value in self.signals.values()])
        runs = np.indices(self.times.shape)[:-1]
        levels = [level.ravel() for level in (*runs, self.times)]
        index = pd.MultiIndex.from_arrays(levels, names=[*self._batch_axes, "time"])
        rows = index if len(runs) else index.get_level_values("time")
        return pd.DataFrame(table, rows, entry_labels(shapes))

    def to_xarray(self, ok: Array) -> "xr.Dataset":
        import xarray as xr

        first = self.times[(0,) * len(self._batch_axes)]
        is_shared = (self.times == first).all()
        axes = [*self._batch_axes, "time" if is_shared else "sample"]
        variables: dict[str, Any] = {}
        for name, value in self.signals.items():
            own = [f"{name}_{axis}" for axis in range(value.ndim - len(axes))]
            if name.endswith(".rotation") and len(own) == 2:
                own = ["row", "column"]
            unit = signal_unit(name)
            variables[name] = ([*axes, *own], value, {"units": unit} if unit else {})
        time = (["time"], first) if is_shared else (axes, self.times)
        variables["ok"] = (self._batch_axes, np.array(ok))
        return xr.Dataset(variables, {"time": (*time, {"units": "s"})})


def _default_names(request: Request) -> list[str]:
    model = request.model
    pose = ("x", "y", "angle") if model.space == PLANAR else ("x", "y", "z", "rotation")
    return [*(f"{body}.{entry}" for body in model.bodies for entry in pose), *request.peak_names()]


@jax.jit(static_argnames="names")
def _values(request: Request, motion: Motion, names: tuple[str, ...]) -> list[Array]:
    """All at once, because a compilation costs far more than a signal."""

    def of_run(request: Request, motion: Motion) -> list[Array]:
        system, elapsed = request.system(), request.times - request.times[0]
        return jax.vmap(partial(signal_values, system, names=names))(motion, elapsed)

    return over_batch(of_run, request.times.ndim - 1)(request, motion)
