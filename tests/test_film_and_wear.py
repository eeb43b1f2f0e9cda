"""A lubricated journal against Reynolds' equation, and wear against Archard's integral."""

import jax
import numpy as np
import pytest

import jaxmbd as mb
from models import STEEL

RADIUS, CLEARANCE, VISCOSITY, LENGTH = 0.01, 1e-4, 0.05, 0.008


def by_reynolds(kind, eccentricity, velocity, spin, cells=4000):
    """Finite differences round a long bearing; the parabolic pressure along a short one."""
    step = 2 * np.pi / cells
    outwards = np.exp(1j * step * np.arange(cells))

    def gap(direction):
        return CLEARANCE - (direction.conj() * eccentricity).real

    ahead, behind = gap(outwards * np.exp(0.5j * step)), gap(outwards * np.exp(-0.5j * step))
    source = (
        12 * VISCOSITY * (spin / 2 * (ahead - behind) / step - (outwards.conj() * velocity).real)
    )
    if kind is mb.ShortFilm:
        pressure = np.maximum(-source * LENGTH**2 / (12 * gap(outwards) ** 3), 0)
    else:
        flow = np.cumsum(source) * step * RADIUS**2
        flow -= (flow / ahead**3).sum() / (1 / ahead**3).sum()  # so that the pressure is periodic
        pressure = np.roll(np.cumsum(flow / ahead**3) * step, 1)
    return -(pressure * outwards).sum() * step * RADIUS * LENGTH


def journal(film, eccentricity=(0, 0), velocity=None, spin=None, friction=None, **parts):
    law = mb.HuntCrossley(STEEL, 5)
    return mb.Model.planar(
        shaft=mb.RigidBody(mass=1, inertia=1e-3, velocity=velocity, angular_velocity=spin),
        bearing=mb.ClearanceRevolute(
            "ground",
            "shaft",
            RADIUS,
            CLEARANCE,
            law,
            friction,
            film=film,
            eccentricity=eccentricity,
        ),
        **parts,
    )


@pytest.mark.parametrize("kind", [mb.ShortFilm, mb.LongFilm])
def test_film_force_matches_a_numerical_solution_of_reynolds_equation(kind):
    random = np.random.default_rng(0)
    for ratio in (0, 0.3, 0.6, 0.8, 0.9, 0.95):
        at = CLEARANCE * ratio * np.exp(2j * np.pi * random.random())
        velocity, spin = 0.01 * random.normal(size=2), 200 * random.normal()
        start = mb.simulate(
            journal(kind(VISCOSITY, LENGTH), (at.real, at.imag), velocity, spin), [0.0]
        )
        force = start["bearing.fx"][0] + 1j * start["bearing.fy"][0]
        assert complex(force) == pytest.approx(
            by_reynolds(kind, at, complex(*velocity), spin), rel=2e-4
        )


def loaded(load, speed, **options):
    motor, weight = mb.Motor("ground", "shaft", speed=speed), mb.Force("shaft", (0, -load))
    return journal(motor=motor, weight=weight, **options)


def test_journal_floats_at_ocvirks_eccentricity_and_lands_as_it_slows():
    def simulate(speed):
        return mb.simulate(loaded(30, speed, film=mb.ShortFilm(VISCOSITY, LENGTH)), [0, 30])

    runs = jax.vmap(simulate)(np.array([300.0, 0.0]))
    ratio = np.hypot(runs["bearing.ex"], runs["bearing.ey"])[0, -1] / CLEARANCE
    shape = ratio * np.sqrt(16 * ratio**2 + np.pi**2 * (1 - ratio**2)) / (1 - ratio**2) ** 2
    assert VISCOSITY * 300 * RADIUS * LENGTH**3 / (4 * CLEARANCE**2) * shape == pytest.approx(
        30, rel=1e-4
    )
    np.testing.assert_allclose(runs["bearing.normal_force"][:, -1], [0, 30], rtol=0.01)
    assert runs.peak("bearing.normal_force")[1] < 30.1  # the film cushions the landing


def test_centred_journal_has_petroffs_torque():
    run = mb.simulate(loaded(0, 100, film=mb.LongFilm(VISCOSITY, LENGTH)), [0, 0.01])
    expected = 2 * np.pi * VISCOSITY * 100 * LENGTH * RADIUS**3 / CLEARANCE
    np.testing.assert_allclose(run["motor.torque"], expected, rtol=1e-6)


def test_steady_load_wears_one_side_of_the_bore_and_the_whole_pin():
    def wear(load):
        model = loaded(load, 20 * np.pi, film=None)
        run = mb.simulate(model, [0, 0.5], start=rest)
        return mb.wear(
            run, "bearing", coefficient=(2e-14, 1e-14), length=LENGTH, cycles=1e4, bins=12
        )

    rest = mb.equilibrium(loaded(200, 20 * np.pi, film=None))
    worn = wear(200.0)
    work = 200 * 1e4 * 10 * np.pi * (RADIUS - CLEARANCE - (200 / STEEL) ** (2 / 3))
    np.testing.assert_allclose(
        [worn.bore_volume, worn.journal_volume], [2e-14 * work, 1e-14 * work], rtol=1e-3
    )
    assert worn.bore_depths[9] == pytest.approx(
        2e-14 * work / (RADIUS * LENGTH * np.pi / 6), rel=1e-3
    )
    pin = 1e-14 * work / (2 * np.pi * (RADIUS - CLEARANCE) * LENGTH)
    np.testing.assert_allclose(worn.journal_depths, pin, rtol=0.02)
    bore = 2e-14 * work / (2 * np.pi * RADIUS * LENGTH)
    assert worn.model["bearing.radial_clearance"] - CLEARANCE == pytest.approx(bore + pin, rel=1e-3)
    assert jax.grad(lambda load: wear(load).bore_volume)(200.0) == pytest.approx(
        2e-14 * work / 200, rel=5e-3
    )


def test_worn_volume_of_a_rattling_pin_is_archards_integral():
    model = mb.mechanisms.slider_crank()
    dense = mb.simulate(model, np.linspace(0, 0.1, 100_001))
    slip = -dense["rod.wz"] * (0.01 - np.hypot(dense["wristpin.ex"], dense["wristpin.ey"]))
    normal = np.exp(1j * np.arctan2(dense["wristpin.ey"], dense["wristpin.ex"]))
    drift = dense["rod.end.vx"] - dense["slider.vx"] + 1j * dense["rod.end.vy"]
    rubbing = dense["wristpin.normal_force"] * abs((drift / normal).imag - slip)
    worn = mb.wear(mb.simulate(model, [0, 0.1]), "wristpin", coefficient=1e-14, length=0.02)
    assert worn.bore_volume == pytest.approx(1e-14 * np.trapezoid(rubbing, dense.times), rel=1e-3)
    with pytest.raises(mb.ModelError, match="crankpin is a Revolute"):
        mb.wear(dense, "crankpin", coefficient=1e-14, length=0.02)
    with pytest.raises(mb.ModelError, match="coefficient is -1"):
        mb.wear(dense, "wristpin", coefficient=-1, length=0.02)
