"""Energy, impacts and the diagnosis of a run."""

import jax
import numpy as np
import pytest

import jaxmbd as mb
from models import GRAVITY, STEEL, ball_in_bore, pendulum, reference_slider_crank


def kinds(run):
    findings = run.diagnose().findings
    assert all(finding.remedy or finding.kind == "failure" for finding in findings)
    return {(finding.kind, finding.part) for finding in findings}


def test_each_term_of_the_energy_has_its_closed_form():
    times = np.linspace(0, 1, 11)

    def energy(damping):
        model = pendulum(
            motor=mb.Motor("ground", "bar.start", speed=3.0),
            coil=mb.TorsionSpring("ground", "bar.start", stiffness=2.0, damping=damping),
            load=mb.Torque("bar", -0.7),
        )
        return mb.simulate(model, times).energy

    found, angle = energy(0.1), 3 * times
    potential = 2 * GRAVITY * 0.25 * np.sin(angle) + angle**2
    np.testing.assert_allclose(found.kinetic, 2 * 0.5**2 / 3 * 9 / 2)
    np.testing.assert_allclose(found.potential, potential, atol=1e-12)
    assert (set(found.work), set(found.dissipation)) == ({"motor", "load"}, {"coil"})
    np.testing.assert_allclose(found.dissipation["coil"], 0.9 * times, atol=1e-9)
    np.testing.assert_allclose(found.work["load"], -0.7 * angle, atol=1e-9)
    np.testing.assert_allclose(
        found.work["motor"], potential + 0.9 * times + 0.7 * angle, atol=1e-5
    )
    assert jax.grad(lambda damping: energy(damping).work["motor"][-1])(0.1) == pytest.approx(9)


def test_impact_stores_and_dissipates_what_the_ball_loses_in_a_batch():
    def simulate(dissipation):
        model = ball_in_bore(mb.HuntCrossley(STEEL, dissipation))
        return mb.simulate(model, np.linspace(0, 2.5e-4, 26))

    energy = jax.vmap(simulate)(np.array([0.0, 0.63483])).energy  # restitutions of 1 and 0.7
    np.testing.assert_allclose(energy.kinetic[0] + energy.potential[0], 0.07, rtol=1e-5)
    assert energy.potential[0].max() > 0.06
    np.testing.assert_allclose(energy.dissipation["wall"][:, -1], [0, 0.07 * 0.51], atol=1e-6)


def test_balance_closes_with_friction_and_shows_what_a_coarse_method_loses():
    energy = mb.simulate(mb.mechanisms.slider_crank(), np.linspace(0, 0.2, 21)).energy
    assert abs(energy.numerical_loss).max() < 1e-4 * energy.dissipation["wristpin"][-1]
    run = mb.simulate(pendulum(), [0, 3], step=0.02, method=mb.Newmark(0.5, 1.0))
    lost = -(2 * GRAVITY * run["bar.end.y"] / 2 + 2 * 0.5**2 / 3 * run["bar.wz"] ** 2 / 2)
    assert lost[-1] > 1
    np.testing.assert_allclose(run.energy.numerical_loss, lost, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"step": 5e-7}], ids=["default", "fixed step"])
def test_impacts_match_the_reference_with_only_two_output_times(options):
    """The first two of the 22 that SciPy's Radau finds at rtol 1e-12, restarting at each."""
    impacts = mb.simulate(reference_slider_crank("flores"), [1, 1.024], **options).impacts(
        "wristpin"
    )
    assert len(impacts) == 22
    first = impacts[:2]
    np.testing.assert_allclose(first.time - 1, [2.27286032e-4, 5.26122885e-4], rtol=1e-4)
    np.testing.assert_allclose(first.duration, [5.7936535e-5, 6.4799651e-5], rtol=5e-4)
    np.testing.assert_allclose(first.speed, [4.3857831, 2.2828262], rtol=5e-4)
    np.testing.assert_allclose(first.peak, [43111.086, 20324.233], rtol=5e-4)
    assert np.isnan(impacts.duration[-1])


def test_restitution_of_an_impact_and_no_impacts_before_it():
    model = ball_in_bore(mb.HuntCrossley(STEEL, 0.63483))
    (impact,) = mb.simulate(model, [0, 3e-4]).impacts("wall")
    assert impact.restitution == pytest.approx(0.7, rel=1e-4)
    assert len(mb.simulate(model, [0, 5e-5]).impacts("wall")) == 0


def test_impacts_of_the_wrong_thing_are_refused():
    run = mb.simulate(reference_slider_crank("flores"), [0, 1e-3])
    with pytest.raises(mb.ModelError, match="Did you mean 'wristpin'"):
        run.impacts("wrist")
    with pytest.raises(mb.ModelError, match="crankpin has no play"):
        run.impacts("crankpin")
    with pytest.raises(mb.ModelError, match="one run, outside any JAX transform"):
        jax.jit(lambda run: run.impacts("wristpin"))(run)


@pytest.mark.parametrize("case", ["flores", "flores_lugre", "gentle"])
def test_default_run_of_a_sound_model_has_no_findings(case):
    diagnosis = mb.simulate(reference_slider_crank(case), [0, 0.024]).diagnose()
    assert diagnosis, diagnosis
    assert diagnosis.constraint_violation < 1e-13
    assert "Nothing looks wrong" in str(diagnosis)


def test_diagnosis_finds_a_soft_contact_a_barely_resolved_impact_and_a_failure():
    model = reference_slider_crank("flores")
    soft = model.replace({"wristpin.normal.stiffness": 1e8})
    assert kinds(mb.simulate(soft, [0, 0.01])) == {("penetration", "wristpin")}
    assert ("impact", "wristpin") in kinds(mb.simulate(model, [0, 1e-3], step=4e-6))
    assert ("failure", None) in kinds(mb.simulate(model, [0, 0.01], max_steps=99, throw=False))


def test_diagnosis_finds_drifting_constraints():
    run = mb.simulate(pendulum(), [0, 5], step=0.01, constraints=mb.Baumgarte(0, 0))
    assert ("constraint", "pivot") in kinds(run)


def test_diagnosis_finds_a_force_that_rings_from_step_to_step():
    model = pendulum(strut=mb.TorsionSpring("ground", "bar.start", 1e6))
    run = mb.simulate(model, [0, 1], step=0.01, method=mb.Newmark(), peaks="strut.torque")
    assert kinds(run) == {("chatter", "strut")}


def test_work_is_right_when_output_times_fall_on_the_corners_of_a_speed_table():
    motor = mb.Motor("ground", "bar.start", speed=mb.Table([0, 0.5, 0.75], [0, 20, 10]))
    run = mb.simulate(pendulum(motor=motor).replace({"gravity": None}), np.linspace(0, 1, 101))
    np.testing.assert_allclose(
        run.energy.work["motor"][np.array([50, 100])], np.array([400, 100]) / 12, rtol=1e-4
    )


def test_impact_that_starts_at_the_wall_is_listed():
    model = ball_in_bore(mb.Hertz(STEEL), eccentricity=(1e-4, 0))
    (impact,) = mb.simulate(model, [0, 1e-4]).impacts("wall")
    np.testing.assert_allclose(
        list(impact)[:5], [0, 1, 7480.1, 68.859e-6, 1], rtol=1e-4, atol=1e-12
    )


def test_integral_of_a_signal_covers_every_step():
    run = mb.simulate(ball_in_bore(mb.Hertz(STEEL)), [0, 2.5e-4])
    assert run.integral(lambda signal: signal("wall.normal_force"))[-1] == pytest.approx(
        2 * 0.14, rel=1e-4
    )


def test_diagnosis_finds_energy_that_the_method_has_lost():
    assert ("energy", None) in kinds(
        mb.simulate(pendulum(), [0, 3], step=0.02, method=mb.Newmark(0.5, 1.0))
    )
