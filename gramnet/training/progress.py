"""How training tells the user what is happening."""

import logging
from pathlib import Path


class Progress:
    """Hears how training goes. This one shows nothing, and keeps the notes."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.run: Path | None = None  # the folder, once training has begun in it

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            self.show(message)

    def warn(self, message: str) -> None:
        """A note that even a quiet fit shows."""
        self.note(message)

    def show(self, message: str) -> None:
        pass

    def update(self, stage: str, done: int, total: int, status: str = "") -> None:
        """`done` of the stage's `total` texts have been trained on."""


class QuietProgress(Progress):
    def warn(self, message: str) -> None:
        logging.getLogger("gramnet").warning(message)


class LoggedProgress(Progress):
    def show(self, message: str) -> None:
        logging.getLogger("gramnet").warning(message)
