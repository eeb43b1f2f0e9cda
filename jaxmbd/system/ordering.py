"""The order in which to eliminate the unknowns of a step, from the model's graph."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from jaxmbd.system.equations import System


def elimination_ranks(system: System) -> tuple[list[int], list[int], list[int]]:
    """A rank for each law state, velocity coordinate and multiplier; the lowest goes first.

    Neighbouring bodies are close together in the order, a law's state comes just before the first
    of its bodies, and a constraint just after the last. The factors of a chain then stay banded.
    """
    numbers = {name: number for number, name in enumerate(system.model.bodies)}
    joined = [
        [numbers[owner] for end in part.ends() if (owner := end.partition(".")[0]) in numbers]
        for part in system.model.connections.values()
    ]
    edges = np.array([pair for pair in joined if len(pair) == 2], np.int32).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(numbers),) * 2)
    # Not reversed, so that the order follows the user's where the graph leaves a choice.
    bodies = 3 * np.argsort(reverse_cuthill_mckee(graph.tocsr())[::-1])
    layout = system.layout
    return (
        np.repeat([bodies[own].min() - 1 for own in joined], layout.law_states).tolist(),
        np.repeat(bodies, layout.velocities).tolist(),
        np.repeat([bodies[own].max() + 1 for own in joined], layout.constraints).tolist(),
    )
