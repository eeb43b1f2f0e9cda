"""Refine a cantilevered rod, and measure it against four continuum theories.

Usage: python examples/cantilever_convergence.py folder [--force 0.5] [--nodes 20 50 100]

It writes convergence.csv and convergence.png. The rod stretches but does not shear, so it converges
to the extensible theory alone. Against the others, its error levels off at the theories' own gap.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxmbd as mb

NODES, FORCE = (20, 50, 100, 200, 300, 500), 0.5
DIRECTION = np.array([0, 0.6, -0.8])  # along neither axis of the section
BEAM = {"length": 1.0, "axial_stiffness": 1000.0, "bending_stiffness": 0.5}
SHEAR_STIFFNESS = BEAM["axial_stiffness"] / (2 * (1 + 0.3))  # assumes a Poisson's ratio of 0.3
# Each error's column, with the column of its observed order and the label of its axis.
ERRORS = {
    "tip_error_percent": ("tip_order", "tip error (% of its displacement)"),
    "centreline_rms_m": ("centreline_order", "centreline RMS error (m)"),
}


def rod_shape(nodes, load):
    model = mb.Model.spatial(
        rod=mb.Rod.straight(nodes=nodes, torsional_stiffness=0.4, mass_per_length=0.1, **BEAM),
        clamp=mb.Weld("ground", "rod.start"),
        load=mb.Force("rod.end", load),
    )
    return np.asarray(mb.equilibrium(model)["rod.shape"])


def convergence_table(nodes, force):
    """A row for each theory and node count. An order compares its row with the one before."""
    load = tuple(force * DIRECTION)
    references = [
        mb.reference.cantilever(load, theory=theory, shear_stiffness=SHEAR_STIFFNESS, **BEAM)
        for theory in mb.reference.THEORIES
    ]
    shapes = {count: rod_shape(count, load) for count in sorted(set(nodes))}
    table = pd.DataFrame(
        {
            "force_N": force,
            "theory": reference.theory,
            "nodes": count,
            "tip_error_percent": 100 * reference.tip_error(shape),
            "centreline_rms_m": reference.centreline_rms(shape),
        }
        for reference in references
        for count, shape in shapes.items()
    )
    refinement = np.log(table["nodes"] - 1).groupby(table["theory"]).diff()
    for error, (order, _) in ERRORS.items():
        table[order] = -np.log(table[error]).groupby(table["theory"]).diff() / refinement
    return table


def convergence_plot(table):
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(f"Cantilever under {table['force_N'].iloc[0]:g} N")
    matching = table[table["theory"] == "extensible"]
    edges = matching["nodes"].to_numpy() - 1
    for panel, (error, (_, label)) in zip(figure.subplots(1, 2), ERRORS.items(), strict=True):
        for theory, rows in table.groupby("theory", sort=False):
            panel.loglog(rows["nodes"] - 1, rows[error], "o-", label=theory)
        slope = matching[error].iloc[0] / 2 * (edges[0] / edges) ** 2
        panel.loglog(edges, slope, "k:", label="second order")
        panel.set(xlabel="nodes", ylabel=label)
        panel.set_xticks(edges, labels=edges + 1)  # placed by edges, so that slopes are orders
        panel.set_xticks([], minor=True)
        panel.grid(alpha=0.3)
    figure.legend(handles=list(panel.lines), loc="outside right center")
    return figure


def main(folder, nodes=NODES, force=FORCE):
    """Write the table and its plot into `folder`, and return the table. `force` is in newtons."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    table = convergence_table(nodes, force)
    table.to_csv(folder / "convergence.csv", index=False, float_format="%.6g")
    convergence_plot(table).savefig(folder / "convergence.png", dpi=150)
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="where to write the table and the plot")
    parser.add_argument("--force", type=float, default=FORCE, help="at the tip, in newtons")
    parser.add_argument("--nodes", type=int, nargs="+", default=NODES, help="the counts to try")
    results = main(**vars(parser.parse_args()))
    print(results.to_string(index=False, na_rep="", float_format="{:.4g}".format))
