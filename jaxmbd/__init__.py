"""A differentiable multibody simulator for mechanisms with play and friction in their joints."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

import jax

from jaxmbd import fe, mechanisms, reference
from jaxmbd.core.errors import ModelError, SimulationError
from jaxmbd.core.protocols import Marker
from jaxmbd.core.vectors import length as norm
from jaxmbd.files.measurements import MeasurementError, read_measurements
from jaxmbd.files.saving import load, save
from jaxmbd.laws.films import LongFilm, ShortFilm
from jaxmbd.laws.friction import Coulomb, Dahl, ElastoPlastic, FrictionLaw, LuGre, Stribeck
from jaxmbd.laws.materials import Material, contact_modulus, pin_stiffness, sphere_stiffness
from jaxmbd.laws.normal import (
    AdamsImpact,
    CylinderInBore,
    Flores,
    Hertz,
    HuntCrossley,
    KelvinVoigt,
    LankaraniNikravesh,
    NormalLaw,
    PowerLaw,
    Restitution,
)
from jaxmbd.laws.sections import Circle, Rectangle
from jaxmbd.laws.time_signals import Ramp, Sine, Table
from jaxmbd.parts.clearance import (
    ClearanceCylindrical,
    ClearancePrismatic,
    ClearanceRevolute,
    ClearanceSpherical,
)
from jaxmbd.parts.drives import Actuator, Motor
from jaxmbd.parts.flexible import FlexibleBody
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
from jaxmbd.parts.rod import Rod, RodMarker
from jaxmbd.parts.springs import Bushing, Damper, Spring, TorsionSpring
from jaxmbd.parts.stops import AngularStops, Backlash, EndStops, PlaneContact
from jaxmbd.solve.bdf import BDF
from jaxmbd.solve.equilibrium import equilibrium
from jaxmbd.solve.modes import modes
from jaxmbd.solve.newmark import HHT, GeneralisedAlpha, Newmark
from jaxmbd.solve.run import Run
from jaxmbd.solve.settings import Baumgarte
from jaxmbd.solve.simulate import simulate
from jaxmbd.solve.state import State
from jaxmbd.solve.status import Status
from jaxmbd.study.dynamics.journal import journal_orbit
from jaxmbd.study.dynamics.lyapunov import lyapunov
from jaxmbd.study.dynamics.periodic import periodic_orbit
from jaxmbd.study.dynamics.sections import bifurcation, poincare
from jaxmbd.study.dynamics.sensitivity import sensitivity
from jaxmbd.study.dynamics.spectrum import order_spectrum
from jaxmbd.study.fitting.estimates import Estimates
from jaxmbd.study.fitting.fit import fit, identifiability
from jaxmbd.study.fitting.records import Record
from jaxmbd.study.fitting.result import Fit
from jaxmbd.study.fitting.sensor import Sensor
from jaxmbd.study.sweeping.cases import samples
from jaxmbd.study.sweeping.store import load_sweep
from jaxmbd.study.sweeping.sweep import sweep
from jaxmbd.study.turns import Turns
from jaxmbd.study.validation import validate_reduction
from jaxmbd.study.wear import wear
from jaxmbd.system.model import Model
from jaxmbd.view.plot import plot
from jaxmbd.view.recovery import recover

# In float32, a position of 0.17 m is rounded to 1 % of a typical penetration.
jax.config.update("jax_enable_x64", True)

if TYPE_CHECKING:
    from jaxmbd import export
else:

    def __getattr__(name: str) -> ModuleType:
        if name != "export":  # it is imported when first used
            raise AttributeError(f"module 'jaxmbd' has no attribute {name!r}")
        return importlib.import_module("jaxmbd.export")


__all__ = [
    "BDF",
    "HHT",
    "Actuator",
    "AdamsImpact",
    "AngularStops",
    "Backlash",
    "Bar",
    "Baumgarte",
    "Bushing",
    "Circle",
    "ClearanceCylindrical",
    "ClearancePrismatic",
    "ClearanceRevolute",
    "ClearanceSpherical",
    "Coulomb",
    "CylinderInBore",
    "Cylindrical",
    "Dahl",
    "Damper",
    "Distance",
    "ElastoPlastic",
    "EndStops",
    "Estimates",
    "Fit",
    "FlexibleBody",
    "Flores",
    "Force",
    "FrictionLaw",
    "GeneralisedAlpha",
    "Hertz",
    "HuntCrossley",
    "KelvinVoigt",
    "LankaraniNikravesh",
    "LongFilm",
    "LuGre",
    "Marker",
    "Material",
    "MeasurementError",
    "Model",
    "ModelError",
    "Motor",
    "Newmark",
    "NormalLaw",
    "PlaneContact",
    "PowerLaw",
    "Prismatic",
    "Ramp",
    "Record",
    "Rectangle",
    "Restitution",
    "Revolute",
    "RigidBody",
    "Rod",
    "RodMarker",
    "Run",
    "Sensor",
    "ShortFilm",
    "SimulationError",
    "Sine",
    "Spherical",
    "Spring",
    "State",
    "Status",
    "Stribeck",
    "Table",
    "Torque",
    "TorsionSpring",
    "Turns",
    "Universal",
    "Weld",
    "bifurcation",
    "contact_modulus",
    "equilibrium",
    "export",
    "fe",
    "fit",
    "identifiability",
    "journal_orbit",
    "load",
    "load_sweep",
    "lyapunov",
    "mechanisms",
    "modes",
    "norm",
    "order_spectrum",
    "periodic_orbit",
    "pin_stiffness",
    "plot",
    "poincare",
    "read_measurements",
    "recover",
    "reference",
    "samples",
    "save",
    "sensitivity",
    "simulate",
    "sphere_stiffness",
    "sweep",
    "validate_reduction",
    "wear",
]
