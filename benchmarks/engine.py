"""Time `simulate` through each JAX transform, beside tuned Exudyn, and print a Markdown table.

Usage, on Linux with two free cores: python benchmarks/engine.py [--skip-xla]

Each mechanism gets a new process, pinned to one core, so that its first calls are really first.
"""

import os
import sys
from functools import partial

import jax
import numpy as np

import jaxmbd as mb
from cases import CASES, STEP, STEPS
from timing import in_new_process, interleaved, seconds

TIMES = np.linspace(0, STEP * STEPS, 2001)
STIFFNESS, CLEARANCE = "wristpin.normal.stiffness", "wristpin.radial_clearance"
FITTED = [STIFFNESS, CLEARANCE, "wristpin.normal.dissipation", "wristpin.friction.mu_kinetic"]
BATCH = 64


def per_step(duration, peer_duration):
    return f"{duration / STEPS * 1e6:.3g} µs ({peer_duration / duration:.3g}x)"


class Workload:
    def __init__(self, case, backend="native", times=TIMES):
        build, self.frame = CASES[case]
        self.model, self.backend, self.times = build(), backend, times

    def positions(self, model, times=None, step=STEP):
        times = self.times if times is None else times
        return mb.simulate(model, times, step=step, backend=self.backend)[f"{self.frame}.x"]

    def with_values(self, values):
        return self.positions(self.model.replace(values))

    def loss(self, model):
        return (self.positions(model) ** 2).sum()

    def batch_of(self, function):
        values = {path: self.model[path] * np.linspace(0.8, 1.2, BATCH) for path in FITTED}
        return stopwatch(jax.jit(jax.vmap(function)), values)

    def gradient(self):
        return stopwatch(jax.jit(jax.value_and_grad(self.loss)), self.model)


def stopwatch(function, *arguments):
    return lambda: seconds(function, *arguments)


def beside_exudyn(case):
    work = Workload(case)
    model, clearance = work.model, work.model[CLEARANCE]
    calls = {
        "plain": stopwatch(work.positions, model),
        "jit": stopwatch(jax.jit(work.positions), model),
        "vmap": work.batch_of(work.with_values),
        "grad": work.gradient(),
        "jacfwd": stopwatch(jax.jit(jax.jacfwd(work.with_values)), {p: model[p] for p in FITTED}),
        "grads": work.batch_of(jax.value_and_grad(lambda new: work.loss(model.replace(new)))),
    }
    first = interleaved(calls, 1)

    from exudyn_peer import Peer  # late, so that it cannot affect the first calls

    peer = Peer(model, mb.simulate(model, TIMES, step=STEP))
    tunings = [peer.fastest_tuning(STEP, STEPS, newton) for newton in ("default", "loose")]
    calls["tuned"], calls["loose"] = (partial(peer.solve, STEP, STEPS, each) for each in tunings)
    best = interleaved(calls, 20)
    tuned, jitted = best["tuned"], best["jit"]

    # Each program is compared with itself at a tenth of the step, since their friction differs.
    def ours(refinement):
        return work.positions(model, [0, TIMES[-1] / 16], STEP / refinement)[-1]

    def theirs(refinement):
        peer.solve(STEP / refinement, STEPS // 16 * refinement, tunings[0])
        return peer.last_x(work.frame)

    errors = [abs(end(1) - end(10)) / clearance for end in (ours, theirs)]
    return {
        "Exudyn, tuned": per_step(tuned, tuned),
        "Exudyn, tuned with loose Newton tolerances": per_step(best["loose"], tuned),
        "plain call": per_step(best["plain"], tuned),
        "`jit`": per_step(jitted, tuned),
        f"`vmap` of {BATCH}, per run": per_step(best["vmap"] / BATCH, tuned),
        "value and gradient, all parameters": f"{best['grad'] / jitted:.2f} runs",
        f"the same for 4 parameters, in a `vmap` of {BATCH}": (
            f"{best['grads'] / best['vmap']:.2f} runs"
        ),
        "`jacfwd`, 4 parameters": f"{best['jacfwd'] / jitted:.2f} runs",
        "first call": "{plain:.1f} s".format(**first),
        "then first `vmap`, `grad`, `jacfwd`": (
            "{vmap:.1f}, {grad:.1f}, {jacfwd:.1f} s".format(**first)
        ),
        "step error in clearances, jaxmbd and Exudyn": "{:.1e}, {:.1e}".format(*errors),
    }, tuned


def batch_seconds(case):
    work = Workload(case)
    return interleaved({"vmap": work.batch_of(work.with_values)}, 30)["vmap"]


def first_default_call(case):
    return seconds(mb.simulate, CASES[case][0](), TIMES)


def on_xla(case, peer_seconds):
    work = Workload(case, backend="xla", times=TIMES[: len(TIMES) // 10 + 1])  # it is slow
    calls = {
        "plain": stopwatch(work.positions, work.model),
        "vmap": work.batch_of(work.with_values),
        "grad": work.gradient(),
    }
    first, (plain, batch, gradient) = calls["plain"](), interleaved(calls, 2).values()
    return {
        "XLA, plain call": per_step(10 * plain, peer_seconds),
        f"XLA, `vmap` of {BATCH}, per run": per_step(10 * batch / BATCH, peer_seconds),
        "XLA, value and gradient": f"{gradient / plain:.1f} runs",
        "XLA, first call": f"{first:.0f} s",
    }


def main():
    cores = sorted(os.sched_getaffinity(0))
    columns = {}
    for case in CASES:
        figures, peer_seconds = in_new_process(cores[:1], beside_exudyn, case)
        first = in_new_process(cores[:1], first_default_call, case)
        figures["first call with error control"] = f"{first:.1f} s"
        one, two = (in_new_process(cores[:count], batch_seconds, case) for count in (1, 2))
        figures[f"`vmap` of {BATCH}, two cores against one"] = f"{one / two:.2f}x"
        if "--skip-xla" not in sys.argv:
            figures |= in_new_process(cores[:1], on_xla, case, peer_seconds)
        columns[case] = figures
    print(f"JAX {jax.__version__}\n\n| | {' | '.join(CASES)} |\n|{'---|' * (len(CASES) + 1)}")
    for row in figures:
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


if __name__ == "__main__":
    main()
