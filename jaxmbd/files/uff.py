"""Universal files. Each time history in a data set 58 is a column, and the time is column 0."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmbd.core.extras import needing
from jaxmbd.files.columns import Column, Log, MeasurementError, Unit

if TYPE_CHECKING:
    import pandas as pd

_GENERAL, _TIME_RESPONSE = 0, 1  # kinds of function
_UNKNOWN, _TIME = 0, 17  # kinds of abscissa


def read_uff(path: Path) -> Log:
    sets = _data_sets(path)
    histories = [data for data in sets if _is_history(data)]
    if not histories:
        raise MeasurementError("it holds no data set 58 with a real function of time.")
    # Without a label, the values of a file in other units than SI must not pass for SI.
    is_si = all(data["length"] == data["force"] == 1 for data in sets if data["type"] == 164)
    unlabelled = () if is_si else (Unit("not SI, by data set 164"),)
    columns = [Column("time", "time", _units(histories[0], "abscissa"))]
    for data in histories:
        column = Column.headed(data["id1"])
        units = (*_units(data, "ordinate"), *column.units)
        columns.append(column._replace(units=units or unlabelled))

    def cells(numbers: list[int]) -> "pd.DataFrame":
        import pandas as pd

        chosen = {number: histories[number - 1] for number in numbers if number}
        first = next(iter(chosen.values()), histories[0])
        for data in chosen.values():
            name, count = data["id1"], len(data["data"])
            if count != data["num_pts"]:
                raise MeasurementError(f"{name!r} has {count} of its {data['num_pts']} values.")
            if _units(data, "abscissa") != columns[0].units:
                raise MeasurementError(f"{name!r} has another unit of time than the first set.")
            if not np.array_equal(data["x"], first["x"]):
                cause = f"{name!r} and {first['id1']!r} differ in their times."
                raise MeasurementError(f"{cause} Read them one at a time, with `signals`.")
        values = {0: first["x"]} | {number: data["data"] for number, data in chosen.items()}
        return pd.DataFrame(values, range(1, len(first["x"]) + 1))

    return Log(columns, cells)


def _data_sets(path: Path) -> list[dict[str, Any]]:
    with needing("pyuff", "UFF files"):
        import pyuff
    try:
        file = pyuff.UFF(str(path))
        kinds = file.get_set_types()
        return [file.read_sets(i) for i, kind in enumerate(kinds) if kind in (58, 164)]
    except Exception as error:  # pyuff raises nothing narrower
        raise MeasurementError(f"it is damaged, or not a universal file ({error})") from None


def _is_history(data: dict[str, Any]) -> bool:
    return (
        data["type"] == 58
        and data["func_type"] in (_GENERAL, _TIME_RESPONSE)
        and data["abscissa_spec_data_type"] in (_UNKNOWN, _TIME)
        and not np.iscomplexobj(data["data"])
    )


def _units(data: dict[str, Any], axis: str) -> tuple[Unit, ...]:
    text = (data.get(f"{axis}_axis_units_lab") or "").strip()
    return () if text.upper() in ("", "NONE") else (Unit(text),)
