"""How the benchmarks time PyTorch."""

import ctypes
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


def spare_page_faults() -> None:
    """Makes glibc keep freed memory, or PyTorch would fault in each result on the CPU anew."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)
