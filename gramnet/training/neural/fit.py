"""Fitting a network: encoding the rows, running Lightning, and the refit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from gramnet.data.rows import Rows
from gramnet.data.splits import Splits
from gramnet.errors import InputError, TrainingError
from gramnet.models.initial import initial_network
from gramnet.models.layers import word_vectors
from gramnet.models.network import NetworkModel
from gramnet.models.runtime import choose_device
from gramnet.runtime.ragged import Ragged
from gramnet.text.cache import encode_all
from gramnet.text.thesaurus import Thesaurus
from gramnet.training.job import Fitted, Job
from gramnet.training.neural.learner import Halted, Learner, Lesson
from gramnet.training.neural.process import contained, reusing_memory
from gramnet.training.world import World


def fit(settings: Any, splits: Splits, job: Job) -> Fitted:
    job = replace(job, training=job.training.resolved(settings, len(splits.train), splits.rows.multilabel))
    device = choose_device(job.training.device)
    if device.type == "cuda" and job.world.size // job.world.nodes > torch.cuda.device_count():
        raise InputError(
            f"training.devices is {job.world.size // job.world.nodes}, "
            f"but this machine has {torch.cuda.device_count()} GPUs. Lower it."
        )
    thesaurus = Thesaurus(job.training.thesaurus) if job.training.thesaurus else None

    def stage(name: str, rows: Rows, validation: Rows, epochs: int) -> tuple[NetworkModel, int]:
        sized, encoder, network = initial_network(
            settings, rows.texts, splits.labels, job.training.seed, job.progress.note, job.start
        )
        plain = cache(lambda: encode_all(encoder, sized, rows.texts, job.cache))

        def ids(epoch: int) -> Ragged:
            if thesaurus is None:
                return plain()
            return encode_all(encoder, sized, thesaurus.augment(rows.texts, job.training.seed, epoch))

        held = encode_all(encoder, sized, validation.texts)
        lesson = Lesson(name, ids, rows, held, validation, sized, encoder.limit, len(splits.labels), epochs)
        learner = run_lesson(
            network, lesson, replace(job, training=job.training.model_copy(update={"epochs": epochs})), device
        )
        weights = {key: value.numpy() for key, value in learner.best.items()}
        return NetworkModel(
            sized, encoder, weights, len(splits.labels), job.training.device
        ), learner.position.best_epochs

    try:
        with contained(device):
            model, epochs = stage("train", splits.train, splits.validation, job.training.epochs or 1)
            scores = model.scores(splits.validation.texts)
            if job.training.refit and len(splits.validation):
                del model
                model, _ = stage("refit", splits.both, splits.validation.take(slice(0)), epochs)
    except torch.OutOfMemoryError:
        raise TrainingError(
            f"The {device.type} device ran out of memory at training.batch_size={job.training.batch_size}. Halve that, "
            "shorten the texts with model.max_tokens or model.length, or set training.device=cpu."
        ) from None
    return Fitted(model, scores)


class _Epochs:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def __iter__(self) -> Iterator[Any]:
        return self.learner.batches()


class _Launched(LightningEnvironment):
    """Tells Lightning that the processes exist already, so that it does not run the user's script again."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.world.local_rank

    def node_rank(self) -> int:
        return self.world.rank // (self.world.size // self.world.nodes)


def run_lesson(network: nn.Module, lesson: Lesson, job: Job, device: torch.device) -> Learner:
    if table := word_vectors(network):
        # On a GPU a dense update costs less than finding the touched rows. Momentum moves every row anyway.
        table.sparse = device.type == "cpu" and job.training.optimizer != "sgd"
    learner, world = Learner(network, lesson, job), job.world
    if learner.finished:
        return learner
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=world.size // world.nodes,
        num_nodes=world.nodes,
        strategy=DDPStrategy(broadcast_buffers=False) if world.size > 1 else "auto",
        plugins=[_Launched(world)],
        max_epochs=lesson.epochs - learner.position.epoch,
        use_distributed_sampler=False,
        # The learner's own logs and checkpoints know the place within an epoch, which Lightning's do not.
        barebones=True,
    )
    with learner.timer.listening(), reusing_memory(), suppress(Halted):
        trainer.fit(learner, _Epochs(learner))
    return learner
