"""Importing the package is light, and a missing extra says how to add it."""

import subprocess
import sys

import pytest

from jaxmbd.view.figures import blank

SLOW_OR_OPTIONAL = """
    cvxopt distributed imageio_ffmpeg matplotlib meshio optax pandas pint pymetis pyuff pyyeti skfem
    xarray
"""


def test_import_loads_no_slow_or_optional_package():
    command = [sys.executable, "-c", "import sys, jaxmbd; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "jaxmbd" in loaded
    assert not set(SLOW_OR_OPTIONAL.split()) & set(loaded)


def test_picture_without_matplotlib_gives_the_command_that_adds_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        blank((1, 1))
