"""What `fit` returns."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxmbd.study.fitting.estimates import Estimates
from jaxmbd.study.fitting.sensor import Sensor
from jaxmbd.system.model import Model
from jaxmbd.view.plot import plot_overlay

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclasses.dataclass(frozen=True, repr=False)
class Fit(Estimates):
    """The `Estimates` from measurements, and how well they fit them.

    Attributes:
        model, sensors: With the fitted values in them.
        measured, predicted: A table for each record, over the times that were fitted.
        rms: By signal, of the residual.
        held_out: By signal, the RMS error over the last fifth of each window, of a fit to the rest.
        notes: On data that were left out, in sentences.
    """

    model: Model
    sensors: dict[str, Sensor]
    measured: list["DataFrame"]
    predicted: list["DataFrame"]
    rms: dict[str, float]
    held_out: dict[str, float]
    notes: tuple[str, ...]

    def plot(self, record: int = 0) -> "Figure":
        """Draw each signal of a record with its fit, above the residual."""
        return plot_overlay(self.measured[record], self.predicted[record])

    def _details(self) -> Iterator[str]:
        for signal, rms in self.rms.items():
            yield f"{signal}: RMS residual {rms:.3g}, held out {self.held_out[signal]:.3g}"
        yield from self.notes
