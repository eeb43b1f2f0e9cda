"""The static response to the interfaces' loads that a few free modes leave out."""

import string
from collections.abc import Iterable

import numpy as np
from scipy.linalg import qr

from jaxmbd.fe.checks import Dense
from jaxmbd.fe.cholesky import factorise_sprung
from jaxmbd.fe.eigen import all_modes, beyond, of_unit_energy
from jaxmbd.fe.interfaces import Tied

RESIDUAL = "residual"  # with a number, the label of such a shape


def residual_count(labels: Iterable[str]) -> int:
    return sum(label.rstrip(string.digits) == RESIDUAL for label in labels)


def residual_shapes(tied: Tied, modes: Dense) -> Dense:
    """Up to one for each port. They are orthogonal to the `modes` and to each other, as modes."""
    if not tied.ports.shape[0]:
        return modes[:, :0]
    stiffness, mass = tied.stiffness, tied.mass
    known = of_unit_energy(modes, stiffness)
    extra = _without_momentum(beyond(known, _deflections(tied), stiffness), tied)
    return extra @ all_modes(extra.T @ (stiffness @ extra), extra.T @ (mass @ extra))[0].shapes


def _deflections(tied: Tied) -> Dense:
    """Under a unit load at each port, against the inertia of the rigid motion that it causes.

    Such loads are balanced, so six springs that only just hold the body carry none of them.
    """
    rigid, loads = tied.rigid_motion, tied.ports.T.toarray()
    momenta = tied.mass @ rigid
    loads -= momenta @ np.linalg.solve(rigid.T @ momenta, rigid.T @ loads)
    grips = rigid.T * np.sqrt(tied.stiffness.diagonal())
    sprung = qr(grips, mode="r", pivoting=True)[1][: len(grips)]
    return _without_momentum(factorise_sprung(tied.stiffness, tied.places, sprung)(loads), tied)


def _without_momentum(shapes: Dense, tied: Tied) -> Dense:
    rigid, momenta = tied.rigid_motion, tied.mass @ tied.rigid_motion
    return shapes - rigid @ np.linalg.solve(rigid.T @ momenta, momenta.T @ shapes)
