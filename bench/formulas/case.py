"""One computation in both tensorkit and PyTorch, and how tensorkit's results are judged."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# A tensor, or a list of tensors of one type.
Argument = Any
Arguments = tuple[Argument, ...]


@dataclass(frozen=True)
class Case:
    name: str
    # The C++ function, in the namespace `formulas`, takes the inputs and then the outputs.
    header: str
    cpp: str
    # The PyTorch function takes the inputs, and returns the outputs.
    function: Callable[..., Any]
    make_inputs: Callable[[], Arguments]
    # Small cases are bound by the host, so they are also timed in a CUDA graph.
    is_small: bool = False
    # Extra cases do not count in the mean, which so stays that of the same 30 jobs.
    is_extra: bool = False
    # Whether the outputs hold state, which starts at 0. Other outputs start as NaN, to show what is never written.
    has_state: bool = False
    # The share of elements that may be wrong, because rounding puts them on the other side of a jump.
    outliers: float = 0
    # Makes the call to time from the inputs, if PyTorch has a better way than `function`. It is not compiled.
    make_peer: Callable[..., Callable[[], object]] | None = None
    # Takes the inputs and tensorkit's outputs, and stands in for `function` as the reference.
    reference: Callable[..., Any] | None = None
    # The fewest bytes that the work must move, if that is not each input and each output once.
    count_bytes: Callable[..., int] | None = None

    def outputs_of(self, inputs: Arguments) -> Arguments:
        return as_tuple(self.function(*inputs))


def as_tuple(result: Any) -> Arguments:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def flat(arguments: Iterable[Argument]) -> list[Tensor]:
    return [tensor for argument in arguments for tensor in (argument if isinstance(argument, list) else [argument])]


def each(change: Callable[[Tensor], Tensor], arguments: Arguments) -> Arguments:
    return tuple([change(t) for t in a] if isinstance(a, list) else change(a) for a in arguments)


def blank_outputs(case: Case, inputs: Arguments) -> Arguments:
    def blank(like: Tensor) -> Tensor:
        fill = 0 if case.has_state else torch.nan if like.is_floating_point() else -1
        return torch.full(like.shape, fill, dtype=like.dtype)

    return each(blank, case.outputs_of(inputs))


def rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())


def find_error(case: Case, inputs: Arguments, outputs: Arguments) -> str | None:
    """Compares every element with PyTorch's in float64. Returns what is wrong, if anything."""

    def expected_in(dtype: torch.dtype) -> list[Tensor]:
        converted = each(lambda t: t.to(dtype) if t.is_floating_point() else t, inputs)
        return flat(as_tuple(case.reference(*converted, *outputs)) if case.reference else case.outputs_of(converted))

    is_double = all(t.dtype == torch.float64 for t in flat(inputs) if t.is_floating_point())
    narrowest = max(torch.finfo(t.dtype).eps for t in flat(inputs) if t.is_floating_point())
    rows = zip(flat(outputs), expected_in(torch.float64), expected_in(torch.float32), strict=True)
    for number, (ours, exact, in_float) in enumerate(rows):
        allowed: Tensor | float = 0
        if ours.is_floating_point():
            # The error of PyTorch in float32 shows how well the formula is conditioned. It matters where terms cancel.
            noise = 16 * rms(in_float - exact) * (2**-24 if is_double else 1)
            relative = 1e-11 if is_double else max(2e-5, 2 * narrowest, 2 * torch.finfo(ours.dtype).eps)
            underflow = torch.finfo(ours.dtype).smallest_normal * torch.finfo(ours.dtype).eps
            allowed = relative * (exact.abs() + rms(exact)) + noise + underflow
        wrong = ~((ours.double() - exact).abs() <= allowed)
        if (count := int(wrong.sum())) > case.outliers * ours.numel() or not bool(ours.isfinite().all()):
            at = int(wrong.flatten().byte().argmax())
            found, right = ours.flatten()[at].item(), exact.flatten()[at].item()
            theirs = int((~((in_float.double() - exact).abs() <= allowed)).sum())
            return (
                f"output {number} has {count} wrong elements, and PyTorch in float32 has {theirs}; "
                f"element {at} is {found}, not {right}"
            )
    return None
