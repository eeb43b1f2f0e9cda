"""Where the energy of a run came from, and where it went."""

import equinox as eqx
import jax

from jaxmbd.core.frames import Twist, power
from jaxmbd.core.printing import fields_table
from jaxmbd.core.vectors import Array
from jaxmbd.solve.request import Request, plan
from jaxmbd.system.cutting import Role
from jaxmbd.system.equations import System
from jaxmbd.system.layout import LAW_STATES, MOTION, PARTS, POSITIONS, SHARED, Motion
from jaxmbd.system.patches import summed


class Energy(eqx.Module):
    """Joules, with one value for each output time.

    Attributes:
        kinetic: Of all the bodies.
        potential: Of gravity, springs, contacts and strain.
        work: Done on the mechanism since the start, by each drive and load.
        dissipation: Since the start, in each damper, spring, contact and damped body.
        numerical_loss: What the others leave unexplained. It is negative if energy was created.
    """

    kinetic: Array
    potential: Array
    work: dict[str, Array]
    dissipation: dict[str, Array]
    numerical_loss: Array

    __repr__ = fields_table


def energy_of(request: Request) -> Energy:
    """Repeats the run with the powers integrated along it, so that no other run pays for them."""
    return _balance(request, *plan(request, False, _powers).course.run().samples)


@summed(POSITIONS, LAW_STATES, to=PARTS, over=Role.JOINT)
def _stored(system: System, position: Array, law_states: Array) -> Array:
    offsets = system.offsets(position)
    states = system.by_connection(law_states, system.layout.law_states)
    connections = system.model.connections.items()
    return system.by_part({n: part.stored_energy(offsets[n], states[n]) for n, part in connections})


@summed(MOTION, SHARED, to=PARTS)
def _powers(system: System, motion: Motion, time: Array) -> Array:
    """What each part gives to the bodies and to its own store."""
    position, velocity, *_ = motion
    (twists, _), _ = system.kinematics(position, velocity, time)
    responses = system.respond(motion, time)
    imposed = system.imposed_speeds(position, time)
    driving = system.by_connection(-motion.multipliers * imposed, system.layout.constraints)
    delivered = {
        n: power(Twist(responses[n].force, responses[n].torque), twists[n]) + own.sum()
        for n, own in driving.items()
    }
    damped = dict(zip(system.model.bodies, -system.damping_powers(position, velocity), strict=True))
    _, storing = system.moving(
        lambda at: _stored(system, at, motion.law_states), position, velocity
    )
    return system.by_part(delivered | damped) + storing


@jax.jit
def _balance(request: Request, motion: Motion, integrals: Array) -> Energy:
    system = request.system()

    def energies(motion: Motion) -> tuple[Array, Array]:
        elastic = _stored(system, motion.position, motion.law_states).sum()
        return system.kinetic_energy(motion), system.potential_energy(motion.position) + elastic

    kinetic, potential = jax.vmap(energies)(motion)
    parts = system.model.outlines
    work = {
        n: integrals[:, i] for i, n in enumerate(parts) if getattr(parts[n], "is_source", False)
    }
    dissipation = {n: -integrals[:, i] for i, n in enumerate(parts) if parts[n].dissipates}
    gained = (kinetic - kinetic[0]) + (potential - potential[0])
    return Energy(kinetic, potential, work, dissipation, integrals.sum(axis=1) - gained)
