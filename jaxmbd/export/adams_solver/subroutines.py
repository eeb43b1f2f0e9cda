"""The user subroutines of a dataset, and the statements that call them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.protocols import Connection
from jaxmbd.core.vectors import Array, join
from jaxmbd.export.adams_solver.bodies import Markers
from jaxmbd.export.adams_solver.dataset import Dataset
from jaxmbd.export.adams_solver.loads import MEASURES, Load
from jaxmbd.export.c_function import NumberTable, c_function, refusing
from jaxmbd.export.text import c_string, remark, template
from jaxmbd.kernel.c_source import INCLUDES


class Subroutines:
    """Each load and each prescribed motion is an element, which USER's first number picks."""

    def __init__(self, library: str, dataset: Dataset, markers: Markers):
        self._library, self._dataset, self._markers = library, dataset, markers
        self._definitions: list[str] = []
        self._rows: list[str] = []
        self._most_states = 1

    def load(self, name: str, part: Connection, load: Load, states: Sequence[float]) -> None:
        """Write the force of a connection, and a DIFF for each of its states."""
        dataset, markers = self._dataset, self._markers
        element = self._define(name, part, load.evaluate, len(states))
        dataset.comment(name)
        base, follower = map(markers.on, part.ends())
        numbers = [
            element,
            follower,
            base,
            markers.ground,
            dataset.next_id("DIFF") if states else 0,
        ]
        if load.sforce_type:
            call = self._call("Sfosub", *numbers)
            dataset.add("SFORCE", load.sforce_type, i=follower, j=base, **call)
        else:
            floating, call = markers.floating(part.ends()[0]), self._call("Gfosub", *numbers)
            dataset.add("GFORCE", i=follower, jfloat=floating, rm=markers.ground, **call)
        for index, value in enumerate(states):
            dataset.add("DIFF", ic=value, **self._call("Difsub", *numbers, index))

    def motion(self, name: str, function: Callable[[Array], Array]) -> dict[str, str]:
        """The arguments of a MOTION that follows a function of time."""
        return self._call("Motsub", self._define(name, function, _with_derivatives, 0))

    def source(self) -> str | None:
        if not self._rows:
            return None
        model = [
            INCLUDES,
            *self._definitions,
            f"#define MOST_STATES {self._most_states}\n",
            f"static const Element elements[] = {{\n{''.join(self._rows)}}};",
        ]
        return template("adams.c").replace("/* The model goes here. */", "\n".join(model))

    def _define(self, name: str, component: Any, function: Callable[..., Any], states: int) -> int:
        element = len(self._rows) + 1
        title = f"element{element}"
        table = NumberTable(f"{self._library}_{title}_numbers", component)
        arguments = {"time": np.zeros(()), "measures": MEASURES, "states": np.zeros(states)}
        with refusing(lambda: name):
            printed = c_function(title, function, arguments, table=table)
        heading = f"/* Element {element}: {remark(name)} */\n"
        self._definitions += [heading, table.definition(), printed.text]
        self._rows.append(
            f"    {{{c_string(name)}, {title}, {printed.sizes['result']}, {states}}},\n"
        )
        self._most_states = max(self._most_states, states)
        return element

    def _call(self, routine: str, *numbers: int) -> dict[str, str]:
        user = f"USER({', '.join(map(str, numbers))})"
        return {"function": user, "routine": f"{self._library}::{routine}"}


def _with_derivatives(function: Any, time: Array, *_: Array) -> dict[str, Array]:
    def value(time: Array) -> Array:
        return jnp.asarray(function(time), float)

    rate = jax.jacfwd(value)
    return {"result": join([value(time), rate(time), jax.jacfwd(rate)(time)]), "rates": join([])}
