"""The exceptions that users see."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

_MOST_LISTED = 30


class ModelError(ValueError):
    """The model, or what was asked of it, is wrong. The message names the part and the cause."""


class UnknownNameError(ModelError, KeyError):
    """A part, marker, parameter or signal does not exist."""

    __str__ = ModelError.__str__  # KeyError would put the message in quotes


class SimulationError(RuntimeError):
    """A run stopped early. The message names the time, the part and a remedy."""


@contextlib.contextmanager
def blamed_on(path: str) -> Iterator[None]:
    """A part does not know its own name, so this puts it before the part's complaint."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def unknown_name(complaint: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """An error that follows `complaint` with the `known` name nearest to `name`.

    As much of a dotted name as exists is kept, and the other names at that level are listed.
    """
    choices = {own.lower(): own for own in known if "._" not in own}
    wanted, owner = str(name).lower(), ""
    for piece in wanted.split(".")[:-1]:
        if not any(choice.startswith(f"{owner}{piece}.") for choice in choices):
            break
        owner += f"{piece}."
    choices = {lower: own for lower, own in choices.items() if lower.startswith(owner)}
    nearest = difflib.get_close_matches(wanted, choices, n=1, cutoff=0)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    others = dict.fromkeys(own[len(owner) :].partition(".")[0] for own in choices.values())
    if owner and 1 < len(others) <= _MOST_LISTED:
        hint += f" {choices[nearest[0]][: len(owner) - 1]} has: {', '.join(others)}."
    return UnknownNameError(f"{complaint} {name!r}.{hint}")
