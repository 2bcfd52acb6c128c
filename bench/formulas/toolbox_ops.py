"""The ops that toolbox.py times, in PyTorch and in tensorkit, and the operands that they name."""

from collections.abc import Callable

import torch
from torch import Tensor, rand, randint, randn


def inputs_of(device: str, is_large: bool) -> dict[str, Callable[[], Tensor]]:
    on_gpu = device == "cuda"
    n = (4096 if on_gpu else 2048) if is_large else 32
    batch, channels, side = (32 if on_gpu else 4, 64, 112) if is_large else (1, 8, 16)
    heads, length = (64 if on_gpu else 8, 512) if is_large else (2, 16)
    return {
        "x": lambda: randn(n, n),
        "y": lambda: randn(n, n),
        "v": lambda: randn(n),
        "p": lambda: rand(n, n),
        "m": lambda: rand(n, n) < 0.5,
        "rows": lambda: torch.randperm(n),
        "places": lambda: randint(n, (n, n)),
        "across": lambda: torch.arange(n * n // 8) * 7919 % (n * n) % n,
        "down": lambda: torch.arange(n * n // 8) * 7919 % (n * n) // n,
        "news": lambda: randn(n * n // 8),
        "numbers": lambda: randint(n, (n * n,)),
        "weights": lambda: rand(n * n),
        "repeats": lambda: randint(4, (n,)),
        "edges": lambda: randn(n).sort().values,
        "points": lambda: randn(n, 64 if is_large else 3),
        "others": lambda: randn(n, 64 if is_large else 3),
        "q": lambda: randn(heads, length, 64),
        "k": lambda: randn(heads, length, 64),
        "image": lambda: randn(batch, channels, side, side),
        "map": lambda: randn(batch, channels, side // 2, side // 2),
        "kernel": lambda: randn(channels, channels, 3, 3),
        "map16": lambda: randn(batch, channels, side // 2, side // 2).bfloat16(),
        "kernel16": lambda: randn(channels, channels, 3, 3).bfloat16(),
        "thin": lambda: randn(channels, 1, 3, 3),
        "signal": lambda: randn(batch, channels, side * side // 4),
        "taps": lambda: randn(channels, channels, 5),
        "bias": lambda: randn(channels),
    }


MODE = "tk::InterpolateMode"
OPS = {
    "index_rows": ("x[rows]", "x[rows]"),
    "index_pairs": ("x[down, across]", "x[{down, across}]"),
    "index_mask": ("x[m]", "x[m]"),
    "index_put": ("index_put(x, (rows,), y)", "tk::index_put(x, rows, y)"),
    "index_put_pairs": ("index_put(x, (down, across), news)", "tk::index_put(x, {down, across}, news)"),
    "index_put_scalar": ("index_put(x, (down, across), v[0])", "tk::index_put(x, {down, across}, v[0])"),
    "index_put_accumulate": ("index_put(x, (rows,), y, True)", "tk::index_put(x, rows, y, true)"),
    "masked_scatter": ("masked_scatter(x, m, y)", "tk::masked_scatter(x, m, y)"),
    "scatter_reduce_amax": (
        "scatter_reduce(x, 1, places, y, 'amax')",
        "tk::scatter_reduce(x, 1, places, y, tk::ScatterReduce::amax)",
    ),
    "scatter_reduce_mean": (
        "scatter_reduce(x, 1, places, y, 'mean')",
        "tk::scatter_reduce(x, 1, places, y, tk::ScatterReduce::mean)",
    ),
    "split": ("x.split(x.size(1) // 2, 1)[1].clone()", "x.split(x.size(1) / 2, 1)[1].clone()"),
    "chunk": ("x.chunk(3, 1)[1].clone()", "x.chunk(3, 1)[1].clone()"),
    "unbind": ("x.unbind(0)[1].clone()", "x.unbind(0)[1].clone()"),
    "movedim": ("image.movedim(1, -1).contiguous()", "image.movedim(1, -1).contiguous()"),
    "unflatten": ("x.unflatten(1, (4, -1)).clone()", "x.unflatten(1, {4, -1}).clone()"),
    "diagonal": ("x.diagonal(1).clone()", "x.diagonal(1).clone()"),
    "t": ("x.t().contiguous()", "x.t().contiguous()"),
    "repeat": ("x.repeat(2, 2)", "x.repeat({2, 2})"),
    "tile": ("tile(x, (2,))", "tk::tile(x, {2})"),
    "repeat_interleave": ("repeat_interleave(x, 2, 1)", "tk::repeat_interleave(x, 2, 1)"),
    "repeat_interleave_by": ("repeat_interleave(x, repeats, 0)", "tk::repeat_interleave(x, repeats, 0)"),
    "diag": ("diag(v)", "tk::diag(v)"),
    "tril": ("tril(x)", "tk::tril(x)"),
    "triu": ("triu(x, 1)", "tk::triu(x, 1)"),
    "eye": ("eye(len(v), device=v.device)", "tk::eye(v.size(0), backend)"),
    "meshgrid": ("meshgrid(v, v, indexing='ij')[0].contiguous()", "std::get<0>(tk::meshgrid(v, v)).contiguous()"),
    "outer": ("outer(v, v)", "tk::outer(v, v)"),
    "diff": ("diff(x)", "tk::diff(x)"),
    "searchsorted": ("searchsorted(edges, x)", "tk::searchsorted(edges, x)"),
    "bucketize": ("bucketize(x, edges[:16])", "tk::bucketize(x, edges.slice(0, 0, 16))"),
    "unique": ("unique(numbers)", "tk::unique(numbers)"),
    "unique_floats": ("unique(x)", "tk::unique(x)"),
    "unique_inverse": ("unique(x, return_inverse=True)[1]", "std::get<1>(tk::unique(x, tk::return_inverse))"),
    "isin": ("isin(numbers, rows[::4])", "tk::isin(numbers, rows.slice(0, 0, tk::end, 4))"),
    "bincount": ("bincount(numbers)", "tk::bincount(numbers)"),
    "bincount_weights": ("bincount(numbers, weights)", "tk::bincount(numbers, weights)"),
    "histc": ("histc(x, 64, -4, 4)", "tk::histc(x, 64, -4, 4)"),
    "quantile": ("quantile(x, 0.3, 1)", "tk::quantile(x, 0.3, 1)"),
    "cummax": ("cummax(x, 1).indices", "tk::cummax(x, 1).indices"),
    "cummin": ("cummin(x, 0).values", "tk::cummin(x, 0).values"),
    "logcumsumexp": ("logcumsumexp(x, 1)", "tk::logcumsumexp(x, 1)"),
    "cdist": ("cdist(points, others)", "tk::cdist(points, others)"),
    "cdist_p1": ("cdist(points, others, 1)", "tk::cdist(points, others, 1)"),
    "randint": ("randint(1000, x.shape, device=x.device)", "tk::randint(1000, x.shape(), {}, backend)"),
    "randperm": ("randperm(x.numel(), device=x.device)", "tk::randperm(x.numel(), {}, backend)"),
    "bernoulli": ("bernoulli(p)", "tk::bernoulli(p)"),
    "multinomial": ("multinomial(p, 1)", "tk::multinomial(p, 1)"),
    "multinomial_8": ("multinomial(p, 8)", "tk::multinomial(p, 8)"),
    "multinomial_replacing": ("multinomial(p, 64, True)", "tk::multinomial(p, 64, true)"),
    "signbit": ("signbit(x)", "tk::signbit(x)"),
    "nextafter": ("nextafter(x, y)", "tk::nextafter(x, y)"),
    "einsum_products": ("einsum('bid,bjd->bij', q, k)", 'tk::einsum("bid,bjd->bij", q, k)'),
    "einsum_rows": ("einsum('ij,ij->i', x, y)", 'tk::einsum("ij,ij->i", x, y)'),
    "tensordot": ("tensordot(q, k, ([0, 2], [0, 2]))", "tk::tensordot(q, k, {0, 2}, {0, 2})"),
    "max_pool2d": ("max_pool2d(image, 3, 2, 1)", "tk::max_pool2d(image, 3, 2, 1)"),
    "max_pool2d_2x2": ("max_pool2d(image, 2)", "tk::max_pool2d(image, 2)"),
    "avg_pool2d": ("avg_pool2d(image, 3, 2, 1)", "tk::avg_pool2d(image, 3, 2, 1)"),
    "adaptive_avg_pool2d": ("adaptive_avg_pool2d(image, 1)", "tk::adaptive_avg_pool2d(image, 1)"),
    "adaptive_avg_pool2d_5x5": ("adaptive_avg_pool2d(image, 5)", "tk::adaptive_avg_pool2d(image, 5)"),
    "adaptive_max_pool2d": ("adaptive_max_pool2d(image, 4)", "tk::adaptive_max_pool2d(image, 4)"),
    "interpolate_nearest": ("interpolate(map, scale_factor=2)", "tk::interpolate(map, {.scale_factor = 2})"),
    "interpolate_nearest_uneven": ("interpolate(map, None, 1.7)", "tk::interpolate(map, {.scale_factor = 1.7})"),
    "interpolate_bilinear": (
        "interpolate(map, scale_factor=2, mode='bilinear')",
        f"tk::interpolate(map, {{.scale_factor = 2, .mode = {MODE}::bilinear}})",
    ),
    "interpolate_bicubic": (
        "interpolate(image, scale_factor=0.75, mode='bicubic')",
        f"tk::interpolate(image, {{.scale_factor = 0.75, .mode = {MODE}::bicubic}})",
    ),
    "conv1d": ("conv1d(signal, taps, bias, 1, 2)", "tk::conv1d(signal, taps, bias, 1, 2)"),
    "conv2d": ("conv2d(map, kernel, bias, 1, 1)", "tk::conv2d(map, kernel, bias, 1, 1)"),
    "conv2d_bfloat16": ("conv2d(map16, kernel16, None, 1, 1)", "tk::conv2d(map16, kernel16, std::nullopt, 1, 1)"),
    "conv2d_depthwise": (
        "conv2d(map, thin, None, 1, 1, 1, len(thin))",
        "tk::conv2d(map, thin, std::nullopt, 1, 1, 1, thin.size(0))",
    ),
    "to_float8": ("x.to(float8_e4m3fn)", "tk::cast<tk::float8_e4m3fn>(x)"),
    "quantize_float8": (
        "(x * (448 / x.abs().amax(1, True))).to(float8_e4m3fn)",
        "tk::cast<tk::float8_e4m3fn>(x * (tk::reciprocal(tk::abs(x).amax(1, tk::keepdim)) * 448))",
    ),
}
IS_RANDOM = {name for name in OPS if name.startswith(("rand", "bernoulli", "multinomial"))}
