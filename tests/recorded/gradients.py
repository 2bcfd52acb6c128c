"""Values and gradients from autograd, for tests/support/gradient_cases.hpp.

Case I of a group has the keys GROUP.I.NAME: the variables x0, x1, ..., each option under its own name, the value y, a
cotangent dy, and the gradients d0, d1, ... A case that is not smooth has the key `kink`.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from math import inf, nan
from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

Case = dict[str, Tensor]
Groups = Iterator[tuple[str, list[Case]]]

# The enumerators of Reduction and PadMode, in order.
REDUCTIONS = ["mean", "sum", "none", "batchmean"]
PAD_MODES = ["constant", "reflect", "replicate", "circular"]


def exactly(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def noise(*shape: int) -> Tensor:
    """Distinct values in (-2, 2) that take few digits."""
    return ((2 * torch.randperm(512)[: torch.Size(shape).numel()] - 511).double() / 256).reshape(shape)


def unit(*shape: int) -> Tensor:
    return (noise(*shape) + 2) / 4


def signs(*shape: int) -> Tensor:
    return noise(*shape).sign()


def case(f: Callable[..., Tensor], *variables: Tensor, kink: bool = False, **options: Any) -> Case:
    xs = [x.clone().requires_grad_() for x in variables]
    y = f(*xs, **options)
    dy = torch.randint(1, 9, y.shape).double() / 4 * signs(*y.shape)
    gradients = torch.autograd.grad(y, xs, dy)
    entries = {"y": y, "dy": dy} | ({"kink": torch.tensor(True)} if kink else {})
    entries |= {f"x{i}": x for i, x in enumerate(xs)} | {f"d{i}": d for i, d in enumerate(gradients)}
    for name, option in options.items():
        value = (REDUCTIONS if name == "reduction" else PAD_MODES).index(option) if isinstance(option, str) else option
        entries[name] = exactly(value) if isinstance(value, float) else torch.as_tensor(value)
    return entries


def loss(f: Callable[..., Tensor], *variables: Tensor, **options: Any) -> list[Case]:
    return [case(f, *variables, reduction=reduction, **options) for reduction in REDUCTIONS[:3]]


def margin_loss(x: Tensor, target: Tensor, reduction: str, margin: float = 1) -> Tensor:
    losses = F.relu(margin - x * target)
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def elementwise_losses() -> Groups:
    x, y, w, sign = noise(2, 3), noise(2, 3), unit(2, 3), signs(2, 3)
    p, q, counts = unit(2, 3), unit(2, 3), exactly([[0, 0.5, 2], [3, 7, 1.5]])
    at_kinks = partial(case, kink=True, reduction="none")
    steps, zeros, ones = exactly([-1, 0, 1, 3]), exactly([0] * 4), exactly([1] * 4)
    large, outcomes = exactly([-3e8, 3e8, -800, 800]), exactly([1, 0, 0, 1])

    f: Callable[..., Tensor]
    for f in F.l1_loss, F.mse_loss:
        yield f.__name__, [*loss(f, x, y), *loss(f, x, y, weight=w), at_kinks(f, steps, zeros)]
    f = F.smooth_l1_loss
    yield f.__name__, [*loss(f, x, y), *loss(f, x, y, beta=1.7), *(at_kinks(f, steps, zeros, beta=b) for b in (0, 1))]
    f = F.huber_loss
    yield f.__name__, [*loss(f, x, y), *loss(f, x, y, delta=1.7, weight=w), at_kinks(f, steps, zeros)]
    f = F.poisson_nll_loss
    positive = counts.clamp_min(0.25)  # autograd leaks a NaN from Stirling's term at a target of 0
    yield f.__name__, [*loss(f, x, counts), *loss(f, p, positive, log_input=False, full=True, eps=0.01)]
    f = F.gaussian_nll_loss
    shared = [case(f, x, y, variance, reduction="none") for variance in (unit(2), unit(2, 1), unit(1, 3))]
    floored = at_kinks(f, x, y, p, eps=0.5)
    yield f.__name__, [*loss(f, x, y, p), *loss(f, x, y, p, full=True), *shared, floored]

    f = F.binary_cross_entropy
    ends = at_kinks(f, exactly([0, 1, 0.5]), exactly([0, 1, 1]))
    ends["d1"][:2] = exactly([100, -100]) * ends["dy"][:2]  # of the floored logarithms; autograd's is infinite
    yield f.__name__, [*loss(f, p, q), *loss(f, p, q, weight=unit(3)), ends]
    f = F.binary_cross_entropy_with_logits
    one_weight = [case(f, x, q, weight=unit(2, 1)), case(f, x, q, pos_weight=w)]
    both = loss(f, x, q, weight=w, pos_weight=3 * unit(3))
    yield f.__name__, [*loss(f, x, q), *both, *one_weight, at_kinks(f, large, outcomes), case(f, steps, ones / 4)]
    f = F.multilabel_soft_margin_loss
    yield f.__name__, [*loss(f, x, q), *loss(f, x, q, weight=unit(3)), at_kinks(f, large, outcomes)]
    f = F.kl_div
    batches = [case(f, a, b, reduction="batchmean") for a, b in ((x, q), (x[0, 0], q[0, 0]))]
    yield f.__name__, [*loss(f, x, q), *loss(f, x, y, log_target=True), *batches]
    yield "soft_margin_loss", loss(F.soft_margin_loss, x, target=sign)

    for f in margin_loss, F.hinge_embedding_loss:
        hinges = [at_kinks(f, steps, target=target) for target in (ones, -ones)]
        yield f.__name__, [*loss(f, x, target=sign), *loss(f, x, target=sign, margin=0.3), *hinges]
    f = F.margin_ranking_loss
    hinge = at_kinks(f, steps, zeros, target=ones)
    yield f.__name__, [*loss(f, x, y, target=sign), *loss(f, x, y, target=sign, margin=0.7), hinge]


def row_losses() -> Groups:
    a, b, c = noise(4, 3), noise(4, 3), noise(4, 3)
    w, classes, alike = unit(3), torch.tensor([2, 0, 1, 2]), exactly([1, -1, -1, 1])

    f: Callable[..., Tensor] = F.cosine_embedding_loss
    one_row = case(f, a[0], b[0], target=alike[0], reduction="none")
    yield f.__name__, [*loss(f, a, b, target=alike), case(f, a, b, target=-alike, margin=-0.4), one_row]
    f = F.triplet_margin_loss
    orders = [case(f, a, b, c, p=p, margin=2.3, eps=0.01, swap=True, reduction="none") for p in (1, 2, 3, inf)]
    yield f.__name__, [*loss(f, a, b, c), *orders, case(f, a[0], b[0], c[0], margin=5)]
    f = F.multi_margin_loss
    squared = loss(f, a, target=classes, p=2, margin=0.7, weight=w)
    rows = [case(f, a[0], target=target, reduction="none") for target in (classes[0], classes[:1])]
    hinge = case(f, exactly([[1, 0, 0.5]]), target=classes[1:2], kink=True)
    yield f.__name__, [*loss(f, a, target=classes), *squared, *rows, hinge]

    image, pixels = noise(2, 3, 2), torch.tensor([[2, -100], [0, 1]])
    for f in F.nll_loss, F.cross_entropy:
        cases = [*loss(f, a, target=classes), *loss(f, a, target=classes, weight=w, ignore_index=0)]
        cases += [*loss(f, image, target=pixels, weight=w), case(f, a[0], target=classes[0], reduction="none")]
        if f is F.cross_entropy:
            cases += [*loss(f, image, target=pixels, weight=w, label_smoothing=0.25)]
            cases += [case(f, a, target=classes, label_smoothing=s) for s in (0.1, 1.0)]
        yield f.__name__, cases
    f = F.cross_entropy
    smoothed = loss(f, image, unit(2, 3, 2), weight=w, label_smoothing=0.25)
    yield "cross_entropy_of_probabilities", [*loss(f, a, unit(4, 3)), *smoothed, case(f, a[0], w)]

    def after_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(F.layer_norm(x, [3], weight, bias), target)

    yield "cross_entropy_after_layer_norm", [case(after_layer_norm, a, noise(3), noise(3), target=classes)]


def reductions() -> Groups:
    x = noise(2, 3, 2)

    def over_dims(f: Callable[..., Tensor], v: Tensor = x, **options: Any) -> list[Case]:
        choices = ([0, 1, 2], False), ([1], True), ([-1], False), ([0, 2], False)
        return [case(f, v, dim=dim, keepdim=keep, **options) for dim, keep in choices]

    def both(first: Callable[..., Tensor], second: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda v, **options: first(v, **options) + 3 * second(v, **options)

    def prod(v: Tensor, dim: list[int], keepdim: bool) -> Tensor:
        for d in dim:
            v = v.prod(d, keepdim=True)
        return v if keepdim else v.squeeze(dim)

    ties, zeros = exactly([[2, 1, 1], [-3, 3, 3], [0, 0, 0]]), exactly([[2, 0, 3], [0, 5, 0], [1, 2, 4]])
    yield "sum_and_mean", over_dims(both(torch.sum, torch.mean))
    yield "prod", [*over_dims(prod), *(case(prod, zeros, dim=dim, keepdim=False) for dim in ([0], [1], [0, 1]))]
    yield "var", [*over_dims(torch.var), case(torch.var, x, dim=[1], correction=0)]
    yield "stddev", [*over_dims(torch.std, correction=0.5), case(torch.std, ties, dim=[1], kink=True)]
    f = both(torch.amin, torch.amax)
    yield "amin_and_amax", [*over_dims(f), case(f, ties, dim=[1], kink=True)]
    f = both(lambda v, **options: v.min(**options).values, lambda v, **options: v.max(**options).values)
    yield "min_and_max", [case(f, x, dim=0), case(f, x, dim=-2, keepdim=True), case(f, ties, dim=1, kink=True)]
    f = both(torch.nansum, torch.nanmean)
    yield "nansum_and_nanmean", over_dims(f, x.flatten().index_fill(0, torch.tensor([1, 8]), nan).view_as(x))
    masked = case(torch.logsumexp, exactly([[0, -inf, 0], [800, 799, -800]]), dim=[1])
    yield "logsumexp", [*over_dims(torch.logsumexp), masked]
    yield "dot", [case(torch.dot, noise(5), noise(5))]

    def norm(v: Tensor, p: float, **options: Any) -> Tensor:
        return torch.linalg.vector_norm(v, p, **options) + 0 * v.sum()  # order 0 has no graph of its own

    orders = 0.0, 1.0, 2.0, 3.0, 0.5, inf, -inf
    at_zero = [case(norm, torch.cat([ties, zeros[:1]]), p=p, dim=[1], kink=True) for p in orders]
    yield "norm", [*over_dims(norm, p=2.0), *(case(norm, x, p=p, dim=[1]) for p in (*orders, -1.5)), *at_zero]


def normalizations() -> Groups:
    x, rows, image = noise(2, 3, 2), noise(3, 4), noise(2, 4, 2)
    masked = exactly([[0, -inf, 1], [800, 799, -800]])
    yield "softmax", [*(case(F.softmax, x, dim=dim) for dim in (0, 1, -1)), case(F.softmax, masked, dim=1)]
    f: Callable[..., Tensor] = F.log_softmax
    yield "log_softmax", [*(case(f, x, dim=dim) for dim in (0, 1, -1)), case(f, masked, dim=1, kink=True)]

    def layer_norm(v: Tensor, weight: Tensor, bias: Tensor, **options: Any) -> Tensor:
        return F.layer_norm(v, weight.shape, weight, bias, **options)

    def rms_norm(v: Tensor, weight: Tensor, eps: float) -> Tensor:
        return F.rms_norm(v, weight.shape, weight, eps)

    def group_norm(v: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
        return F.group_norm(v, groups, weight, bias)

    def batch_norm(v: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor, training: bool) -> Tensor:
        return F.batch_norm(v, mean.clone(), var.clone(), weight, bias, training)

    f = layer_norm
    yield "layer_norm", [case(f, rows, noise(4), noise(4)), case(f, x, noise(3, 2), noise(3, 2), eps=0.1)]
    yield "rms_norm", [case(rms_norm, rows, noise(4), eps=1e-6), case(rms_norm, x, noise(3, 2), eps=0.1)]
    yield "group_norm", [case(group_norm, image, noise(4), noise(4), groups=groups) for groups in (1, 2)]
    running = partial(case, batch_norm, mean=noise(4), var=unit(4))
    modes = (rows, True), (image, True), (image, False)
    yield "batch_norm", [running(v, noise(4), noise(4), training=training) for v, training in modes]

    short = exactly([[0, 0], [3, 4], [0.1, 0.2]])
    f = F.normalize
    yield "normalize", [case(f, x), *(case(f, x, p=p, dim=-1) for p in (1, 3, inf)), case(f, short, eps=0.5)]
    f = F.cosine_similarity
    at_zero = case(f, short[:2], noise(2, 2), eps=0.5, kink=True)
    yield "cosine_similarity", [case(f, x, noise(2, 3, 2)), case(f, x, noise(3, 1), dim=-1), at_zero]


def indexing() -> Groups:
    x, y = noise(3, 4), noise(3, 4)
    views: dict[str, Callable[[Tensor], Tensor]] = {
        "select": lambda v: v[:, 2],
        "element": lambda v: v[1, -1],
        "stepped": lambda v: v[:, 1::2],
        "empty": lambda v: v[:0],
        "transpose": lambda v: v.t(),
        "flip": lambda v: v.flip(0, 1),
        "expand": lambda v: v.unsqueeze(1).expand(3, 2, 4),
        "unfold": lambda v: v.unfold(1, 3, 1),
        "view": lambda v: v.view(2, 6).t(),
        "mixed": lambda v: v.flip(1).t()[1:, :1].expand(3, 2),
    }

    def viewed(view: Callable[[Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
        return view(a) * view(a * b) + view(a.sum(0, keepdim=True).expand(3, 4).contiguous())

    for name, view in views.items():
        yield name, [case(partial(viewed, view), x, y)]
    yield "reshape", [case(lambda v: v.t().reshape(2, 6) * (v * v).reshape(2, 6), x)]
    shapes = ((3, 1), (4,)), ((), (2, 3)), ((2, 1, 2), (3, 1)), ((1,), (1, 1)), ((0, 3), (3,))
    yield "broadcast", [case(lambda a, b: a * b + a, noise(*first), noise(*second)) for first, second in shapes]

    def squared(f: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda v, **options: f(v * v, **options)

    f = squared(torch.gather)
    indices = (1, [[3, 3, 3, 0, 3], [1, 0, 1, 2, 2]]), (0, [[2, 0, 1, 1], [2, 2, 1, 0]])
    yield "gather", [case(f, x, dim=dim, index=torch.tensor(index)) for dim, index in indices]
    f = squared(torch.index_select)
    yield "index_select", [case(f, x, dim=dim, index=torch.tensor([2, 0, 2, 2, 2])) for dim in (0, -1)]
    parts = (0, noise(1, 4)), (1, noise(3, 2)), (1, noise(3, 0))
    yield "cat", [case(lambda a, b, dim: torch.cat([a, b, a], dim), x, part, dim=dim) for dim, part in parts]
    yield "stack", [case(lambda a, b, dim: torch.stack([a, b, a], dim), x, y, dim=dim) for dim in (0, -1)]
    yield "roll", [case(squared(torch.roll), x, shifts=shift, dims=dim) for shift, dim in ((1, 0), (-6, 1))]
    pads = [(mode, [2, 1, 0, 2]) for mode in PAD_MODES] + [("constant", [-1, 2, 1, -1]), ("replicate", [4, 0, 0, -1])]
    yield "pad", [case(F.pad, x[None], pad=pad, mode=mode) for mode, pad in pads]
    yield "cross", [case(torch.linalg.cross, x, y, dim=0), case(torch.linalg.cross, noise(2, 3), noise(1, 3), dim=-1)]


def record() -> Iterator[tuple[str, Tensor]]:
    warnings.filterwarnings("ignore", "reduction: 'mean' divides")
    for groups in elementwise_losses, row_losses, reductions, normalizations, indexing:
        for name, cases in groups():
            yield f"{name}.count", torch.tensor(len(cases))
            for i, entries in enumerate(cases):
                yield from ((f"{name}.{i}.{key}", tensor) for key, tensor in entries.items())
