"""Print every table of the performance page, in one run.

Usage, on Linux with two free cores and a C compiler: python benchmarks/everything.py
"""

import subprocess
import sys
from pathlib import Path

for name in ("verbs", "engine", "long_models", "precision", "sweeps", "laws"):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
