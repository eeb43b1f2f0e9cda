"""Adams' IMPACT parameters, between SI and the unit system of an Adams model."""

from collections.abc import Sequence
from typing import Any

from jaxmbd.core.conversion import converted
from jaxmbd.core.errors import ModelError, unknown_name
from jaxmbd.core.frames import PLANAR
from jaxmbd.core.quantities import raise_if_invalid
from jaxmbd.laws.normal import AdamsImpact

Units = str | Sequence[str]

_SYSTEMS = {
    "MKS": ("meter", "newton", "second"),
    "MMKS": ("millimeter", "newton", "second"),
    "CGS": ("centimeter", "dyne", "second"),
    "IPS": ("inch", "pound_force", "second"),
}
# Names that Adams has and pint lacks.
_ALIASES = {"kg_force": "kilogram_force", "kpound_force": "kip", "knewton": "kilonewton"}


def impact_to_si(
    *, stiffness: float, exponent: float, damping: float, damping_depth: float, units: Units
) -> AdamsImpact:
    """The law that gives the same force as IMPACT with these numbers.

    `units` is ``"MMKS"``, ``"MKS"``, ``"CGS"`` or ``"IPS"``, or the units of length, force and
    time, such as ``("mm", "kN", "ms")``.
    """
    given = _checked(AdamsImpact(stiffness, exponent, damping, damping_depth))
    sizes = _sizes(given, units)
    return _checked(AdamsImpact(**{n: getattr(given, n) * size for n, size in sizes.items()}))


def impact_from_si(law: AdamsImpact, units: Units) -> dict[str, float]:
    """The numbers to type into an Adams model that has these `units`. See `impact_to_si`."""
    if not isinstance(law, AdamsImpact):
        raise ModelError(
            f"Only an AdamsImpact has IMPACT's parameters, and this is a {type(law).__name__}. "
            "Other laws reach Adams through export.adams."
        )
    law = _checked(law)
    return {name: float(getattr(law, name) / size) for name, size in _sizes(law, units).items()}


def _checked(law: AdamsImpact) -> AdamsImpact:
    law = converted(law, "", PLANAR)
    raise_if_invalid(law, "", PLANAR)
    return law


def _sizes(law: AdamsImpact, units: Units) -> dict[str, Any]:
    """The unit of each parameter, in SI."""
    if isinstance(units, str) and units.upper() not in _SYSTEMS:
        raise unknown_name("There is no unit system", units, _SYSTEMS)
    names = _SYSTEMS[units.upper()] if isinstance(units, str) else units
    if not isinstance(names, Sequence) or len(names) != 3:
        raise ModelError(f"units must name a system, or a length, a force and a time: {units!r}.")
    length, force, time = map(_size, names, ("m", "N", "s"))
    return {
        "stiffness": force / length**law.exponent,
        "exponent": 1.0,
        "damping": force * time / length,
        "damping_depth": length,
    }


def _size(name: str, si: str) -> float:
    import pint

    complaint = ModelError(f"{name!r} is not the name of a unit that converts to {si}.")
    if not (isinstance(name, str) and name.isidentifier()):  # pint would evaluate arithmetic
        raise complaint
    word = name.lower() if len(name) > 3 else name  # Adams writes whole words in capitals
    try:
        return float(pint.Quantity(1.0, _ALIASES.get(word, word)).m_as(si))
    except (pint.PintError, ValueError):
        raise complaint from None
