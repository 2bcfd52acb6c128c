"""Where tensorkit does not follow PyTorch. docs/pytorch.md lists each of these."""

from functools import partial
from math import inf
from types import SimpleNamespace

import torch
from torch.nn import functional

MAX_RANK = 8
PAIRED_LOSSES = """l1_loss mse_loss smooth_l1_loss huber_loss poisson_nll_loss gaussian_nll_loss kl_div margin_loss
    margin_loss_backward hinge_embedding_loss soft_margin_loss margin_ranking_loss multilabel_soft_margin_loss
    cosine_embedding_loss triplet_margin_loss"""
# At NaN or an infinity, PyTorch's formulas lose the NaN, or give NaN where there is a limit.
FINITE_ONLY = (
    "ops.aten.hardtanh_backward",
    "binary_cross_entropy_with_logits",
    "multilabel_soft_margin_loss",
    "multi_margin_loss",
)
# These take integers as double, not float, and round the result.
KEEP_DIGITS = ("sin(", "cos(", "tan(")


class Case(SimpleNamespace):
    def __init__(self, formula, dtype, **inputs):
        super().__init__(formula=formula, op=formula.partition("(")[0], dtype=dtype, **inputs)
        self.is_integer = not dtype.is_floating_point and dtype != torch.bool
        self.is_unsigned = self.is_integer and not dtype.is_signed
        self.is_finite = all(x.isfinite().all() for x in (self.a, self.b))


def zero_for_zero(divide):
    def divided(a, b, **options):
        if a.is_floating_point() or not isinstance(b, torch.Tensor):
            return divide(a, b, **options)
        negates = b.long() == -1  # PyTorch traps on the lowest integer over -1
        result = divide(a, b.masked_fill((b == 0) | negates, 1), **options)
        return torch.where(negates, -result, result).masked_fill(b == 0, 0)

    return divided


def dot(a, b):
    return torch.dot(a, b) if a.is_floating_point() else torch.dot(a.long(), b.long())


def hardsigmoid(x):
    """PyTorch's own gradient has 1 / 6 rounded to float, even in double."""
    value = functional.hardsigmoid(x).detach()
    return value + torch.where(x.abs() < 3, (x - x.detach()) / 6, 0)


def power(a, b):
    """PyTorch refuses a negative exponent of an integer only if it is a scalar."""
    return torch.pow(
        a, torch.tensor(b).to(a.dtype) if isinstance(b, int) and not a.is_floating_point() and b < 0 else b
    )


def with_saturated_bounds(function):
    def bounded(*arguments):
        x = arguments[0]
        if x.is_floating_point() or x.is_signed():
            return function(*arguments)
        return function(*(max(bound, 0) if isinstance(bound, int) else bound for bound in arguments))

    return bounded


def var_mean(x, dims):
    """PyTorch's own running mean turns an infinity into NaN."""
    return torch.var_mean(x, dims)[0], torch.mean(x, dims)


def with_limits(function):
    """PyTorch's activations give NaN at an infinity. At 1000 they have long been straight."""

    def limited(x, **options):
        y = function(torch.where(x.isinf(), x.detach().sign() * 1000, x), **options)
        return torch.where(x == inf, x, y)

    return limited


def softsign(x):
    return torch.where(x.isinf(), x.sign(), functional.softsign(x))


def prelu(x, weight):
    """A slope of 0 takes -inf to 0."""
    is_flat = functional.prelu(-torch.ones_like(x), weight) == 0
    return functional.prelu(x.masked_fill(is_flat & (x == -inf), -1), weight)


def lerp(a, b, weight):
    """An infinite end counts unless its weight is 0. PyTorch subtracts it from itself."""
    plain = torch.lerp(a, b, weight)
    w = torch.as_tensor(weight, dtype=plain.dtype).detach()
    mixed = torch.where(w == 1, 0, (1 - w) * a.detach()) + torch.where(w == 0, 0, w * b.detach())
    has_limit = (a.isinf() | b.isinf()) & ~a.isnan() & ~b.isnan() & w.isfinite()
    return torch.where(has_limit, mixed, plain)


def flat_at_origin(function):
    """Where both operands are 0, so are the value and the gradients. PyTorch divides 0 by 0."""

    def flat(a, b):
        is_origin = (a == 0) & (b == 0)
        return function(a.masked_fill(is_origin, 1), b.masked_fill(is_origin, 1)).masked_fill(is_origin, 0)

    return flat


def kl_div(x, target, reduction):
    """A target of 0 masks an infinite input."""
    return functional.kl_div(x.masked_fill(x.isinf() & (target == 0), 0), target, reduction=reduction)


def poisson_nll_loss(x, target, full, reduction):
    """So does a count of 0, and an infinite rate outgrows any count."""
    limited = x.masked_fill(x == inf, 1000).masked_fill((x == -inf) & (target == 0), -1000)
    return functional.poisson_nll_loss(limited, target, full=full, reduction=reduction)


def only_to_the_last(place):
    """Of several values for one place, PyTorch also gives its gradient to those that are overwritten."""

    def placed(x, *arguments):
        *where, source = arguments
        value = place(x, *arguments)
        if not source.requires_grad or source.numel() == 0:
            return value
        last = place(torch.full(x.shape, -1), *where, torch.arange(source.numel()).view(source.shape))
        return torch.where(last < 0, x, source.flatten()[last])

    return placed


def index_put(x, indices, values, accumulate=False):
    place = partial(torch.index_put, accumulate=accumulate)
    return (place if accumulate else only_to_the_last(place))(x, indices, values)


def scatter_reduce(x, dim, index, source, reduce, include_self):
    """PyTorch's gradient counts an element that is not included as a tie, and needs a source like the index."""
    value = torch.scatter_reduce(x, dim, index, source, reduce, include_self=include_self)
    if not x.requires_grad or value.numel() * index.numel() == 0:
        return value
    places = torch.arange(x.numel()).view(x.shape).gather(dim, index).flatten()
    values = torch.atleast_1d(source)[tuple(map(slice, torch.atleast_1d(index).shape))].flatten()
    groups = [(own.view(1), values[places == n]) for n, own in enumerate(x.flatten())]
    chosen = [torch.cat([own, more]) if include_self or len(more) == 0 else more for own, more in groups]
    return torch.stack([getattr(torch, reduce)(group) for group in chosen]).view(x.shape)


def topk(x, k, dim, largest):
    """Of equal elements PyTorch takes any."""
    found = torch.topk(x, k, dim, largest)
    in_order = torch.sort(x, dim=dim, descending=largest, stable=True).values
    return SimpleNamespace(values=in_order.narrow(dim, 0, k)) if x.dim() > 0 else found


def quantile(x, *arguments, **options):
    """PyTorch orders equal elements in any way, which decides which get the gradient."""
    value = torch.quantile(x, *arguments, **options)
    apart = torch.quantile(x + 1e-9 * torch.arange(x.numel()).to(x).view(x.shape), *arguments, **options)
    return value.detach() + (apart - apart.detach()) if x.requires_grad and x.isfinite().all() else value


def cdist(a, b, p):
    """PyTorch's own loses a NaN, and gives each tie all of the gradient."""
    torch.cdist(a, b, p)
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p if a.size(-1) else 1, -1)


def conv2d(dtype, x, weight, bias, *options):
    """The sums are rounded to the type before the bias is added."""
    functional.conv2d(x, weight, bias, *options)
    return functional.conv2d(x, weight, None, *options).to(dtype).to(x.dtype) + bias[:, None, None]


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None):
    """PyTorch has no nearest neighbours of int64, so it picks their places."""
    if x.dtype != torch.int64 or not mode.startswith("nearest"):
        return functional.interpolate(x, size, scale_factor, mode, align_corners)
    places = torch.arange(x.numel(), dtype=torch.float64).view(x.shape)
    return x.flatten()[functional.interpolate(places, size, scale_factor, mode, align_corners).long()]


def in_own_type(contract):
    """Where PyTorch only sums, it gives int64."""
    return lambda *arguments: contract(*arguments).to(arguments[1].dtype)


# The values that PyTorch loses to 0 * inf or inf - inf.
LIMITS = {name: with_limits(getattr(functional, name)) for name in ("gelu", "silu", "mish", "hardswish")}
LIMITS |= {"softsign": softsign, "prelu": prelu, "lerp": lerp}

FUNCTIONS = {name: zero_for_zero(getattr(torch, name)) for name in ("div", "fmod", "remainder")}
FUNCTIONS |= {"dot": dot, "hardsigmoid": hardsigmoid, "pow": power, "var_mean": var_mean}
FUNCTIONS |= {name: flat_at_origin(getattr(torch, name)) for name in ("hypot", "xlogy")}
FUNCTIONS |= LIMITS | {"kl_div": kl_div, "poisson_nll_loss": poisson_nll_loss}
FUNCTIONS |= {"scatter": only_to_the_last(torch.scatter), "index_put": index_put, "scatter_reduce": scatter_reduce}
FUNCTIONS |= {"topk": topk, "quantile": quantile, "cdist": cdist, "interpolate": interpolate}
FUNCTIONS |= {"einsum": in_own_type(torch.einsum), "tensordot": in_own_type(torch.tensordot)}
FUNCTIONS |= {
    "clamp": with_saturated_bounds(torch.clamp),
    "hardtanh": with_saturated_bounds(functional.hardtanh),
}


def is_refused(case):
    """Whether tensorkit throws, whatever PyTorch does."""
    return (
        (case.op in PAIRED_LOSSES.split() and case.a.shape != case.b.shape)
        or (case.op == "cat" and case.a.dim() != case.b.dim())
        or (case.op == "multi_margin_loss" and case.a.dim() == 0)
        or (case.op in ("group_norm", "cdist") and case.a.dim() == MAX_RANK)
        or (case.is_unsigned and case.formula in ("pow(a, -3)", "masked_fill(a, b < 0, -7)", "threshold(a, 1, -5)"))
    )


def has_bad_index(case):
    return -case.a.dim() <= case.dim < case.a.dim() and case.list.max() >= case.a.size(case.dim) > 0


def cancels_in_float(case):
    """Whether large integers of both signs meet. Which small ones survive their sum then depends on the order."""
    return case.is_integer and (case.a.double() > 2**24).any() and (case.a.double() < -(2**24)).any()


def wraps_in_sums(case):
    """Whether a sum may leave its type, before PyTorch divides it for a mean."""
    return case.is_integer and case.a.abs().sum() + case.b.abs().sum() > torch.iinfo(case.dtype).max


def masks_by_weight(case):
    """Whether a class has a weight or probability of 0, which PyTorch multiplies by an infinity."""
    weights = case.channels if case.op == "nll_loss" else case.b
    return bool((weights == 0).any())


def is_unspecified(case):
    """Whether the case shows nothing."""
    return (
        case.formula == "prelu(a, b)"  # only for vectors; another row has the rest
        or (case.op in ("index_select", "index_add") and case.a.numel() == 0 and has_bad_index(case))
        or (case.op == "ops.aten.hardtanh_backward" and not case.dtype.is_floating_point)  # PyTorch has none
        or (case.op in FINITE_ONLY and not case.is_finite)
        or (case.op in ("kl_div", "poisson_nll_loss") and case.b.isinf().any())  # an infinite probability or count
        or (case.op in ("nll_loss", "cross_entropy") and not case.is_finite and masks_by_weight(case))
        # PyTorch is given integers as float, in which the squares of the largest overflow.
        or (case.op in ("var", "std", "vector_norm") and (case.a.abs() > 2**40).any() and case.is_integer)
        or (case.op == "scatter_reduce" and case.sizes[0] % 5 == 2 and wraps_in_sums(case))
        or (case.op in ("mean", "nanmean", "var_mean") and cancels_in_float(case))
        or (case.op == "interpolate" and "linear" in case.formula and not case.image.isfinite().all())
        or (case.op == "quantile" and (case.a.isinf().any() or case.a.numel() == 0))
        or (case.formula.startswith("unique(a, ") and case.a.isnan().any())  # NaNs come in any order
        or (case.op == "index_put" and case.a.dim() == 0)  # PyTorch takes no mask of rank 0 here
        # PyTorch skips some checks when there is nothing to do, and refuses to normalise nothing or a single value.
        or (
            case.op in ("scatter", "scatter_add", "scatter_reduce")
            and case.index.numel() == 0
            and case.a.shape != case.b.shape
        )
        or (case.op in ("batch_norm", "roll", "multi_margin_loss") and case.a.numel() == 0)
        or (case.op in ("cummax", "cummin") and case.a.numel() == 0 and not -case.a.dim() <= case.dim < case.a.dim())
        or (case.op == "diff" and case.count == 0)
        or (case.op == "max_pool3d" and case.image.numel() == 0)
        or (case.op == "group_norm" and case.a.numel() <= case.count)
    )


def type_of(case):
    """The type of the result, if it is not PyTorch's."""
    if case.op in ("softmax", "log_softmax") and not case.dtype.is_floating_point:
        return "float32"
    return "bool" if case.op in ("any", "all") else None
