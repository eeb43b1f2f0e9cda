"""Models in files that people can read and edit, and that run no code."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmbd.core.atomic import replacing
from jaxmbd.core.errors import ModelError, blamed_on, unknown_name
from jaxmbd.core.quantities import is_traced
from jaxmbd.files.restoring import Restorer, check_keys, expect
from jaxmbd.files.saved_text import laid_out, parsed, shown
from jaxmbd.files.saved_values import encoded
from jaxmbd.kernel.tracing import collection_paused
from jaxmbd.system.model import GROUND, Model

FORMAT = "jaxmbd model"
VERSION = 1
MAX_BYTES = 500_000_000  # a Table of a million points takes about 60 MB

_BUILDERS = {"planar": Model.planar, "spatial": Model.spatial}
_SURROUNDINGS = ("gravity", GROUND)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` as JSON, with every number exact. If that fails, an older file stays whole.

    Of your own laws, parts and functions, the numbers are saved and the code is not: see `load`.
    """
    if not isinstance(model, Model):
        subject = f"Cannot save {os.fspath(path)}: " if isinstance(path, str | os.PathLike) else ""
        raise ModelError(f"{subject}save(model, path) needs a Model, not a {type(model).__name__}.")
    with blamed_on(f"Cannot save {os.fspath(path)}"), collection_paused():
        if is_traced(model):
            raise ModelError("the model is traced. Save it outside jax.jit, jax.grad and jax.vmap.")
        text = laid_out(_document(model)) + "\n"
        # Half of a surrogate pair has no UTF-8, and this gives it JSON's own escape.
        content = text.encode("utf-8", "backslashreplace")
        _check_size(len(content))
        _check_that_it_loads(text, model)
    with replacing(path) as file:
        file.write(content)


def load(
    path: str | os.PathLike[str], *, types: Iterable[type] = (), like: Model | None = None
) -> Model:
    """Read a model that `save` wrote, or a person did, and check it as any new model is checked.

    Args:
        types: The classes of your own laws and parts.
        like: A model that lends its classes, functions and activations, each at the same path.
            Its arrays are never used.
    """
    with blamed_on(f"Cannot load {os.fspath(path)}"), collection_paused():
        if not isinstance(like, Model | None):
            raise ModelError(f"like must be a whole Model, not a {type(like).__name__}.")
        _check_size(os.path.getsize(path))
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ModelError("it is not UTF-8 text. If it is a model, save it as UTF-8.") from None
        return _model(parsed(text), types, like)


def _document(model: Model) -> dict[str, Any]:
    def entries(names: Iterable[str]) -> dict[str, Any]:
        found = {n: dict(model[n]) if n == "ground" else model[n] for n in names}
        return {name: encoded(entry, name) for name, entry in found.items() if entry is not None}

    header = {"format": FORMAT, "version": VERSION, "space": model.space.name}
    return {**header, **entries(_SURROUNDINGS), "parts": entries(model.names)}


def _model(document: Any, types: Iterable[type], like: Model | None) -> Model:
    _check_header(document)
    check_keys(document, "", ["format", "version", "space", "parts"], optional=_SURROUNDINGS)
    space, parts = document["space"], expect(dict, document["parts"], "parts")
    if not isinstance(space, str) or space not in _BUILDERS:
        raise unknown_name("there is no space", space, _BUILDERS)
    for name, part in parts.items():
        if name in (*_SURROUNDINGS, "cls"):  # the builders' own arguments
            raise ModelError(f"{name!r} cannot name a part. Rename it, or move it out of parts.")
        expect(dict, part, name)
    entries = {name: document[name] for name in _SURROUNDINGS if name in document} | parts
    contents = Restorer(types).items(entries, "", {} if like is None else like.contents)
    return _BUILDERS[space](**contents)


def _check_header(document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f'it is not a saved model, since its "format" is not "{FORMAT}".')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ModelError(f"version must be a whole number such as {VERSION}, not {shown(version)}.")
    if version > VERSION:
        raise ModelError(
            f"it is in version {version} of the format, and this release reads up to version "
            f"{VERSION}. Upgrade jaxmbd."
        )


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ModelError(
            f"it takes {size:,} bytes, and a saved model may take {MAX_BYTES:,}. "
            "Thin out its largest arrays."
        )


def _check_that_it_loads(text: str, model: Model) -> None:
    """JAX and optimisers change a model unchecked, and a bad one must not replace a good file."""
    try:
        _model(parsed(text), (), model)
    except ModelError as error:
        leading_axes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(model)}
        if len(leading_axes) > 1 or not any(leading_axes):
            raise
        raise ModelError(
            f"it is a batch of models, so {error} Save one at a time: "
            "jax.tree.map(lambda leaf: leaf[0], batch) is the first."
        ) from None
