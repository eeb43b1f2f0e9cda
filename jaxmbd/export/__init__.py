"""The same physics for other programs: C, Adams, FMI, and the matrices of reduced bodies."""

from jaxmbd.export.adams_solver.folder import adams
from jaxmbd.export.comparison import Comparison, compare
from jaxmbd.export.fmi.archive import fmu
from jaxmbd.export.impact_units import impact_from_si, impact_to_si
from jaxmbd.export.law import c
from jaxmbd.export.matrices.nastran import nastran
from jaxmbd.export.matrices.state_space import lse, state_space

__all__ = [
    "Comparison",
    "adams",
    "c",
    "compare",
    "fmu",
    "impact_from_si",
    "impact_to_si",
    "lse",
    "nastran",
    "state_space",
]
