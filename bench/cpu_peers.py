#!/usr/bin/env python3
"""Builds and times tensorkit's CPU back end beside PyTorch, Eigen and xtensor.

tensorkit is built with plain -O2, and Eigen and xtensor with -O3 -march=native. OMP_NUM_THREADS sets the threads of
all. The programs take turns for several rounds, and each figure is the best round's. A ratio is the fastest peer's time
over tensorkit's: above 1, tensorkit is faster. A peer that is not installed is left out.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "bench" / "cpu_peers"
COMPILER = [os.environ.get("CXX", "g++"), "-std=c++20", "-fopenmp", "-DNDEBUG", "-w"]
NATIVE = ["-O3", "-march=native"]
SECTIONS = {
    "preallocated": "Into outputs made beforehand, in ms",
    "allocating": "Allocating the result, in ms",
    "maths": "In cache on one thread, in ns for each element",
    "tiny": "One call into an output made beforehand, in ns",
    "pytorch": "All workloads beside PyTorch, by peers.py",
}

Times = dict[str, float]


def find_flags(folders: list[Path]) -> dict[str, list[str]]:
    """The flags that build each library that is installed."""
    flags = {"tensorkit": ["-O2", f"-I{ROOT / 'include'}"]}
    folders = [*folders, Path("/usr/local/include"), Path("/usr/include")]
    if eigen := [folder / "eigen3" for folder in folders if (folder / "eigen3" / "Eigen").is_dir()]:
        flags["eigen"] = [*NATIVE, f"-I{eigen[0]}"]
    if xtensor := [folder for folder in folders if (folder / "xtensor" / "containers").is_dir()]:
        flags["xtensor"] = [*NATIVE, f"-I{xtensor[0]}"]
    if (torch := importlib.util.find_spec("torch")) and torch.origin:
        # A wheel keeps the C++ library in the package, and conda in the environment.
        for home in (Path(torch.origin).parent, Path(sys.prefix)):
            if (home / "include" / "ATen").is_dir() and (home / "lib" / "libtorch_cpu.so").exists():
                library = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-ltorch_cpu", "-lc10"]
                flags["aten"] = ["-O2", f"-I{home}/include", *library]
    return flags


def build_bench(folder: Path) -> Path:
    subprocess.run(["cmake", "--preset", "bench", "-B", folder, "-DTENSORKIT_USE_CUDA=OFF"], cwd=ROOT, check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "build_all"], check=True)
    return folder / "bench" / "bench"


def run_program(program: Path, section: str) -> Times:
    threads = {"OMP_NUM_THREADS": "1"} if section in ("maths", "tiny") else {}
    output = subprocess.check_output([program, section], env=os.environ | threads, text=True)
    return {row: float(time) for row, time in map(str.split, output.splitlines())}


def run_bench(bench: Path, results: Path) -> Times:
    subprocess.run([bench, "--device", "cpu", "--json", results], stdout=subprocess.DEVNULL, check=True)
    return {name: row["ms"] for name, row in json.loads(results.read_text())["rows"].items()}


def compare(runs: dict[str, Callable[[], Times]], rounds: int) -> None:
    best: dict[str, Times] = {name: {} for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            for row, time in run().items():
                best[name][row] = min(time, best[name].get(row, time))
    best = {name: times for name, times in best.items() if times}
    print(f"{'':24}" + "".join(f"{name:>12}" for name in [*best, "ratio"]))
    ratios = []
    for row, ours in best["tensorkit"].items():
        if peers := [times[row] for name, times in best.items() if name != "tensorkit" and row in times]:
            ratios.append(min(peers) / ours)
            cells = "".join(f"{times[row]:12.3f}" if row in times else f"{'-':>12}" for times in best.values())
            print(f"{row:24}{cells}{ratios[-1]:12.2f}")
    if len(ratios) > 1:
        print(f"Ratio: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--include", type=Path, action="append", default=[], help="holds eigen3, or xtensor and xsimd")
    parser.add_argument("--bench", type=Path, help="the benchmark, if it is built already")
    parser.add_argument("--build", type=Path, default=ROOT / "build" / "cpu_peers")
    parser.add_argument("--reuse", action="store_true", help="keep the programs that an earlier run built")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    sections = args.sections or list(SECTIONS)
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")

    folder = args.build.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    flags = find_flags(args.include)
    print(f"Found {', '.join(flags)}", flush=True)
    for name, own in flags.items():
        if not (args.reuse and (folder / name).exists()):
            subprocess.run([*COMPILER, SOURCES / f"{name}.cpp", *own, "-o", folder / name], check=True)
    needs_bench = {"preallocated", "pytorch"} & set(sections)
    bench = args.bench or (build_bench(folder / "cmake") if needs_bench else Path())
    results = folder / "results.json"

    for section in sections:
        print(f"\n{SECTIONS[section]}", flush=True)
        runs: dict[str, Callable[[], Times]] = {name: partial(run_program, folder / name, section) for name in flags}
        if section == "preallocated":
            runs["tensorkit"] = partial(run_bench, bench, results)
        if section != "pytorch":
            compare(runs, args.rounds)
        elif importlib.util.find_spec("torch"):
            run_bench(bench, results)
            subprocess.run([sys.executable, ROOT / "bench" / "peers.py", results], check=True)


if __name__ == "__main__":
    main()
