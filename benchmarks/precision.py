"""Plot work against precision beside tuned Exudyn and Diffrax, and print a Markdown table.

Usage, on Linux with a free core: python benchmarks/precision.py [picture.png]
"""

import os
import sys

import diffrax
import jax
import numpy as np
from matplotlib import pyplot

import by_hand
import jaxmbd as mb
from cases import PRECISION_CASES
from exudyn_peer import Peer
from timing import in_new_process, seconds

ERRORS = (0.013, 0.001)  # in clearances


def curves(case):
    """For each program, its errors and the seconds that they took."""
    model, turns = PRECISION_CASES[case]
    times = np.linspace(0, turns * 2 * np.pi / model["motor.speed"], round(1000 * turns) + 1)
    exact, clearance = by_hand.in_scipy(model, times), model["wristpin.radial_clearance"]

    def curve(positions, tolerances):
        errors = [np.abs(positions(x) - exact).max() / clearance for x in tolerances]
        return errors, [seconds(positions, x, repeats=7) for x in tolerances]

    def ours(method):
        run = jax.jit(
            lambda model, x: mb.simulate(model, times, tolerance=x, method=method)["slider.x"]
        )
        return lambda tolerance: run(model, tolerance)

    found = {
        "jaxmbd": curve(ours(None), np.logspace(-3.5, -8.5, 16)),
        "jaxmbd, generalised-alpha": curve(ours(mb.GeneralisedAlpha()), np.logspace(-4, -9, 11)),
        "Diffrax, Tsit5": curve(
            by_hand.in_diffrax(model, times, diffrax.Tsit5()), np.logspace(-4, -9, 16)
        ),
    }

    # With friction its law differs, so Exudyn is measured against its own converged solution.
    start, intervals = mb.simulate(model, times), len(times) - 1
    substeps = 4 if case == "gentle" else 12
    tuning = Peer(model, start).fastest_tuning(times[1] / substeps, substeps * intervals, "default")
    if model["wristpin.friction"] is not None:
        exact = Peer(model, start).x_history("slider", times, 50 * substeps, tuning)
    ladder = sorted({round(substeps * 2 ** (k / 2)) for k in range(-4, 10)})
    found["Exudyn"] = (
        [
            np.abs(Peer(model, start).x_history("slider", times, n, tuning) - exact).max()
            / clearance
            for n in ladder
        ],
        [
            min(Peer(model, start).solve(times[1] / n, n * intervals, tuning) for _ in range(3))
            for n in ladder
        ],
    )
    return found


def seconds_for(error, errors, durations):
    """A setting counts only if every tighter one is as accurate, so that luck does not."""
    worst = np.fmax.accumulate(np.nan_to_num(errors, nan=np.inf)[::-1])
    return np.exp(np.interp(np.log(error), np.log(worst), np.log(durations[::-1]), left=np.nan))


def main():
    cores = sorted(os.sched_getaffinity(0))[:1]
    figure, panels = pyplot.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
    print("| Case | Error | jaxmbd | Generalised-alpha | Diffrax | Exudyn |\n" + "|---" * 6 + "|")
    for panel, case in zip(panels, PRECISION_CASES, strict=True):
        found = in_new_process(cores, curves, case)
        for name, (errors, durations) in found.items():
            panel.loglog(errors, 1e3 * np.array(durations), ".-", label=name)
        panel.set(title=case, xlabel="slider position error (clearances)", xlim=(1e-5, 1))
        panel.grid(alpha=0.3)
        for error in ERRORS:
            ours, *others = (seconds_for(error, *curve) for curve in found.values())
            ratios = " | ".join(f"{other / ours:.3g}x" for other in others)
            print(f"| `{case}` | {error} | {1e3 * ours:.2g} ms | {ratios} |")
    panels[0].set_ylabel("time (ms)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(sys.argv[1] if sys.argv[1:] else "work_precision.png", dpi=80)


if __name__ == "__main__":
    main()
