"""What every law and joint must do. Each group is one model, with a body for each member."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxmbd as mb
from jaxmbd.system.building import system_of
from jaxmbd.system.layout import Motion
from kernel.kernel_tools import assert_native_equals_xla
from test_transforms import no_compilation

HERTZ, BRISTLES = mb.HuntCrossley(1e9, 4.0), mb.LuGre(0.3, 0.2, 0.1, stiffness=2e4, damping=5)
TIMES = np.linspace(0, 1e-3, 5)


class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, slip, normal_force):
        return normal_force * slip * jax.nn.softplus(self.layers(slip[None] ** 2)[0])


def bore(normal=HERTZ, friction=None, **options):
    return lambda body: mb.ClearanceRevolute(
        "ground", body, 0.01, 1e-4, normal, friction, **options
    )


def limits(kind, **options):
    return lambda body: kind("ground", body, normal=HERTZ, **options)


GROUPS = {
    "normal laws": [
        bore(mb.Hertz(1e9)),
        bore(mb.HuntCrossley(1e9, 40.0)),  # so much damping that the force is clipped
        bore(mb.KelvinVoigt(1e7, 900)),
        bore(mb.PowerLaw(1e9, 1e7, 1.5, 1.0)),
        bore(mb.AdamsImpact(1e9, 1.5, 900, 1e-5)),
        bore(mb.CylinderInBore(0.02, 1e9, 2.0)),
        bore(mb.LankaraniNikravesh(1e9, 0.8)),
        bore(mb.Flores(1e9, 0.5)),
        bore(mb.Restitution(1e9, 0.3)),
    ],
    "friction laws and films": [
        bore(friction=mb.Coulomb(0.2, 0.02)),
        bore(friction=mb.Stribeck(0.3, 0.2, 0.1, 0.1, 0.02)),
        bore(friction=mb.Dahl(0.2, 2e4)),
        bore(friction=BRISTLES, smoothing_width=3e-6),
        bore(friction=mb.ElastoPlastic(0.3, 0.2, 0.1, stiffness=2e4, damping=5)),
        bore(friction=Network(eqx.nn.MLP(1, 1, 3, 1, jnp.tanh, key=jax.random.key(0)))),
        bore(film=mb.ShortFilm(0.001, 0.01, 1e-5)),
        bore(film=mb.LongFilm(1e-4, 0.01, 1e-5)),
    ],
    "joints": [
        lambda body: mb.ClearanceSpherical("ground", body, 0.01, 1e-4, HERTZ, BRISTLES),
        lambda body: mb.ClearancePrismatic("ground", body, 0.04, 0.02, 5e-5, HERTZ, BRISTLES),
        lambda body: mb.PlaneContact("ground.low", body, HERTZ, BRISTLES, radius=0.01, up=UP),
        limits(mb.EndStops, lower=-1e-4, upper=1e-4),
        limits(mb.AngularStops, lower=-1e-3, upper=2e-3, radius=0.02),
        limits(mb.Backlash, angle=4e-3, radius=0.02),
        lambda body: mb.Revolute("ground.low", f"{body}.low", friction=BRISTLES, radius=0.005),
        lambda body: mb.Prismatic("ground", body, friction=BRISTLES),
        lambda body: mb.Bushing("ground", body, 1e5, 10, 20, 0.01),
        lambda body: mb.Spring("ground.low", body, 1e5, 0.01, 10),
    ],
    "spatial joints": [
        lambda body: mb.ClearanceSpherical("ground", body, 0.01, 1e-4, HERTZ, BRISTLES),
        lambda body: mb.ClearanceCylindrical(
            "ground",
            body,
            0.01,
            1e-4,
            HERTZ,
            mb.Coulomb(0.2, 0.02),
            length=0.03,
            axial_clearance=4e-5,
        ),
    ],
}
UP = np.array([0.0, 1.0])
groups = pytest.mark.parametrize("group", GROUPS)


@functools.cache
def model_of(group, space=None, speed=1.0):
    is_spatial = space == "spatial" or group == "spatial joints"
    size, tumble = 2 + is_spatial, speed * (group == "spatial joints")
    low = {"low": mb.Marker(at=(0, -0.01005, 0)[:size])}
    parts = {}
    for i, connect in enumerate(GROUPS[group]):
        joint = connect(f"body{i}")
        if is_spatial and isinstance(joint, mb.PlaneContact):
            joint = eqx.tree_at(lambda joint: joint.up, joint, np.append(UP, 0))
        spin = 0 if isinstance(joint, mb.Prismatic) else 10 * speed
        velocity = np.array([0.4, -0.3 * (spin != 0), 0.2 * tumble])[:size] * speed * (1 + i / 50)
        parts[f"joint{i}"] = joint
        parts[f"body{i}"] = mb.RigidBody(
            mass=0.1,
            inertia=(2e-5, 3e-5, 1e-5) if is_spatial else 1e-5,
            velocity=None if isinstance(joint, mb.Revolute) else velocity,
            angular_velocity=(3 * tumble, -2 * tumble, spin) if is_spatial else spin,
            markers=low,
        )
    build = mb.Model.spatial if is_spatial else mb.Model.planar
    return build(gravity=speed * np.array([3, -9.81, 0])[:size], ground=low, **parts)


def ends(model, tolerance=1e-10):
    """One number for each body, from where it ends up."""
    run = mb.simulate(model, TIMES, tolerance=tolerance)
    assert run.stats.backend == "native"
    velocity = run.final._motion.velocity.reshape(len(model.bodies), -1)
    return velocity @ np.where(model["body0"].is_angular(model.space), 0.01, 1.0)


def varied(model, seed):
    """The model as a function of one number, which scales its joints' numbers unevenly."""
    flat, rebuild = ravel_pytree(dict(model.connections))
    direction = np.random.default_rng(seed).uniform(0.2, 1, len(flat))
    return lambda shift: model.replace(rebuild(flat * (1 + shift * direction)))


@groups
def test_both_derivative_modes_match_differences_and_new_numbers_do_not_recompile(group):
    model_at = varied(model_of(group), 0)
    measure = jax.jit(lambda shift: ends(model_at(shift)))
    ahead = measure(1e-4)
    with no_compilation():
        behind = measure(-1e-4)
    differences = (ahead - behind) / 2e-4
    assert np.all(np.abs(differences) > 1e-6)
    for mode in (jax.jacfwd, jax.jacrev):
        np.testing.assert_allclose(mode(measure)(0.0), differences, rtol=5e-3, atol=1e-4)

    # At rest, through the same compiled programs.
    resting = varied(model_of(group, speed=0.0), 0)
    assert np.isfinite(jax.jacrev(lambda shift: ends(resting(shift)))(0.0)).all()


@groups
def test_energy_balance_closes_and_no_law_gives_energy_back(group):
    energy = mb.simulate(model_of(group), TIMES, tolerance=1e-10).energy
    assert np.abs(energy.numerical_loss).max() < 1e-6 * energy.kinetic[0]
    assert min(lost[-1] for lost in energy.dissipation.values()) > -1e-7 * energy.kinetic[0]
    assert len(energy.dissipation) == len(GROUPS[group])


def random_motion(system, random):
    """Five states in the plane, about half of them in contact, as a batch."""
    layout, shape = system.layout, (5, len(system.model.bodies), 3)
    return Motion(
        (random.normal(size=shape) * [1e-4, 1e-4, 5e-3]).reshape(5, -1),
        (random.normal(size=shape) * [0.1, 0.1, 10]).reshape(5, -1),
        np.zeros((5, sum(layout.velocities))),
        np.zeros((5, sum(layout.constraints))),
        np.zeros((5, sum(layout.law_states))),
        random.uniform(0.1, 1, (5, sum(layout.latches))),
    )


@groups
def test_native_equals_xla(group):
    model = model_of(group)
    system = system_of(model, jnp.zeros(()))
    motions = mb.simulate(model, TIMES, tolerance=1e-10)._march.samples.motion

    def forces(*motion):
        return jax.jvp(
            lambda motion: system.residuals(motion, 0.0, motion.multipliers)[:4],
            *[(Motion(*motion),)] * 2,
        )

    assert_native_equals_xla(forces, *map(np.asarray, motions), tolerance=1e-7)


@pytest.mark.parametrize("group", [*GROUPS][:3])
def test_planar_equals_spatial(group):
    planar, spatial = (
        system_of(model_of(group, space), jnp.zeros(())) for space in (None, "spatial")
    )
    flat = random_motion(planar, np.random.default_rng(0))

    def lifted(x, y, turn, *rest):
        return np.stack([x, y, 0 * x, *rest], -1).reshape(5, -1)

    (x, y, angle), (vx, vy, spin) = (np.moveaxis(v.reshape(5, -1, 3), -1, 0) for v in flat[:2])
    sizes = [
        sum(getattr(spatial.layout, name)) for name in ("velocities", "constraints", "law_states")
    ]
    solid = Motion(
        lifted(x, y, angle, np.cos(angle / 2), 0 * x, 0 * x, np.sin(angle / 2)),
        lifted(vx, vy, spin, 0 * x, 0 * x, spin),
        *(np.zeros((5, size)) for size in sizes),
        flat.latches,
    )

    @jax.jit
    def forces(system, motions):
        return jax.vmap(lambda motion: system.residuals(motion, 0.0, motion.multipliers).force)(
            motions
        )

    expected = forces(planar, flat).reshape(5, -1, 3)
    assert np.count_nonzero(expected[..., 2]) > 0 or group == "normal laws"
    np.testing.assert_allclose(
        forces(spatial, solid).reshape(5, -1, 6)[..., [0, 1, 5]], expected, rtol=1e-8, atol=1e-9
    )


@pytest.mark.parametrize("law", ["normal", "friction"])
def test_law_in_a_new_joint_gets_the_gradient_of_what_it_closes_over(law):
    def speed(gain):
        stiffness, mu = (gain, 1.0) if law == "normal" else (1.0, gain)
        floor = mb.PlaneContact(
            "ground",
            "ball",
            lambda depth, approach, arrival: 1e6 * stiffness * depth + 0 * arrival,
            lambda slip, load: 0.1 * mu * load * jnp.tanh(slip / 1e-3),
        )
        ball = mb.RigidBody(mass=1, inertia=1, velocity=(5, -1))
        return mb.simulate(mb.Model.planar(ball=ball, floor=floor), [0, 1e-3])["ball.vx"][-1]

    # Friction takes mu times the normal impulse, which is 1 - cos(sqrt(k / m) t).
    expected = -0.1 * np.sin(1) / 2 if law == "normal" else -0.1 * (1 - np.cos(1))
    assert jax.grad(speed)(1.0) == pytest.approx(expected, rel=1e-4)
