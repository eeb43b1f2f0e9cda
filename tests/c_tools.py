"""Compiling C as strictly as a user might, and calling it."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

STRICT = "-std=c99 -O0 -Wall -Wextra -Werror -pedantic"
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler.")


def load_library(source, *options):
    library = source.with_suffix(".so")
    command = ["cc", *STRICT.split(), "-shared", "-fPIC", source, "-o", library, *options, "-lm"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[:3000]
    return ctypes.CDLL(str(library))


def call(function, *inputs, shapes):
    """The arrays of the given shapes that a function fills."""
    inputs = [np.array(values, float) for values in inputs]
    outputs = [np.full(shape, 12345.0) for shape in shapes]
    function(*(array.ctypes for array in (*inputs, *outputs)))
    return outputs
