"""The same physics for other programs: C, Adams, FMI, and the matrices of reduced bodies."""

from jaxmbd.export.fmi.archive import fmu
from jaxmbd.export.law import c

__all__ = ["c", "fmu"]
