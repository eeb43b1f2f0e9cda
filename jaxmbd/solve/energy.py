"""Where the energy of a run came from, and where it went."""

import equinox as eqx
import jax

from jaxmbd.core.frames import Twist, power
from jaxmbd.core.vectors import Array, join
from jaxmbd.solve.request import Request, plan
from jaxmbd.system.equations import Motion, System


class Energy(eqx.Module):
    """Joules, with one value for each output time.

    Attributes:
        kinetic: Of all the bodies.
        potential: Of gravity, springs and contacts.
        work: Done on the mechanism since the start, by each drive and load.
        dissipation: Since the start, in each damper, spring and contact.
        numerical_loss: What the others leave unexplained. It is negative if energy was created.
    """

    kinetic: Array
    potential: Array
    work: dict[str, Array]
    dissipation: dict[str, Array]
    numerical_loss: Array


def energy_of(request: Request) -> Energy:
    """Repeats the run with the powers integrated along it, so that no other run pays for them."""
    return _balance(request, *plan(request, False, _powers).course.run().samples)


def _stored(system: System, position: Array, law_states: Array) -> Array:
    offsets, states = (
        system.offsets(position),
        system.by_connection(law_states, system.layout.law_states),
    )
    connections = system.model.connections.items()
    return join([part.stored_energy(offsets[name], states[name]) for name, part in connections])


def _powers(system: System, motion: Motion, time: Array) -> Array:
    """What each connection gives to the bodies and to its own store."""
    position, velocity, *_ = motion
    (twists, _), _ = system.kinematics(position, velocity, time)
    responses = system.respond(motion, time)
    imposed = system.imposed_speeds(position, time)
    driving = system.by_connection(-motion.multipliers * imposed, system.layout.constraints)
    delivered = [
        power(Twist(responses[n].force, responses[n].torque), twists[n]) + own.sum()
        for n, own in driving.items()
    ]
    storing = system.moving(lambda at: _stored(system, at, motion.law_states), position, velocity)[
        1
    ]
    return join(delivered) + storing


@jax.jit
def _balance(request: Request, motion: Motion, integrals: Array) -> Energy:
    system = request.system()

    def energies(motion: Motion) -> tuple[Array, Array]:
        elastic = _stored(system, motion.position, motion.law_states).sum()
        return system.kinetic_energy(motion), system.potential_energy(motion.position) + elastic

    kinetic, potential = jax.vmap(energies)(motion)
    given = dict(zip(system.model.connections, integrals.T, strict=True))
    parts = system.model.connections.items()
    work = {name: given[name] for name, part in parts if part.is_source}
    dissipation = {name: -given[name] for name, part in parts if part.dissipates}
    gained = (kinetic - kinetic[0]) + (potential - potential[0])
    return Energy(kinetic, potential, work, dissipation, integrals.sum(axis=1) - gained)
