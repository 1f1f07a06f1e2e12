"""gramnet's own callbacks: early stopping that resumes, checkpoints, and progress."""

import time
import zlib
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch import callbacks

from gramnet.errors import undamaged
from gramnet.runtime.atomic import replacing
from gramnet.training.job import Job
from gramnet.training.neural.module import MERIT, diverged
from gramnet.training.timer import Timer

REPORT_SECONDS, REPORT_STEPS = 0.5, 20


class Halted(Exception):
    """Carries a stop request out through Lightning, which would turn a KeyboardInterrupt into an exit."""


class EarlyStopping(callbacks.EarlyStopping):
    def __init__(self, patience: int) -> None:
        super().__init__(MERIT, patience=patience, mode="max", check_on_train_epoch_end=True)

    @property
    def state_key(self) -> str:
        return "gramnet.EarlyStopping"

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A run may resume with another patience."""
        super().load_state_dict(state | {"patience": self.patience})


class Reporter(callbacks.Callback):
    """Checks the loss and reports progress. It is the only place in an epoch that has to wait for the device."""

    def __init__(self, job: Job) -> None:
        self.job, self.losses, self.texts = job, list[torch.Tensor](), 0

    def on_train_epoch_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.reported = time.perf_counter()

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.reported = time.perf_counter()  # a run that resumes within an epoch does not start it again

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.losses.append(outputs["loss"].detach() * self.job.training.accumulate)
        self.texts += len(batch.ids) * self.job.world.size
        # Ranks report at the same steps, since they check the loss together.
        alone, served = self.job.world.size == 1, module.data.loader.served
        late = time.perf_counter() - self.reported > REPORT_SECONDS if alone else served % REPORT_STEPS == 0
        if late or trainer.is_last_batch:
            self.report(trainer, module)

    def report(self, trainer: lightning.Trainer, module: Any) -> None:
        if not self.losses:
            return
        job, loader, now = self.job, module.data.loader, time.perf_counter()
        losses = job.world.sum(torch.stack(self.losses).cpu().numpy()) / job.world.size
        if not np.isfinite(losses).all():
            raise diverged(loader.served - len(losses) + int(np.isfinite(losses).argmin()) + 1)
        group = trainer.optimizers[0].param_groups[0]
        rate = (job.training.learning_rate or 0) * float(group["lr"]) / float(group["initial_lr"])
        values = {"learning_rate": rate, "texts_per_second": self.texts / (now - self.reported)}
        job.board.scalars(module.stage, values, -(-loader.served // job.training.accumulate) - 1)
        accuracy = trainer.callback_metrics.get("validation/accuracy")
        rows, epoch, epochs = len(module.data.rows), trainer.current_epoch, trainer.max_epochs or 1
        status = f"epoch {epoch + 1}/{epochs}  loss {losses.mean():.3f}"
        status += "" if accuracy is None else f"  validation {accuracy:.1%}"
        done = epoch * rows + min((loader.served - epoch * len(loader)) * loader.size, rows)
        job.progress.update(f"{job.name} {module.stage}".strip(), done, epochs * rows, status)
        self.losses, self.texts, self.reported = [], 0, now


class Checkpoint(callbacks.Checkpoint):
    """One file, after each epoch, by the clock, and on a signal.

    ModelCheckpoint takes only one trigger, and would replace a good checkpoint with weights that have diverged.
    """

    def __init__(self, path: Path | None, timer: Timer, reporter: Reporter) -> None:
        self.path, self.timer, self.reporter = path, timer, reporter

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.timer.listen()  # in place of the handler that Lightning has just set

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        # An epoch's end has its own checkpoint, and none holds gradients that are still being added up.
        if not trainer.is_last_batch and (index + 1) % module.settings.accumulate == 0 and self.timer.due():
            self.reporter.report(trainer, module)
            self._save(trainer, module)

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.timer.due()
        self._save(trainer, module)

    def _save(self, trainer: lightning.Trainer, module: Any) -> None:
        if not all(value.sum().isfinite() for value in module.state_dict().values()):
            raise diverged(module.data.loader.served)
        if self.path:
            trainer.save_checkpoint(self.path, weights_only=False)
        if self.timer.stopping:
            raise Halted


class CheckpointFile(lightning.pytorch.plugins.TorchCheckpointIO):
    """Writes the run's checkpoint atomically, with a checksum after it. Others' files are left to Lightning."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if Path(path) != self.path:
            return super().save_checkpoint(checkpoint, path, storage_options)
        own = {key: state for key, state in checkpoint["callbacks"].items() if key.startswith("gramnet.")}
        with replacing(Path(path)) as draft, draft.open("r+b") as file:
            try:
                torch.save(checkpoint | {"callbacks": own}, file)  # others' state might not load as weights only
            except RuntimeError as error:  # how torch reports a full disk
                raise OSError(f"cannot write {path}: {error.__context__ or error}") from None
            file.write(_checksum(file, file.tell()))
        return None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        with undamaged(path, "Delete it to start this stage again."), open(path, "rb") as file:
            if _checksum(file, Path(path).stat().st_size - 4) != file.read():
                raise ValueError("its checksum does not match")
            file.seek(0)
            return torch.load(file, "cpu", weights_only=True)


def _checksum(file: Any, size: int) -> bytes:
    """Of the first `size` bytes, after which it leaves the file."""
    total = file.seek(0)
    while piece := file.read(max(min(size - file.tell(), 1 << 20), 0)):
        total = zlib.crc32(piece, total)
    return total.to_bytes(4)
