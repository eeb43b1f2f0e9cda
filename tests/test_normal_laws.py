"""Normal laws, against the literature's tables and independent solutions."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxmbd as mb
from models import STEEL, ball_in_bore

METAL = mb.Material(207e9, 0.3)
# For 0.9, 0.7, 0.5 and 0.3 asked, from the closed form of a free impact.
OBTAINED = {
    mb.LankaraniNikravesh: [0.9132, 0.7960, 0.7252, 0.6842],
    mb.Flores: [0.8939, 0.6832, 0.4704, 0.2562],
    mb.Restitution: [0.9, 0.7, 0.5, 0.3],
}


def rebound(law, speed, **options):
    """The share of its speed that a ball keeps."""
    run = mb.simulate(ball_in_bore(law, speed=speed), [0, 1.5e-4 / speed + 1.5e-4], **options)
    return -run["ball.vx"][-1] / speed


@pytest.mark.parametrize("law", OBTAINED, ids=lambda law: law.__name__)
def test_restitution_table_at_three_speeds(law):
    asked, speeds = np.meshgrid([0.9, 0.7, 0.5, 0.3], [0.01, 0.1, 0.5])
    found = jax.vmap(lambda e, v: rebound(law(STEEL, e), v))(asked.ravel(), speeds.ravel())
    np.testing.assert_allclose(found, np.tile(OBTAINED[law], 3), atol=1e-4)


def test_restitution_is_exact_from_almost_none_to_all_and_has_a_slope_of_one():
    asked = np.array([0.05, 0.1, 0.6, 0.98, 0.999, 1.0])
    found, slopes = jax.vmap(jax.value_and_grad(lambda e: rebound(mb.Restitution(STEEL, e), 0.02)))(
        asked
    )
    np.testing.assert_allclose(found, asked, rtol=1e-4)
    np.testing.assert_allclose(slopes, 1, rtol=1e-2)


@pytest.mark.parametrize("step", [None, 2e-7])
def test_impact_speed_has_its_derivative_and_survives_a_restart_in_contact(step):
    def parting_speed(clearance, split=False):
        model = ball_in_bore(mb.Restitution(STEEL, 0.5), speed=0, gravity=(2000, 0))
        model, start = model.replace({"wall.radial_clearance": clearance}), None
        if split:
            start = mb.simulate(model, [0, 3.5e-4], step=step).final
            assert start["wall.penetration"] > 1e-5
        return mb.simulate(model, [3.5e-4 * split, 4.5e-4], step=step, start=start)["ball.vx"][-1]

    def by_scipy(clearance):
        arrival = np.sqrt(2 * 2000 * clearance)

        def rates(t, y):
            force = STEEL * max(y[0], 0) ** 1.5 * max(1 + 1.43275 * y[1] / arrival, 0)
            return y[1], 2000 - force / 0.14

        return solve_ivp(rates, (arrival / 2000, 4.5e-4), [0, arrival], rtol=1e-11, atol=1e-15).y[
            1, -1
        ]

    value, slope = jax.value_and_grad(parting_speed)(1e-4)
    assert value == pytest.approx(by_scipy(1e-4), rel=2e-4)
    assert slope == pytest.approx((by_scipy(1.01e-4) - by_scipy(0.99e-4)) / 2e-6, rel=5e-3)
    assert parting_speed(1e-4, split=True) == pytest.approx(float(value), rel=1e-5)


def classic(clearance, turns, **options):
    """The slider-crank of Flores, with the crank's centre of mass on its pivot."""
    law = mb.LankaraniNikravesh(mb.sphere_stiffness(0.01, clearance, METAL), 0.9)
    model = mb.mechanisms.slider_crank(
        speed=5000 * np.pi / 30, radial_clearance=clearance, normal=law, friction=None
    ).replace({"crank.centre_of_mass": (0, 0)})
    return mb.simulate(model, 0.012 * np.array(turns), peaks="slider.ax", **options)


@pytest.mark.parametrize(
    ("clearance", "expected"),
    [
        (5e-4, [6.610198e10, 2.272849e-4, 4.385827, 5.34359e-5, 45870, 77.95e-6, 327333]),
        (2e-5, [3.387568e11, 4.538785e-5, 0.881182, 4.10346e-5, 15831, 12.886e-6, 113072]),
    ],
)
def test_first_impact_of_the_classic_slider_crank(clearance, expected):
    """From SciPy with event location, checked in Exudyn."""
    run = classic(clearance, [0, 0.03])
    first = run.impacts("wristpin")[0]
    found = [run.model["wristpin.normal.stiffness"], first.time, first.speed, first.duration]
    found += [
        run.peak(name) for name in ("wristpin.normal_force", "wristpin.penetration", "slider.ax")
    ]
    np.testing.assert_allclose(found, expected, rtol=3e-4)


def test_later_turns_of_the_classic_slider_crank():
    loose = classic(5e-4, [0, 1], tolerance=1e-9)  # it is chaotic
    assert loose["slider.x"][-1] == pytest.approx(0.1705055, abs=2e-7)
    assert loose.peak("motor.torque") == pytest.approx(1103, rel=1e-3)
    tight = classic(2e-5, [1, 2], start=classic(2e-5, [0, 1]).final)
    assert tight["slider.x"][-1] == pytest.approx(0.170023766, abs=1e-8)
    assert tight.peak("slider.ax") == pytest.approx(20867, rel=2e-3)
    assert tight.peak("motor.torque") == pytest.approx(161.35, rel=2e-3)


def impact_function(depth, speed):
    share = min(depth / 1e-5, 1)
    return 4e13 * depth**2.2 + 900 * share**2 * (3 - 2 * share) * speed


def conforming(depth, speed):
    return np.pi / 2 * 0.02 * 1e11 * depth * np.sqrt(depth / (2 * (1e-4 + depth))) * (1 + speed)


@pytest.mark.parametrize(
    ("law", "force"),
    [
        (mb.Hertz(STEEL), lambda depth, speed: STEEL * depth**1.5),
        (mb.KelvinVoigt(1e8, 2000), lambda depth, speed: 1e8 * depth + 2000 * speed),
        (mb.AdamsImpact(4e13, 2.2, 900, 1e-5), impact_function),
        (mb.CylinderInBore(0.02, 1e11, dissipation=1), conforming),
    ],
    ids=lambda law: type(law).__name__,
)
def test_law_bounces_as_its_formula_does_in_scipy(law, force):
    def rates(t, y):
        return y[1], -max(force(y[0], y[1]), 0) / 0.14 if y[0] > 0 else 0

    expected = solve_ivp(rates, (1e-4, 3e-4), [1e-20, 1], rtol=1e-11, atol=1e-15).y[1, -1]
    assert -rebound(law, 1.0) == pytest.approx(expected, rel=1e-4)


def test_stiffness_from_materials():
    modulus = 1 / (0.91 / 207e9 + (1 - 0.34**2) / 100e9)
    assert mb.contact_modulus(METAL, mb.Material(100e9, 0.34)) == pytest.approx(modulus)
    stiffness = mb.pin_stiffness(0.02, 1e-4, mb.Material(2e11, 0))
    assert stiffness * 1e-8**1.5 == pytest.approx(conforming(1e-8, 0), rel=1e-4)
    slope = jax.grad(lambda clearance: mb.pin_stiffness(0.02, clearance, mb.Material(2e11, 0)))(
        1e-4
    )
    assert slope == pytest.approx(-stiffness / 2e-4)
    with pytest.raises(mb.ModelError, match=r"material\.poisson_ratio is 30"):
        mb.sphere_stiffness(0.01, 1e-4, mb.Material(207e9, 30))
    with pytest.raises(mb.ModelError, match="socket_radius less the clearance is -"):
        mb.sphere_stiffness(0.01, 0.1, METAL)


@pytest.mark.parametrize("restitution", [0, 1.01, -0.5])
def test_restitution_out_of_range_is_refused_by_name(restitution):
    with pytest.raises(mb.ModelError, match=r"wall\.normal\.restitution .* above 0 and at most 1"):
        ball_in_bore(mb.Restitution(STEEL, restitution))
