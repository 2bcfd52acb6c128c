#!/usr/bin/env python3
"""A fused loss from distillation.cpp as a PyTorch function. Checks it, then times it beside eager and torch.compile."""

import argparse
import ctypes
import sys
import time
from collections.abc import Callable
from typing import Any

try:
    import torch
except ImportError as missing:
    print(f"This example needs PyTorch: {missing}", file=sys.stderr)
    sys.exit(77)

Loss = Callable[[torch.Tensor, torch.Tensor, float], torch.Tensor]

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call(function: Any, temperature: float, *tensors: torch.Tensor) -> None:
    """Lends the tensors to a function of the library, which queues its work on PyTorch's current stream."""
    stream = torch.cuda.current_stream().cuda_stream if tensors[0].is_cuda else 0
    # The capsules keep ownership. Their default, stream=-1, asks for no synchronisation.
    capsules = [tensor.detach().__dlpack__(max_version=(1, 0)) for tensor in tensors]
    pointers = [ctypes.c_void_p(capsule_pointer(capsule, b"dltensor_versioned")) for capsule in capsules]
    function.restype = ctypes.c_char_p
    if message := function(ctypes.c_void_p(stream), ctypes.c_double(temperature), *pointers):
        raise RuntimeError(message.decode())


def load(path: str) -> Loss:
    """The loss in the library at `path`. The teacher's logits are constants."""
    library = ctypes.CDLL(path)

    class Distillation(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, student: torch.Tensor, teacher: torch.Tensor, temperature: float) -> torch.Tensor:
            ctx.save_for_backward(student, teacher)
            ctx.temperature = temperature
            loss = student.new_empty(())
            call(library.distillation_forward, temperature, student, teacher, loss)
            return loss

        @staticmethod
        def backward(ctx: Any, grad_loss: torch.Tensor) -> tuple[torch.Tensor, None, None]:
            if torch.is_grad_enabled():
                raise RuntimeError("distillation_loss has no second derivative")
            student, teacher = ctx.saved_tensors
            grad_student = torch.empty_like(student)
            call(library.distillation_backward, ctx.temperature, student, teacher, grad_loss, grad_student)
            return grad_student, None, None

    return Distillation.apply


def eager(student: torch.Tensor, teacher: torch.Tensor, temperature: float) -> torch.Tensor:
    log_q, log_p = torch.log_softmax(student / temperature, 1), torch.log_softmax(teacher / temperature, 1)
    return torch.nn.functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True) * temperature**2


def step(loss: Loss, student: torch.Tensor, teacher: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    value = loss(student, teacher, 2.0)
    return value, torch.autograd.grad(value, student)[0]


def check(fused: Loss, device: str) -> None:
    student = torch.randn(7, 5, dtype=torch.float64, device=device).T.requires_grad_()
    teacher = torch.randn(5, 7, dtype=torch.float64, device=device)
    torch.autograd.gradcheck(lambda logits: 3 * fused(logits, teacher, 2.0), student)

    student, teacher = torch.randn(2, 8, 1000, device=device) * 4
    expected = step(eager, student.requires_grad_(), teacher)
    torch.testing.assert_close(step(fused, student, teacher), expected, rtol=1e-4, atol=1e-7)
    print(f"On {device}, gradcheck passes and the results agree with PyTorch's.")
    if device == "cpu":
        return

    # Work on any other stream would read the zeros, since this one is held up before it writes the real values.
    late, stream = torch.zeros_like(teacher), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        logits = student.detach().clone().requires_grad_()
        step(fused, logits, late)  # PyTorch's first allocations on a stream may wait
        torch.cuda._sleep(500_000_000)
        results = step(fused, logits, late.copy_(teacher))
        if stream.query():
            raise RuntimeError("the loss waited for the stream")
        torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-7)
    print("It runs on PyTorch's current stream, and does not wait for it.")


def milliseconds(loss: Loss, student: torch.Tensor, teacher: torch.Tensor) -> float:
    """For the loss and its gradient: the best of a few batches, of which the first warms up."""
    batches, calls = [], 20
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(calls):
            value, _gradient = step(loss, student, teacher)
        value.item()  # waits for the stream
        batches.append(time.perf_counter() - start)
    return 1e3 * min(batches) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the shared library built from distillation.cpp")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--time", nargs=2, type=int, action="append", default=[], metavar=("ROWS", "CLASSES"))
    arguments = parser.parse_args()

    torch.manual_seed(0)
    fused = load(arguments.library)
    check(fused, arguments.device)
    for shape in arguments.time:
        student, teacher = torch.randn(2, *shape, device=arguments.device)
        student.requires_grad_()
        losses = {"tensorkit": fused, "eager": eager, "torch.compile": torch.compile(eager, dynamic=False)}
        times = (f"{name} {milliseconds(loss, student, teacher):.3f} ms" for name, loss in losses.items())
        print(f"float32 {shape}:", ", ".join(times))


if __name__ == "__main__":
    main()
