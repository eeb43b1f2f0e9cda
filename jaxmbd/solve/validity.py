"""The rules on a request's numbers, as a traced function, so that a batch can flag single runs."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxmbd.core.quantities import Check, checks
from jaxmbd.core.stacks import Stacked
from jaxmbd.core.vectors import Array
from jaxmbd.kernel.tracing import trace
from jaxmbd.solve.settings import Settings
from jaxmbd.system.model import Model

START_OK_RULE = "`start` must not be the state of a failed run."
_MAX_UNROLLED = 64  # entries. The kernel would write out a larger array's check one by one.


def validity(
    model: Model, known: Mapping[str, Any], settings: Settings | None = None
) -> tuple[tuple[str, ...], Callable[[], Array]]:
    """Each rule in words, the `known` ones first, and a function that says which hold."""
    rules = dict(known)

    def add(found: Iterable[Check]) -> None:
        rules.update((check.rule, check.requirement.holds) for check in found)

    stacks = [*model.contents.stacks()] if isinstance(model.contents, Stacked) else []
    stacks = [stack for stack in stacks if len(stack.names) > 1]
    stacked = {name for stack in stacks for name in stack.names}
    singles = [name for name in model.contents if name not in stacked]

    def is_large(name: str) -> bool:
        return any(leaf.size > _MAX_UNROLLED for leaf in jax.tree.leaves(model[name]))

    def evaluate() -> Array:
        add(check for name in singles if not is_large(name) for check in model.checks(name))
        add(checks(settings, "", model.space))
        return jnp.stack([*rules.values()])

    for (first, *others), parts in stacks:

        def of_row(part: Any, name: str = first) -> OrderedDict[str, Any]:
            found = checks({name: part}, "", model.space)
            return OrderedDict((check.rule, check.requirement.holds) for check in found)

        for rule, holds in jax.vmap(of_row, axis_size=1 + len(others))(parts).items():
            rules[f"{rule} The same goes for every part like {first}."] = jnp.all(holds)
    add(check for name in filter(is_large, singles) for check in model.checks(name))
    traced = trace(evaluate)
    return tuple(rules), traced
