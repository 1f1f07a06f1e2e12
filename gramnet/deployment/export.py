"""Exporting a classifier, and checking the result before it is kept."""

import re
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from gramnet.classifier import Classifier, load
from gramnet.data.stored import StoredTest
from gramnet.deployment.compress import quantised, shrink
from gramnet.errors import InputError, TrainingError, require
from gramnet.evaluation.evaluate import evaluate
from gramnet.evaluation.metrics import Evaluation
from gramnet.folder import MANIFEST, dequantised, pack, write_folder
from gramnet.models import Model, State
from gramnet.models.blend import BlendModel, leaf_models
from gramnet.models.network import CPU_CELLS, NetworkModel, run_graph, score_in_batches
from gramnet.text.cache import encode_all
from gramnet.text.encoders import WordEncoder
from gramnet.text.texts import Texts

TOLERANCE = 1e-4
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_AWKWARD = [
    "",
    " ",
    "ok",
    "\U0001f44d",
    "qzxv wvkj",
    "\u597d\u5dee",
    "a\nb\r\nc\u2028d",
    "!!! :)",
    "late parcel " * 700,
]


@dataclass(frozen=True)
class Exported:
    size: int
    difference: float  # the largest, between the probabilities of the folder and of the model that it was made from
    before: Evaluation | None = None  # of a compressed model, on its run's test rows
    after: Evaluation | None = None


def parse_size(text: str) -> int:
    if not (found := re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*([kmg]i?)?b?\s*", text.lower())):
        raise InputError(f"--max-size is '{text}', which is not a size. Write it as 2MB, 500KB or 1.5GB.")
    return int(float(found[1]) * _UNITS[found[2] or ""])


def export(source: Path, out: Path, max_size: int | None = None) -> Exported:
    if out.resolve() == source.resolve() or any(
        (each / "metrics.json").exists() for each in (out, out.resolve().parent if out.name == "model" else out)
    ):
        raise InputError(f"{out} holds the original of a model. Export to another folder.")
    if out.is_dir() and any(out.iterdir()) and not (out / MANIFEST).exists():
        raise InputError(f"{out} holds other files. Export to a new or empty folder.")
    original = load(source, "cpu")
    reference, files = (
        (original, _files(original, original.state())) if max_size is None else _fitting(original, max_size)
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(Path(scratch), files)
        difference = _difference(reference, Path(scratch), files)
    if not difference <= TOLERANCE:
        raise TrainingError(
            f"The export differs from its model by {difference:.2g}, more than {TOLERANCE}. Nothing was written."
        )
    write_folder(out, files)
    result = Exported(sum(map(len, files.values())), difference)
    if reference is original or not (original.run and StoredTest(original.run).exists()):
        return result
    return replace(result, before=evaluate(original), after=evaluate(replace(reference, run=original.run)))


def _files(classifier: Classifier, state: State) -> dict[str, bytes]:
    def add_graphs(model: Model, saved: State, path: str) -> None:
        if isinstance(model, BlendModel):
            for number, member in enumerate(model.members):
                add_graphs(member, saved["members"][number], f"{path}/members/{number}")
        elif isinstance(model, NetworkModel):
            from gramnet.deployment.graph import trace

            saved["graph"] = trace(model, f"{path}/weights", saved["weights"])

    add_graphs(classifier.model, state["model"], "/model")
    return pack(state)


def _fitting(original: Classifier, max_size: int) -> tuple[Classifier, dict[str, bytes]]:
    """The compressed classifier and its files. What does not shrink is unknown at first, so the budget is corrected."""
    budget, haste = float(max_size), 1.0
    while True:
        small = replace(original, model=shrink(original.model, budget))
        state = small.state()
        state["model"] = quantised(state["model"])
        reference = Classifier.restore(dequantised(state), "cpu")
        files = _files(small, state)
        if (size := sum(map(len, files.values()))) <= max_size:
            return reference, files
        if budget < 1:
            raise InputError(
                f"This model cannot be made smaller than {size:,} bytes, and --max-size is {max_size:,}. Raise it."
            )
        budget, haste = budget * (0.995 * max_size / size) ** haste, haste * 1.5


def _difference(reference: Classifier, folder: Path, files: dict[str, bytes]) -> float:
    """From raw text, through `load` and also through each graph as another program would open it."""
    networks = [model for model in leaf_models(reference.model) if isinstance(model, NetworkModel)]
    words = next(
        (model.encoder.words for model in networks if isinstance(model.encoder, WordEncoder)), ["the", "of", "a", "to"]
    )
    strings = [*_AWKWARD, *(" ".join(words[:length]) for length in (1, 2, 5, 33, 150))]
    if reference.run and StoredTest(reference.run).exists():
        strings += islice(StoredTest(reference.run).read().rows.texts, 32)
    exported, expected = load(folder, "cpu"), reference.predict_proba(strings)
    found = [exported.predict_proba(strings), np.concatenate([exported.predict_proba([text]) for text in strings])]
    differences = [np.abs(each - expected).max() for each in found]
    graphs = [name for name in files if name.endswith(".onnx")]
    for model, name in zip(networks, graphs, strict=True):
        session = require("onnxruntime", "onnx").InferenceSession(folder / name, providers=["CPUExecutionProvider"])
        texts = Texts.of(strings)
        ids = encode_all(model.encoder, model.settings, texts)
        scores = score_in_batches(partial(run_graph, session), ids, model.encoder.limit, model.classes, CPU_CELLS)
        own = model.scores(texts)
        differences.append((np.abs(scores - own) / np.maximum(np.abs(own).max(1, keepdims=True), 1)).max())
    return float(np.max(differences))
