#!/usr/bin/env python3
"""Checks that each folder of the library includes only itself and the folders before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

HEADERS = Path(__file__).resolve().parent.parent / "include" / "tensorkit"
# The last is the top level, which holds what users include.
LAYERS = [
    "core",
    "simd",
    "math",
    "ir",
    "plan",
    "backend",
    "backend/cpu",
    "backend/cuda/plan",
    "backend/cuda/kernels",
    "backend/cuda/runtime",
    "backend/cuda/algorithms",
    "backend/cuda",
    "tensor",
    "autodiff",
    "ops",
    "optim",
    "io",
    "distributed",
    "torch7",
    ".",
]


def violations(header: Path) -> Iterator[str]:
    own = header.relative_to(HEADERS)
    if own.parent.as_posix() not in LAYERS:
        yield f"{own}: its folder is not among the layers of {Path(__file__).name}"
        return
    allowed = LAYERS[: LAYERS.index(own.parent.as_posix()) + 1]
    for included in re.findall(r'^\s*#\s*include\s*(?:<tensorkit/|")([^>"]+)', header.read_text(), re.MULTILINE):
        if Path(included).parent.as_posix() not in allowed:
            yield f"{own} includes {included}, which is in a later layer"


def main() -> int:
    found = [line for header in sorted(HEADERS.rglob("*")) if header.is_file() for line in violations(header)]
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
