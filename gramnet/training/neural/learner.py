"""The one LightningModule. It trains any network, stops early, and resumes from any step."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from gramnet.data.rows import Rows
from gramnet.errors import InputError, TrainingError, undamaged
from gramnet.evaluation.calibration import quick_scores
from gramnet.models.network import CPU_CELLS, GPU_CELLS, batch_width, score_in_batches
from gramnet.models.runtime import as_forward
from gramnet.runtime.atomic import replacing
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.text.batches import training_batches
from gramnet.training.job import Job
from gramnet.training.neural.optimizers import load_optimizer, make_optimizers, rate_share
from gramnet.training.neural.step import Stepper, batch_arrays
from gramnet.training.timer import Timer

REPORT_SECONDS = 0.5
_START_AGAIN = "Delete it to start this stage again."
GPU_BATCHES = 32  # to one Lightning step, whose own cost would otherwise exceed a batch's


@dataclass
class Position:
    """How far training has come. The batch plan, the random draws and the rate all follow from it and the seed."""

    epoch: int = 0
    batch: int = 0
    best_epochs: int = 0
    best_merit: float = -math.inf


@dataclass(frozen=True)
class Lesson:
    stage: str
    ids: Callable[[int], Ragged]  # the training rows' ids, for an epoch
    rows: Rows
    validation_ids: Ragged
    validation: Rows
    settings: Any
    limit: int
    classes: int
    epochs: int


class Halted(Exception):
    """Carries a stop request out through Lightning, which would turn a KeyboardInterrupt into an exit."""


class Learner(lightning.LightningModule):
    def __init__(self, network: nn.Module, lesson: Lesson, job: Job) -> None:
        super().__init__()
        self.automatic_optimization = False  # two optimisers, and CUDA graphs around the whole update
        self.network, self.lesson, self.job, self.timer = network, lesson, job, Timer(job)
        self.position, self.best = Position(), dict[str, Tensor]()
        self.size = (job.training.batch_size or 1) * job.world.size
        self.steps_per_epoch = -(-len(lesson.rows) // self.size)
        self.path = job.checkpoint(f"{lesson.stage}.pt")
        self.saved = self._load(self.path) if self.path and self.path.exists() else None
        self.losses: list[Tensor] = []
        self.texts, self.status = 0, ""

    @property
    def steps(self) -> int:
        return self.position.epoch * self.steps_per_epoch + self.position.batch

    @property
    def finished(self) -> bool:
        idle = self.position.epoch - self.position.best_epochs
        return self.position.epoch >= self.lesson.epochs or idle >= self.job.training.patience

    def batches(self) -> Iterator[list[tuple[Array, Array, Array]]]:
        """The rest of the current epoch. Each rank takes a share of every batch, so that all make the same steps."""
        rows, world, ids = self.lesson.rows, self.job.world, self.lesson.ids(self.position.epoch)
        lengths = ids.lengths
        plan = training_batches(lengths, self.size, self.job.training.seed, self.position.epoch)[self.position.batch :]

        def arrays(batch: Array) -> tuple[Array, Array, Array]:
            mine = batch[world.rank :: world.size]
            share = world.size / max(len(batch), min(self.size, len(rows)) / 2) if len(mine) else 0.0
            mine = mine if len(mine) else batch[:1]  # a rank with no row still joins the all-reduce, with weight 0
            padded = ids.take(mine).padded(batch_width(lengths[mine[0]], self.lesson.settings, self.lesson.limit))
            return batch_arrays(padded, rows.targets[mine], None if rows.weights is None else rows.weights[mine], share)

        together = GPU_BATCHES if self.device.type == "cuda" and world.size == 1 else 1
        for start in range(0, len(plan), together):
            yield [arrays(batch) for batch in plan[start : start + together]]
            if start % 64 == 0:
                ids.release()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = make_optimizers(self.network, self.job.training, self.device)
        if self.saved and len(self.saved) != len(optimizers):
            raise InputError(
                f"{self.path} was saved on another kind of device, where Adadelta keeps its state differently. "
                "Resume with the training.device that the run began on."
            )
        for optimizer, state in zip(optimizers, self.saved or (), strict=False):
            with undamaged(self.path, _START_AGAIN):
                load_optimizer(optimizer, state)
        self.saved = None
        return optimizers

    def on_train_start(self) -> None:
        job, rows = self.job, self.lesson.rows
        shares = rows.targets.mean(0) if rows.multilabel else None
        self.update = Stepper(
            self.network,
            self.trainer.optimizers,
            job.training,
            self.device,
            self.manual_backward,
            job.world.size == 1,
            shares,
        )
        self.timer.listen()  # in place of the handler that Lightning has just set
        self.reported = time.perf_counter()
        on_gpu = [torch.cuda.default_generators[self.device.index]] if self.device.type == "cuda" else []
        self.generators = [torch.default_generator, *on_gpu]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def training_step(self, batches: list[tuple[Array, Array, Array]], index: int) -> None:
        for batch in batches:
            for generator in self.generators:
                generator.manual_seed(self._seed())
            self.losses.append(self.update(*batch, rate_share(self.job.training, self.steps, self.steps_per_epoch)))
            self.position.batch += 1
            self.texts += len(batch[0]) * self.job.world.size

    def on_train_batch_end(self, *arguments: Any) -> None:
        due = self.position.batch < self.steps_per_epoch and self.timer.due()  # an epoch's end has its own checkpoint
        # Ranks report at the same steps, since they check the loss together.
        late = (
            time.perf_counter() - self.reported > REPORT_SECONDS if self.job.world.size == 1 else self.steps % 20 == 0
        )
        if due or late:
            self._report()
        if due:
            self._save()

    def on_train_epoch_end(self) -> None:
        self._report()
        position, validation = self.position, self.lesson.validation
        position.epoch, position.batch = position.epoch + 1, 0
        merit = float(position.epoch)  # with nothing to validate on, later is better
        if len(validation):
            if not np.isfinite(logits := self.validation_scores()).all():
                raise self._diverged(self.steps)
            scores = quick_scores(logits, validation)
            self.job.board.scalars("validation", scores, self.steps)
            self.status = f"validation {scores['accuracy']:.1%}"
            merit = (
                -scores["loss"] if self.job.training.monitor == "loss" else scores["accuracy"] - 1e-6 * scores["loss"]
            )
        if merit > position.best_merit:
            position.best_merit, position.best_epochs = float(merit), position.epoch
            self.best = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
        self.timer.due()
        self._save()
        self.trainer.should_stop = self.finished
        self.reported = time.perf_counter()

    def validation_scores(self) -> Array:
        """Each rank scores its own rows, and none twice."""
        lesson, world = self.lesson, self.job.world
        mine, cells = slice(world.rank, None, world.size), CPU_CELLS if self.device.type == "cpu" else GPU_CELLS
        scores = np.zeros((len(lesson.validation), lesson.classes), np.float32)
        forward = as_forward(self.network.eval(), self.device)
        scores[mine] = score_in_batches(
            forward, lesson.validation_ids.take(mine), lesson.settings, lesson.limit, lesson.classes, cells
        )
        self.network.train()
        return world.sum(scores)

    def _seed(self) -> int:
        return (self.job.training.seed * 1_000_003 + self.steps) * self.job.world.size + self.job.world.rank

    def _report(self) -> None:
        """The only place in an epoch that waits for the device."""
        if not self.losses:
            return
        losses = self.job.world.sum(torch.stack(self.losses).cpu().numpy()) / self.job.world.size
        if not np.isfinite(losses).all():
            raise self._diverged(self.steps - len(losses) + int(np.isfinite(losses).argmin()) + 1)
        now, training, stage = time.perf_counter(), self.job.training, self.lesson.stage
        rate = (training.learning_rate or 0) * rate_share(training, self.steps - 1, self.steps_per_epoch)
        values = {"loss": losses.mean(), "learning_rate": rate, "texts_per_second": self.texts / (now - self.reported)}
        self.job.board.scalars(stage, values, self.steps)
        rows, epoch = len(self.lesson.rows), self.position.epoch
        status = f"epoch {epoch + 1}/{self.lesson.epochs}  loss {losses.mean():.3f}  {self.status}"
        done = epoch * rows + min(self.position.batch * self.size, rows)
        self.job.progress.update(f"{self.job.name} {stage}".strip(), done, self.lesson.epochs * rows, status)
        self.losses, self.texts, self.reported = [], 0, now

    def _diverged(self, step: int) -> TrainingError:
        return TrainingError(
            f"The loss became NaN or infinite at step {step:,}. No model was saved, "
            "and the last good checkpoint stays. "
            "Lower training.learning_rate, or set training.clip_norm."
        )

    def _save(self) -> None:
        weights = self.network.state_dict()
        if not all(value.sum().isfinite() for value in weights.values()):
            raise self._diverged(self.steps)

        def write() -> None:
            at_best = self.position.batch == 0 and self.position.best_epochs == self.position.epoch
            state: dict[str, Any] = {
                "position": asdict(self.position),
                "weights": weights,
                "best": weights if at_best else self.best,
            }
            state["optimizers"] = [optimizer.state_dict() for optimizer in self.trainer.optimizers]
            if self.path:
                with replacing(self.path) as draft, draft.open("wb") as file:
                    try:
                        torch.save(state, file)
                    except RuntimeError as error:  # how torch reports a full disk
                        raise OSError(f"cannot write {self.path}: {error.__context__ or error}") from None

        self.job.world.first(write)
        if self.timer.stopping:
            raise Halted

    def _load(self, path: Path) -> list[dict[str, Any]]:
        with undamaged(path, _START_AGAIN):
            state = torch.load(path, "cpu", weights_only=True)
            self.position, self.best = Position(**state["position"]), copy.deepcopy(state["best"])
            for weights in filter(None, (self.best, state["weights"])):  # each is checked by loading it
                self.network.load_state_dict(weights)
            epoch, batch, best_epochs, _ = astuple(self.position)
            if not (0 <= batch < self.steps_per_epoch and 0 <= best_epochs <= epoch and bool(self.best) == (epoch > 0)):
                raise ValueError("its position is not one of this run's")
            return list(state["optimizers"])
