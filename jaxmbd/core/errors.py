"""The exceptions that users see."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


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
    """An error that follows `complaint` with the `known` name nearest to `name`."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return UnknownNameError(f"{complaint} {name!r}.{hint}")
