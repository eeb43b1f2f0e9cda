"""Fit four mechanisms from poor guesses to noisy data from SciPy, and print a Markdown table.

Usage, on two free cores: python benchmarks/recovery.py [fits] [reference.py]

The data come from `examples/scipy_slider_crank.py`, or from a second independent solver if its
file is given.
"""

import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas

import jaxmbd as mb
from cases import PRECISION_CASES
from exudyn_peer import Peer
from jaxmbd.study.fitting.experiment import Experiment

KINETIC, STATIC = "wristpin.friction.mu_kinetic", "wristpin.friction.mu_static"
CLEARANCE = "wristpin.radial_clearance"
PATHS = ["wristpin.normal.stiffness", "wristpin.normal.dissipation", KINETIC, CLEARANCE]
ALLOWED = np.array([0.01, 0.01, 0.01, 0.001])
TIED = {STATIC: (KINETIC, 1.5)}


def machine(rpm, crank, rod, masses, **joint):
    """The inertia of its rod is a slender bar's."""
    sizes = {"crank_length": crank, "rod_length": rod, "speed": rpm * np.pi / 30}
    changes = {"rod.mass": masses[0], "rod.inertia": masses[0] * rod**2 / 12}
    return mb.mechanisms.slider_crank(**sizes, **joint).replace(
        changes | {"slider.mass": masses[1]}
    )


COMPRESSOR = machine(
    1450, 0.03, 0.14, (0.6, 0.9),
    bore_radius=0.012, radial_clearance=4e-5,
    normal=mb.HuntCrossley(2e10, 1.0), friction=mb.LuGre(0.12, 0.08),
)  # fmt: skip
FEEDER = machine(
    240, 0.12, 0.4, (1.5, 4.0),
    bore_radius=0.015, radial_clearance=3e-4,
    normal=mb.HuntCrossley(3e8, 2.0), friction=mb.LuGre(0.3, 0.2),
)  # fmt: skip
# Each with its turns and its samples. The search was not tuned on the last two.
CASES = {
    "gentle": (PRECISION_CASES["gentle"][0], 1, 1001),
    "flores_lugre": (PRECISION_CASES["flores_lugre"][0], 0.5, 1201),
    "compressor": (COMPRESSOR, 1, 2001),
    "feeder": (FEEDER, 1, 1251),
}


def acceleration(model, times):
    friction, normal = model["wristpin.friction"], model["wristpin.normal"]
    links = {
        f"{body}_{field}": float(model[f"{body}.{field}"])
        for body, fields in (("crank", ["length"]), ("rod", ["length", "mass", "inertia"]))
        for field in fields
    } | {"slider_mass": float(model["slider.mass"])}
    gravity = np.zeros(2) if model["gravity"] is None else model["gravity"]
    speed, bore, clearance = (
        float(model[path]) for path in ("motor.speed", "wristpin.bore_radius", CLEARANCE)
    )
    contact = float(normal.stiffness), float(normal.dissipation)
    rubbing = [float(value) for value in vars(friction).values()]
    if len(sys.argv) < 3:
        examples = Path(__file__).parents[1] / "examples"
        rig = runpy.run_path(str(examples / "scipy_slider_crank.py"))["Rig"]
        arguments = speed, *links.values(), complex(*gravity), bore, clearance, *contact, *rubbing
        return rig(*arguments).slider_acceleration(times)
    solver = SimpleNamespace(**runpy.run_path(sys.argv[2]))
    names = "mu_s", "mu_k", "vs", "sigma0", "sigma1", "sigma2"
    case = SimpleNamespace(
        **links, **dict(zip(("K", "chi"), contact, strict=True)), crank_mass=0.3, Rb=bore,
        c=clearance, gravity=gravity.tolist(), friction=dict(zip(names, rubbing, strict=True)),
        rpm=speed * 30 / np.pi, revolutions=times[-1] * speed / (2 * np.pi),
    )  # fmt: skip
    motion, _ = solver.solve(case, "Radau", 1e-11)
    return np.array([solver.model(case, time, motion(time))[0][3] for time in times])


def poor_guess(model, random):
    factors = np.exp(random.choice([-1, 1], 3) * random.uniform(np.log(3), np.log(10), 3))
    factors = *factors, random.choice([0.7, 1.3])
    values = {path: model[path] * factor for path, factor in zip(PATHS, factors, strict=True)}
    return model.replace(values | {STATIC: 1.5 * values[KINETIC]})


def exudyn_seconds(model, times):
    """For one run that is right to a thousandth of the clearance over the first half.

    Its friction law differs, so it is measured against its own converged solution.
    """
    start, intervals, half = mb.simulate(model, times), len(times) - 1, times[: len(times) // 2]
    tuning = Peer(model, start).fastest_tuning(times[1] / 12, 12 * intervals, "default")
    converged = Peer(model, start).x_history("slider", half, 600, tuning)
    for substeps in sorted({round(2 ** (k / 2)) for k in range(2, 15)}):
        error = Peer(model, start).x_history("slider", half, substeps, tuning) - converged
        if np.abs(error).max() < 1e-3 * model[CLEARANCE]:
            break
    else:
        return np.nan
    arguments = times[1] / substeps, substeps * intervals, tuning
    return min(Peer(model, start).solve(*arguments) for _ in range(3))


def counting_rows(counts):
    evaluate = Experiment.evaluate

    def counted(experiment, points, rows, *limits):
        counts.append(len(points.shared) * rows)
        return evaluate(experiment, points, rows, *limits)

    Experiment.evaluate = counted


def main():
    fits, rows = int(sys.argv[1]) if sys.argv[1:] else 50, []
    counting_rows(rows)
    print(
        "| Case | Recovered | Wrong but `ok` | Truth covered | Worst errors, % | Warm fit, median "
        "and worst | By differences in Exudyn | First fit |\n" + "|---" * 8 + "|"
    )
    for name, (model, turns, samples) in CASES.items():
        times = np.linspace(0, turns * 2 * np.pi / model["motor.speed"], samples)
        clean, truth = acceleration(model, times), np.array([model[path] for path in PATHS])
        results, durations = [], []
        rows.clear()
        for seed in range(fits):
            random = np.random.default_rng([1, seed])
            noise = 0.02 * np.sqrt(np.mean(clean**2)) * random.normal(size=samples)
            data = pandas.DataFrame({"slider.ax": clean + noise}, times)
            guess, begun = poor_guess(model, random), time.perf_counter()
            results.append(mb.fit(guess, data, PATHS, tied=TIED, progress=False))
            durations.append(time.perf_counter() - begun)
        errors = np.abs([[result.values[p] for p in PATHS] / truth - 1 for result in results])
        low, high = np.moveaxis([[r.intervals[p] for p in PATHS] for r in results], -1, 0)
        is_right, is_ok = (errors < ALLOWED).all(axis=1), np.array([r.ok for r in results])
        runs = sum(rows) / samples / fits * (1 + len(PATHS))  # whole ones, for forward differences
        theirs, warm = runs * exudyn_seconds(model, times), durations[1:]
        print(
            f"| `{name}` | {np.sum(is_right & is_ok)} of {fits} | {np.sum(is_ok & ~is_right)} | "
            f"{np.mean((low <= truth) & (truth <= high)):.1%} | "
            f"{', '.join(f'{x:.2g}' for x in 100 * errors[is_ok].max(axis=0))} | "
            f"{np.median(warm):.1f} s, {max(warm):.1f} s | "
            f"{theirs:.0f} s ({theirs / np.mean(warm):.0f}x) | {durations[0]:.0f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main()
