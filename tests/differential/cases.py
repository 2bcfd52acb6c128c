#!/usr/bin/env python3
"""Makes random cases for the rows that a differential program lists, with PyTorch's result for each.

With --write it only records them. Otherwise it runs each program on them, and fails if one finds a difference.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import warnings
from math import inf, nan
from pathlib import Path

# PyTorch's SIMD loops and their tails disagree on some special values.
os.environ["ATEN_CPU_CAPABILITY"] = "default"
sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))

import torch
from oracle import REDUCTIONS, results
from record_pytorch import format_line


def random_shape(n, rng):
    def extents(rank, most):
        return [rng.randint(2, most) for _ in range(rank)]

    def with_one(extent):
        shape = extents(rng.randint(1, 3), 3)
        shape.insert(rng.randint(0, len(shape)), extent)
        return shape

    rank_8 = rng.sample([1, 1, 1, 1, 1, 2, 2, 3], 8)
    small = [extents(2, 4), [3, 2, 2], [], with_one(0), rank_8, extents(2, 4), extents(1, 9), with_one(1)]
    # Long enough for whole vectors, and for a warp.
    large = [extents(2, 6), extents(3, 4), rng.sample([3, rng.randint(17, 70)], 2), [rng.randint(65, 300)], [0, 3]]
    kinds = small if n < len(small) else small + large
    return kinds[n % len(kinds)]


def shared_inputs(n, rng):
    """Each is now and then out of range, or of the wrong shape."""
    shape = random_shape(n, rng)
    rank = len(shape)

    def mostly(usual, unusual):
        return unusual if rng.random() < 0.1 else usual

    def indices(extents, bound):
        values = torch.randint(max(bound, 1), extents)
        if values.numel() > 0:
            values.view(-1)[-1] = mostly(values.view(-1)[-1], bound)
        return values

    dim = mostly(rng.randrange(-max(rank, 1), max(rank, 1)), rank + 1)
    extent = shape[dim] if -rank <= dim < rank else 1
    class_dim = min(rank - 1, 1)
    classes = indices([e for d, e in enumerate(shape) if d != class_dim], shape[class_dim] if shape else 1)
    if classes.numel() > 1 and n % 2 == 0:
        classes.view(-1)[0] = -100
    return {
        "shape": shape,
        "index": indices([rng.randint(min(e, 1), e) for e in shape], extent),
        "list": indices([rng.randint(1, 4)], extent),
        "classes": classes,
        "mask": torch.rand(shape) < 0.6,
        "dim": dim,
        "count": rng.choice([0, 1, 1, 2, 2, 3]),
        "dims": [d - rng.choice([0, rank]) for d in rng.sample(range(rank), rng.randint(min(rank, 1), rank))],
        "keep": rng.random() < 0.5,
        "order": rng.choice([0, 0.5, 1, 2, 2, 3, -1, inf, -inf]),
        "reduction": rng.randrange(len(REDUCTIONS)),
        "window": (window := [rng.randint(1, 3), rng.randint(2, 3)]),
        "stride": [rng.randint(1, 3), rng.randint(1, 2)],
        "padding": [rng.randint(0, window[0] // 2), mostly(n % 2, 2)],
        "dilation": [rng.choice([1, 1, 2]), rng.choice([1, 1, 2])],
        "sizes": [rng.randint(1, 9), rng.randint(1, 5)] if n % 4 else [1, 2],
    }


def operand_shapes(shape, window, rng):
    """`a` is expanded to `shape`. `channels` fits its dimension 1, and `features` its last. `kernel` has 2 groups."""
    collapsed = [e if rng.random() < 0.6 else 1 for e in shape]
    misfit = [*shape[:-1], shape[-1] + 2] if shape else [2]
    return {
        "a": collapsed if rng.random() < 0.2 else shape,
        "b": rng.choices([shape, collapsed[rng.randint(0, len(shape)) :], misfit], [15, 4, 1])[0],
        "c": shape,
        "channels": [shape[min(len(shape) - 1, 1)] if shape else 1],
        "features": shape[-1:] or [1],
        "image": [
            rng.choice([0, 1, 1, 1, 2, 2, 2]),
            2 * (inputs := rng.randint(1, 2)),
            rng.randint(2, 5),
            rng.randint(3, 6),
        ],
        "kernel": [2 * rng.randint(1, 2), inputs, *window],
    }


def random_values(shape, dtype, has_specials):
    """Few enough to tie, and exact in every type. They are held in double."""
    if dtype == torch.bool:
        return torch.randint(2, shape).double()
    if dtype.is_floating_point:
        values, specials = torch.randint(-32, 33, shape).double() / 8, [nan, inf, -inf, 0.0, -0.0, 1.0]
    else:
        info = torch.iinfo(dtype)
        values, specials = torch.randint(-9 if info.min else 0, 10, shape).double(), [info.min, min(info.max, 2**52), 0]
    chosen = torch.tensor(specials, dtype=torch.float64)[torch.randint(len(specials), shape)]
    return torch.where(torch.rand(shape) < (0.2 if has_specials else 0), chosen, values)


def lines_of(rows, cases, seed):
    yield f"# Written by tests/differential/cases.py with PyTorch {torch.__version__}, from seed {seed}."
    yield f"cases int64 : {cases}"
    for n in range(cases):
        rng = random.Random(seed * 100_003 + n)
        torch.manual_seed(rng.getrandbits(32))
        shared = shared_inputs(n, rng)
        shapes = operand_shapes(shared["shape"], shared["window"], rng)
        yield from (format_line(f"{n}.{name}", torch.as_tensor(value)) for name, value in shared.items())
        for type_name, formulas in rows.items():
            dtype = getattr(torch, type_name)
            has_specials = {name: n % 3 == 1 and name in ("a", "b", "c", "image") for name in shapes}
            operands = {name: random_values(shape, dtype, has_specials[name]) for name, shape in shapes.items()}
            yield from (format_line(f"{n}.{type_name}:{name}", value) for name, value in operands.items())
            operands["a"] = operands["a"].expand(shared["shape"]).contiguous()
            for formula, variables in formulas.items():
                key = f"{n}.{type_name}.{formula}".replace(" ", "")
                yield from results(key, formula, variables, dtype, operands, shared)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=Path)
    parser.add_argument("--cases", type=int, default=52)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--write", type=Path, metavar="CASES.txt")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    rows = {}
    for program in args.programs:
        for line in subprocess.check_output([program.resolve(), "--list"], text=True).splitlines():
            type_name, variables, formula = line.split(" ", 2)
            rows.setdefault(type_name, {})[formula] = int(variables)
    with tempfile.TemporaryDirectory() as folder:
        path = args.write or Path(folder) / "cases.txt"
        with path.open("w") as file:
            file.writelines(line + "\n" for line in lines_of(rows, args.cases, args.seed))
        if not args.write:
            print(f"Seed {args.seed}, PyTorch {torch.__version__}", flush=True)
            skipped = 77
            statuses = {subprocess.run([program.resolve(), path], check=False).returncode for program in args.programs}
            sys.exit(0 if statuses - {skipped} == {0} else 1)


if __name__ == "__main__":
    main()
