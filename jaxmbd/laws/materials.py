"""Contact stiffness from elastic constants, for laws with the exponent 1.5."""

from typing import Any

import numpy as np

from jaxmbd.core.conversion import converted
from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR
from jaxmbd.core.quantities import (
    POSITIVE,
    Component,
    between,
    is_traced,
    quantity,
    raise_if_invalid,
)
from jaxmbd.core.vectors import Scalar


class Material(Component):
    """An isotropic elastic material: its modulus in Pa, and Poisson's ratio."""

    youngs_modulus: Scalar = quantity("Pa", POSITIVE)
    poisson_ratio: Scalar = quantity("", between(-1, 0.5))


def contact_modulus(first: Material, second: Material | None = None) -> Scalar:
    """E in ``1 / E = (1 - nu1^2) / E1 + (1 - nu2^2) / E2``. By default both are of `first`."""
    compliance: Scalar = 0.0
    for material in (first, first if second is None else second):
        if not isinstance(material, Material):
            raise ModelError(f"Give a Material(youngs_modulus, poisson_ratio), not {material!r}.")
        raise_if_invalid(converted(material, "material", PLANAR), "material", PLANAR)
        compliance += (1 - material.poisson_ratio**2) / material.youngs_modulus
    return 1 / compliance


def sphere_stiffness(
    socket_radius: Scalar, radial_clearance: Scalar, first: Material, second: Material | None = None
) -> Scalar:
    """Hertz's K for a ball in a socket, in N/m^1.5."""
    ball_radius = socket_radius - radial_clearance
    _require_positive(
        radial_clearance=radial_clearance, socket_radius_less_the_clearance=ball_radius
    )
    radius = socket_radius * ball_radius / radial_clearance
    return 4 / 3 * contact_modulus(first, second) * radius**0.5


def pin_stiffness(
    length: Scalar, radial_clearance: Scalar, first: Material, second: Material | None = None
) -> Scalar:
    """K for a pin in a bore, in N/m^1.5: `CylinderInBore` at depths well below the clearance."""
    _require_positive(length=length, radial_clearance=radial_clearance)
    return np.pi / 2 * length * contact_modulus(first, second) / (2 * radial_clearance) ** 0.5


def _require_positive(**lengths: Any) -> None:
    for name, value in lengths.items():
        if not is_traced(value) and not np.all(value > 0):
            raise ModelError(
                f"{name.replace('_less_the_', ' less the ')} is {value} m, but it must be positive."
            )
