"""Functions turned into data, so that whatever they close over is visible to JAX."""

import contextlib
import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, get_opaque_trace_state
from jax.interpreters import partial_eval
from jax.tree_util import PyTreeDef

with jax.core.eval_context():
    _NO_TRANSFORM = get_opaque_trace_state()


def is_plain_call() -> bool:
    """Whether the caller is outside every JAX transform."""
    return get_opaque_trace_state() == _NO_TRANSFORM


@dataclass(frozen=True, eq=False)
class Code:
    """A jaxpr that equals any other with the same operations on the same constants."""

    jaxpr: Jaxpr  # takes the constants, then the arguments
    constants: tuple[Any, ...]  # None in the place of each captured value
    result: PyTreeDef
    # A jaxpr does not pickle, so another process traces the function again.
    source: Callable[[], "Traced"] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.source is None:
            raise TypeError("A function that was traced under a JAX transform cannot be pickled.")
        return _code_from, (self.source,)

    @functools.cached_property
    def _key(self) -> Hashable:
        return _fingerprint((self.jaxpr, self.constants)), self.result

    def __hash__(self) -> int:
        return hash(len(self.jaxpr.eqns))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Code) and self._key == other._key)


def _code_from(source: Callable[[], "Traced"]) -> Code:
    return source().code


class Traced(eqx.Module):
    """A function as a pytree, whose leaves are the values that it closed over."""

    captured: list[jax.Array]
    code: Code = eqx.field(static=True, repr=False)

    def __call__(self, *args: Any) -> Any:
        captured = iter(self.captured)
        consts = [next(captured) if const is None else const for const in self.code.constants]
        results = jax.core.eval_jaxpr(self.code.jaxpr, [], *consts, *jax.tree.leaves(args))
        return jax.tree.unflatten(self.code.result, map(jnp.asarray, results))

    @property
    def argument_count(self) -> int:
        return len(self.code.jaxpr.invars) - len(self.code.constants)

    @property
    def result(self) -> Any:
        """The shapes and types of what the function returns."""
        kinds: list[Any] = [var.aval for var in self.code.jaxpr.outvars]
        return self.code.result.unflatten(jax.ShapeDtypeStruct(k.shape, k.dtype) for k in kinds)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Tracing and folding make many lasting objects, which Python would scan over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collection_paused()
def trace(function: Callable[..., Any], *examples: Any, capture_arrays: bool = False) -> Traced:
    """Trace `function` for arguments like `examples`.

    Tracers that it closes over are captured. Concrete arrays stay in the code, where they can be
    folded, unless `capture_arrays` is set.
    """
    # A new wrapper, because JAX would reuse the trace of a function whose globals have changed.
    closed, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
    is_captured = [capture_arrays or isinstance(c, jax.core.Tracer) for c in closed.consts]
    pairs = list(zip(closed.consts, is_captured, strict=True))
    constants = tuple(None if captured else const for const, captured in pairs)
    # Built anew without its constants: where JAX attaches them to the jaxpr, tracers would leak.
    body = closed.jaxpr
    origin = body.debug_info.with_unknown_names()
    jaxpr = Jaxpr(
        [], [*body.constvars, *body.invars], body.outvars, body.eqns, body.effects, origin
    )
    jaxpr = without_dead_code(jaxpr)
    is_lasting = capture_arrays and is_plain_call()  # or else the function might hold a tracer
    source = functools.partial(trace, function, *examples, capture_arrays=True)
    code = Code(jaxpr, constants, jax.tree.structure(result), source if is_lasting else None)
    return Traced([const for const, captured in pairs if captured], code)


def without_dead_code(jaxpr: Jaxpr) -> Jaxpr:
    """It would otherwise be differentiated and folded too."""
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]


def _fingerprint(item: Any) -> Hashable:
    """Equal only for items that compute the same; some that do may still differ."""
    if isinstance(item, Jaxpr):
        names = [*item.constvars, *item.invars, *(v for eqn in item.eqns for v in eqn.outvars)]
        numbers = {name: (number, name.aval) for number, name in enumerate(names)}

        def wiring(atoms: Any) -> Hashable:
            return tuple(
                (a.aval, _fingerprint(np.asarray(a.val))) if isinstance(a, Literal) else numbers[a]
                for a in atoms
            )

        steps = tuple(
            (eqn.primitive, wiring(eqn.invars), _fingerprint(tuple(eqn.params.items())))
            for eqn in item.eqns
        )
        return steps, wiring(item.outvars), _fingerprint(tuple(getattr(item, "consts", ())))
    if isinstance(item, ClosedJaxpr):
        return _fingerprint((item.jaxpr, tuple(item.consts)))
    if isinstance(item, tuple | list):
        return tuple(map(_fingerprint, item))
    if isinstance(item, jax.core.Tracer):
        return id(item)
    if isinstance(item, np.ndarray | jax.Array):
        return item.shape, item.dtype, item.tobytes()
    return item if isinstance(item, Hashable) else id(item)
