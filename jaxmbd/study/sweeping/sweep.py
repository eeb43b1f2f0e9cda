"""`sweep`: one run for each combination of values, reduced to a labelled dataset."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.paths import entry_labels
from jaxmbd.core.quantities import declaration_at, is_traced
from jaxmbd.core.units import signal_unit
from jaxmbd.kernel.machine import simd_lanes, usable_cores
from jaxmbd.kernel.tracing import is_plain_call
from jaxmbd.solve.run import Run
from jaxmbd.solve.simulate import with_defaults
from jaxmbd.solve.state import check_model_and_start
from jaxmbd.solve.status import Status
from jaxmbd.study.sweeping.cases import Cases
from jaxmbd.study.sweeping.cluster import cluster_threads, on_cluster
from jaxmbd.study.sweeping.job import GRADIENT, Job
from jaxmbd.study.sweeping.store import Store
from jaxmbd.study.sweeping.table import NOT_RUN, Chunk, Table
from jaxmbd.system.model import Model

if TYPE_CHECKING:
    import xarray

_logger = logging.getLogger("jaxmbd")
_CHUNKS = 32  # about so many, so that progress shows and little is lost
_GROUPS_PER_CORE = 8, 256  # of lanes in a chunk: enough to keep the cores evenly loaded; at most
_ACCELERATOR_CHUNK = 65_536


def sweep(
    model: Model,
    values: Mapping[str, Any],
    times: Any,
    measure: Callable[[Run], Any] | None = None,
    *,
    gradients: bool | Sequence[str] = False,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    memory: float = 5e8,
    chunk_size: int | None = None,
    progress: bool = True,
    **options: Any,
) -> "xarray.Dataset":
    """Simulate every combination of `values`, and measure each run.

    The dataset has a dimension for each entry of `values`, in order, and the variables ``ok`` and
    ``status`` beside the measures. The measures of a failed cell are NaN.

    Args:
        values: ``{path: values}``; or ``{name: {path: values}}`` for paths that change together.
        times: As in `simulate`, or a function from each cell's model to them.
        measure: From a run to a dictionary of numbers or arrays. By default, its tracked peaks.
        gradients: True to differentiate each measure by the swept paths, or a list of paths.
        store: A folder to keep finished chunks in, and to resume from.
        client: A ``dask.distributed.Client`` to run the chunks on.
        memory: The bytes that a chunk may take on each device.
        chunk_size: The most cells in a chunk.
        options: For the solver, as in `simulate`.
    """
    from tqdm import tqdm

    check_model_and_start(model, options.get("start"))
    if not is_plain_call() or is_traced(model):
        raise ModelError("A sweep cannot run under a JAX transform. It has gradients=True.")
    options = with_defaults(options)
    if not (measure is None or callable(measure)):
        raise ModelError("measure must be a function of a run, as lambda run: {'peak': ...}.")
    peaks = options["peaks"]
    options["peaks"] = [peaks] if isinstance(peaks, str) else sorted(peaks)  # a set has no order
    cases = Cases.of(model, values)
    example = {path: np.zeros_like(value) for path, value in cases.at(0).items()}
    job = Job(model, example, times, measure, _gradient_paths(model, example, gradients), options)
    table, kept = _empty_table(job, cases), None if store is None else Store(store)
    if kept is not None:
        kept.resume(table, job.identity)

    missing, failure = np.flatnonzero(table.statuses == NOT_RUN), ""
    done = cases.size - len(missing)
    with tqdm(
        desc="sweep", total=cases.size, initial=done, unit="run", leave=False, disable=not progress
    ) as bar:
        size = _chunk_size(job, cases.size, client, memory, chunk_size) if len(missing) else 1
        chunks = [missing[first : first + size] for first in range(0, len(missing), size)]
        finished = (
            ((cells, job.run(cases.at(cells), size)) for cells in chunks)
            if client is None
            else on_cluster(client, job, cases, chunks, size)
        )
        for cells, (measures, endings) in finished:
            chunk = Chunk(cells, endings.fault.status.astype(np.int8), measures)
            if kept is not None:
                kept.add(chunk)
            table.add(chunk)
            bar.update(len(cells))
            if not failure and chunk.statuses.any():
                first = np.argmax(chunk.statuses != Status.OK)
                where = ", ".join(f"{path} = {x}" for path, x in cases.at(cells[first]).items())
                why = job.tracing.names.explain(jax.tree.map(lambda x, i=first: x[i], endings))
                failure = f" With {where}: {why}"
    if options["throw"]:
        _report(table, failure)
    return table.dataset()


def _report(table: Table, first_failure: str) -> None:
    size = table.cases.size
    if count := np.count_nonzero(table.statuses):
        _logger.warning("%d of %d cells failed, and are NaN.%s", count, size, first_failure)
    if names := table.measures_with_nan():
        _logger.warning("Some cells ran well, but have NaN in %s.", ", ".join(names))


def _gradient_paths(model: Model, swept: Mapping[str, Any], wanted: Any) -> tuple[str, ...]:
    if isinstance(wanted, bool | None):
        return tuple(swept) if wanted else ()
    paths = tuple(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
    for path in paths:
        if path not in swept and not eqx.is_inexact_array(model[path]):
            raise ModelError(f"{path} is not a number, so it has no gradient.")
    return paths


def _empty_table(job: Job, cases: Cases) -> Table:
    labels: dict[str, list[Any]] = {}
    measures, units = {}, {"time": "s"}
    for name, shape in job.tracing.measures.items():
        inner = [f"{name}_{axis}" for axis in range(len(shape))]
        if shape[:1] == (job.tracing.instants,):
            inner[0] = "instant" if callable(job.times) else "time"
        measures[name] = dict(zip(inner, shape, strict=True))
        if unit := signal_unit(name):
            units[name] = unit
    if job.gradients:
        shapes = {p: np.shape(job.example.get(p, job.model[p])) for p in job.gradients}
        labels["parameter"] = entry_labels(shapes)
        for name in list(measures)[: len(measures) // 2]:
            measures[GRADIENT.format(name)] = measures[name] | {
                "parameter": len(labels["parameter"])
            }
    if any("time" in own for own in measures.values()):
        labels["time"] = np.asarray(job.times, float).tolist()
    for path in job.example:
        if (declaration := declaration_at(job.model.contents, path)) and declaration.unit:
            units[path] = declaration.unit
    return Table(cases, measures, labels, units)


def _chunk_size(job: Job, cells: int, client: Any, memory: float, most: int | None) -> int:
    if not (most is None or (isinstance(most, int | np.integer) and most > 0)):
        raise ModelError(f"chunk_size must be a positive whole number, not {most!r}.")
    if not (isinstance(memory, int | float) and memory > 0):
        raise ModelError(f"memory must be a positive number of bytes, not {memory!r}.")
    lanes = simd_lanes()
    if most is None and jax.default_backend() != "cpu":
        most = _ACCELERATOR_CHUNK * jax.local_device_count()
    elif most is None:
        threads = 1 if client is None else cluster_threads(client)
        least, largest = np.multiply(_GROUPS_PER_CORE, usable_cores() if client is None else 1)
        most = lanes * int(np.clip(math.ceil(cells / (lanes * _CHUNKS * threads)), least, largest))
    size = min(most, cells)
    while (needed := job.bytes_for(size)) > memory and size > 1:
        size = max(int(0.9 * size * memory / needed), 1)
        size -= size % lanes if size > lanes else 0
    return size
