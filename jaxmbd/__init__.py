"""A differentiable multibody simulator for mechanisms with play and friction in their joints."""

import jax

from jaxmbd import mechanisms
from jaxmbd.core.errors import ModelError, SimulationError
from jaxmbd.core.protocols import Marker
from jaxmbd.laws.friction import FrictionLaw, LuGre
from jaxmbd.laws.normal import HuntCrossley, NormalLaw, PowerLaw
from jaxmbd.laws.time_signals import Ramp, Sine, Table
from jaxmbd.parts.clearance import ClearanceRevolute
from jaxmbd.parts.drives import Actuator, Motor
from jaxmbd.parts.joints import (
    Cylindrical,
    Distance,
    Prismatic,
    Revolute,
    Spherical,
    Universal,
    Weld,
)
from jaxmbd.parts.loads import Force, Torque
from jaxmbd.parts.rigid import Bar, RigidBody
from jaxmbd.parts.springs import Bushing, Damper, Spring, TorsionSpring
from jaxmbd.solve.bdf import BDF
from jaxmbd.solve.equilibrium import equilibrium
from jaxmbd.solve.modes import modes
from jaxmbd.solve.newmark import HHT, GeneralisedAlpha, Newmark
from jaxmbd.solve.run import Run
from jaxmbd.solve.settings import Baumgarte
from jaxmbd.solve.simulate import simulate
from jaxmbd.solve.state import State
from jaxmbd.solve.status import Status
from jaxmbd.system.model import Model
from jaxmbd.view.plot import plot

# In float32, a position of 0.17 m is rounded to 1 % of a typical penetration.
jax.config.update("jax_enable_x64", True)

__all__ = [
    "BDF",
    "HHT",
    "Actuator",
    "Bar",
    "Baumgarte",
    "Bushing",
    "ClearanceRevolute",
    "Cylindrical",
    "Damper",
    "Distance",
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
    "Ramp",
    "Revolute",
    "RigidBody",
    "Run",
    "SimulationError",
    "Sine",
    "Spherical",
    "Spring",
    "State",
    "Status",
    "Table",
    "Torque",
    "TorsionSpring",
    "Universal",
    "Weld",
    "equilibrium",
    "mechanisms",
    "modes",
    "plot",
    "simulate",
]
