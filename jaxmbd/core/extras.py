"""Packages that the core install leaves out."""

import contextlib
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def needing(package: str, purpose: str) -> Iterator[None]:
    """Round an import, so that a missing package gives the command that adds it."""
    try:
        with np.printoptions():  # pyyeti changes them for the whole process
            yield
    except ImportError as error:
        raise ImportError(
            f"{purpose} need {package}. Add it with: pip install {package}"
        ) from error
