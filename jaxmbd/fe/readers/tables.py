"""Text files that are tables of numbers, and the sparse matrices in them."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from scipy import sparse

from jaxmbd.core.errors import ModelError, blamed_on
from jaxmbd.fe.checks import Dense, Sparse

Source: TypeAlias = str | os.PathLike[str]

_COMMENT = re.compile(r"^[ \t]*(?:\*|%|#|!).*", re.MULTILINE)
_EXPONENT = re.compile(r"[eEdD][+-]\d\d")
_PLAIN = str.maketrans({",": " ", "D": "e", "d": "e", "\N{MINUS SIGN}": "-"})


@contextlib.contextmanager
def reading(path: Source) -> Iterator[str]:
    """A file's text, with its name before any complaint. Only comments can be beyond ASCII."""
    with blamed_on(f"Cannot read {os.fspath(path)}"):
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace").rstrip("\x1a")
        if "\0" in text:
            raise ModelError("it is binary or UTF-16. Save it as plain text in UTF-8.")
        yield text


def number_table(text: str, *widths: int) -> Dense:
    """Rows of numbers between spaces or commas. All have the same one of `widths`."""
    check_last_number(text)
    if any(mark in text for mark in "*%#!"):
        text = _COMMENT.sub("", text)
    if not (text := text.translate(_PLAIN)).strip():
        raise ModelError("it holds no numbers. It may be cut short.")
    with contextlib.suppress(ValueError):
        table = np.loadtxt(io.StringIO(text), ndmin=2)
        if table.shape[1] in widths and np.isfinite(table).all():
            return table
    raise _first_fault(text, widths)


def indices(values: Dense, what: str) -> Dense:
    if (is_wrong := (values != np.round(values)) | (abs(values) > 2**53)).any():
        raise ModelError(f"{values[is_wrong][0]:g} is no {what}. Are the columns in order?")
    return values.astype(np.int64)


def symmetric(rows: Dense, columns: Dense, values: Dense, size: int) -> Sparse:
    """From the entries of one triangle, or of both. They count from zero."""
    if min(rows.min(), columns.min()) < 0 or max(rows.max(), columns.max()) >= size:
        raise ModelError(f"it has entries outside rows 1 to {size}: is it of another model?")
    counts = sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), (size, size))
    if counts.max() > 1:
        row, column = divmod(int(counts.argmax()), size)
        raise ModelError(f"it gives entry ({row + 1}, {column + 1}) more than once.")
    matrix = sparse.csr_array((values, (rows, columns)), (size, size))
    if sparse.tril(counts.multiply(counts.T), -1).nnz:
        return matrix
    return matrix + matrix.T - sparse.diags_array(matrix.diagonal())


def numbered_matrix(table: Dense, size: int) -> Sparse:
    """From rows, columns and values, counted from one. The last row is always there."""
    rows, columns = indices(table[:, :2], "row or column").T - 1
    matrix = symmetric(rows, columns, table[:, 2], size)
    if not ((rows == size - 1) & (columns == size - 1)).any():
        raise ModelError(
            f"it stops before entry ({size}, {size}), so it is cut short or of another model. "
            "If that entry is truly zero, add it."
        )
    return matrix


def check_last_number(text: str) -> None:
    """A file cut inside its last number still parses, but that number loses its exponent."""
    lines = [line for line in text[-500:].split("\n") if line.strip()]
    is_open = len(lines) > 1 and not text[-1].isspace() and not _COMMENT.match(lines[-1])
    if is_open and _EXPONENT.search(lines[-2]) and not _EXPONENT.search(lines[-1]):
        raise ModelError("it is cut short, in the middle of its last line.")


def _first_fault(text: str, widths: tuple[int, ...]) -> ModelError:
    lines = text.rstrip().split("\n")
    for number, line in enumerate(lines, 1):
        if not (words := line.split()):
            continue
        try:
            is_sound = len(words) in widths and np.isfinite(np.array(words, float)).all()
        except ValueError:
            is_sound = False
        if not is_sound:
            hint = "It is cut short." if number == len(lines) else "Decimals need a point."
            wanted = " or ".join(map(str, widths))
            return ModelError(f"line {number} is {line[:60]!r}, not {wanted} numbers. {hint}")
        widths = (len(words),)
    return ModelError("it is not a table of numbers.")
