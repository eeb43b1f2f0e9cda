"""Chunks on the workers of a Dask cluster. Dask runs again any that a lost worker held."""

import dataclasses
import functools
import io
import itertools
import pickle
import threading
import types
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.extras import needing
from jaxmbd.study.sweeping.cases import Cases
from jaxmbd.study.sweeping.job import Job, Values

_AHEAD = 2  # chunks in flight for each of the cluster's threads
_compiling = threading.Lock()


def cluster_threads(client: Any) -> int:
    with needing("distributed", "Sweeps on a Dask cluster"):
        from distributed import Client
    if not isinstance(client, Client):
        raise ModelError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
    return max(sum(client.nthreads().values()), 1)


def on_cluster(
    client: Any, job: Job, cases: Cases, chunks: list[np.ndarray], size: int
) -> Iterator[tuple[np.ndarray, Any]]:
    """Each chunk's cells and results, in the order that they finish."""
    from distributed import as_completed

    # As a task, not as scattered data, so that the scheduler can make it again.
    parcel = client.submit(bytes, _packed(job), pure=False)
    waiting, finished = iter(chunks), as_completed(loop=client.loop)
    flying: dict[Any, np.ndarray] = {}

    def submit() -> None:
        for cells in itertools.islice(
            waiting, max(_AHEAD * cluster_threads(client) - len(flying), 0)
        ):
            future = client.submit(_run, parcel, job.identity, cases.at(cells), size, pure=False)
            flying[future] = cells
            finished.add(future)

    try:
        submit()
        for future in finished:
            yield flying.pop(future), future.result()
            submit()
    finally:
        client.cancel([parcel, *flying])


def _packed(job: Job) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            """A class from a script is sent by value, and Equinox needs its fields at creation."""
            recipe = super().reducer_override(item)
            is_module = isinstance(item, type) and issubclass(item, eqx.Module)
            if recipe is NotImplemented or not is_module:
                return recipe
            fields = {field.name: dict(field.metadata) for field in dataclasses.fields(item)}
            return _bare_module_class, (item.__name__, item.__bases__, fields), *recipe[2:]

    Pickler(parcel := io.BytesIO()).dump(job)
    return parcel.getvalue()


def _bare_module_class(name: str, bases: tuple[type, ...], fields: dict[str, Any]) -> type:
    body: dict[str, Any] = {
        field: dataclasses.field(kw_only=True, metadata=metadata)
        for field, metadata in fields.items()
    }
    body["__annotations__"] = dict.fromkeys(fields, Any)
    return types.new_class(name, bases, exec_body=lambda namespace: namespace.update(body))


def _run(parcel: bytes, identity: str, values: Values, size: int) -> Any:
    with _compiling:
        job = _unpacked(parcel, identity, size)
    return job.run(values, size)


@functools.lru_cache(4)
def _unpacked(parcel: bytes, identity: str, size: int) -> Job:
    job: Job = pickle.loads(parcel)
    if job.identity != identity:
        raise ModelError(
            "A worker would compute something else than this process. Give it the same versions "
            "of jaxmbd and JAX, and change nothing that the model's functions refer to."
        )
    job.bytes_for(size)
    return job
