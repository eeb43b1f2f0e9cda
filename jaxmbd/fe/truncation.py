"""How many fixed-interface modes are enough, by four criteria."""

import dataclasses
import warnings
from functools import cache

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.checks import Dense, positive
from jaxmbd.fe.eigen import Modes, in_hertz, split_modes
from jaxmbd.fe.interfaces import marker_motion
from jaxmbd.fe.reduced import port_weights
from jaxmbd.fe.report import Check, Report
from jaxmbd.fe.substructure import Substructure

MAX_AUTO_MODES = 160
_FIRST_GUESS = 20
_MOST_FOR_MASS = 80
_RESIDUAL_ROUNDS = 2
_LEAST_RATIO = 0.01  # without damping, the slightest shift of a resonance is an infinite error
_FREQUENCIES = 100


@dataclasses.dataclass(frozen=True)
class Criteria:
    """The limits that a truncation must meet.

    Attributes:
        coverage: The highest kept mode's frequency over the excitation's.
        effective_mass: The share of the mass between the interfaces that the modes move.
        directions: The axes along which that share counts, such as ``"xy"``.
        response_error: In the interfaces' frequency response, up to the excitation.
        energy_error: In the strain energy of that response, summed over its frequencies.
    """

    coverage: float = 2.5
    effective_mass: float = 0.9
    directions: str = "xyz"
    response_error: float = 0.05
    energy_error: float = 0.01

    def __post_init__(self) -> None:
        for name in ("coverage", "effective_mass", "response_error", "energy_error"):
            positive(getattr(self, name), name, or_zero=True)
        if self.effective_mass > 1:
            raise ModelError(f"effective_mass is a share of 1, not {self.effective_mass}.")
        if not (self.directions and set(self.directions) <= set("xyz")):
            raise ModelError(f"directions must be some of 'xyz', not {self.directions!r}.")


def highest_excitation(excitation: float | None, contact_time: float | None) -> float | None:
    """In Hz. A half-sine impact has nearly all of its energy below the inverse of its duration."""
    given = [] if excitation is None else [positive(excitation, "excitation")]
    given += [] if contact_time is None else [1 / positive(contact_time, "contact_time")]
    return max(given, default=None)


def truncate(
    held: Substructure, count: int | None, excitation: float, criteria: Criteria
) -> tuple[Modes, Report]:
    """`count` modes, or else the fewest that pass, with their report."""
    wanted, judged = max(count or 0, _FIRST_GUESS), 0
    while True:
        modes = held.modes(wanted)
        found = len(modes.eigenvalues)
        is_complete, is_last = found < wanted, found < wanted or wanted >= MAX_AUTO_MODES
        # Only modes well beyond the band make the reference as good as the full model.
        if is_last or in_hertz(modes.eigenvalues)[-1] >= 2 * excitation:
            judge = _Judge(held, modes, is_complete, excitation, criteria)
            chosen = judge.fewest(judged) if count is None else min(count, found)
            if chosen is None and found >= _MOST_FOR_MASS:
                chosen = judge.fewest_without_mass()
            if chosen is not None:
                kept = Modes(modes.eigenvalues[:chosen], modes.shapes[:, :chosen])
                return kept, judge.report(chosen)
            if is_last:
                raise ModelError(
                    f"Even {found} modes do not meet the criteria:\n{judge.report(found)}\n"
                    "Give a number of modes, a lower excitation, or other criteria=."
                )
            judged = found
        wanted *= 2


class _Judge:
    """Compares the first few of `modes` with all of them and their residual modes."""

    def __init__(
        self,
        held: Substructure,
        modes: Modes,
        is_complete: bool,
        excitation: float,
        criteria: Criteria,
    ) -> None:
        structure = held.structure
        self._criteria, self._excitation, self._is_complete = criteria, excitation, is_complete
        self._hertz, self._damping = in_hertz(modes.eigenvalues), structure.damping
        self._boundary = len(held.labels)

        shares = (modes.shapes.T @ (structure.mass @ structure.rigid_motion[:, :3])) ** 2
        shares = np.cumsum(np.r_[np.zeros((1, 3)), shares], axis=0) / (held.inner_masses() + 1e-300)
        self._shares = np.minimum(shares, 1)[:, ["xyz".index(x) for x in criteria.directions]]

        extra = held.residual_modes(modes, _RESIDUAL_ROUNDS).shapes
        basis = np.c_[held.constraint_modes, modes.shapes, extra]
        self._matrices = [basis.T @ (m @ basis) for m in (structure.stiffness, structure.mass)]
        self._ports = marker_motion(held.attachments, len(basis)) @ basis
        rigid = held.coordinates(structure.rigid_motion)[:, : 0 if structure.grounded else 6]
        self._rigid = np.pad(rigid, ((0, basis.shape[1] - len(rigid)), (0, 0)))

        rigid_modes, elastic = self._free_modes(basis.shape[1])
        self._ports *= port_weights(self._ports, rigid_modes, elastic, excitation)[:, None]
        band, natural = np.linspace(0, excitation, _FREQUENCIES), in_hertz(elastic.eigenvalues)
        self._rates = 2 * np.pi * np.r_[band, natural[natural < excitation]]
        self._reference = self._response(basis.shape[1])
        self.report = cache(self._report)

    def fewest(self, least: int, ignored: str = "") -> int | None:
        """It never parts modes of one frequency, which would make a round bar lopsided."""

        def passes(checks: tuple[Check, ...]) -> bool:
            return all(check.ok or check.name == ignored for check in checks)

        hertz = np.r_[0, self._hertz, np.inf if self._is_complete else 0]
        for count in range(least, len(hertz) - 1):
            is_gap = hertz[count + 1] > hertz[count] * (1 + 1e-6)
            if is_gap and passes(self._quick_checks(count)) and passes(self.report(count).checks):
                return count
        return None

    def fewest_without_mass(self) -> int | None:
        """Material beside a stiff interface moves with it in all but the very highest modes."""
        if (count := self.fewest(0, ignored="effective mass")) is not None:
            warnings.warn(
                f"Even {len(self._hertz)} modes have too little effective mass "
                f"({self.report(len(self._hertz))['effective mass'].note}), as happens when much "
                f"of it lies beside an interface. The other criteria chose {count} modes. "
                "To accept that, lower the limit with criteria=Criteria(effective_mass=...).",
                stacklevel=4,
            )
        return count

    def _quick_checks(self, count: int) -> tuple[Check, ...]:
        criteria, shares = self._criteria, self._shares[count]
        highest = np.r_[0, self._hertz][count]
        if self._is_complete and count == len(self._hertz):
            highest, shares = np.inf, np.ones_like(shares)
        by_axis = zip(criteria.directions, shares, strict=True)
        return (
            Check(
                "frequency coverage",
                float(highest / self._excitation),
                criteria.coverage,
                True,
                f"mode {count} at {highest:.5g} Hz, excitation up to {self._excitation:.5g} Hz",
            ),
            Check(
                "effective mass",
                float(shares.min()),
                criteria.effective_mass,
                True,
                ", ".join(f"{axis} {share:.1%}" for axis, share in by_axis),
            ),
        )

    def _report(self, count: int) -> Report:
        exact, exact_energy = self._reference
        response, energy = self._response(self._boundary + count)
        sizes = np.linalg.norm([response - exact, exact], axis=2).max(axis=2)
        errors = sizes[0] / (sizes[1] + 1e-300)
        worst = self._rates[errors.argmax()] / (2 * np.pi)
        energy_error = abs(energy - exact_energy).max() / (exact_energy.max() + 1e-300)
        criteria, note = self._criteria, f"worst at {worst:.5g} Hz"
        return Report(
            (
                *self._quick_checks(count),
                Check(
                    "frequency response", float(errors.max()), criteria.response_error, False, note
                ),
                Check("energy convergence", float(energy_error), criteria.energy_error, False),
            )
        )

    def _free_modes(self, size: int) -> tuple[Modes, Modes]:
        stiffness, mass = (matrix[:size, :size] for matrix in self._matrices)
        return split_modes(stiffness, mass, self._rigid[:size])[:2]

    def _response(self, size: int) -> tuple[Dense, Dense]:
        """The elastic receptances at each frequency, and each load's strain energy over them."""
        values, shapes = self._free_modes(size)[1]
        ports = self._ports[:, :size] @ shapes
        natural, rates = np.sqrt(abs(values)), self._rates[:, None]
        damping = np.maximum(self._damping.coefficients(natural), 2 * _LEAST_RATIO * natural)
        gains = 1 / (values - rates**2 + 1j * rates * damping)
        return ports * gains[:, None] @ ports.T, ports**2 @ (values * (abs(gains) ** 2).sum(axis=0))
