"""Spreading work over threads."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
# Pools are kept by size, since starting threads takes a third of a call on a few thousand short texts. Each has one
# caller at a time, so that a nested call cannot wait on itself. Threads do not survive a fork.
_IDLE: defaultdict[int, deque[ThreadPoolExecutor]] = defaultdict(lambda: deque(maxlen=4))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_IDLE.clear)


def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS where that is set."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on threads, in order, and only a few items ahead so that memory stays flat.

    Kernels release the GIL. Numba's own `parallel` is not used: its fallback pool aborts when two threads call it.
    """
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or (threads := thread_count()) == 1:
        yield from map(function, chain(first, items))
        return
    idle, pending = _IDLE[threads], deque[Future[R]]()
    try:
        pool = idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(threads)
    try:
        for item in chain(first, items):
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])
        idle.append(pool)


def ahead(items: Iterable[T]) -> Iterator[T]:
    """The same items, with the next one being made in another thread while the caller works."""
    items = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: list(islice(items, 1)))
        while made := coming.result():
            coming = pool.submit(lambda: list(islice(items, 1)))
            yield made.pop()
