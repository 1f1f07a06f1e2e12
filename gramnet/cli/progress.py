"""Training's progress, on standard error."""

import os
import shlex
from types import TracebackType
from typing import Self

from gramnet.cli.display import Bar, warn
from gramnet.training.progress import Progress


class Shown(Progress):
    def __init__(self, resumable: bool = False) -> None:
        super().__init__()
        self.bar, self.resumable = Bar(), resumable
        self.quiet = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) != "0"

    def show(self, message: str) -> None:
        if not self.quiet:
            warn(message)

    def update(self, stage: str, done: int, total: int, status: str = "") -> None:
        if not self.quiet:
            self.bar.update(stage, done, total, status)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.bar.close()
        if isinstance(error, KeyboardInterrupt) and self.run and self.resumable:
            error.args = (f"Go on with: gramnet train --resume --out={shlex.quote(str(self.run))}",)
