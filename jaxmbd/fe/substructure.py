"""A structure with its interfaces held. One factorisation gives every static shape and mode."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve, qr

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense, Sparse
from jaxmbd.fe.cholesky import factorise, factorise_sprung
from jaxmbd.fe.eigen import Modes, all_modes, beyond, lowest_modes
from jaxmbd.fe.interfaces import Attachment, marker_motion, rows_outside, selection
from jaxmbd.fe.structure import Structure

MAX_INTERFACE_COORDINATES = 2000
MAX_BASIS_BYTES = 2e9


class Substructure:
    """Every shape that it returns is in the rows of the whole structure."""

    def __init__(self, structure: Structure, attachments: list[Attachment]) -> None:
        self.structure, self.attachments = structure, attachments
        self.labels = [label for a in attachments for label in a.labels(structure)]
        size = len(structure.dofs)
        limit = min(MAX_INTERFACE_COORDINATES, int(MAX_BASIS_BYTES / (8 * size)))
        if len(self.labels) > limit:
            raise ModelError(
                f"The interfaces have {len(self.labels)} coordinates, and the limit for this "
                f"structure is {limit}. Make them rigid or averaged, with six each."
            )
        averaged = [a for a in attachments if a.interface.kind == "averaged"]
        inner = rows_outside([a for a in attachments if a.interface.kind != "averaged"], size)
        self._inner, self._mass = inner, structure.mass[inner][:, inner]
        self._means = marker_motion(averaged, size)[:, inner]
        self._solve = _with_means_held(
            structure.stiffness[inner][:, inner], self._means, structure.places[inner]
        )

    @cached_property
    def constraint_modes(self) -> Dense:
        """The static shape for a unit of each interface coordinate, with the others held."""
        shapes, column = np.zeros((len(self.structure.dofs), len(self.labels))), 0
        means = [np.zeros((0, len(self.labels)))]
        for a in self.attachments:
            block = np.eye(len(a.rows)) if a.interface.kind == "nodes" else a.following
            if a.interface.kind == "averaged":
                means.append(np.eye(6, len(self.labels), column))
            else:
                shapes[a.rows, column : column + block.shape[1]] = block
            column += block.shape[1]
        loads = -(self.structure.stiffness @ shapes)[self._inner]
        shapes[self._inner] = self._solve(loads, np.concatenate(means))
        return shapes

    def coordinates(self, shapes: Dense) -> Dense:
        """The interface coordinates of some shapes."""
        return np.concatenate(
            [
                shapes[a.rows] if a.interface.kind == "nodes" else a.fit @ shapes[a.rows]
                for a in self.attachments
            ]
        )

    def modes(self, count: int) -> Modes:
        """The lowest fixed-interface modes, or all if there are fewer."""
        count = min(count, len(self._inner) - self._means.shape[0])
        values, shapes = lowest_modes(lambda loads: self._solve(loads, 0.0), self._mass, count)
        return Modes(values, self._spread(shapes))

    def residual_modes(self, modes: Modes, rounds: int) -> Modes:
        """Shapes that stand in for all the higher modes, as far as the interfaces excite them.

        Each round adds the deflection under the inertia of the last, and with it two more terms
        of the full model's response as a series in the squared frequency.
        """
        stiffness, mass = self.structure.stiffness, self.structure.mass
        known, newest = modes.shapes / np.sqrt(modes.eigenvalues), self.constraint_modes
        for _ in range(rounds):
            loads = (mass @ newest)[self._inner]
            newest = self._spread(self._solve(loads, 0.0))
            newest = beyond(known, newest, stiffness)
            known = np.c_[known, newest]
            if not newest.size:
                break
        extra = known[:, len(modes.eigenvalues) :]
        (values, mixtures), count = all_modes(np.eye(extra.shape[1]), extra.T @ (mass @ extra))
        return Modes(values[:count], extra @ mixtures[:, :count])

    def inner_masses(self) -> Dense:
        """For each axis, the mass that the fixed-interface modes together can set in motion."""
        shifts = self.structure.rigid_motion[:, :3]
        return np.einsum(
            "ij,ij->j", shifts[self._inner], (self.structure.mass @ shifts)[self._inner]
        )

    def _spread(self, inner_shapes: Dense) -> Dense:
        shapes = np.zeros((len(self.structure.dofs), inner_shapes.shape[1]))
        shapes[self._inner] = inner_shapes
        return shapes


def _with_means_held(
    stiffness: Sparse, means: Sparse, places: Dense
) -> Callable[[Dense, Dense | float], Dense]:
    """A solver for the deflection under some loads, with ``means @ deflection`` given.

    Eliminating a mean would couple all of its nodes and fill the factor. So six springs hold the
    body for the factorisation, and a small bordered system trades them for the constraints.
    """
    if not means.shape[0]:
        solve = factorise(stiffness, places)
        return lambda loads, _: solve(loads)
    first = means[:6].toarray()
    sprung = qr(first / np.linalg.norm(first, axis=1)[:, None], mode="r", pivoting=True)[1][:6]
    springs, picks = stiffness.diagonal()[sprung], selection(sprung, len(places))
    solve = factorise_sprung(stiffness, places, sprung)

    border = sparse.hstack([means.T, picks], format="csr")
    responses = solve(border.toarray())
    schur = border.T @ responses
    scale = np.diag(schur) ** -0.5
    schur[-6:, -6:] -= np.diag(1 / springs)
    factors = lu_factor(schur * np.outer(scale, scale))

    def held(loads: Dense, values: Dense | float) -> Dense:
        loose = solve(loads)
        errors = border.T @ loose
        errors[:-6] -= values
        return loose - (responses * scale) @ lu_solve(factors, (scale * errors.T).T)

    return held
