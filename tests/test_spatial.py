"""The same parts in space."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxmbd as mb
from jaxmbd.core.rotations import SpatialRotation
from models import GRAVITY, four_bar


def vector(run, frame, prefix=""):
    return np.stack([run[f"{frame}.{prefix}{axis}"] for axis in "xyz"], axis=-1)


@pytest.mark.parametrize("seed", range(8))
def test_rotations_agree_with_scipy(seed):
    random = np.random.default_rng(seed)
    first, second = Rotation.random(2, rng=random)
    point, turn = random.normal(size=3), random.normal(size=3) * 10.0 ** -random.integers(6)
    ours = [SpatialRotation.from_matrix(r.as_matrix()) for r in (first, second)]
    expected = (first.inv() * second * Rotation.from_rotvec(turn)).apply(point)
    between = ours[0].inverse() @ ours[1]
    sixth_order = 1e-13 + 1e-4 * np.linalg.norm(turn) ** 7
    np.testing.assert_allclose(between.turned(turn).apply(point), expected, atol=sixth_order)
    np.testing.assert_allclose(between.vector(), (first.inv() * second).as_rotvec())


def test_slider_crank_in_a_tilted_plane_equals_the_planar_one():
    planar = mb.mechanisms.slider_crank()
    tilt = Rotation.from_rotvec([1.1, -0.7, 2.0]).as_matrix()
    bodies = {
        name: {"inertia": [3e-5, 2e-4, planar[f"{name}.inertia"]], "mass": planar[f"{name}.mass"]}
        | {"at": x * tilt[:, 0], "rotation": tilt}
        for name, x in {"crank": 0, "rod": 0.05, "slider": 0.17}.items()
    }
    spatial = mb.Model.spatial(
        gravity=tilt @ [0, -9.81, 0],
        ground={"bed": mb.Marker(rotation=tilt)},
        crank=mb.Bar(length=0.05, **bodies["crank"]),
        rod=mb.Bar(length=0.12, **bodies["rod"]),
        slider=mb.RigidBody(**bodies["slider"]),
        main=mb.Revolute("ground.bed", "crank.start"),
        motor=mb.Motor("ground.bed", "crank.start", speed=62.8),
        crankpin=planar["crankpin"],
        wristpin=planar["wristpin"],
        guide=mb.Prismatic("ground.bed", "slider"),
    )
    times = np.linspace(0, 0.15, 76)
    in_space, in_plane = (mb.simulate(model, times, step=1e-5) for model in (spatial, planar))
    for signal in ("wristpin.normal_force", "wristpin.ex", "motor.torque"):
        size = np.abs(in_plane[signal]).max()
        np.testing.assert_allclose(in_space[signal], in_plane[signal], atol=1e-6 * size)
    np.testing.assert_allclose(
        vector(in_space, "rod.end") @ tilt, vector(in_plane, "rod.end"), atol=1e-10
    )


def test_tumbling_body_keeps_its_angular_momentum():
    inertia = np.array([[2.0, 0.3, 0.1], [0.3, 3.0, -0.2], [0.1, -0.2, 4.0]])
    spin = np.array([0.5, 5.0, 0.5])
    model = mb.Model.spatial(top=mb.RigidBody(mass=1.0, inertia=inertia, angular_velocity=spin))
    run = mb.simulate(model, np.linspace(0, 5, 21), step=1e-4)
    turn = np.asarray(run["top.rotation"])
    momentum = np.einsum("tij,jk,tlk,tl->ti", turn, inertia, turn, vector(run, "top", "w"))
    assert turn[:, 1, 1].min() < -0.5
    np.testing.assert_allclose(momentum, np.broadcast_to(inertia @ spin, (21, 3)), atol=1e-5)


def test_door_on_a_leaning_hinge_has_the_closed_form_acceleration_and_slope():
    def acceleration(lean):
        cosine, sine = jax.numpy.cos(lean), jax.numpy.sin(lean)
        frame = [[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]]
        model = mb.Model.spatial(
            gravity=(0, 0, -GRAVITY),
            ground={"post": mb.Marker(rotation=frame)},
            door=mb.Bar(length=0.8, mass=5.0),
            hinge=mb.Revolute("ground.post", "door.start"),
        )
        return mb.simulate(model, [0, 1e-3], step=1e-4)["door.end.az"][-1]

    value, slope = jax.value_and_grad(acceleration)(0.3)
    assert value == pytest.approx(-1.5 * GRAVITY * np.sin(0.3) ** 2, rel=1e-6)
    assert slope == pytest.approx(-1.5 * GRAVITY * np.sin(0.6), rel=1e-6)


def test_four_bar_of_slender_links_and_redundant_hinges_runs_in_any_plane():
    flat = four_bar(motor=mb.Motor("ground", "crank.start", speed=10.0))
    times = np.linspace(0, 5, 51)

    def torque(tilt, turns):
        model = mb.Model.spatial(
            gravity=-GRAVITY * tilt[:, 1],
            ground={
                "a": mb.Marker(rotation=tilt),
                "bearing": mb.Marker(0.3 * tilt[:, 0], rotation=tilt),
            },
            **{
                name: mb.Bar(length=bar.length, mass=bar.mass, rotation=tilt @ turn)
                for (name, bar), turn in zip(flat.bodies.items(), turns, strict=True)
            },
            **flat.connections
            | {
                "a": mb.Revolute("ground.a", "crank.start"),
                "motor": mb.Motor("ground.a", "crank.start", speed=10.0),
            },
        )
        return mb.simulate(model, times)["motor.torque"]

    tilts = Rotation.random(16, rng=0).as_matrix()
    turns = Rotation.from_euler("z", [[bar.angle] for bar in flat.bodies.values()]).as_matrix()
    expected = np.broadcast_to(mb.simulate(flat, times)["motor.torque"], (16, 51))
    np.testing.assert_allclose(jax.vmap(torque, (0, None))(tilts, turns), expected, atol=1e-4)
