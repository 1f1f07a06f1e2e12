"""Holding torch to true fp32, whatever the program around gramnet has asked of it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# OpenMP's threads do not survive a fork, and a child that waited for them would hang. DataLoader's workers do this too.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))

_BACKENDS: Any = torch.backends
_OPERATIONS = {
    "cpu": (_BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn),
    "cuda": (_BACKENDS.cuda.matmul, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn),
}
GENERATOR_LOCK = threading.RLock()  # for whoever borrows torch's generator, and puts it back
_LOCK = threading.Lock()
_holders = 0
_before: dict[Any, str] = {}


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """TF32, which is cuDNN's default, and bf16 round enough for a text's batch mates to show in its scores.

    The switches belong to the whole process, so the last thread to leave puts them back.
    """
    global _holders
    with _LOCK:
        _holders += 1
        for operation in _OPERATIONS.get(device.type, ()):
            if (precision := operation.fp32_precision) not in ("ieee", "none"):
                _before[operation], operation.fp32_precision = precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        with _LOCK:
            _holders -= 1
            while _before and not _holders:
                operation, precision = _before.popitem()
                operation.fp32_precision = "none"  # it may have followed a wider switch, and should again
                if operation.fp32_precision != precision:
                    operation.fp32_precision = precision


@contextmanager
def repeatable_cudnn() -> Iterator[None]:
    """`cudnn.flags` also reads the old TF32 switch, which raises once a program has used the new one."""
    cudnn = _BACKENDS.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before
