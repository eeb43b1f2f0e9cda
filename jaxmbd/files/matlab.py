"""MATLAB files up to version 7. Each vector is a column, and so is each column of a matrix."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jaxmbd.files.columns import MAX_BYTES, Column, Log, MeasurementError

if TYPE_CHECKING:
    import pandas as pd


def read_matlab(path: Path) -> Log:
    vectors = dict(_vectors("", _variables(path)))
    if not vectors:
        raise MeasurementError(
            "it holds no vector of real numbers. Only MATLAB can read a table or a timeseries, so "
            "save their columns as vectors."
        )
    names = list(vectors)

    def cells(numbers: list[int]) -> "pd.DataFrame":
        import pandas as pd

        sizes = {names[number]: len(vectors[names[number]]) for number in numbers}
        if len(set(sizes.values())) > 1:
            cause = f"the vectors differ in length: {sizes}."
            raise MeasurementError(f"{cause} Choose ones of equal length with `signals`.")
        rows = range(1, max(sizes.values()) + 1)
        return pd.DataFrame({number: vectors[names[number]] for number in numbers}, rows)

    return Log([Column(name, name) for name in names], cells)


def _variables(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat

    try:
        # Compression can hide any amount of data in a small file.
        if 8 * sum(math.prod(shape) for _, shape, _ in whosmat(path)) <= MAX_BYTES:
            return dict(loadmat(path, simplify_cells=True))
    except NotImplementedError:
        raise MeasurementError(
            "MATLAB's v7.3 format cannot be read. Save it again with save(name, '-v7')."
        ) from None
    except Exception as error:  # SciPy raises a dozen kinds
        raise MeasurementError(f"it is damaged, or not a MATLAB file ({error}).") from None
    raise MeasurementError(f"it unpacks to more than the limit of {MAX_BYTES / 1e9:g} GB.")


def _vectors(name: str, value: Any) -> Iterator[tuple[str, NDArray[np.float64]]]:
    if isinstance(value, dict):
        for field, item in value.items():
            if not field.startswith("__"):
                yield from _vectors(f"{name}.{field}" if name else field, item)
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from _vectors(f"{name}[{i}]", item)
    elif isinstance(value, np.ndarray) and value.size and value.dtype.kind in "fiub":
        if value.ndim == 1:
            yield name, value.astype(np.float64)
        elif value.ndim == 2:  # Simulink's To File block writes time along the rows
            yield from _vectors(name, list(value.T if len(value) >= len(value.T) else value))
