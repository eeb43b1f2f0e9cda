"""A JAX function as a C function on flat arrays of doubles."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core import paths
from jaxmbd.core.errors import ModelError
from jaxmbd.core.quantities import declaration_at
from jaxmbd.export.jaxprs import with_library_calls
from jaxmbd.export.text import identifier, remark
from jaxmbd.kernel.c_expressions import literal
from jaxmbd.kernel.c_source import Place, initialiser, print_body
from jaxmbd.kernel.fold import fold
from jaxmbd.kernel.graph import FLOAT, UnsupportedError
from jaxmbd.kernel.tracing import collection_paused


class CFunction(NamedTuple):
    text: str
    sizes: dict[str, int]  # of the arrays that it takes and fills


class NumberTable(NamedTuple):
    """The numbers of a law or a part, as a C array in which each has its name and unit."""

    name: str
    component: Any

    @property
    def numbers(self) -> dict[str, Any]:
        return {path: x for path, x in paths.walk(self.component) if eqx.is_inexact_array(x)}

    def definition(self) -> str:
        rows = []
        for (path, value), place in zip(self.numbers.items(), self.places(), strict=True):
            declaration = declaration_at({"own": self.component}, f"own.{path}")
            note = remark(", ".join(filter(None, [path, declaration and declaration.unit])))
            entries = c_numbers(value).strip("{}\n")
            rows.append(f"    /* [{place.start}] {note} */\n{entries},\n" * bool(value.size))
        # Not static, since a compiler would warn about a table that nothing reads.
        return f"const double {self.name}[] = {{\n{''.join(rows)}}};\n" * any(rows)

    def places(self) -> Iterator[Place]:
        start = 0
        for path, value in self.numbers.items():
            # With the number, a label is no keyword of C and no other label.
            label = f"{identifier(path)}_{start}".lstrip("0123456789_")
            yield Place(self.name, start, [label] if label and value.size == 1 else [])
            start += value.size

    def component_with(self, values: Sequence[Any]) -> Any:
        component = self.component
        for path, value in zip(self.numbers, values, strict=True):
            component = paths.substitute(component, path, value)
        return component


@contextlib.contextmanager
def refusing(culprit: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise ModelError(
            f"{culprit()} cannot be exported, because it holds {error}, which has no form in C."
        ) from None


def c_numbers(values: Any) -> str:
    """The initialiser of an array of doubles."""
    return initialiser(literal(x, FLOAT).text for x in np.ravel(values))


@collection_paused()
def c_function(
    name: str,
    function: Callable[..., Mapping[str, Any]],
    arguments: Mapping[str, Any],
    *,
    table: NumberTable | None = None,
    labels: Mapping[str, Sequence[str]] = {},
    storage: str = "static ",
) -> CFunction:
    """Each argument, and each entry of the result, is a pytree laid end to end in one array.

    With a `table`, the text is meant for reading: `function` takes the table's component first, and
    elementary functions come from the C library. Without one, the caller provides the working
    memory, as a last argument of the type ``struct NAME_scratch *``.
    """
    numbers = [*table.numbers.values()] if table else []
    examples = (numbers, *arguments.values())
    kinds, structure = jax.tree.flatten(jax.eval_shape(lambda: examples))
    counts: dict[str, int] = {}

    def on_doubles(*leaves: jax.Array) -> list[jax.Array]:
        typed = (leaf.astype(kind.dtype) for leaf, kind in zip(leaves, kinds, strict=True))
        own, *given = jax.tree.unflatten(structure, typed)
        results = function(table.component_with(own), *given) if table else function(*given)
        counts.update(_leaf_counts(results))
        return [jnp.asarray(x).astype(float) for x in jax.tree.leaves([*results.values()])]

    jaxpr = jax.make_jaxpr(on_doubles)(*(jax.ShapeDtypeStruct(k.shape, float) for k in kinds))
    procedure = fold(with_library_calls(jaxpr) if table else jaxpr)

    buffers = iter([*procedure.inputs[len(numbers) :], *procedure.outputs])
    places = dict(zip(procedure.inputs, table.places() if table else (), strict=False))
    sizes = {}
    for array, count in (_leaf_counts(arguments) | counts).items():
        sizes[array] = 0
        for buffer in itertools.islice(buffers, count):
            places[buffer] = Place(array, sizes[array], labels.get(array, ()))
            sizes[array] += buffer.size
    printed = print_body(procedure, places, name)
    definitions = printed.tables

    parameters = [f"{'const ' * (array in arguments)}double *restrict {array}" for array in sizes]
    opening = [f"    (void){array};" for array in sizes if array not in printed.arrays]
    scratch = f"struct {name}_scratch"
    if printed.scratch or table is None:
        members = "".join(f"    {member}\n" for member in printed.scratch or ["char unused;"])
        definitions.append(f"{scratch} {{\n{members}}};")
    if table is None:
        parameters.append(f"{scratch} *restrict scratch")
        opening.append("    (void)scratch;")
    elif printed.scratch:
        opening.append(f"    {scratch} memory = {{0}}, *scratch = &memory;")
    head = f"{storage}void {name}(\n    " + ",\n    ".join(parameters) + ")"
    body = "\n".join([head, "{", *opening, *printed.statements, "}"])
    return CFunction("\n\n".join([*definitions, body]) + "\n", sizes)


def _leaf_counts(trees: Mapping[str, Any]) -> dict[str, int]:
    return {name: len(jax.tree.leaves(tree)) for name, tree in trees.items()}
