#!/usr/bin/env python3
"""Times single ops beside PyTorch eager, each on a large and a small case, after checking the results against it.

Both sides allocate their result. A view is timed together with a copy of it. The ratio is PyTorch's time over
tensorkit's, each the median of three interleaved rounds. Both convolve deterministically, without TF32.
"""

import argparse
import json
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from functools import partial
from os import cpu_count
from typing import Any

import torch
from command import build_and_run, make_parser
from library import CPP_TYPES, HERE, Library, build_source, compiler
from timing import interleaved, machine_name, median_microseconds, spare_page_faults
from toolbox_ops import IS_RANDOM, OPS, inputs_of
from torch import Tensor
from torch.nn import functional

ROOT = HERE.parents[1]
OPS_IN_A_UNIT = 6


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, ROOT / "build/toolbox")
    parser.add_argument("--only", default="", metavar="REGEX")
    return parser.parse_args()


def select_names(args: argparse.Namespace) -> list[str]:
    return [name for name in OPS if re.search(args.only, name)]


def operands(name: str, device: str, is_large: bool) -> dict[str, Tensor]:
    makers = inputs_of(device, is_large)
    return {word: makers[word]() for word in sorted(set(re.findall(r"\w+", OPS[name][0])) & set(makers))}


def entry_point(name: str) -> str:
    """The result goes to the last argument, as `double`, only in the call that is not timed."""
    given = operands(name, "cpu", is_large=False)
    captures = "".join(
        f"{word} = tensor<{CPP_TYPES[x.dtype]}>(*call, {n}), " for n, (word, x) in enumerate(given.items())
    )
    return f"""extern "C" void run_{name}(formulas::Call* call) {{
  using namespace formulas;
  answer(*call, [&] {{
    return [{captures}call] {{
      const auto result = as_new_tensor({OPS[name][1]});
      if (call->calls_per_sample == 0) hand_over(result, tensor<double>(*call, {len(given)}));
    }};
  }});
}}
"""


def build_all(args: argparse.Namespace, names: list[str]) -> None:
    for stale in args.folder.glob("*.so"):
        stale.unlink()
    count = max(min(cpu_count() or 1, len(names) // OPS_IN_A_UNIT), 1)
    command = [*compiler(args.device, args.arch), f"-I{ROOT / 'include'}"]
    libraries = ["-lcublas", "-lcublasLt", "-lcudnn"] if args.device == "cuda" else ["-lopenblas"]
    libraries += ["-ldnnl"] if find_library("dnnl") else []

    def build_unit(number: int) -> None:
        source = "\n".join(['#include "toolbox.hpp"', *map(entry_point, names[number::count])])
        build_source(source, args.folder / f"unit_{number}.so", command, libraries)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(build_unit, range(count)))


def measure(args: argparse.Namespace, name: str, is_large: bool) -> dict[str, Any]:
    torch.manual_seed(0)
    with torch.device(args.device):
        given = operands(name, args.device, is_large)
    names = vars(torch) | vars(functional) | given
    theirs: Callable[[], Tensor] = eval(f"lambda: {OPS[name][0]}", names)
    expected = theirs().double()
    found = torch.full(expected.shape, torch.nan, dtype=torch.float64, device=args.device)
    ours = Library(args.folder.glob("*.so"), name, (*given.values(), found))
    ours.run()
    scale = float(expected.square().mean().sqrt())
    if name in IS_RANDOM:
        is_right = abs(float(found.mean() - expected.mean())) <= 5 * scale / found.numel() ** 0.5
    else:
        tolerance = 2e-2 if theirs().dtype == torch.bfloat16 else 1e-3
        is_right = torch.allclose(found, expected, rtol=tolerance, atol=tolerance * scale)
    calls = (5 if args.device == "cuda" else 1) if is_large else 200
    times = interleaved({"tensorkit": partial(ours.run, calls), "eager": partial(median_microseconds, calls, theirs)})
    return {"tensorkit": times["tensorkit"], "ratio": times["eager"] / times["tensorkit"], "is_right": is_right}


def run_all(args: argparse.Namespace, names: list[str]) -> bool:
    spare_page_faults()
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    machine = machine_name(args.device)
    print(f"{machine}, PyTorch {torch.__version__}; tensorkit's microseconds and the ratio, large and then small")
    rows = {}
    for name in names:
        rows[name] = list(map(partial(measure, args, name), (True, False)))
        cells = (f"{c['tensorkit']:11.1f}{c['ratio']:7.2f}{'' if c['is_right'] else ' WRONG'}" for c in rows[name])
        print(f"{name:26}{''.join(cells)}", flush=True)
        if args.json:
            args.json.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    for size, label in enumerate(("Large", "Small")):
        ratios = [row[size]["ratio"] for row in rows.values()]
        mean, lost = statistics.geometric_mean(ratios), sum(r < 0.9 for r in ratios)
        print(f"{label}: geometric mean {mean:.2f}, {lost} of {len(ratios)} below 0.9")
    return all(cell["is_right"] for row in rows.values() for cell in row)


if __name__ == "__main__":
    build_and_run(parse_arguments(), select_names, build_all, run_all)
