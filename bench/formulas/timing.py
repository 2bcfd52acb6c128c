"""How the benchmarks time PyTorch."""

import ctypes
import statistics
import time
from collections.abc import Callable

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa

Timer = Callable[[], float]


def machine_name(device: str) -> str:
    return str(torch.cuda.get_device_name()) if device == "cuda" else f"CPU, {torch.get_num_threads()} threads"


def interleaved(timers: dict[str, Timer]) -> dict[str, float]:
    """The median of three rounds in which the timers take turns, so that a change of load falls on all of them."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(3)]
    return {name: statistics.median(times[name] for times in rounds) for name in timers}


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


def require_vectorised_peer(device: str) -> None:
    """torch.compile silently makes scalar loops if its test for SIMD fails, which would flatter every ratio."""
    if device == "cpu" and not pick_vec_isa():
        raise SystemExit("torch.compile cannot use SIMD. For conda-forge's PyTorch, put its libsleef.so in LD_PRELOAD.")
