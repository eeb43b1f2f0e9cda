"""The same physics for other programs: C, Adams, FMI, and the matrices of reduced bodies."""

from jaxmbd.export.adams_solver.folder import adams
from jaxmbd.export.comparison import Comparison, compare
from jaxmbd.export.fmi.archive import fmu
from jaxmbd.export.impact_units import impact_from_si, impact_to_si
from jaxmbd.export.law import c

__all__ = ["Comparison", "adams", "c", "compare", "fmu", "impact_from_si", "impact_to_si"]
