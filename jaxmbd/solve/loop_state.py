"""What the time loop carries from one step to the next."""

from typing import Any, NamedTuple

from jaxmbd.core.vectors import Array
from jaxmbd.solve.control import Pinning
from jaxmbd.solve.methods import Loads
from jaxmbd.solve.peaks import Peaks
from jaxmbd.solve.quadrature import Quadrature
from jaxmbd.solve.singularity import Conditioning
from jaxmbd.solve.status import Fault
from jaxmbd.system.layout import Motion


class Sample(NamedTuple):
    motion: Motion
    integrals: Any  # None unless asked for


class Memory(NamedTuple):
    time: Array  # since the start
    last_step: Array
    history: Any
    peaks: Peaks
    quadrature: Quadrature | None
    latest: Sample | None = None  # at `time`, where that can move apart from the target


LoopState = tuple[Sample, Memory]


def latest_sample(state: LoopState) -> Sample:
    return state[1].latest or state[0]


class Experience(NamedTuple):
    """What the steps so far say about the next."""

    pace: Any  # the controller's own
    trends: tuple[Loads, ...]  # their changes over the last steps, oldest first
    conditioning: Conditioning
    drive_accelerations: Array  # the largest so far


class Control(NamedTuple):
    """The part of a run's state that has no derivative."""

    experience: Experience
    fault: Fault
    steps: Array
    rejected_steps: Array
    newton_iterations: Array


class Choice(NamedTuple):
    steps_to_target: Array
    order: Array
    redundancy: Array
    root: Array
    coasts: Array
    is_past_corner: Array
    restarts: Array
    pinning: Pinning | None = None
    load_rates: Any = None  # `Loads`, where there is pinning


class Resumption(NamedTuple):
    """Where an earlier run ended. Its steps go on as they were only if nothing has changed."""

    motion: Motion
    is_unchanged: Array | None = None
    last_step: Any = None
    history: Any = None
    experience: Any = None
