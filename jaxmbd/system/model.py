"""The model: named parts in one immutable pytree."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import equinox as eqx

from jaxmbd.core import paths
from jaxmbd.core.conversion import converted, converted_quantity, require_float64
from jaxmbd.core.errors import ModelError, blamed_on, unknown_name
from jaxmbd.core.frames import PLANAR, SPATIAL, Space
from jaxmbd.core.protocols import Body, Connection, Marker, check_markers
from jaxmbd.core.quantities import GRAVITY, Check, checks, raise_if_invalid

GROUND = "ground"


class Model(eqx.Module):
    """A mechanism. Build one with `Model.planar` or `Model.spatial`.

    Every physical number is a float64 leaf, so `jax.jit`, `jax.vmap` and `jax.grad` see them all
    and a new value never recompiles.
    """

    contents: dict[str, Any]  # "gravity", "ground" and the parts
    names: tuple[str, ...] = eqx.field(static=True)  # of the parts, in the order given
    space: Space = eqx.field(static=True)

    @classmethod
    def planar(
        cls,
        *,
        gravity: Any = None,
        ground: Mapping[str, Marker] | None = None,
        **parts: Body | Connection,
    ) -> Self:
        """A mechanism in the x-y plane. Keywords name the parts; `ground` holds fixed markers."""
        return cls._build(PLANAR, gravity, ground, parts)

    @classmethod
    def spatial(
        cls,
        *,
        gravity: Any = None,
        ground: Mapping[str, Marker] | None = None,
        **parts: Body | Connection,
    ) -> Self:
        """A mechanism in space. Keywords name the parts; `ground` holds fixed markers."""
        return cls._build(SPATIAL, gravity, ground, parts)

    def __getitem__(self, path: str) -> Any:
        """The number, law or part at a dotted path, such as ``"wristpin.normal.stiffness"``."""
        return paths.look_up(self.contents, path)

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """A copy with the numbers, laws or whole parts at the given paths replaced."""
        contents = self.contents
        for path, value in changes.items():
            paths.look_up(contents, path)
            contents = paths.substitute(contents, path, value)
        return self._checked(contents, {path.partition(".")[0]: None for path in changes})

    def parameters(self) -> dict[str, Any]:
        """Every number in the model, by path."""
        found = paths.walk(self._in_order())
        return {path: value for path, value in found if eqx.is_inexact_array(value)}

    @property
    def bodies(self) -> dict[str, Body]:
        return {name: part for name, part in self._in_order().items() if isinstance(part, Body)}

    @property
    def connections(self) -> dict[str, Connection]:
        parts = self._in_order().items()
        return {name: part for name, part in parts if isinstance(part, Connection)}

    def frame_names(self) -> list[str]:
        """All that a joint, load or signal can refer to: bodies, the ground, and their markers."""
        owners = {name: body.marker_names() for name, body in self.bodies.items()}
        owners[GROUND] = self.contents[GROUND]
        return [*owners, *(f"{owner}.{name}" for owner, names in owners.items() for name in names)]

    def checks(self, name: str) -> Iterator[Check]:
        """The conditions on the numbers of one part, of the ground or of gravity."""
        return checks({name: self.contents[name]}, "", self.space)

    def validate(self) -> None:
        """Raise `ModelError` for the first number that is out of bounds.

        Building and `replace` do this already. It is for a model that an optimiser has updated.
        """
        self._validate(self.contents)

    @classmethod
    def _build(cls, space: Space, gravity: Any, ground: Any, parts: Mapping[str, Any]) -> Self:
        for name in parts:
            if not name or "." in name:
                raise ModelError(f"{name!r} cannot name a part: use text without a dot.")
        contents = {"gravity": gravity, GROUND: {} if ground is None else ground, **parts}
        return cls(contents, tuple(parts), space)._checked(contents, contents)

    def _in_order(self) -> dict[str, Any]:
        """JAX sorts a dictionary's keys, and the order of the parts matters to assembly."""
        return {name: self.contents[name] for name in ("gravity", GROUND, *self.names)}

    def _checked(self, contents: dict[str, Any], changed: Iterable[str]) -> Self:
        require_float64()
        contents = contents | {name: self._converted(name, contents[name]) for name in changed}
        model = paths.with_children(self, {"contents": contents})
        model._check_connections()
        model._validate(changed)
        return model

    def _converted(self, name: str, value: Any) -> Any:
        if name == "gravity":
            return None if value is None else converted_quantity(value, GRAVITY, name, self.space)
        if name == GROUND:
            with blamed_on(GROUND):
                check_markers(value)
        elif not isinstance(value, Body | Connection):
            raise ModelError(f"{name} must be a body, a joint or a load, not {value!r}.")
        return converted(value, name, self.space)

    def _check_connections(self) -> None:
        if not self.bodies:
            raise ModelError("The model has no body.")
        frames = set(self.frame_names())
        for name, connection in self.connections.items():
            for end in connection.ends():
                if not isinstance(end, str) or end not in frames:
                    raise unknown_name(f"{name}: the model has no body or marker", end, frames)
            base, follower = (end.partition(".")[0] for end in connection.ends())
            if base == follower:
                raise ModelError(f"{name} has both of its ends on {base}, so it cannot act.")

    def _validate(self, names: Iterable[str]) -> None:
        for name in names:
            raise_if_invalid({name: self.contents[name]}, "", self.space)
