"""From JSON values to the pieces of a model. A name in a file is only ever a key to a table."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on, unknown_name
from jaxmbd.core.paths import children, join_path, with_children
from jaxmbd.fe.archive import from_text
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.files.saved_text import shown
from jaxmbd.files.saved_values import (
    DTYPES,
    USER,
    built_in_types,
    code_name,
    fields_by_key,
    held_by,
    is_bare_dictionary,
    is_built_in,
    type_name,
)
from jaxmbd.kernel.tracing import Traced

_CONTAINERS: dict[str, type] = {"dict": dict, "list": list, "tuple": tuple}
_SCALARS: dict[Any, tuple[str, set[type]]] = {
    str: ("text", {str}),
    bool: ("true or false", {bool}),
    int: ("a whole number", {int}),
    float: ("a number", {int, float}),
}


class Restorer:
    """In each method, `like` is what the lending model has at `path`, or None."""

    def __init__(self, types: Iterable[type]) -> None:
        self._types = built_in_types()
        for kind in types if isinstance(types, Iterable) else [types]:
            if not (isinstance(kind, type) and issubclass(kind, eqx.Module)):
                raise ModelError(f"types must list classes of Equinox modules, not {kind!r}.")
            if self._types.setdefault(type_name(kind), kind) is not kind:
                raise ModelError(f"types has two classes named {kind.__name__}. Use like= instead.")

    def value(self, entry: Any, path: str, like: Any) -> Any:
        if entry is None:
            return None
        if not isinstance(entry, dict):
            array = _array(entry, path, DTYPES["float64"])
            return array if array.ndim else array.item()
        if is_bare_dictionary(entry):
            return self.items(entry, path, children(like))
        name = entry.get("type")
        if not isinstance(name, str):
            raise ModelError(f'{path} needs a "type" that names its class, such as "Revolute".')
        given = {key: value for key, value in entry.items() if key != "type"}
        if name == "code":
            return self._holder(given, path, like)
        if name in DTYPES:
            return _typed_array(given, path, DTYPES[name])
        if name in _CONTAINERS:
            return self._container(_CONTAINERS[name], given, path, like)
        return self._module(name, given, path, like)

    def items(self, entries: Any, path: str, likes: Mapping[Any, Any]) -> dict[str, Any]:
        likes = {str(key): like for key, like in likes.items()}
        return {k: self.value(v, join_path(path, k), likes.get(k)) for k, v in entries.items()}

    def _container(self, kind: type, given: dict[str, Any], path: str, like: Any) -> Any:
        check_keys(given, path, required=["items"])
        items = expect(dict if kind is dict else list, given["items"], f"{path}.items")
        restored = self.items(children(items), path, children(like))
        return restored if kind is dict else kind(restored.values())

    def _holder(self, given: dict[str, Any], path: str, like: Any) -> Any:
        """Lent code, with the file's numbers in the place of its own."""
        check_keys(given, path, required=["name"], optional=["items"])
        held = held_by(_lent(given["name"], path, like))
        items = self.items(expect(dict, given.get("items", {}), f"{path}.items"), path, held)
        if _form(items) != _form({str(key): value for key, value in held.items()}):
            raise ModelError(
                f"{path} holds other arrays in the file than in like=, by count, shape or type. "
                "Build like= with the code that the model was saved with."
            )
        if isinstance(like, Traced):
            return with_children(like, {"captured": [items[key] for key in held]})
        return with_children(like, {key: items[str(key)] for key in held}) if held else like

    def _module(self, name: str, given: dict[str, Any], path: str, like: Any) -> Any:
        if not (isinstance(like, eqx.Module) and type_name(type(like)) == name):
            like = None
        kind = self._type(name, path) if like is None else type(like)
        fields = fields_by_key(kind)
        required = [key for key, field in fields.items() if not _has_default(field)]
        check_keys(given, path, required, optional=fields)
        values = {}
        for key, field in fields.items():
            place, lent = join_path(path, field.name), getattr(like, field.name, None)
            if key not in given:
                make = field.default_factory
                values[field.name] = make() if callable(make) else field.default
            elif field.metadata.get("static"):
                values[field.name] = _static(given[key], field, place, lent)
            else:
                values[field.name] = self.value(given[key], place, lent)
        if not is_built_in(kind):
            return _users_module(object.__new__(kind) if like is None else like, values, path)
        module = kind(**{f.name: values.pop(f.name) for f in fields.values() if f.init})
        return with_children(module, {name: x for name, x in values.items() if x is not None})

    def _type(self, name: str, path: str) -> type:
        if name in self._types:
            return self._types[name]
        if not name.startswith(USER):
            raise unknown_name(f"{path}: there is no type", name, self._types)
        own, offered = name.removeprefix(USER), [n for n in self._types if n.startswith(USER)]
        hint = f" {unknown_name('types has no', name, offered)}" if offered else ""
        raise ModelError(
            f"{path} is a {own}, a class whose code is not in the file. Give types=[{own}], "
            f"or like= a model with a {own} at that path.{hint}"
        )


def check_keys(
    entry: Collection[str], path: str, required: Collection[str], optional: Iterable[str] = ()
) -> None:
    known = dict.fromkeys([*required, *optional])
    for key in entry:
        if key not in known:
            public = (name for name in known if not name.startswith("_"))
            raise unknown_name(f"{path or 'a model'} has no field", key, public)
    for key in required:
        if key not in entry:
            raise ModelError(f"{join_path(path, key)} is missing, and has no default. Add it.")


def expect(kind: type, entry: Any, path: str) -> Any:
    if not isinstance(entry, kind):
        raise ModelError(f"{path} must be {shown(kind())}, not {shown(entry)}.")
    return entry


def _has_default(field: dataclasses.Field[Any]) -> bool:
    return field.default is not dataclasses.MISSING or callable(field.default_factory)


def _users_module(blank: Any, values: dict[str, Any], path: str) -> Any:
    """Its fields are what `__init__` and any converters made, so those must not run on them."""
    module = with_children(blank, values)
    for base in type(module).__mro__:
        try:
            vars(base).get("__check_init__", id)(module)
        except Exception as error:
            raise ModelError(f"{path} fails the check of {base.__name__}: {error}") from error
    return module


def _lent(name: Any, path: str, like: Any) -> Any:
    if like is None:
        raise ModelError(
            f"{path} is code ({name}), which a file does not hold. "
            "Give like= a model with that code at that path."
        )
    if code_name(like) != name:
        raise ModelError(
            f"{path} was saved with the code {name!r}, but like= has {code_name(like)!r} there. "
            "Give the same code, or edit the name in the file."
        )
    return like


def _form(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [(np.shape(leaf), np.result_type(leaf)) for leaf in leaves]


def _static(entry: Any, field: dataclasses.Field[Any], path: str, like: Any) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, dict) or (isinstance(item, float) and not math.isfinite(item)):
            raise ModelError(f"{path} cannot hold {shown(item)}. Give text or finite numbers.")
        return tuple(map(plain, item)) if isinstance(item, list) else item

    if isinstance(entry, dict) and entry.get("type") == "code":
        check_keys(entry, path, required=["type", "name"])
        return _lent(entry["name"], path, like)
    if field.type is ReducedModel:
        check_keys(expect(dict, entry, path), path, required=["type", "npz"])
        with blamed_on(path):
            return from_text(entry["npz"])
    # Nothing else checks a static field, and the text "false" would count as true.
    if field.type in _SCALARS and entry is not field.default:
        wording, allowed = _SCALARS[field.type]
        if type(entry) not in allowed:
            raise ModelError(f"{path} must be {wording}, not {shown(entry)}.")
    return plain(entry)


def _typed_array(given: dict[str, Any], path: str, dtype: np.dtype[Any]) -> np.ndarray:
    check_keys(given, path, required=["values"], optional=["shape"])
    array = _array(given["values"], path, dtype)
    try:
        return array.reshape(given.get("shape", array.shape))
    except (TypeError, ValueError):
        raise ModelError(f"{path}.shape does not fit its {array.size} values.") from None


def _array(entry: Any, path: str, dtype: np.dtype[Any]) -> np.ndarray:
    # As objects first, because NumPy would turn true and "1" into numbers.
    objects = np.array(entry, dtype=object)
    items = objects.ravel()
    wording, allowed = _SCALARS[{"b": bool, "i": int, "u": int}.get(dtype.kind, float)]
    if not allowed.issuperset(map(type, items)):
        index, item = next((i, item) for i, item in enumerate(items) if type(item) not in allowed)
        if isinstance(item, list):
            raise ModelError(f"{path} is ragged. Give all of its rows the same length.")
        hint = " Write it in SI units, without quotes." * isinstance(item, str)
        place = _place(path, index, objects.shape)
        raise ModelError(f"{place} must be {wording}, not {shown(item)}.{hint}")
    try:
        with np.errstate(over="ignore"):
            array = np.array(entry, dtype)
    except (OverflowError, TypeError):
        raise ModelError(f"{path} has a number that is outside the range of {dtype}.") from None
    if not (is_finite := np.isfinite(array)).all():
        index = int(is_finite.argmin())
        place = _place(path, index, array.shape)
        raise ModelError(f"{place} must be a finite {dtype} number, not {shown(items[index])}.")
    return array


def _place(path: str, index: int, shape: tuple[int, ...]) -> str:
    return path + "".join(f"[{i}]" for i in np.unravel_index(index, shape))
