"""From the arguments of `fit` to an `Experiment`, with everything checked."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxmbd.core.conversion import converted
from jaxmbd.core.errors import ModelError, blamed_on, unknown_name
from jaxmbd.core.paths import look_up
from jaxmbd.core.quantities import is_traced, raise_if_invalid
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.settings import Settings
from jaxmbd.solve.simulate import with_defaults
from jaxmbd.solve.state import check_model_and_start
from jaxmbd.study.fitting.drives import drive_changes
from jaxmbd.study.fitting.experiment import Experiment
from jaxmbd.study.fitting.parameters import Parameters, Setup
from jaxmbd.study.fitting.records import Record, Window, checked_records, cut, signals_of
from jaxmbd.study.fitting.region import Region
from jaxmbd.study.fitting.rig import Rig
from jaxmbd.study.fitting.sensor import Sensor
from jaxmbd.study.fitting.starts import Freedom
from jaxmbd.system.model import Model


def planned(
    model: Model,
    data: Any,
    paths: Any,
    tied: Mapping[str, Any] | None,
    sensors: Mapping[str, Sensor] | None,
    drives: Sequence[str],
    running: bool,
    window: float | None,
    options: Mapping[str, Any],
) -> Experiment:
    check_model_and_start(model, None)
    if not is_plain_call() or is_traced(model):
        raise ModelError("A fit makes its own batches and derivatives. Call it outside jax.jit.")
    records, drives = checked_records(data), [drives] if isinstance(drives, str) else drives
    signals = signals_of(records, drives)
    setup = Setup(model, _checked_sensors(sensors or {}, signals, model))
    windows = cut(records, {name: setup.sensors[name].memory() for name in signals}, window)
    driven = [drive_changes(model, path, records, windows) for path in drives]
    changes = _changes(model, records, windows, driven)
    windows = [
        own._replace(drive_errors={path: d[n][1] for path, d in zip(drives, driven, strict=True)})
        for n, own in enumerate(windows)
    ]
    parameters = Parameters.of(setup, paths, tied or {}, _sensor_strides(signals, windows))
    moving = parameters.by_path(parameters.guess)
    for path in moving:
        if any(f"{path}.".startswith(f"{change}.") for change in changes[0]):
            raise ModelError(f"{path} is set by a record or a drive, so it cannot be fitted.")

    freedom = None
    if running or window is not None:
        freedom = Freedom.of(setup.with_values(changes[0]).model, windows[0].times[0])
    if not (len(parameters) or (freedom and freedom.size)):
        raise ModelError("Name at least one path to fit.")
    delays = [
        name if f"{name}.delay" in moving else float(setup.sensors[name].delay) for name in signals
    ]
    clocks = tuple(signals[delays.index(delay)] for delay in delays)
    options = with_defaults(options, without=("start", "peaks", "throw"))
    backend = options.pop("backend")
    settings = _settings(options, setup)
    rig = Rig(setup, parameters, settings, tuple(signals), clocks, freedom, backend)
    return Experiment(rig, Region.of(setup, parameters), windows, changes)


def _checked_sensors(given: Mapping[str, Any], signals: list[str], model: Model) -> dict[str, Any]:
    for name, sensor in given.items():
        if name not in signals:
            raise unknown_name("There is a sensor, but no column, for", name, signals)
        if not isinstance(sensor, Sensor):
            raise ModelError(f"The sensor of {name} must be a Sensor(...), not {sensor!r}.")
    sensors = converted(dict.fromkeys(signals, Sensor()) | dict(given), "", model.space)
    raise_if_invalid(sensors, "", model.space)
    return dict(sensors)


def _sensor_strides(signals: list[str], windows: list[Window]) -> dict[str, float]:
    interval = np.median(np.diff(windows[0].times))
    spreads = np.nanstd(np.concatenate([window.measured for window in windows]), axis=0)
    strides: dict[str, float] = {}
    for name, spread in zip(signals, spreads, strict=True):
        strides |= {
            f"{name}.bias": spread / 10,
            f"{name}.delay": interval,
            f"{name}.gain": 0.1,
        }
    return strides


def _changes(
    model: Model, records: list[Record], windows: list[Window], driven: list[Any]
) -> list[dict[str, Any]]:
    """For each window, new values for the same paths, checked and converted."""
    varied = {path: model[path] for record in records for path in record.values}
    changes = []
    for number, window in enumerate(windows):
        own = varied | dict(records[window.record].values)
        for drive in driven:
            own |= drive[number][0]
        with blamed_on(f"data[{window.record}]" if len(records) > 1 else "data"):
            contents = model.replace(own).contents
        changes.append({path: look_up(contents, path) for path in own})
    if len({str(jax.tree.map(np.shape, own)) for own in changes}) > 1:
        raise ModelError(
            f"The records may differ only in numbers. Give each of {', '.join(varied)} "
            "to all of them, in one form."
        )
    return changes


def _settings(options: Mapping[str, Any], setup: Setup) -> Settings:
    settings = Settings.checked(setup.model, **options)
    for name, sensor in setup.sensors.items():
        if settings.step is not None and settings.step > sensor.longest_step():
            raise ModelError(f"The filter of {name} needs a step of {sensor.longest_step():g} s.")
    return settings
