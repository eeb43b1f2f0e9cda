"""Compiling an FMU's sources for this computer."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

# No -march, so that the binary runs on any processor of this family.
_FLAGS = "-std=c99 -O2 -fno-math-errno -fno-trapping-math -ffp-contract=fast -shared -fPIC"
_PLATFORMS = {"win32": ("win", "dll"), "darwin": ("darwin", "dylib")}


def find_compiler() -> list[str] | None:
    """The command in ``CC``, or else the first usual one. It must take GCC's options."""
    if command := _words("CC"):
        if not shutil.which(command[0]):
            raise FileNotFoundError(f"CC names the compiler {command[0]!r}, which was not found.")
        return command
    return next(([name] for name in ("cc", "gcc", "clang") if shutil.which(name)), None)


def compiled(compiler: list[str], identifier: str, sources: Mapping[str, str]) -> dict[str, bytes]:
    """The shared library, by its path in the FMU."""
    system, suffix = _PLATFORMS.get(sys.platform, ("linux", "so"))
    library = f"{identifier}.{suffix}"
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        output, source = (os.path.join(folder, name) for name in (library, f"{identifier}.c"))
        flags = [*_FLAGS.split(), "-DWITHOUT_FMI_HEADERS", *_words("CFLAGS")]
        command = [*compiler, *flags, source, "-o", output, "-lm"]
        result = subprocess.run(command, capture_output=True, errors="replace", check=False)
        if result.returncode:
            raise RuntimeError(
                f"{compiler[0]} could not compile the FMU. Set CC to another compiler, or pass "
                f"binary=False for the sources alone. It said:\n{result.stderr[-2000:]}"
            )
        bits = 64 if sys.maxsize > 2**32 else 32
        return {f"binaries/{system}{bits}/{library}": Path(output).read_bytes()}


def _words(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""), posix=os.name == "posix")
