"""The value of each row of tests/ops/pointwise_table.hpp, in each type of its group."""

import re
import runpy
from collections.abc import Callable, Iterator
from math import inf, nan
from pathlib import Path
from typing import Any

import torch

TABLE = Path(__file__).resolve().parent.parent / "ops" / "pointwise_table.hpp"
COUNT = 67
TYPES = {
    "float": torch.float32,
    "double": torch.float64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "Int8": torch.int8,
    "Uint8": torch.uint8,
    "Int32": torch.int32,
    "Int64": torch.int64,
    "bool": torch.bool,
}

# fmt: off
# Special values against each other and against numbers, the ends of the range, kinks, ties and whole quotients.
FLOATS = [
    (nan, 1, 2), (2, nan, 0.5), (nan, nan, 1), (-1.5, 0.75, nan), (0, nan, 1),
    (inf, 2, 0.25), (-inf, 3, 2), (inf, inf, 1), (-inf, -inf, 3), (inf, -inf, 0.5), (1.25, inf, 4), (-5, inf, -1),
    (0.0, 0.0, 1), (-0.0, 0.0, 2), (0.0, -2, -1), (-0.0, 0.5, 3), (7, 0.0, 0.0), (-4, -0.0, 1),
    (1e30, 3e29, 0.75), (-1e30, 7, 2), (1e-30, 2e-30, 1), (-1e-30, 5, 0.5), (1e-5, -1e-4, 2), (1e4, -3, 1e3),
    (95, 90, 0.125), (-200, -201, 1), (20, 0.3, 4), (20.5, -8, 1), (-12, 4, 3),
    (1, 0.1, 1), (-1, -1, 2), (0.5, 2, 0.5), (-0.5, 0.25, -2), (3, 1.5, 3), (-3, 2, 6), (6, -3, 0.75), (2, 2, 2.5),
    (-2, 3, -1), (1.5, -2, 0.5), (2.5, 2.5000001, 1.5), (-2.5, -3, 4), (0.1, 0.125, 2), (0.125, 1, -3), (0.875, 4, 1),
]
# fmt: on


def operands(dtype: torch.dtype) -> list[torch.Tensor]:
    random = torch.Generator().manual_seed(1)
    if dtype == torch.bool:
        return list(torch.randint(2, (3, COUNT), generator=random).bool())
    if dtype.is_floating_point:
        plain = torch.randn(COUNT - len(FLOATS), 3, generator=random, dtype=torch.float64) * 1.5
        values = torch.cat([torch.tensor(FLOATS, dtype=torch.float64), plain]).T.to(dtype)
        return list(torch.where(values.isnan(), values.abs(), values))  # A NaN's sign is not recorded.
    info = torch.iinfo(dtype)
    low, high = info.min, min(info.max, 2**53)  # The tests hold values as doubles.
    special = [(low, 1, 2), (low, low, -1), (high, high, 3), (high, 1, 0), (high, -1, 5), (low, 3, high), (5, low, 1)]
    special += [(x, y, 2) for x in (0, 1, -1, 9, -9) for y in (0, 4, -3)]
    special += [(x, info.bits + more, 1) for x in (77, -77) for more in (-1, 0, 1)]
    plain = torch.randint(-12, 13, (COUNT - len(special), 3), generator=random)
    return list(torch.cat([torch.tensor(special), plain]).T.to(dtype))


def zero_for_zero(divide: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """PyTorch refuses to divide an integer by 0, where tensorkit gives 0."""
    return lambda a, b, **options: b if not a.is_floating_point() and b == 0 else divide(a, b, **options)


def hardsigmoid(x: torch.Tensor) -> torch.Tensor:
    """PyTorch's own gradient has 1 / 6 rounded to float, even in double."""
    value = torch.nn.functional.hardsigmoid(x).detach()
    return value + torch.where(x.abs() < 3, (x - x.detach()) / 6, 0)


NAMES: dict[str, Any] = vars(torch) | vars(torch.nn.functional)
NAMES |= {name: zero_for_zero(getattr(torch, name)) for name in ("div", "fmod", "remainder")}
NAMES |= {"hardsigmoid": hardsigmoid, "ops": torch.ops}
LIMITS = runpy.run_path(str(TABLE.parent.parent / "differential" / "departures.py"))["LIMITS"]


def evaluate(formula: str, inputs: list[torch.Tensor], names: dict[str, Any] = NAMES) -> torch.Tensor:
    """Goes one element at a time, because PyTorch's SIMD loops and their tails disagree on some special values."""
    elements = zip(*(x.split(1) for x in inputs), strict=True)
    return torch.cat([eval(formula, names, {"a": a, "b": b, "c": c}) for a, b, c in elements])


def rows() -> Iterator[tuple[str, torch.dtype]]:
    for types, body in re.findall(r"group<\w+, (.*)>\(\n((?: +Row.*\n)+)", TABLE.read_text()):
        for formula in re.findall(r'Row\{"(.*?)"', body):
            yield from ((formula, TYPES[name]) for name in types.split(", "))


def key(formula: str, suffix: object) -> str:
    return f"{formula}:{suffix}".replace("torch.", "").replace(" ", "")


def record() -> Iterator[tuple[str, torch.Tensor]]:
    for dtype in TYPES.values():
        yield from ((key(name, dtype), x) for name, x in zip("abc", operands(dtype), strict=True))
    for formula, dtype in rows():
        yield key(formula, dtype), evaluate(formula, operands(dtype), NAMES | LIMITS)
