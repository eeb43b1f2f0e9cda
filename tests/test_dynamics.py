import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmbd as mb
from models import oscillator, reference_slider_crank

PERIOD, PUSH = 0.8, 5.0
ROOT = np.roots([2.0, 3.0, 800.0])[0]


def forced():
    return oscillator(push=mb.Actuator("ground", "block", force=mb.Sine(PUSH, 1 / PERIOD)))


def steady(time, stiffness=800.0):
    speed = 2 * np.pi / PERIOD
    return np.imag(PUSH * np.exp(1j * speed * time) / (stiffness - 2 * speed**2 + 3j * speed))


def classic(clearance):
    stiffness = mb.sphere_stiffness(0.01, clearance, mb.Material(207e9, 0.3))
    law = mb.LankaraniNikravesh(stiffness, 0.9)
    return mb.mechanisms.slider_crank(
        speed=5000 * np.pi / 30, radial_clearance=clearance, normal=law, friction=None
    )


def test_oscillator_has_the_exponent_and_multipliers_of_its_closed_form():
    found = mb.lyapunov(forced(), period=PERIOD)
    assert found.exponent == pytest.approx(ROOT.real, rel=2e-3)
    assert not found.is_chaotic
    orbit = mb.periodic_orbit(forced(), period=PERIOD, skip=1)
    expected = np.sort_complex(np.exp(PERIOD * np.array([ROOT, ROOT.conjugate()])))
    np.testing.assert_allclose(np.sort_complex(orbit.multipliers), expected, rtol=2e-4)
    assert orbit.state["block.x"] == pytest.approx(steady(0), rel=1e-4)
    assert orbit.is_stable
    failed = jax.tree.map(lambda leaf: leaf * np.nan, found)
    assert not failed.ok
    assert np.isnan(failed.is_chaotic)
    assert found.plot().axes[0].get_xlabel() == "turns"
    assert len(orbit.plot().axes[0].lines[1].get_xdata()) == 2


def test_section_and_bifurcation_of_an_oscillator_lie_on_its_steady_motion():
    options = {"period": PERIOD, "phase": 1.0, "turns": 4, "skip": 30}
    expected = steady(PERIOD / (2 * np.pi), np.array([[800.0], [300.0]])).repeat(4, axis=1)
    section = mb.poincare(forced(), **options)
    np.testing.assert_allclose(section["block.x"], expected[0], rtol=1e-4)
    assert section.plot("block.x", "block.vx").axes[0].get_ylabel() == "block.vx (m/s)"
    for continuation, ways in [(None, ["independent"]), ("both", ["up", "down"])]:
        diagram = mb.bifurcation(
            forced(),
            "spring.stiffness",
            [800, 300],
            "block.x",
            continuation=continuation,
            **options,
        )
        assert list(diagram.points) == ways
        np.testing.assert_allclose([*diagram.points.values()], [expected] * len(ways), rtol=1e-4)
    assert diagram.plot().axes[0].get_xlabel() == "spring.stiffness (N/m)"


def test_tight_joint_repeats_each_turn_and_a_loose_one_never():
    tight, loose = (mb.poincare(classic(clearance), turns=30) for clearance in (2e-5, 5e-4))
    for signal in ("wristpin.ey", "slider.x"):
        assert tight.distinct(signal) == 1
        assert loose.distinct(signal) > 10


def test_continuation_to_a_tighter_pin_or_a_longer_crank_strikes_no_blow():
    """With the old positions, the first would start 0.18 mm deep and the second 10 mm."""
    # So many turns share a kernel with the test above.
    settings = {"continuation": "down", "turns": 29, "skip": 0, "phase": 0.005, "progress": False}
    for path, values in {
        "wristpin.radial_clearance": [2e-5, 2e-4],
        "crank.length": [0.04, 0.05],
    }.items():
        diagram = mb.bifurcation(classic(2e-4), path, values, "wristpin.penetration", **settings)
        assert diagram.points["down"].max() < 3e-5


def test_flores_is_chaotic_and_gentle_is_not():
    """Differences of SciPy's solutions grow by about 10^26 in the first 20 turns of flores."""
    # With friction too slight to matter, it shares the kernels of gentle.
    slight = mb.LuGre(1e-9, 1e-9, stiffness=1e-6, damping=0.0)
    flores = reference_slider_crank("flores").replace({"wristpin.friction": slight})
    rattling = mb.lyapunov(flores, turns=60, skip=2)
    assert rattling.is_chaotic
    assert rattling.exponent * rattling.period == pytest.approx(26.5 * np.log(10) / 20, rel=0.35)
    settled = mb.lyapunov(reference_slider_crank("gentle"), turns=10, skip=2)
    assert settled.exponent < 0
    assert not settled.is_chaotic


def test_gradients_of_flores_outgrow_their_use_within_a_few_turns():
    """SciPy gives |de / d ln K| up to 2.9 clearances in one turn, and millions in five."""
    model, path = reference_slider_crank("flores"), "wristpin.normal.stiffness"
    found = mb.sensitivity(model, mb.Turns(6, 200), "wristpin.ey", [path])
    assert found.growth[path][200] == pytest.approx(2.9 * 5e-4, rel=0.3)
    assert 1 < found.horizon / 0.012 < 3.5
    assert found.plot().axes[0].get_yscale() == "log"


def test_journal_in_contact_lies_beyond_the_clearance_by_its_penetration():
    run = mb.simulate(reference_slider_crank("flores"), np.linspace(0, 0.024, 1201))
    for frame in ("bore", "journal"):
        orbit = mb.journal_orbit(run, "wristpin", frame=frame)
        excess = np.maximum(np.linalg.norm(orbit.points, axis=1) - 5e-4, 0)
        np.testing.assert_allclose(excess, run["wristpin.penetration"], atol=1e-12)
        assert (orbit.in_contact == (excess > 0)).all()
    turn = np.arctan2(*orbit.points.T[::-1]) - np.arctan2(run["wristpin.ey"], run["wristpin.ex"])
    np.testing.assert_allclose(np.sin(turn + run["rod.angle"])[1:], 0, atol=1e-9)
    assert len(orbit.touch_downs) == 22  # as SciPy counts them
    assert len(orbit.plot().axes[0].lines) == 4


def loaded_shaft(final_speed, hum):
    """Its torque has order 3, order 20 modulated by order 2, and a hum at order 251."""
    hum = jnp.asarray(hum)

    def torque(time, angle, speed):
        carrier = (1 + 0.5 * jnp.cos(2 * angle)) * jnp.cos(20 * angle)
        return 1.5 + 2 * jnp.cos(3 * angle) + 0.4 * carrier + hum * jnp.cos(251 * angle)

    model = mb.Model.planar(
        crank=mb.Bar(length=0.5, mass=2.0),
        main=mb.Revolute("ground", "crank.start"),
        motor=mb.Motor("ground", "crank.start", speed=mb.Ramp(8 * np.pi, final_speed, 1.0)),
        load=mb.Motor("ground", "crank.start", torque=torque),
    )
    return mb.simulate(model, np.linspace(0, 1, 4 * 256 + 1), max_step=2e-5)


def test_known_tones_keep_their_amplitudes_while_the_shaft_speeds_up():
    run = loaded_shaft(35.0, hum=0.0)
    spectrum = mb.order_spectrum(run, "load.torque", skip=1)
    found = [spectrum[order] for order in (0, 3, 18, 20, 22)]
    assert found == pytest.approx([1.5, 2, 0.1, 0.4, 0.1], rel=1e-3)
    assert np.sort(spectrum.amplitudes)[-6] < 1e-3
    assert mb.order_spectrum(run, "load.torque", envelope=10)[2] == pytest.approx(0.2, rel=1e-2)
    assert spectrum.plot().axes[0].get_ylabel() == "amplitude of load.torque (N m)"
    with pytest.raises(mb.ModelError, match="envelope must be an order below"):
        mb.order_spectrum(run, "load.torque", envelope=500)


def test_tone_near_the_sampling_rate_is_not_taken_for_a_low_order():
    """Plain samples, 256 to a turn, would show all of it at order 5."""
    assert mb.order_spectrum(loaded_shaft(8 * np.pi, hum=1.0), "load.torque")[5] < 0.03


def test_model_without_a_steady_motor_needs_a_period():
    with pytest.raises(mb.ModelError, match="0 motors at a constant speed"):
        mb.poincare(oscillator())
