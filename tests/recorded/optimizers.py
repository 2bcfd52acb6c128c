"""Five steps of each optimizer on two parameters. The gradients are p^3 + 1, and are clipped."""

import torch

OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, lr=0.1, weight_decay=0.05),
    "momentum": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, dampening=0.3),
    "nesterov": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.8, weight_decay=0.05, nesterov=True),
    "adam": lambda p: torch.optim.Adam(p, lr=0.1, betas=(0.8, 0.95), eps=1e-3, weight_decay=0.2),
    "adamw": lambda p: torch.optim.AdamW(p, lr=0.1),
}


def record():
    start = [torch.randn(2, 3), torch.randn(5)]
    yield from ((f"start.{i}", p) for i, p in enumerate(start))
    for name, make in OPTIMIZERS.items():
        parameters = [p.double().requires_grad_() for p in start]
        optimizer = make(parameters)
        norms = []
        for _ in range(5):
            for p in parameters:
                p.grad = p.detach() ** 3 + 1
            norms.append(torch.nn.utils.clip_grad_norm_(parameters, 6.0))
            optimizer.step()
        yield f"{name}.norms", torch.stack(norms)
        yield from ((f"{name}.{i}", p) for i, p in enumerate(parameters))
