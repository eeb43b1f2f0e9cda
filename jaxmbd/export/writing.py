"""Writing several files, so that a failure on the way changes none of them."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from jaxmbd.core.atomic import replacing

PathLike = str | os.PathLike[str]


def write_files(contents: Mapping[Path, str | bytes]) -> list[Path]:
    with contextlib.ExitStack() as stack:  # each takes its place only once all are written
        for path, content in contents.items():
            file = stack.enter_context(replacing(path))
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
    return list(contents)


def write_folder(folder: PathLike, contents: Mapping[str, str | bytes]) -> list[Path]:
    """Other files in the folder stay."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    return write_files({Path(folder, name): content for name, content in contents.items()})
