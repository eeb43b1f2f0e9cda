"""The user subroutines of a dataset, and the statements that call them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.frames import Space
from jaxmbd.core.vectors import Array, join
from jaxmbd.export.adams_solver.bodies import Markers
from jaxmbd.export.adams_solver.dataset import Dataset
from jaxmbd.export.adams_solver.loads import MEASURES, Load
from jaxmbd.export.adams_solver.placed import Placed, angle_of
from jaxmbd.export.c_function import NumberTable, c_function, refusing
from jaxmbd.export.text import c_string, remark, template
from jaxmbd.kernel.c_source import INCLUDES
from jaxmbd.parts.drives import Actuator, Motor
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion


class Subroutines:
    """Each load and each prescribed motion is an element, which USER's first number picks."""

    def __init__(self, library: str, connections: Mapping[str, Placed], space: Space):
        self._library, self._connections = library, connections
        self._elements: dict[str, int] = {}
        self._loads: dict[str, Load] = {}
        self._definitions: list[str] = []
        self._rows: list[str] = []
        self._most_states = 1
        for name, placed in connections.items():
            part = placed.part
            if load := Load.of(placed, space):
                self._loads[name] = load
                self._define(name, part, load.evaluate, sum(load.sizes))
            elif isinstance(part, Motor | Actuator) and part.follows_function:
                function = part.speed if callable(part.speed) else getattr(part, part.position_name)
                self._define(name, function, _with_derivatives, 0)

    def write_loads(
        self, dataset: Dataset, markers: Markers, system: System, motion: Motion
    ) -> None:
        """The force of each connection, and a DIFF for each of its states."""
        for name, load in self._loads.items():
            dataset.comment(name)
            part, _, law_states, latches = self._connections[name]
            angles = [angle_of(name, system, motion)] if load.counts_turns else []
            states = [*motion.law_states[list(law_states)], *motion.latches[list(latches)], *angles]
            ends = part.ends()
            base, follower = map(markers.on, ends)
            numbers = [follower, base, markers.ground, dataset.next_id("DIFF") if states else 0]
            if load.sforce_type:
                call = self.call("Sfosub", name, *numbers)
                dataset.add("SFORCE", load.sforce_type, i=follower, j=base, **call)
            else:
                floating, call = markers.floating(ends[0]), self.call("Gfosub", name, *numbers)
                dataset.add("GFORCE", i=follower, jfloat=floating, rm=markers.ground, **call)
            for index, value in enumerate(states):
                dataset.add("DIFF", ic=value, **self.call("Difsub", name, *numbers, index))

    def call(self, routine: str, part: str, *numbers: int) -> dict[str, Any]:
        """The arguments of a statement that calls on a part's element."""
        user = f"USER({', '.join(map(str, (self._elements[part], *numbers)))})"
        return {"function": user, "routine": f"{self._library}::{routine}"}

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

    def _define(self, name: str, component: Any, function: Callable[..., Any], states: int) -> None:
        element = self._elements[name] = len(self._rows) + 1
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


def _with_derivatives(function: Any, time: Array, *_: Array) -> dict[str, Array]:
    def value(time: Array) -> Array:
        return jnp.asarray(function(time), float)

    rate = jax.jacfwd(value)
    return {"result": join([value(time), rate(time), jax.jacfwd(rate)(time)]), "rates": join([])}
