#!/usr/bin/env python3
"""Checks tensorkit against PyTorch on formulas as users write them, and times both in one process.

    bench/formulas/run.py            # the jobs of jobs.hpp
    bench/formulas/run.py --seed 7   # 40 random formulas

Each time is the median of three interleaved rounds. The ratio is the better time of PyTorch eager and torch.compile,
over tensorkit's. A small job on a GPU is also replayed in a graph, which takes Python out of the comparison, and then
the lower of its two ratios counts. tensorkit writes into tensors made beforehand, and PyTorch takes its results from a
warm allocator. On the CPU, large sizes are divided by 16.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from case import Case, blank_outputs, find_error, flat
from command import build_and_run, make_parser
from generator import random_formulas
from jobs import large_jobs, small_jobs
from library import Library, build, compiler
from timing import Timer, interleaved, machine_name, median_microseconds, require_vectorised_peer, spare_page_faults
from torch._dynamo.exc import TorchDynamoException

ROOT = Path(__file__).resolve().parents[2]
PEERS = ("eager", "compile")
CALLS_IN_A_GRAPH = 50
CASES_IN_A_UNIT = 10


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, ROOT / "build/formulas")
    parser.add_argument("--seed", type=int, help="of the random formulas, to run those in place of the jobs")
    parser.add_argument("--only", type=lambda names: names.split(","), metavar="NAME,NAME")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--include", type=Path, default=ROOT / "include", help="the headers to build against")
    return parser.parse_args()


def select_cases(args: argparse.Namespace) -> list[Case]:
    cut = 1 if args.device == "cuda" else 16
    cases = large_jobs(cut) + small_jobs(cut) if args.seed is None else random_formulas(args.seed, cut, args.folder)
    if unknown := set(args.only or ()) - {case.name for case in cases}:
        sys.exit(f"There is no case {', '.join(sorted(unknown))}. These exist: {', '.join(c.name for c in cases)}")
    return [case for case in cases if not args.only or case.name in args.only]


def libraries(args: argparse.Namespace) -> list[Path]:
    return sorted(args.folder.glob(f"unit_*_{args.device}.so"))


def build_all(args: argparse.Namespace, cases: list[Case]) -> None:
    for stale in libraries(args):
        stale.unlink()
    command = [*compiler(args.device, args.arch), f"-I{args.include}"]
    count = min(max(os.cpu_count() or 1, len(cases) // CASES_IN_A_UNIT), len(cases))
    paths = [args.folder / f"unit_{n}_{args.device}.so" for n in range(count)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for done in [pool.submit(build, cases[n::count], path, command) for n, path in enumerate(paths)]:
            done.result()


def compiled(case: Case) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(case.function, dynamic=False)


def fill_compile_cache(args: argparse.Namespace, cases: list[Case]) -> None:
    """One process compiles for a long time and on one core, so several share the cases first."""
    parts = (os.cpu_count() or 1) // 2
    if parts > 1:
        names = [case.name for case in cases if not case.make_peer]
        with ProcessPoolExecutor(parts, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(partial(compile_some, args), [names[part::parts] for part in range(parts)]))


def compile_some(args: argparse.Namespace, names: list[str]) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:  # Each process writes the formulas anew.
        args.folder, args.only = Path(folder), names
        for case in select_cases(args) if names else ():
            with torch.device(args.device):
                inputs = case.make_inputs()
            with contextlib.suppress(TorchDynamoException):  # `measure` meets it again.
                compiled(case)(*inputs)
            torch.cuda.empty_cache()


def replayed_microseconds(work: Callable[[], object]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_A_GRAPH):
            work()
    return median_microseconds(4, graph.replay) / CALLS_IN_A_GRAPH


def copy_bytes_per_microsecond(device: str) -> float:
    source = torch.ones(2**28 if device == "cuda" else 2**24, device=device)
    return float(2 * source.nbytes / median_microseconds(10, partial(torch.empty_like(source).copy_, source)))


def measure(args: argparse.Namespace, case: Case) -> dict[str, Any]:
    torch.manual_seed(0)
    with torch.device(args.device):
        inputs = case.make_inputs()
        outputs = blank_outputs(case, inputs)
    ours = Library(libraries(args), case.name, inputs + outputs)
    ours.run()
    if error := find_error(case, inputs, outputs):
        return {"error": error}
    torch.cuda.empty_cache()

    calls = 200 if case.is_small else 5 if args.device == "cuda" else 1
    is_replayed = case.is_small and args.device == "cuda"
    moved = case.count_bytes(*inputs, *outputs) if case.count_bytes else sum(t.nbytes for t in flat(inputs + outputs))
    timers: dict[str, Timer] = {"tensorkit": partial(ours.run, calls)}
    replayed = {"tensorkit": ours.run(CALLS_IN_A_GRAPH, in_a_graph=True)} if is_replayed else {}
    for peer in args.peers[:1] if case.make_peer else args.peers:
        function = compiled(case) if peer == "compile" else case.function
        work = case.make_peer(*inputs) if case.make_peer else partial(function, *inputs)
        try:
            work()
        except TorchDynamoException as failure:
            print(f"torch.compile fails on {case.name}: {str(failure).splitlines()[0]}")
            continue
        timers[peer] = partial(median_microseconds, calls, work)
        if is_replayed:
            replayed[peer] = replayed_microseconds(work)
    direct = interleaved(timers)
    ratios = [times[peer] / times["tensorkit"] for times in (direct, replayed) for peer in PEERS if peer in times]
    return {"bytes": moved, "direct": direct, "replayed": replayed, "ratio": min(ratios, default=None)}


def describe(row: dict[str, Any], bandwidth: float) -> str:
    if "error" in row:
        return f" WRONG: {row['error']}"
    times = [row["direct"].get(who) for who in ("tensorkit", *PEERS)]
    text = f"{row['bytes'] / row['direct']['tensorkit'] / bandwidth:6.0%}"
    text += "".join(f"{each:11.1f}" if each else f"{'-':>11}" for each in times)
    text += f"{row['ratio']:7.2f}" if row["ratio"] else f"{'-':>7}"
    return text + "".join(f"  {who} {each:.1f}" for who, each in row["replayed"].items())


def run_all(args: argparse.Namespace, cases: list[Case]) -> bool:
    spare_page_faults()
    if "compile" in args.peers:
        require_vectorised_peer(args.device)
        fill_compile_cache(args, cases)
    bandwidth = copy_bytes_per_microsecond(args.device)
    machine = machine_name(args.device)
    print(f"{machine}, copy {bandwidth / 1e3:.0f} GB/s, PyTorch {torch.__version__}; times in microseconds")
    print(f"{'case':26}{'share':>6}" + "".join(f"{who:>11}" for who in ("tensorkit", *PEERS)) + "  ratio  in a graph")
    rows = {}
    for case in cases:
        rows[case.name] = measure(args, case)
        print(f"{case.name:26}{describe(rows[case.name], bandwidth)}", flush=True)
        if args.json:
            args.json.write_text(json.dumps({"machine": machine, "bandwidth": bandwidth, "rows": rows}, indent=1))
    counted = [rows[case.name] for case in cases if not case.is_extra]
    if ratios := sorted(row["ratio"] for row in counted if row.get("ratio")):
        print(
            f"Ratio over {len(ratios)} cases: geometric mean {statistics.geometric_mean(ratios):.2f}, "
            f"5th percentile {ratios[(len(ratios) - 1) // 20]:.2f}, lowest {ratios[0]:.3f}; "
            f"{sum(ratio < 0.95 for ratio in ratios)} lost"
        )
    return all("error" not in row for row in rows.values())


if __name__ == "__main__":
    build_and_run(parse_arguments(), select_cases, build_all, run_all)
