"""The lowest modes of ``K x = eigenvalue M x``. Either matrix may be singular."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, null_space

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense, Sparse
from jaxmbd.fe.cholesky import IndefiniteError, Solver, factorise

MAX_MODES = 500
_MASSLESS = 1e-13  # as the lowest eigenvalue over a mode's own
_DENSE_SIZE = 200
_NEGATIVE_MASS = "mass is indefinite: some motion has a negative kinetic energy."


class Modes(NamedTuple):
    eigenvalues: Dense  # ascending, in (rad/s)^2
    shapes: Dense  # columns of unit mass


def in_hertz(eigenvalues: Dense) -> Dense:
    """A rigid mode's eigenvalue is rounding error, of either sign."""
    return np.sort(np.sqrt(np.abs(eigenvalues))) / (2 * np.pi)


def all_modes(stiffness: Dense, mass: Dense) -> tuple[Modes, int]:
    """Of dense matrices, and how many of the modes have mass.

    Those without get a trace of it, so that the modes together keep the static flexibility.
    """
    if not len(mass):
        return Modes(np.zeros(0), mass), 0
    shift = 1e-3 * _typical_eigenvalue(stiffness, mass)
    try:
        inverses, shapes = eigh(mass, stiffness + shift * mass)
    except np.linalg.LinAlgError:
        raise IndefiniteError from None
    inverses, shapes = inverses[::-1], shapes[:, ::-1]
    if inverses[-1] < -1e-7 * inverses[0]:
        raise ModelError(_NEGATIVE_MASS)
    if 1 / inverses[0] < 0.99 * shift:
        raise IndefiniteError
    least = _MASSLESS * inverses[0]
    raised = np.maximum(inverses, least)
    return Modes(1 / raised - shift, shapes / np.sqrt(raised)), int((inverses > least).sum())


def split_modes(stiffness: Dense, mass: Dense, rigid_motion: Dense) -> tuple[Modes, Modes, int]:
    """The rigid modes, the elastic ones, and how many of those have mass.

    Rigid motion is taken from the geometry, so that rounding in the stiffness cannot bend it.
    """
    own = rigid_motion.T @ mass @ rigid_motion
    try:
        rigid = rigid_motion @ np.linalg.inv(np.linalg.cholesky(own)).T
    except np.linalg.LinAlgError:
        raise ModelError("mass is indefinite, or has no inertia about some axis.") from None
    values, mixtures = np.linalg.eigh(rigid.T @ stiffness @ rigid)
    # Metres, radians and modal amplitudes differ too much in size to be mixed as they are.
    sizes = abs(np.diag(stiffness)) + _typical_eigenvalue(stiffness, mass) * abs(np.diag(mass))
    scale = np.where(sizes > 0, sizes, 1.0)[:, None] ** -0.5
    momenta = scale * (mass @ rigid)
    free = scale * null_space((momenta / np.linalg.norm(momenta, axis=0)).T)
    elastic, massive = all_modes(free.T @ stiffness @ free, free.T @ mass @ free)
    return Modes(values, rigid @ mixtures), elastic._replace(shapes=free @ elastic.shapes), massive


def lowest_modes(flexibility: Solver, mass: Sparse, count: int, spare: int = 2) -> Modes:
    """`flexibility` applies the inverse stiffness. There are fewer modes where mass runs out.

    Lanczos finds the twin of a repeated mode late, so it is asked for some `spare` modes too.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    if count > MAX_MODES:
        raise ModelError(f"{count} modes were asked for, and the limit is {MAX_MODES}.")
    size, massive = mass.shape[0], np.flatnonzero(mass.diagonal())
    if not count or not len(massive):
        return Modes(np.zeros(0), np.zeros((size, 0)))
    if len(massive) <= max(_DENSE_SIZE, 3 * (count + spare)):
        return _condensed_modes(flexibility, mass, massive, count)
    inverse = LinearOperator((size, size), matvec=flexibility, dtype=float)
    start = np.random.default_rng(0).standard_normal(size)
    values, shapes = eigsh(
        inverse, count + spare, mass, sigma=0, OPinv=inverse, v0=start, tol=1e-11
    )
    order = np.argsort(values)[:count]
    if values.min() <= 0 or not np.allclose(
        shapes.T @ (mass @ shapes), np.eye(len(values)), atol=1e-6
    ):
        raise ModelError(_NEGATIVE_MASS)
    return Modes(values[order], _signed(shapes[:, order]))


def free_modes(stiffness: Sparse, mass: Sparse, places: Dense, count: int) -> Modes:
    """Rigid modes make the stiffness singular, so a little of the mass is added to it."""
    typical = _typical_eigenvalue(stiffness, mass)
    try:
        solve = factorise(stiffness + 1e-10 * typical * mass, places)
    except IndefiniteError:  # an export's rounding can outweigh so small a shift
        solve = factorise(stiffness + 1e-6 * typical * mass, places)
    # A free body can have three modes of one frequency, and has six of none.
    shapes = lowest_modes(solve, mass, count, spare=12 + count // 4).shapes
    # The rigid modes' huge flexibility costs digits, and Rayleigh and Ritz restore them.
    values, mixtures = eigh(shapes.T @ (stiffness @ shapes), shapes.T @ (mass @ shapes))
    return Modes(values, shapes @ mixtures)


def of_unit_energy(shapes: Dense, stiffness: Sparse) -> Dense:
    return shapes / np.sqrt(np.einsum("ij,ij->j", shapes, stiffness @ shapes) + 1e-300)


def beyond(known: Dense, shapes: Dense, stiffness: Sparse) -> Dense:
    """What `shapes` add to the `known` ones. Those and the result are orthonormal in energy."""
    shapes = of_unit_energy(shapes, stiffness)
    for _ in range(2):  # once leaves rounding error as large as what remains
        shapes -= known @ (known.T @ (stiffness @ shapes))
        energies, mixtures = np.linalg.eigh(shapes.T @ (stiffness @ shapes))
        is_new = energies > 1e-14
        shapes = shapes @ (mixtures[:, is_new] / np.sqrt(energies[is_new]))
    return shapes


def _condensed_modes(flexibility: Solver, mass: Sparse, massive: Dense, count: int) -> Modes:
    """Only rows with mass carry inertial loads, so the problem is as small as they are few."""
    own = mass[massive][:, massive].toarray()
    size = np.sqrt(np.diag(own))
    weights, axes = eigh(own / np.outer(size, size))
    if weights[0] < -1e-7:
        raise ModelError(_NEGATIVE_MASS)
    root = np.zeros((mass.shape[0], (is_kept := weights > _MASSLESS).sum()))
    root[massive] = size[:, None] * axes[:, is_kept] * np.sqrt(weights[is_kept])
    deflections = flexibility(root)
    inverses, mixtures = eigh(root.T @ deflections)
    chosen = np.flatnonzero(inverses > 1e-15 * inverses[-1])[::-1][:count]
    shapes = deflections @ mixtures[:, chosen] / inverses[chosen]
    return Modes(1 / inverses[chosen], _signed(shapes))


def _typical_eigenvalue(stiffness: Sparse, mass: Sparse) -> float:
    has_mass = mass.diagonal() > 0
    ratios = abs(stiffness.diagonal()[has_mass]) / mass.diagonal()[has_mass]
    return float(np.quantile(ratios, 0.75)) if ratios.any() else 1.0


def _signed(shapes: Dense) -> Dense:
    """A mode's sign is arbitrary, so it is fixed by a vector in no special direction."""
    return shapes * np.where(np.cos(np.arange(len(shapes)) ** 2.0) @ shapes < 0, -1, 1)
