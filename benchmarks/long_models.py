"""Time long chains and rods beside Exudyn and PyElastica, and see how the cost grows.

Usage, on Linux with a free core: python benchmarks/long_models.py [chains statics dynamics growth]
"""

import functools
import os
import resource
import sys

import jax
import numpy as np

import jaxmbd as mb
import long_peers as peers
from cases import spatial_chain
from timing import in_new_process, seconds

STEP = 1e-3
BEAM = {"length": 1.0, "axial_stiffness": 1000.0, "bending_stiffness": 0.5}


def planar_chain(links):
    parts, base = {}, "ground"
    for i in range(links):
        parts[f"link{i}"] = mb.Bar(length=0.1, mass=0.1, at=(0.1 * i, 0))
        parts[f"hinge{i}"], base = mb.Revolute(base, f"link{i}.start"), f"link{i}.end"
    return mb.Model.planar(gravity=(0, -peers.GRAVITY), **parts)


def cantilever(nodes, *, spatial=False, force=0.5, gravity=None):
    return (mb.Model.spatial if spatial else mb.Model.planar)(
        gravity=gravity,
        rod=mb.Rod.straight(nodes=nodes, torsional_stiffness=0.4, mass_per_length=0.1, **BEAM),
        clamp=mb.Weld("ground", "rod.start"),
        load=mb.Force("rod.end", (0, 0.6 * force, -0.8 * force) if spatial else (0, force)),
    )


def chain_row(links, spatial):
    model = (spatial_chain if spatial else planar_chain)(links)
    steps = 1000 if links < 1000 else 200
    run = functools.partial(mb.simulate, model, [0, STEP * steps], step=STEP)
    first, ours, peer_times = seconds(run), np.inf, []
    for newton in peers.NEWTON_TOLERANCES:
        peer = peers.exudyn_chain(links, spatial=spatial, newton=newton, steps=steps)
        ours = min(ours, seconds(run, repeats=5) / steps)
        peer_times.append(peer.seconds)
    end = f"link9.{'b' if spatial else 'end'}"
    apart = np.hypot(run()[f"{end}.x"][-1] - peer.point[0], run()[f"{end}.y"][-1] - peer.point[1])
    return (
        f"| {'spatial' if spatial else 'planar'}, {links} | {ours * 1e6:.3g} µs | "
        f"{peer_times[0] / ours:.2g}x | {peer_times[1] / ours:.2g}x | "
        f"{first:.1f} s | {apart:.0e} m |"
    )


def chains(alone):
    print("| Links | A step | Exudyn | With loose Newton | First call | Tenth links apart |")
    for spatial in (False, True):
        for links in (10, 100, 1000):
            print(alone(chain_row, links, spatial))


def statics_rows():
    def error(tip, force=0.5):
        return (
            f"{np.linalg.norm(tip - mb.reference.cantilever(force, **BEAM).tip[: len(tip)]):.0e} m"
        )

    rows = []
    for nodes, spatial in ((500, False), (500, True), (25, False), (100, False)):
        model = cantilever(nodes, spatial=spatial)
        tip = np.asarray(mb.equilibrium(model)["rod.shape"][-1])
        label, tip = "spatial" if spatial else "planar", [tip[0], np.linalg.norm(tip[1:])]
        rows.append(
            (f"jaxmbd, {label}, {nodes} nodes", seconds(mb.equilibrium, model, repeats=30), tip)
        )
    for elements in (500, 4, 8):
        rows.append((f"Exudyn, planar, {elements} elements", *peers.exudyn_statics(elements)[:2]))
    return "\n".join(
        f"| {name} | {time * 1e3:.2g} ms | {error(np.array(tip))} |" for name, time, tip in rows
    )


def statics(alone):
    print("| Cantilever at 0.5 N | Time | Tip error |", alone(statics_rows), sep="\n")


def cheapest(solve, meshes, allowed):
    """Errors in space and in time are added by size, so that they cannot cancel by luck."""
    found = []
    for mesh in meshes:
        settled = solve(mesh, 8000)[1]
        left = allowed - np.linalg.norm(settled - peers.FALLEN_TIP)
        for steps in (70, 100, 140, 200, 280, 400, 560, 800, 1100, 1600, 2200) * bool(left > 0):
            time, tip = solve(mesh, steps)
            if np.linalg.norm(tip - settled) <= left:
                found.append((time, mesh, steps))
                break
    return min(found)


def dynamics_rows():
    @jax.jit
    def fall(model, step):
        return mb.simulate(model, [0, peers.FALL_TIME], step=step)["rod.shape"][-1, -1]

    @functools.cache
    def ours(nodes, steps):
        given = cantilever(nodes, force=0, gravity=(0, -peers.GRAVITY)), peers.FALL_TIME / steps
        tip = np.asarray(fall(*given))
        return seconds(fall, *given, repeats=1 if steps > 5000 else 15), tip

    @functools.cache
    def cable(elements, steps):
        return peers.exudyn_dynamics(elements, steps, repeats=1 if steps > 5000 else 5)[:2]

    elastica = [
        peers.elastica_dynamics(22, 10220, shear_factor=2, rotary_factor=0.15),
        peers.elastica_dynamics(40, 27996, rotary_factor=0.1),
    ]
    targets = [(np.linalg.norm(run.point - peers.FALLEN_TIP), run.seconds) for run in elastica]
    rows = []
    for allowed, explicit in (*targets, (3e-4, None), (1e-4, None)):
        time, nodes, steps = cheapest(ours, (5, 7, 9, 13, 17, 25, 33), allowed)
        theirs, elements, their_steps = cheapest(cable, (3, 4, 6, 8, 10), allowed)
        rows.append(
            f"| {allowed:.1e} m | {time * 1e3:.2g} ms ({nodes} nodes, {steps} steps) | "
            f"{theirs / time:.2g}x ({elements} elements, {their_steps} steps) | "
            + (f"{explicit / time:.0f}x |" if explicit else "not reached |")
        )
    return "\n".join(rows)


def dynamics(alone):
    print("| Tip error | jaxmbd | Exudyn | PyElastica |", alone(dynamics_rows), sep="\n")


def cost(kind, count):
    """The first call, a warm one, and the memory that the process has gained by the end."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if kind == "spatial chain, links":
        call = functools.partial(mb.simulate, spatial_chain(count), [0, 0.1], step=STEP)
    elif kind == "spatial rod at rest, nodes":
        call = functools.partial(mb.equilibrium, cantilever(count, spatial=True))
    else:
        model = cantilever(count, spatial=True, force=0, gravity=(0, -peers.GRAVITY, 0))
        options = {"step": STEP} if "fixed" in kind else {"tolerance": 1e-4}
        call = functools.partial(mb.simulate, model, [0, 0.05], **options)
    first, warm = seconds(call), seconds(call, repeats=3)
    return first, warm, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def growth(alone):
    print("| | Time | Memory | First call |")
    sizes = {
        "spatial chain, links": 100,
        "spatial rod at rest, nodes": 500,
        "spatial rod falling, nodes": 500,
        "the same at a fixed step, nodes": 500,
    }
    for kind, count in sizes.items():
        small, large = (alone(cost, kind, n) for n in (count, 10 * count))
        print(
            f"| {kind}, {count} to {10 * count} | {large[1] / small[1]:.1f}x | "
            f"{small[2]:.0f} to {large[2]:.0f} MB | {small[0]:.1f} to {large[0]:.1f} s |"
        )


if __name__ == "__main__":
    on_one_core = functools.partial(in_new_process, sorted(os.sched_getaffinity(0))[:1])
    for table in (chains, statics, dynamics, growth):
        if table.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            table(on_one_core)
