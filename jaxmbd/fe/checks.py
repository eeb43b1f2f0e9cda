"""Checks on the plain numbers and matrices that a user gives."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import eigvalsh_tridiagonal

from jaxmbd.core.errors import ModelError

Dense: TypeAlias = np.ndarray[Any, Any]
Sparse: TypeAlias = Any

_ASYMMETRY = 1e-6  # exports with seven digits may round the two triangles differently
_NEGATIVE = 1e-3  # of the diagonal. A singular matrix with few digits stays well below it.
_LANCZOS_STEPS = 30


def positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    number = real_array(value, name)
    if number.ndim or number < 0 or (number == 0 and not or_zero):
        raise ModelError(f"{name} must be {'zero or ' * or_zero}a positive number, not {value!r}.")
    return float(number)


def whole(value: Any, name: str, least: int = 0) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise ModelError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def real_array(value: Any, name: str) -> Dense:
    try:
        array = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise ModelError(f"{name} must hold real numbers, not {value!r:.60}.") from None
    if not np.isfinite(array).all():
        raise ModelError(f"{name} holds a NaN or an infinite number.")
    return array


def node_indices(value: Any, count: int, name: str) -> Dense:
    indices = np.asarray(value)
    if indices.size and indices.dtype.kind not in "iu":
        raise ModelError(f"{name} must hold whole node indices, not {indices.dtype} values.")
    if (is_outside := (indices < 0) | (indices >= count)).any():
        raise ModelError(
            f"{name} has node {indices[is_outside][0]}, but the nodes are 0 to {count - 1}. "
            "Indices count from zero; mesh.indices(...) converts a file's node numbers."
        )
    return indices.astype(np.int64)


def symmetric_matrix(given: Any, name: str) -> Sparse:
    """A private, exactly symmetric copy, if nothing local shows it to be indefinite."""
    given = given if sparse.issparse(given) else real_array(given, name)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
        raise ModelError(f"{name} must be a square matrix, not of shape {given.shape}.")
    matrix = sparse.csr_array(given, copy=True)
    matrix.data = real_array(matrix.data, name)
    diagonal = matrix.diagonal()
    if (diagonal < 0).any():
        row = diagonal.argmin()
        raise ModelError(f"{name} is indefinite: entry ({row}, {row}) is {diagonal[row]:g}.")

    transposed, size = matrix.T.tocsr(), np.sqrt(diagonal + 1e-14 * diagonal.max())
    if place := _entry_above((matrix - transposed).tocoo(), _ASYMMETRY, size):
        is_triangle = not (sparse.tril(matrix, -1).nnz and sparse.triu(matrix, 1).nnz)
        raise ModelError(
            f"{name} is unsymmetric: entry {place} is {matrix[place]:g}, but its mirror image is "
            f"{transposed[place]:g}." + " Only one triangle is filled." * is_triangle
        )
    matrix = matrix + transposed
    matrix.data /= 2
    if place := _entry_above(matrix.tocoo(), 1 + 1e-4, size):
        is_missing = not diagonal[list(place)].all()
        raise ModelError(
            f"{name} is indefinite: entry {place} is {matrix[place]:g}, too large for the "
            "diagonal entries of its row and column."
            + " One of those is missing, as in a file that is cut short."
            * is_missing
        )
    return matrix


def has_negative_direction(matrix: Sparse) -> bool:
    """By a few steps of Lanczos, which suit a mass: over its diagonal it is well conditioned."""
    diagonal = matrix.diagonal()
    size = np.sqrt(diagonal + 1e-14 * diagonal.max())
    following = np.random.default_rng(0).normal(size=len(size))
    vector, links = np.zeros(len(size)), []
    entries: list[float] = []
    # Sums, not BLAS: waking its threads for each short product costs more than all the rest.
    while len(entries) < _LANCZOS_STEPS and (link := np.sqrt(np.sum(following**2))) > 1e-8:
        earlier, vector = vector, following / link
        following = matrix @ (vector / size) / size - link * earlier
        entries.append(np.sum(vector * following))
        links.append(link)
        following -= entries[-1] * vector
    return bool(eigvalsh_tridiagonal(entries, links[1:])[0] < -_NEGATIVE)


def _entry_above(matrix: Sparse, share: float, size: Dense) -> tuple[int, int] | None:
    found = np.flatnonzero(abs(matrix.data) > share * size[matrix.row] * size[matrix.col])
    return (int(matrix.row[found[0]]), int(matrix.col[found[0]])) if len(found) else None
