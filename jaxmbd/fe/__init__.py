"""Finite-element models, and their reduction to the few coordinates of a flexible body."""

from jaxmbd.fe.archive import load, save
from jaxmbd.fe.beams import Profile, beam_frame
from jaxmbd.fe.damping import Damping
from jaxmbd.fe.interfaces import Interface
from jaxmbd.fe.mesh import Mesh
from jaxmbd.fe.readers.abaqus import read_abaqus, read_calculix
from jaxmbd.fe.readers.ansys import read_ansys
from jaxmbd.fe.readers.meshes import read_mesh
from jaxmbd.fe.readers.nastran import read_nastran
from jaxmbd.fe.reduced import ReducedModel
from jaxmbd.fe.reduction import craig_bampton, normal_modes, superelement
from jaxmbd.fe.solids import solid
from jaxmbd.fe.structure import Structure
from jaxmbd.fe.truncation import Criteria

__all__ = [
    "Criteria",
    "Damping",
    "Interface",
    "Mesh",
    "Profile",
    "ReducedModel",
    "Structure",
    "beam_frame",
    "craig_bampton",
    "load",
    "normal_modes",
    "read_abaqus",
    "read_ansys",
    "read_calculix",
    "read_mesh",
    "read_nastran",
    "save",
    "solid",
    "superelement",
]
