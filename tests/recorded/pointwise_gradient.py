"""The gradients of each row of tests/ops/pointwise_table.hpp whose group has `double`."""

import runpy
from collections.abc import Iterator
from pathlib import Path

import torch

TABLE = runpy.run_path(str(Path(__file__).with_name("pointwise.py")))


def record() -> Iterator[tuple[str, torch.Tensor]]:
    cotangent = torch.tensor([1.5, -0.5, 2.0], dtype=torch.float64).repeat(TABLE["COUNT"])[: TABLE["COUNT"]]
    yield "cotangent", cotangent
    for formula, dtype in TABLE["rows"]():
        if dtype == torch.float64:
            inputs = [x.clone().requires_grad_() for x in TABLE["operands"](dtype)]
            result = TABLE["evaluate"](formula, inputs)
            gradients = torch.autograd.grad(result, inputs, cotangent, materialize_grads=True)
            yield from ((TABLE["key"](formula, name), x) for name, x in zip("abc", gradients, strict=True))
