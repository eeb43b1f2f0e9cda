"""An FMU's ``modelDescription.xml``."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

from jaxmbd.core.errors import ModelError
from jaxmbd.export.fmi.variables import Variable

# XML cannot hold some of these at all, and FMI forbids the rest in a name.
_FORBIDDEN = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def check_names(variables: Sequence[Variable]) -> None:
    for name, count in Counter(variable.name for variable in variables).items():
        if _FORBIDDEN.search(name):
            raise ModelError(f"{name!r} holds a control character, which an FMU's names cannot.")
        if count > 1:
            raise ModelError(f"Two variables of the FMU would both be named {name!r}.")


def model_description(
    title: str, identifier: str, guid: str, variables: Sequence[Variable], duration: float
) -> bytes:
    root = ElementTree.Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=_FORBIDDEN.sub(" ", title),
        guid=guid,
        generationTool="jaxmbd",
        variableNamingConvention="flat",
    )
    abilities = (
        "canHandleVariableCommunicationStepSize",
        "canNotUseMemoryManagementFunctions",
        "canGetAndSetFMUstate",
    )
    interface = SubElement(
        root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=identifier
    )
    SubElement(SubElement(interface, "SourceFiles"), "File", name=f"{identifier}.c")
    if units := sorted({*filter(None, map(_unit, variables))}):
        definitions = SubElement(root, "UnitDefinitions")
        for unit in units:
            SubElement(definitions, "Unit", name=unit)
    SubElement(SubElement(root, "LogCategories"), "Category", name="logStatusError")
    SubElement(root, "DefaultExperiment", startTime="0", stopTime=repr(duration))

    listing = SubElement(root, "ModelVariables")
    for number, variable in enumerate(variables):
        entry = SubElement(
            listing,
            "ScalarVariable",
            name=variable.name,
            valueReference=str(number),
            causality=variable.causality,
            variability="fixed" if variable.causality == "parameter" else "continuous",
        )
        real = SubElement(entry, "Real")
        if variable.start is not None:
            real.set("start", repr(variable.start))
        if name := _unit(variable):
            real.set("unit", name)
        elif variable.unit:
            entry.set("description", f"in {variable.unit}")

    structure = SubElement(root, "ModelStructure")
    for tag in ("Outputs", "InitialUnknowns"):
        unknowns = SubElement(structure, tag)
        for index, variable in enumerate(variables, start=1):
            if variable.causality == "output":
                SubElement(unknowns, "Unknown", index=str(index))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)


def _unit(variable: Variable) -> str | None:
    """As FMI spells it, such as ``N.m``. One with a law's exponent in it has no such spelling."""
    if not variable.unit or re.search(r"\^\D", variable.unit):
        return None
    return variable.unit.replace(" ", ".").replace("^", "")
