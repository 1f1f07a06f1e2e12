"""The process's own state, which training changes for a while and then puts back."""

import ctypes
import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from gramnet.runtime.torch_state import repeatable_cudnn


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed blocks. Otherwise page faults for large tensors take a third of a step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_threshold, mmap_max = -1, -3, -4  # from malloc.h
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)
    try:
        yield
    finally:  # its default, and the values at which its own tuning ends up
        for option, value in ((mmap_max, 65_536), (mmap_threshold, 32 << 20), (trim_threshold, 64 << 20)):
            libc.mallopt(option, value)
        libc.malloc_trim(0)


@contextmanager
def environment_kept() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def contained(device: torch.device) -> Iterator[None]:
    """Keep Lightning quiet and cuDNN repeatable, and leave the generators, the environment and the loggers alone."""
    names = ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    gpus = list(range(torch.cuda.device_count())) if device.type == "cuda" else []
    forked = torch.random.fork_rng([0], device_type="mps") if device.type == "mps" else torch.random.fork_rng(gpus)
    cudnn = repeatable_cudnn() if gpus else nullcontext()
    with forked, warnings.catch_warnings(), torch.enable_grad(), environment_kept(), cudnn:
        warnings.filterwarnings("ignore", module=r"lightning\.")
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        for logger in levels:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)


@contextmanager
def as_rank(settings: dict[str, str]) -> Iterator[None]:
    """Take on a worker's environment and its share of the threads."""
    threads = torch.get_num_threads()
    with environment_kept():
        os.environ.update(settings)
        torch.set_num_threads(int(settings["OMP_NUM_THREADS"]))
        try:
            yield
        finally:
            torch.set_num_threads(threads)
