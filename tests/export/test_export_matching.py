"""Units of IMPACT's parameters, and comparison with another program's table."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import jaxmbd as mb
from models import oscillator, swing

# In metres, newtons and seconds, by definition.
SIZES = {
    "MMKS": (1e-3, 1, 1),
    "cgs": (1e-2, 1e-5, 1),
    "IPS": (0.0254, 0.45359237 * 9.80665, 1),
    ("mm", "kN", "ms"): (1e-3, 1e3, 1e-3),
    ("MILLIMETER", "KG_FORCE", "SECOND"): (1e-3, 9.80665, 1),
}


@pytest.mark.parametrize("units", SIZES, ids=str)
def test_impact_gives_the_same_force_in_either_units(units):
    length, force, time = SIZES[units]
    for k, n, c, full, depth, speed in np.random.default_rng(0).uniform(1, 3, (10, 6)):
        given = {"stiffness": k, "exponent": n, "damping": c, "damping_depth": full}
        law, share = mb.export.impact_to_si(**given, units=units), min(depth / full, 1)
        expected = k * depth**n + c * share**2 * (3 - 2 * share) * speed
        assert law(depth * length, speed * length / time) == pytest.approx(
            expected * force, rel=1e-12
        )
        assert mb.export.impact_from_si(law, units) == pytest.approx(given, rel=1e-14)


@pytest.mark.parametrize(
    ("law", "units", "complaint"),
    [
        (mb.AdamsImpact(1e8, 2.2, 1e4, 1e-5), "MMGS", "Did you mean 'MMKS'"),
        (mb.AdamsImpact(1e8, 2.2, 1e4, 1e-5), ("mm", "kg", "s"), "'kg' is not .* converts to N"),
        (mb.AdamsImpact(1e8, 2.2, 1e4, 1e-5), ("9**9**9", "N", "s"), "not the name of a unit"),
        (mb.AdamsImpact(1e8, 2.2, 1e4, 1e-5), ("mm", "N"), "a length, a force and a time"),
        (mb.AdamsImpact(-1, 2.2, 1e4, 1e-5), "MKS", "stiffness is -1"),
        (mb.Hertz(1e9), "MMKS", "Only an AdamsImpact"),
    ],
)
def test_wrong_law_or_units_are_refused(law, units, complaint):
    with pytest.raises(mb.ModelError, match=complaint):
        mb.export.impact_from_si(law, units)


@pytest.fixture(scope="module")
def run():
    return mb.simulate(oscillator(), np.linspace(0, 1, 101))


def test_errors_are_those_that_were_put_into_the_table(run, tmp_path):
    times = np.linspace(0, 2, 101)
    position, speed = swing(times) + 1e-4, swing(times, rate=1) / 1.25
    position[[7, 20]] = np.nan, position[20] + 9e-4
    columns = {"Time (s)": times, "DX (mm)": 1e3 * position, "VX (mm/s)": 1e3 * speed}
    pd.DataFrame(columns).to_csv(tmp_path / "adams.tab", sep="\t", index=False)
    table = mb.read_measurements(
        tmp_path / "adams.tab", signals={"block.x": "DX", "block.vx": "VX"}
    )

    comparison = mb.export.compare(run, table)
    x, vx = (comparison.errors.loc[name] for name in table)
    assert (x["samples"], vx["samples"], x["unit"]) == (50, 51, "m")
    assert [*x[["rms", "largest", "time_of_largest"]]] == pytest.approx(
        [1e-4 * (149 / 50) ** 0.5, 1e-3, 0.4], rel=1e-3
    )
    assert [*vx[["relative_rms", "peak_ratio"]]] == pytest.approx([0.25, 1.25], rel=1e-3)

    figure = comparison.plot()
    theirs, ours = (line.get_ydata() for line in figure.axes[2].lines)
    np.testing.assert_allclose([1.25 * theirs, ours], [swing(times[:51], rate=1)] * 2, atol=1e-5)
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        (pd.DataFrame({"block.x": [1.0, 2.0]}), "indexed by increasing times"),
        (pd.DataFrame({"block.x": [1.0, 2.0]}, [5.0, 6.0]), "no value of block.x between 0 and 1"),
        (pd.DataFrame({"blok.x": [1.0, 2.0]}, [0.0, 1.0]), "Did you mean 'block.x'"),
        (pd.DataFrame({"block.x": ["1", "2"]}, [0.0, 1.0]), "finite numbers"),
        ("adams.tab", "read_measurements"),
    ],
)
def test_table_that_cannot_be_compared_is_refused(run, table, complaint):
    with pytest.raises(mb.ModelError, match=complaint):
        mb.export.compare(run, table)
