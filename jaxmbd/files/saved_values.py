"""The pieces of a model as JSON values: how each is named and written."""

import dataclasses
import enum
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.conversion import FixedFunction
from jaxmbd.core.errors import ModelError
from jaxmbd.core.paths import children, join_path
from jaxmbd.core.protocols import Placement
from jaxmbd.core.quantities import Component
from jaxmbd.fe.archive import to_text
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.kernel.tracing import Traced
from jaxmbd.laws.friction import FrictionLaw
from jaxmbd.laws.normal import NormalLaw
from jaxmbd.parts.joints import Joint

USER = "user:"  # so that a user's class is never taken for one of ours, present or future
DTYPES = {
    name: jnp.dtype(name)
    for name in (
        *("bool", "bfloat16", "float16", "float32", "float64"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}
_BASES = (FrictionLaw, Joint, NormalLaw, Placement)  # which have no abstract method to show it


def built_in_types() -> dict[str, type]:
    def below(base: type[Component]) -> Iterator[type]:
        for kind in base.__subclasses__():
            yield kind
            yield from below(kind)

    return {kind.__name__: kind for kind in below(Component) if is_built_in(kind)}


def is_built_in(kind: type) -> bool:
    """The solver's options and a fit's sensors are components too, but no model holds them."""
    is_ours = issubclass(kind, Component) and kind.__module__.startswith("jaxmbd.")
    is_hidden = kind.__name__.startswith("_") or inspect.isabstract(kind) or kind in _BASES
    is_outside = kind.__module__.startswith(("jaxmbd.solve.", "jaxmbd.study."))
    return is_ours and not is_hidden and not is_outside


def type_name(kind: type) -> str:
    return kind.__name__ if is_built_in(kind) else USER + kind.__name__


def fields_by_key(kind: type) -> dict[str, dataclasses.Field[Any]]:
    """In the order of the constructor. The key "type" is taken, so such a field is escaped."""
    fields = sorted(dataclasses.fields(kind), key=lambda field: field.kw_only is True)
    return {".type" if field.name == "type" else field.name: field for field in fields}


def code_name(code: Any) -> str:
    """What a file records of code, to notice if other code is offered in its place."""
    if isinstance(code, Traced):
        return "function"
    code = code.function if isinstance(code, FixedFunction) else code
    if isinstance(code, enum.Enum | float):
        return str(code)
    return str(getattr(code, "__name__", type(code).__name__))


def held_by(code: Any) -> Mapping[Any, Any]:
    """The arrays that a function closes over, or the items of a container such as a named tuple."""
    return children(code.captured if isinstance(code, Traced) else code)


def encoded(node: Any, path: str) -> Any:
    """Arrays stay arrays, which `laid_out` writes."""
    if node is None:
        return None
    if eqx.is_array_like(node):
        return _encoded_array(np.asarray(node), path)
    if isinstance(node, eqx.Module) and not isinstance(node, Traced | FixedFunction):
        return _encoded_module(node, path)
    items = {str(k): encoded(v, join_path(path, str(k))) for k, v in held_by(node).items()}
    if type(node) in (list, tuple):
        return {"type": type(node).__name__, "items": list(items.values())}
    if type(node) is dict and all(isinstance(key, str) for key in node):
        return items if is_bare_dictionary(items) else {"type": "dict", "items": items}
    return {"type": "code", "name": code_name(node)} | ({"items": items} if items else {})


def is_bare_dictionary(entry: dict[str, Any]) -> bool:
    """Objects alone, such as markers by name, cannot be mistaken for anything with a type."""
    return all(isinstance(value, dict) for value in entry.values())


def _encoded_module(module: eqx.Module, path: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"type": type_name(type(module))}
    for key, field in fields_by_key(type(module)).items():
        value = getattr(module, field.name)
        if value is None and field.default is None:
            continue
        if not field.metadata.get("static"):
            entry[key] = encoded(value, join_path(path, field.name))
            continue
        if isinstance(value, ReducedModel):
            entry[key] = {"type": "ReducedModel", "npz": to_text(value)}
            continue
        try:
            entry[key] = _plain(value)
        except TypeError:
            entry[key] = {"type": "code", "name": code_name(value)}
    return entry


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (str, bool, int):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    raise TypeError


def _encoded_array(array: np.ndarray, path: str) -> Any:
    if array.dtype.name not in DTYPES:
        raise ModelError(f"{path} holds {array.dtype} values. Convert them to real numbers.")
    if array.size == 0:
        return {"type": array.dtype.name, "shape": array.shape, "values": ()}
    return array if array.dtype == np.float64 else {"type": array.dtype.name, "values": array}
