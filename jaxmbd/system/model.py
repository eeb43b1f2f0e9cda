"""The model: named parts in one immutable pytree."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import equinox as eqx
import jax

from jaxmbd.core import paths
from jaxmbd.core.conversion import converted, converted_quantity, require_float64
from jaxmbd.core.errors import ModelError, blamed_on, unknown_name
from jaxmbd.core.frames import PLANAR, SPATIAL, Space
from jaxmbd.core.printing import brief, parts_table
from jaxmbd.core.protocols import Connection, Marker, Mesh, Solid, check_markers
from jaxmbd.core.quantities import GRAVITY, Check, checks, raise_if_invalid
from jaxmbd.core.stacks import Stacked

GROUND = "ground"
_MOST_UNSTACKED = 24  # parts, or markers on the ground
# A small model is compiled part by part, which runs fastest but takes ever longer to compile.
_SMALL_COORDINATES, _SMALL_CONNECTIONS = 36, 30


class _Selection(Mapping[str, Any]):
    """Some of a model's parts. None is taken from its stack until it is asked for."""

    def __init__(self, contents: Mapping[str, Any], names: Iterable[str]):
        self._contents, self._names = contents, dict.fromkeys(names)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._contents[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Model(eqx.Module):
    """A mechanism. Build one with `Model.planar` or `Model.spatial`.

    Every physical number is a float64 leaf, so `jax.jit`, `jax.vmap` and `jax.grad` see them all
    and a new value never recompiles.
    """

    contents: Any  # a mapping of "gravity", "ground" and the parts; `Stacked` if they are many
    names: tuple[str, ...] = eqx.field(static=True)  # of the parts, in the order given
    space: Space = eqx.field(static=True)

    @classmethod
    def planar(
        cls,
        *,
        gravity: Any = None,
        ground: Mapping[str, Marker] | None = None,
        **parts: Solid | Connection,
    ) -> Self:
        """A mechanism in the x-y plane. Keywords name the parts; `ground` holds fixed markers."""
        return cls._build(PLANAR, gravity, ground, parts)

    @classmethod
    def spatial(
        cls,
        *,
        gravity: Any = None,
        ground: Mapping[str, Marker] | None = None,
        **parts: Solid | Connection,
    ) -> Self:
        """A mechanism in space. Keywords name the parts; `ground` holds fixed markers."""
        return cls._build(SPATIAL, gravity, ground, parts)

    def __repr__(self) -> str:
        gravity = self.contents["gravity"]
        weight = "no gravity" if gravity is None else f"gravity {brief(gravity)}"
        return parts_table(f"Model, {self.space.name}, with {weight}", self.names, self.contents)

    def __getitem__(self, path: str) -> Any:
        """The number, law or part at a dotted path, such as ``"wristpin.normal.stiffness"``."""
        return paths.look_up(self.contents, path)

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """A copy with the numbers, laws or whole parts at the given paths replaced."""
        changed: dict[str, Any] = {}
        for path, value in changes.items():
            name = str(path).partition(".")[0]
            paths.look_up(changed if name in changed else self.contents, path)
            own = changed[name] if name in changed else self.contents[name]
            changed |= paths.substitute(
                {name: dict(own) if isinstance(own, Stacked) else own}, path, value
            )
        return self._with(changed)

    def parameters(self) -> dict[str, Any]:
        """Every number in the model, by path."""
        found = paths.walk(self._in_order())
        return {path: value for path, value in found if eqx.is_inexact_array(value)}

    @property
    def bodies(self) -> Mapping[str, Any]:
        return self._of_kind(Solid)

    @property
    def connections(self) -> Mapping[str, Connection]:
        return self._of_kind(Connection)

    @property
    def outlines(self) -> dict[str, Any]:
        """The parts, for questions of structure. The numbers in them may mean nothing."""
        found = self.contents.outlines if isinstance(self.contents, Stacked) else self.contents
        return {name: found[name] for name in self.names}

    @property
    def coordinate_count(self) -> int:
        outlines = self.outlines
        return sum(len(outlines[name].is_angular(self.space)) for name in self.bodies)

    @property
    def is_small(self) -> bool:
        """Whether its equations are written out as one piece, with dense matrices."""
        solids = [part for part in self.outlines.values() if isinstance(part, Solid)]
        coordinates = len(solids) * len(self.space.translations + self.space.rotations)
        is_few = len(self.names) - len(solids) <= _SMALL_CONNECTIONS
        return is_few and coordinates <= _SMALL_COORDINATES and not self.has_mesh

    @property
    def has_mesh(self) -> bool:
        return any(isinstance(part, Mesh) for part in self.outlines.values())

    def frame_names(self) -> list[str]:
        """All that a joint, load or signal can refer to: bodies, the ground, and their markers."""
        outlines = self.outlines
        owners = {name: outlines[name].marker_names() for name in self.bodies}
        owners[GROUND] = self.contents[GROUND]
        return [*owners, *(f"{owner}.{name}" for owner, names in owners.items() for name in names)]

    def checks(self, name: str) -> Iterator[Check]:
        """The conditions on the numbers of one part, of the ground or of gravity."""
        return checks({name: self.contents[name]}, "", self.space)

    def validate(self) -> None:
        """Raise `ModelError` for the first number that is out of bounds.

        Building and `replace` do this already. It is for a model that an optimiser has updated.
        """
        for name in self.contents:
            raise_if_invalid({name: self.contents[name]}, "", self.space)

    @classmethod
    def _build(cls, space: Space, gravity: Any, ground: Any, parts: Mapping[str, Any]) -> Self:
        for name in parts:
            if not name or "." in name:
                raise ModelError(f"{name!r} cannot name a part: use text without a dot.")
        contents = {"gravity": gravity, GROUND: {} if ground is None else ground, **parts}
        return cls({}, tuple(parts), space)._with(contents)

    def _in_order(self) -> dict[str, Any]:
        """JAX sorts a dictionary's keys, and the order of the parts matters to assembly."""
        return {name: self.contents[name] for name in ("gravity", GROUND, *self.names)}

    def _of_kind(self, kind: type) -> Mapping[str, Any]:
        names = [name for name, part in self.outlines.items() if isinstance(part, kind)]
        if isinstance(self.contents, Stacked):
            return _Selection(self.contents, names)
        return {name: self.contents[name] for name in names}

    def _with(self, entries: Mapping[str, Any]) -> Self:
        require_float64()
        entries = {name: self._converted(name, entry) for name, entry in entries.items()}
        contents = self.contents | entries
        contents = Stacked.of(contents) if len(self.names) > _MOST_UNSTACKED else contents
        model = paths.with_children(self, {"contents": contents})
        if len({*map(jax.tree.structure, (contents, self.contents))}) > 1:
            model._check_connections()
        for name, entry in entries.items():
            raise_if_invalid({name: entry}, "", self.space)
        return model

    def _converted(self, name: str, value: Any) -> Any:
        if name == "gravity":
            return None if value is None else converted_quantity(value, GRAVITY, name, self.space)
        if name == GROUND:
            with blamed_on(GROUND):
                check_markers(value := dict(value) if isinstance(value, Stacked) else value)
            markers = converted(value, name, self.space)
            return Stacked.of(markers) if len(markers) > _MOST_UNSTACKED else markers
        if not isinstance(value, Solid | Connection):
            raise ModelError(f"{name} must be a body, a joint or a load, not {value!r}.")
        return converted(value, name, self.space)

    def _check_connections(self) -> None:
        if not self.bodies:
            raise ModelError("The model has no body.")
        frames, outlines = set(self.frame_names()), self.outlines
        for name in self.connections:
            ends = outlines[name].ends()
            for end in ends:
                if not isinstance(end, str) or end not in frames:
                    raise unknown_name(f"{name}: the model has no body or marker", end, frames)
            base, follower = (end.partition(".")[0] for end in ends)
            can_bend = isinstance(outlines.get(base), Mesh) and ends[0] != ends[1]
            if base == follower and not can_bend:
                raise ModelError(f"{name} has both of its ends on {base}, so it cannot act.")
