"""The one LightningModule, which trains any network."""

import math
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.errors import TrainingError
from gramnet.evaluation.calibration import quick_scores
from gramnet.models.layers import output_layer
from gramnet.runtime.devices import seed_generators
from gramnet.runtime.jit import Array
from gramnet.runtime.torch_state import full_precision
from gramnet.training.neural.data import Batch, TextDataModule
from gramnet.training.neural.optimizers import clip_gradients, make_optimizer, rate_share

LOG_STEPS = 20
MERIT = "validation/merit"  # what training.monitor asks for, higher being better


class TextModule(lightning.LightningModule):
    def __init__(self, network: nn.Module, data: TextDataModule, classes: int, stage: str) -> None:
        """`stage` is "train" or "refit", and begins the names of what is logged."""
        super().__init__()
        self.network, self.data, self.classes, self.stage = network, data, classes, stage
        self.settings, self.world = data.job.training, data.job.world
        self.log_every = min(LOG_STEPS, max(len(data.loader) // self.settings.accumulate, 1))
        # Multi-label: a rare label's rows count for more, or it would never be learned. Calibration undoes the bias.
        shares = data.rows.targets.mean(0) if data.rows.multilabel else None
        boosts = None if shares is None else torch.tensor(np.maximum(shares, 1e-4) ** -0.5, dtype=torch.float32)
        self.register_buffer("boosts", boosts, persistent=False)
        # Kept in the one checkpoint. A second ModelCheckpoint's file could be out of step with it after a kill.
        self.best: dict[str, Any] = {"epochs": 0, "merit": -math.inf, "weights": {}}

    def forward(self, ids: Tensor) -> Tensor:
        return self.network(ids)

    def loss(self, batch: Batch) -> Tensor:
        logits, smoothing = self(batch.ids).float(), self.settings.label_smoothing or 0.0
        if self.data.rows.multilabel:  # each label is two classes, and is smoothed as such
            targets, boosts = batch.targets * (1 - smoothing) + smoothing / 2, self.get_buffer("boosts")
            losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none", pos_weight=boosts).sum(1)
        else:
            losses = F.cross_entropy(logits, batch.targets, reduction="none", label_smoothing=smoothing)
        return (losses * batch.weights).sum()

    def training_step(self, batch: Batch, index: int) -> Tensor:
        loss = self.loss(batch)
        self.log_loss(loss, len(batch.ids))
        return loss

    def log_loss(self, loss: Tensor, rows: int) -> None:
        """`self.log` takes a tenth of a small network's step, so it is called only where someone will see it."""
        if self.data.job.callbacks or self.settings.accumulate > 1 or self.data.loader.served % self.log_every == 0:
            self.log(f"{self.stage}/loss", loss, batch_size=rows)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        return batch if device.type == "cpu" else super().transfer_batch_to_device(batch, device, index)

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        """The random draws follow from the batch's number, so a resumed run makes the same ones."""
        number = self.settings.seed * 1_000_003 + self.data.loader.served - 1
        seed_generators(self.device, number * self.world.size + self.world.rank)

    def on_validation_epoch_start(self) -> None:
        self.scores = np.zeros((len(self.data.validation), self.classes), np.float32)

    def validation_step(self, batch: tuple[Tensor, Array], index: int) -> None:
        ids, rows = batch
        with full_precision(self.device):  # as the saved model will predict
            self.scores[rows] = self(ids).cpu().numpy()[: len(rows)]

    def on_validation_epoch_end(self) -> None:
        """The loss is that after calibration, which takes all rows' scores at once."""
        scores = self.world.sum(self.scores)
        del self.scores
        if not np.isfinite(scores).all():
            raise diverged(self.data.loader.served)
        found = quick_scores(scores, self.data.validation)
        self.log_dict({f"validation/{name}": value for name, value in found.items()})
        merit = -found["loss"] if self.settings.monitor == "loss" else found["accuracy"] - 1e-6 * found["loss"]
        self.log(MERIT, merit, logger=False)
        self._keep_if_best(float(merit))

    def on_train_epoch_end(self) -> None:
        if not len(self.data.validation):  # with nothing to validate on, later is better
            self._keep_if_best(self.current_epoch)

    def configure_optimizers(self) -> Any:
        replayed = self.device.type == "cuda" and not self.automatic_optimization
        optimizer = make_optimizer(self.network, self.settings, self.device, capturable=replayed)
        steps = -(-len(self.data.loader) // self.settings.accumulate)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_share(self.settings, step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """torch's clipping, and so Lightning's, refuses sparse gradients."""
        for parameter in self.parameters() if self.settings.accumulate > 1 else ():
            if parameter.grad is not None and parameter.grad.is_sparse:  # several batches may have touched a row
                parameter.grad = parameter.grad.coalesce()
        if self.settings.clip_norm:
            clip_gradients(self.parameters(), self.settings.clip_norm)

    def optimizer_step(self, *arguments: Any, **more: Any) -> None:
        super().optimizer_step(*arguments, **more)
        self.constrain()

    def constrain(self) -> None:
        if most := self.settings.max_norm:
            output_layer(self.network, self.classes, "training.max_norm").weight.data.renorm_(2, 0, most)

    def release(self) -> None:
        """Called when the fit ends, however it ends."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["best"] = self.best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best = checkpoint["best"]

    def _keep_if_best(self, merit: float) -> None:
        if merit > self.best["merit"]:
            weights = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
            self.best = {"epochs": self.current_epoch + 1, "merit": merit, "weights": weights}


def diverged(step: int) -> TrainingError:
    return TrainingError(
        f"The loss became NaN or infinite at step {step:,}. No model was saved, and the last good checkpoint stays. "
        "Lower training.learning_rate, or set training.clip_norm."
    )
