"""What a sweep does in each cell, and a chunk of those on all the local devices."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from jaxmbd.core.errors import ModelError
from jaxmbd.kernel.digest import digest
from jaxmbd.kernel.graph import UnsupportedError
from jaxmbd.kernel.tracing import Traced, trace
from jaxmbd.solve.run import Run
from jaxmbd.solve.simulate import simulate, times_for
from jaxmbd.solve.status import Ending, Names
from jaxmbd.system.model import Model

GRADIENT = "{}_gradient"
_REVERSE_COST = 3  # of one gradient, in tangents

Values = dict[str, Any]


class Tracing(NamedTuple):
    function: Traced  # of the model and one cell's values; gives the measures and an `Ending`
    measures: dict[str, tuple[int, ...]]  # their shapes, in order
    names: Names
    instants: int  # how many output times each run has


@dataclasses.dataclass(frozen=True)
class Job:
    """It holds only what the user gave, so that it can be sent to another machine."""

    model: Model
    example: Values  # of one cell
    times: Any
    measure: Callable[[Run], Any] | None
    gradients: tuple[str, ...]
    options: Mapping[str, Any]

    @functools.cached_property
    def tracing(self) -> Tracing:
        seen: dict[str, Any] = {}

        def cell(model: Model, values: Values) -> tuple[list[jax.Array], Ending]:
            model = model.replace(values)
            measures, run = self._differentiated(model) if self.gradients else self._measured(model)
            seen.update(order=list(measures), names=run._names, instants=len(run.times))
            voided = [jnp.where(run.ok, value, jnp.nan) for value in measures.values()]
            return voided, run._ending._replace(experience=None)

        try:
            function = trace(cell, self.model, self.example, capture_arrays=True)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise ModelError(
                "times and measure run inside the compiled sweep, so write them with jax.numpy, "
                "and with jnp.where in place of if."
            ) from error
        shapes = (value.shape for value in function.result[0])
        return Tracing(
            function, dict(zip(seen["order"], shapes, strict=True)), seen["names"], seen["instants"]
        )

    @functools.cached_property
    def identity(self) -> str:
        """Equal for jobs that do the same with the same numbers, in any process."""
        try:
            return digest(self.tracing.function, jax.tree.leaves(self.model))
        except UnsupportedError as error:
            raise ModelError(f"A sweep with a store or a client cannot use {error}.") from None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def run(self, values: Values, size: int) -> tuple[list[np.ndarray], Ending]:
        """One chunk, padded to `size` so that all compile alike."""
        count = len(next(iter(values.values())))
        results = _chunk(self.tracing.function, self.model, _padded(values, size), _mesh())
        return jax.tree.map(lambda table: np.asarray(table)[:count], results)

    def bytes_for(self, size: int) -> int:
        """That a chunk takes on one device. It compiles what `run` would."""
        values = _padded({path: value[None] for path, value in self.example.items()}, size)
        compiled = _chunk.lower(self.tracing.function, self.model, values, _mesh()).compile()
        usage = compiled.memory_analysis()
        return 0 if usage is None else usage.temp_size_in_bytes + usage.output_size_in_bytes

    def _measured(self, model: Model) -> tuple[Values, Run]:
        times = times_for(model, self.times, self.options.get("start"))
        run = simulate(model, times, **{**self.options, "throw": False})
        if self.measure is None:
            return {name: run.peak(name) for name in run._request.peak_names()}, run
        found = self.measure(run)
        named = found if isinstance(found, Mapping) else {"measure": found}
        return {str(name): _real(name, value) for name, value in named.items()}, run

    def _differentiated(self, model: Model) -> tuple[Values, Run]:
        numbers, unravel = ravel_pytree([model[path] for path in self.gradients])
        order: list[str] = []

        def flat(numbers: jax.Array) -> tuple[list[jax.Array], tuple[list[jax.Array], Run]]:
            changes = dict(zip(self.gradients, unravel(numbers), strict=True))
            measures, run = self._measured(model.replace(changes))
            order[:] = measures
            return [*measures.values()], ([*measures.values()], run)

        outputs = sum(value.size for value in jax.eval_shape(flat, numbers)[0])
        mode = jax.jacrev if _REVERSE_COST * outputs < len(numbers) else jax.jacfwd
        slopes, (values, run) = mode(flat, has_aux=True)(numbers)
        names = [*order, *map(GRADIENT.format, order)]
        if len(set(names)) < len(names):
            raise ModelError(f"With gradients, no measure can be named like {names[-1]!r}.")
        return dict(zip(names, [*values, *slopes], strict=True)), run


def _real(name: str, value: Any) -> jax.Array:
    try:
        if not jnp.iscomplexobj(array := jnp.asarray(value)):
            return array.astype(float)
    except (TypeError, ValueError):
        pass
    raise ModelError(f"The measure {name!r} must be a real number or an array of them.")


def _mesh() -> Mesh:
    return Mesh(jax.local_devices(), ("cells",))


def _padded(values: Values, size: int) -> Values:
    """With cells that are invalid, and so end at once."""
    size += -size % jax.local_device_count()
    return {
        path: np.concatenate([column, np.full((size - len(column), *column.shape[1:]), np.nan)])
        for path, column in values.items()
    }


@jax.jit(static_argnames="mesh")
def _chunk(function: Traced, model: Model, values: Values, mesh: Mesh) -> Any:
    def cells(function: Traced, model: Model, values: Values) -> Any:
        return jax.vmap(function, (None, 0))(model, values)

    if mesh.size > 1:
        shared, split = PartitionSpec(), PartitionSpec("cells")
        specs: dict[str, Any] = {"in_specs": (shared, shared, split), "out_specs": split}
        return jax.shard_map(cells, mesh=mesh, check_vma=False, **specs)(function, model, values)
    return cells(function, model, values)
