"""The benchmark's workloads in JAX, by name. They take the inputs of their PyTorch forms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, nn

jax.config.update("jax_enable_x64", True)


def in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes in float32 and rounds once, as the other libraries do."""

    def call(*inputs: Array) -> Any:
        results = function(*(x.astype(jnp.float32) for x in inputs))
        return jax.tree.map(lambda result: result.astype(inputs[0].dtype), results)

    return call


def chain(a: Array, b: Array, c: Array) -> Array:
    blend = a + (b - a) * 0.3
    return (blend * nn.sigmoid(c) + b * jnp.tanh(a)).clip(-2, 2)


def adam(p: Array, g: Array, m: Array, v: Array) -> tuple[Array, ...]:
    first, second = m * 0.9 + g * 0.1, v * 0.999 + jnp.square(g) * 0.001
    return p - first * 1e-3 / (jnp.sqrt(second) + 1e-8), first, second


def stencil(u: Array) -> Array:
    middle = slice(1, -1)
    return (u[:-2, middle] + u[2:, middle] + u[middle, :-2] + u[middle, 2:]) / 4


def normalize_image(x: Array, mean: Array, scale: Array) -> Array:
    return jnp.float16((jnp.moveaxis(x, 3, 1) - mean) * scale)


def min_index(x: Array) -> tuple[Array, Array]:
    return jnp.min(x, axis=1), jnp.argmin(x, axis=1)


def margin_loss(x: Array, y: Array) -> Array:
    return jnp.mean(nn.relu(1 - x * y))


def cross_entropy(x: Array, classes: Array) -> Array:
    log_probabilities = nn.log_softmax(jnp.float32(x))
    return -jnp.mean(jnp.take_along_axis(log_probabilities, jnp.expand_dims(classes, 1), axis=1))


def minmax_scale(x: Array) -> Array:
    lowest = jnp.min(x, axis=1, keepdims=True)
    return (x - lowest) / (jnp.max(x, axis=1, keepdims=True) - lowest)


NOT_CHANNELS = (0, 2, 3)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cadd_f32": lambda a, b: b * 2.5 + a,
    "add_i8": jnp.add,
    "sigmoid_f16": nn.sigmoid,
    "exp_f64": jnp.exp,
    "hardtanh_backward_bf16": lambda grad, x: jnp.where(jnp.abs(x) >= 1, 0, grad),
    "chain_f32": chain,
    "bias_gelu_bf16": in_float32(lambda x, bias: nn.gelu(x + bias, approximate=True)),
    "adam_f32": adam,
    "add_transposed_f32": lambda a, b: a + jnp.transpose(b),
    "stencil_f32": stencil,
    "image_nhwc_u8_to_nchw_f16": normalize_image,
    "cross_f32": jnp.cross,
    "sum_all_f32": jnp.sum,
    "sum_rows_bf16": partial(jnp.sum, axis=1),
    "sum_columns_f32": partial(jnp.sum, axis=0),
    "sum_rows_of_3_f32": partial(jnp.sum, axis=1),
    "sum_3_columns_f32": partial(jnp.sum, axis=0),
    "prod_middle_f32": partial(jnp.prod, axis=1),
    "var_mean_channels_f16": in_float32(lambda x: (jnp.var(x, NOT_CHANNELS, ddof=1), jnp.mean(x, NOT_CHANNELS))),
    "max_all_f16": jnp.max,
    "min_index_rows_f32": min_index,
    "min_index_rows_of_17_f16": min_index,
    "min_index_4_rows_f32": min_index,
    "max_index_columns_bf16": lambda x: (jnp.max(x, axis=0), jnp.argmax(x, axis=0)),
    "min_backward_f32": lambda grad, indices: jnp.where(indices == jnp.arange(1000), grad, 0),
    "nearest_centroid_f32": lambda x, c: jnp.argmin(jnp.sum(jnp.square(x - c), axis=2), axis=1),
    "margin_f32": margin_loss,
    "margin_grad_f32": jax.value_and_grad(margin_loss),
    "bce_logits_grad_f32": jax.value_and_grad(lambda x, y: jnp.mean(nn.softplus(x) - y * x)),
    "cross_entropy_grad_bf16": jax.value_and_grad(cross_entropy),
    "softmax_4096_bf16": in_float32(nn.softmax),
    "softmax_131072_f32": nn.softmax,
    "layer_norm_768_bf16": in_float32(lambda x, weight, bias: nn.standardize(x, epsilon=1e-5) * weight + bias),
    "row_minmax_scale_f32": minmax_scale,
}


def bind(name: str, tensors: tuple[Any, ...]) -> tuple[Callable[[], object], Callable[[object], object]]:
    """The compiled call on PyTorch's tensors, and how to wait for its result."""
    return partial(jax.jit(FUNCTIONS[name]), *map(jnp.from_dlpack, tensors)), jax.block_until_ready
