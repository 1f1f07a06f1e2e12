"""Lightning's callbacks, loggers and accumulation, and CUDA graphs on a CPU."""

import contextlib
import csv
import gc
import weakref
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import gramnet
from gramnet.training.neural import fit
from tests.conftest import SMALL, config_for, make_rows, scalars

STILL = {"dropout": 0, "token_dropout": 0}


def logged(folder):
    rows = [row for path in Path(folder).rglob("metrics.csv") for row in csv.DictReader(path.read_text().splitlines())]
    return {key for row in rows for key, value in row.items() if value}


def test_callbacks_and_a_logger_from_python():
    seen = []
    callbacks = [
        EarlyStopping("validation/accuracy", mode="max", patience=1),
        ModelCheckpoint("kept", monitor="validation/loss"),
        LearningRateMonitor(),
        LambdaCallback(on_validation_end=lambda trainer, module: seen.append(set(trainer.callback_metrics))),
    ]
    config = config_for("blend", epochs=30, patience=30, refit=True)
    classifier = gramnet.train(config, data=make_rows(), callbacks=callbacks, logger=CSVLogger("logs"))
    wanted = {"train/loss", "validation/loss", "validation/accuracy"}
    assert 1 < len(seen) < 30 and wanted <= seen[0] and wanted <= logged("logs") and "refit/loss" in logged("logs")
    assert "network.head.output.weight" in torch.load(next(Path("kept").iterdir()))["state_dict"]
    assert len(scalars(classifier.run, "0-word_cnn/validation/loss")) == len(seen)


def test_loggers_from_the_config(caplog):
    run = gramnet.train(config_for("lstm", epochs=1, loggers="csv"), data=make_rows()).run
    assert "validation/loss" in logged(run / "csv") and not list(run.glob("events.*"))
    gramnet.train(data=make_rows(), model="linear", logger=CSVLogger("logs"))
    assert "the logger have no effect" in caplog.text


def trained_weights(model, **training):
    settings = SMALL[model] | STILL | ({} if model == "char_cnn" else {"vector_dropout": 0})
    config = config_for(model, precision="fp32", **training) | {"model": settings}
    config["data"] = {"test_share": 0, "validation_share": 0}
    return gramnet.train(config, data=make_rows(96)).model.weights


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "adadelta"])
def test_accumulating_equals_one_large_batch(optimizer):
    shared = {"epochs": 3, "optimizer": optimizer, "clip_norm": 0.05}
    whole, parts = (trained_weights("mean_vectors", batch_size=96 // n, accumulate=n, **shared) for n in (1, 4))
    torch.testing.assert_close(parts, whole, atol=1e-5, rtol=1e-3)


class RecordedGraph(TorchDispatchMode):
    """Stands in for a CUDA graph. A capture changes nothing and may not read a value; a replay runs no Python."""

    replays = 0
    alive = weakref.WeakSet()

    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.before = [], {}
        self.alive.add(self)
        self.__enter__()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert function not in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default), "a sync"
        for tensor in tree_leaves(arguments) if function._schema.is_mutable else ():
            if isinstance(tensor, torch.Tensor):
                self.before.setdefault(id(tensor), (tensor, tensor.clone()))
        self.calls.append((function, arguments, options or {}, function(*arguments, **options or {})))
        return self.calls[-1][3]

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, value in reversed(self.before.values()):
            tensor.data.copy_(value)

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        for function, arguments, options, kept in self.calls:
            if function.namespace == "aten" and not function.is_view:
                result = function(*tree_map_only(torch.Tensor, lambda t: t.data, arguments), **options)
                for old, new in zip(tree_leaves(kept), tree_leaves(result), strict=True):
                    if isinstance(old, torch.Tensor):
                        old.data.copy_(new)


@pytest.mark.parametrize(("model", "optimizer"), [("mean_vectors", "adamw"), ("char_cnn", "sgd")])
def test_replayed_steps_equal_eager_ones_and_their_graphs_are_freed(model, optimizer, monkeypatch):
    shared = {"epochs": 2, "optimizer": optimizer, "clip_norm": 1, "max_norm": 0.5, "device": "cpu"}
    eager, replays = trained_weights(model, **shared), RecordedGraph.replays
    fakes = {"CUDAGraph": RecordedGraph, "stream": contextlib.nullcontext}
    for name in ("CUDAGraph", "stream", "Stream", "graph_pool_handle", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, fakes.get(name, Mock()))
    monkeypatch.setattr(fit, "_graphed", lambda *arguments: True)
    gc.disable()
    try:
        torch.testing.assert_close(trained_weights(model, **shared), eager, atol=1e-5, rtol=1e-3)
        assert RecordedGraph.replays > replays + 4 and not RecordedGraph.alive
    finally:
        gc.enable()


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["word_cnn", "char_cnn", "lstm"])
@pytest.mark.parametrize("optimizer", ["adamw", "adadelta", "sgd"])
def test_real_graphs_make_the_same_updates(model, optimizer):
    shared = {"epochs": 2, "optimizer": optimizer, "clip_norm": 5, "max_norm": 3, "device": "cuda"}
    graphed, eager = (trained_weights(model, cuda_graphs=flag, **shared) for flag in (True, False))
    assert all(np.allclose(graphed[name], eager[name], atol=2e-3) for name in eager)
