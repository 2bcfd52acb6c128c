#!/usr/bin/env python3
"""Times tensorkit beside PyTorch eager, torch.compile, JAX and CUB, on one device in one run.

    bench/peers.py --json results.json --chart docs/speed.svg

It builds and runs the benchmark, which checks tensorkit's results, unless it is given that program or what it wrote.
PyTorch eager is timed allocating its result, and also writing into a tensor made beforehand where its last op takes
`out=`; the better counts. The ratio is the fastest peer's time over tensorkit's: above 1, tensorkit is faster.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import chart
import torch
from formulas.timing import require_vectorised_peer, spare_page_faults
from torch_workloads import Workload, engines, workloads

PEERS = ("eager", "compile", "jax", "cub")
REPEATS = {"softmax_spelled_out_4096_bf16", "margin_backward_f32"}  # other spellings of another row
BOUND_BY_ARITHMETIC = {"nearest_centroid_f32"}


def build_benchmark() -> Path:
    root = Path(__file__).resolve().parent.parent
    subprocess.run(["cmake", "--preset", "bench"], cwd=root, check=True)
    subprocess.run(["cmake", "--build", "build/bench", "--target", "build_all"], cwd=root, check=True)
    return root / "build/bench/bench/bench"


def run_benchmark(program: Path, *flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "results.json"
        subprocess.run([program.resolve(), "--json", path, *flags], check=True)
        results: dict[str, Any] = json.loads(path.read_text())
        return results


def median_ms(device: str, call: Callable[[], object], wait: Callable[[object], object] | None = None) -> float:
    """The median of 7 samples of the time of one call, after a warm-up, as in harness.cpp."""

    def sample(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count - 1):
            call()
        result = call()
        if wait:
            wait(result)
        elif device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3 / count

    is_slow = min(sample(1) for _ in range(3)) > 10  # then a launch's latency does not show
    return statistics.median(sample(20 if device == "cuda" and not is_slow else 1) for _ in range(7))


def time_peers(device: str, workload: Workload, peers: list[str], row: dict[str, Any]) -> None:
    inputs = workload.make_inputs()
    call = partial(workload.function, *inputs)
    result = call()
    out = result if isinstance(result, torch.Tensor) else tuple(result)
    moved = sum(tensor.nbytes for tensor in inputs + (out if isinstance(out, tuple) else (out,)))
    if row["bytes"] != moved:
        raise SystemExit(f"{workload.name}: tensorkit moved {row['bytes']} bytes, and PyTorch {moved}")
    if "eager" in peers:
        row["eager_allocating"] = median_ms(device, call)
        if workload.takes_out:
            row["eager_preallocated"] = median_ms(device, partial(call, out=out))
        row["peers"]["eager"] = min(row["eager_allocating"], row.get("eager_preallocated", float("inf")))
    if "compile" in peers:
        row["peers"]["compile"] = median_ms(device, partial(workload.compiled(), *inputs))
    if "jax" in peers:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # it shares the card with PyTorch
        import jax_workloads

        row["peers"]["jax"] = median_ms(device, *jax_workloads.bind(workload.name, inputs))


def ratio(row: dict[str, Any]) -> float:
    return float(min(row["peers"].values(), default=float("nan")) / row["ms"])


def print_summary(rows: dict[str, Any], peers: list[str]) -> None:
    for who in ["tensorkit", *(peer for peer in peers if peer != "cub")]:
        shares = [row["share"] * row["ms"] / row["peers"].get(who, row["ms"]) for row in rows.values()]
        print(f"{who}: geometric mean share {statistics.geometric_mean(shares):.1%}, worst {min(shares):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="?", type=Path, help="what `bench --json` wrote, instead of running it")
    parser.add_argument("--bench", type=Path, help="the benchmark's program, instead of building it")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default the GPU if there is one")
    parser.add_argument("--suite", choices=["workloads", "engines"], default="workloads")
    parser.add_argument("--only", metavar="NAME,NAME")
    parser.add_argument("--peers", type=lambda names: names.split(","), help="by default all that suit the device")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    if unknown := set(args.peers or ()) - set(PEERS):
        parser.error(f"no such peer: {', '.join(sorted(unknown))}; these exist: {', '.join(PEERS)}")

    program = args.bench or (None if args.results else build_benchmark())
    given = [flag for flag in ("device", "suite", "only") if getattr(args, flag)]
    flags = [word for flag in given for word in (f"--{flag}", getattr(args, flag))]
    results = run_benchmark(program, *flags) if program and not args.results else json.loads(args.results.read_text())
    device = results["device"]
    if args.device not in (None, device):
        parser.error(f"the results are from the device '{device}'")
    is_engines = args.suite == "engines"
    peers = args.peers or list(PEERS[:1] if is_engines else PEERS if device == "cuda" else PEERS[:2])
    cub = run_benchmark(program, "--suite", "cub")["rows"] if "cub" in peers and program else {}
    if "compile" in peers:
        require_vectorised_peer(device)
    spare_page_faults()
    torch.set_num_threads(results["threads"])
    if device == "cuda":
        torch.set_default_device(device)

    print(f"{results['name']}, PyTorch {torch.__version__}; times in ms")
    print(f"{'workload':28}{'share':>7}" + "".join(f"{column:>11}" for column in ["tensorkit", *peers, "ratio"]))
    timed = {}
    for workload in engines() if is_engines else workloads(device):
        row = results["rows"].get(name := workload.name)
        if not row or name in REPEATS or (args.only and name not in args.only.split(",")):
            continue
        if not row["correct"]:
            raise SystemExit(f"{name}: tensorkit's result was wrong")
        row["peers"] = {"cub": cub[name]["ms"]} if name in cub else {}
        time_peers(device, workload, peers, row)
        torch.cuda.empty_cache()
        timed[name] = row
        cells = [row["ms"], *(row["peers"].get(peer) for peer in peers), ratio(row)]
        print(f"{name:28}{row['share']:7.0%}" + "".join(f"{c:11.3f}" if c else f"{'-':>11}" for c in cells), flush=True)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))
    if not timed:
        parser.error("none of the rows asked for is among the results")

    ratios = [ratio(row) for row in timed.values()]
    print(
        f"Ratio to the fastest peer: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
    )
    bound_by_memory = {name: row for name, row in timed.items() if name not in BOUND_BY_ARITHMETIC}
    if bound_by_memory and not is_engines:
        print_summary(bound_by_memory, peers)
    if args.chart:
        chart.draw(results, list(bound_by_memory), args.chart)


if __name__ == "__main__":
    main()
