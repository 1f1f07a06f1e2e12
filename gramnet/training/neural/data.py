"""The LightningDataModule: batches of like length, in an order that follows from the seed and the epoch."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import lightning
import numpy as np
import torch
from torch import Tensor

from gramnet.data.rows import Rows
from gramnet.models.network import batch_width
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.text.batches import scoring_batches, training_batches
from gramnet.training.job import Job


class Batch(NamedTuple):
    ids: Tensor  # [batch, length] int64
    targets: Tensor  # [batch] class numbers, or [batch, labels] floats
    weights: Tensor  # [batch] each row's part in the loss; they sum to about 1


class TextDataModule(lightning.LightningDataModule):
    def __init__(
        self,
        ids: Callable[[int], Ragged],
        rows: Rows,
        validation_ids: Ragged,
        validation: Rows,
        settings: Any,
        limit: int,
        job: Job,
        cells: int,
    ) -> None:
        """`ids` gives the training rows' for an epoch. A validation batch has about `cells` of them."""
        super().__init__()
        self.ids, self.rows, self.validation_ids, self.validation = ids, rows, validation_ids, validation
        self.settings, self.limit, self.job, self.cells = settings, limit, job, cells
        self.loader = TrainingLoader(self)

    def train_dataloader(self) -> "TrainingLoader":
        return self.loader

    def val_dataloader(self) -> "ValidationLoader":
        return ValidationLoader(self)

    def state_dict(self) -> dict[str, int]:
        """Lightning restores a loader's own state only within an epoch, and the next epoch's order needs it too."""
        return self.loader.state_dict()

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.loader.load_state_dict(state)

    def padded(self, ids: Ragged) -> Tensor:
        """The first row is the longest."""
        return torch.from_numpy(ids.padded(batch_width(len(ids[0]), self.settings, self.limit)))


class TrainingLoader:
    """Lightning saves its position with each checkpoint. Each rank takes a share of every batch."""

    def __init__(self, data: TextDataModule) -> None:
        self.data, self.size = data, (data.job.training.batch_size or 1) * data.job.world.size
        self.served = 0  # batches, over all epochs

    def __len__(self) -> int:
        return -(-len(self.data.rows) // self.size)

    def __iter__(self) -> Iterator[Batch]:
        epoch, done = divmod(self.served, len(self))
        ids, training = self.data.ids(epoch), self.data.job.training
        for rows in training_batches(ids.lengths, self.size, training.seed, epoch, training.length_buckets)[done:]:
            self.served += 1
            yield self.batch(ids, rows)
            if self.served % 64 == 0:
                ids.release()

    def batch(self, ids: Ragged, whole: Array) -> Batch:
        rows, world = self.data.rows, self.data.job.world
        mine = whole[world.rank :: world.size]
        share = world.size / max(len(whole), min(self.size, len(rows)) / 2) if len(mine) else 0.0
        mine = mine if len(mine) else whole[:1]  # a rank with no row still joins the all-reduce, with weight 0
        targets = rows.targets[mine].astype(np.float32 if rows.multilabel else np.int64)
        weights = rows.weights_at(mine) * np.float32(share)
        return Batch(self.data.padded(ids.take(mine)), torch.from_numpy(targets), torch.from_numpy(weights))

    def state_dict(self) -> dict[str, int]:
        return {"served": self.served}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.served = state["served"]


class ValidationLoader:
    """Ids with their rows' numbers. Lightning's distributed sampler would repeat rows to even the ranks out."""

    def __init__(self, data: TextDataModule) -> None:
        ids, world = data.validation_ids, data.job.world
        mine = np.arange(world.rank, len(ids), world.size)
        batches = scoring_batches(ids.lengths[mine], data.cells, own_width=not data.settings.home)
        self.data, self.batches = data, [mine[rows] for rows in batches]

    def __len__(self) -> int:
        return max(len(self.batches), min(len(self.data.validation), 1))  # every rank must reach the epoch's end

    def __iter__(self) -> Iterator[tuple[Tensor, Array]]:
        for rows in self.batches or [np.zeros(1, int)] * len(self):
            yield self.data.padded(self.data.validation_ids.take(rows)), rows if self.batches else rows[:0]
