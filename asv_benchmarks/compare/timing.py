"""Timing that holds up on a shared machine."""

import concurrent.futures
import multiprocessing
import re
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numba
import numpy as np
import psutil
from llvmlite import binding

from nbkernels._compile import processor


def machine():
    versions = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scikit-learn"))
    name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    return f"{name}, {processor.FAMILY} tiles, {numba.config.NUMBA_NUM_THREADS} threads; {versions}"


def best_seconds(contenders, rounds=4):
    """The best time of each function. They take turns, so a busy spell does not single one out."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(0.15)  # Lets the previous contender's threads stop spinning.
            deadline = time.perf_counter() + 0.25
            while (start := time.perf_counter()) < deadline:
                function()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def product_rate(dtype):
    """BLAS's operations a second on large square matrices."""
    a = np.random.default_rng(0).standard_normal((3072, 3072), dtype)
    out = np.empty_like(a)
    return 2 * len(a) ** 3 / best_seconds({"": lambda: np.matmul(a, a, out=out)}, rounds=6)[""]


def peak_bytes():
    """This process's peak resident size."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `ru_maxrss` would include the parent's peak.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def apart(function, *arguments):
    """The function's result, from a process of its own; None if that runs out of memory."""
    context = multiprocessing.get_context("spawn")
    try:
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            return pool.submit(function, *arguments).result()
    except (concurrent.futures.BrokenExecutor, MemoryError):
        return None


def timed(function, repeats=1):
    """The best time of a few calls, and the last result."""
    seconds = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds = min(seconds, time.perf_counter() - start)
    return seconds, result
