"""How far a run can be trusted, and what to do where it cannot."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmbd.core.vectors import Array
from jaxmbd.solve.energy import energy_of
from jaxmbd.solve.impacts import find_impacts
from jaxmbd.solve.matrices import Sparse, constraint_jacobian, geometry_of
from jaxmbd.solve.request import Request
from jaxmbd.solve.scales import Scales
from jaxmbd.solve.status import Ending, Status
from jaxmbd.solve.step_log import StepLog

_MAX_VIOLATION = 1e-6  # of the model's size; and never above a thousandth of a clearance
_MAX_ITERATIONS_A_STEP = 2.5
_MAX_REJECTED_SHARE = 0.2
_MAX_PENETRATION = 0.5  # of the clearance
_LEAST_STEPS_IN_AN_IMPACT = 20
_NOTABLE = 0.01  # the share of its peak below which a wobble or an impact is of no interest
_ZIGZAG_STEPS = 8


class Finding(NamedTuple):
    kind: str
    part: str | None
    problem: str
    remedy: str


@dataclass(frozen=True)
class Diagnosis:
    """Print it. It is true when there are no `findings`."""

    steps: int
    rejected_steps: int
    iterations_per_step: float
    constraint_violation: float  # m or rad, at the worst step
    penetration: dict[str, float]  # the deepest in each loose joint, as a share of its clearance
    chatter: dict[str, float]  # each tracked signal's step-to-step zigzag, as a share of its peak
    findings: tuple[Finding, ...]

    def __bool__(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        lines = [
            f"{self.steps} steps and {self.rejected_steps} rejected, with "
            f"{self.iterations_per_step:.2f} Newton iterations each.",
            f"Constraints hold to {self.constraint_violation:.1e} (m or rad).",
            *(
                f"{name} penetrates {share:.1%} of its clearance."
                for name, share in self.penetration.items()
            ),
            *(f"- {finding.problem} {finding.remedy}".rstrip() for finding in self.findings),
        ]
        return "\n".join(lines if self.findings else [*lines, "Nothing looks wrong."])


def diagnose(request: Request, ending: Ending, message: str) -> Diagnosis:
    log = StepLog.of(request, "diagnose")
    steps, rejected = int(ending.steps), int(ending.rejected_steps)
    connections = request.model.connections
    figures = Diagnosis(
        steps,
        rejected,
        int(ending.newton_iterations) / max(steps + rejected, 1),
        max((float(errors.max()) for errors in log.violations.values()), default=0.0),
        {
            n: float(gaps.depths.max(initial=0) / connections[n].play())
            for n, gaps in log.gaps.items()
        },
        {name: _zigzag(values) for name, values in log.tracked.items() if values.ndim == 1},
        (),
    )
    findings = [Finding("failure", None, message, "")] if ending.fault.status != Status.OK else []
    if steps:
        findings += [
            *_of_the_solver(figures),
            *_of_constraints(request, log),
            *_of_contacts(request, log, figures),
            *_of_energy(request, log),
        ]
    return replace(figures, findings=tuple(findings))


def _of_the_solver(figures: Diagnosis) -> Iterator[Finding]:
    if figures.iterations_per_step > _MAX_ITERATIONS_A_STEP:
        yield Finding(
            "iterations",
            None,
            f"Newton's method needed {figures.iterations_per_step:.1f} iterations a step.",
            "Shorten the steps, or smooth any law that has a sharp corner.",
        )
    if figures.rejected_steps > _MAX_REJECTED_SHARE * figures.steps:
        yield Finding(
            "rejections",
            None,
            f"{figures.rejected_steps} steps were rejected, against {figures.steps} accepted.",
            "Lower `step` or `max_step`, or smooth any law or signal that jumps or is noisy.",
        )
    for signal, share in figures.chatter.items():
        if share > _NOTABLE:
            yield Finding(
                "chatter",
                signal.partition(".")[0],
                f"{signal} zigzags from step to step, by {share:.0%} of its peak.",
                "Shorten the steps, use the default method, or give the contact or its friction "
                "more damping and less stiffness.",
            )


def _of_constraints(request: Request, log: StepLog) -> Iterator[Finding]:
    scales, count, rank = _geometry(request, log.last_position, log.elapsed[-1])
    limit = min(_MAX_VIOLATION * scales.size, 1e-3 * scales.resolution)
    for name, errors in log.violations.items():
        if errors.max() > limit:
            yield Finding(
                "constraint",
                name,
                f"{name} opens by {errors.max():.1e} (m or rad).",
                "Leave out `constraints`, or raise its gains and shorten the steps. If joints are "
                "redundant, make their geometry agree exactly.",
            )
    if rank < count:
        yield Finding(
            "redundancy",
            None,
            f"Of the {count} constraints, only {rank} are independent. The motion is "
            "right, but rigid bodies do not decide how the joints share their load.",
            "For reactions, free the repeated directions, or make one joint a Bushing.",
        )


def _of_contacts(request: Request, log: StepLog, figures: Diagnosis) -> Iterator[Finding]:
    for name, share in figures.penetration.items():
        if share > _MAX_PENETRATION:
            yield Finding(
                "penetration",
                name,
                f"{name} penetrates {share:.0%} of its clearance, "
                "so it acts more as a spring than as play.",
                "If that is not meant, check the contact stiffness and its units.",
            )
        impacts = find_impacts(log, name)
        is_notable = impacts.peak > 10 * _NOTABLE * impacts.peak.max(initial=0)
        fewest = impacts.steps[is_notable & np.isfinite(impacts.duration)].min(initial=10**9)
        if fewest < _LEAST_STEPS_IN_AN_IMPACT:
            yield Finding(
                "impact",
                name,
                f"An impact in {name} took only {fewest} steps, so its peak may be over 1 % off.",
                "Lower `tolerance`."
                if request.settings.step is None
                else "Shorten `step`, or leave it out.",
            )


def _of_energy(request: Request, log: StepLog) -> Iterator[Finding]:
    energy = energy_of(request)
    exchanged = [*energy.work.values(), *energy.dissipation.values(), log.kinetic_energy]
    floor = 1e-9 * np.nanmax(np.abs(energy.potential))  # for a mechanism at rest
    largest = max(floor, *(np.nanmax(np.abs(values)) for values in exchanged))
    if (lost := np.nanmax(np.abs(energy.numerical_loss))) > _NOTABLE * largest:
        yield Finding(
            "energy",
            None,
            f"The method itself lost or created {lost / largest:.0%} of the energy in play.",
            "Lower `tolerance` or `step`.",
        )


def _zigzag(values: Any) -> float:
    """The largest swing that reverses at every one of several steps in a row."""
    changes = np.diff(values)
    if len(changes) <= _ZIGZAG_STEPS or not changes.any():
        return 0.0
    swings = np.where(changes[1:] * changes[:-1] < 0, np.abs(changes[1:]), 0)
    sustained = np.lib.stride_tricks.sliding_window_view(swings, _ZIGZAG_STEPS).min(axis=1)
    return float(sustained.max() / np.abs(values).max())


@jax.jit
def _geometry(request: Request, position: Array, time: Array) -> tuple[Scales, Any, Any]:
    """Also how many constraints there are, and how many of them are independent."""
    system = request.system()
    scales, jacobian = Scales.of(system), constraint_jacobian(system, position, time)
    count = jacobian.shape[0]
    if isinstance(jacobian, Sparse):
        return scales, count, count - geometry_of(jacobian, scales.metric).is_skipped.sum()
    values = jnp.linalg.svdvals(jacobian / jnp.where(system.is_angular, scales.size, 1.0))
    return scales, count, jnp.sum(values > 1e-7 * values.max(initial=0))
