"""Which numbers of a model an FMU's host may set, and their names."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.paths import entry_labels, walk
from jaxmbd.core.quantities import declaration_at
from jaxmbd.core.units import signal_unit
from jaxmbd.laws.time_signals import Table
from jaxmbd.parts.drives import Actuator, Motor
from jaxmbd.parts.joints import Distance
from jaxmbd.solve.settings import Settings
from jaxmbd.system.model import Model

_SOLVER_UNITS = {"step": "s", "tolerance": "", "max_step": "s", "max_steps": ""}
_LARGEST_DEFAULT, _MOST_DEFAULTS = 9, 300  # entries: of one parameter, and of them all
_POSITIONS = {Motor: "angle", Actuator: "position", Distance: "length"}


class Variable(NamedTuple):
    """Its value reference is its place in the list of them."""

    name: str
    causality: str
    unit: str | None
    start: float | None = None


class Settable(NamedTuple):
    """Values by path, in the order of their value references."""

    inputs: dict[str, Any]
    parameters: dict[str, Any]
    solver: dict[str, Any]

    @classmethod
    def chosen(
        cls, model: Model, settings: Settings, inputs: Iterable[str], parameters: Any
    ) -> "Settable":
        driven = _numbers(model, inputs, "input")
        for path in driven:
            _check_input(model, path)
        if parameters is None:
            parameters = [path for path in _default_parameters(model) if path not in driven]
        fixed = _numbers(model, parameters, "parameter")
        for path in driven.keys() & fixed:
            raise ModelError(f"{path} is among both the inputs and the parameters.")
        solver = {name: getattr(settings, name) for name in _SOLVER_UNITS}
        return cls(driven, fixed, {name: x for name, x in solver.items() if x is not None})

    @property
    def values(self) -> list[Any]:
        return [value for group in self for value in group.values()]

    def applied(self, model: Model, values: list[Any]) -> tuple[Model, Any]:
        """The model with the given values, and the solver's options by name."""
        given = dict(zip((path for group in self for path in group), values, strict=True))
        solver = {name: given.pop(name) for name in self.solver}
        return model.replace(given), solver

    def variables(self, model: Model, outputs: Mapping[str, tuple[int, ...]]) -> list[Variable]:
        """With the outputs last. Where a path is also an output's name, the path gives way."""
        found = []
        for group, causality in zip(self, ("input", "parameter", "parameter"), strict=True):
            for path, value in group.items():
                name = f"{path}_setting" if path in outputs else path
                entries = zip(entry_labels({name: value.shape}), np.ravel(value), strict=True)
                unit = _SOLVER_UNITS[path] if group is self.solver else _unit(model, path)
                found += [Variable(label, causality, unit, float(x)) for label, x in entries]
        return found + [Variable(n, "output", signal_unit(n)) for n in entry_labels(outputs)]


def listed(names: Any, what: str) -> list[str]:
    """One name or several, without repeats."""
    names = [*names] if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"{what} must be a list of names, not {names!r}.")
    return [*dict.fromkeys(names)]


def _numbers(model: Model, paths: Any, role: str) -> dict[str, Any]:
    known, found = model.parameters(), {}
    for path in listed(paths, f"{role}s"):
        if path not in known:
            raise unknown_name(
                f"Each {role} must be a number, and the model has none at", path, known
            )
        found[path] = np.asarray(known[path], float)
    return found


def _unit(model: Model, path: str) -> str | None:
    declaration = declaration_at(model.contents, path)
    return declaration.unit if declaration else None


def _check_input(model: Model, path: str) -> None:
    owner, _, field = path.partition(".")
    part = model.connections.get(owner)
    is_position = any(
        isinstance(part, kind) and field.partition(".")[0] == name
        for kind, name in _POSITIONS.items()
    )
    if is_position or (part is None and path != "gravity"):
        raise ModelError(
            f"{path} cannot be an input, because a change in it would make a body jump or change "
            "its inertia. Use a speed, a force or a torque, or make it a parameter."
        )


def _default_parameters(model: Model) -> list[str]:
    """A constant folds into the code, so tables and the numbers of a large model stay fixed."""
    tables = tuple(f"{path}." for path, node in walk(model.contents) if isinstance(node, Table))
    sizes = {
        path: value.size
        for path, value in model.parameters().items()
        if value.size <= _LARGEST_DEFAULT
        and not path.startswith(tables)
        and declaration_at(model.contents, path)
    }
    return [*sizes] if sum(sizes.values()) <= _MOST_DEFAULTS else []
