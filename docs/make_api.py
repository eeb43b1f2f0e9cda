"""Writes api.md from the docstrings. Usage: python docs/make_api.py"""

import inspect
import re
import textwrap
from pathlib import Path

import jaxmbd as mb
from jaxmbd.core.quantities import Component

MODULES = (mb, mb.mechanisms, mb.fe, mb.export, mb.reference)
HEADER = """# API reference

`python docs/make_api.py` writes this page from the docstrings. `mb` is `jaxmbd`, and units are SI.
"""


class Shown(str):
    __repr__ = str.__str__


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("jaxmbd")


def signature(thing):
    """Without annotations, and with only the kind of a default that is an object."""

    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and is_ours(type(default)):
            default = Shown(f"{type(default).__name__}(...)")
        elif repr(default) == "<factory>":
            default = Shown("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([plain(p) for p in parameters if p.name != "self"]))


def prose(thing):
    """Its docstring in Markdown, where a section such as Args becomes a list."""

    def as_list(section):
        entries = re.split(r"\n(?=\S)", textwrap.dedent(section[2]).strip())
        pairs = (" ".join(entry.split()).partition(": ") for entry in entries)
        items = "".join(f"- `{names}`: {text}\n" for names, _, text in pairs)
        return f"{section[1]}:\n\n{items}"

    text = inspect.cleandoc(thing.__doc__ or "").replace("``", "`")
    if text.startswith(f"{getattr(thing, '__name__', '')}("):  # a dataclass's stand-in
        return ""
    return re.sub(
        r"^(Args|Attributes|Raises):\n((?: {4}.*\n?)+)", as_list, text, flags=re.M
    ).strip()


def members(kind):
    """What a user calls. The other methods of a part or a law are the solver's."""
    found = {
        n: x for base in reversed(kind.__mro__) if is_ours(base) for n, x in vars(base).items()
    }
    for name, member in found.items():
        is_builder = isinstance(member, classmethod)
        if name.startswith("_") or (issubclass(kind, Component) and not is_builder):
            continue
        if isinstance(member, property):
            call = ""
        elif is_builder or inspect.isfunction(member):
            if "System" in str(inspect.signature(getattr(kind, name))):
                continue
            call = signature(member := getattr(kind, name))
        else:
            continue
        yield f"- `{name}{call}`: {textwrap.indent(prose(member), '  ').strip()}".rstrip(": ")


def entry(name, thing, is_called=True):
    is_class = inspect.isclass(thing)
    blocks = [f"### {name}"]
    if is_called and not (is_class and issubclass(thing, Exception | int)):
        call = textwrap.fill(name + signature(thing), 96, subsequent_indent="    ")
        blocks.append(f"```text\n{call}\n```")
    blocks += [prose(thing), "\n".join(members(thing)) if is_class else ""]
    return "\n\n".join(filter(None, blocks)) + "\n"


def reference():
    public = {
        module: {n: x for n in sorted(module.__all__) if callable(x := getattr(module, n))}
        for module in MODULES
    }
    things = [thing for own in public.values() for thing in own.values()]
    returned = {inspect.signature(x).return_annotation for x in things if inspect.isfunction(x)}
    blocks = [HEADER]
    for module, own in public.items():
        prefix = module.__name__.replace("jaxmbd", "mb")
        blocks.append(f"## {prefix}\n\n{prose(module)}\n")
        for name in sorted(own, key=lambda name: name[0].isupper()):
            is_called = own[name] not in (mb.Model, mb.Run, mb.State, mb.Fit, mb.Estimates)
            blocks.append(entry(f"{prefix}.{name}", own[name], is_called))
    blocks.append("## Other results\n\nThe functions above return these.\n")
    results = [x for x in returned if inspect.isclass(x) and is_ours(x) and x not in things]
    blocks += [entry(x.__name__, x, False) for x in sorted(results, key=lambda x: x.__name__)]
    return "\n".join(blocks)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
