"""A saved model comes back exactly, and a file that is wrong says where."""

import contextlib
import copy
import json
import os
import re
import stat
import sys
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmbd as mb
from jaxmbd.core.atomic import replacing
from jaxmbd.core.paths import walk
from jaxmbd.core.quantities import Component
from jaxmbd.files import saving
from jaxmbd.files.saved_values import built_in_types
from jaxmbd.files.saving import load, save
from models import pendulum

# As releases wrote them. Add parts or further files, and never change what is there.
STORED = Path(__file__).parent / "saved_models"
ENGINE = mb.mechanisms.slider_crank()
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def assert_same(loaded, model):
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(model), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tobytes() == theirs.tobytes()


def round_trip(model, path, **code):
    save(model, path)
    assert_same(load(path, **code), model)


def refused(path, message):
    return pytest.raises(mb.ModelError, match=f"{re.escape(path.name)}: .*{message}")


def test_version_1_files_open_with_their_numbers():
    assert_same(load(STORED / "version_1_planar.json"), hanging_bar())
    file = STORED / "version_1_spatial.json"
    model, parts = load(file), json.loads(file.read_text(encoding="utf-8"))["parts"]
    assert model.names == tuple(parts)
    assert model["Lagerbügel.mass"] == 0.1 + 0.2
    assert model["loose_pin.axial_normal.restitution"] == 0.45
    assert model["push.force.values"].tolist() == [[0, 0, 0], [1, 2, 3]]
    assert model["motor.speed"].smooth is True
    for place, value in walk(parts):
        if isinstance(value, float) and not place.rpartition(".")[2].isdigit():
            assert model[place] == value


def hanging_bar():
    return mb.Model.planar(
        gravity=(0, -9.81),
        ground={"hook": mb.Marker(at=(0, 1), angle=0.25)},
        bar=mb.Bar(length=0.5, mass=2, inertia=0.04, at=(0, 1), angle=-1, angular_velocity=3),
        pivot=mb.Revolute("ground.hook", "bar.start"),
    )


OUTSIDE = ("jaxmbd.solve.", "jaxmbd.study.")  # options and sensors, which no model holds


def test_stored_files_use_every_public_part_and_law():
    exported = {name: getattr(mb, name) for name in mb.__all__}
    public = {n for n, k in exported.items() if isinstance(k, type) and issubclass(k, Component)}
    public -= {"NormalLaw", "FrictionLaw"}
    public -= {name for name in public if exported[name].__module__.startswith(OUTSIDE)}
    assert set(built_in_types()) == public
    stored = {type(node).__name__ for f in STORED.iterdir() for _, node in walk(load(f).contents)}
    assert public <= stored


def test_every_part_and_law_comes_back(path):
    round_trip(load(STORED / "version_1_spatial.json"), path)
    round_trip(load(STORED / "version_1_rods.json"), path)


def test_file_is_laid_out_for_reading(path):
    save(hanging_bar(), path)
    assert path.read_bytes() == (STORED / "version_1_planar.json").read_text().encode()
    save(pendulum(Lagerbügel=mb.Torque("bar", 1.0)), path)
    assert '"Lagerbügel": {' in path.read_text(encoding="utf-8")


def test_example_in_the_manual_loads_with_a_byte_order_mark_and_windows_lines(path):
    page = (Path(__file__).parents[1] / "docs" / "saving.md").read_text(encoding="utf-8")
    text = re.search(r"```json\n(.*?)```", page, re.DOTALL)[1]
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load(path)["pivot.friction.mu"] == 0.1


@pytest.mark.parametrize("seed", range(20))
def test_random_bits_names_and_orders_come_back(path, seed):
    random = np.random.default_rng(seed)

    def numbers(*shape):
        values = random.integers(0, 2**64, shape, np.uint64).view(np.float64)
        edges = random.choice([-0.0, 5e-324, sys.float_info.max, 0.1, 1e22], shape)
        return np.where(np.isfinite(values) & (random.random(shape) < 0.8), values, edges)

    size, count = 2 + seed % 2, random.integers(2, 30)
    names = ["type", "parts", "曲柄", 'a "b"\\', "], [", "two\nlines", "\ud800", "\u2028", "code"]
    body, *others = map(str, random.permutation(names))
    markers = {name: mb.Marker(at=numbers(size)) for name in others[: seed % 9]}
    signals = [
        numbers(size),
        mb.Sine(numbers(size), 1.0, numbers()),
        mb.Ramp(numbers(size), numbers(), 1.0, smooth=seed % 3 == 0),
        mb.Table(np.cumsum(random.random(count)), numbers(count, size)),
    ]
    parts = {name: mb.Force(body, signals[random.integers(4)]) for name in others}
    parts[body] = mb.RigidBody(mass=1, inertia=[1, (1, 2, 2)][size - 2], markers=markers)
    build = mb.Model.planar if size == 2 else mb.Model.spatial
    order = map(str, random.permutation(names))
    gravity = numbers(size) if seed % 3 else None
    round_trip(build(gravity=gravity, ground=markers, **{n: parts[n] for n in order}), path)


def test_table_of_a_million_points_comes_back(path):
    times = np.arange(1e6)
    round_trip(pendulum(load=mb.Torque("bar", mb.Table(times, times % 7))), path)


def test_model_that_jax_has_handled_comes_back(path):
    round_trip(jax.tree.map(jnp.asarray, ENGINE), path)


class Coated(eqx.Module):
    stiffness: Any = eqx.field(converter=lambda kilo: 1e3 * kilo)
    extras: Any = 1.0
    type: str = eqx.field(static=True, default="soft")
    layers: int = eqx.field(static=True, default=1)
    options: tuple = eqx.field(static=True, default=())

    def __call__(self, depth, approach_speed):
        return self.stiffness * depth

    def __check_init__(self):
        if self.stiffness < 0:
            raise ValueError("it would pull")


class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, slip, normal_force):
        return normal_force * self.layers(slip[None])[0]


class Gains(NamedTuple):
    low: float
    high: Any


def with_network(seed, activation=jnp.tanh):
    layers = eqx.nn.MLP(1, 1, 3, 1, activation, dtype=np.float32, key=jax.random.key(seed))
    return ENGINE.replace({"wristpin.friction": Network(layers)})


def with_function(coefficients):
    return pendulum(load=mb.Torque("bar", lambda time: jnp.sum(coefficients * time)))


EXTRAS = {
    "type": (1.0, [np.float32(0.1), None]),
    "whole": np.array([2**63 - 1, -1]),
    "mask": np.array([[True, False]]),
    "empty": np.zeros((0, 3)),
    "short": np.array([0.1, -3e38], jnp.bfloat16),
    "steel": mb.Material(207e9, 0.3),
}


@pytest.mark.parametrize("extras", [None, EXTRAS], ids=["none is not the default", "containers"])
def test_own_law_loads_with_its_class(path, extras):
    law = Coated(2.0, extras, "hard", 3, ("], [", (1, 0.5), None))
    round_trip(ENGINE.replace({"wristpin.normal": law}), path, types=[Coated])
    with refused(path, r"wristpin.normal is a Coated.*types=\[Coated\]"):
        load(path)


def test_own_law_is_checked(path):
    save(ENGINE.replace({"wristpin.normal": Coated(2.0)}), path)
    text = path.read_text()
    for old, new, message in [
        ("2000.0", "-1", "wristpin.normal fails .* it would pull"),
        ('"layers": 1', '"layers": "1"', "wristpin.normal.layers must be a whole number"),
        ("user:Coated", "user:Cotaed", "Did you mean 'user:Coated'"),
    ]:
        path.write_text(text.replace(old, new))
        with refused(path, message):
            load(path, types=[Coated])


def test_own_part_is_not_taken_for_ours_of_the_same_name(path):
    class Spring(mb.Spring):
        pass

    round_trip(pendulum(spring=Spring("ground", "bar.end", 10, 1)), path, types=[Spring])
    with refused(path, "spring is a Spring, a class whose code"):
        load(path)


def test_network_keeps_its_float32_weights_and_borrows_its_code(path):
    round_trip(with_network(0), path, like=with_network(1))
    with refused(path, "friction.layers.activation was saved with the code 'tanh'"):
        load(path, like=with_network(1, jnp.sin))
    with refused(path, "friction.layers.activation is code .* like="):
        load(path, types=[Network, eqx.nn.MLP, eqx.nn.Linear])


def test_function_keeps_the_arrays_that_it_closes_over(path):
    round_trip(with_function(np.array([1.0, 2.0])), path, like=with_function(np.zeros(2)))
    with refused(path, "load.torque is code"):
        load(path)
    with refused(path, "load.torque holds other arrays"):
        load(path, like=with_function(np.zeros(3)))


def test_named_tuples_and_static_objects_are_borrowed(path):
    def model(value):
        law = Coated(value, Gains(value, {7: value}), options=(jnp.tanh,))
        return ENGINE.replace({"wristpin.normal": law})

    round_trip(model(2.0), path, like=model(3.0))


MASS, AT = '"mass": 0.3', '"at": [0.05, 0.0]'
EDITS = [
    ('"HuntCrossley"', '"HuntCrosley"', "wristpin.normal: .* Did you mean 'HuntCrossley'"),
    ('"HuntCrossley"', '"os.system"', "wristpin.normal: there is no type 'os.system'"),
    ('"type": "Motor",', "", 'motor needs a "type"'),
    ('"dissipation"', '"disipation"', "wristpin.normal has no field .* 'dissipation'"),
    ('"gravity"', '"gravty"', "Did you mean 'gravity'"),
    ('"planar"', '"plane"', "Did you mean 'planar'"),
    (MASS + ",", "", "crank.mass is missing"),
    (MASS, f"{MASS}, {MASS}", "crank.mass is given twice"),
    ('"rod": {', '"crank": {', "crank is given twice"),
    ('"rod": {', '"ground": {', "'ground' cannot name a part"),
    (MASS, '"mass": NaN', "crank.mass must be a finite .* not NaN"),
    (MASS, '"mass": 1e999', "crank.mass must be a finite"),
    (MASS, '"mass": ' + "9" * 400, "crank.mass .* outside the range"),
    (MASS, '"mass": ' + "9" * 5000, "thousands of digits"),
    (MASS, '"mass": "0.3"', 'crank.mass must be a number, not the text "0.3"'),
    (MASS, '"mass": true', "crank.mass must be a number, not true"),
    (MASS, '"mass": null', "crank.mass must be a real number"),
    (MASS, '"mass": -1', "crank.mass is -1 kg, but it must be positive"),
    (MASS, '"mass": 0,3', r"not valid JSON at line \d+, column \d+"),
    (MASS, '"mass": ' + "[" * 80 + "]" * 80, "crank.mass is nested more than 64"),
    (MASS, '"mass": ' + "[" * 100_000, "nested more than 64"),
    (AT, '"at": [0.05, false]', r"rod.at\[1\] must be a number, not false"),
    (AT, '"at": [[1, 2], [3]]', "rod.at is ragged"),
    (AT, '"at": [1, [2]]', "rod.at is ragged"),
    (AT, '"at": [1, 2, 3]', "rod.at must be 2 values"),
    ('"rod.start"', '"rod.stat"', "crankpin: .* Did you mean 'rod.start'"),
    ('"rod.start"', "3", "crankpin.follower must be text"),
    (
        "62.8",
        '{"type": "Ramp", "initial": 0, "final": 1, "duration": 1, "smooth": "false"}',
        "motor.speed.smooth must be true or false",
    ),
    ('"version": 1', '"version": 2, "new": 0', "version 2 .* Upgrade"),
    ('"version": 1', '"version": true', "version must be a whole number"),
    ('"jaxmbd model"', '"other"', "not a saved model"),
]


@pytest.mark.parametrize(("old", "new", "message"), EDITS, ids=[edit[2] for edit in EDITS])
def test_wrong_edit_is_named(path, old, new, message):
    save(ENGINE, path)
    path.write_text(path.read_text().replace(old, new, 1))
    with refused(path, message):
        load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"[1, 2]", "not a saved model"),
        (b'{"format": "jaxmbd model", "parts": {"a": {}', "cut short"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_file_that_is_not_a_model_is_named(path, content, message):
    path.write_bytes(content)
    with refused(path, message):
        load(path)


def test_any_value_in_any_place_loads_or_gives_a_model_error(path):
    save(ENGINE, path)
    document, random = json.loads(path.read_text()), np.random.default_rng(0)
    places = [place.split(".") for place, _ in walk(document) if not place[-1].isdigit()]
    values = [None, True, "x", -1, [], [[]], [{}], {}, {"a": {}}, {"type": []}, {"type": "code"}]
    values += [{"type": "Hertz", "stiffness": 1}, {"type": "Marker"}, {"type": "list", "items": 1}]
    for _ in range(300):
        *parents, key = places[random.integers(len(places))]
        edited = owner = copy.deepcopy(document)
        for parent in parents:
            owner = owner[parent]
        owner[key] = values[random.integers(len(values))]
        path.write_text(json.dumps(edited))
        with contextlib.suppress(mb.ModelError):
            load(path)


def test_size_limit_holds_both_ways(path, monkeypatch):
    save(ENGINE, path)
    monkeypatch.setattr(saving, "MAX_BYTES", 1000)
    with refused(path, "may take 1,000"):
        load(path)
    with refused(path, "may take 1,000"):
        save(ENGINE, path)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    path.write_text("old")
    for model, message in [
        (ENGINE["crank"], "needs a Model, not a Bar"),
        (jax.tree.map(lambda leaf: np.stack([leaf, leaf]), ENGINE), "batch of models"),
        (eqx.tree_at(lambda m: m["rod.mass"], ENGINE, np.nan), "rod.mass must be a finite"),
        (ENGINE.replace({"wristpin.normal": Coated(1.0, np.array(1j))}), "extras holds complex"),
    ]:
        with refused(path, message):
            save(model, path)
    with refused(path, "traced"):
        jax.eval_shape(lambda model: save(model, path), ENGINE)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_leaves_the_old_file_and_no_litter(path, monkeypatch, step, failure):
    def fail(*_):
        raise failure

    path.write_text("old")
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(type(failure)):
        save(ENGINE, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_error_from_the_system_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        save(ENGINE, tmp_path / "absent" / "model.json")
    with pytest.raises(IsADirectoryError):
        save(ENGINE, tmp_path)


@posix
def test_permissions_and_links_are_kept(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("link")
    ordinary.touch()
    save(ENGINE, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path.name)
    with replacing(link) as file:
        file.write(b"\x00\xff")
    assert link.is_symlink()
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"\x00\xff", 0o640)


@posix
def test_read_only_file_and_pipe_are_not_replaced(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="Not an ordinary file"):
        save(ENGINE, path)
    path.unlink()
    path.touch(0o444)
    if os.geteuid() != 0:
        with pytest.raises(PermissionError):
            save(ENGINE, path)
