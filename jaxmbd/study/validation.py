"""Whether a reduced model can be trusted: five steps, in one table."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxmbd.core.errors import ModelError
from jaxmbd.fe.benchmark import QUANTITIES, Benchmark, benchmark
from jaxmbd.fe.checks import Dense, positive
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.fe.report import Check, Report
from jaxmbd.fe.structure import Structure
from jaxmbd.fe.truncation import highest_excitation
from jaxmbd.parts.flexible import FlexibleBody
from jaxmbd.solve.run import Run
from jaxmbd.view.figures import label, stacked_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROUNDING = 1e-4  # exported matrices have few digits
_RIGID_SHARE = 1e-2
_ENERGY_DRIFT = 1e-3


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Validation(Report):
    """A report, with the histories behind it. `drift` has the run's times and energy drifts."""

    benchmark: Benchmark
    ports: tuple[str, ...]
    drift: tuple[Dense, Dense] | None

    def plot(self) -> "Figure":
        """Both responses at the port where they differ most, and the drift in the run."""
        case = self.benchmark
        port = (abs(case.reduced - case.full)[2].max(axis=0) * case.weights).argmax()
        unit = "m" if port % 6 < 3 else "rad"
        figure, panels = stacked_panels([2] * (3 if self.drift is None else 4))
        for number, per_time in enumerate(("", "/s", "/s^2")):
            panel = panels[number]
            panel.plot(case.times, case.full[number, :, port], label="full")
            panel.plot(case.times, case.reduced[number, :, port], "--", label="reduced")
            panel.set(xlabel="time (s)", ylabel=label(QUANTITIES[number], unit + per_time))
        panels[0].set_title(f"Response to a pulse, at {self.ports[port]}", parse_math=False)
        panels[0].legend()
        if self.drift is not None:
            panels[3].plot(*self.drift)
            panels[3].set(title="In the mechanism", xlabel="time (s)", ylabel="energy drift")
        return figure


def validate_reduction(
    structure: Structure,
    reduced: ReducedModel,
    run: Run | None = None,
    *,
    excitation: float | None = None,
    contact_time: float | None = None,
    tolerance: float = 0.05,
) -> Validation:
    """Compare `reduced` with the `structure` that it came from, and check its conduct in `run`.

    Args:
        run: Of a mechanism with a `FlexibleBody` of `reduced`. Without it, step five is left out.
        excitation, contact_time: As for `fe.craig_bampton`. The default is what the reduction was
            told, or else one and a half times the lowest elastic frequency.
        tolerance: The error allowed in the interfaces' response, as a share of its peak.
    """
    if not (isinstance(structure, Structure) and isinstance(reduced, ReducedModel)):
        raise ModelError("validate_reduction takes a Structure, and then its reduced model.")
    values, tolerance = reduced.elastic_modes.eigenvalues, positive(tolerance, "tolerance")
    if not (len(values) and reduced.interfaces):
        raise ModelError("There is nothing to validate without an interface and an elastic mode.")
    coupled, drift = ([], None) if run is None else _coupled_checks(reduced, run)
    lowest = float(np.sqrt(abs(values[0])) / (2 * np.pi))
    highest = highest_excitation(excitation, contact_time) or reduced.excitation or 1.5 * lowest
    case = benchmark(structure, reduced, highest)
    note = f"energy balance of {len(structure.dofs)} DOF, under a pulse up to {highest:.5g} Hz"
    checks = [Check("full model", case.energy_error, _ROUNDING, False, note)]
    for quantity, error in zip(QUANTITIES, case.errors(), strict=True):
        checks.append(Check(f"interface {quantity}", float(error), tolerance, False))
    if not reduced.grounded:
        checks += _free_body_checks(reduced)
    return Validation((*checks, *coupled), case, reduced.ports, drift)


def _free_body_checks(reduced: ReducedModel) -> list[Check]:
    (sixth, seventh), (values, shapes) = reduced.frequencies[5:7], reduced.elastic_modes
    # What the elastic forces of each mode fail to balance, over their own size.
    resultants = reduced.rigid_modes.shapes.T @ reduced.stiffness @ shapes / values
    imbalance = float(np.linalg.norm(resultants, axis=0).max())
    note = f"the sixth is at {sixth:.2g} Hz, the seventh at {seventh:.5g} Hz"
    return [
        Check("six rigid modes", float(sixth / seventh), _RIGID_SHARE, False, note),
        Check("force balance", imbalance, _ROUNDING, False, "net elastic force and moment"),
    ]


def _coupled_checks(reduced: ReducedModel, run: Run) -> tuple[list[Check], tuple[Dense, Dense]]:
    if not isinstance(run, Run) or run.times.ndim != 1:
        raise ModelError("run must be what one call of simulate returned.")
    bodies = run.model.bodies.items()
    names = [n for n, body in bodies if isinstance(body, FlexibleBody) and body.reduced == reduced]
    if not names:
        raise ModelError("The run's model has no FlexibleBody of this reduced model.")
    run.raise_if_failed()
    energy = run.energy
    exchanged = np.ptp([energy.potential, *energy.work.values()], axis=1).max()
    drift = np.asarray(energy.numerical_loss) / (max(exchanged, np.max(energy.kinetic)) or 1.0)
    spin = float(np.max([run[f"{name}.spin_ratio"] for name in names]))
    checks = [
        Check("energy drift", float(abs(drift).max()), _ENERGY_DRIFT, False, "in the mechanism"),
        Check("rotation speed", spin, 1.0, False, "over the limit for a linear body"),
    ]
    return checks, (np.asarray(run.times), drift)
