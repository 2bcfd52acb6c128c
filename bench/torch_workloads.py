"""The benchmark's workloads in PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, bfloat16, float16, float32, float64, int8, int64, uint8
from torch.nn import functional


@dataclass(frozen=True)
class Workload:
    name: str
    make_inputs: Callable[[], tuple[Tensor, ...]]
    function: Callable[..., Any]
    takes_out: bool = True
    loss: Callable[[Tensor, Tensor], Tensor] | None = None

    def compiled(self) -> Callable[..., Any]:
        """A loss and its gradient go into one graph, where they can be fused."""
        torch.compiler.reset()
        function = torch.func.grad_and_value(self.loss) if self.loss else self.function

        def call(*inputs: Tensor) -> Any:
            result = function(*inputs)
            return result if isinstance(result, Tensor) else tuple(result)

        return torch.compile(call, dynamic=False)


def randn(*shape: int, dtype: torch.dtype = float32) -> Tensor:
    return torch.randn(shape, dtype=dtype)


def normal(*shapes: tuple[int, ...], dtype: torch.dtype = float32) -> Callable[[], tuple[Tensor, ...]]:
    return lambda: tuple(randn(*shape, dtype=dtype) for shape in shapes)


def hardtanh_backward(grad: Tensor, x: Tensor, out: Tensor | None = None) -> Any:
    op = torch.ops.aten.hardtanh_backward
    return op(grad, x, -1, 1) if out is None else op.grad_input(grad, x, -1, 1, grad_input=out)


def chain(a: Tensor, b: Tensor, c: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.clamp(a.lerp(b, 0.3) * c.sigmoid() + a.tanh() * b, -2, 2, out=out)


def bias_gelu(x: Tensor, bias: Tensor, out: Tensor | None = None) -> Any:
    op = torch.ops.aten.gelu
    return op(x + bias, approximate="tanh") if out is None else op.out(x + bias, approximate="tanh", out=out)


def adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, out: tuple[Tensor | None, ...] = (None,) * 3) -> Any:
    first = torch.add(0.9 * m, 0.1 * g, out=out[1])
    second = torch.add(0.999 * v, 0.001 * g * g, out=out[2])
    return torch.sub(p, 1e-3 * first / (second.sqrt() + 1e-8), out=out[0]), first, second


def stencil(u: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mul(u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:], 0.25, out=out)


def normalize_image(x: Tensor, mean: Tensor, scale: Tensor, out: Tensor | None = None) -> Tensor:
    result = (x.permute(0, 3, 1, 2) - mean) * scale
    return result.to(float16, memory_format=torch.contiguous_format) if out is None else out.copy_(result)


def min_backward(grad: Tensor, indices: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.zeros(len(grad), 1000, out=out).scatter_(1, indices, grad)


def margin_loss(x: Tensor, y: Tensor) -> Tensor:
    return (1 - x * y).relu().mean()


def loss_and_gradient(loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    x = x.detach().requires_grad_()
    value = loss(x, y)
    return value.detach(), torch.autograd.grad(value, x)[0]


def spelled_out_softmax(x: Tensor, out: Tensor | None = None) -> Tensor:
    shifted = (x - x.amax(1, keepdim=True)).exp()
    return torch.div(shifted, shifted.sum(1, keepdim=True), out=out)


def minmax_scale(x: Tensor, out: Tensor | None = None) -> Tensor:
    lowest = x.amin(1, keepdim=True)
    return torch.div(x - lowest, x.amax(1, keepdim=True) - lowest, out=out)


def pointwise(n: int, cut: int) -> Iterator[Workload]:
    yield Workload("cadd_f32", normal((n,), (n,)), partial(torch.add, alpha=2.5))
    yield Workload("add_i8", lambda: tuple(torch.randint(-50, 50, (2 * n,), dtype=int8) for _ in range(2)), torch.add)
    yield Workload("sigmoid_f16", normal((n,), dtype=float16), torch.sigmoid)
    yield Workload("exp_f64", normal((n // 2,), dtype=float64), torch.exp)
    yield Workload("hardtanh_backward_bf16", normal((n,), (n,), dtype=bfloat16), hardtanh_backward)
    yield Workload("chain_f32", normal((n,), (n,), (n,)), chain)
    yield Workload("bias_gelu_bf16", normal((65536 // cut, 4096), (4096,), dtype=bfloat16), bias_gelu)
    yield Workload("adam_f32", lambda: (randn(n // 2), randn(n // 2), randn(n // 2), randn(n // 2).abs()), adam)


def layouts(n: int, cut: int) -> Iterator[Workload]:
    def images() -> tuple[Tensor, ...]:
        return torch.randint(0, 256, (2048 // cut, 224, 224, 3), dtype=uint8), randn(3, 1, 1), randn(3, 1, 1)

    wide = (16384 // cut, 16384)
    yield Workload("add_transposed_f32", normal(wide, wide[::-1]), lambda a, b, out=None: torch.add(a, b.T, out=out))
    yield Workload("stencil_f32", normal(wide), stencil)
    yield Workload("image_nhwc_u8_to_nchw_f16", images, normalize_image)
    yield Workload("cross_f32", normal((n // 4, 3), (n // 4, 3)), torch.linalg.cross)


def reductions(n: int, cut: int) -> Iterator[Workload]:
    yield Workload("sum_all_f32", normal((n,)), partial(torch.sum, dim=0))
    yield Workload("sum_rows_bf16", normal((131072 // cut, 4096), dtype=bfloat16), partial(torch.sum, dim=1))
    yield Workload("sum_columns_f32", normal((65536 // cut, 4096)), partial(torch.sum, dim=0))
    yield Workload("sum_rows_of_3_f32", normal((n // 4, 3)), partial(torch.sum, dim=1))
    yield Workload("sum_3_columns_f32", normal((n // 4, 3)), partial(torch.sum, dim=0))
    yield Workload("prod_middle_f32", normal((4096 // cut, 129, 511)), partial(torch.prod, dim=1))
    batch = normal((512 // cut, 256, 56, 56), dtype=float16)
    yield Workload("var_mean_channels_f16", batch, partial(torch.var_mean, dim=(0, 2, 3)), takes_out=False)


def extrema(n: int, cut: int) -> Iterator[Workload]:
    rows = 262144 // cut
    yield Workload("max_all_f16", normal((2 * n,), dtype=float16), torch.amax)
    yield Workload("min_index_rows_f32", normal((rows, 1000)), partial(torch.min, dim=1))
    yield Workload("min_index_rows_of_17_f16", normal((n // 16, 17), dtype=float16), partial(torch.min, dim=1))
    yield Workload("min_index_4_rows_f32", normal((4, n // 4)), partial(torch.min, dim=1))
    yield Workload("max_index_columns_bf16", normal((131072 // cut, 4096), dtype=bfloat16), partial(torch.max, dim=0))
    yield Workload("min_backward_f32", lambda: (randn(rows, 1), torch.randint(0, 1000, (rows, 1))), min_backward)
    yield Workload(
        "nearest_centroid_f32",
        normal((2**20 // cut, 1, 16), (1, 64, 16)),
        lambda x, c, out=None: torch.argmin((x - c).square().sum(2), 1, out=out),
    )


def criterions(n: int, cut: int) -> Iterator[Workload]:
    def scores_and_signs() -> tuple[Tensor, ...]:
        return randn(n), torch.randint(0, 2, (n,), dtype=float32) * 2 - 1

    def logits_and_classes() -> tuple[Tensor, ...]:
        return randn(8192 // cut, 50257, dtype=bfloat16), torch.randint(0, 50257, (8192 // cut,), dtype=int64)

    yield Workload("margin_f32", scores_and_signs, margin_loss, takes_out=False)
    for name, make_inputs, loss in (
        ("margin_grad_f32", scores_and_signs, margin_loss),
        ("bce_logits_grad_f32", lambda: (randn(n), randn(n).sigmoid()), functional.binary_cross_entropy_with_logits),
        ("cross_entropy_grad_bf16", logits_and_classes, functional.cross_entropy),
    ):
        yield Workload(name, make_inputs, partial(loss_and_gradient, loss), takes_out=False, loss=loss)


def normalizations(cut: int) -> Iterator[Workload]:
    rows_of_4096 = normal((65536 // cut, 4096), dtype=bfloat16)
    yield Workload("softmax_4096_bf16", rows_of_4096, partial(torch.softmax, dim=1))
    yield Workload("softmax_spelled_out_4096_bf16", rows_of_4096, spelled_out_softmax)
    yield Workload("softmax_131072_f32", normal((2048 // cut, 131072)), partial(torch.softmax, dim=1))
    yield Workload(
        "layer_norm_768_bf16",
        normal((262144 // cut, 768), (768,), (768,), dtype=bfloat16),
        lambda x, weight, bias: functional.layer_norm(x, (768,), weight, bias),
        takes_out=False,
    )
    yield Workload("row_minmax_scale_f32", normal((262144 // cut, 1000)), minmax_scale)


def workloads(device: str) -> Iterator[Workload]:
    cut = 1 if device == "cuda" else 16
    for group in (pointwise, layouts, reductions, extrema, criterions):
        yield from group(2**28 // cut, cut)
    yield from normalizations(cut)


def engines() -> Iterator[Workload]:
    """The ops of sort.hpp and matmul.hpp, on a GPU."""
    ops: dict[str, Callable[..., Any]] = {
        "cumsum": torch.cumsum,
        "cumprod": torch.cumprod,
        "sort": torch.sort,
        "argsort": torch.argsort,
        "topk": partial(torch.topk, k=50),
        "median": torch.median,
    }
    for rows, shape in (("rows", (4096, 50257)), ("one_row", (1, 2**26))):
        for name, op in ops.items():
            yield Workload(f"{name}_{rows}_f32", normal(shape), partial(op, dim=1), takes_out=False)
    for name, dtype in (("bf16", bfloat16), ("f32", float32)):
        yield Workload(f"matmul_4096_{name}", normal((4096, 4096), (4096, 4096), dtype=dtype), torch.matmul)
