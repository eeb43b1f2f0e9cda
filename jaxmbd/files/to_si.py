"""Units as people write them, converted by pint.

Pint evaluates the arithmetic in a unit, and 9**9**9 never ends. So it is only given single words.
"""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmbd.core.units import signal_unit
from jaxmbd.files.columns import Column, MeasurementError, Unit, at_row, quoted

if TYPE_CHECKING:
    import pint

_SCALE = re.compile(r"(\d+(?:\.\d+)?(?:[eE][-+]?\d\d?)?)(?: |$|(?=/))")
_FACTOR = re.compile(r"([ *·⋅./(-]*)(g0|[A-Za-zμ°%_]+)(?:(?:\^|\*\*)?\(?([-+]?\d))?[ )]*")
_NO_UNIT = ("", "-", "--")
# Read in any letter case, since nobody logs megametres or millisiemens of time.
_COMMON = "s ms us sec min m mm cm um in deg rad rpm rps g mg N kN Nm kNm Nmm Ncm lbf Hz"
_BY_LOWER_CASE = {word.lower(): word for word in _COMMON.split()}
_ALIASES = {"°": "deg", "rev": "turn", "r": "turn", "U": "turn", "%": "percent", "°C": "degC"}
_ALIASES |= {"Grad": "deg", "GRAD": "deg", "grad": "?"}  # to pint, gigaradians and gons
_GRAVITY = {"g": "g0", "mg": "millistandard_gravity"}
_HINTS = "[mcuµμ]m|[mnuµμ]s|min|days?|m?g|deg|mrad|rpm|kN|lbf|[km]Nm|N[mc]m"
_SUFFIX = re.compile(rf"[_/ ]((?:{_HINTS})(?:[_/]s\^?2?)?)$", re.IGNORECASE)


class Conversion(NamedTuple):
    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        divisor = round(1 / self.scale)
        if abs(divisor * self.scale - 1) < 1e-15:  # 9 / 1000 is 0.009, and 9 * 0.001 is not
            return values / float(divisor) + self.offset
        return values * self.scale + self.offset


def units_of_signal(name: object) -> tuple[str, ...]:
    """The SI units that it may have. None at all means that any will do."""
    if unit := signal_unit(str(name)):
        return (unit,)
    return ("rad/s", "m/s") if str(name).endswith(".speed") else ()


def conversion(column: Column, key: object, given: str | None, si: Sequence[str]) -> Conversion:
    """To one of the `si` units, from the `given` unit or else from the column's own."""
    stated = column.units if given is None else (Unit(given),)
    if not stated:
        suffix = _SUFFIX.search(column.name)
        if si and suffix and _read(unit := suffix[1].replace("_", "/"), si):
            raise MeasurementError(
                f"the name of column {key!r} hints at a unit but does not state one. "
                f"Pass units={{{key!r}: {unit!r}}}, or {si[0]!r} if it is in SI."
            )
        return Conversion()
    unit, *others = stated
    if (found := _read(unit.text, si)) is None:
        advice = f"Give its unit with units={{{key!r}: ...}}."
        cause = f"the unit {quoted(unit.text)} of column {key!r} {_fault(unit.text, si)}."
        raise at_row(unit.row, f"{cause} {advice}")
    for other in others:
        if _read(other.text, si) not in (None, found):
            cause = f"column {key!r} is in both {unit.text!r} and {other.text!r}."
            raise at_row(unit.row, f"{cause} Choose one with units={{{key!r}: ...}}.")
    return found


def _fault(text: str, si: Sequence[str]) -> str:
    if re.search(r"\bgrad\b", text):
        return "is ambiguous: write 'deg', or 'gradian' for 400 to a turn"
    if not si and _read(text, ["m/s^2"]):
        return "is ambiguous: write 'g0' for standard gravity, or 'gram'"
    readings = (_quantity(text, respell, False) for respell in (True, False))
    if (quantity := next((found for found in readings if found is not None), None)) is None:
        return "is unknown"
    if "rad/s" in si and quantity.check("1/[time]"):
        return "may count turns or radians: write 'rpm', 'rps' or 'rad/s'"
    cause = f"cannot be converted to {' or '.join(si) or 'SI'}"
    if si and "[current]" in quantity.dimensionality:
        return f"{cause} without a calibration, such as '2.5 {si[0]}' for each {text}"
    return cause


def _read(text: str, si: Sequence[str]) -> Conversion | None:
    if text.strip("[]() ") in (*_NO_UNIT, *si):
        return Conversion()
    if not si and text.strip("[]() ").lower() in _GRAVITY:
        return None
    # Root units keep the radian, which tells an angular speed from a frequency.
    roots = [_quantity(unit, False, False).to_root_units().units for unit in si]
    for respell in (True, False) if si or not text.islower() else (False, True):
        quantity = _quantity(text, respell, "m/s^2" in si)
        if quantity is not None and (not si or quantity.to_root_units().units in roots):
            steps = _registry().Quantity(quantity.magnitude * np.arange(3.0), quantity.units)
            zero, one, two = steps.to_base_units().magnitude
            if np.isclose(two - one, one - zero, atol=0):  # as for degC, but not for dB
                return Conversion(one - zero, zero)
    return None


def _quantity(text: str, respell: bool, is_acceleration: bool) -> Any:
    """One of the unit, or None if it is unknown. All that follows a slash divides."""
    import pint

    if len(text) > 60:
        return None
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).replace("\N{MINUS SIGN}", "-")
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    scale = _SCALE.match(text)
    position, sign, registry = scale.end() if scale else 0, 1, _registry()
    unit = registry.dimensionless
    try:
        while position < len(text):
            if (factor := _FACTOR.match(text, position)) is None:
                return None
            joint, word, power = factor.groups()
            position, sign = factor.end(), -1 if "/" in joint else sign
            word = _BY_LOWER_CASE.get(word.lower(), word) if respell else word
            word = _GRAVITY.get(word, word) if is_acceleration else word
            torque = re.fullmatch(r"([mck]?N)([mc]?m)", word)  # pint's Nm is a count of yarn
            for part in torque.groups() if torque else [_ALIASES.get(word, word)]:
                unit *= registry.Unit(registry.get_name(part)) ** (sign * int(power or 1))
        quantity = registry.Quantity(float(scale[1]) if scale else 1.0, unit)
        return quantity if 1e-100 < abs(quantity.to_base_units().magnitude) < 1e100 else None
    except (pint.PintError, ArithmeticError, ValueError):
        return None


@functools.cache
def _registry() -> "pint.UnitRegistry[Any]":
    import pint

    return pint.UnitRegistry()
