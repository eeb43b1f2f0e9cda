"""The part of an FMU's C that depends on the model."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxmbd.export.c_function import CFunction, c_numbers
from jaxmbd.export.fmi.stepping import OUT_OF_STEPS
from jaxmbd.export.fmi.variables import Variable
from jaxmbd.export.text import c_string
from jaxmbd.kernel.c_source import INCLUDES
from jaxmbd.solve.status import Ending, Fault, Names, Status

_OUT_OF_STEPS = (
    "At t = {time:.6g} s, one communication step had needed more than max_steps. Raise max_steps, "
    "or use a longer step or a looser tolerance."
)


@dataclass
class _Blank:
    """Left where a value would go in a message, with the format that the value would have."""

    name: str

    def __format__(self, specification: str) -> str:
        return f"{{{self.name}:{specification}}}"


def model_header(
    functions: Mapping[str, CFunction], variables: Sequence[Variable], names: Names
) -> str:
    """`templates/instance.h` includes it."""
    sizes, starts = functions["advance"].sizes, [v.start for v in variables if v.start is not None]
    counts = {
        "INPUT_COUNT": sum(variable.causality == "input" for variable in variables),
        "VALUE_COUNT": len(starts),
        "OUTPUT_COUNT": len(variables) - len(starts),
        "MOTION_SIZE": sizes["motion"],
        "CURSOR_SIZE": sizes["cursor"],
    }
    members = "".join(f"    struct {name}_scratch {name};\n" for name in functions)
    return "\n".join(
        [
            "/* The model and its solver, written by jaxmbd. */\n",
            INCLUDES + "#include <stdio.h>\n",
            "".join(f"#define {name} {count}\n" for name, count in counts.items()),
            f"static const double start_values[] = {c_numbers(starts)};",
            _texts("variable_names", [variable.name for variable in variables]),
            _texts("part_names", names.parts),
            _texts("rules", names.rules),
            _explainer(),
            *(function.text for function in functions.values()),
            f"typedef union {{\n{members}}} Scratch;\n",
        ]
    )


def _texts(name: str, texts: Sequence[str]) -> str:
    # In a message to the host, a single # would begin a reference to a variable.
    rows = "".join(f"    {c_string(text.replace('#', '##'))},\n" for text in texts)
    return f"static const char *const {name}[] = {{\n{rows}}};\n"


def _explainer() -> str:
    """A function that words a fault as `simulate` does."""
    blanks = Names(["{part}"], ["{rule}"])
    messages = {OUT_OF_STEPS: _OUT_OF_STEPS}
    for status in set(Status) - {Status.OK}:
        ending = Ending(Fault(status, 0, _Blank("amount")), _Blank("time"), 0, 0, 0, False)
        messages[status] = blanks.explain(ending)
    values = {
        "part": "part_names[(int)fault[1]]",
        "rule": "rules[(int)fault[1]]",
        "amount": "fault[2]",
        "time": "fault[3]",
    }
    cases = []
    for code, message in sorted(messages.items()):
        pattern, arguments = "", ""
        for text, field, specification, _ in string.Formatter().parse(message):
            pattern += text.replace("%", "%%") + (f"%{specification or 's'}" if field else "")
            arguments += f", {values[field]}" if field else ""
        call = f"snprintf(text, size, {c_string(pattern)}{arguments});"
        cases.append(f"    case {int(code)}:\n        {call}\n        break;\n")
    head = "static void explain(const double *fault, char *text, size_t size)"
    return f"{head}\n{{\n    switch ((int)fault[0]) {{\n{''.join(cases)}    }}\n}}\n"
