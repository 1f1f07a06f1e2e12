"""Fitting a network: encoding the rows, running Lightning, and the refit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from gramnet.data.rows import Rows
from gramnet.data.splits import Splits
from gramnet.errors import InputError, TrainingError
from gramnet.models.fast.agreement import lay_out
from gramnet.models.initial import initial_network
from gramnet.models.layers import word_vectors
from gramnet.models.network import CPU_CELLS, GPU_CELLS, NetworkModel
from gramnet.models.runtime import probe_ids
from gramnet.runtime import devices
from gramnet.runtime.ragged import Ragged
from gramnet.text.cache import encode_all
from gramnet.text.encoders import Encoder
from gramnet.text.thesaurus import Thesaurus
from gramnet.training.job import Fitted, Job
from gramnet.training.neural.callbacks import Checkpoint, CheckpointFile, EarlyStopping, Halted, Reporter
from gramnet.training.neural.data import TextDataModule
from gramnet.training.neural.graphs import GraphedTextModule
from gramnet.training.neural.loggers import make_loggers
from gramnet.training.neural.module import TextModule
from gramnet.training.neural.process import contained, reusing_memory
from gramnet.training.timer import Timer
from gramnet.training.world import World


def fit(settings: Any, splits: Splits, job: Job) -> Fitted:
    job = replace(job, training=job.training.resolved(settings, len(splits.train), splits.rows.multilabel))

    def train(rows: Rows, validation: Rows) -> NetworkModel:
        seed, note = job.training.seed, job.progress.note
        sized, encoder, network = initial_network(settings, rows.texts, splits.labels, seed, note, job.start)
        stages.try_device(network, probe_ids(sized, encoder.size, encoder.limit))
        best = stages.train_on_texts(network, encoder, sized, rows, validation)
        weights = {key: value.contiguous().numpy() for key, value in best.items()}
        return NetworkModel(sized, encoder, weights, stages.classes, stages.device.type)

    with on_device(len(splits.labels), job) as stages:
        model = train(splits.train, splits.validation)
        scores = model.scores(splits.validation.texts)
        if stages.refits(splits.validation):
            del model
            model = train(splits.both, splits.validation.take(slice(0)))
    return Fitted(model, scores)


@contextmanager
def on_device(classes: int, job: Job) -> Iterator["Stages"]:
    device = devices.choose_device(job.training.device, job.world.size // job.world.nodes, job.progress.warn)
    try:
        with contained(device):
            yield Stages(classes, job, device)
    except RuntimeError as error:
        if not devices.is_out_of_memory(error):
            raise
        raise TrainingError(
            f"The {device.type} device ran out of memory at training.batch_size={job.training.batch_size}. Halve that "
            "and double training.accumulate, shorten the texts with model.max_tokens or model.length, "
            "or set training.device=cpu."
        ) from None


class Stages:
    """A network's first fit, and then perhaps its refit."""

    def __init__(self, classes: int, job: Job, device: torch.device) -> None:
        self.classes, self.job, self.device = classes, job, device
        self.thesaurus = Thesaurus(job.training.thesaurus) if job.training.thesaurus else None
        self.loggers, self.name, self.best_epochs = make_loggers(job), "train", 0

    def try_device(self, network: nn.Module, ids: torch.Tensor) -> None:
        """`auto` goes to the CPU where the device gets this batch wrong. All ranks get the same answer."""
        job, device = self.job, self.device
        if device.type == "cpu" or job.training.device != "auto" or self.name != "train":
            return
        problem = devices.disagreement(network, ids, torch.device(device.type, job.world.local_rank), gradients=True)
        if job.world.sum(np.array([bool(problem)])).any():
            job.progress.warn(devices.on_the_cpu(device, problem or "another process found it wanting"))
            self.device = torch.device("cpu")

    def refits(self, validation: Rows) -> bool:
        """Moves on to the refit, if there is to be one."""
        if not (self.job.training.refit and len(validation)):
            return False
        # It lasts as long as the first fit chose. A user's callback may watch a validation score, and it has none.
        training = self.job.training.model_copy(update={"epochs": self.best_epochs})
        self.name, self.job = "refit", replace(self.job, training=training, callbacks=())
        return True

    def train_on_texts(self, network: nn.Module, encoder: Encoder, settings: Any, rows: Rows, validation: Rows) -> Any:
        thesaurus, seed = self.thesaurus, self.job.training.seed
        plain = cache(lambda: encode_all(encoder, settings, rows.texts, self.job.cache))

        def ids(epoch: int) -> Ragged:
            return encode_all(encoder, settings, thesaurus.augment(rows.texts, seed, epoch)) if thesaurus else plain()

        held = encode_all(encoder, settings, validation.texts)
        return self.train(network, settings, encoder.limit, ids, rows, held, validation)

    def train(
        self,
        network: nn.Module,
        settings: Any,
        limit: int,
        ids: Callable[[int], Ragged],
        rows: Rows,
        validation_ids: Ragged,
        validation: Rows,
    ) -> Any:
        """The best epoch's weights. `ids` gives the rows' for an epoch, each of at most `limit`."""
        cells = CPU_CELLS if self.device.type == "cpu" else GPU_CELLS
        data = TextDataModule(ids, rows, validation_ids, validation, settings, limit, self.job, cells)
        best = train_network(network, data, self.classes, self.name, self.device, self.loggers)
        self.best_epochs = best["epochs"]
        return best["weights"]


def train_network(
    network: nn.Module, data: TextDataModule, classes: int, stage: str, device: torch.device, loggers: list[Any]
) -> dict[str, Any]:
    """The best epoch's number and weights. It goes on from the stage's checkpoint, if there is one."""
    job, training, world = data.job, data.job.training, data.job.world
    graphed = _graphed(job, device)
    if table := word_vectors(network):
        # On a GPU a dense update costs less than finding the touched rows. Momentum moves every row anyway.
        table.sparse = device.type == "cpu" and training.optimizer != "sgd" and not graphed
    if device.type == "cpu":
        lay_out(network, training=True)
    module = (GraphedTextModule if graphed else TextModule)(network, data, classes, stage)
    file, timer, reporter = CheckpointFile(job.checkpoint(f"{stage}.pt")), Timer(job), Reporter(job)
    if resumed := file.path if file.path and file.path.exists() else None:
        saved = file.load_checkpoint(resumed)
        epochs = saved[TextDataModule.__qualname__]["served"] // len(data.loader)
        if epochs >= (training.epochs or 1) or epochs - saved["best"]["epochs"] >= training.patience:
            return saved["best"]
        del saved
    stopping = [EarlyStopping(training.patience)] if len(data.validation) else []
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=world.size // world.nodes,
        num_nodes=world.nodes,
        strategy=DDPStrategy(broadcast_buffers=False) if world.size > 1 else "auto",
        precision="bf16-mixed" if devices.uses_bf16(training.precision, device) else "32-true",
        plugins=[_Launched(world), file],
        callbacks=[reporter, *stopping, *job.callbacks, Checkpoint(file.path, timer, reporter)],
        logger=loggers,
        default_root_dir=job.folder,
        max_epochs=training.epochs,
        accumulate_grad_batches=training.accumulate,
        log_every_n_steps=module.log_every,
        limit_val_batches=None if len(data.validation) else 0,
        num_sanity_val_steps=0,
        inference_mode=False,  # an accelerator may keep what it works out
        use_distributed_sampler=False,
        enable_progress_bar=any(isinstance(each, lightning.pytorch.callbacks.ProgressBar) for each in job.callbacks),
        enable_model_summary=False,
        enable_autolog_hparams=False,
    )
    try:
        with timer.listening(), reusing_memory(), suppress(Halted):
            trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=True)
    finally:
        module.release()
    return module.best


def _graphed(job: Job, device: torch.device) -> bool:
    if job.training.cuda_graphs and (job.world.size > 1 or job.training.accumulate > 1):
        raise InputError("training.cuda_graphs needs one process and training.accumulate=1. Change those, or drop it.")
    if job.training.cuda_graphs and device.type != "cuda":
        job.progress.warn(f"training.cuda_graphs has no effect: the device is {device.type}.")
    return job.training.cuda_graphs and device.type == "cuda"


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
