"""training.loggers as Lightning's own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import loggers

from gramnet.errors import InputError
from gramnet.training.board import Board
from gramnet.training.job import Job


class BoardLogger(loggers.Logger):
    """Into the run's one TensorBoard file, which the models that load no torch write to as well."""

    name, version = "gramnet", 0

    def __init__(self, board: Board) -> None:
        self.board = board

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for tag, value in metrics.items():
            group, _, name = tag.rpartition("/")
            if group:
                self.board.scalars(group, {name: value}, step or 0)

    def log_hyperparams(self, *arguments: Any, **more: Any) -> None:
        """The run has written them."""


def make_loggers(job: Job) -> list[loggers.Logger]:
    made = [_logger(name, job.folder) for name in job.training.loggers if name != "tensorboard" and job.folder]
    for logger in (chosen := [*made, *job.loggers]):
        logger.log_hyperparams(job.hyperparameters)
    return [BoardLogger(job.board), *chosen]


def _logger(name: str, folder: Any) -> loggers.Logger:
    run = Path(folder).resolve()
    try:
        if name == "mlflow":
            address = os.environ.get("MLFLOW_TRACKING_URI", f"sqlite:///{run / 'mlflow.db'}")
            return loggers.MLFlowLogger("gramnet", run.name, address)
        return (
            loggers.WandbLogger(run.name, run, project="gramnet") if name == "wandb" else loggers.CSVLogger(run, "csv")
        )
    except ModuleNotFoundError:
        raise InputError(f"training.loggers names {name}, which is not installed. Run: pip install {name}") from None
