"""Time `simulate` through each JAX transform, beside tuned Exudyn, and print a Markdown table.

Usage, on Linux with two free cores: python benchmarks/engine.py [--skip-xla]

Each mechanism gets a new process, pinned to one core, so that its first calls are really first.
"""

import os
import sys

import jax
import numpy as np

import jaxmbd as mb
from cases import CASES, STEP, STEPS
from timing import in_new_process, seconds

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

    def time_call(self, function, *arguments, repeats):
        """The first call, and the best of the later ones."""
        return seconds(function, *arguments), seconds(function, *arguments, repeats=repeats)

    def time_batch(self, function, size, repeats):
        values = {path: self.model[path] * np.linspace(0.8, 1.2, size) for path in FITTED}
        first, best = self.time_call(jax.jit(jax.vmap(function)), values, repeats=repeats)
        return first, best / size

    def time_gradient(self, repeats):
        return self.time_call(jax.jit(jax.value_and_grad(self.loss)), self.model, repeats=repeats)


def beside_exudyn(case):
    work = Workload(case)
    model, clearance = work.model, work.model[CLEARANCE]
    first, plain = work.time_call(work.positions, model, repeats=100)
    _, jitted = work.time_call(jax.jit(work.positions), model, repeats=100)
    first_batch, batch = work.time_batch(work.with_values, BATCH, repeats=15)
    first_gradient, gradient = work.time_gradient(repeats=100)
    fitted = {path: model[path] for path in FITTED}
    first_jacobian, jacobian = work.time_call(
        jax.jit(jax.jacfwd(work.with_values)), fitted, repeats=30
    )
    _, gradients = work.time_batch(
        jax.value_and_grad(lambda values: work.loss(model.replace(values))), BATCH, repeats=3
    )

    from exudyn_peer import Peer  # late, so that it cannot affect the first calls

    peer = Peer(model, mb.simulate(model, TIMES, step=STEP))
    tunings = [peer.fastest_tuning(STEP, STEPS, newton) for newton in ("default", "loose")]
    tuned, loose = (min(peer.solve(STEP, STEPS, tuning) for _ in range(15)) for tuning in tunings)

    # Each program is compared with itself at a tenth of the step, since their friction differs.
    def ours(refinement):
        return work.positions(model, [0, TIMES[-1] / 16], STEP / refinement)[-1]

    def theirs(refinement):
        peer.solve(STEP / refinement, STEPS // 16 * refinement, tunings[0])
        return peer.last_x(work.frame)

    errors = [abs(end(1) - end(10)) / clearance for end in (ours, theirs)]
    return {
        "Exudyn, tuned": per_step(tuned, tuned),
        "Exudyn, tuned with loose Newton tolerances": per_step(loose, tuned),
        "plain call": per_step(plain, tuned),
        "`jit`": per_step(jitted, tuned),
        f"`vmap` of {BATCH}, per run": per_step(batch, tuned),
        "value and gradient, all parameters": f"{gradient / jitted:.2f} runs",
        f"the same for 4 parameters, in a `vmap` of {BATCH}": f"{gradients / batch:.2f} runs",
        "`jacfwd`, 4 parameters": f"{jacobian / jitted:.2f} runs",
        "first call": f"{first:.1f} s",
        "then first `vmap`, `grad`, `jacfwd`": (
            f"{first_batch:.1f}, {first_gradient:.1f}, {first_jacobian:.1f} s"
        ),
        "step error in clearances, jaxmbd and Exudyn": "{:.1e}, {:.1e}".format(*errors),
    }, tuned


def batch_seconds(case):
    work = Workload(case)
    return work.time_batch(work.with_values, BATCH, repeats=20)[1]


def first_default_call(case):
    return seconds(mb.simulate, CASES[case][0](), TIMES)


def on_xla(case, peer_seconds):
    work = Workload(case, backend="xla", times=TIMES[: len(TIMES) // 10 + 1])  # it is slow
    first, plain = work.time_call(work.positions, work.model, repeats=2)
    _, batch = work.time_batch(work.with_values, BATCH, repeats=1)
    _, gradient = work.time_gradient(repeats=1)
    return {
        "XLA, plain call": per_step(10 * plain, peer_seconds),
        f"XLA, `vmap` of {BATCH}, per run": per_step(10 * batch, peer_seconds),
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
