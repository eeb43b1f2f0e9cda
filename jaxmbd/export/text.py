"""Users' names, made safe to stand in C and in a dataset."""

import re
import textwrap
from importlib import resources
from urllib.parse import quote

from jaxmbd.core.errors import ModelError

# None of these can close a comment, continue a line or begin a trigraph or a statement.
_HARMLESS = " !\"#$'()+,-./:<=>@[]^_{|}~"


def remark(text: str) -> str:
    """For a comment. Letters of any script stay, and risky marks are written as in a URL."""
    return "".join(
        mark if mark.isalnum() or mark in _HARMLESS else quote(mark, "", errors="surrogatepass")
        for mark in text
    )


def comment_lines(mark: str, text: str) -> list[str]:
    """For formats that read 80 columns, which they may count in bytes."""
    safe = remark(text)
    return [f"{mark} {line}" for line in textwrap.wrap(safe, 78 - _extra_bytes(safe, 78))]


def _extra_bytes(text: str, room: int) -> int:
    """The most that a line needs beyond one for each character, of which none takes over four."""
    return min(len(text.encode()) - len(text), room - room // 4)


def c_string(text: str) -> str:
    """A literal that holds the text as UTF-8, whatever encoding the compiler assumes."""
    plain = _HARMLESS.replace('"', "%;*`").encode()
    marks = (
        chr(byte) if bytes([byte]).isalnum() or byte in plain else f"\\{byte:03o}"
        for byte in text.encode(errors="backslashreplace")
    )
    return f'"{"".join(marks)}"'


def identifier(text: str) -> str:
    """Its ASCII letters and digits, joined by underscores. It may be empty."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def check_name(name: object) -> None:
    """Of a C function or a library."""
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,31}", name)):
        raise ModelError(
            f"name must be an ASCII letter and then up to 31 letters, digits or underscores, "
            f"not {name!r}."
        )


def template(name: str) -> str:
    """A file that is the same for every model."""
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")
