"""From what a user wrote to a pytree whose every leaf is an array.

Left alone, a Python float would be static under Equinox's filters and get no gradient, and a
function would not be a valid argument of `jax.jit`.
"""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.core.frames import Space
from jaxmbd.core.paths import children, join_path, with_children
from jaxmbd.core.quantities import Component, Quantity, TimeSignal, declared, is_traced, scalar
from jaxmbd.kernel.tracing import Traced, trace


class FixedFunction(eqx.Module):
    """A function inside a user's module, such as an activation, kept as structure."""

    function: Callable[..., Any] = eqx.field(static=True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def require_float64() -> None:
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise ModelError(
            "JAX's 64-bit mode is off, and float32 cannot resolve a contact's penetration. "
            'Turn it back on with jax.config.update("jax_enable_x64", True).'
        )


def as_float64(value: Any, path: str) -> Any:
    """A traced array, or else a read-only NumPy array: that stays concrete inside `jax.jit`."""
    if type(value).__name__ == "Quantity":  # of Pint or Astropy, whose unit NumPy would drop
        raise ModelError(f"{path} is {value}, but it must be a plain number in SI units.")
    if is_traced(value):
        return jnp.asarray(value, np.float64)
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ModelError(
            f"{path} must be a real number or an array of them, not {value!r}."
        ) from None
    array.flags.writeable = False
    return array


def converted(node: Any, path: str, space: Space) -> Any:
    """`node` with its numbers and functions converted, and the declared shapes checked."""
    if not isinstance(node, Component):
        return _converted_foreign(node, path, space)
    declarations, changes = declared(node), {}
    for name, child in children(node).items():
        place = join_path(path, name)
        if name in declarations:
            is_optional = node.__dataclass_fields__[name].default is None
            if child is not None or not is_optional:
                changes[name] = converted_quantity(child, declarations[name], place, space)
        elif isinstance(child, int | np.number) and not isinstance(child, bool):
            changes[name] = as_float64(child, place)
        else:
            changes[name] = converted(child, place, space)
    node = with_children(node, changes)
    with blamed_on(path):
        node.check_structure()
    return node


def converted_quantity(value: Any, declaration: Quantity, path: str, space: Space) -> Any:
    if callable(value) and declaration.signatures:
        return _converted_function(value, declaration, path, space)
    if isinstance(value, Component):
        raise ModelError(f"{path} cannot be a {type(value).__name__}.")
    if declaration.shapes and not declaration.shapes(space):
        raise ModelError(f"{path} has no meaning in a {space.name} model. Give a 3x3 rotation.")
    array = as_float64(value, path)
    _check_shape(array.shape, declaration, path, space)
    return array


def argument_count(function: Any) -> int:
    """How many arguments a function needs."""
    if isinstance(function, Traced):
        return function.argument_count
    parameters = inspect.signature(function).parameters.values()
    # Any other default is taken for the idiom that binds a value, as in `lambda t, k=k: ...`.
    wanted = (p for p in parameters if p.default is p.empty or p.name in ("impact_speed", "state"))
    return sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in wanted)


def _converted_function(function: Any, declaration: Quantity, path: str, space: Space) -> Any:
    if isinstance(function, eqx.Module):
        function = converted(function, path, space)
    signatures = {len(names): names for names in declaration.signatures}
    wanted = " or ".join(f"({', '.join(names)})" for names in signatures.values())
    if isinstance(function, TimeSignal) and 1 in signatures:
        _check_shape(function.result_shape(), declaration, path, space)
    if isinstance(function, Component) and argument_count(function) in signatures:
        return function  # checked where it is used, without a trace here

    def call(*args: Any) -> jax.Array:
        return jnp.asarray(function(*args), np.float64)

    try:
        count = (
            argument_count(function) if argument_count(function) in signatures else min(signatures)
        )
        shapes = [(), *(declaration.shapes or scalar)(space)[:1] * (count - 1)]
        arguments = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
        traced = trace(call, *arguments, capture_arrays=True)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"{path} must be a function of {wanted}, written with jax.numpy and with jnp.where in "
            f"place of if. Calling it gave: {error}"
        ) from error
    _check_shape(traced.result.shape, declaration, f"The result of {path}", space)
    return function if isinstance(function, eqx.Module) else converted(traced, path, space)


def _converted_foreign(node: Any, path: str, space: Space) -> Any:
    """Inside a user's own module, arrays keep their type: a float32 network stays float32."""
    if isinstance(node, eqx.Module | dict | list | tuple):
        below = children(node).items()
        return with_children(node, {k: converted(v, join_path(path, k), space) for k, v in below})
    if isinstance(node, int | float) and not isinstance(node, bool):
        return as_float64(node, path)
    if node is None or isinstance(node, jax.core.Tracer):
        return node
    if eqx.is_array(node):
        return np.array(node)
    if callable(node):
        return FixedFunction(node)
    raise ModelError(f"{path} is {node!r}, not a number. Declare it with eqx.field(static=True).")


def _check_shape(shape: tuple[int, ...], declaration: Quantity, subject: str, space: Space) -> None:
    def in_words(shape: tuple[int, ...]) -> str:
        return f"{' x '.join(map(str, shape))} values" if shape else "one number"

    allowed = declaration.shapes(space) if declaration.shapes else [shape]
    if shape not in allowed:
        raise ModelError(
            f"{subject} must be {' or '.join(map(in_words, allowed))} in a {space.name} model, "
            f"not {in_words(shape)}."
        )
