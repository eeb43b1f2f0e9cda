"""How a run ended, as numbers that a batch can carry and as words for a person."""

import enum
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmbd.core.errors import ModelError, SimulationError

_logger = logging.getLogger("jaxmbd")


class Status(enum.IntEnum):
    """The values of ``run.status``."""

    OK = 0
    INVALID_NUMBER = 1
    CANNOT_ASSEMBLE = 2
    CONFLICTING_VELOCITIES = 3
    UNDECIDED_FRICTION = 4
    NOT_FINITE = 5
    NO_CONVERGENCE = 6
    TOO_MANY_STEPS = 7
    STEP_TOO_COARSE = 8
    CRUSHED = 9
    NO_EQUILIBRIUM = 10
    LOSES_STABILITY = 11


_MESSAGES = {
    Status.OK: "It succeeded.",
    Status.INVALID_NUMBER: "{culprit}",
    Status.CANNOT_ASSEMBLE: (
        "The mechanism cannot be assembled: its loop does not close, and {culprit} stays open by "
        "{amount:.3g} (m or rad). Check the lengths, or give `at` and `angle` (in radians) nearer "
        "to the truth. If a flexible body must bend to close it, start from mb.equilibrium."
    ),
    Status.CONFLICTING_VELOCITIES: (
        "The velocity given to {culprit} is {amount:.3g} (m/s or rad/s) away from what the other "
        "joints, drives and given velocities allow. Leave it out to have it solved for."
    ),
    Status.UNDECIDED_FRICTION: (
        "The friction in {culprit} depends on its reaction, but redundant joints leave that "
        "undecided. Give it a normal_force, or free the repeated directions."
    ),
    Status.NOT_FINITE: (
        "At t = {time:.6g} s, {culprit} gave a value that is NaN or infinite. Check that its law "
        "or drive is defined for every state that the run reaches, and that a table covers it."
    ),
    Status.NO_CONVERGENCE: (
        "At t = {time:.6g} s, no step converged, however short; the largest load was on {culprit}. "
        "Check whether the mechanism locks there, starts in a singular position such as a flat "
        "parallelogram's, or has a law or drive that jumps. A law's derivative may also be NaN, "
        "as that of jnp.linalg.norm is at zero; use mb.norm."
    ),
    Status.TOO_MANY_STEPS: (
        "At t = {time:.6g} s, the run needed more than max_steps = {amount:.0f}; the largest load "
        "was on {culprit}. Raise max_steps, or use a longer step or a looser tolerance."
    ),
    Status.STEP_TOO_COARSE: (
        "At t = {time:.6g} s, an impact in {culprit} passed in too few steps for its force to be "
        "right. Leave out `step` to have the error controlled, or try step={amount:.1g}."
    ),
    Status.CRUSHED: (
        "At t = {time:.6g} s, {culprit} penetrated by {amount:.3g} m, which is of the order of its "
        "own size. Check whether the mechanism locks there, and the contact's stiffness."
    ),
    Status.NO_EQUILIBRIUM: (
        "No equilibrium was found: a force of about {amount:.3g} N on {culprit} is left over. "
        "Check that a joint, spring or contact resists every load."
    ),
    Status.LOSES_STABILITY: (
        "The model passes a limit point or buckles at {amount:.4g} % of its loads and imposed "
        "displacements, and has no stable equilibrium nearby beyond that. Lower them; or add a "
        "small side load, which picks a buckled shape; or simulate, to follow a snap-through."
    ),
}


class Fault(NamedTuple):
    status: Any
    culprit: Any  # the number of a rule if a number is invalid, and otherwise of a part
    amount: Any


class Ending(NamedTuple):
    """The summary of a run. In a batch, each field has the batch's shape."""

    fault: Fault
    time: Any
    steps: Any
    rejected_steps: Any
    newton_iterations: Any
    should_log: Any
    experience: Any = None  # what the steps taught the solver, for a run that continues this one


class Names(NamedTuple):
    """What a fault's `culprit` refers to."""

    parts: Sequence[str]
    rules: Sequence[str]

    def explain(self, ending: Ending) -> str:
        """In words: the first failure in a batch, or success if there is none."""
        statuses = np.ravel(ending.fault.status)
        first = np.argmax(statuses != Status.OK)
        status, culprit, amount, time = (np.ravel(x)[first] for x in (*ending.fault, ending.time))
        culprits = self.rules if status == Status.INVALID_NUMBER else self.parts
        message = _MESSAGES[Status(status)].format(
            culprit=culprits[culprit], amount=amount, time=time
        )
        if len(statuses) == 1 or status == Status.OK:
            return message
        return (
            f"{np.count_nonzero(statuses)} of {len(statuses)} runs failed. Run {first}: {message}"
        )

    def error(self, ending: Ending) -> Exception:
        kind = ModelError if int(ending.fault.status) < Status.NOT_FINITE else SimulationError
        return kind(self.explain(ending))

    def log_failure(self, ending: Ending) -> None:
        if np.any(ending.should_log & (ending.fault.status != Status.OK)):
            _logger.warning("%s Its results are NaN from there on.", self.explain(ending))
