"""A differentiable multibody simulator for mechanisms with play and friction in their joints."""

import jax

from jaxmbd import mechanisms
from jaxmbd.core.errors import ModelError, SimulationError
from jaxmbd.core.protocols import Marker
from jaxmbd.laws.friction import FrictionLaw, LuGre
from jaxmbd.laws.normal import HuntCrossley, NormalLaw, PowerLaw
from jaxmbd.parts.clearance import ClearanceRevolute
from jaxmbd.parts.drives import Force, Motor
from jaxmbd.parts.joints import Prismatic, Revolute, Weld
from jaxmbd.parts.rigid import Bar, RigidBody
from jaxmbd.solve.methods import HHT, GeneralisedAlpha, Newmark
from jaxmbd.solve.run import Run
from jaxmbd.solve.simulate import simulate
from jaxmbd.solve.status import Status
from jaxmbd.system.model import Model
from jaxmbd.view.plot import plot

# In float32, a position of 0.17 m is rounded to 1 % of a typical penetration.
jax.config.update("jax_enable_x64", True)

__all__ = [
    "HHT",
    "Bar",
    "ClearanceRevolute",
    "Force",
    "FrictionLaw",
    "GeneralisedAlpha",
    "HuntCrossley",
    "LuGre",
    "Marker",
    "Model",
    "ModelError",
    "Motor",
    "Newmark",
    "NormalLaw",
    "PowerLaw",
    "Prismatic",
    "Revolute",
    "RigidBody",
    "Run",
    "SimulationError",
    "Status",
    "Weld",
    "mechanisms",
    "plot",
    "simulate",
]
