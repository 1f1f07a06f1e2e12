"""What every fitting function is given, and what it returns."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gramnet.config import Training
from gramnet.data.kernels import Array
from gramnet.models import Model
from gramnet.training.board import Board
from gramnet.training.world import World


class Progress:
    """Hears how training goes. This one shows nothing, and keeps the notes."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.run: Path | None = None  # the folder, once training has begun in it

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            self.show(message)

    def show(self, message: str) -> None:
        pass

    def update(self, stage: str, done: int, total: int, status: str = "") -> None:
        """`done` of the stage's `total` texts have been trained on."""


class LoggedProgress(Progress):
    def show(self, message: str) -> None:
        logging.getLogger("gramnet").warning(message)


@dataclass(frozen=True)
class Fitted:
    model: Model
    validation_scores: Array  # [validation rows, classes], from weights that those rows did not fit


@dataclass(frozen=True)
class Job:
    training: Training
    progress: Progress = field(default_factory=Progress)
    board: Board = field(default_factory=Board)
    world: World = field(default_factory=World)
    checkpoints: Path | None = None
    cache: str | None = None
    start: Model | None = None  # the model of training.init_from
    start_labels: tuple[str, ...] = ()
    name: str = ""  # of a blend's member, such as "0-word_cnn"

    def member(self, number: int, model: str) -> "Job":
        name = f"{self.name}.{number}-{model}".lstrip(".")
        return replace(self, name=name, board=self.board.under(name))

    def alone(self) -> "Job":
        """For a fit that is not shared out: every rank works out the same weights."""
        return replace(self, world=World(), checkpoints=self.checkpoints if self.world.size == 1 else None)

    def checkpoint(self, name: str) -> Path | None:
        return self.checkpoints / f"{self.name}.{name}".lstrip(".") if self.checkpoints else None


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
