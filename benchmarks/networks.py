"""Training speed of each network through gramnet's own loop, beside the textbook and tuned baselines.

Textbook: shuffled batches padded to their longest text (1,014 for characters), dense Adam, fp32.
Tuned: that, with length buckets, fused Adam, and bf16 where the hardware has it.
All three see the same rows, vocabulary and batch size. Each has a warm-up, and is timed on part of an epoch.
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.common import arguments, best_seconds, plan_of, print_header, print_row
from gramnet.classifier import Classifier
from gramnet.models.initial import initial_network
from gramnet.models.network import CPU_CELLS, NetworkModel
from gramnet.models.registry import build
from gramnet.runtime.devices import uses_bf16
from gramnet.runtime.ragged import Ragged
from gramnet.text.batches import training_batches
from gramnet.text.cache import encode_all
from gramnet.text.texts import Texts
from gramnet.training.board import Board
from gramnet.training.job import Job
from gramnet.training.neural.callbacks import Halted
from gramnet.training.neural.data import TextDataModule
from gramnet.training.neural.fit import train_network
from gramnet.training.neural.loggers import make_loggers
from gramnet.training.neural.process import contained
from gramnet.training.progress import Progress

# Batches timed on a CPU for textbook, tuned and gramnet: some seconds of each. A GPU runs many more.
CASES = {
    ("word_cnn", "ag_news_half"): (30, 100, 700),
    ("word_cnn", "imdb"): (8, 40, 300),
    ("lstm", "ag_news_half"): (15, 80, 80),
    ("lstm", "imdb"): (4, 25, 25),
    ("char_cnn", "ag_news_half"): (1, 2, 14),
}
GPU_CASES = {"word_cnn": (200, 200, 1500), "lstm": (50, 50, 300), "char_cnn": (30, 30, 300)}
WARM_UP = 3  # batches


class Clock(Progress):
    """Times real training from one progress report to a later one, and then stops it."""

    def __init__(self, start: int, texts: int) -> None:
        super().__init__()
        self.start, self.texts, self.rate = start, texts, 0.0
        self.first: tuple[float, int] | None = None

    def update(self, stage: str, done: int, total: int, status: str = "") -> None:
        if self.first is None:
            self.first = (time.perf_counter(), done) if done >= self.start else None
        elif done - self.first[1] >= self.texts:
            self.rate = (done - self.first[1]) / (time.perf_counter() - self.first[0])
            raise Halted


def textbook(settings: Any, ids: int, classes: int) -> torch.nn.Module:
    """The network's plain `forward`, without the two kinds of dropout that gramnet adds to the papers'."""
    return build(settings.model_copy(update={"token_dropout": 0, "vector_dropout": 0}), ids, classes)


def baseline(
    network: torch.nn.Module,
    ids: Ragged,
    targets: np.ndarray,
    plan: list[np.ndarray],
    tuned: bool,
    device: torch.device,
) -> float:
    optimizer = torch.optim.Adam(network.to(device).parameters(), fused=tuned or None)
    batches = [
        (torch.from_numpy(ids.take(b).padded(ids.lengths[b].max())), torch.from_numpy(targets[b]).long()) for b in plan
    ]

    def epoch(part: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        for x, y in part:
            with torch.autocast(device.type, torch.bfloat16, enabled=tuned and uses_bf16("auto", device)):
                loss = F.cross_entropy(network(x.to(device, non_blocking=True)), y.to(device, non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()

    epoch(batches if len(batches) > 2 else [(x[:8], y[:8]) for x, y in batches])
    return sum(map(len, plan)) / best_seconds(lambda: epoch(batches), 1)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for gramnet")
    parser.add_argument("--models", default="word_cnn,lstm,char_cnn")
    options = parser.parse_args()
    device, predictions = torch.device(options.device), []
    print_header("training, texts/s", "data", "textbook", "tuned", "gramnet", "x textbook", "x tuned")
    for (name, data), counts in CASES.items():
        if name not in options.models.split(","):
            continue
        plan = plan_of(name, options.data / data, f"training.device={device.type}", *options.set)
        train, size, classes = plan.splits.train, plan.config.training.batch_size or 0, len(plan.splits.labels)
        settings, encoder, network = initial_network(plan.config.model, train.texts, plan.splits.labels, 0, print)
        ids = encode_all(encoder, settings, train.texts)
        counts = counts if device.type == "cpu" else GPU_CASES[name]
        shuffled = np.array_split(np.random.default_rng(0).permutation(len(train)), len(train) // size)
        rates = [
            baseline(textbook(settings, encoder.size, classes), ids, train.targets, batches, tuned, device)
            for tuned, batches in (
                (False, shuffled[: counts[0]]),
                (True, training_batches(ids.lengths, size, 0, 0)[WARM_UP:][: counts[1]]),
            )
        ]
        clock, none = Clock(WARM_UP * size if device.type == "cpu" else len(train), counts[2] * size), slice(0)
        with tempfile.TemporaryDirectory() as logs, closing(Board(Path(logs))) as board, contained(device):
            job = Job(plan.config.training.model_copy(update={"epochs": 30}), clock, board)
            rows = TextDataModule(
                lambda _, s=ids: s, train, ids.take(none), train.take(none), settings, encoder.limit, job, CPU_CELLS
            )
            train_network(network, rows, classes, "train", device, make_loggers(job))
        print_row([f"`{name}`", data, *rates, clock.rate, *(f"{clock.rate / rate:.2f}" for rate in rates)])
        if name == "char_cnn":
            weights = {key: value.cpu().numpy() for key, value in network.state_dict().items()}
            predictions.append(
                (Classifier(NetworkModel(settings, encoder, weights, classes, device.type), plan.splits.labels), plan)
            )
    for classifier, plan in predictions:
        print_prediction(classifier, list(plan.splits.whole("test").texts), device)


def print_prediction(classifier: Classifier, texts: list[str], device: torch.device) -> None:
    model, count = classifier.model, 128 if device.type == "cpu" else 4096
    assert isinstance(model, NetworkModel)
    network = textbook(model.settings, model.encoder.size, model.classes).to(device).eval()
    ids = encode_all(model.encoder, model.settings, Texts.of(texts[:count])).padded(model.encoder.limit)
    with torch.no_grad():
        plain = count / best_seconds(lambda: [network(x.to(device)).cpu() for x in torch.from_numpy(ids).split(64)], 2)
    ours = len(texts[: 8 * count]) / best_seconds(lambda: classifier.predict_proba(texts[: 8 * count]), 2)
    print_header("prediction, texts/s", "textbook", "gramnet", "x textbook")
    print_row(["`char_cnn`", plain, ours, f"{ours / plain:.2f}"])


if __name__ == "__main__":
    main()
