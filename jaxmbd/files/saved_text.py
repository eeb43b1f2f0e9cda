"""JSON that is laid out for people, and read back strictly."""

import json
from typing import Any

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.paths import join_path

MAX_DEPTH = 64  # a network in a law in a joint is at about 10
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which no model needs. Flatten it."
_SHORT_VECTOR = 6  # numbers
_SHORT_ARRAY = 72  # characters


def laid_out(node: Any, margin: str = "\n") -> str:
    """One field to a line, so that a difference between two files shows what changed."""
    inner = margin + "  "
    if isinstance(node, dict) and node:
        fields = (f"{laid_out(key)}: {laid_out(value, inner)}" for key, value in node.items())
        return "{" + inner + f",{inner}".join(fields) + margin + "}"
    if isinstance(node, list) and node:
        return "[" + inner + f",{inner}".join(laid_out(item, inner) for item in node) + margin + "]"
    if not isinstance(node, np.ndarray):
        return json.dumps(node, ensure_ascii=False)
    text = json.dumps(node.tolist())  # the shortest digits that give the same bits
    if len(text) <= _SHORT_ARRAY or (node.ndim == 1 and node.size <= _SHORT_VECTOR):
        return text
    row_end = "," if node.ndim == 1 else "],"
    return "[" + inner + text[1:-1].replace(f"{row_end} ", row_end + inner) + margin + "]"


def parsed(text: str) -> Any:
    if not text.strip():
        raise ModelError("it is empty. Save the model again.")
    try:
        # Objects stay as pairs, since a dictionary would keep only the last of two equal keys.
        pairs = json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        is_cut = text.lstrip().startswith("{") and text.count("{") > text.count("}")
        remedy = "It seems cut short: restore it" if is_cut else "Correct it there"
        raise ModelError(
            f"it is not valid JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg.removesuffix(' at')}). {remedy}, or save the model again."
        ) from None
    except ValueError:
        raise ModelError("it has a number with thousands of digits. Shorten that.") from None
    except RecursionError:
        raise ModelError(f"it {TOO_DEEP}") from None
    return _with_dictionaries(pairs, "", 0)


def shown(entry: Any) -> str:
    """A piece of a file, briefly, for a message."""
    if isinstance(entry, dict | list):
        return "an object" if isinstance(entry, dict) else "a list"
    text = json.dumps(entry, ensure_ascii=False)
    return ("the text " if isinstance(entry, str) else "") + text[:40] + "..." * (len(text) > 40)


def _with_dictionaries(node: Any, path: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ModelError(f"{path or 'it'} {TOO_DEEP}")
    if isinstance(node, list) and not {list, tuple}.isdisjoint(map(type, node)):
        return [_with_dictionaries(item, path, depth + 1) for item in node]
    if not isinstance(node, tuple):
        return node
    entries = {}
    for key, value in node:
        if key in entries:
            raise ModelError(f"{join_path(path, key)} is given twice. Remove or rename one.")
        entries[key] = _with_dictionaries(value, join_path(path, key), depth + 1)
    return entries
