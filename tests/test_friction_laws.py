"""Friction laws, in ideal joints and on a plane."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmbd as mb
from models import GRAVITY, ideal_slider_crank

LAWS = [
    mb.Coulomb(0.3),
    mb.Stribeck(0.4, 0.3),
    mb.Dahl(0.3),
    mb.LuGre(0.4, 0.3),
    mb.ElastoPlastic(0.4, 0.3),
]


def block(friction, velocity=0.0, normal_force=None, **parts):
    """1 kg on a level rail."""
    return mb.Model.planar(
        gravity=(0, -GRAVITY),
        block=mb.RigidBody(mass=1.0, inertia=1.0, velocity=(velocity, 0)),
        rail=mb.Prismatic("ground", "block", friction=friction, normal_force=normal_force),
        **parts,
    )


def test_lugre_stick_slip_of_canudas_de_wit():
    """The state at 25 s in Exudyn's lugreFrictionODE1 example, which LSODA confirms."""
    law = mb.LuGre(1.5, 1.0, stribeck_speed=0.001, stiffness=1e5, damping=1e5**0.5, viscous=0.4)
    pull = mb.Force("block", lambda t, at, velocity: (2 * (0.1 * t - at[0]), 0))
    for tolerance, share in ((None, 1e-4), (1e-10, 2e-7)):
        run = mb.simulate(block(law, normal_force=1.0, pull=pull), [0, 25], tolerance=tolerance)
        assert run["block.x"][-1] == pytest.approx(1.9088392, rel=share)
        assert run["block.vx"][-1] == pytest.approx(9.424155e-6, rel=10 * share)


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_block_slides_to_rest_under_its_own_weight_with_no_spike_at_the_start(law):
    run = mb.simulate(block(law, velocity=2.0), np.linspace(0, 1, 11))
    np.testing.assert_allclose(run["rail.friction_force"][:6], -0.3 * GRAVITY, rtol=1e-5)
    assert run["block.x"][-1] == pytest.approx(2**2 / (2 * 0.3 * GRAVITY), rel=1e-4)


def drift(law):
    """Metres a second, at half of the static level with a vibration of a fifth of it at 20 Hz."""
    level = GRAVITY * getattr(law, "mu_static", 0.3)
    push = mb.Force("block", mb.Ramp((0, 0), (level / 2, 0), 0.2, smooth=True))
    shake = mb.Force("block", mb.Sine((level / 5, 0), 20))
    x = mb.simulate(block(law, push=push, shake=shake), [0, 1, 3])["block.x"]
    return float(x[2] - x[1]) / 2


def test_only_the_elasto_plastic_law_holds_a_vibrating_block_still():
    """The manual's table of drifts. Coulomb's is the mean of slip_speed atanh(load / level)."""
    found = dict(
        zip(
            ("Coulomb", "Stribeck", "Dahl", "LuGre", "ElastoPlastic"), map(drift, LAWS), strict=True
        )
    )
    creep = np.arctanh(0.5 + 0.2 * np.sin(np.linspace(0, 2 * np.pi, 100, endpoint=False))).mean()
    assert found["Coulomb"] == pytest.approx(1e-3 * creep, rel=1e-2)
    assert found["Stribeck"] == pytest.approx(1e-4 * creep, rel=1e-2)
    assert 1e-5 < found["Dahl"] < 1e-4
    assert 1e-5 < found["LuGre"] < 1e-4
    assert abs(found["ElastoPlastic"]) < 1e-10


def test_bearing_friction_follows_the_reaction_that_it_changes():
    """An unbalanced rotor, whose bearing load has the centrifugal force and the weight in it."""

    def torque(mu):
        model = mb.Model.planar(
            gravity=(0, -GRAVITY),
            rotor=mb.Bar(length=0.2, mass=3.0),
            bearing=mb.Revolute("ground", "rotor.start", friction=mb.LuGre(1.0, mu), radius=0.02),
            motor=mb.Motor("ground", "rotor.start", speed=20.0),
        )
        return mb.simulate(model, times)["motor.torque"]

    times = np.linspace(0, 0.4, 21)
    load = 3 * np.abs(0.1 * 20**2 * np.exp(20j * times) - 1j * GRAVITY)
    expected = 3 * GRAVITY * 0.1 * np.cos(20 * times) + 0.2 * 0.02 * load
    np.testing.assert_allclose(torque(0.2), expected, atol=1e-4)
    np.testing.assert_allclose(jax.jacrev(torque)(0.2), 0.02 * load, rtol=1e-4)


def test_friction_that_presses_a_ram_harder_into_its_guide():
    """A strut at 30 degrees pushes a block at constant speed: F (cos - mu sin) = mu m g."""
    model = block(
        mb.Coulomb(0.6),
        velocity=1.0,
        ground={"roof": mb.Marker(at=(0, 0.5))},
        pusher=mb.RigidBody(mass=1.0, inertia=1.0, at=(-(0.75**0.5), 0.5)),
        track=mb.Prismatic("ground.roof", "pusher"),
        drive=mb.Actuator("ground.roof", "pusher", speed=1.0),
        strut=mb.Distance("pusher", "block", 1.0),
    )
    expected = 0.6 * GRAVITY / (0.75**0.5 - 0.6 * 0.5)
    for step in (None, 0.01):
        np.testing.assert_allclose(
            mb.simulate(model, [0, 0.1, 1], step=step)["strut.tension"], -expected, rtol=1e-6
        )


class Tanh(eqx.Module):
    mu: float

    def __call__(self, slip, normal_force):
        return self.mu * normal_force * jnp.tanh(slip / 1e-3)


@pytest.mark.parametrize("law", [Tanh(0.3), LAWS[4]], ids=["a user's", "ElastoPlastic"])
def test_ball_that_skids_across_a_plane_rolls_on_at_five_sevenths_of_its_speed(law):
    sag = (GRAVITY / 1e9) ** (2 / 3)
    model = mb.Model.spatial(
        gravity=(0, 0, -GRAVITY),
        ball=mb.RigidBody(
            mass=1, inertia=[0.4 * 0.1**2] * 3, at=(0, 0, 0.1 - sag), velocity=(0.6, 0.8, 0)
        ),
        floor=mb.PlaneContact("ground", "ball", mb.HuntCrossley(1e9, 5), law, radius=0.1),
    )
    run = mb.simulate(model, [0, 0.05, 0.5])
    speeds = np.array([1, 1 - 0.05 * 0.3 * GRAVITY, 5 / 7])
    np.testing.assert_allclose(
        [run["ball.vx"], run["ball.vy"]], np.outer([0.6, 0.8], speeds), rtol=2e-4
    )
    assert run["floor.friction_force"][1] == pytest.approx(0.3 * GRAVITY, rel=1e-4)


class Forgetful(mb.FrictionLaw):
    def __call__(self, slip, normal_force, state):
        return slip, jnp.zeros(2)

    def state_scales(self):
        return jnp.ones(1)


@pytest.mark.parametrize(
    ("friction", "message"),
    [
        (
            mb.Stribeck(0.1, 0.2),
            r"rail\.friction\.mu_kinetic is 0\.2, but it must be at most mu_static",
        ),
        (mb.ElastoPlastic(0.2, 0.1, elastic_limit=1), r"rail\.friction\.elastic_limit is 1"),
        (lambda slip, load: jnp.ones(2), r"result of rail\.friction must be one number"),
        (Forgetful(), r"rail: the friction law's state rate has shape \(2,\)"),
        (mb.Hertz(1e9), "rail: friction must be a law, such as LuGre"),
    ],
)
def test_bad_law_is_refused_by_name(friction, message):
    with pytest.raises(mb.ModelError, match=message):
        mb.simulate(block(friction), [0, 1])


def test_hinge_friction_needs_a_radius():
    with pytest.raises(mb.ModelError, match="main: friction in a hinge needs the radius"):
        mb.mechanisms.slider_crank(main=mb.Revolute("ground", "crank.start", friction=LAWS[0]))


def test_reversals_of_slip_are_resolved_where_a_motor_prescribes_the_motion():
    def impulse(speed):
        guide = mb.Prismatic("ground", "slider", friction=mb.Coulomb(0.2), normal_force=100)
        run = mb.simulate(ideal_slider_crank(speed=speed, guide=guide), [0, 0.23])
        return run.integral(lambda signal: signal("guide.friction_force"))[-1]

    # It is 20 N one way for three half turns, and the other way for the rest of the time.
    value, slope = jax.value_and_grad(impulse)(70.0)
    assert value == pytest.approx(20 * (2 * 3 * np.pi / 70 - 0.23), rel=1e-4)
    assert slope == pytest.approx(-20 * 2 * 3 * np.pi / 70**2, rel=0.05)


def test_friction_that_depends_on_a_shared_reaction_is_refused():
    model = mb.Model.spatial(
        ground={"far": mb.Marker(at=(0, 0, 1))},
        shaft=mb.RigidBody(mass=10, inertia=(1, 1, 1), markers={"far": mb.Marker(at=(0, 0, 1))}),
        near=mb.Revolute("ground", "shaft"),
        far=mb.Revolute("ground.far", "shaft.far", friction=LAWS[0], radius=0.01),
    )
    with pytest.raises(mb.ModelError, match="friction in far depends on its reaction"):
        mb.simulate(model, [0, 1])
