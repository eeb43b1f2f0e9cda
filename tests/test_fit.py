"""Fits of a damped oscillator, whose motion has a closed form."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas
import pytest
from scipy import signal

import jaxmbd as mb
import models
from jaxmbd.study.fitting import experiment
from models import oscillator

STIFFNESS, DAMPING, LIFT = 800.0, 3.0, 0.01
K, C = "spring.stiffness", "spring.damping"
TIMES = np.linspace(0, 2, 401)
NOISE = 1e-4


@pytest.fixture(autouse=True)
def little_padding(monkeypatch):
    """These fits make thousands of short runs, and each pays for its padding."""
    monkeypatch.setattr(experiment, "_SHORT_CAPACITY", 512)


def swing(times=TIMES, **changes):
    return models.swing(times, **changes)


def noisy(values, seed=0, level=NOISE, times=TIMES, name="block.x"):
    noise = level * np.random.default_rng(seed).normal(size=len(times))
    return pandas.DataFrame({name: values + noise}, times)


def fit(data, paths=(K, C), model=None, **options):
    model = oscillator(7 * STIFFNESS, DAMPING / 6) if model is None else model
    return mb.fit(model, data, paths, progress=False, **options)


def errors_in_sigmas(result, truth):
    return [
        1.96 * (result.values[path] - value) / (result.intervals[path][1] - result.values[path])
        for path, value in truth.items()
    ]


def assert_recovered(result, truth=None, rel=0.02):
    truth = {K: STIFFNESS, C: DAMPING} | (truth or {})
    assert result.ok, result.reason
    assert {path: result.values[path] for path in truth} == pytest.approx(truth, rel=rel)
    assert np.abs(errors_in_sigmas(result, truth)).max() < 4


def cramer_rao():
    """The covariance of the logarithms of stiffness and damping, from the closed form."""
    up, down = np.exp([1e-6, -1e-6])
    slopes = np.array(
        [
            swing(stiffness=STIFFNESS * up) - swing(stiffness=STIFFNESS * down),
            swing(damping=DAMPING * up) - swing(damping=DAMPING * down),
        ]
    )
    return np.linalg.inv(slopes @ slopes.T) * (2e-6 * NOISE) ** 2


def test_result_holds_the_model_the_scores_and_a_picture(capsys):
    result = mb.fit(oscillator(5000, 0.5), noisy(swing()), [K, C])
    assert "fit:" in capsys.readouterr().err
    assert_recovered(result)
    assert result.model[K] == result.values[K]
    assert result.rms["block.x"] == pytest.approx(NOISE, rel=0.1)
    assert result.held_out["block.x"] == pytest.approx(NOISE, rel=0.25)
    np.testing.assert_allclose(result.predicted[0]["block.x"], swing(), atol=NOISE / 2)
    assert result.summary().endswith("\nok")
    assert [panel.get_ylabel() for panel in result.plot().axes] == ["block.x (m)", "residual"]


def test_identifiability_gives_the_cramer_rao_bound():
    planned = mb.identifiability(oscillator(), TIMES, [K, C], noise={"block.x": NOISE})
    covariance = cramer_rao()
    errors = np.sqrt(np.diag(covariance))
    reaches = [np.log(planned.intervals[path][1] / planned.values[path]) for path in (K, C)]
    np.testing.assert_allclose(reaches, 1.96 * errors, rtol=1e-3)
    np.testing.assert_allclose(
        planned.correlations, covariance / np.outer(errors, errors), atol=1e-3
    )
    assert planned.ok


@pytest.mark.parametrize("memory", [0, 0.8], ids=["white", "coloured"])
def test_intervals_match_the_scatter_of_repeated_fits(memory):
    """With this colour, intervals that took the noise for white would be 2.7 times too narrow."""
    scores = []
    for seed in range(12):
        noise = signal.lfilter([1], [1, -memory], noisy(0, seed)["block.x"])
        result = fit(pandas.DataFrame({"block.x": swing() + noise}, TIMES))
        assert result.ok, result.reason
        scores += errors_in_sigmas(result, {K: STIFFNESS, C: DAMPING})
    assert 0.65 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_data_without_noise_are_fitted_exactly():
    result = fit(noisy(swing(), level=0))
    assert result.ok, result.reason
    assert [result.values[K], result.values[C]] == pytest.approx([STIFFNESS, DAMPING], rel=1e-5)


def test_starts_in_one_valley_do_not_each_descend(monkeypatch):
    runs = []
    monkeypatch.setattr(experiment.Meter, "add", lambda meter, count, work: runs.append(count))
    assert_recovered(fit(noisy(swing()), {K: (600, 1000), C: (2, 4)}, oscillator(700, 2.5)))
    assert sum(runs) < 48  # sixteen starts that took two steps each would need that many


def test_uneven_times_and_gaps_do_not_matter():
    times = 100 + np.sort([0, *np.random.default_rng(1).uniform(0, 2, 400)])
    data = noisy(swing(times - 100), times=times)
    data.iloc[150:220] = np.nan
    assert_recovered(fit(data))


@pytest.mark.parametrize(
    "flaw",
    [
        3 * NOISE * np.sin(7 * TIMES),
        np.full(len(TIMES), NOISE),
        6 * NOISE * np.cos(300 * TIMES) * (np.abs(TIMES - 1) < 0.1),
    ],
    ids=["second mode", "offset", "rattle"],
)
def test_residual_that_is_not_noise_is_reported(flaw):
    result = fit(noisy(swing() + flaw))
    assert not result.ok
    assert "block.x is not noise" in result.reason


def test_value_on_its_bound_is_reported():
    result = fit(noisy(swing()), {K: None, C: (0.1, 2.99)})
    assert result.values[C] == pytest.approx(2.99)
    assert f"{C} sits on a bound" in result.reason


def test_signal_lost_in_noise_decides_nothing():
    assert "Not identifiable" in fit(noisy(swing(), level=3 * LIFT)).reason


def test_free_swing_cannot_separate_mass_from_stiffness():
    paths = [K, C, "block.mass", "block.inertia"]
    result = fit(noisy(swing()), paths)
    assert result.values[K] / result.values["block.mass"] == pytest.approx(400, rel=1e-3)
    planned = mb.identifiability(oscillator(), TIMES, paths, noise={"block.x": NOISE})
    for answer in (result, planned):
        assert f"{K}, {C} and block.mass cannot be separated" in answer.reason
        assert "too little on block.inertia" in answer.reason


def test_records_at_two_masses_with_two_sensors_share_tied_springs():
    twin = mb.Spring("ground.wall", "block", 1.0, rest_length=1.0, damping=1.0)
    records = []
    for seed, (mass, lift, times) in enumerate([(2, 0.01, TIMES), (5, -0.02, TIMES[:250])]):
        truth = {"times": times, "mass": mass, "lift": lift}
        both = noisy(swing(**truth), seed, times=times).join(
            noisy(swing(**truth, rate=2), seed + 2, 0.05, times, "block.ax")
        )
        records.append(mb.Record(both, {"block.mass": mass, "block.at": (lift, 0)}))
    tied = {"twin.stiffness": (K, 3), "twin.damping": C}
    result = fit(records, model=oscillator(twin=twin), tied=tied)
    assert_recovered(result, {K: 200, C: 1.5, "twin.stiffness": 600})
    assert result.rms == pytest.approx({"block.x": NOISE, "block.ax": 0.05}, rel=0.1)
    assert [len(table) for table in result.predicted] == [401, 250]


@pytest.mark.parametrize("window", [None, 0.5])
def test_unknown_start_is_found(window):
    data = noisy(swing(TIMES + 0.37, lift=0.03))
    assert_recovered(fit(data, running=True, window=window), rel=0.06)


def test_record_that_contradicts_the_model_is_not_dropped_in_silence():
    records = [noisy(swing(stiffness=k), seed) for seed, k in enumerate([800, 800, 600])]
    assert "could not follow 1 of 3 windows" in fit(records, running=True).reason


def test_records_may_differ_in_their_noise():
    assert_recovered(fit([noisy(swing()), noisy(swing(), 1, 4 * NOISE)]))


def test_noise_in_a_measured_force_widens_the_intervals():
    force = 8 * np.sin(17 * TIMES)
    response = signal.lsim(([1], [2, DAMPING, STIFFNESS]), force, TIMES)[1]
    model = oscillator(2000, 1, lift=0, push=mb.Actuator("ground", "block", force=0))
    scores = []
    for seed in range(5):
        data = noisy(response, seed).join(noisy(force, seed + 9, 0.15, name="push.force"))
        result = fit(data, model=model, drives=["push.force"])
        scores += errors_in_sigmas(result, {K: STIFFNESS, C: DAMPING})
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.6


def test_coarse_fixed_step_widens_the_intervals_by_its_error():
    result = fit(noisy(swing(), level=NOISE / 10), step=0.02)
    assert result.values[K] != pytest.approx(STIFFNESS, rel=1e-3)
    assert result.intervals[K][0] < STIFFNESS < result.intervals[K][1]


def test_sensors_have_their_own_bias_delay_and_filter():
    fine = np.linspace(0, 2, 8001)
    lowpass = signal.bessel(3, 2 * np.pi * 8, analog=True, norm="mag")
    filtered = signal.lsim(lowpass, swing(fine, rate=2), fine)[1]
    data = noisy(swing()).join(
        noisy(np.interp(TIMES - 0.004, fine, filtered) + 0.3, 1, 0.02, name="block.ax")
    )
    sensors = {"block.ax": mb.Sensor(cutoff=10, order=3, kind="bessel", delay=0.01)}
    truth = {"block.ax.bias": 0.3, "block.ax.delay": 0.004, "block.ax.cutoff": 8}
    result = fit(data, [K, C, *truth], sensors=sensors)
    assert_recovered(result, truth, rel=0.2)
    assert result.sensors["block.ax"].bias == result.values["block.ax.bias"]


def test_trials_that_fail_do_not_end_the_fit():
    """The force is NaN beyond a speed that any much stiffer spring reaches, as the guess does."""
    trap = mb.Actuator("ground", "block", force=lambda t, x, v: jnp.where(v**2 > 0.06, jnp.nan, 0))
    assert_recovered(fit(noisy(swing()), model=oscillator(5000, 1, trap=trap)))
    with pytest.raises(mb.SimulationError, match="trap"):
        fit(noisy(swing()), {K: (4000, 6000), C: (0.5, 2)}, oscillator(5000, 1, trap=trap))


class Drag(eqx.Module):
    network: eqx.nn.MLP

    def __call__(self, time, position, speed):
        return -speed * jax.nn.softplus(self.network(speed**2))


def test_optax_trains_a_network_that_keeps_its_float32_weights():
    network = eqx.nn.MLP(
        "scalar", "scalar", 24, 1, jnp.tanh, dtype="float32", key=jax.random.key(0)
    )
    model = oscillator(damping=0, drag=mb.Actuator("ground", "block", force=Drag(network)))
    with pytest.raises(mb.ModelError, match=r"these are 73\. Give an optimiser"):
        fit(noisy(swing()), ["drag.force"], model)
    result = fit(noisy(swing()), ["drag.force"], model, optimiser=optax.adam(0.03), iterations=80)
    assert result.ok, result.reason
    assert result.model["drag.force"](0.0, 0.0, 0.1) == pytest.approx(-0.1 * DAMPING, rel=0.03)
    assert result.model["drag.force.network.layers.0.weight"].dtype == np.float32


DATA = noisy(swing())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"paths": ["spring.stifness"]}, "Did you mean 'spring.stiffness'"),
        ({"paths": []}, "at least one path"),
        ({"paths": ["block.velocity"]}, "block.velocity is None. Give it a number"),
        ({"paths": {K: (3, 2)}}, "bounds of spring.stiffness"),
        ({"paths": {K: (-3, -2)}}, "spring.stiffness is -2 N/m, but it must be zero or positive"),
        ({"tied": {C: K}}, "leave it out of the fitted paths"),
        ({"tied": {"block.mass": "block.inertia"}}, "must be tied to a fitted path"),
        ({"data": DATA.to_numpy()}, "data: give a DataFrame"),
        ({"data": DATA.reset_index()}, "index must be the time"),
        ({"data": [DATA, DATA[::-1]]}, r"data\[1\]: times must be finite and increasing"),
        ({"data": DATA.astype(str)}, "'block.x' must hold finite numbers"),
        ({"data": DATA.reset_index().iloc[[0, *range(4, 99)]]}, "index must be the time"),
        ({"data": DATA * 0}, "block.x never changes"),
        ({"data": DATA * np.nan}, "block.x has 0 usable samples"),
        ({"data": DATA.set_axis(["blok.x"], axis=1)}, "Did you mean 'block.x'"),
        ({"data": mb.Record(DATA, {K: 3})}, "set by a record"),
        ({"sensors": {"block.y": mb.Sensor()}}, "no column, for 'block.y'"),
        ({"sensors": {"block.x": mb.Sensor(cutoff=-1)}}, "block.x.cutoff is -1 Hz"),
        ({"drives": ["motor.angle"]}, "no column for the drive"),
        ({"window": 0.01}, "under 8 samples"),
        ({"tolerence": 1e-6}, "Did you mean 'tolerance'"),
        ({"optimiser": "adam"}, "must be from optax"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_request_is_refused_by_name(arguments, message):
    with pytest.raises(mb.ModelError, match=message):
        fit(**{"data": DATA} | arguments)
