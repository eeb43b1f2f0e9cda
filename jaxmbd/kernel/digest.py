"""A digest of what a traced function computes, which is the same in every process."""

import hashlib
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxmbd.kernel.graph import UnsupportedError
from jaxmbd.kernel.program import Program
from jaxmbd.kernel.tracing import Traced


def digest(*items: Any) -> str:
    """Of traced functions, arrays and plain values, in any nesting of tuples and lists."""
    known: dict[int, str] = {}  # a run's jaxpr calls the same inner ones many times

    def of_jaxpr(jaxpr: Jaxpr) -> str:
        made = (variable for equation in jaxpr.eqns for variable in equation.outvars)
        numbers = {name: n for n, name in enumerate([*jaxpr.constvars, *jaxpr.invars, *made])}

        def wiring(atoms: Any) -> list[Any]:
            return [np.asarray(a.val) if isinstance(a, Literal) else numbers[a] for a in atoms]

        for equation in jaxpr.eqns:
            if equation.primitive.name in ("pure_callback", "io_callback"):
                raise UnsupportedError(f"{equation.primitive.name}, whose code cannot be compared")
        steps = [(e.primitive.name, wiring(e.invars), sorted(e.params.items())) for e in jaxpr.eqns]
        return _hashed(text([steps, wiring(jaxpr.outvars), getattr(jaxpr, "consts", ())]).encode())

    def text(item: Any) -> str:
        if isinstance(item, Jaxpr):
            if id(item) not in known:
                known[id(item)] = of_jaxpr(item)
            return known[id(item)]
        if isinstance(item, ClosedJaxpr):
            return text([item.jaxpr, item.consts])
        if isinstance(item, Program):
            return text(item.jaxpr)
        if isinstance(item, Traced):
            return text([item.code.jaxpr, item.code.constants, item.captured])
        if isinstance(item, tuple | list):
            return f"({','.join(map(text, item))})"
        if isinstance(item, np.ndarray | np.generic | jax.Array):
            return f"{item.dtype}{item.shape}{_hashed(np.asarray(item).tobytes())}"
        # Whatever else an operation holds, such as its derivative rule, prints with an address.
        return repr(item) if isinstance(item, int | float | str | np.dtype | None) else ""

    return _hashed(text(items).encode())


def _hashed(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
