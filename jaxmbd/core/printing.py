"""Short tables, for models and results to print as. They never raise, whatever the leaves are."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxmbd.core.paths import children
from jaxmbd.core.protocols import Connection

MOST_ROWS = 20


def table(
    title: str, headings: Sequence[str], items: Sequence[Any], row: Callable[..., Any]
) -> str:
    """With the cells that `row` gives for each of the first `items`."""
    rows = [row(item) for item in items[:MOST_ROWS]]
    rows = [headings, *rows] if rows and headings else rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows]
    if len(items) > MOST_ROWS:
        lines.append(f"  and {len(items) - MOST_ROWS} more")
    return "\n".join([title, *lines])


def brief(value: Any) -> str:
    """A few numbers in full, and of many only the count and the range."""
    if isinstance(value, jax.core.Tracer):
        return "traced"
    if isinstance(value, Mapping):
        entries = [f"{name}: {brief(value[name])}" for name in [*value][:4]]
        return ", ".join(entries + ["..."] * (len(value) > 4)) or "none"
    if not eqx.is_array_like(value):
        return value if isinstance(value, str) else type(value).__name__
    array = np.asarray(value)
    if array.size <= 3:
        form = "z.4g" if np.issubdtype(array.dtype, np.inexact) else ""
        numbers = ", ".join(format(number, form) for number in array.ravel())
        return f"({numbers})" if array.ndim else numbers
    size = " x ".join(map(str, array.shape)) + " values"
    if np.iscomplexobj(array) or not (known := array[~np.isnan(array)]).size:
        return size
    return f"{size}, {brief(known.min())} to {brief(known.max())}"


def fields_table(result: Any) -> str:
    """A `__repr__` for a dataclass of results."""
    names = [field.name for field in dataclasses.fields(result) if field.repr]
    shown = [name for name in names if not name.startswith("_")]
    return table(type(result).__name__, (), shown, lambda n: (n, brief(getattr(result, n))))


def parts_table(title: str, names: Sequence[str], parts: Mapping[str, Any]) -> str:
    def row(name: str) -> tuple[str, ...]:
        part = parts[name]
        joins = ", ".join(part.ends()) if isinstance(part, Connection) else ""
        given = {n: x for n, x in children(part).items() if x is not None and n != "markers"}
        values = " ".join(f"{field}={brief(value)}" for field, value in given.items())
        return name, type(part).__name__, joins, values

    return table(title, ("part", "kind", "joins", "values"), names, row)
