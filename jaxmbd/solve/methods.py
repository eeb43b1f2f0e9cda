"""What the step needs from an integration method."""

import abc
from typing import Any, ClassVar, NamedTuple, Protocol

from jaxmbd.core.quantities import Component
from jaxmbd.core.vectors import Array
from jaxmbd.system.equations import System
from jaxmbd.system.layout import Motion, Rates


class Formula(NamedTuple):
    """Any method, reduced for one step to how the new state follows from the new rates.

    With ``kick = lead * acceleration``, the new velocity is ``velocity + kick`` and the new
    position is `position` displaced by ``increment + reach * kick``. The new law states are
    ``law_states + law_lead * their rates``.
    """

    position: Array
    increment: Array
    reach: Array
    velocity: Array
    lead: Array
    law_states: Array
    law_lead: Array


class Loads(NamedTuple):
    """The part of a motion that a step solves for. Positions and velocities follow from it."""

    acceleration: Array
    multipliers: Array
    law_states: Array

    @classmethod
    def of(cls, motion: Motion) -> "Loads":
        return cls(motion.acceleration, motion.multipliers, motion.law_states)


class Past(NamedTuple):
    """What a step starts from."""

    motion: Motion
    last_step: Array  # zero where the method starts afresh
    history: Any  # the method's own


class Scheme(Protocol):
    """A method applied to one step. `extrapolated` follows the last step in a straight line."""

    def formula(self) -> Formula: ...

    def guess(self, extrapolated: Loads) -> Loads:
        """For Newton to start from."""

    def errors(self, reached: Motion, extrapolated: Loads) -> Rates:
        """Estimates of the step's error, with one row for each of the method's orders."""

    def history(self, reached: Motion) -> Any: ...


class Method(Component):
    needs_error_control: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def orders(self) -> range:
        """Those that error control may choose from, starting with the lowest."""

    @abc.abstractmethod
    def fresh_history(self, system: System, motion: Motion, law_rates: Array) -> Any: ...

    @abc.abstractmethod
    def scheme(self, system: System, past: Past, size: Array, order: Array) -> Scheme: ...
