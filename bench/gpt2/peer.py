#!/usr/bin/env python3
"""Times PyTorch on the work of speed.cpp: GPT-2 124M with random weights, on the GPU if there is one.

Training takes 32 sequences of 1024 tokens, with float weights under bfloat16 autocast, fused attention, clipping by the
global norm and fused AdamW. Decoding takes one token, with 512 in a static cache.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1] / "formulas"))
from timing import median_microseconds

LAYERS, HEADS, WIDTH, CONTEXT, VOCABULARY, BATCH = 12, 12, 768, 1024, 50304, 32
Tensors = list[torch.Tensor]
Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]


def random_parameters(dtype: torch.dtype) -> Tensors:
    """In the order of the example's."""
    norm: list[tuple[int, ...]] = [(WIDTH,), (WIDTH,)]
    attention = [(3 * WIDTH, WIDTH), (3 * WIDTH,), (WIDTH, WIDTH), (WIDTH,)]
    network = [(4 * WIDTH, WIDTH), (4 * WIDTH,), (WIDTH, 4 * WIDTH), (WIDTH,)]
    shapes = [(VOCABULARY, WIDTH), (CONTEXT, WIDTH), *norm, *[*norm, *attention, *norm, *network] * LAYERS]
    return [0.02 * torch.randn(shape, dtype=dtype) for shape in shapes]


def logits_of(p: Tensors, tokens: torch.Tensor, caches: Tensors) -> torch.Tensor:
    h = functional.embedding(tokens, p[0]) + p[1][: tokens.shape[1]]
    for layer in range(LAYERS):
        w = p[4 + 12 * layer :]
        qkv = functional.linear(functional.layer_norm(h, (WIDTH,), w[0], w[1]), w[2], w[3])
        q, k, v = qkv.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if caches:
            caches[layer][0, :, :, -1:], caches[layer][1, :, :, -1:] = k, v
            k, v = caches[layer]
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=not caches)
        h = h + functional.linear(mixed.transpose(1, 2).flatten(2), w[4], w[5])
        hidden = functional.linear(functional.layer_norm(h, (WIDTH,), w[6], w[7]), w[8], w[9])
        h = h + functional.linear(functional.gelu(hidden, approximate="tanh"), w[10], w[11])
    return functional.linear(functional.layer_norm(h, (WIDTH,), p[2], p[3]), p[0])


def time_training(name: str, wrap: Wrap) -> None:
    p = [tensor.requires_grad_() for tensor in random_parameters(torch.float32)]
    optimizer = torch.optim.AdamW(p, lr=1e-4, weight_decay=0.1, fused=True)
    tokens, targets = (50257 ** torch.rand(2, BATCH, CONTEXT)).long() - 1
    loss_of = wrap(lambda: functional.cross_entropy(logits_of(p, tokens, []).flatten(0, 1), targets.flatten()))

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(p, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    step()
    torch.cuda.reset_peak_memory_stats()
    ms = median_microseconds(2, step) / 1e3
    print(f"train, {name}: {ms:.1f} ms, peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


def time_decoding(name: str, wrap: Wrap, dtype: torch.dtype) -> None:
    p, token = random_parameters(dtype), torch.zeros(1, 1, dtype=torch.long)
    caches = [torch.randn(2, 1, HEADS, 512, WIDTH // HEADS, dtype=dtype) for _ in range(LAYERS)]
    decode = wrap(lambda: logits_of(p, token, caches).argmax(-1))
    text = f"decode, {name}, {dtype}: {median_microseconds(20, decode) / 1e3:.3f} ms a token"
    if torch.cuda.is_available():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            decode()
        text += f", {median_microseconds(20, graph.replay) / 1e3:.3f} in a CUDA graph"
    print(text)


def main() -> None:
    if not torch.cuda.is_available():
        for dtype in (torch.float32, torch.bfloat16):
            time_decoding("eager", lambda function: function, dtype)
        return
    torch.set_default_device("cuda")
    wraps: dict[str, Wrap] = {"eager": lambda function: function, "torch.compile": torch.compile}
    for name, wrap in wraps.items():
        time_training(name, wrap)
        time_decoding(name, wrap, torch.bfloat16)


if __name__ == "__main__":
    main()
