"""Fields that hold physical numbers: their units, shapes and limits, declared once."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR, Space
from jaxmbd.core.paths import children, join_path, look_up
from jaxmbd.core.vectors import Array, Scalar

Shapes = Callable[[Space], list[tuple[int, ...]]]


def scalar(space: Space) -> list[tuple[int, ...]]:
    return [()]


def vector(space: Space) -> list[tuple[int, ...]]:
    return [(len(space.translations),)]


def pair(space: Space) -> list[tuple[int, ...]]:
    return [(2,)]


def axial_vector(space: Space) -> list[tuple[int, ...]]:
    return [()] if space == PLANAR else [(3,)]


def scalar_or_vector(space: Space) -> list[tuple[int, ...]]:
    return [(), *vector(space)]


def scalar_or_axial_vector(space: Space) -> list[tuple[int, ...]]:
    return [()] if space == PLANAR else [(), (3,)]


def planar_scalar(space: Space) -> list[tuple[int, ...]]:
    return [()] if space == PLANAR else []


def matrix(space: Space) -> list[tuple[int, ...]]:
    return [(3, 3)]


def tensor(space: Space) -> list[tuple[int, ...]]:
    return [()] if space == PLANAR else [(3,), (3, 3)]


class Limit(NamedTuple):
    wording: str
    holds: Callable[[Any], Any]


POSITIVE = Limit("positive", lambda value: value > 0)
NOT_NEGATIVE = Limit("zero or positive", lambda value: value >= 0)


def between(low: float, high: float, wording: str | None = None) -> Limit:
    wording = wording or f"between {low:g} and {high:g}"
    return Limit(wording, lambda value: (low <= value) & (value <= high))


class Quantity(NamedTuple):
    unit: str
    limit: Limit | None
    shapes: Shapes | None  # None for any
    # The ways to call a function in its place. Arguments after the first have the field's shape.
    signatures: Sequence[tuple[str, ...]] = ()


GRAVITY = Quantity("m/s^2", None, vector)


def quantity(
    unit: str = "",
    limit: Limit | None = None,
    *,
    shapes: Shapes | None = scalar,
    signatures: Sequence[tuple[str, ...]] = (),
    **options: Any,
) -> Any:
    """Declare a numeric field. `options`, such as `default`, go to `dataclasses.field`."""
    metadata = {"quantity": Quantity(unit, limit, shapes, signatures)}
    return dataclasses.field(metadata=metadata, **options)


class Requirement(NamedTuple):
    """A condition on a field: it must be `wording`, followed by the `other` field if any."""

    field: str
    holds: Any
    wording: str
    other: str | None = None


class Component(eqx.Module):
    """A piece of a model. Inside a model, every number in its fields is a float64 leaf."""

    def requirements(self, space: Space) -> Iterable[Requirement]:
        """Conditions beyond the limits of single fields.

        They are written with operators alone, so that they serve NumPy arrays and tracers alike.
        """
        return ()

    def check_structure(self) -> None:
        """Raise `ModelError` for fields that do not go together, whatever their numbers."""


class TimeSignal(Component):
    """A function of time whose numbers have paths, and that tells the solver not to skip any."""

    @abc.abstractmethod
    def __call__(self, time: Scalar) -> Array: ...

    @abc.abstractmethod
    def longest_step(self, time: Array) -> Array:
        """A step from `time` that is no longer than this cannot miss a feature of the signal."""

    @abc.abstractmethod
    def result_shape(self) -> tuple[int, ...]: ...

    def as_path(self) -> "TimeSignal":
        """The same signal without corners, so that a body can follow it."""
        return self


def declared(component: object) -> dict[str, Quantity]:
    if not isinstance(component, Component):
        return {}
    fields = dataclasses.fields(component)
    return {
        field.name: field.metadata["quantity"] for field in fields if "quantity" in field.metadata
    }


def declaration_at(contents: Mapping[str, Any], path: str) -> Quantity | None:
    """Of the number at a path in a model. A user's own module declares nothing."""
    owner, _, field = path.rpartition(".")
    return declared(look_up(contents, owner)).get(field) if owner else GRAVITY


class Check(NamedTuple):
    """A requirement in its place in a model."""

    path: str
    owner: Any
    requirement: Requirement

    @property
    def rule(self) -> str:
        """The requirement in words, for when the numbers are not at hand."""
        field, _, wording, other = self.requirement
        return f"{join_path(self.path, field)} must be {wording} {other or ''}".rstrip() + "."

    @property
    def complaint(self) -> str:
        field, _, wording, other = self.requirement
        comparison = f" {other} ({self._shown(other)}). Units are SI" if other else ""
        path = join_path(self.path, field)
        return f"{path} is {self._shown(field)}, but it must be {wording}{comparison}."

    def _shown(self, field: str) -> str:
        if (value := children(self.owner)[field]) is None:
            return "missing"
        value = np.asarray(value)
        text = np.array2string(
            value, separator=", ", formatter={"all": "{:g}".format}, threshold=9, legacy=False
        )
        declaration = declared(self.owner).get(field)
        return " ".join(f"{text} {declaration.unit if declaration else ''}".split())


def checks(node: Any, path: str, space: Space) -> Iterator[Check]:
    """Every condition on the numbers below `node`. The first that fails is the one to report."""
    declarations = declared(node)
    for name, child in children(node).items():
        if not eqx.is_inexact_array(child):
            yield from checks(child, join_path(path, name), space)
            continue
        yield Check(path, node, Requirement(name, (abs(child) < np.inf).all(), "finite"))
        if name in declarations and (limit := declarations[name].limit):
            yield Check(path, node, Requirement(name, limit.holds(child).all(), limit.wording))
    if isinstance(node, Component):
        yield from (Check(path, node, requirement) for requirement in node.requirements(space))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def raise_if_invalid(node: Any, path: str, space: Space) -> None:
    """Traced numbers pass: `simulate` checks those as it runs, and reports them in the status."""
    if is_traced(node):
        return
    for check in checks(node, path, space):
        if not is_traced(check.requirement.holds) and not check.requirement.holds:
            raise ModelError(check.complaint)
