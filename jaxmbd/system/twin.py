"""A model with its flexible bodies made rigid, which is how it is assembled."""

import equinox as eqx

from jaxmbd.core import paths
from jaxmbd.core.protocols import Connection, Solid
from jaxmbd.core.stacks import Stacked
from jaxmbd.system.model import GROUND, Model


class _Idle(Connection):
    """In the place of one that joins a body to itself. On a rigid body that cannot act."""

    body: str = eqx.field(static=True)

    def ends(self) -> tuple[str, str]:
        return GROUND, self.body


def is_rigid(model: Model) -> bool:
    outlines = model.outlines
    return all(type(outlines[name]).stiffened is Solid.stiffened for name in model.bodies)


def stiffened(model: Model) -> Model:
    outlines, idle = model.outlines, {}
    for name in model.connections:
        base, follower = (end.partition(".")[0] for end in outlines[name].ends())
        if base == follower:
            idle[name] = _Idle(base)
    contents = Stacked.of(model.contents).mapped(lambda body: body.stiffened(model.space), Solid)
    return paths.with_children(model, {"contents": contents | idle})
