"""Time every public verb, first call and warm, on models that nothing was tuned to.

Usage, on Linux with a free core and a C compiler: python benchmarks/verbs.py
"""

import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

import jaxmbd as mb
from timing import in_new_process, seconds
from tree_peer import Tree

TIMES, BATCH = np.linspace(0, 0.5, 101), 8
ALLOWED = 1e-5  # m, between Exudyn's result and ours


def sprung_tree(links):
    """A binary tree of hinged bars, each held by a damped coil."""
    parts = {}
    for i in range(links):
        base, follower = f"bar{(i - 1) // 2}.end" if i else "ground", f"bar{i}.start"
        size = 0.7 ** int(np.log2(i + 1))
        parts[f"bar{i}"] = mb.Bar(length=size, mass=size**4, angle=0.0)
        parts[f"hinge{i}"] = mb.Revolute(base, follower)
        parts[f"coil{i}"] = mb.TorsionSpring(base, follower, 300 * size**5, damping=size**5)
    return mb.Model.planar(gravity=(0, -9.81), **parts), "coil0.stiffness", f"bar{links - 1}.end.y"


def sprung_arm(links):
    """Bars on ball joints in space, each turned against the last and held by a bushing."""
    parts, base = {}, "ground"
    for i in range(links):
        tip = mb.Marker((0.2, 0, 0), rotation=Rotation.from_rotvec([0.3, 0.2, 0.6]).as_matrix())
        turn = Rotation.from_rotvec(i * np.array([0.3, 0.2, 0.6])).as_matrix()
        inertia, follower = (1e-3, 4e-3, 4e-3), f"bar{i}.start"
        parts[f"bar{i}"] = mb.Bar(
            length=0.2, mass=1, inertia=inertia, rotation=turn, markers={"tip": tip}
        )
        parts[f"ball{i}"] = mb.Spherical(base, follower)
        parts[f"bush{i}"] = mb.Bushing(base, follower, 0, angular_stiffness=50, angular_damping=0.5)
        base = f"bar{i}.tip"
    model = mb.Model.spatial(gravity=(0, 0, -9.81), **parts)
    return model, "bush0.angular_stiffness", f"{base}.z"


def steel_arc(nodes):
    """A quarter circle of wire, which sags out of its plane."""
    angles = np.linspace(0, np.pi / 2, nodes)
    points = 0.5 * np.stack([np.sin(angles), 1 - np.cos(angles), 0 * angles], axis=1)
    wire = {"section": mb.Circle(0.003), "material": mb.Material(2e11, 0.3), "density": 7850}
    rod, clamp = mb.Rod.curved(points, damping=1e-3, **wire), mb.Weld("ground", "wire.start")
    return (
        mb.Model.spatial(gravity=(0, 0, -9.81), wire=rod, clamp=clamp),
        "wire.section.diameter",
        "wire.end.z",
    )


MODELS = {
    "3 bars": (sprung_tree, 3),
    "31 bars": (sprung_tree, 31),
    "255 bars": (sprung_tree, 255),
    "4 spatial bars": (sprung_arm, 4),
    "60-node spatial rod": (steel_arc, 60),
}


def cell(function, *arguments):
    first, warm = seconds(function, *arguments), seconds(function, *arguments, repeats=3)
    return f"{first:.2g} s, {warm * 1e3:,.{1 if warm < 0.01 else 0}f} ms"


def against_exudyn(model, verb, of, value):
    if verb == "modes":
        return ""
    duration = [TIMES[-1]] * (verb == "simulate")
    theirs = getattr(Tree(model), verb)(*duration, float(of(value)), ALLOWED)
    return ", ".join(
        f"{theirs / seconds(call, value, repeats=5):.2g}x" for call in (of, jax.jit(of))
    )


def model_rows(label):
    build, size = MODELS[label]
    model, path, signal = build(size)
    verbs = {
        "simulate": lambda model: mb.simulate(model, TIMES)[signal][-1],
        "equilibrium": lambda model: mb.equilibrium(model)[signal],
        "modes": lambda model: mb.modes(model, count=3).frequencies[0],
    }
    rows, values = [], model[path] * np.linspace(1, 1.2, BATCH)
    for name, verb in verbs.items():

        def of(value, verb=verb):
            return verb(model.replace({path: value}))

        cells = [cell(of, values[0]), cell(jax.jit(of), values[0])]
        cells += [cell(jax.jit(jax.vmap(of)), values), cell(jax.jit(jax.grad(of)), values[0])]
        cells.append(against_exudyn(model, name, of, values[0]) if build is sprung_tree else "")
        rows.append(f"| `{name}`, {label} | {' | '.join(cells)} |")

    record = mb.simulate(model.replace({path: values[-1]}), TIMES).to_pandas(signal)
    record += np.random.default_rng(0).normal(0, 0.01 * record[signal].std(), record.shape)
    studies = {
        "fit": lambda: mb.fit(model, record, [path], progress=False).ok,
        "sweep": lambda: (
            mb.sweep(
                model,
                {path: values},
                times=TIMES,
                measure=lambda run: {"y": run[signal][-1]},
                progress=False,
            )["ok"].values
        ),
    }
    return "\n".join(
        rows + [f"| `{name}`, {label} | {cell(call)} | | | | |" for name, call in studies.items()]
    )


def file_rows():
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (1000, 1_000_000):
            file, times = folder / f"{count}.csv", np.arange(count) * 1e-4
            pd.DataFrame({"t": times, "acc": np.sin(times)}).to_csv(file, index=False)
            rows[f"`read_measurements`, {count:,} rows"] = cell(
                lambda file=file: len(mb.read_measurements(file, time="t", signals={"a.ax": "acc"}))
            )
        for cells in ((8, 2, 2), (40, 12, 8)):
            mesh = mb.fe.Mesh.box((0.4, 0.12, 0.08), cells)
            solid = mb.fe.solid(mesh, youngs_modulus=7e10, poisson_ratio=0.33, density=2700)
            rows[f"`fe.craig_bampton`, {solid.stiffness.shape[0]:,} DOF"] = cell(
                lambda solid=solid: (
                    mb.fe.craig_bampton(solid, ["start", "end"], modes=10).frequencies
                )
            )
        model = sprung_tree(3)[0]
        rows["`export.adams`, 3 bars"] = cell(
            lambda: mb.export.adams(model, folder / "adams") and None
        )
        rows["`export.fmu`, 3 bars"] = cell(
            lambda: mb.export.fmu(model, folder / "tree.fmu", outputs=["bar2.y"]) and None
        )
    return "\n".join(f"| {name} | {figures} | | | | |" for name, figures in rows.items())


if __name__ == "__main__":
    core = sorted(os.sched_getaffinity(0))[:1]
    print(f"| First call, warm | Plain | `jit` | `vmap` of {BATCH} | `grad` | Against Exudyn |")
    print("|---|---|---|---|---|---|")
    for label in MODELS:
        print(in_new_process(core, model_rows, label), flush=True)
    print(in_new_process(core, file_rows))
