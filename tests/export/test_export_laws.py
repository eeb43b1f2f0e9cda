"""Laws as C, against the JAX laws themselves."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmbd as mb
from c_tools import call, load_library, needs_compiler


class Network(eqx.Module):
    layers: eqx.nn.MLP

    def __call__(self, slip, normal_force):
        return normal_force * self.layers(jnp.stack([slip, slip**2]))[0]


def weights(activation, dtype):
    return eqx.nn.MLP(2, 1, 6, 2, activation, dtype=dtype, key=jax.random.key(0))


NORMAL_LAWS = {
    "Hertz": mb.Hertz(1e9),
    "HuntCrossley": mb.HuntCrossley(1e9, 5.0),
    "KelvinVoigt": mb.KelvinVoigt(1e7, 300.0),
    "PowerLaw": mb.PowerLaw(1e9, 1e6, 1.4, 1.1),
    "AdamsImpact": mb.AdamsImpact(1e8, 2.2, 1e4, 1e-5),
    "CylinderInBore": mb.CylinderInBore(0.02, 1e11, 2.0),
    "LankaraniNikravesh": mb.LankaraniNikravesh(1e9, 0.9),
    "Flores": mb.Flores(1e9, 0.6),
    "Restitution": mb.Restitution(1e9, 0.5),
    "function": lambda depth, speed: 1e9 * depth**1.5 * (1 + jnp.arctan(3 * speed)),
}
FRICTION_LAWS = {
    "Coulomb": lambda: mb.Coulomb(0.2, 0.01),
    "Stribeck": lambda: mb.Stribeck(0.3, 0.2, viscous=0.1, slip_speed=0.01),
    "Dahl": lambda: mb.Dahl(0.15),
    "LuGre": lambda: mb.LuGre(0.15, 0.1, viscous=0.2),
    "ElastoPlastic": lambda: mb.ElastoPlastic(0.15, 0.1),
    "network": lambda: Network(weights(jnp.tanh, float)),
    "float32 network": lambda: Network(weights(jax.nn.softplus, np.float32)),
}


def assert_c_equals(law, expected, states, folder, **options):
    mb.export.c(law, folder / "law.c", name="law", **options)
    library = load_library(folder / "law.c")
    both = jax.jit(jax.vmap(lambda x: (expected(x), jax.jacfwd(expected)(x))))(states)
    shapes = [array.shape[1:] for array in both]
    results = zip(*(call(library.law, state, shapes=shapes) for state in states), strict=True)
    for ours, theirs in zip(results, map(np.asarray, both), strict=True):
        # Where terms cancel, their rounding counts against the size of the entry elsewhere.
        allowed = 1e-12 * abs(theirs) + 1e-15 * abs(theirs).max(axis=0)
        assert (abs(np.array(ours) - theirs) <= allowed).all()
    return library


@needs_compiler
@pytest.mark.parametrize("name", NORMAL_LAWS)
def test_normal_law_and_its_slopes_equal_jax_in_and_out_of_contact(name, tmp_path):
    law = NORMAL_LAWS[name]
    ready = law if name == "function" else law.prepared(1e-4)
    count = 3 if name in ("LankaraniNikravesh", "Flores", "Restitution") else 2
    states = np.random.default_rng(1).uniform([-2e-5, -1, 0], [2e-5, 1, 2], (200, 3))[:, :count]
    states[0] = 0

    def expected(x):
        force = ready(jnp.where(x[0] > 0, x[0], 1.0), *x[1:])
        return jnp.where((x[0] > 0) & (force > 0), force, 0.0)[None]

    assert_c_equals(law, expected, states, tmp_path, kind="normal", radial_clearance=1e-4)


@needs_compiler
@pytest.mark.parametrize("name", FRICTION_LAWS)
def test_friction_law_and_its_slopes_equal_jax(name, tmp_path):
    law, has_state = FRICTION_LAWS[name](), name in ("Dahl", "LuGre", "ElastoPlastic")
    states = np.random.default_rng(2).uniform([-0.03, 0, -1.5e-6], [0.03, 500, 1.5e-6], (200, 3))
    states[0], states[1:20, 1] = 0, 0

    def expected(x):
        return jnp.hstack(law(x[0], x[1], x[2:]) if has_state else [law(x[0], x[1])])

    library = assert_c_equals(law, expected, states[:, : 2 + has_state], tmp_path, kind="friction")
    if has_state:
        (start,) = call(library.law_initial_state, -1.0, shapes=[1])
        assert start == pytest.approx(-(0.15 if name == "Dahl" else 0.1) / 1e5, rel=1e-12)


def test_source_names_its_numbers_and_calls_the_c_library():
    source = mb.export.c(mb.HuntCrossley(1234567.891, 5.0))
    assert "stiffness, N/m^n */\n    1234567.891," in source
    assert all(word in source for word in ("depth", "approach_speed", "exp(", "log("))
    assert len(source.splitlines()) < 60


@pytest.mark.parametrize(
    ("law", "options", "complaint"),
    [
        (lambda d, v: jnp.sort(jnp.stack([d, v]))[0], {"kind": "normal"}, "operation 'sort'"),
        (lambda d, v: d, {}, "kind='normal'"),
        (mb.Hertz(-1.0), {}, "stiffness is -1"),
        (mb.Hertz(np.ones(3)), {}, "stiffness must be one number"),
        (mb.Hertz(1.0), {"kind": "friction"}, "friction must be a law"),
        (mb.Hertz(1.0), {"name": "f(){}"}, "name must be"),
        (mb.Hertz(1.0), {"name": "double"}, "means something else in C"),
        (mb.Hertz(1.0), {"name": "fmax"}, "means something else in C"),
        (mb.Hertz(1.0), {"name": "powf"}, "means something else in C"),
        (mb.CylinderInBore(0.02, 1e11), {}, "radial_clearance"),
        (mb.mechanisms.slider_crank(), {}, "Only a law"),
    ],
)
def test_refusal_names_the_cause_and_leaves_the_old_file(law, options, complaint, tmp_path):
    (path := tmp_path / "law.c").write_text("old")
    with pytest.raises(mb.ModelError, match=complaint):
        mb.export.c(law, path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
