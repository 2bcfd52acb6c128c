"""How the benchmarks time PyTorch."""

import statistics
import time
from collections.abc import Callable

import torch


def median_microseconds(calls: int, work: Callable[[], object]) -> float:
    """As in harness.hpp."""

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / calls

    work()
    return statistics.median([sample() for _ in range(6)][1:])
