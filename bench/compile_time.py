#!/usr/bin/env python3
"""Times the compilers on the files of compile_time/, and compares each with its budget.

A time is the least CPU time of several rounds, over all of a compiler's processes. A file's ratio is its time over that
of its compiler's baseline: for nvcc a file that only includes CUB's block reduce, and for g++ the same two statements
in Eigen's Tensor module. A compiler whose baseline does not compile is left out.
"""

import argparse
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "bench" / "compile_time"
FLAGS = ["-std=c++20", "-O2", "-c", "-o", os.devnull]


class Suite(NamedTuple):
    compiler: list[str]
    baseline: str
    budgets: dict[str, float]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


SUITES = {
    "nvcc": Suite(
        ["nvcc", "-arch=sm_90"],
        "cub_only.cu",
        {"two_statements.cu": 1.5, "loss_gradient.cu": 3, "residual_blocks.cu": 6, "transformer_block.cu": 10},
    ),
    "g++": Suite([os.environ.get("CXX", "g++"), "-fopenmp", "-w"], "eigen.cpp", {"two_statements_cpu.cpp": 1.5}),
}


def cost_of(command: list[str]) -> Cost:
    """The memory is that of the largest process."""
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)


def measure(suite: Suite, includes: list[Path], rounds: int) -> None:
    flags = [*FLAGS, *(f"-I{folder}" for folder in includes)]

    def least_cost(name: str) -> Cost:
        return min(cost_of([*suite.compiler, *flags, str(SOURCES / name)]) for _ in range(rounds))

    try:
        unit = least_cost(suite.baseline)
    except (FileNotFoundError, subprocess.CalledProcessError):
        print(f"{suite.compiler[0]} cannot compile {suite.baseline}, so its files are left out")
        return
    print(f"{suite.baseline:24}{unit.seconds:7.1f} s{unit.gigabytes:6.1f} GB", flush=True)
    for name, budget in suite.budgets.items():
        cost = least_cost(name)
        ratio = cost.seconds / unit.seconds
        verdict = f"{'within' if ratio <= budget else 'OVER'} {budget}"
        print(f"{name:24}{cost.seconds:7.1f} s{cost.gigabytes:6.1f} GB{ratio:6.1f} times, {verdict}", flush=True)


def measure_growth(rounds: int) -> None:
    """A constant cost for each further block shows that time grows in proportion to an expression's size."""
    command = [*SUITES["nvcc"].compiler, *FLAGS, f"-I{ROOT / 'include'}", str(SOURCES / "distinct_blocks.cu")]
    before: tuple[int, float] | None = None
    for depth in (1, 2, 4, 8):
        cost = min(cost_of([*command, f"-DDEPTH={depth}"]) for _ in range(rounds))
        each = f"{(cost.seconds - before[1]) / (depth - before[0]):6.1f} s for each further block" if before else ""
        print(f"{depth} distinct blocks{'':7}{cost.seconds:7.1f} s{cost.gigabytes:6.1f} GB{each}", flush=True)
        before = depth, cost.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=[*SUITES, "growth"], help="one compiler, or the growth with depth")
    parser.add_argument("--eigen", type=Path, default=Path("/usr/include/eigen3"), help="holds Eigen and unsupported")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    for name, suite in SUITES.items():
        if args.only in (None, name):
            measure(suite, [ROOT / "include", args.eigen], args.rounds)
    if args.only == "growth":
        measure_growth(args.rounds)


if __name__ == "__main__":
    main()
