"""What a row must give: PyTorch's type and shape, with values from higher precision.

departures.py says where that is not so.
"""

from functools import partial

import departures
import torch
from record_pytorch import format_line
from torch.nn import functional

DEPENDS_ON_TYPE = ("nan_to_num", "a == 0.1", "nextafter")
REDUCTIONS = ["mean", "sum", "none"]
# PyTorch has few ops for these. They behave as uint8 does, but wrap later.
WIDE_UNSIGNED = {torch.uint16, torch.uint32, torch.uint64}


def margin_loss(x, y, reduction):
    losses = torch.relu(1 - x * y)
    return losses if reduction == "none" else getattr(losses, reduction)()


def margin_loss_backward(grad, x, y, reduction):
    return torch.where(1 - x * y <= 0, 0, -grad * y) / (x.numel() if reduction == "mean" else 1)


def backward(function, x, cotangent):
    x = x.detach().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, torch.full_like(y, cotangent))[0]


NAMES = vars(torch) | vars(functional)
NAMES |= {"ops": torch.ops, "vector_norm": torch.linalg.vector_norm, "cross": torch.linalg.cross}
NAMES |= {"margin_loss": margin_loss, "margin_loss_backward": margin_loss_backward, "backward": backward}
NAMES |= {"signs": lambda x: torch.where(x < 0, -1, 1).to(x.dtype), **departures.FUNCTIONS}


def evaluate(formula, dtype, operands, shared):
    names = NAMES | shared | {name: value.to(dtype) for name, value in operands.items()}
    names["reduction"] = REDUCTIONS[shared["reduction"]]
    try:
        return torch.as_tensor(eval(formula, names))
    except (RuntimeError, ValueError, IndexError, AssertionError, ZeroDivisionError):
        return None


def gradients(key, formula, variables, operands, shared):
    names = ("image", "kernel") if "image" in formula else "abc"
    leaves = {name: operands[name].clone().requires_grad_() for name in names[:variables]}
    y = evaluate(formula, torch.float64, operands | leaves, shared)
    if not y.requires_grad or not all(x.isfinite().all() for x in operands.values()):
        return
    cotangent = (torch.arange(y.numel()) * 7 % 13 / 4 - 1.625).view(y.shape)
    try:
        found = torch.autograd.grad(y, list(leaves.values()), cotangent, materialize_grads=True)
    except RuntimeError:  # as for floor_divide
        return
    yield from (format_line(f"{key}.{name}", gradient) for name, gradient in zip("abc", found, strict=False))


def expected(formula, dtype, operands, shared):
    """The name of the type and the values, or None if the call fails."""
    if dtype in (torch.float16, torch.bfloat16):
        shared = shared | {"conv2d": partial(departures.conv2d, dtype)}
    run = partial(evaluate, formula, operands=operands, shared=shared)
    native = run(torch.uint8 if dtype in WIDE_UNSIGNED else dtype)
    if formula.startswith(DEPENDS_ON_TYPE) and native is not None and dtype not in WIDE_UNSIGNED:
        values = native
    elif native is not None and native.dtype == torch.float32 and not dtype.is_floating_point:
        taken_as = torch.float64 if formula.startswith(departures.KEEP_DIGITS) else torch.float32
        values = run(torch.float64, operands={name: value.to(taken_as) for name, value in operands.items()})
    elif dtype.is_floating_point or native is None or native.is_floating_point():
        values = run(torch.float64)
    else:
        values = run(torch.int64) if dtype in WIDE_UNSIGNED else native
    if values is None or values.dim() > departures.MAX_RANK:
        return None
    if native is None:
        return "untyped", values
    result_type = dtype if native.dtype == torch.uint8 and dtype in WIDE_UNSIGNED else native.dtype
    result_type = torch.uint8 if formula == "a.byte()" else result_type
    return str(result_type).removeprefix("torch."), values if values.is_floating_point() else values.to(result_type)


def results(key, formula, variables, dtype, operands, shared):
    case = departures.Case(formula, dtype, **operands, **shared)
    if departures.is_unspecified(case):
        yield f"{key} unspecified :"
        return
    found = None if departures.is_refused(case) else expected(formula, dtype, operands, shared)
    if found is None:
        yield f"{key} fails :"
        return
    type_name, values = found
    type_name = departures.type_of(case) or type_name
    values = values if dtype == torch.float64 or not values.is_floating_point() else values.float()
    yield " ".join([key, type_name, format_line("", values).split(" ", 2)[2]])
    if dtype == torch.float64 and variables > 0:
        yield from gradients(key, formula, variables, operands, shared)
