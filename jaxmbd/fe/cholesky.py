"""The sparse factorisation: LAPACK's banded Cholesky for slender bodies, CHOLMOD for the rest."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded

from jaxmbd.core.errors import ModelError
from jaxmbd.core.extras import needing
from jaxmbd.fe.checks import Dense, Sparse

Solver: TypeAlias = Callable[[Dense], Dense]

QUICK_BAND = 1e10  # operations. Below this, ordering for CHOLMOD costs more than it saves.
MAX_BAND_BYTES = 4e9
_LEAST_PIVOT = 1e-12  # of the diagonal. What cancels further is a motion without strain.


class IndefiniteError(ModelError):
    """A matrix that must be positive definite is not."""

    def __init__(self) -> None:
        super().__init__(
            "stiffness is indefinite, or some part can move without strain. Look for a hinge, a "
            "rotation that nothing resists, a preload beyond buckling, or an interface that "
            "does not hold the body."
        )


def factorise(matrix: Sparse, places: Dense) -> Solver:
    """`places` has the position of each row's node. Rows at one place are ordered as one."""
    if not len(places):
        return np.copy
    if (diagonal := matrix.diagonal()).min() <= 0:
        raise IndefiniteError
    scale, lower = diagonal**-0.5, sparse.tril(matrix, format="coo")
    lower.data = lower.data * scale[lower.row] * scale[lower.col]

    is_first = np.r_[True, np.diff(places, axis=0).any(axis=1)]
    groups = np.cumsum(is_first) - 1
    graph = _graph(groups[lower.row], groups[lower.col], groups[-1] + 1)
    width, order = _narrowest_band(graph, places[is_first], np.bincount(groups))
    method, size = _banded, len(places)
    if size * width**2 > QUICK_BAND and _has_cholmod(band_bytes=8.0 * size * width):
        method, order = _supernodal, _dissection(graph)

    rows = np.argsort(np.argsort(order)[groups], kind="stable")
    ranks = np.argsort(rows)
    ends = ranks[lower.row], ranks[lower.col]
    lower.coords = (np.maximum(*ends), np.minimum(*ends))
    try:
        solve, pivots = method(lower)
    except (np.linalg.LinAlgError, ArithmeticError):
        raise IndefiniteError from None
    if pivots.min() ** 2 < _LEAST_PIVOT:
        raise IndefiniteError
    return lambda loads: (scale * solve((scale * loads.T).T[rows])[ranks].T).T


def factorise_sprung(stiffness: Sparse, places: Dense, rows: Dense) -> Solver:
    """With a spring to the ground at each of `rows`, as stiff as that row's diagonal."""
    springs = sparse.csr_array((stiffness.diagonal()[rows], (rows, rows)), stiffness.shape)
    return factorise(stiffness + springs, places)


def _graph(first: Dense, second: Dense, size: int) -> Sparse:
    differ = first != second
    links = (np.ones(differ.sum(), bool), (first[differ], second[differ]))
    graph = sparse.csr_array(links, shape=(size, size))
    return graph + graph.T


def _narrowest_band(graph: Sparse, places: Dense, sizes: Dense) -> tuple[float, Dense]:
    """Slices across a straight body are half as wide as Cuthill-McKee's fronts from a corner."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    first, second = graph.tocoo().coords
    grid = np.round(places / (1e-6 * np.ptp(places) or 1.0)).T
    orders: list[Dense] = [np.lexsort(np.roll(grid, turn, axis=0)) for turn in range(3)]
    orders += [reverse_cuthill_mckee(graph, symmetric_mode=True), np.arange(len(sizes))]

    def width(order: Dense) -> float:
        ends = np.cumsum(sizes[order])[np.argsort(order)]
        return float(np.max(ends[first] - ends[second], initial=0) + sizes.max())

    return min(((width(order), order) for order in orders), key=lambda pair: pair[0])


def _banded(lower: Sparse) -> tuple[Solver, Dense]:
    offsets = lower.row - lower.col
    band = np.zeros((offsets.max() + 1, lower.shape[0]), order="F")
    band[offsets, lower.col] = lower.data
    factor = cholesky_banded(band, lower=True, overwrite_ab=True, check_finite=False)
    return lambda loads: cho_solve_banded((factor, True), loads, check_finite=False), factor[0]


def _has_cholmod(band_bytes: float) -> bool:
    try:
        with needing("cvxopt pymetis", f"Models whose band takes {band_bytes / 1e9:.0f} GB"):
            import cvxopt.cholmod  # noqa: F401
            import pymetis  # noqa: F401
    except ImportError:
        if band_bytes > MAX_BAND_BYTES:
            raise
        return False
    return True


def _dissection(graph: Sparse) -> Dense:
    import pymetis

    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    return np.array(pymetis.nested_dissection(adjacency)[0], int)


def _supernodal(lower: Sparse) -> tuple[Solver, Dense]:
    from cvxopt import cholmod, matrix, spmatrix

    entries = lower.tocsc().tocoo()  # cvxopt inserts unsorted entries one by one
    packed = spmatrix(entries.data, entries.row.astype(int), entries.col.astype(int))
    del entries
    factor = cholmod.symbolic(packed, p=matrix(range(lower.shape[0])))
    cholmod.numeric(packed, factor)

    def solve(loads: Dense) -> Dense:
        solution = matrix(loads)
        cholmod.solve(factor, solution)
        return np.array(solution).reshape(loads.shape)

    return solve, np.array(cholmod.diag(factor))
