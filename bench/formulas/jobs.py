"""The jobs of jobs.hpp in PyTorch, with their shapes and types. `cut` divides the large sizes."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from case import Arguments, Case, flat
from torch import Tensor, bfloat16, float16, float32, float64
from torch.nn import functional

Shape = tuple[int, ...]


def normal(dtype: torch.dtype, *shapes: Shape) -> Callable[[], Arguments]:
    return lambda: tuple(torch.randn(shape, dtype=dtype) for shape in shapes)


def zipf(count: int, vocabulary: int) -> Tensor:
    """Token k has a probability of about 1 / k, as words do."""
    return (vocabulary ** (torch.arange(count, dtype=float64) * 0.6180339887498949 % 1)).long() - 1


def with_tokens(make: Callable[[], Arguments], count: int, vocabulary: int) -> Callable[[], Arguments]:
    return lambda: (*make(), zipf(count, vocabulary))


def vjp(function: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda cotangent, *variables: torch.func.vjp(function, *variables)[1](cotangent)


def add_rms_norm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return total, functional.rms_norm(total, w.shape, w, 1e-6)


def swiglu(x: Tensor) -> Tensor:
    half = x.shape[1] // 2
    return functional.silu(x[:, :half]) * x[:, half:]


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[3] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], 3) * sin


def causal_softmax(x: Tensor) -> Tensor:
    i = torch.arange(x.shape[-1], device=x.device)
    return (x * 0.125).masked_fill(i > i[:, None], -torch.inf).softmax(-1)


def embedding_backward(g: Tensor, table: Tensor, ids: Tensor) -> Any:
    return torch.ops.aten.embedding_dense_backward(g, ids, table.shape[0], -1, False)


def distillation(x: Tensor, t: Tensor) -> Tensor:
    teacher = (t / 2).log_softmax(1)
    return (teacher.exp() * (teacher - (x / 2).log_softmax(1))).sum()


def quantize_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


def quantized_like(x: Tensor, quantized: Tensor, _scales: Tensor) -> tuple[Tensor, Tensor]:
    """A quotient is rounded to bfloat16 before it is rounded to an integer, which may move it by up to 3/4."""
    scale = x.abs().amax(1, keepdim=True) / 127
    return torch.where((quantized - x / scale).abs() <= 0.7501, quantized, (x / scale).round()), scale


def dropped_like(x: Tensor, residual: Tensor, y: Tensor) -> Tensor:
    """The two sides draw different numbers, so this takes tensorkit's mask if that drops a tenth."""
    kept = residual + x / 0.9
    is_dropped = (y - residual).abs() < (y - kept).abs()
    share = float(is_dropped[x.abs() > 0.5].double().mean())
    return torch.where(is_dropped, residual, kept) if abs(share - 0.1) < 0.002 else kept


def periodic_stencil(x: Tensor) -> Any:
    return sum(x.roll(shift, dim) for dim in range(3) for shift in (1, -1)) - 6 * x


def black_scholes(s: Tensor, k: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    def cdf(v: Tensor) -> Any:
        return 0.5 * (1 + torch.erf(v * 0.70710678))

    spread = 0.3 * t.sqrt()
    d1 = ((s / k).log() + 0.065 * t) / spread
    strike = k * (-0.02 * t).exp()
    price = s * cdf(d1) - strike * cdf(d1 - spread)
    return price, price - s + strike


def n_body(p: Tensor) -> Tensor:
    d = p[None] - p[:, None]
    inverse = ((d * d).sum(2, keepdim=True) + 0.01).rsqrt()
    return (d * (inverse * inverse * inverse)).sum(1)


def first_optimizer_step(gradients: list[Tensor]) -> Arguments:
    total = torch.stack([g.square().sum() for g in gradients]).sum()
    clipped = [g * total.rsqrt().clamp_max(1) for g in gradients]
    first, second = [0.1 * g for g in clipped], [0.001 * g * g for g in clipped]
    return [-1e-3 * m / (v.sqrt() + 1e-8) for m, v in zip(first, second, strict=True)], first, second, total


def fused_adam(gradients: list[Tensor]) -> Callable[[], object]:
    parameters = [torch.zeros_like(g, requires_grad=True) for g in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.clone()
    adam = torch.optim.Adam(parameters, fused=True)

    def step() -> None:
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        adam.step()

    return step


def recurrence(x: Tensor, w: Tensor) -> Tensor:
    weight, h = w.detach().requires_grad_(), x[0]
    for row in x[1:]:
        h = torch.tanh(h * weight + row)
    return torch.autograd.grad(h.sum(), weight)[0]


def growing_softmax(x: Tensor) -> Callable[[], object]:
    steps = itertools.count()
    return lambda: x[:, : 24 + next(steps) % 2000].softmax(1)


def job(name: str, function: Callable[..., Any], inputs: Callable[[], Arguments], cpp: str = "", **more: Any) -> Case:
    return Case(name, "jobs.hpp", cpp or name, function, inputs, **more)


def large_jobs(cut: int) -> list[Case]:
    rows, vocabulary = (32768 // cut, 4096), 50257
    images, features = (512 // cut, 64, 56, 56), (64 // cut, 320, 64, 64)

    def layer_norm_backward(n: int, c: int) -> Case:
        function = vjp(lambda x, w, b: functional.layer_norm(x, (c,), w, b))
        inputs = normal(bfloat16, (n, c), (n, c), (c,), (c,))
        return job(f"layer_norm_backward_{c}", function, inputs, "layer_norm_backward")

    return [
        job(
            "rms_norm_backward",
            vjp(lambda x, w: functional.rms_norm(x, (4096,), w, 1e-6)),
            normal(bfloat16, rows, rows, (4096,)),
        ),
        layer_norm_backward(131072 // cut, 1024),
        layer_norm_backward(8192 // cut, 768),
        job("add_rms_norm", add_rms_norm, normal(bfloat16, rows, rows, (4096,))),
        job("swiglu_backward", vjp(swiglu), normal(bfloat16, (8192 // cut, 11008), (8192 // cut, 22016))),
        job("rotary", rotary, normal(bfloat16, (16 // cut, 2048, 32, 128), (2048, 1, 128), (2048, 1, 128))),
        job("causal_softmax", causal_softmax, normal(bfloat16, (192 // cut, 1024, 1024))),
        job(
            "embedding",
            lambda table, ids: functional.embedding(ids, table),
            with_tokens(normal(bfloat16, (vocabulary, 768)), 262144 // cut, vocabulary),
            count_bytes=lambda _table, _ids, y: y.nbytes,
        ),
        job(
            "embedding_backward",
            embedding_backward,
            with_tokens(normal(float32, (rows[0], 768), (vocabulary // cut, 768)), rows[0], vocabulary // cut),
            count_bytes=lambda g, _table, _ids, gradient: g.nbytes + gradient.nbytes,
        ),
        job("distillation", torch.func.grad_and_value(distillation), normal(float32, *[(4096 // cut, 32000)] * 2)),
        job(
            "cross_entropy_128k",
            torch.func.grad_and_value(partial(functional.cross_entropy, reduction="sum")),
            with_tokens(normal(bfloat16, (4096 // cut, 128256)), 4096 // cut, 128256),
            "cross_entropy",
        ),
        job(
            "batch_norm_relu",
            lambda x, w, b: functional.batch_norm(x, None, None, w, b, True).relu(),
            normal(float16, images, (64,), (64,)),
        ),
        job(
            "group_norm_silu",
            lambda x, w, b: functional.silu(functional.group_norm(x, 32, w, b)),
            normal(float16, features, (320,), (320,)),
        ),
        job("quantize_blocks", quantize_blocks, normal(bfloat16, (8388608 // cut, 32)), reference=quantized_like),
        job(
            "dropout_add",
            lambda x, residual: functional.dropout(x, 0.1) + residual,
            normal(bfloat16, rows, rows),
            reference=dropped_like,
        ),
        job("max_pool", lambda x: functional.max_pool2d(x, 3, 2, 1), normal(float16, (256 // cut, 64, 112, 112))),
        job("periodic_stencil", periodic_stencil, normal(float64, (256 // cut, 512, 512))),
        job("black_scholes", black_scholes, lambda: tuple(torch.randn(2**26 // cut).abs() + 1 for _ in range(3))),
        job("n_body", n_body, normal(float32, (16384 if cut == 1 else 4096, 3))),
        job(
            "concatenate",
            lambda *parts: torch.cat(parts, 1),
            normal(float32, *((65536 // cut, c) for c in (1024, 512, 100))),
        ),
    ]


def small_jobs(cut: int) -> list[Case]:
    small = partial(job, is_small=True)
    return [
        # The 161 tensors of a model that is shaped like ResNet-50.
        *(
            job(
                name,
                first_optimizer_step,
                lambda: ([torch.randn(512 if i % 3 else 470000 // cut) for i in range(161)],),
                has_state=True,
                make_peer=fused_adam,
                is_extra=name == "optimizer_foreach",
                count_bytes=lambda *arguments: 2 * sum(tensor.nbytes for tensor in flat(arguments)),
            )
            for name in ("optimizer_step", "optimizer_foreach")
        ),
        *(
            small(f"add_rms_norm_{n}", add_rms_norm, normal(bfloat16, (n, 4096), (n, 4096), (4096,)), "add_rms_norm")
            for n in (32, 1)
        ),
        *(
            small(f"softmax_{n}x{c}", lambda x: x.softmax(1), normal(float32, (n, c)), "softmax")
            for n, c in ((32, 1024), (1, 128256), (1024, 1024))
        ),
        small("argmax_1x128256", lambda x: x.argmax(1), normal(float32, (1, 128256)), "argmax"),
        small(
            "bias_gelu_32x3072", lambda x, b: functional.gelu(x + b), normal(float32, (32, 3072), (3072,)), "bias_gelu"
        ),
        small("dot_100000", torch.dot, normal(float32, (100000,), (100000,)), "dot"),
        small("column_mean_2048x512", lambda x: x.mean(0), normal(float32, (2048, 512)), "column_mean", is_extra=True),
        small(
            "growing_softmax",
            lambda x: functional.pad(x[:, :24].softmax(1), (0, 2024)),
            normal(float32, (12, 2048)),
            has_state=True,
            make_peer=growing_softmax,
        ),
        job(
            "recurrence_1000",
            recurrence,
            normal(float32, (1001, 8, 32), (32,)),
            "recurrence",
            make_peer=lambda *inputs: partial(recurrence, *inputs),
            is_extra=True,
        ),
    ]
