import pickle

import jax
import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.optimize import brentq

import jaxmbd as mb
from jaxmbd.system import model as model_module
from jaxmbd.system.building import system_of
from jaxmbd.system.sparsity import plan_of
from models import GRAVITY, four_bar


def tree(parents, angles=None, ground=None, **parts):
    """Bars of 0.1 m and 0.1 kg, each hinged to its parent's end. Only their angles are given."""
    links = {}
    for i, parent in enumerate(parents):
        links[f"link{i}"] = mb.Bar(length=0.1, mass=0.1, angle=0.0 if angles is None else angles[i])
        links[f"hinge{i}"] = mb.Revolute(
            "ground" if parent < 0 else f"link{parent}.end", f"link{i}.start"
        )
    return mb.Model.planar(gravity=(0, -GRAVITY), ground=ground, **links, **parts)


def chain(links, **options):
    return tree(np.arange(links) - 1, **options)


def test_chain_of_100_links_falls_as_in_mujoco():
    """MuJoCo's RK4 at a step of 0.1 ms puts the tenth link's end here after a second."""
    run = mb.simulate(chain(100), [0, 1], step=2e-4)
    assert (run["link9.end.x"][-1], run["link9.end.y"][-1]) == pytest.approx(
        (0.4661646, -0.8846431), abs=5e-6
    )


def test_gradient_for_every_link_matches_differences_on_both_back_ends():
    model = chain(16, angles=np.random.default_rng(0).normal(size=16))

    def height(model, backend=None):
        return mb.simulate(model, [0, 0.1], step=2e-3, backend=backend)["link15.end.y"][-1]

    gradient = jax.grad(height)(model)
    for path in ("link3.mass", "link12.length", "link7.angle"):
        changes = model[path] + np.array([-1e-5, 1e-5])
        lower, upper = (height(model.replace({path: value})) for value in changes)
        assert gradient[path] == pytest.approx(float(upper - lower) / 2e-5, rel=1e-5, abs=1e-10)
    assert height(model, "xla") == pytest.approx(float(height(model)), rel=1e-10)


def test_patches_give_what_one_piece_gives(monkeypatch):
    friction = mb.LuGre(0.15, 0.1, stribeck_speed=0.01, stiffness=1e5, damping=30)
    model = four_bar(motor=mb.Motor("ground", "crank.start", speed=30.0)).replace(
        {
            "c": mb.ClearanceRevolute(
                "coupler.end", "rocker.end", 0.01, 1e-4, mb.HuntCrossley(1e9, 5), friction
            )
        }
    )

    def results():
        run = mb.simulate(model, np.linspace(0, 0.02, 5))
        return (
            run["rocker.angle"],
            run["b.force"],
            run.peak("c.normal_force"),
            run.peak("motor.torque"),
        )

    whole = results()
    monkeypatch.setattr(model_module, "_SMALL_COORDINATES", 0)
    model = mb.Model.planar(
        gravity=model["gravity"], ground=model["ground"], **{n: model[n] for n in model.names[::-1]}
    )
    assert system_of(model, np.zeros(())).patches
    for patched, expected in zip(results(), whole, strict=True):
        np.testing.assert_allclose(patched, expected, rtol=1e-3)


def test_closed_chain_hangs_as_its_forces_balance():
    links, span = 80, 6.0
    model = chain(
        links,
        angles=np.linspace(-1, 1, links),
        ground={"far": mb.Marker((span, 0))},
        hook=mb.Revolute("ground.far", f"link{links - 1}.end"),
    )
    lifts = 0.1 * GRAVITY * (np.arange(links) - (links - 1) / 2)
    pull = brentq(lambda h: 0.1 * np.cos(np.arctan(lifts / h)).sum() - span, 1, 1e3, xtol=1e-12)
    state = mb.equilibrium(model)
    assert state["hook.fx"] == pytest.approx(pull, rel=1e-7)
    assert state["link5.angle"] == pytest.approx(np.arctan(lifts[5] / pull), abs=1e-8)


@pytest.mark.parametrize(
    "build",
    [
        chain,
        lambda links: tree((np.arange(links) - 1) // 2),
        lambda links: tree(np.minimum(np.arange(links) - 1, 0)),
        lambda links: chain(links, hook=mb.Revolute("ground", f"link{links - 1}.end")),
    ],
    ids=["chain", "binary tree", "star", "loop"],
)
def test_elimination_grows_in_proportion(build):
    def products(links):
        system = jax.eval_shape(system_of, build(links), np.zeros(()))
        patches = tuple(patch.places for patch in system.patches)
        return len(plan_of(system.layout, patches, ("velocities", "constraints"), True, 3).products)

    assert products(400) < 4.1 * products(100)


def test_densely_coupled_model_is_refused():
    pairs = np.random.default_rng(0).integers(800, size=(3000, 2))
    springs = {
        f"s{n}": mb.Spring(f"link{a}", f"link{b}", 1.0, 1.0)
        for n, (a, b) in enumerate(pairs)
        if a != b
    }
    with pytest.raises(mb.ModelError, match="too interconnected"):
        mb.simulate(chain(800, **springs), [0, 1])


def test_model_past_the_size_limit_is_refused():
    rod = mb.Rod.straight(
        length=1, nodes=5000, axial_stiffness=1, bending_stiffness=1, mass_per_length=1
    )
    with pytest.raises(mb.ModelError, match="135,000 coordinates, and the limit is 120,000"):
        mb.simulate(mb.Model.planar(**{f"rod{i}": rod for i in range(9)}), [0, 1])


def test_like_parts_are_stored_once_and_keep_their_paths(tmp_path):
    model = chain(100)
    assert len(jax.tree.leaves(model)) == 4
    changed = model.replace({"link7.mass": 2, "hinge3": mb.Weld("link2.end", "link3.start")})
    assert (model["link7.mass"], changed["link7.mass"], changed["link8.mass"]) == (0.1, 2, 0.1)
    assert changed["hinge4"].ends() == ("link3.end", "link4.start")
    assert len(changed.parameters()) == 301
    batch = jax.vmap(lambda mass: model.replace({"link7.mass": mass}))(np.array([1.0, 2.0]))
    np.testing.assert_array_equal(batch["link7.mass"], [1, 2])
    assert pickle.loads(pickle.dumps(batch))["hinge4"].ends() == changed["hinge4"].ends()
    mb.save(changed, tmp_path / "chain.json")
    np.testing.assert_equal(mb.load(tmp_path / "chain.json").parameters(), changed.parameters())
    with pytest.raises(mb.ModelError, match=r"link7\.mass is -1 kg"):
        model.replace({"link7.mass": -1})
    with pytest.raises(mb.ModelError, match=r"Did you mean 'link7\.mass'"):
        model.replace({"link7.mas": 1})


def test_hanging_chain_of_16_links_has_the_frequencies_of_its_angles():
    model = chain(16, angles=np.full(16, -1.3))
    below = 15 - np.maximum.outer(np.arange(16), np.arange(16))
    mass = 1e-3 * (below + 0.5 - np.eye(16) / 6)
    squares = eigh(np.diag(1e-2 * GRAVITY * (np.diag(below) + 0.5)), mass, eigvals_only=True)
    np.testing.assert_allclose(2 * np.pi * mb.modes(model).frequencies, np.sqrt(squares))
