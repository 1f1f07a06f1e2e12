"""When to write a checkpoint, and holding a stop signal back until it is written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gramnet.training.job import Job


class Timer:
    """Says when a checkpoint is due: by the clock, or because Ctrl-C or SIGTERM asked training to stop."""

    def __init__(self, job: Job) -> None:
        self.job, self.last, self.signal, self.stopping = job, time.monotonic(), 0, False
        self.previous: dict[signal.Signals, Any] = {}

    def due(self) -> bool:
        """All ranks get the same answer."""
        late = time.monotonic() - self.last >= self.job.training.checkpoint_seconds
        if self.job.world.size > 1:
            late, signals = self.job.world.sum([late, self.signal > 0]).tolist()
            self.signal = self.signal or (signal.SIGTERM if signals else 0)
        self.stopping = bool(signals) if self.job.world.size > 1 else self.signal > 0
        if late:
            self.last = time.monotonic()
        return bool(late) or self.stopping

    @contextmanager
    def listening(self, active: bool = True) -> Iterator[None]:
        """Hold a signal back until the checkpoint is written, then deliver it. A second one acts at once."""
        if not (active and self.job.checkpoints) or threading.current_thread() is not threading.main_thread():
            yield
            return
        self.previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        self.listen()
        try:
            yield
        finally:
            self._restore()
            self.previous = {}
        if self.signal:
            signal.raise_signal(self.signal)
            raise KeyboardInterrupt  # where the program's own handler lets it go on

    def listen(self) -> None:
        for number in self.previous:
            signal.signal(number, self._hear)

    def _hear(self, number: int, frame: object) -> None:
        self.signal = number
        if self.job.world.size == 1:  # several ranks hear Ctrl-C twice: from the terminal and from their launcher
            self._restore()

    def _restore(self) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
