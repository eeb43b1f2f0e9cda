"""A contact law as C, with its derivatives."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxmbd.core.conversion import as_float64, converted_quantity, require_float64
from jaxmbd.core.errors import ModelError
from jaxmbd.core.frames import PLANAR
from jaxmbd.core.quantities import is_traced, raise_if_invalid
from jaxmbd.core.vectors import Array, join
from jaxmbd.export.c_function import NumberTable, c_function, refusing
from jaxmbd.export.text import check_name, remark
from jaxmbd.export.writing import PathLike, write_files
from jaxmbd.kernel.c_source import INCLUDES
from jaxmbd.laws import use
from jaxmbd.laws.friction import FrictionLaw
from jaxmbd.laws.normal import CylinderInBore, NormalLaw

_HEADING = """\
/* The {kind} law {law}, written by jaxmbd in C99. Units are SI.
 *
 * {name}(input, output, jacobian) takes and fills arrays that must not overlap:
 *
 *   input[{columns}]     {inputs}
 *   output[{rows}]    {outputs}
 *   jacobian[{size}]  d output[i] / d input[j], at [{columns} * i + j]
 *
 * {signs}
 */
"""
_TAKEN = re.findall(
    r"\w+",
    """auto bool break case char const continue default do double else enum extern false float for
    goto if inline int long main register restrict return round short signed sizeof static struct
    switch true typedef union unsigned void volatile while
    abs cbrt div exit exp2 fdim fma fmax fmin free ilogb llrint llround logb lrint lround nearbyint
    nexttoward remquo rint scalbln scalbn signbit tgamma j0 j1 jn y0 y1 yn INFINITY NAN""",
)
_SIGNS = {
    "normal": "Depth is negative in flight. The force pushes the surfaces apart, and never pulls.",
    "friction": "The force resists slip, so in steady sliding it has the sign of the slip.",
}


def c(
    law: Any,
    path: PathLike | None = None,
    *,
    name: str = "contact_law",
    kind: Literal["normal", "friction"] | None = None,
    radial_clearance: float | None = None,
) -> str:
    """The C99 source of a law as a joint uses it, with its exact Jacobian.

    It defines ``void name(const double *input, double *output, double *jacobian)``, and a comment
    at the top lists the entries. A law with a state also gets ``name_initial_state(slip, state)``.

    Args:
        path: A file to write it to as well.
        kind: Needed for a plain function or module, whose class does not tell.
        radial_clearance: Of the bore, for a law such as `CylinderInBore` that depends on it.
    """
    require_float64()
    check_name(name)
    stem = re.sub("[fl]$", "", name)  # math.h has each function for three types
    if any(word in _TAKEN or hasattr(math, word) for word in (name, stem)):
        raise ModelError(f"{name!r} means something else in C. Choose another name.")
    is_normal = _kind_of(law, kind) == "normal"
    law = _checked(law, is_normal)
    if radial_clearance is None and isinstance(law, CylinderInBore):
        raise ModelError("CylinderInBore depends on its bore, so give the radial_clearance.")
    if radial_clearance is not None and not 0 < as_float64(radial_clearance, "clearance") < np.inf:
        raise ModelError(f"radial_clearance must be positive, not {radial_clearance!r}.")

    states = [f"state{i}" for i in range(0 if is_normal else len(use.friction_scales(law, ())))]
    inputs = ["slip", "normal_force", *states]
    if is_normal:
        inputs = ["depth", "approach_speed", "impact_speed"][: 2 + use.needs_impact_speed(law)]
    outputs = ["force", *(f"rate of {state}" for state in states)]

    def values(law: Any, given: Array) -> Array:
        if is_normal:
            ready = use.prepared(law, radial_clearance)
            return join([use.normal_force(ready, given[0], given[1], given[-1])])
        return join(use.friction_force(law, given[0], given[1], given[2:]))

    def with_jacobian(law: Any, given: Array) -> dict[str, Array]:
        return {"output": values(law, given), "jacobian": jax.jacfwd(values, 1)(law, given)}

    def initial_state(law: Any, slip: Array) -> dict[str, Array]:
        return {"state": use.initial_friction_states(law, slip)}

    table = NumberTable(f"{name}_numbers", law)

    def printed(title: str, function: Callable[..., Any], **arguments: Any) -> str:
        labels = {"input": inputs}
        return c_function(title, function, arguments, table=table, labels=labels, storage="").text

    with refusing(lambda: f"The law {type(law).__name__}"):
        functions = [printed(name, with_jacobian, input=np.zeros(len(inputs)))]
        if states:
            start = printed(f"{name}_initial_state", initial_state, slip=np.zeros(()))
            functions.append(f"/* The state to start from at a given slip. */\n{start}")
    kind = "normal" if is_normal else "friction"
    heading = _HEADING.format(
        kind=kind,
        law=remark(type(law).__name__),
        name=name,
        inputs=", ".join(inputs),
        outputs=", ".join(outputs),
        columns=len(inputs),
        rows=len(outputs),
        size=len(inputs) * len(outputs),
        signs=_SIGNS[kind],
    )
    source = "\n".join([heading, INCLUDES, table.definition(), *functions])
    if path is not None:
        write_files({Path(path): source})
    return source


def _kind_of(law: Any, given: object) -> object:
    if given is None and isinstance(law, NormalLaw | FrictionLaw):
        return "normal" if isinstance(law, NormalLaw) else "friction"
    if not callable(law):
        raise ModelError(
            f'Only a law is exported as C, such as model["pin.normal"], not {type(law).__name__}. '
            "For a whole model, use export.fmu."
        )
    if given not in ("normal", "friction"):
        raise ModelError("Say which kind of law this is, with kind='normal' or kind='friction'.")
    return given


def _checked(law: Any, is_normal: bool) -> Any:
    """As a model would hold it."""
    if is_traced(law):
        raise ModelError("A law cannot be exported under a JAX transform.")
    field = use.normal_field() if is_normal else use.friction_field()
    law = converted_quantity(law, field.metadata["quantity"], "law", PLANAR)
    (use.check_normal if is_normal else use.check_friction)(law)
    raise_if_invalid(law, "law", PLANAR)
    return law
