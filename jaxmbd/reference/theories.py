"""A cantilever under a dead tip load, by four theories of beams."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from jaxmbd.core.errors import ModelError, SimulationError, unknown_name
from jaxmbd.reference.bending import Floats, Loading, Solution, by_collocation, by_shooting
from jaxmbd.reference.shape import CantileverShape, finite_numbers

THEORIES = ("extensible", "inextensible", "cosserat", "linear")
COLLOCATION_TOLERANCES = (1e-9, 1e-11)
AGREEMENT = 1e-9  # m, and less in proportion for a rod shorter than a metre
BOUNDARY_RESIDUAL = 1e-10
LARGEST_DECAY = 300  # the tip is then within exp(-300) rad of the load, whose square still fits


def cantilever(
    force: ArrayLike,
    *,
    length: float,
    bending_stiffness: float,
    axial_stiffness: float | None = None,
    shear_stiffness: float | None = None,
    theory: str = "extensible",
) -> CantileverShape:
    """The shape of a weightless rod along x, clamped at the origin, under a force at its tip.

    `force` keeps its direction, which is normal to x. A number acts along y and gives positions
    ``(x, y)``; a vector gives positions with as many coordinates as it has. `theory` is

    - ``"extensible"``: large deflection, with stretch (`axial_stiffness`, EA) but no shear;
    - ``"inextensible"``: Euler's elastica;
    - ``"cosserat"``: with stretch and shear (`shear_stiffness`, GA with its shear factor);
    - ``"linear"``: Euler-Bernoulli, for small deflections.

    A theory ignores the stiffnesses that it has no use for. The nonlinear ones are solved by
    collocation at two tolerances and by shooting. Unless all three agree to 1e-9 m, with boundary
    residuals under 1e-10, this raises `SimulationError`. It cannot be traced by JAX.
    """
    if theory not in THEORIES:
        raise unknown_name("There is no cantilever theory", theory, THEORIES)
    size, direction = _size_and_direction(force)
    length = _positive("length", length, theory)
    load = size * length**2 / _positive("bending_stiffness", bending_stiffness, theory)
    stretch = shear = 0.0
    if theory in ("extensible", "cosserat"):
        stretch = size / _positive("axial_stiffness", axial_stiffness, theory)
    if theory == "cosserat":
        shear = size / _positive("shear_stiffness", shear_stiffness, theory)

    def cubic(arc: Floats) -> Floats:
        return np.array([arc, load * arc**2 * (3 - arc) / 6])

    if theory == "linear" or size == 0:
        return CantileverShape(theory, length, 0.0, 0.0, direction, cubic)
    loading = Loading(load, stretch, shear)
    _check_range(loading)
    *coarser, finest = by_collocation(loading, COLLOCATION_TOLERANCES)
    disagreement, residual = _cross_check([*coarser, finest, by_shooting(loading)], length)
    return CantileverShape(theory, length, disagreement, residual, direction, finest.curve)


def _size_and_direction(force: ArrayLike) -> tuple[float, Floats]:
    vector = finite_numbers("force", force)
    if vector.ndim == 0:
        vector = np.array([0, vector])
    if vector.shape not in ((2,), (3,)):
        raise ModelError(f"force has shape {vector.shape}. Give a number, or 2 or 3 components.")
    size = float(np.linalg.norm(vector))
    if abs(vector[0]) > 1e-14 * size:
        raise ModelError(f"force has {vector[0]:g} N along the rod's axis, x. It must have none.")
    return size, vector / size if size else vector


def _positive(name: str, value: float | None, theory: str) -> float:
    if value is None:
        raise ModelError(f"The {theory} theory needs {name}.")
    number = finite_numbers(name, value)
    if number.ndim or number <= 0:
        raise ModelError(f"{name} is {value}. It must be one positive number.")
    return float(number)


def _check_range(loading: Loading) -> None:
    if loading.shear - loading.stretch >= 1:
        raise ModelError(
            f"force is {loading.shear:.3g} times shear_stiffness, so the rod would shear over "
            "instead of lining up with it. Keep F (1/GA - 1/EA) below 1."
        )
    if loading.decay > LARGEST_DECAY:
        raise ModelError(
            f"force is too large for bending_stiffness: the rod would bend within "
            f"1/{loading.decay:.0f} of its length, and the limit is 1/{LARGEST_DECAY}. "
            "Units are SI."
        )


def _cross_check(solutions: list[Solution], length: float) -> tuple[float, float]:
    """The largest distance between the solutions and their largest residual, if both are small."""
    arc = np.linspace(0, 1, 1001) ** 2  # closer at the clamp, where the rod bends most
    pairs = itertools.combinations([solution.curve(arc) for solution in solutions], 2)
    disagreement = length * float(np.max([np.hypot(*(one - other)) for one, other in pairs]))
    residual = float(np.max([solution.boundary_residual for solution in solutions]))
    allowed = AGREEMENT * min(length, 1)
    if not (disagreement < allowed and residual < BOUNDARY_RESIDUAL):
        raise SimulationError(
            f"The reference cantilever is refused: its solutions differ by {disagreement:.1e} m "
            f"(limit {allowed:.0e}), with a boundary residual of {residual:.1e} "
            f"(limit {BOUNDARY_RESIDUAL:.0e}). Use a smaller force or a shorter rod."
        )
    return disagreement, residual
