#!/usr/bin/env python3
"""Records PyTorch's results for the tests, which then need no Python.

usage: record_pytorch.py [NAME ...]

tests/recorded/NAME.py defines `record()`, which yields (key, tensor) pairs. They are written to NAME.txt beside it, one
a line: the key, the type, the extents, a colon, and the values in row-major order.
"""

import runpy
import sys
from pathlib import Path

import torch

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "recorded"


def format_line(key: str, tensor: torch.Tensor) -> str:
    digits = 17 if tensor.dtype == torch.float64 else 9
    numbers = tensor.detach().flatten().tolist()
    values = [f"{n:.{digits}g}" if tensor.is_floating_point() else str(int(n)) for n in numbers]
    return " ".join([key, str(tensor.dtype).removeprefix("torch."), *map(str, tensor.shape), ":", *values])


def main() -> None:
    for name in sys.argv[1:] or sorted(script.stem for script in FOLDER.glob("*.py")):
        torch.manual_seed(0)
        lines = [f"# Written by tools/record_pytorch.py from {name}.py, with PyTorch {torch.__version__}."]
        lines += [format_line(key, tensor) for key, tensor in runpy.run_path(str(FOLDER / f"{name}.py"))["record"]()]
        (FOLDER / f"{name}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
