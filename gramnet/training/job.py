"""What every fitting function is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gramnet.config import Training
from gramnet.models import Model
from gramnet.runtime.jit import Array
from gramnet.training.board import Board
from gramnet.training.progress import Progress
from gramnet.training.world import World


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
    target_precision: float | None = None
    start: tuple[Model, list[str]] | None = None  # the model of training.init_from, and its labels
    folder: Path | None = None  # the run's, for loggers
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    callbacks: Sequence[Any] = ()  # Lightning's, from the user
    loggers: Sequence[Any] = ()
    name: str = ""  # of a blend's member, such as "0-word_cnn"

    def member(self, number: int, model: str) -> "Job":
        name = f"{self.name}.{number}-{model}".lstrip(".")
        return replace(self, name=name, board=self.board.under(name))

    def alone(self) -> "Job":
        """For a fit that is not shared out: every rank works out the same weights."""
        return replace(self, world=World(), checkpoints=self.checkpoints if self.world.size == 1 else None)

    def checkpoint(self, name: str) -> Path | None:
        return self.checkpoints / f"{self.name}.{name}".lstrip(".") if self.checkpoints else None
