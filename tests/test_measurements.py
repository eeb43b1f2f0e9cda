"""Files as loggers and spreadsheets save them give the numbers that were written, or a message."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyuff
from scipy.io import savemat

from jaxmbd.files.measurements import MeasurementError, read_measurements

G = 9.80665  # m/s^2, by definition
ACC = {"time": "t", "signals": {"slider.ax": "acc"}}
SAMPLES = Path(__file__).parents[2] / "shared" / "data" / "measured"


@pytest.fixture
def read(tmp_path):
    def read(content, name="rig.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_measurements(path, **options)

    return read


def assert_table(table, times, columns):
    index = pd.Index(times, dtype=float, name="time")
    expected = pd.DataFrame(columns, index, dtype=float)
    pd.testing.assert_frame_equal(table, expected, rtol=1e-12, atol=0)


def random_dialect(random, times, values):
    """The text of a log in ms, g and mm, and the line that each row of it is on."""

    def pick(*options):
        return options[random.integers(len(options))]

    separator, mark, minus = pick(",", ";", "\t", "|", "   "), pick(".", ","), pick("-", "\u2212")
    is_spaced, case = separator == "   ", pick(str, str.upper, str.title)
    quote = '"' if mark == separator else pick("", "", '"')
    pad, end = pick("", " "), pick("", separator)
    gap, form = pick("NaN", "NaN" if is_spaced else ""), pick("{:.4f}", "{:.8E}", "{}")

    def line(cells):
        return (separator + pad).join(quote + cell + quote for cell in cells) + end

    def cell(value):
        text = form.format(value).replace(".", mark).replace("-", minus)
        return gap if np.isnan(value) else text

    order = random.permutation(3)
    names = np.array([case(name) for name in ("t", "acc", "pos")])[order]
    units = np.array(["ms", "g", "mm"])[order]
    lines = pick([], [f"sep={separator}"] * (not is_spaced))
    lines += pick([], ["Rig 4, run 12", ""], [line(["Rate", "1000"])], ["# t is from the trigger"])
    if style := pick("", "{} [{}]", "{} ({})"):
        lines += [pick("", "# ") + line(map(style.format, names, units))]
    else:
        lines += [line(names), line(map(pick("{}", "[{}]").format, units))]
    rows = []
    for row in np.column_stack([times, values])[:, order]:
        lines += pick([], [], [], [""], ["# paused; 3, 4"], [separator * 2])
        lines.append(line(map(cell, row)))
        rows.append(len(lines))
    newline = pick("\n", "\r\n", "\r")
    return pick("", "\ufeff") + newline.join(lines) + pick("", newline), rows


@pytest.mark.parametrize("seed", range(4))
def test_every_dialect_gives_the_same_table_and_blames_the_same_row(read, seed):
    random = np.random.default_rng(seed)
    options = {"time": "t", "signals": {"slider.ax": "acc", "slider.x": "pos"}}
    for _ in range(40):
        count = random.integers(3, 12)
        times = np.cumsum(random.integers(1, 9, count)) - 0.5
        values = random.normal(0, 50, (count, 2)).round(4)
        values[random.random(values.shape) < 0.1] = np.nan
        text, _ = random_dialect(random, times, values)
        expected = {"slider.ax": values[:, 0] * G, "slider.x": values[:, 1] / 1000}
        assert_table(read(text, **options), times / 1000, expected)

        times[wrong := random.integers(1, count)] = -7.5
        text, rows = random_dialect(random, times, values)
        with pytest.raises(MeasurementError, match=rf"rig.csv, row {rows[wrong]}: .* backwards"):
            read(text, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("t,acc\n0,1.5\n1,1234\n", {}),
        ("Time,12:30:00\nt,09:00\n1000,2\n\n t , ACC \n0, 1.5 \n1,1234\n", {}),
        ('t,acc,note\n0,1.5,"two\nlines, 3"\n1,1234,5" bolt\n', {}),
        ("t acc\n--- ---\n0\t 1.5\n1 1234\n", {}),
        ("t,ratio,acc\nTime,Ratio,Acceleration\ns,1,m/s2\n0,2,1.5\n1,2,1234\n", {}),
        ("t;acc\n0;1,5\n1;1.234\n", {"decimal": ","}),
        ("t;acc\n0;1,500\n1;1 234,0\n", {"decimal": ","}),
        ('t,acc\n0,1.5\n1,"1,234"\n', {"decimal": "."}),
        ("t,acc [V]\n0,0.75\n1,617\n", {"units": {"acc": "2 m/s^2"}}),
        ("t,acc [g]\n0,1500\n1,1234000\n", {"units": {"slider.ax": "mm/s²"}}),
        ("t,acc\n2024-02-29T23:59:59.5Z,1.5\n2024-03-01T01:00:00.5+01:00,1234\n", {}),
        ("t;acc\n09:59:59,25;1,5\n10:00:00,25;1234\n", {}),
        ("t;acc\n01.02.2024 09:59:59;1,5\n01.02.2024 10:00:00;1234\n", {}),
        ("Rig 4\n7 0 1.5\n7 1 1234\n", {"time": 1, "signals": {"slider.ax": 2}}),
        ("a,b\nms,m/s2\n0,1.5\n1000,1234\n", {"time": 0, "signals": {"slider.ax": 1}}),
        ("t (s)  Motor speed  acc\n0  9  1.5\n1  9  1234\n", {}),
        ("t,acc [m/s2]\ns,-\n0,1.5\n1,1234\n", {}),
        ("Rig, A\n# a [ms],b\n0,1.5\n1000,1234\n", {"time": 0, "signals": {"slider.ax": 1}}),
        (
            "a,b\nclock,mm/s2\n0:00:00,1500\n0:00:01,1234e3",
            {"time": 0, "signals": {"slider.ax": 1}},
        ),
        ("t,acc\n0,1.5\n1,1234\n".encode("utf-16"), {"encoding": "utf-16"}),
        (
            "时间,加速度\uff08m/s2\uff09\n0,1.5\n1,1234\n".encode("gbk"),
            {"encoding": "gbk", "time": "时间", "signals": {"slider.ax": "加速度"}},
        ),
    ],
)
def test_untidy_file_reads_like_a_clean_one(read, text, options):
    assert_table(read(text, **ACC | options), [0, 1], {"slider.ax": [1.5, 1234]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Rig\nt,accel\n0,1\n", "row 2: there is no column 'acc'. Did you mean 'accel'"),
        ("Rig\ntime,a\n0,1\n", "row 2: there is no column 't'"),
        ("0,1\n1,2\n", "by number"),
        ("t,acc,acc\n0,1,2\n", r"row 1: columns \[1, 2\] are all named 'acc'"),
        ("t,acc\n0,1\n\n# note\n1,OVER\n", "row 5: column 'acc' holds 'OVER', which is not a"),
        ("t,acc\n0,OVER\n1,2\n", "row 2: column 'acc' holds 'OVER'"),
        ("t,acc\nstart,2\n1,2\n", "row 2: column 't' holds 'start'"),
        ("t,acc\n0,True\n1,False\n", "row 2: column 'acc' holds 'True'"),
        ("t,acc\n0,1\n#DIV/0!,2\n", "row 3: column 't' holds '#DIV/0!'"),
        ("t,acc\n0,1\nt,acc\n1,2\n", "row 3: column 't' holds 't'"),
        ('t,acc,note\n0,1,"a\nb"\n1,x,c\n', "row 4: column 'acc' holds 'x'"),
        ('t,acc\n0,"1\n1,2\n', "row 2: a quotation mark"),
        ("t,acc\n0,1\n1,1e999\n", "row 3: column 'acc' is infinite"),
        ("t,acc\n0,1\n,2\n", "row 3: the time is missing"),
        ("t,acc\n0,1\n\n0,2\n", "row 4: the time 0 s is repeated from row 2"),
        ("t,acc\n1,1\n0,2\n", "row 3: the time goes backwards"),
        ("t,acc\n01/02/2024 10:00:00,1\n02/02/2024 10:00:00,2\n", "row 3: .* only one way"),
        ("t,acc\n45352.41667,1\n45352.41668,2\n", "row 2: .* seconds or a date that counts days"),
        ("t,acc\n739312.41667,1\n739312.41668,2\n", "row 2: .* seconds or a date"),
        ("t,acc\n10:01,1\n10:02,2\n", "row 2: .* only one way"),
        ('t,acc\n0,"1,234"\n', "row 2: .* '1,234', .* ambiguous .* decimal="),
        ("t;acc\n0;1.234\n", "row 2: .* ambiguous"),
        ("t;acc\n0,5;1.234,5\n", "row 2: .* ambiguous"),
        ("t,acc\n0,5,1,5\n", "row 2: it has 4 cells, but there are 2 columns"),
        ("t acc x\n0 1 2\n1 2\n2 3 4\n", "row 3: it has 2 cells"),
        ("t,acc\ns,gees\n0,1\n", "row 2: the unit 'gees' of column 'acc' is unknown"),
        ("t,acc [g]\ns,m/s2\n0,1\n", "row 2: column 'acc' is in both"),
        ("t,acc\n0,1\x005\n", "row 2: a zero byte"),
        ("t,acc\n0,1\n# 加速度".encode("gbk"), "row 3: .* encoding="),
        ("t,acc\n", "no row of numbers"),
        ("", "no row of numbers"),
    ],
)
def test_bad_file_is_refused_with_its_row_and_the_cause(read, text, message):
    with pytest.raises(MeasurementError, match=f"rig.csv.*{message}"):
        read(text, **ACC)


@pytest.mark.parametrize(
    ("signal", "units", "in_si"),
    [
        ("slider.ax", ["g", "G"], G),
        ("slider.ax", ["mg"], G / 1000),
        ("slider.ax", ["m/s2", "m/s²", "m/s^2", "m/s**2", "m·s⁻²", "m s-2", "m/s/s", "m/(s^2)"], 1),
        ("slider.x", ["µm", "μm", "um", "0.001 mm"], 1e-6),
        ("actuator.position", ["mm", "MM"], 1e-3),
        ("actuator.speed", ["in/s"], 0.0254),
        ("motor.speed", ["rpm", "RPM", "rev/min", "r/min"], np.pi / 30),
        ("motor.angle", ["deg", "°", "degrees"], np.pi / 180),
        ("crank.wz", ["deg/s", "°/s", "Grad/s"], np.pi / 180),
        ("motor.torque", ["Nm", "N·m", "N m", "N*m", "N.m", "N-m", "NM", "-"], 1),
        ("motor.torque", ["Nmm", "mNm"], 1e-3),
        ("pin.normal_forces[1]", ["kN"], 1e3),
        ("oil", ["°C"], 274.15),
    ],
)
def test_units_are_converted_to_si(read, signal, units, in_si):
    for unit in units:
        table = read(f"t [ms],a [{unit}]\n5,1\n", signals={signal: "a"})
        assert_table(table, [0.005], {signal: [in_si]})


@pytest.mark.parametrize(
    ("signal", "unit", "message"),
    [
        ("slider.ax", "mm", r"cannot be converted to m/s\^2"),
        ("slider.ax", "V", "calibration"),
        ("crank.angle", "%", "cannot be converted to rad"),
        ("crank.wz", "Hz", "turns or radians"),
        ("motor.speed", "1/min", "turns or radians"),
        ("load", "g", "ambiguous"),
        ("slider.x", "°C", "cannot be converted to m"),
        ("noise", "dB", "cannot be converted to SI"),
        *(("slider.x", unit, "unknown") for unit in ["9**9**9", "m**9**9**9", "exit()m", "0 m"]),
    ],
)
def test_unit_that_does_not_fit_its_signal_is_refused(read, signal, unit, message):
    with pytest.raises(MeasurementError, match=f"row 2: the unit .*{message}"):
        read(f"t,a\ns,{unit}\n0,1\n", signals={signal: "a"})


@pytest.mark.parametrize(
    ("heading", "units", "last", "duration"),
    [
        ("t", {"time": "day"}, 45352.75, 21600),
        ("t", {"time": "s"}, 45352.75, 0.25),
        ("t [s]", None, 45352.75, 0.25),
        ("time_s", None, 45352.75, 0.25),
        ("t", None, 45362.5, 10),
    ],
)
def test_times_like_a_date_are_read_once_their_unit_is_clear(read, heading, units, last, duration):
    table = read(f"{heading},x\n45352.5,1\n{last},2\n", units=units)
    assert np.ptp(table.index) == duration


def test_unit_in_a_name_or_under_a_misspelt_key_does_not_pass_for_si(read):
    with pytest.raises(MeasurementError, match=r"units=\{'t_ms': 'ms'\}"):
        read("t_ms,x\n0,1\n", time="t_ms")
    with pytest.raises(MeasurementError, match=r"units=\{'t_min': 'min'\}"):
        read("t_min,x\n0,1\n", time="t_min")
    with pytest.raises(MeasurementError, match=r"units=\{'load_Nmm': 'Nmm'\}"):
        read("t,load_Nmm\n0,1\n", signals={"motor.torque": "load_Nmm"})
    assert_table(read("t,x_min\n0,1\n", signals={"slider.x": "x_min"}), [0], {"slider.x": [1]})
    with pytest.raises(MeasurementError, match="Did you mean 'acc'"):
        read("t,acc\n0,1\n", **ACC, units={"accel": "g"})


def test_without_signals_each_column_keeps_its_name(read):
    table = read(',Time,x (mm),"cube.rotation[0,1]"\n0,0,1,0.5\n1,1,,0.25\n')
    assert_table(table, [0, 1], {"x": [0.001, np.nan], "cube.rotation[0,1]": [0.5, 0.25]})


def test_split_gives_a_table_for_each_run_of_labels(read):
    first, second, third = read("toss,t,x\na,0,1\na,1,2\nb,0,3\na,0,4\n", split="toss")
    assert_table(first, [0, 1], {"x": [1, 2]})
    assert_table(second, [0], {"x": [3]})
    assert_table(third, [0], {"x": [4]})


def test_file_over_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(10**9 + 1)
    with pytest.raises(MeasurementError, match="limit of 1 GB"):
        read_measurements(path)


def test_text_cell_far_down_a_long_log_is_found(read):
    rows = "".join(f"{i};{i},5\n" for i in range(50_000))
    with pytest.raises(MeasurementError, match="row 50002: column 'acc' holds 'OVER'"):
        read(f"t;acc\n{rows}50000;OVER\n", **ACC)


def test_matlab_vectors_structures_and_matrices_are_columns(tmp_path, read):
    path, matrix = tmp_path / "rig.mat", np.array([[0, 4], [1, 5], [1, 6]])
    savemat(path, {"t": [0, 1, 3], "rig": {"acc": [1, 2, np.nan], "rate": 9}, "m": matrix})
    signals = {"slider.ax": "rig.acc", "slider.x": "m[1]"}
    table = read_measurements(path, time="t", signals=signals, units={"rig.acc": "g"})
    assert_table(table, [0, 1, 3], {"slider.ax": [G, 2 * G, np.nan], "slider.x": [4, 5, 6]})
    with pytest.raises(MeasurementError, match=r"rig.mat, row 3: .* repeated"):
        read_measurements(path, time="m[0]")
    with pytest.raises(MeasurementError, match="damaged"):
        read(path.read_bytes()[:200], "cut.mat")
    with pytest.raises(MeasurementError, match=r"v7\.3 .* '-v7'"):
        read(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400), "new.mat")


def write_uff(path, *channels):
    nodes = {"rsp_node": 1, "rsp_dir": 1, "ref_node": 1, "ref_dir": 1}
    common = {"type": 58, "func_type": 1, "abscissa_spacing": 1, "orddenom_spec_data_type": 0}
    common |= {"abscissa_spec_data_type": 17, "abscissa_axis_units_lab": "ms", **nodes}
    sets = [
        common | {"id1": name, "ordinate_axis_units_lab": unit, "x": x, "data": 2 * x}
        for name, unit, x in channels
    ]
    pyuff.UFF(str(path)).write_sets(sets, mode="overwrite")


def test_uff_channels_bring_their_own_times_and_units(tmp_path, monkeypatch):
    path, x = tmp_path / "rig.uff", np.arange(5.0)
    write_uff(path, ("acc", "g", x), ("pos", "mm", x), ("slow", "N", 2 * x))
    table = read_measurements(path, signals={"slider.ax": "acc", "slider.x": 2})
    assert_table(table, x / 1000, {"slider.ax": 2 * G * x, "slider.x": x / 500})
    with pytest.raises(MeasurementError, match="'slow' and 'acc' differ in their times"):
        read_measurements(path)
    monkeypatch.setitem(sys.modules, "pyuff", None)
    with pytest.raises(ImportError, match="pip install pyuff"):
        read_measurements(path)


@pytest.mark.skipif(not SAMPLES.exists(), reason="the measured records are not in the repository")
def test_published_records_read_as_their_sources_describe():
    tosses = read_measurements(SAMPLES / "cube_tosses.csv", signals={"cube.z": "z_m"}, split="toss")
    assert (len(tosses), sum(map(len, tosses))) == (100, 10_208)
    assert all(toss.index[1] == pytest.approx(1 / 148, rel=1e-4) for toss in tosses)
    swing = read_measurements(SAMPLES / "pendulum_free_swing.csv", time="t_s")
    np.testing.assert_allclose(swing.index, np.linspace(0, 55, 55_001))


def test_importing_the_reader_leaves_its_libraries_for_later():
    code = "import sys, jaxmbd.files.measurements; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "pint", "pyuff", "xarray"} & set(modules)
